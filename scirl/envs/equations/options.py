"""What a user may set for the `equations` environment."""

from typing import Annotated, Self

from pydantic import BaseModel, ConfigDict, Field, NonNegativeFloat, model_validator

from scirl.agent import EnvironmentOptions
from scirl.reward_fns.custom import FunctionPath
from scirl.reward_fns.regression import FULL_REWARD_DIGITS


class _Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class Terms(_Section):
    """The weight of each term, which is from 0 to 1."""

    nmse: NonNegativeFloat = 1
    mape: NonNegativeFloat = 0
    accuracy: NonNegativeFloat = 0
    symbolic_recovery: NonNegativeFloat = 0

    @model_validator(mode="after")
    def _some_weight(self) -> Self:
        if not self.nmse + self.mape + self.accuracy:
            raise ValueError("give nmse, mape or accuracy a weight, since a task's law may be unknown")
        return self


class Splits(_Section):
    test: NonNegativeFloat = 1
    ood: NonNegativeFloat = 1

    @model_validator(mode="after")
    def _some_weight(self) -> Self:
        if not self.test + self.ood:
            raise ValueError("give test or ood a weight")
        return self


class Reward(_Section):
    terms: Terms = Terms()
    splits: Splits = Splits()
    digits: Annotated[float, Field(ge=1, le=30)] = FULL_REWARD_DIGITS
    complexity_penalty: Annotated[float, Field(ge=0, le=1)] = 0
    """The share of the reward that each node of the expression costs."""
    function: FunctionPath | None = None


class EquationOptions(EnvironmentOptions):
    reward: Reward = Reward()
    brief: bool = False
    """A short prompt, and an evaluator that leaves the residuals out. For models with little context."""
    goal: Annotated[float, Field(gt=0)] | None = None
    """The MAPE that the paper protocol asks for. Default: the task's own, or 0.001."""
    analyzer: bool = True
    """Whether the model has the data_analyzer tool."""

    search_effort: Annotated[float, Field(gt=0, le=100)] = 1
    """Scales the budget of the policy with no language model."""

    @model_validator(mode="after")
    def _published_reward(self) -> Self:
        if self.protocol == "paper" and self.reward.model_copy(update={"function": None}) != Reward():
            raise ValueError("the paper protocol has the published reward; only reward.function can change it")
        return self
