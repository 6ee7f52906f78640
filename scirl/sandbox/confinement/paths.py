"""What confined code may read: the Python installation, and the libraries that it links to."""

import os
import re
import sys
import sysconfig
from pathlib import Path

import psutil

WRITABLE = "/dev/null"
HIDDEN = Path(__file__).resolve().parents[2]
"""scirl itself, even where it is installed among the readable packages: its generators would give a task's law away."""

_SYSTEM = (
    "/lib",
    "/lib64",
    "/usr/lib",
    "/usr/lib64",
    "/usr/share/zoneinfo",
    "/etc/ld.so.cache",
    "/dev/urandom",
    "/sys/devices/system/cpu",
)
_SHARED_LIBRARY = re.compile(r"/.*/lib(64)?/[^/]+\.so[.\d]*")


def stdin_of(work: str) -> str:
    """The file behind a call's stdin, which code may also open as /dev/stdin."""
    return os.path.join(os.path.dirname(work), "stdin")


def readable_paths() -> list[str]:
    """None lies inside another.

    Neither `sys.prefix` nor all of `sys.path` would do: either can be a project's folder, with its data.
    """
    paths = {*_SYSTEM, sysconfig.get_path("stdlib"), f"{sys.prefix}/lib", f"{sys.base_prefix}/lib"}
    paths |= {path for path in sys.path if Path(path).name in ("site-packages", "dist-packages", "lib-dynload")}
    # A cluster's modules keep BLAS and its like in folders of their own.
    mapped = (region.path for region in psutil.Process().memory_maps())
    paths |= {os.path.dirname(path) for path in mapped if _SHARED_LIBRARY.fullmatch(path)}
    found = {form for path in paths if os.path.exists(path) for form in (Path(path), Path(path).resolve())}
    return sorted(str(path) for path in found if found.isdisjoint(path.parents))
