"""Writes that leave either the old content or the new, never half of it."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


def remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


@contextmanager
def replacing(target: Path) -> Iterator[Path]:
    """Yield a path to fill with a file or folder; it becomes `target` if the block succeeds."""
    target.parent.mkdir(parents=True, exist_ok=True)
    partial = target.with_name(f".{target.name}.partial")
    old = target.with_name(f".{target.name}.old")
    remove(partial)
    try:
        yield partial
        remove(old)
        if target.is_dir():
            target.rename(old)  # deleting takes time, and a kill meanwhile would leave half of it
        partial.replace(target)
        remove(old)
    finally:
        remove(partial)


def write_text(target: Path, text: str) -> None:
    with replacing(target) as partial:
        partial.write_text(text, encoding="utf-8")
