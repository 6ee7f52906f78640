"""The cores and memory that this process may use, which under Slurm or in a container is not the whole machine."""

import math
import os
import resource
from collections.abc import Iterator
from pathlib import Path

import psutil

_CGROUP_ROOT = Path("/sys/fs/cgroup")
_MEMBERSHIP = Path("/proc/self/cgroup")


def usable_cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    for limit in _cgroup_values("", "cpu.max"):
        quota, period = limit.split()
        if quota != "max":
            cores = min(cores, math.ceil(int(quota) / int(period)))
    return cores


def usable_memory() -> int:
    """Bytes."""
    limits = [*_cgroup_values("", "memory.max"), *_cgroup_values("memory", "memory.limit_in_bytes")]
    return min([psutil.virtual_memory().available, *(int(limit) for limit in limits if limit.isdigit())])


def _cgroup_values(controller: str, name: str) -> Iterator[str]:
    """The file `name` in our control group and each of its ancestors. Version 2 has no controller name."""
    if not _MEMBERSHIP.exists():
        return
    for line in _MEMBERSHIP.read_text().splitlines():
        _, controllers, group = line.split(":", 2)
        if controller in controllers.split(","):
            relative = Path(group.lstrip("/"))
            for folder in (relative, *relative.parents):
                file = _CGROUP_ROOT / controller / folder / name
                if file.is_file():
                    yield file.read_text().strip()


def allow_open_files(count: int) -> None:
    """Raise this process's limit, which is often 1,024, as far as it may."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if soft != resource.RLIM_INFINITY and soft < count:
        resource.setrlimit(
            resource.RLIMIT_NOFILE, (count if hard == resource.RLIM_INFINITY else min(count, hard), hard)
        )
