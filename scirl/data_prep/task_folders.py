"""An equation task as a folder of CSV files."""

import csv
import io
import math
import re
import unicodedata
from pathlib import Path

import numpy as np
from charset_normalizer import from_bytes

from scirl.agent import Task
from scirl.envs.equations import EquationProblem, Variable
from scirl.envs.equations.problem import is_argument_name
from scirl.errors import ScirlError

MAX_FILE_BYTES = 64 << 20

_FILE_NAMES = {"train": ["train.csv"], "test": ["test.csv", "test_id.csv"], "ood": ["ood_test.csv", "test_ood.csv"]}
_SEPARATORS = ",;\t"


def is_task_folder(folder: Path) -> bool:
    return (folder / "train.csv").is_file()


def read_task_folder(folder: Path, target: str | None = None) -> Task:
    """The target is the last column of train.csv unless named. The other files' columns are matched by name."""
    tables = {
        split: _read_table(folder / name)
        for split, names in _FILE_NAMES.items()
        for name in reversed(names)
        if (folder / name).is_file()
    }
    if "train" not in tables or "test" not in tables:
        raise ScirlError(f"The task folder {folder} needs train.csv, and test.csv or test_id.csv.")
    if "ood" not in tables and (misnamed := next(folder.glob("*[Oo][Oo][Dd]*.csv"), None)):
        raise ScirlError(f"{misnamed} would be left out of the reward. Rename it to ood_test.csv, or move it away.")
    headers = list(tables["train"])
    target = target or headers[-1]
    if target not in headers:
        raise ScirlError(f"{folder / 'train.csv'} has no column {target!r}. Its columns are {headers}.")
    inputs = [header for header in headers if header != target]
    for split, table in tables.items():
        if set(table) != set(headers):
            raise ScirlError(f"In {folder}, the {split} file has columns {list(table)} but train.csv has {headers}.")
    splits = {split: np.column_stack([table[name] for name in [target, *inputs]]) for split, table in tables.items()}
    try:
        return EquationProblem(Variable(target), _variables(inputs), splits).to_task(folder.resolve().name)
    except ScirlError as error:
        raise ScirlError(f"In {folder}: {error}") from None


def _variables(headers: list[str]) -> list[Variable]:
    """A header such as `T (K)` or `lambda` cannot name an argument; it becomes the description of one that can."""
    variables: dict[str, Variable] = {}
    for header in headers:
        name = re.sub(r"\W+", "_", unicodedata.normalize("NFKC", header)).strip("_")
        name = name if name.isidentifier() else "x_" + name.encode("ascii", "ignore").decode()
        while not is_argument_name(name) or name in variables:
            name += "_"
        variables[name] = Variable(name, "" if name == header else header)
    return list(variables.values())


def _read_table(path: Path) -> dict[str, np.ndarray]:
    if path.stat().st_size > MAX_FILE_BYTES:
        raise ScirlError(f"{path} is larger than {MAX_FILE_BYTES >> 20} MiB. Use fewer rows.")
    text = str(from_bytes(path.read_bytes(), cp_isolation=["utf_8", "utf_16", "cp1252"]).best() or "")
    first_line = next((line for line in text.splitlines() if line.strip()), "")
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=max(_SEPARATORS, key=first_line.count))
    try:
        rows = [(reader.line_num, [cell.strip() for cell in row]) for row in reader if "".join(row).strip()]
    except csv.Error as error:
        raise ScirlError(f"{path} is not a CSV file: {error}.") from None
    if not rows:
        raise ScirlError(f"{path} holds no table. It needs a header line, then rows of numbers.")
    line, headers = rows[0]
    while not headers[-1]:
        headers.pop()
    if len(headers) < 2 or "" in headers or len(set(headers)) < len(headers) or all(map(_is_number, headers)):
        raise ScirlError(
            f"{path}, line {line}: expected a header that gives each of two or more columns its own name, "
            f"but found {headers}. Add one, or remove any title lines and index column."
        )
    values = np.array([_numbers(path, line, headers, cells) for line, cells in rows[1:]]).reshape(-1, len(headers))
    return dict(zip(headers, values.T, strict=True))


def _numbers(path: Path, line: int, headers: list[str], cells: list[str]) -> list[float]:
    if len(cells) < len(headers) or any(cells[len(headers) :]):
        raise ScirlError(f"{path}, line {line}: {len(cells)} values under {len(headers)} column names. Fix that row.")
    for header, cell in zip(headers, cells, strict=False):
        if not _is_number(cell):
            raise ScirlError(
                f"{path}, line {line}: column {header!r} holds {cell[:40]!r}. "
                "Write a finite number with a decimal point, or remove the row or column."
            )
    return [float(cell) for cell in cells[: len(headers)]]


def _is_number(cell: str) -> bool:
    try:
        return math.isfinite(float(cell))
    except ValueError:
        return False
