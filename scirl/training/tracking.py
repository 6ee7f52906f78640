"""Sets wandb up so that it never waits for a login, and so that a resumed run goes on in the same chart."""

import contextlib
import netrc
import os
import secrets
from collections.abc import Callable
from pathlib import Path
from typing import cast
from urllib.parse import urlsplit

from omegaconf import DictConfig, OmegaConf

from scirl.files import write_text

_VARIABLES = "ray_kwargs.ray_init.runtime_env.env_vars"
_PASSED_ON = [f"WANDB_{name}" for name in "MODE ENTITY BASE_URL DIR DATA_DIR CACHE_DIR RUN_ID RESUME".split()]


def with_tracking(config: DictConfig, run_root: Path, note: Callable[[str], None]) -> DictConfig:
    """The config with wandb's variables for Ray's workers. A key is never among them, since the config is stored."""
    if "wandb" not in config.trainer.logger:
        return config
    given = {name: os.environ[name] for name in _PASSED_ON if name in os.environ}
    given |= OmegaConf.select(config, _VARIABLES) or {}
    identity = run_root / "wandb_id.txt"
    if not identity.exists():
        write_text(identity, secrets.token_hex(8))
    ours = {
        "WANDB_DIR": str(run_root),
        "WANDB_DATA_DIR": str(run_root / "wandb"),  # tables wait there for `wandb sync`
        "WANDB_CACHE_DIR": str(run_root / "wandb" / "cache"),
        "WANDB_RUN_ID": identity.read_text().strip(),
        "WANDB_RESUME": "allow",
        "WANDB_ERROR_REPORTING": "false",
    }
    if not {"WANDB_MODE", "WANDB_API_KEY"} & given.keys() and not _logged_in(given.get("WANDB_BASE_URL")):
        ours["WANDB_MODE"] = "offline"
        note(f"wandb: no login was found, so it writes to {run_root / 'wandb'}. Upload that with `wandb sync`.")
    return cast(
        DictConfig, OmegaConf.merge(config, {"ray_kwargs": {"ray_init": {"runtime_env": {"env_vars": ours | given}}}})
    )


def _logged_in(server: str | None) -> bool:
    if os.environ.get("WANDB_API_KEY"):
        return True
    with contextlib.suppress(OSError, netrc.NetrcParseError):
        path = os.environ.get("NETRC") or Path.home() / ".netrc"
        return (urlsplit(server).netloc if server else "api.wandb.ai") in netrc.netrc(path).hosts
    return False
