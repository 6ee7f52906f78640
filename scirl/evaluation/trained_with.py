"""Notices when a model that scirl trained is about to be given other prompts or tools than it was trained with."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

from scirl.envs import environment_options
from scirl.errors import ScirlError
from scirl.evaluation.run_folder import flattened


def training_flags(export: Path, options: Mapping[str, Mapping[str, Any]]) -> list[str]:
    """The flags that would match the training run around `export`, if there is one. `options` are by environment."""
    flags = []
    try:
        config = yaml.safe_load((export.parent / "config.yaml").read_text(encoding="utf-8"))
        for name, ours in options.items():
            theirs = {"protocol": config["protocol"], **config["environments"].get(name, {})}
            trained, now = (flattened(environment_options(name, each).model_dump()) for each in (theirs, ours))
            flags += [
                f"--protocol {value}" if key == "protocol" else f"--option {name}.{key}={value}"
                for key, value in trained.items()
                if key in theirs and value != now[key]  # not the reward's parts, which the model never sees
            ]
    except (OSError, ValueError, LookupError, TypeError, AttributeError, yaml.YAMLError, ScirlError):
        return []
    return list(dict.fromkeys(flags))
