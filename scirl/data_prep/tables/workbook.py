"""Rows of an Excel workbook."""

import contextlib
import itertools
import warnings
import zipfile
from collections.abc import Iterator
from decimal import Decimal
from pathlib import Path
from typing import Any

from scirl.data_prep.notes import some
from scirl.data_prep.tables.layout import HEAD_ROWS, Layout, Row, filled, find_layout
from scirl.data_prep.tables.options import MAX_COLUMNS, TableError, TableOptions, check_size

MAX_SHARED_BYTES = 32 << 20
"""Of the parts that are not sheets, which openpyxl loads whole."""

_ROWS_OF_A_SHEET = 1 << 20


@contextlib.contextmanager
def open_workbook(path: Path, options: TableOptions) -> Iterator[tuple[Layout, Iterator[Row]]]:
    import openpyxl  # takes a fifth of a second

    with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
        with _damage_reported():
            _check_parts(zipfile.ZipFile(file))
            book = openpyxl.load_workbook(file, read_only=True, data_only=True, keep_links=False)
        with contextlib.closing(book):
            yield _only_table(book, options)


def _check_parts(archive: zipfile.ZipFile) -> None:
    """zipfile never unpacks more than the size that a part declares."""
    parts = [part for part in archive.infolist() if not part.filename.startswith("xl/media/")]
    if not any(part.filename.startswith("xl/") for part in parts):
        raise TableError("it is an archive, but not an .xlsx workbook. Unpack it, or save it as .xlsx or CSV.")
    check_size(0, size=sum(part.file_size for part in parts))
    if sum(part.file_size for part in parts if not part.filename.startswith("xl/worksheets/")) > MAX_SHARED_BYTES:
        raise TableError(f"it has more than {MAX_SHARED_BYTES >> 20} MiB of text and styles. Save the sheet as CSV.")


def _only_table(book: Any, options: TableOptions) -> tuple[Layout, Iterator[Row]]:
    sheets = [
        sheet
        for sheet in book.worksheets
        if (sheet.title == options.sheet if options.sheet else sheet.sheet_state == "visible")
    ]
    if not sheets:
        raise TableError(f"it has no sheet {options.sheet!r}. Give --sheet one of: {some(book.sheetnames)}.")
    tables, failures = {}, []
    for sheet in sheets:
        rows = filled(_rows(sheet, options.header_line or 1))
        head = list(itertools.islice(rows, HEAD_ROWS))
        width = max((len(cells) for _, cells in head), default=0)
        try:
            layout = find_layout([_padded(row, width) for row in head], options)
        except TableError as error:
            failures.append(error)
        else:
            tables[sheet.title] = layout, itertools.chain(head, rows)
    if len(tables) > 1:
        raise TableError(f"the sheets {some(list(tables))} each hold a table. Choose with --sheet, or keep only one.")
    if not tables:
        raise max(failures, key=lambda error: error.line is not None)
    ((title, (layout, body)),) = tables.items()
    if len(sheets) > 1:
        layout.notes.append(f"the table is read from the sheet {title!r}.")
    return layout, (_padded(row, len(layout.headers)) for row in body)


def _rows(sheet: Any, start: int) -> Iterator[Row]:
    sheet.reset_dimensions()  # some programs declare too few rows, and openpyxl would stop there
    cells = 0
    with _damage_reported():
        for line, values in enumerate(sheet.iter_rows(min_row=start, values_only=True), start):
            if line > _ROWS_OF_A_SHEET:
                raise TableError(f"a sheet may have {_ROWS_OF_A_SHEET:,} rows. Save it as CSV.")
            if not values:
                continue
            cells += len(values)
            check_size(line, -(-cells // line) if len(values) <= MAX_COLUMNS else len(values))
            yield line, [_as_text(value) for value in values]


def _padded(row: Row, width: int) -> Row:
    return row[0], row[1] + [""] * (width - len(row[1]))


def _as_text(value: object) -> str:
    """A stored 1.234 becomes 1234e-3, which is exact and has no decimal mark to be in doubt about."""
    if not isinstance(value, float):
        return "" if value is None else str(value)
    sign, digits, exponent = Decimal(repr(value)).as_tuple()
    return f"{'-' * sign}{''.join(map(str, digits))}e{exponent}" if isinstance(exponent, int) else ""


@contextlib.contextmanager
def _damage_reported() -> Iterator[None]:
    try:
        yield
    except TableError:
        raise
    except Exception as error:  # openpyxl lets its parsers' errors through, of any type
        raise TableError(f"the workbook is damaged ({str(error)[:100]}). Save it again, as .xlsx or CSV.") from None
