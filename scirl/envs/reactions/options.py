"""What a user may set."""

from typing import Self

from pydantic import Field, NonNegativeInt, PositiveInt, model_validator

from scirl.agent import EnvironmentOptions
from scirl.reward_fns.trajectories import NetworkReward


class ReactionOptions(EnvironmentOptions):
    reward: NetworkReward = NetworkReward()
    hidden_experiments: int = Field(8, ge=1, le=64)
    perturbed_rounds: int = Field(50, ge=0, le=200)
    perturbed_noise: float = Field(0.1, ge=0, le=10)

    experiments: int = Field(10, ge=0, le=50)
    noise: float = Field(0.0, ge=0, le=1)
    """Of each measurement: the standard deviation, as a share of the value."""
    seed: NonNegativeInt = 0
    """Of the measurement noise."""
    fit_effort: float = Field(1.0, gt=0, le=100)

    iterations: PositiveInt = 20
    debug_rounds: NonNegativeInt = 3
    zero_shot: bool = False

    @model_validator(mode="after")
    def _belong_to_protocol(self) -> Self:
        foreign = {"robust": ("iterations", "debug_rounds", "zero_shot"), "paper": ("experiments", "noise", "seed")}
        for name in foreign[self.protocol]:
            if getattr(self, name) != type(self).model_fields[name].default:
                raise ValueError(f"{name} has no effect under the protocol {self.protocol}")
        return self
