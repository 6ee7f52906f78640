"""The layout of an evaluation's folder, and the rules for going on with one."""

import json
import os
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import yaml
from pydantic import TypeAdapter, ValidationError

from scirl.data_prep.notes import printable
from scirl.errors import ScirlError
from scirl.evaluation.records import Record
from scirl.evaluation.tasks import TaskLabel
from scirl.files import write_text
from scirl.locks import holding_run

FORMAT_VERSION = 1

TrialKey = tuple[str, int]
"""A task's id and a repeat. A trial is one search, or one episode where there is no search."""

_HEADER = "# scirl evaluation, format_version: "
_FREE_TO_CHANGE = re.compile(r"scirl_version|limits\.\w+\.grace_seconds")
_LABELS = TypeAdapter(list[TaskLabel])


class Ledger:
    """The episodes of a run, appended as they end. In memory they are kept without their messages."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._size = 0
        self._offsets: dict[tuple[str, int, int], int] = {}
        self._histories: dict[TrialKey, list[Record]] = defaultdict(list)
        self.lost: list[Record] = []
        self.prompt_tokens = self.completion_tokens = 0
        if path.exists():
            self._load()

    def history(self, key: TrialKey) -> Sequence[Record]:
        """A trial's finished episodes, in order."""
        return self._histories.get(key, ())

    def finished(self) -> list[Record]:
        return [record for key in sorted(self._histories) for record in self._histories[key]]

    def append(self, record: Record) -> None:
        line = record.model_dump_json().encode() + b"\n"
        self._path.parent.mkdir(exist_ok=True)
        with self._path.open("ab") as file:
            file.truncate(self._size)  # a kill or a full disk may have left half a line
            file.write(line)
            file.flush()
            os.fsync(file.fileno())
        self._add(record, len(line))

    def with_messages(self, record: Record) -> Record:
        with self._path.open("rb") as file:
            file.seek(self._offsets[record.task_id, record.repeat, record.iteration])
            return Record.model_validate_json(file.readline())

    def _load(self) -> None:
        with self._path.open("rb") as file:
            for number, line in enumerate(file, 1):
                if not line.endswith(b"\n"):
                    return
                try:
                    record = Record.model_validate_json(line)
                except ValidationError:
                    raise ScirlError(
                        f"Line {number} of {self._path} is damaged. Delete that line, and its episode is played again."
                    ) from None
                self._add(record, len(line))

    def _add(self, record: Record, size: int) -> None:
        history = self._histories[record.task_id, record.repeat]
        brief = record.model_copy(update={"messages": [], "tools": []})
        if record.lost:
            self.lost.append(brief)
        elif record.iteration == len(history) + 1:  # any other followed an episode whose line was deleted
            history.append(brief)
            self._offsets[record.task_id, record.repeat, record.iteration] = self._size
        self._size += size
        self.prompt_tokens += record.usage.prompt_tokens
        self.completion_tokens += record.usage.completion_tokens


class EvaluationFolder:
    def __init__(self, root: str | Path) -> None:
        self.root = Path(root).expanduser().resolve()
        self.config = self.root / "config.yaml"
        self.tasks = self.root / "tasks.json"
        self.episodes = self.root / "episodes" / "eval.jsonl"
        self.summary = self.root / "summary.json"
        self.answers = self.root / "answers"

    @contextmanager
    def claim(self, config: Mapping[str, Any], labels: Sequence[TaskLabel]) -> Iterator[Ledger]:
        """Hold the folder for this evaluation: a new one, or the same going on."""
        with holding_run(self.root, self.config):
            stored = self.read_config() if self.config.exists() else {}
            ledger = Ledger(self.episodes)
            if ledger.finished():
                self._refuse_changes(stored, config, labels)
            elif stored and _differences(stored, config):  # nothing was measured, so there is nothing to mix
                self.episodes.unlink(missing_ok=True)
                ledger = Ledger(self.episodes)
            self.summary.unlink(missing_ok=True)
            write_text(self.config, f"{_HEADER}{FORMAT_VERSION}\n{yaml.safe_dump(dict(config), sort_keys=False)}")
            write_text(self.tasks, _LABELS.dump_json(list(labels), indent=1).decode() + "\n")
            yield ledger

    def read_config(self) -> dict[str, Any]:
        try:
            text = self.config.read_text(encoding="utf-8")
            header, config = re.match(rf"{_HEADER}(\d+)\n", text), yaml.safe_load(text)
        except (OSError, ValueError, yaml.YAMLError):
            text, header, config = "", None, None
        if text.startswith("# scirl run"):
            raise ScirlError(
                f"{self.root} is a training run. Evaluate its model into another folder: "
                f"scirl eval TASKS --model {self.root} --out RUN"
            )
        if header and int(header[1]) > FORMAT_VERSION:
            raise ScirlError(f"{self.root} has format version {header[1]}, from a newer scirl. Upgrade scirl.")
        if header is None or not isinstance(config, dict) or not {"model", "protocol", "search"} <= config.keys():
            raise ScirlError(f"{self.root} is not an evaluation: it has no config.yaml written by `scirl eval`.")
        return config

    def read_labels(self) -> list[TaskLabel]:
        try:
            return _LABELS.validate_json(self.tasks.read_bytes())
        except (OSError, ValidationError):
            raise ScirlError(f"{self.tasks} is missing or damaged. Put it back, or start another run.") from None

    def write_summary(self, summary: Mapping[str, Any]) -> None:
        write_text(self.summary, json.dumps(summary, indent=2, allow_nan=False) + "\n")

    def _refuse_changes(
        self, stored: Mapping[str, Any], config: Mapping[str, Any], labels: Sequence[TaskLabel]
    ) -> None:
        advice = "Resume it with the command that started it, or start another run with --out."
        before, now = ({label.id: label.digest for label in each} for each in (self.read_labels(), labels))
        for task_id in sorted(before | now):
            if before.get(task_id) != now.get(task_id):
                fate = "is new" if task_id not in before else "is missing" if task_id not in now else "has changed"
                raise ScirlError(f"{self.root} holds a run on other tasks: {printable(task_id)} {fate}. {advice}")
        changes = _differences(stored, config)
        if stored.get("weights") and "weights" not in changes:
            changes.pop("model", None)  # the same folder, moved
        if changes:
            key = min(changes, key=len)  # the others often follow from it
            raise ScirlError(f"{self.root} holds a run with {key}={changes[key][0]}, not {changes[key][1]}. {advice}")


def flattened(tree: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in tree.items():
        flat |= flattened(value, f"{prefix}{key}.") if isinstance(value, dict) else {f"{prefix}{key}": value}
    return flat


def _differences(stored: Mapping[str, Any], config: Mapping[str, Any]) -> dict[str, tuple[Any, Any]]:
    old, new = flattened(stored), flattened(config)
    keys = (key for key in sorted(old | new) if not _FREE_TO_CHANGE.fullmatch(key))
    return {key: (old.get(key), new.get(key)) for key in keys if old.get(key) != new.get(key)}
