"""How well predictions match targets, and what that earns."""

import math
from collections.abc import Sequence

import numpy as np

WORST_ERROR = 1e300
"""Stands for an infinite error, which JSON cannot hold."""

FULL_REWARD_DIGITS = 6
_TOLERANCES = (0.1, 0.01, 0.001)
_PASSING_SHARE = 0.95

METRIC_NAMES = ("mse", "nmse", "mape", *(f"acc_{tolerance}" for tolerance in _TOLERANCES))


def nmse(targets: np.ndarray, predictions: np.ndarray) -> float:
    """Mean squared error over the targets' population variance, or over their square if they are all equal.

    There is no epsilon, so the result does not depend on the targets' unit.
    """
    scale = float(np.max(np.abs(targets))) or 1.0
    with np.errstate(all="ignore"):
        spread = float(np.var(targets / scale)) if np.ptp(targets) else 1.0
        return _bounded(np.mean(((predictions - targets) / scale) ** 2) / spread)


def regression_metrics(targets: np.ndarray, predictions: np.ndarray) -> dict[str, float]:
    """`METRIC_NAMES`, all finite. Where a target is exactly 0, the error is relative to the targets' mean size."""
    with np.errstate(all="ignore"):
        errors = np.abs(predictions - targets)
        sizes = np.abs(targets)
        relative = errors / np.where(sizes > 0, sizes, np.mean(sizes) or 1.0)
        metrics = {
            "mse": _bounded(np.mean(errors**2)),
            "nmse": nmse(targets, predictions),
            "mape": _bounded(np.mean(relative)),
        }
    return metrics | {f"acc_{limit}": float(np.mean(relative < limit) >= _PASSING_SHARE) for limit in _TOLERANCES}


def nmse_reward(errors: Sequence[float]) -> float:
    """The mean, over the held-out splits' NMSE values, of clip(-log10(NMSE) / 6, 0, 1)."""
    digits = [-math.log10(error) if error > 0 else math.inf for error in map(_bounded, errors)]
    return sum(min(max(0.0, value / FULL_REWARD_DIGITS), 1.0) for value in digits) / len(digits)


def _bounded(error: float | np.floating) -> float:
    return float(error) if error < WORST_ERROR else WORST_ERROR  # NaN fails the comparison too
