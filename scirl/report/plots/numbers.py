"""Arrays as short JSON lists."""

import math

import numpy as np

_HUGE = 1e150


def rounded(values: np.ndarray, digits: int = 4) -> list[float | None]:
    """With `digits` that tell them apart, also where they vary little about a large value. None is not finite."""
    usable = np.abs(values) < _HUGE
    if usable.any() and (span := float(np.ptp(values[usable]))) > 0:
        digits += min(max(math.ceil(math.log10(np.abs(values[usable]).max() / span)), 0), 12)
    return [float(f"{value:.{digits}g}") if keep else None for value, keep in zip(values, usable, strict=True)]


def spaced(count: int, most: int) -> np.ndarray:
    """Evenly spaced places, the first and the last among them."""
    return np.linspace(0, count - 1, min(count, most)).round().astype(int)
