"""Loads the simulator and every environment. A process of its own, since a native library or a plugin may crash."""

import importlib
import json
import sys
from pathlib import Path

from scirl.envs import environment_class, environment_names


def load_all() -> dict[str, str | None]:
    """By environment: why it cannot be used, or None."""
    return {name: _fault_of(name) for name in environment_names()}


def _fault_of(name: str) -> str | None:
    try:
        environment_class(name)
        if name == "reactions":  # only its worker processes import this, when the first episode is under way
            importlib.import_module("scirl.sbml.simulator")
    except Exception as error:  # an import may raise anything
        return str(error) or type(error).__name__
    return None


if __name__ == "__main__":
    Path(sys.argv[1]).write_text(json.dumps(load_all()), encoding="utf-8")
