"""Saves each trial's submission as a file that `scirl score` takes: Python for equations, SBML for reactions."""

import hashlib
import re
from pathlib import Path

from scirl.agent import Task
from scirl.evaluation.records import Record
from scirl.evaluation.settings import EQUATIONS, REACTIONS
from scirl.files import write_text

_PLAIN_NAME = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,99}")


def _stem(folder: Path, task_id: str, repeat: int) -> Path:
    """A task's id may be any text, so one that is not a plain name is cleaned and told apart by its hash."""
    name = task_id
    if not _PLAIN_NAME.fullmatch(task_id):
        digest = hashlib.sha256(task_id.encode(errors="replace")).hexdigest()[:10]
        name = f"{re.sub(r'[^A-Za-z0-9_-]+', '_', task_id).lstrip('-')[:80]}+{digest}"
    return folder / f"repeat-{repeat}" / name


def saved_answer(folder: Path, task_id: str, repeat: int) -> Path | None:
    stem = _stem(folder, task_id, repeat)
    return next(filter(Path.exists, (Path(f"{stem}{suffix}") for suffix in (".py", ".xml", ".txt"))), None)


async def save_answer(folder: Path, task: Task, record: Record) -> None:
    if stale := saved_answer(folder, task.id, record.repeat):
        stale.unlink()
    if record.answer is None:
        return
    suffix, text = ".txt", record.answer
    if task.environment == EQUATIONS:
        fitted = record.answered_with
        suffix, text = ".py", f"{text}\n" + (f"\n# Fitted params: {fitted.params}\n" if fitted else "")
    elif task.environment == REACTIONS and (sbml := await _as_sbml(task, text)):
        suffix, text = ".xml", sbml
    write_text(Path(f"{_stem(folder, task.id, record.repeat)}{suffix}"), text)


async def _as_sbml(task: Task, answer: str) -> str | None:
    """None for reaction text that makes no model. libsbml may crash on an answer, so it runs in a worker."""
    from scirl.envs.reactions import ReactionProblem
    from scirl.envs.reactions.laboratory import ANSWER_WORKERS, laboratory_for
    from scirl.sbml.errors import ModelError
    from scirl.sbml.mechanism import build_mechanism
    from scirl.sbml.reaction_text import is_xml
    from scirl.workers import CallError

    if is_xml(answer):
        return answer
    lab = laboratory_for(ReactionProblem.from_task(task))
    try:
        mechanism = await ANSWER_WORKERS.run(
            build_mechanism, lab.partial, answer, lab.allow_time, cpu_seconds=lab.cpu_seconds
        )
    except (ModelError, CallError):
        return None
    return mechanism.sbml
