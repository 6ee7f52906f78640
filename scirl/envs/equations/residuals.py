"""Tells the model where a fit goes wrong."""

from collections.abc import Sequence

import numpy as np

_BINS = 6
_MOST_INPUTS = 5


def describe_residuals(names: Sequence[str], rows: np.ndarray, predictions: np.ndarray) -> str:
    """The residual's mean along each input shows the shape of a missing term."""
    residuals = rows[:, 0] - predictions
    worst = np.abs(residuals).argmax()
    scaled = residuals / abs(residuals[worst])
    size = np.sqrt(np.mean(scaled**2))
    where = ", ".join(f"{name}={value:.3g}" for name, value in zip(names[:_MOST_INPUTS], rows[worst, 1:], strict=False))
    largest = residuals[worst]
    lines = [f"Residual (target - prediction): RMS {size * abs(largest):.3g}, largest {largest:.3g} at {where}"]
    trends = {}
    for name, column in zip(names, rows[:, 1:].T, strict=True):
        # Equal values share a bin, or their order in the table would show as a trend.
        bins = np.searchsorted(np.sort(column), column) * _BINS // len(column)
        if len(filled := np.unique(bins)) > 1:
            means = np.bincount(bins, scaled / size)[filled] / np.bincount(bins)[filled]
            trends[f"{name} from {column.min():.3g} to {column.max():.3g}"] = means
    if trends:
        lines.append("Its mean, in RMS, over equal shares of the rows:")
    for label in sorted(trends, key=lambda label: -np.mean(trends[label] ** 2))[:_MOST_INPUTS]:
        lines.append(f"{label}: {' '.join(f'{mean:+.1f}' for mean in trends[label])}")
    return "\n".join(lines)
