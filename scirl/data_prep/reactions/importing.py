"""`scirl data import` for sources of reaction tasks, alone or beside sources of other kinds."""

import json
import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from scirl.agent import Task
from scirl.data_prep.importers import hub
from scirl.data_prep.importing import IMPORTERS, ImportOptions, check_output, import_tasks
from scirl.data_prep.notes import counted, some
from scirl.data_prep.reaction_folders import is_reaction_folder
from scirl.data_prep.reactions.model_files import holds_models, is_model_file
from scirl.data_prep.reactions.model_import import ModelOptions, import_models
from scirl.data_prep.reactions.rejections import Rejection
from scirl.data_prep.reactions.scigym import is_scigym, read_scigym
from scirl.data_prep.task_files import write_tasks
from scirl.data_prep.task_folders import is_task_folder
from scirl.errors import ScirlError
from scirl.files import write_text


def import_sources(
    sources: Sequence[str],
    out: Path,
    options: ImportOptions,
    model_options: ModelOptions | None = None,
    rejections: Path | None = None,
    overwrite: bool = False,
) -> int:
    """Like `import_tasks`, which gets every source that is neither SciGym nor models. Reaction tasks come first.

    `rejections` names a file for a JSON line on each model that was left out.
    """
    out, model_options = out.expanduser(), model_options or ModelOptions()
    check_output(out, sources, overwrite)
    _check_rejections_file(rejections, overwrite)
    paths = {source: _local_path(source, options) for source in sources}
    published = [paths[source] for source in sources if is_scigym(paths[source])]
    models = [paths[source] for source in sources if paths[source] not in published and _is_models(paths[source])]
    others = [source for source in sources if paths[source] not in (*published, *models)]
    if not models and (given := _given(model_options) + ["rejections"] * bool(rejections)):
        raise ScirlError(f"--{given[0].replace('_', '-')} applies only to SBML, SED-ML and OMEX files. Leave it out.")
    if not published and not models:
        return import_tasks(sources, out, options, overwrite)
    tasks = _unique(_tasks(published, models, options, model_options, rejections))
    rest = _options_for([paths[source] for source in others], options, bool(published), bool(models))
    if not others:
        return write_tasks(out, tasks)
    with tempfile.TemporaryDirectory() as folder:
        write_tasks(staged := Path(folder, "reactions.parquet"), tasks)
        return import_tasks([str(staged), *others], out, rest, overwrite)


def _local_path(source: str, options: ImportOptions) -> Path:
    path = Path(source).expanduser()
    if path.exists():
        return path
    if not hub.is_hub_name(source):
        raise ScirlError(f"{source} does not exist. Check the path; for a data set on the hub, write hf:OWNER/NAME.")
    return hub.download_scigym(source, options.subset, options.notes) if hub.is_scigym_name(source) else path


def _is_models(path: Path) -> bool:
    if not path.is_dir():
        return is_model_file(path)
    folders = (folder for folder in (path, *path.iterdir()) if folder.is_dir())
    return not any(is_reaction_folder(folder) or is_task_folder(folder) for folder in folders) and holds_models(path)


def _given(options: Any) -> list[str]:
    """The fields of a dataclass that are not at their defaults."""
    defaults = asdict(type(options)())
    return [name for name, value in asdict(options).items() if value != defaults[name]]


def _options_for(others: Sequence[Path], options: ImportOptions, published: bool, models: bool) -> ImportOptions:
    """Without those that only the reaction sources use. An option that no source uses is refused."""
    readers = [next(filter(lambda each: each.recognises(path), IMPORTERS)) for path in others if path.exists()]
    used = {name for reader in readers for name in reader.options}
    if published and "subset" not in used:
        options = replace(options, subset=())
    if models and "seed" not in used and len(readers) == len(others):
        options = replace(options, split=replace(options.split, seed=0))
    unused = [name for name in ("target", "subset") if getattr(options, name)]
    unused += [name for group in (options.table, options.split, options.facts) for name in _given(group)]
    if unused and not others:
        kind = "SBML, SED-ML and OMEX files" if models else "SciGym's tasks"
        raise ScirlError(f"--{unused[0].replace('_', '-')} has no effect on {kind}. Leave it out.")
    return options


def _check_rejections_file(path: Path | None, overwrite: bool) -> None:
    if path and (path.suffix != ".jsonl" or path.is_dir()):
        raise ScirlError(f"--rejections must name a .jsonl file, not {path}.")
    if path and path.exists() and not overwrite:
        raise ScirlError(f"{path} already exists. Give --overwrite to replace it, or choose another --rejections.")


def _tasks(
    published: Sequence[Path],
    models: Sequence[Path],
    options: ImportOptions,
    model_options: ModelOptions,
    rejections: Path | None,
) -> Iterator[Task]:
    for path in published:
        tasks = read_scigym(path, options.subset)
        if (first := next(tasks, None)) is None:
            raise ScirlError(f"{path} holds no tasks{' of that --subset' * bool(options.subset)}. Leave it out.")
        yield first
        yield from tasks
    if not models:
        return
    kept, rejected = 0, []
    for result in import_models(models, options.split.seed, model_options):
        if isinstance(result, Rejection):
            options.notes(f"{result.file} is rejected ({result.reason}): {result.detail}.")
            rejected.append(result)
        else:
            kept += 1
            yield result
    if rejections:
        write_text(rejections, "".join(json.dumps(asdict(rejection)) + "\n" for rejection in rejected))
    reasons = ", ".join(f"{count:,} {reason}" for reason, count in Counter(r.reason for r in rejected).most_common())
    if not kept:
        raise ScirlError(f"No model in {some(models)} can be a task ({reasons or 'none found'}). Nothing was written.")
    if rejected:
        options.notes(f"Kept {counted(kept, 'model')} and rejected {len(rejected):,}: {reasons}.")


def _unique(tasks: Iterator[Task]) -> Iterator[Task]:
    ids = set()
    for task in tasks:
        if task.id in ids:
            raise ScirlError(f"The task id {task.id!r} comes twice. Rename one, or import them to different files.")
        ids.add(task.id)
        yield task
