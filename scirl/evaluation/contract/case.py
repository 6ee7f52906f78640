"""What only an environment's author knows of a task."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from scirl.agent import Environment, Sandbox, Task, Turn
from scirl.envs import make_environment
from scirl.errors import ScirlError
from scirl.evaluation.contract.leaks import Secret


@dataclass(frozen=True, eq=False)
class Case:
    task: Task
    truth: str
    """The right answer, as the text of an answer file."""
    secrets: Sequence[Secret]
    """Texts, numbers and arrays that neither the model nor its code may see."""
    wrong: Sequence[str] = ()
    """Well-formed answers that must earn less than the truth."""
    winning: Sequence[Turn] = ()
    """Turns that give the truth, where a final reply of `truth` does not."""
    probes: Sequence[Turn] = ()
    """Turns that use the tools rightly, without knowing the truth or ending the episode."""
    options: Mapping[str, Any] = field(default_factory=dict)
    environment: type[Environment] | None = None
    """Default: the installed one that the task names."""

    def __post_init__(self) -> None:
        if isinstance(self.secrets, str) or isinstance(self.wrong, str):
            raise ScirlError("A case's `secrets` and `wrong` are lists. Put a single text in brackets.")
        if not len(self.secrets) or any(isinstance(secret, str) and not secret for secret in self.secrets):
            raise ScirlError("A case needs `secrets`, none of them empty. List what the model must find out.")

    def create(self, sandbox: Sandbox) -> Environment:
        if self.environment is None:
            return make_environment(self.task, sandbox, self.options)
        return self.environment.create(self.task, sandbox, self.environment.Options.model_validate(self.options))
