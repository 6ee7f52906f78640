"""Values that a constant may well have, given the sizes of the data."""

from typing import Any

import numpy as np

from .projection import Projection, Solutions, finite

_MAX_RADIANS = 400
_LOG_GRID = np.linspace(-16, 16, 65) * np.log(10)
_NUDGE = 1e-4


class Guesses:
    def __init__(self, columns: np.ndarray, targets: np.ndarray, random: np.random.Generator) -> None:
        self._random = random
        self._values = columns.ravel()
        sizes = np.concatenate([np.abs(columns).max(axis=1), columns.std(axis=1), np.median(np.abs(columns), axis=1)])
        self._sizes = sizes[sizes > 0] if (sizes > 0).any() else np.ones(1)
        self._target_size = np.abs(targets).mean() or 1.0

    def draw(self, shape: tuple[int, ...]) -> np.ndarray:
        """A mixture: near 1, near a power of an input's size, an input's value, any size at all, a whole number."""
        random = self._random

        def pick(values: Any) -> np.ndarray:  # `random.choice` spends longer on checking its arguments
            values = np.asarray(values)
            return values[random.integers(len(values), size=shape)]

        def size() -> np.ndarray:
            return pick(self._sizes)

        def spread(low: float, high: float) -> np.ndarray:
            return 10 ** random.uniform(low, high, shape) * np.where(random.random(shape) < 0.75, 1, -1)

        kinds = [
            spread(-0.7, 0.7),
            spread(-1, 1.2) * size() ** pick([-1, -1, -1, 1, 1, 1, -2, 2, 2]),
            pick(self._values) * (1 + 1e-3 * random.normal(size=shape)),
            spread(-1, 1) * size() ** random.integers(-4, 3, shape) * size() ** random.integers(-1, 2, shape),
            spread(-1, 1) * (self._target_size / size() ** random.integers(0, 2, shape)) ** pick([-1, 1]),
            spread(-13, 13),
            pick([2.0, 2, 3, 3, 4, 5, -1, -2]),  # a negative base allows no other exponent
        ]
        chosen = random.choice(len(kinds), shape, p=[0.23, 0.45, 0.1, 0.05, 0.04, 0.07, 0.06])
        return finite(np.choose(chosen, kinds))


def frequency_grid(projection: Projection, at: Solutions, position: int, random: np.random.Generator) -> np.ndarray:
    """If the equation oscillates in this parameter, values about a radian apart. Otherwise none.

    The error has a narrow dip at the right frequency and is flat elsewhere, so no descent finds it from afar.
    """

    def radians_per_e_fold(logs: np.ndarray) -> np.ndarray:
        # Curvature over slope, which does not depend on the amplitude.
        nonlinear = np.tile(at.nonlinear[0], (len(logs), 3, 1))
        nonlinear[:, :, position] = np.exp(logs)[:, None] * (1 + _NUDGE * np.array([-1, 0, 1]))
        below, middle, above = projection.predict(at.linear[:, None], nonlinear).transpose(1, 0, 2)
        slope, bend = np.abs(above - below).sum(axis=1) / 2, np.abs(above + below - 2 * middle).sum(axis=1)
        return finite(np.where(slope > 1e-11 * np.abs(middle).sum(axis=1), bend / slope / _NUDGE, 0))

    if radians_per_e_fold(np.log([1e-19, 1.3e-19, 1e19, 1.3e19])).max() < 0.1 / _NUDGE:
        return np.empty(0)
    rates = radians_per_e_fold(_LOG_GRID)
    usable = np.flatnonzero((rates > 10) & (rates < 3000))
    if not len(usable):
        return np.empty(0)
    anchor = usable[np.abs(np.log(rates[usable] / 100)).argmin()]
    direction = 1 if rates[anchor:].mean() > rates[: anchor + 1].mean() else -1  # a frequency, or a period
    radians = np.arange(_MAX_RADIANS) + random.uniform(0.2, 1.2)
    return np.exp(_LOG_GRID[anchor]) * (0.7 * radians / rates[anchor]) ** direction
