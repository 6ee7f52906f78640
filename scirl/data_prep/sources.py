"""Reads whatever a user may name as tasks."""

import itertools
from collections.abc import Iterable, Iterator
from pathlib import Path

from scirl.agent import Task
from scirl.data_prep.task_files import TaskFile
from scirl.data_prep.task_folders import is_task_folder, read_task_folder
from scirl.errors import ScirlError


def read_tasks(paths: Iterable[str | Path], target: str | None = None) -> Iterator[Task]:
    """Each path is a task folder, a folder of them, or a parquet file of ours."""
    for path in (Path(path).expanduser() for path in paths):
        if not path.exists():
            raise ScirlError(f"There are no tasks at {path}: it does not exist.")
        if is_task_folder(path):
            yield read_task_folder(path, target)
        elif path.is_dir():
            folders = sorted(folder for folder in path.iterdir() if _holds_tables(folder))
            if not folders:
                raise ScirlError(f"There are no tasks in {path}. A task is a folder with train.csv and test.csv.")
            yield from (read_task_folder(folder, target) for folder in folders)
        elif path.suffix == ".parquet":
            yield from TaskFile(path)
        else:
            raise ScirlError(f"{path} is not a task. Name a folder with train.csv and test.csv, or a .parquet file.")


def first_file(source: str | Path) -> Path | None:
    """One of the files that `read_tasks` would read, if it is still there."""
    path = Path(source).expanduser().resolve()
    return path if path.is_file() else next(itertools.chain(path.glob("*.csv"), path.glob("*/*.csv")), None)


def _holds_tables(folder: Path) -> bool:
    """A folder with a misnamed train.csv is reported, not skipped."""
    return folder.is_dir() and not folder.name.startswith((".", "__")) and any(folder.glob("*.csv"))
