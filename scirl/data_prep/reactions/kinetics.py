"""A generated reaction: what it converts, and a rate that is a constant times some factors."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal, Self

import numpy as np

Effect = Literal["proportional", "saturating", "inhibiting", "competing"]

_SPEEDS = (0.15, 1.5)
_HALF_POINTS = (0.3, 2.0)


def draw_between(random: np.random.Generator, low: float, high: float) -> float:
    """Log-uniform, to two digits."""
    return float(f"{low * (high / low) ** random.random():.2g}")


@dataclass(frozen=True)
class Factor:
    """How one species bears on a rate. A competing one raises the half point of the rate's first factor.

    Powers are whole numbers, so that a solver's step just below zero stays defined.
    """

    species: int
    effect: Effect = "proportional"
    power: int = 1
    half_point: float = 1.0


@dataclass(frozen=True)
class Reaction:
    """Species are numbered, and repeated for a stoichiometry above 1. None is on both sides.

    Constants are in reduced units, in which concentrations and time scales are of order one.
    """

    reactants: tuple[int, ...]
    products: tuple[int, ...]
    factors: tuple[Factor, ...]
    constant: float = 1.0

    @property
    def participants(self) -> set[int]:
        return {*self.reactants, *self.products}

    @property
    def modifiers(self) -> set[int]:
        return {factor.species for factor in self.factors} - self.participants

    @property
    def order(self) -> int:
        """The power of concentration in the rate, which gives the constant its unit."""
        return sum(factor.power for factor in self.factors if factor.effect == "proportional")

    def with_new_constants(self, random: np.random.Generator) -> Self:
        factors = tuple(replace(factor, half_point=draw_between(random, *_HALF_POINTS)) for factor in self.factors)
        # Each factor that is not proportional is about a half.
        boost = 1.6 ** sum(factor.effect != "proportional" for factor in factors)
        return replace(self, factors=factors, constant=draw_between(random, *(boost * speed for speed in _SPEEDS)))

    def formula(self, species: Callable[[int], str], constant: str, half_point: Callable[[float], str]) -> str:
        """Infix, with ^ for powers. `half_point` is asked once for the text of each one that the rate uses."""
        rivals = "".join(
            f" + {species(factor.species)} / {half_point(factor.half_point)}"
            for factor in self.factors
            if factor.effect == "competing"
        )
        text = constant
        for factor in self.factors:
            power = f"^{factor.power}" if factor.power > 1 else ""
            level = species(factor.species) + power
            if factor.effect == "proportional":
                text += f" * {level}"
            elif factor.effect != "competing":
                half = half_point(factor.half_point) + power
                if rivals and factor is self.factors[0]:
                    half += f" * (1{rivals})"
                text += f" * {level if factor.effect == 'saturating' else half} / ({half} + {level})"
        return text
