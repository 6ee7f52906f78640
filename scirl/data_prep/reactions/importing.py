"""Raw models as a source of `scirl data import`."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from pathlib import Path

from scirl.agent import Task
from scirl.data_prep.notes import Notes, counted, some
from scirl.data_prep.reaction_folders import is_reaction_folder
from scirl.data_prep.reactions.model_files import holds_models, is_model_file
from scirl.data_prep.reactions.model_import import ModelOptions, import_models
from scirl.data_prep.reactions.rejections import Rejection
from scirl.data_prep.task_folders import is_task_folder
from scirl.errors import ScirlError
from scirl.files import write_text


def is_models(path: Path) -> bool:
    if not path.is_dir():
        return is_model_file(path)
    folders = (folder for folder in (path, *path.iterdir()) if folder.is_dir())
    return not any(is_reaction_folder(folder) or is_task_folder(folder) for folder in folders) and holds_models(path)


def check_rejections_file(path: Path | None, overwrite: bool) -> None:
    if path and (path.suffix != ".jsonl" or path.is_dir()):
        raise ScirlError(f"--rejections must name a .jsonl file, not {path}.")
    if path and path.exists() and not overwrite:
        raise ScirlError(f"{path} already exists. Give --overwrite to replace it, or choose another --rejections.")


def read_models(
    paths: Sequence[Path], seed: int, options: ModelOptions, rejections: Path | None, notes: Notes
) -> Iterator[Task]:
    """`rejections` names a file for a JSON line on each model that was left out."""
    kept, rejected = 0, []
    for result in import_models(paths, seed, options):
        if isinstance(result, Rejection):
            notes(f"{result.file} is rejected ({result.reason}): {result.detail}.")
            rejected.append(result)
        else:
            kept += 1
            yield result
    if rejections:
        write_text(rejections, "".join(json.dumps(asdict(rejection)) + "\n" for rejection in rejected))
    reasons = ", ".join(f"{count:,} {reason}" for reason, count in Counter(r.reason for r in rejected).most_common())
    if not kept:
        raise ScirlError(f"No model in {some(paths)} can be a task ({reasons or 'none found'}). Nothing was written.")
    if rejected:
        notes(f"Kept {counted(kept, 'model')} and rejected {len(rejected):,}: {reasons}.")
