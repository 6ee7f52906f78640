"""The XML files of a COMBINE archive. They are read into memory: nothing is ever extracted."""

import io
import re
import zipfile
import zlib
from pathlib import Path, PurePosixPath

from scirl.data_prep.reactions.rejections import RejectedError
from scirl.sbml.safe_xml import MAX_BYTES

XML_SUFFIXES = (".xml", ".sbml", ".sedml")
MAX_ARCHIVE_BYTES = 128 << 20
"""Of the archive, and of its XML files unpacked."""
MAX_ENTRIES = 5000

_ENTRY_MARK = b"PK\x01\x02"


def escapes(name: str) -> bool:
    """Whether a relative path could lead out of the folder that it starts in."""
    return bool(re.match(r"[/\\]|[A-Za-z]:", name)) or ".." in re.split(r"[/\\]", name)


def read_archive(path: Path) -> dict[PurePosixPath, bytes]:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_ARCHIVE_BYTES + 1)
        if len(data) > MAX_ARCHIVE_BYTES:
            raise _refused(f"it is larger than {MAX_ARCHIVE_BYTES >> 20} MiB")
        # Counted first, since zipfile builds an object for each entry before it can be asked.
        if data.count(_ENTRY_MARK) > MAX_ENTRIES:
            raise _refused(f"it has more than {MAX_ENTRIES:,} entries")
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            return {
                PurePosixPath(entry.filename.replace("\\", "/")): _unpack(archive, entry)
                for entry in _xml_entries(archive)
            }
    except (OSError, EOFError, ValueError, OverflowError, RuntimeError, zipfile.BadZipFile, zlib.error) as error:
        raise _refused(f"it is not a readable zip archive ({error!s:.100})") from None


def _xml_entries(archive: zipfile.ZipFile) -> list[zipfile.ZipInfo]:
    if outside := next(filter(escapes, archive.namelist()), None):
        raise _refused(f"its entry {outside:.100} lies outside it")
    entries = [
        entry
        for entry in archive.infolist()
        if entry.filename.lower().endswith(XML_SUFFIXES) and not re.search(r"(^|/)(__MACOSX/|\._)", entry.filename)
    ]
    if sum(entry.file_size for entry in entries) > MAX_ARCHIVE_BYTES:
        raise _refused(f"its XML files unpack to more than {MAX_ARCHIVE_BYTES >> 20} MiB")
    for entry in entries:
        if entry.file_size > MAX_BYTES:
            raise _refused(f"its entry {entry.filename:.100} unpacks to more than {MAX_BYTES >> 20} MiB")
        # zipfile puts no bound on what one block of the other methods unpacks to.
        if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise _refused(f"its entry {entry.filename:.100} is not compressed with deflate")
    return entries


def _unpack(archive: zipfile.ZipFile, entry: zipfile.ZipInfo) -> bytes:
    with archive.open(entry) as file:
        return file.read(entry.file_size + 1)  # with a size, so that one that lies about its own is not inflated whole


def _refused(detail: str) -> RejectedError:
    return RejectedError("bad_archive", f"{detail}; import the model's own files instead")
