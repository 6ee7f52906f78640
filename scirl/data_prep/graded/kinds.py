"""What a user may ask the generator for."""

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field

Difficulty = Literal["easy", "medium", "hard"]
Discipline = Literal["physics", "chemistry", "biology", "materials"]


class Kind(BaseModel):
    """What to generate. Problems go round the disciplines, and then the difficulties."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    difficulties: Annotated[tuple[Difficulty, ...], Field(min_length=1)] = ("easy", "medium", "hard")
    disciplines: Annotated[tuple[Discipline, ...], Field(min_length=1)] = (
        "physics",
        "chemistry",
        "biology",
        "materials",
    )
    rows: Annotated[int, Field(ge=50, le=100_000)] = 1000
    noise: Annotated[float, Field(ge=0, le=0.3)] = 0
    """Of the training targets, as a share of their standard deviation."""
    skeletons: Literal["any", "train", "held_out"] = "any"
    """A fixed fifth of all skeletons is held out, whatever the seed."""
    check_solvable: bool = True
    """Noisy problems always are, since that gives their floors."""
