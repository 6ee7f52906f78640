"""The lowest NMSE that the data allow on each held-out split. It earns full reward."""

import numpy as np

from scirl.envs.equations.problem import EquationProblem
from scirl.envs.equations.programs.model import PARAMETER_COUNT

UNRESOLVED = 0.1
"""A split whose floor is this high cannot tell the law from a constant."""

_ROUNDING_MARGIN = 10
_STEEPEST = 30
"""How much steeper in one split than over the training rows the law is assumed to be, at most."""


def held_out_floors(problem: EquationProblem) -> dict[str, float]:
    """Of the splits that are paid for. Those that are unresolved are left out, unless all are."""
    floors = {split: _floor(problem, split) for split in problem.splits if split != "train"}
    return {split: floor for split, floor in floors.items() if floor < UNRESOLVED} or {"test": min(floors["test"], 0.9)}


def _floor(problem: EquationProblem, split: str) -> float:
    rows, train = problem.splits[split], problem.splits["train"]
    sizes = np.abs(train).max(axis=0)
    sizes[sizes == 0] = 1
    with np.errstate(all="ignore"):
        spreads, overall = np.std(rows / sizes, axis=0), np.std(train / sizes, axis=0)
        if not np.ptp(rows[:, 0]):  # NMSE is then relative to the targets' size
            spreads[0] = abs(rows[0, 0] / sizes[0])
            if not spreads[0]:
                return 0
        # The law's slope in each column, in target spreads. The target's own is one per spread.
        slopes = np.where(overall > 0, np.minimum(1 / spreads, _STEEPEST * overall[0] / overall / spreads[0]), 0)
        slopes[0] = 1 / spreads[0]
        rounding = _ROUNDING_MARGIN * np.nansum((slopes * _rounding(rows, train) / sizes) ** 2)
        if problem.floors and split in problem.floors:
            return float(rounding + problem.floors[split])
        # Chance, in the sample of the noise and in the fitted constants, must not cost the law its reward.
        margin = 1 + 3 * np.sqrt(2 / len(rows)) + PARAMETER_COUNT / len(train)
        return float(rounding + margin * ((problem.noise or 0) / sizes[0] / spreads[0]) ** 2)


def _rounding(rows: np.ndarray, train: np.ndarray) -> np.ndarray:
    """The typical rounding error of each column. Values of nine digits or fewer may have been float32."""
    values = np.abs(np.vstack([rows[:64], train[:64]]))
    digits = values / 10 ** (np.floor(np.log10(np.where(values > 0, values, 1))) - 8)
    single = ((values == values.astype(np.float32)) | (np.abs(digits - np.round(digits)) < 1e-5)).all(axis=0)
    steps = np.where(single, np.spacing(np.abs(rows).astype(np.float32)), np.spacing(np.abs(rows)))
    return steps.mean(axis=0) / np.sqrt(12)
