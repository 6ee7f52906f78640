"""An equation task as a folder with a table for each split."""

from pathlib import Path

import numpy as np

from scirl.agent import Task
from scirl.data_prep.notes import Notes, to_stderr
from scirl.data_prep.tables import Table, TableOptions, read_table, table_stem
from scirl.data_prep.tables.table import find_header
from scirl.envs.equations import EquationProblem
from scirl.errors import ScirlError

_STEMS = {"train": ["train"], "test": ["test", "test_id"], "ood": ["ood_test", "test_ood"]}


def is_task_folder(folder: Path) -> bool:
    return bool(split_files(folder, "train"))


def split_files(folder: Path, split: str) -> list[Path]:
    return [path for stem in _STEMS[split] for path in table_files(folder) if _stem(path) == stem]


def table_files(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if table_stem(path) and path.is_file()) if folder.is_dir() else []


def read_task_folder(
    folder: Path, target: str | None = None, *, options: TableOptions | None = None, notes: Notes = to_stderr
) -> Task:
    """The target is the last column of the train table unless named. The others' columns are matched by name."""
    tables = {split: read_table(path, options, notes) for split, path in _files(folder, notes).items()}
    train = tables["train"]
    order = train.order(target, notes)
    variables = train.variables(order)
    splits = {split: _matched(table, train, split)[:, order] for split, table in tables.items()}
    try:
        return EquationProblem(variables[0], variables[1:], splits).to_task(folder.resolve().name)
    except ScirlError as error:
        raise ScirlError(f"In {folder}: {error}") from None


def _stem(path: Path) -> str:
    return (table_stem(path) or "").lower()


def _files(folder: Path, notes: Notes) -> dict[str, Path]:
    files = {}
    for split in _STEMS:
        first, *others = split_files(folder, split) or [folder]
        for other in others:
            if _stem(other) == _stem(first):
                raise ScirlError(f"{folder} has both {first.name} and {other.name}, which may differ. Keep one.")
            notes(f"{other} is left out, as {first.name} is there.")
        if first != folder:
            files[split] = first
    if "train" not in files or "test" not in files:
        raise ScirlError(f"The task folder {folder} needs train.csv, and test.csv or test_id.csv.")
    if "ood" not in files and (misnamed := [path for path in table_files(folder) if "ood" in _stem(path)]):
        name = "ood_test" + misnamed[0].name[len(table_stem(misnamed[0]) or "") :]
        raise ScirlError(f"{misnamed[0]} would be left out of the reward. Rename it to {name}, or move it away.")
    return files


def _matched(table: Table, train: Table, split: str) -> np.ndarray:
    """Its columns in the order of the train table's."""
    places = [find_header(header, table.headers) for header in train.headers]
    if set(places) != set(range(len(table.headers))) or len(places) != len(table.headers):
        raise ScirlError(
            f"In {table.path.parent}, the {split} file has columns {table.headers} "
            f"but {train.path.name} has {train.headers}. Give them the same columns."
        )
    return table.values[:, np.array(places)]
