"""Confines files where there is no Landlock: a private root folder, in a user and mount namespace."""

import os
from collections.abc import Sequence
from pathlib import Path

import psutil

from scirl.sandbox.confinement import libc
from scirl.sandbox.confinement.paths import HIDDEN, WRITABLE, stdin_of

_CLONE_NEWNS, _CLONE_NEWUSER = 0x20000, 0x10000000
_MS_RDONLY, _MS_REMOUNT, _MS_BIND, _MS_REC, _MS_PRIVATE = 1, 32, 4096, 16384, 1 << 18
_LOCKED_FLAGS = 0b1110  # nosuid, nodev and noexec, which a remount must repeat


class Namespaces:
    def __init__(self, readable: Sequence[str]) -> None:
        self._readable = list(readable)
        self._hidden = [
            str(Path(path) / HIDDEN.relative_to(real))
            for path in readable
            if (real := Path(path).resolve()) in HIDDEN.parents
        ]
        mounts = {Path(mount.mountpoint) for mount in psutil.disk_partitions(all=True)}
        self._inner_mounts = [
            str(Path(path) / mount.relative_to(real))
            for path in readable
            for mount in mounts
            if (real := Path(path).resolve()) in mount.parents
        ]

    def enter(self, work: str) -> None:
        user, group, root = os.getuid(), os.getgid(), f"{work}.root"
        libc.call("unshare", _CLONE_NEWUSER | _CLONE_NEWNS)
        for name, text in (("setgroups", "deny"), ("uid_map", f"{user} {user} 1"), ("gid_map", f"{group} {group} 1")):
            Path("/proc/self", name).write_text(text)
        _mount(None, "/", _MS_REC | _MS_PRIVATE)
        os.mkdir(root)
        libc.call("mount", b"tmpfs", os.fsencode(root), b"tmpfs", 0, None)
        for path in (*self._readable, WRITABLE, work, stdin_of(work)):
            os.makedirs(root + (path if os.path.isdir(path) else os.path.dirname(path)), exist_ok=True)
            if not os.path.isdir(path):
                Path(root + path).touch()
            _mount(path, root + path, _MS_BIND | _MS_REC)
        os.symlink(stdin_of(work), f"{root}/dev/stdin")
        for path in (*self._readable, *self._inner_mounts, stdin_of(work), ""):
            flags = os.statvfs(root + path).f_flag & _LOCKED_FLAGS
            _mount(None, root + path, _MS_REMOUNT | _MS_BIND | _MS_RDONLY | flags)
        for path in self._hidden:
            libc.call("mount", b"tmpfs", os.fsencode(root + path), b"tmpfs", _MS_RDONLY, None)
        os.chroot(root)
        os.chdir(work)
        libc.drop_privileges()


def _mount(source: str | None, target: str, flags: int) -> None:
    libc.call("mount", source and os.fsencode(source), os.fsencode(target), None, flags, None)
