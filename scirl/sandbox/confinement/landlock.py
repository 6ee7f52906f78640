"""Confines files with Landlock, which needs Linux 5.13."""

import os
import struct
from collections.abc import Iterator, Sequence
from pathlib import Path

from scirl.sandbox.confinement import libc
from scirl.sandbox.confinement.paths import HIDDEN, WRITABLE, stdin_of

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446  # the same on every architecture
_ASK_VERSION = _PATH_BENEATH = 1
_WRITE_FILE, _READ_FILE, _READ_DIR = 1 << 1, 1 << 2, 1 << 3
_RIGHTS_BY_VERSION = {1: 13, 2: 14}  # later ones add truncation; what they add beyond that, seccomp denies


class Landlock:
    def __init__(self, readable: Sequence[str]) -> None:
        version = libc.call("syscall", _CREATE_RULESET, None, 0, _ASK_VERSION)
        self._all_rights = (1 << _RIGHTS_BY_VERSION.get(version, 15)) - 1
        self._rules = dict(rule for path in readable for rule in _reading_rules(Path(path)))
        self._rules[WRITABLE] = _READ_FILE | _WRITE_FILE

    def enter(self, work: str) -> None:
        libc.drop_privileges()
        ruleset = libc.call("syscall", _CREATE_RULESET, struct.pack("Q", self._all_rights), 8, 0)
        for path, rights in {**self._rules, stdin_of(work): _READ_FILE, work: self._all_rights}.items():
            try:
                opened = os.open(path, os.O_PATH)
            except FileNotFoundError:  # a package was removed since the start
                continue
            libc.call("syscall", _ADD_RULE, ruleset, _PATH_BENEATH, struct.pack("=Qi", rights, opened), 0)
            os.close(opened)
        libc.call("syscall", _RESTRICT_SELF, ruleset, 0)
        os.close(ruleset)


def _reading_rules(path: Path) -> Iterator[tuple[str, int]]:
    """Landlock can only grant, so a folder that holds the hidden one is granted entry by entry."""
    if (real := path.resolve()) in HIDDEN.parents:
        yield str(real), _READ_DIR
        for entry in real.iterdir():
            if entry != HIDDEN and not entry.is_symlink():
                yield from _reading_rules(entry)
    else:
        yield str(path), _READ_FILE | (_READ_DIR if real.is_dir() else 0)
