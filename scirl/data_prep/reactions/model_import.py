"""SBML, SED-ML and OMEX files into tasks. A model that cannot be one costs a rejection, whatever it does."""

from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

from scirl.agent import Task
from scirl.data_prep.reactions.decontamination import ACCESSION
from scirl.data_prep.reactions.model_files import ModelFile, find_models
from scirl.data_prep.reactions.rejections import RejectedError, Rejection
from scirl.errors import ScirlError
from scirl.workers import CallCrashError, CallTimeoutError, WorkerPool

_CONVERT = "scirl.data_prep.reactions.conversion:convert"
_MAX_SECONDS = 86_400


@dataclass(frozen=True)
class ModelOptions:
    """`seconds` is the CPU time that one model may take, from reading it to its last simulation."""

    min_reactions: int = 1
    max_reactions: int = 1000
    seconds: float = 60
    workers: int | None = None

    def __post_init__(self) -> None:
        if not 1 <= self.min_reactions <= self.max_reactions:
            raise ScirlError(
                f"--min-reactions must be between 1 and --max-reactions ({self.max_reactions:,}), "
                f"not {self.min_reactions:,}."
            )
        if not 0 < self.seconds <= _MAX_SECONDS:
            raise ScirlError(f"--seconds must be above 0 and at most {_MAX_SECONDS:,}, not {self.seconds:g}.")


def import_models(
    paths: Iterable[Path], seed: int = 0, options: ModelOptions | None = None
) -> Iterator[Task | Rejection]:
    """A result for each model in the files and folders, in an order that does not depend on the workers."""
    options = options or ModelOptions()
    pool = WorkerPool("model-import", options.workers)
    pending: deque[Future[Task | Rejection]] = deque()
    with ThreadPoolExecutor(pool.size) as threads:
        try:
            for found in _named_apart(find_models(*paths)):
                pending.append(threads.submit(_result, pool, found, seed, options))
                if len(pending) > 4 * pool.size:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
        finally:
            threads.shutdown(wait=False, cancel_futures=True)
            pool.close()


def _named_apart(models: Iterable[ModelFile | Rejection]) -> Iterator[ModelFile | Rejection]:
    """A BioModels entry gives one task. Other models that share a name are numbered."""
    files: dict[str, str] = {}
    seen: dict[Path, str] = {}
    for model in models:
        if isinstance(model, Rejection):
            yield model
            continue
        place = Path(model.file).absolute()
        if first := seen.get(place) or (ACCESSION.fullmatch(model.name) and files.get(model.name)):
            yield Rejection(model.file, "duplicate", f"{model.name} has been read already, from {first}")
            continue
        name, number = model.name, 1
        while name in files:
            name = f"{model.name}-{(number := number + 1)}"
        files[name] = seen[place] = model.file
        yield replace(model, name=name)


def _result(pool: WorkerPool, model: ModelFile | Rejection, seed: int, options: ModelOptions) -> Task | Rejection:
    if isinstance(model, Rejection):
        return model
    try:
        limits = (options.min_reactions, options.max_reactions)
        return pool.call(_CONVERT, model, seed, *limits, cpu_seconds=options.seconds).to_task(model.name)
    except RejectedError as error:
        return Rejection(model.file, error.reason, error.detail)
    except CallTimeoutError as error:
        return Rejection(model.file, "timeout", f"{error}; --seconds allows more")
    except CallCrashError as error:
        return Rejection(model.file, "crash", f"in libsbml or libroadrunner, {error}")
