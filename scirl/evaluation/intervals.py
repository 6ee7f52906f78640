"""How far a mean over tasks might move with another draw of tasks."""

from collections.abc import Sequence

import numpy as np

_BATCHES, _RESAMPLES_PER_BATCH = 10, 200


def bootstrap_interval(values: Sequence[float]) -> tuple[float, float] | None:
    """The 95% percentile interval of the mean, the same whatever the values' order. One value gives none."""
    if len(values) < 2:
        return None
    ordered, random = np.sort(values), np.random.default_rng(0)
    means = [random.choice(ordered, (_RESAMPLES_PER_BATCH, len(ordered))).mean(axis=1) for _ in range(_BATCHES)]
    low, high = np.percentile(means, [2.5, 97.5])
    return float(low), float(high)
