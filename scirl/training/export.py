"""Writes a run's newest checkpoint as a Hugging Face folder."""

import os
from pathlib import Path

from scirl.errors import ScirlError
from scirl.files import replacing
from scirl.training.backends import backend_variables
from scirl.training.run_folder import RunFolder
from scirl.training.stage import run_stage


async def export(run: RunFolder, target: Path) -> int:
    """Returns the step exported. `target` is replaced only once the new folder has loaded in transformers."""
    config, step = run.read_config(), run.last_step()
    if not step:
        raise ScirlError(f"{run.root} has no checkpoint yet. Train until the first one (trainer.save_freq).")
    with replacing(target) as partial:
        await run_stage(
            "scirl.verl.export",
            [str(run.root), str(step), str(partial)],
            log=run.logs / "export.log",
            variables=os.environ | backend_variables(config),
        )
    return step
