"""Checks what an agent asks of an experiment, and names the cause of each refusal."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

from scirl.sbml.errors import ExperimentError
from scirl.sbml.experiment import Experiment
from scirl.sbml.system import Species

MAX_CONCENTRATION = 1e100


def checked_experiment(
    species: Mapping[str, Species], initial: Mapping[Any, Any], knockouts: Iterable[Any]
) -> Experiment:
    removed = checked_names(species, knockouts)
    for name in [*checked_names(species, initial), *removed]:
        if species[name].ruled:
            raise ExperimentError(f"{name} follows a rule, so it cannot be changed")
    values = {}
    for name, value in initial.items():
        if species[name].constant:
            raise ExperimentError(f"{name} is constant, so its concentration cannot be set")
        if name in removed:
            raise ExperimentError(f"{name} cannot be both set and knocked out")
        values[name] = checked_number(value, f"the concentration of {name}")
        if not 0 <= values[name] <= MAX_CONCENTRATION:
            raise ExperimentError(f"the concentration of {name} must be from 0 to {MAX_CONCENTRATION:g}")
    return Experiment(values, tuple(removed))


def checked_names(species: Mapping[str, Species], names: Iterable[Any]) -> list[str]:
    names = list(names)
    for name in names:
        if not isinstance(name, str) or name not in species:
            raise ExperimentError(f"there is no species {name!r:.60}")
    return list(dict.fromkeys(names))


def checked_number(value: Any, what: str) -> float:
    try:
        number = math.nan if isinstance(value, bool) else float(value)
    except (TypeError, ValueError, OverflowError):
        number = math.nan
    if not math.isfinite(number):
        raise ExperimentError(f"{what} must be a finite number, not {value!r:.40}")
    return number
