"""From a file of any format to a table."""

import itertools
import lzma
import re
import zlib
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from scirl.data_prep.notes import Notes, counted, to_stderr
from scirl.data_prep.tables.cells import Column, is_missing, is_number
from scirl.data_prep.tables.layout import Layout, Row
from scirl.data_prep.tables.options import TableError, TableOptions, check_size
from scirl.data_prep.tables.selection import Grid, select
from scirl.data_prep.tables.table import Table
from scirl.data_prep.tables.text import open_text, split_table
from scirl.data_prep.tables.workbook import open_workbook
from scirl.errors import ScirlError

_TABLE_NAME = re.compile(r"([^.~].*?)\.(?:(?:csv|tsv|tab|txt|dat)(?:\.(?:gz|bz2|xz))?|parquet|xls[xm]?|ods)", re.I)
_CHUNK_CELLS = 50_000
_LONGEST_STORED_NUMBER = 400


def table_stem(path: Path) -> str | None:
    """`train` for train.tsv.gz; None for a name that is not a table's, or is a hidden or lock file's."""
    match = _TABLE_NAME.fullmatch(path.name)
    return match[1] if match else None


def read_table(path: str | Path, options: TableOptions | None = None, notes: Notes = to_stderr) -> Table:
    """The format is told from the content. `notes` hears of everything that is left out."""
    path, options = Path(path).expanduser(), options or TableOptions()
    try:
        grid = _read_grid(path, options)
        table = select(path, grid, options)
    except TableError as error:
        raise ScirlError(f"{path}{f', line {error.line}' if error.line else ''}: {error}") from None
    except (OSError, EOFError, zlib.error, lzma.LZMAError, pa.ArrowException, UnicodeError) as error:
        cause = getattr(error, "strerror", None) or f"it is damaged or cut short ({error}). Save or copy it again"
        raise ScirlError(f"{path} cannot be read: {cause}.") from None
    for note in grid.notes:
        notes(f"{path}: {note}")
    return table


def _read_grid(path: Path, options: TableOptions) -> Grid:
    if not path.is_file():
        raise TableError("it is not a regular file. Name a saved table." if path.exists() else "it does not exist.")
    with path.open("rb") as file:
        magic = file.read(4)
    if magic == b"PAR1":
        return _parquet_grid(path, options)
    if magic == b"\xd0\xcf\x11\xe0":
        raise TableError("it is an old or password-protected Excel file. Save it as plain .xlsx or CSV.")
    if magic == b"PK\x03\x04":
        with open_workbook(path, options) as (layout, rows):
            return _grid(layout, rows, options)
    with open_text(path) as (lines, count):
        layout, rows, separator = split_table(lines, options)
        check_size(count, len(layout.headers))
        grid = _grid(layout, rows, options)
    # Semicolons are what spreadsheets write where 1.234 is a thousand and more.
    grid.usual_mark = None if separator == ";" else "."
    return grid


def _grid(layout: Layout, rows: Iterator[Row], options: TableOptions) -> Grid:
    width = len(layout.headers)
    grid = Grid([Column(header, options.missing) for header in layout.headers], np.empty(0, int), list(layout.notes))
    body, lines = _body(layout, rows, grid), [grid.lines]
    while chunk := list(itertools.islice(body, _CHUNK_CELLS // width + 1)):
        lines.append(np.array([line for line, _ in chunk]))
        for column, cells in zip(grid.columns, zip(*(cells for _, cells in chunk), strict=True), strict=True):
            column.add_cells(cells, lines[-1])
    grid.lines = np.concatenate(lines)
    return grid


def _body(layout: Layout, rows: Iterator[Row], grid: Grid) -> Iterator[Row]:
    """Rows of the header's width, without comments and without the header again, which joined files have."""
    width, header, skipped = len(layout.headers), layout.header_row and layout.header_row[1], []
    for line, cells in rows:
        if line <= layout.last_line:
            continue
        if cells == header or (cells[0].startswith("#") and _is_comment(cells)):
            skipped.append(line)
            continue
        if len(cells) != width:
            if (len(cells) < width or "".join(cells[width:]).strip()) and len(grid.misfits) < 100:
                grid.misfits[line] = len(cells)
            cells = (cells + [""] * width)[:width]
        yield line, cells
    if skipped:
        grid.notes.append(f"{counted(len(skipped), 'comment or header line')} left out, from line {skipped[0]}.")


def _is_comment(cells: list[str]) -> bool:
    """Not `#N/A`, nor a row that starts with a label such as `#12`."""
    return not is_missing(cells[0]) and (cells[0][1:2] in ("", " ") or not any(map(is_number, cells)))


def _parquet_grid(path: Path, options: TableOptions) -> Grid:
    metadata = pq.read_metadata(path)
    schema = metadata.schema.to_arrow_schema()
    size = sum(metadata.row_group(group).total_byte_size for group in range(metadata.num_row_groups))
    check_size(metadata.num_rows, len(schema), size)
    if nested := next((field.name for field in schema if pa.types.is_nested(field.type)), None):
        raise TableError(f"column {nested!r} holds lists or records. Save the table with one value in each cell.")
    if options.names and len(options.names) != len(schema):
        raise TableError(f"it has {len(schema)} columns, but --names gives {len(options.names)}.")
    columns = [Column(" ".join(name.split()), options.missing) for name in options.names or schema.names]
    lines, start = np.arange(1, metadata.num_rows + 1), 0
    # As dictionaries, so that one long text repeated in every row is not unpacked.
    with pq.ParquetFile(path, read_dictionary=schema.names, pre_buffer=False) as file:
        for batch in file.iter_batches(_CHUNK_CELLS // max(len(schema), 1) + 1, use_threads=False):
            for column, array in zip(columns, batch.columns, strict=True):
                if pa.types.is_floating(array.type) or pa.types.is_integer(array.type):
                    column.add_numbers(array.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False))
                else:
                    column.add_cells(_as_cells(array), lines[start : start + len(batch)])
            start += len(batch)
    return Grid(columns, lines)


def _as_cells(array: pa.Array) -> list[str]:
    if not pa.types.is_dictionary(array.type):
        return pc.fill_null(array.cast(pa.string()), "").to_pylist()
    words = array.dictionary.cast(pa.string())
    too_long = pc.greater(pc.binary_length(words), _LONGEST_STORED_NUMBER)
    return _as_cells(pc.if_else(too_long, "a long text", words).take(array.indices))
