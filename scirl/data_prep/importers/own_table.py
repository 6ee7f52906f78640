"""A user's own table, split into the rows of one task."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from scirl.agent import Task
from scirl.data_prep.notes import Notes, to_stderr
from scirl.data_prep.tables import Table, TableOptions, read_table, table_stem
from scirl.envs.equations import EquationProblem
from scirl.envs.equations.problem import MAX_VALUES
from scirl.errors import ScirlError

_FEWEST_POINTS = 2
"""Different inputs in a split. With one there is no variance to explain."""


@dataclass(frozen=True)
class Split:
    seed: int = 0
    rows: int | None = None
    """Keep this many, at random."""
    test_share: float = 0.2
    """Of the rows that are not out of domain."""
    ood: str | None = None
    """The input whose far end is held out."""
    ood_share: float = 0.1
    ood_end: str = "high"

    def __post_init__(self) -> None:
        for option, share in (("--test-share", self.test_share), ("--ood-share", self.ood_share)):
            if not 0 < share < 1:
                raise ScirlError(f"{option} must be between 0 and 1, not {share}.")
        if self.ood_end not in ("high", "low"):
            raise ScirlError(f"--ood-end is high or low, not {self.ood_end!r}.")
        if self.seed < 0 or (self.rows is not None and self.rows < 2 * _FEWEST_POINTS):
            raise ScirlError(f"--seed must be at least 0, and --rows at least {2 * _FEWEST_POINTS}.")


def read_own_table(
    path: Path, target: str | None, split: Split, options: TableOptions | None = None, notes: Notes = to_stderr
) -> Task:
    return table_problem(read_table(path, options, notes), target, split, notes).to_task(table_stem(path) or path.stem)


def table_problem(table: Table, target: str | None, split: Split, notes: Notes = to_stderr) -> EquationProblem:
    """Rows keep their order within a split."""
    order, random, rows = table.order(target, notes), np.random.default_rng(split.seed), table.values
    if split.rows and split.rows < len(rows):
        rows = rows[np.sort(random.choice(len(rows), split.rows, replace=False))]
        notes(f"{table.path}: {len(rows):,} of {len(table.values):,} rows are kept, at random.")
    if rows.size > MAX_VALUES:
        raise ScirlError(
            f"{table.path} has {rows.size:,} values and a task may hold {MAX_VALUES:,}. "
            f"Give --rows {MAX_VALUES // len(order)} or fewer, to keep a random sample."
        )
    rows, splits = rows[:, order], {}
    if split.ood is not None:
        if (place := order.index(table.place(split.ood))) == 0:
            raise ScirlError(f"--ood names the target, {split.ood!r}. Name an input.")
        if (far := _far_end(rows[:, place], split)) is None:
            raise ScirlError(f"{table.path}: {split.ood!r} has too few different values for --ood. Name another input.")
        rows, splits["ood"] = rows[~far], rows[far]
    if (tested := _test_rows(rows[:, 1:], split.test_share, random)) is None:
        raise ScirlError(
            f"{table.path} has too few rows to split: training and testing need {2 * _FEWEST_POINTS} with different "
            f"inputs{', besides those of --ood' if splits else ''}. Add rows."
        )
    variables = table.variables(order)
    return EquationProblem(variables[0], variables[1:], {"train": rows[~tested], "test": rows[tested], **splits})


def _far_end(values: np.ndarray, split: Split) -> np.ndarray | None:
    """Rows that tie at the edge go together, so that every ood row lies beyond every other."""
    values = values if split.ood_end == "high" else -values
    count = min(len(values), max(_FEWEST_POINTS, round(split.ood_share * len(values))))
    far = values >= np.sort(values)[-count]
    return None if far.all() else far


def _test_rows(inputs: np.ndarray, share: float, random: np.random.Generator) -> np.ndarray | None:
    """Repeats of one measurement go together, or remembering it would pass the test."""
    points, point_of_row = np.unique(inputs, axis=0, return_inverse=True)
    if len(points) < 2 * _FEWEST_POINTS:
        return None
    count = np.clip(round(share * len(points)), _FEWEST_POINTS, len(points) - _FEWEST_POINTS)
    return (random.permutation(len(points)) < count)[point_of_row.ravel()]
