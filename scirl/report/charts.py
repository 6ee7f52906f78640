"""The data of the page's charts. Its script draws them."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from statistics import fmean
from typing import Any

from scirl.report.index import Entry
from scirl.report.overview import Chart

MOST_POINTS = 400
_BINS = 10

Points = Sequence[tuple[float, float]]
Series = dict[str, Any]


def series(name: str, points: Points, colour: int, style: str = "line") -> Series:
    """`style` is line, faint, or marked. A long series is averaged over runs of neighbouring points."""
    width = math.ceil(len(points) / MOST_POINTS) or 1
    parts = [points[start : start + width] for start in range(0, len(points), width)]
    return {
        "name": name,
        "colour": colour,
        "style": style,
        "x": [part[-1][0] for part in parts],
        "y": [float(f"{fmean(y for _, y in part):.5g}") for part in parts],
    }


def lines(title: str, every: Iterable[Series], **traits: Any) -> list[Chart]:
    """No chart, if there is nothing to draw."""
    drawn = [each for each in every if each["x"]]
    return [{"title": title, "series": drawn, **traits}] if drawn else []


def histogram(title: str, samples: Mapping[str, Sequence[Entry]], colours: Sequence[int]) -> list[Chart]:
    """The share of each sample's episodes in ten bins of reward."""
    rewards = {name: [each.reward for each in sample if each.reward is not None] for name, sample in samples.items()}
    pooled = [reward for sample in rewards.values() for reward in sample]
    low, high = min([0.0, *pooled]), max([1.0, *pooled])
    width, bars = high / _BINS - low / _BINS, []
    for (name, sample), colour in zip(rewards.items(), colours, strict=False):
        counts = Counter(min(int(reward / width - low / width + 1e-9), _BINS - 1) for reward in sample)
        points = [(low + (place + 0.5) * width, counts[place] / len(sample)) for place in range(_BINS) if sample]
        bars.append(series(name, points, colour, "bars"))
    return lines(title, bars, share=True, bin=width, x="reward")
