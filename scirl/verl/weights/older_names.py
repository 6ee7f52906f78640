"""Keeps a config that transformers 5 has saved right for readers that know only the older keys."""

import json
from pathlib import Path
from typing import Any


def with_older_names(config: dict[str, Any], base: Path | None) -> dict[str, Any]:
    """Such a reader takes a missing key's default in silence, as 10,000 for `rope_theta`."""
    older = json.loads((base / "config.json").read_bytes()) if base else {}
    older["torch_dtype"] = config["dtype"]
    rope = dict(config.get("rope_parameters") or {})
    if "rope_theta" in rope:
        older["rope_theta"] = rope.pop("rope_theta")
        older["rope_scaling"] = None if rope.get("rope_type", "default") == "default" else config["rope_parameters"]
    if config.get("model_type") == "qwen3_moe" and "num_local_experts" in config:
        older["num_experts"] = config["num_local_experts"]
    return older | config
