"""What each held-out split is paid by: its error, and the lowest error that the data allow."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from scirl.envs.equations.problem import EquationProblem
from scirl.envs.equations.programs.model import PARAMETER_COUNT
from scirl.reward_fns.regression import nmse

UNRESOLVED = 0.1
"""A split whose floor is this high cannot tell the law from a constant."""

_HIGHEST_FLOOR = 0.5
_ROUNDING_MARGIN = 10
_STEEPEST = 30
"""How much steeper in one split than over the training rows the law is assumed to be, at most."""
_MOST_ROUNDING = 1e-5
"""Of the training targets' spread, that rounding the inputs may account for. An input need not matter at all."""


@dataclass(frozen=True)
class SplitError:
    """Both are shares of the split's own variance or, if it is not `resolved`, of the training rows'."""

    error: float
    floor: float
    resolved: bool


def held_out_errors(problem: EquationProblem, predictions: Mapping[str, np.ndarray]) -> dict[str, SplitError]:
    with np.errstate(all="ignore"):
        return {split: _split_error(problem, split, values) for split, values in predictions.items()}


def _split_error(problem: EquationProblem, split: str, predictions: np.ndarray) -> SplitError:
    rows, train = problem.splits[split], problem.splits["train"]
    sizes = np.abs(train).max(axis=0)
    sizes[sizes == 0] = 1
    spreads, overall = np.std(rows / sizes, axis=0) * (np.ptp(rows, axis=0) > 0), np.std(train / sizes, axis=0)
    usual = overall[0] if np.ptp(train[:, 0]) else 1.0

    steps = _rounding(rows, train) / sizes
    slopes = np.nan_to_num(np.fmin(spreads[0] / spreads, _STEEPEST * usual / overall), posinf=0)
    from_inputs = min(np.sum((slopes * steps)[1:] ** 2), (_MOST_ROUNDING * usual) ** 2)
    lowest = _ROUNDING_MARGIN * (steps[0] ** 2 + from_inputs)
    if problem.floors and split in problem.floors:
        lowest += problem.floors[split] * spreads[0] ** 2
    elif problem.noise:
        # Chance, in the sample of the noise and in the fitted constants, must not cost the law its reward.
        lowest += (1 + 3 * np.sqrt(2 / len(rows)) + PARAMETER_COUNT / len(train)) * (problem.noise / sizes[0]) ** 2

    if lowest < UNRESOLVED * spreads[0] ** 2:
        return SplitError(nmse(rows[:, 0], predictions), float(lowest / spreads[0] ** 2), resolved=True)
    error = np.mean(((predictions - rows[:, 0]) / sizes[0] / usual) ** 2)
    return SplitError(float(error), min(float(lowest / usual**2), _HIGHEST_FLOOR), resolved=False)


def _rounding(rows: np.ndarray, train: np.ndarray) -> np.ndarray:
    """The typical rounding error of each column. Values of nine digits or fewer may have been float32."""
    values = np.abs(np.vstack([rows[:64], train[:64]]))
    digits = values / 10 ** (np.floor(np.log10(np.where(values > 0, values, 1))) - 8)
    single = ((values == values.astype(np.float32)) | (np.abs(digits - np.round(digits)) < 1e-5)).all(axis=0)
    single &= (values % 1 > 0).any(axis=0)  # whole numbers are counts, dates and the like
    return np.abs(rows).mean(axis=0) * np.where(single, np.finfo("f4").eps, np.finfo("f8").eps) / 4
