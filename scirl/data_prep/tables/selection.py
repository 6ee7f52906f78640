"""Decides which rows and columns are data, and reports the rest."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from scirl.data_prep.notes import counted, some
from scirl.data_prep.tables.cells import MISSING, NUMBER, SUMMARY, TEXT, Column
from scirl.data_prep.tables.options import DECIMAL_MARKS, TableError, TableOptions
from scirl.data_prep.tables.table import ALMOST_NUMBERS, NO_VALUES, Table, find_header

_UNNAMED = re.compile(r"|Unnamed: \d+(\.\d+)?|__index_level_\d+__")
_ROW_NUMBER = re.compile(
    r"(?i:index|idx|level_0|#|nr\.?|no\.|(row|(sample|run)(?=[ _]))[ _]?(id|no\.?|number)?)|id|ID|No"
)
_STARTS_AS_NUMBER = re.compile(r"(?!\d+([-/.])\w+\1\d|\d+:\d)[^\w#]{0,3}\d")
"""Such as <1 or 2.5±0.1, but not a date or a time."""
_FEWEST_ROWS_OF_A_SUM = 5


@dataclass
class Grid:
    """Every cell under the header."""

    columns: list[Column]
    lines: np.ndarray
    notes: list[str] = field(default_factory=list)
    misfits: dict[int, int] = field(default_factory=dict)
    """The number of cells, by line, of the first rows that have too many or too few."""
    usual_mark: str | None = "."


def select(path: Path, grid: Grid, options: TableOptions) -> Table:
    if not len(grid.lines):
        raise TableError("it holds no table: there are no rows under its header.")
    kinds = np.column_stack([column.kinds() for column in grid.columns])
    count = _rows_before_footer(kinds, grid)
    for line, cells in grid.misfits.items():
        if line <= grid.lines[count - 1]:
            raise TableError(
                f"{counted(cells, 'value')} under {len(grid.columns)} column names. Fix that row, or the header.", line
            )
    kinds, lines = kinds[:count], grid.lines[:count]
    headers = [column.header for column in grid.columns]
    chosen, ignored = _places(options.columns, headers), _places(options.ignore, headers)
    wanted = [place for place in range(len(headers)) if place not in ignored and (place in chosen or not chosen)]
    reasons = {place: _why_not_numbers(grid.columns[place], kinds[:, place]) for place in wanted}
    numeric = [place for place in wanted if not reasons[place]]
    proven = {mark for place in numeric for mark in grid.columns[place].proofs}
    values: dict[int, np.ndarray] = {}
    for place in numeric:
        column = grid.columns[place]
        mark = column.decimal_mark(DECIMAL_MARKS.get(options.decimal or ""), proven, grid.usual_mark)
        numbers = column.take_values(mark)[:count]
        may_be_index = place not in chosen and (column.header or not values)
        if may_be_index and _numbers_the_rows(column.header, numbers[kinds[:, place] == NUMBER]):
            reasons[place] = "it numbers the rows"
        elif not column.header:
            raise TableError(f"column {place + 1} holds numbers but has no name. Name it, or remove it.")
        else:
            values[place] = numbers

    left_out = {headers[place]: "it was not asked for" for place in range(len(headers)) if place not in wanted}
    for place, reason in reasons.items():
        if reason and place in chosen:
            raise TableError(f"column {headers[place]!r} cannot be used, as {reason}. Leave it out of --columns.")
        if reason and (headers[place] or reason != NO_VALUES):
            left_out[headers[place]] = reason
            grid.notes.append(f"column {headers[place] or place + 1!r} is left out, as {reason}.")
    names = [headers[place] for place in values]
    if len(names) < 2:
        raise TableError(f"it needs two or more columns of numbers, and has {names}. {' '.join(grid.notes)}".strip())
    if repeated := next((name for name in names if names.count(name) > 1), None):
        raise TableError(f"two columns are called {repeated!r}. Give each its own name, here or with --names.")
    complete = _complete_rows(kinds[:, list(values)], lines, names, grid.notes)
    rows = np.empty((complete.sum(), len(names)))
    for index, place in enumerate(list(values)):
        rows[:, index] = values.pop(place)[complete]
    if len(rows) > _FEWEST_ROWS_OF_A_SUM and rows[-1].all() and np.allclose(rows[:-1].sum(0), rows[-1], 1e-9, 0):
        grid.notes.append(f"line {lines[complete][-1]} is left out, as it is the sum of the rows above it.")
        rows = rows[:-1]
    if len(labelled := lines[complete & (kinds == SUMMARY).any(axis=1)]):
        grid.notes.append(f"{_on_lines(labelled)}: read as data, though labelled like a total. Remove it if it is one.")
    return Table(path, names, rows, left_out, next((headers[place] for place in wanted[::-1] if headers[place]), ""))


def _rows_before_footer(kinds: np.ndarray, grid: Grid) -> int:
    """A footer is the last rows without numbers, or with a label such as `Total`."""
    has_numbers = (kinds == NUMBER).any(axis=1)
    data = np.flatnonzero(has_numbers & ~(kinds == SUMMARY).any(axis=1))
    if not len(data):  # every row has such a label, so it is a category
        data = np.flatnonzero(has_numbers)
    count = int(data[-1]) + 1 if len(data) else len(kinds)
    while count < len(kinds) and (kinds[count] == MISSING).all() and grid.lines[count] not in grid.misfits:
        count += 1
    if count < len(kinds):
        grid.notes.append(f"{_on_lines(grid.lines[count:])}: left out as a footer.")
    return count


def _places(names: Sequence[str], headers: list[str]) -> set[int]:
    places = set()
    for name in names:
        if (place := find_header(name, headers)) is None:
            raise TableError(f"it has no single column {name!r}. Its columns are {some(list(map(repr, headers)))}.")
        places.add(place)
    return places


def _why_not_numbers(column: Column, kinds: np.ndarray) -> str | None:
    numbers, texts = (kinds == NUMBER).sum(), (kinds >= TEXT).sum()
    if not texts:
        return None if numbers else NO_VALUES
    cell = column.texts[0]
    if column.has_one_unit():
        fix = "Move the unit to the header"
    elif 4 * numbers > texts:
        fix = f"Correct it, give --missing {cell.text!r} if it stands for no value"
    else:
        kind = ALMOST_NUMBERS if _STARTS_AS_NUMBER.match(cell.text) else "it holds text"
        return f"{kind}, such as {cell.text!r} on line {cell.line}"
    raise TableError(
        f"column {column.header!r} holds {cell.text!r}, which is not a number. "
        f"{fix}, or leave the column out with --ignore.",
        cell.line,
    )


def _numbers_the_rows(header: str, numbers: np.ndarray) -> bool:
    """The name alone is not enough: `index` may be a refractive index."""
    if not (_UNNAMED.fullmatch(header) or _ROW_NUMBER.fullmatch(header)) or (numbers != np.round(numbers)).any():
        return False
    return bool(_UNNAMED.fullmatch(header)) or len(np.unique(numbers)) == len(numbers)


def _complete_rows(kinds: np.ndarray, lines: np.ndarray, names: list[str], notes: list[str]) -> np.ndarray:
    absent = kinds == MISSING
    complete = ~absent.any(axis=1)
    gaps = some([f"{count:,} in {name!r}" for name, count in zip(names, absent.sum(axis=0), strict=True) if count])
    if not complete.any():
        raise TableError(f"every row lacks a value ({gaps}). Fill them in, or leave a column out with --ignore.")
    if not complete.all():
        notes.append(
            f"{(~complete).sum():,} of {len(lines):,} rows left out for a missing or infinite value ({gaps}): "
            f"{_on_lines(lines[~complete])}."
        )
    return complete


def _on_lines(lines: np.ndarray) -> str:
    return f"line{'s' * (len(lines) > 1)} {some(lines.tolist())}"
