"""Takes out the training tasks that are a benchmark's problems in another guise."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from scirl.agent import Task
from scirl.envs.equations.problem import NAME as EQUATIONS
from scirl.envs.reactions.problem import NAME as REACTIONS
from scirl.errors import ScirlError


@dataclass
class Tally:
    """Task ids. Those that are `unknown` have nothing to compare, such as an equation task with no law."""

    removed: dict[str, str] = field(default_factory=dict)
    """Each with the benchmark task that it matches."""
    unknown: list[str] = field(default_factory=list)
    unknown_in_benchmark: list[str] = field(default_factory=list)
    unchecked_environments: set[str] = field(default_factory=set)
    """Those of the tasks that the benchmark has nothing of."""


def fingerprints(task: Task) -> set[str]:
    """Two tasks are the same problem if they share one."""
    if task.environment == REACTIONS:
        from scirl.data_prep.reactions import decontamination

        return decontamination.fingerprints(task)
    if task.environment == EQUATIONS and (law := task.payload.get("law")):
        from scirl.envs.equations.skeletons import law_skeleton

        try:
            return {f"skeleton:{law_skeleton(law, [variable['name'] for variable in task.payload['inputs']])}"}
        except ScirlError:
            pass
    return set()


def decontaminated(tasks: Iterable[Task], benchmark: Iterable[Task], tally: Tally) -> Iterator[Task]:
    known: dict[str, str] = {}
    environments = set()
    for task in benchmark:
        environments.add(task.environment)
        if not (marks := fingerprints(task)):
            tally.unknown_in_benchmark.append(task.id)
        known |= dict.fromkeys(marks, task.id)
    if not known:
        raise ScirlError("No task of the benchmark has a law or a network to compare with. Name files that have them.")
    for task in tasks:
        tally.unchecked_environments |= {task.environment} - environments
        if not (marks := fingerprints(task)):
            tally.unknown.append(task.id)
        if match := next((known[mark] for mark in sorted(marks) if mark in known), None):
            tally.removed[task.id] = match
        else:
            yield task
