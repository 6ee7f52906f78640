"""What a user can say about a table that the file does not, and how large one may be."""

from collections.abc import Sequence
from dataclasses import dataclass

from scirl.errors import ScirlError

MAX_BYTES = 512 << 20
"""Once decompressed."""
MAX_LINES = 5_000_000
MAX_CELLS = 25_000_000
MAX_COLUMNS = 1_000
MAX_LINE_CHARACTERS = 1 << 16

DECIMAL_MARKS = {"point": ".", "comma": ","}


@dataclass(frozen=True)
class TableOptions:
    """Each field is the command-line option of the same name, which is how messages refer to it."""

    decimal: str | None = None
    header_line: int | None = None
    names: Sequence[str] = ()
    """For a table without a header."""
    sheet: str | None = None
    columns: Sequence[str] = ()
    """Read only these."""
    ignore: Sequence[str] = ()
    missing: Sequence[str] = ()
    """Further spellings of a missing value, such as -999."""

    def __post_init__(self) -> None:
        if self.decimal is not None and self.decimal not in DECIMAL_MARKS:
            raise ScirlError(f"--decimal is point or comma, not {self.decimal!r}.")
        if self.header_line is not None and not 1 <= self.header_line <= MAX_LINES:
            raise ScirlError(f"--header-line counts lines from 1, so it cannot be {self.header_line}.")


class TableError(ScirlError):
    """`read_table` puts the file's name before the message."""

    def __init__(self, problem: str, line: int | None = None) -> None:
        super().__init__(problem)
        self.line = line


def check_size(rows: int, columns: int = 1, size: int = 0) -> None:
    for count, limit, unit in (
        (size, MAX_BYTES, "bytes once unpacked"),
        (rows, MAX_LINES, "lines"),
        (columns, MAX_COLUMNS, "columns"),
        (rows * columns, MAX_CELLS, "cells"),
    ):
        if count > limit:
            raise TableError(f"it has more than {limit:,} {unit}, which is the limit. Save a part of it.")
