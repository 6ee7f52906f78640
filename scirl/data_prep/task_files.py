"""Our parquet file of tasks, for any environment. One task can be read without the rest."""

import itertools
from collections.abc import Iterable, Iterator
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from scirl.agent import Task
from scirl.errors import ScirlError
from scirl.files import replacing

FORMAT_VERSION = 1

_VERSION_KEY = b"scirl_tasks_format_version"
_TASKS_PER_GROUP = 8
_SCHEMA = pa.schema(
    {
        "id": pa.string(),
        "environment": pa.string(),
        "payload": pa.string(),
        "arrays": pa.map_(pa.string(), pa.binary()),
    },
    metadata={_VERSION_KEY: str(FORMAT_VERSION)},
)


def write_tasks(path: Path, tasks: Iterable[Task]) -> None:
    records = (task.to_record() for task in tasks)
    with replacing(path) as partial, pq.ParquetWriter(partial, _SCHEMA) as writer:
        while group := list(itertools.islice(records, _TASKS_PER_GROUP)):
            writer.write_table(pa.Table.from_pylist(group, _SCHEMA))


class TaskFile:
    def __init__(self, path: Path) -> None:
        try:
            self._file = pq.ParquetFile(path)
        except (OSError, pa.ArrowException) as error:
            raise ScirlError(f"{path} is not a readable parquet file: {error}") from None
        version = (self._file.schema_arrow.metadata or {}).get(_VERSION_KEY)
        if version is None:
            raise ScirlError(f"{path} is not a scirl task file. Give a task folder, or a file from write_tasks.")
        if int(version) > FORMAT_VERSION:
            raise ScirlError(f"{path} has format version {int(version)}, from a newer scirl. Upgrade scirl.")
        sizes = (self._file.metadata.row_group(group).num_rows for group in range(self._file.num_row_groups))
        self._places = [(group, row) for group, size in enumerate(sizes) for row in range(size)]

    def __len__(self) -> int:
        return len(self._places)

    def __getitem__(self, index: int) -> Task:
        group, row = self._places[index]
        return Task.from_record(self._file.read_row_group(group, use_threads=False).slice(row, 1).to_pylist()[0])

    def __iter__(self) -> Iterator[Task]:
        for batch in self._file.iter_batches(_TASKS_PER_GROUP, use_threads=False):
            yield from map(Task.from_record, batch.to_pylist())

    def labels(self) -> list[tuple[str, str]]:
        """Each task's id and environment, without reading its rows."""
        table = self._file.read(["id", "environment"])
        return list(zip(table["id"].to_pylist(), table["environment"].to_pylist(), strict=True))
