"""Why a model did not become a task."""

from dataclasses import dataclass
from typing import Literal

from scirl.errors import ScirlError

Reason = Literal[
    "unreadable",
    "bad_archive",
    "bad_sedml",
    "missing_model",
    "duplicate",
    "package",
    "events",
    "rules",
    "no_species",
    "no_reactions",
    "no_rates",
    "size",
    "simulation",
    "inert",
    "altered",
    "timeout",
    "crash",
]


class RejectedError(ScirlError):
    """`detail` is a clause about the model, such as "it has 2 events"."""

    def __init__(self, reason: Reason, detail: str) -> None:
        super().__init__(reason, detail)  # both, so that it can be pickled
        self.reason = reason
        self.detail = detail

    def __str__(self) -> str:
        return self.detail


@dataclass(frozen=True)
class Rejection:
    file: str
    reason: Reason
    detail: str
