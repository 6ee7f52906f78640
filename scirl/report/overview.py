"""What a page says of a run as a whole, and what it needs to know of either kind of run."""

import json
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from scirl.agent import Task
from scirl.report.index import Entry, EpisodeFile, Index
from scirl.reward_fns.regression import WORST_ERROR

Chart = dict[str, Any]


@dataclass(frozen=True)
class Card:
    label: str
    value: str
    detail: str = ""
    change: float | None = None


@dataclass(frozen=True)
class Table:
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    note: str = ""
    folded: str = ""
    """A title, under which it starts closed."""
    of_tasks: bool = False


@dataclass
class Overview:
    kind: str
    step_name: str
    status: str
    finished: bool
    settings: Mapping[str, Any]
    cards: list[Card] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    charts: Mapping[str, Sequence[Chart]] = field(default_factory=dict)
    charts_note: str = ""
    tables: list[Table] = field(default_factory=list)
    tables_note: str = ""


class Run(ABC):
    root: Path

    @abstractmethod
    def episode_files(self) -> list[EpisodeFile]: ...

    @abstractmethod
    def overview(self, index: Index) -> Overview: ...

    @abstractmethod
    def task(self, entry: Entry) -> Task:
        """As the episode met it. Raises `ScirlError` with the reason if it cannot be had."""

    @abstractmethod
    def protocol(self, environment: str) -> str: ...


def read_object(path: Path) -> dict[str, Any]:
    """Empty if the file is missing or damaged."""
    try:
        value = json.loads(path.read_bytes())
    except (OSError, ValueError):
        return {}
    return value if isinstance(value, dict) else {}


def figure(value: float | None) -> str:
    if value is None:
        return "-"
    if value >= WORST_ERROR / 2:
        return "failed"
    return f"{value:.3f}" if value == 0 or 0.001 <= abs(value) < 1e5 else f"{value:.2e}"
