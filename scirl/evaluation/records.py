"""An evaluation's line in `episodes/`: an episode, and its place in the run."""

from pydantic import BaseModel, ConfigDict, Field, PositiveInt

from scirl.agent import Episode, ToolSchema
from scirl.agent.chat_policy import Usage


class Candidate(BaseModel):
    """An equation that was fitted in an episode. `test` is for SR-Scientist's results file; nothing is chosen by it."""

    model_config = ConfigDict(allow_inf_nan=False)

    source: str
    params: list[float]
    train: dict[str, float]
    test: dict[str, float] | None = None


class Record(Episode):
    repeat: PositiveInt
    iteration: PositiveInt
    usage: Usage = Field(default_factory=Usage)
    tool_calls: str | None = None
    """How a language model was told of the tools: `native` or `text`."""
    tools: list[ToolSchema] = Field(default_factory=list)
    goal: float | None = None
    candidates: list[Candidate] = Field(default_factory=list)

    @property
    def answered_with(self) -> Candidate | None:
        return next((candidate for candidate in self.candidates if candidate.source == self.answer), None)
