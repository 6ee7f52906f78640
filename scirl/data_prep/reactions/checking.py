"""`scirl data check` for reaction tasks: each is scored as in training, with its truth and with nothing."""

import asyncio
from collections.abc import Iterable, Iterator
from typing import Any

from scirl.agent import Task
from scirl.data_prep.checking import Report, check_tasks
from scirl.data_prep.notes import counted, printable, some
from scirl.envs.reactions.laboratory import laboratory_for
from scirl.envs.reactions.options import ReactionOptions
from scirl.envs.reactions.problem import NAME, ReactionProblem
from scirl.envs.reactions.scoring import Scorer
from scirl.errors import ScirlError

LEAST_FOR_TRUTH = 0.99
MOST_FOR_NOTHING = 0.02
FAULTS = {
    "model_fails": "The true model cannot be run",
    "truth_underpaid": f"The true model earns under {LEAST_FOR_TRUTH}",
    "nothing_paid": f"The partial model earns over {MOST_FOR_NOTHING}",
}
WARNINGS = {"at_rest": "Starts at rest, so the published STE is about 0 for an empty answer"}

_AT_REST = 1e-3
_AT_ONCE = 8


class ReactionReport(Report):
    """The findings on reaction tasks appear only if there are such tasks."""

    @property
    def is_sound(self) -> bool:
        return super().is_sound and FAULTS.keys().isdisjoint(self.findings)

    def as_json(self) -> dict[str, Any]:
        report = super().as_json()
        if NAME in self.environments:
            report["faults"] |= {kind: self.findings.get(kind, []) for kind in FAULTS}
            report["warnings"] |= {kind: self.findings.get(kind, []) for kind in WARNINGS}
        return report

    def as_text(self) -> str:
        lines = super().as_text().splitlines()
        verdict = [lines.pop()] if self.is_sound else []
        for label, kinds in (("Fault", FAULTS), ("Warning", WARNINGS)):
            for kind in filter(self.findings.get, kinds):
                named = [f"{f['id']} ({f['detail']})" if f["detail"] else f["id"] for f in self.findings[kind]]
                lines.append(printable(f"{label}: {kinds[kind]}. {counted(len(named), 'task')}: {some(named, 5)}"))
        return "\n".join(lines + verdict)


def check_all_tasks(tasks: Iterable[Task]) -> ReactionReport:
    """What `check_tasks` finds, and the findings on reaction tasks."""
    reactions = Report()

    def scored_on_the_way() -> Iterator[Task]:
        batch: list[Task] = []
        for task in tasks:
            yield task
            batch += [task] * (task.environment == NAME)
            if len(batch) == _AT_ONCE:
                asyncio.run(_check_batch(batch, reactions))
                batch.clear()
        asyncio.run(_check_batch(batch, reactions))

    report = ReactionReport(**vars(check_tasks(scored_on_the_way())))
    for kind, found in reactions.findings.items():
        report.findings[kind] += found
    return report


async def _check_batch(tasks: list[Task], report: Report) -> None:
    for task, findings in zip(tasks, await asyncio.gather(*map(_findings, tasks)), strict=True):
        for kind, detail in findings.items():
            report.add(kind, task, detail.rstrip("."))


async def _findings(task: Task) -> dict[str, str]:
    if lacking := [name for name in ("truth", "partial", "sedml") if not isinstance(task.payload.get(name), str)]:
        return {"invalid": f"it lacks {lacking[0]!r}"}
    problem = ReactionProblem.from_task(task)
    try:
        scorer = Scorer(laboratory_for(problem), ReactionOptions.model_validate({"perturbed_rounds": 0}))
        truth, nothing = await scorer.score(problem.truth), await scorer.score(problem.partial)
    except ScirlError as error:
        return {"model_fails": str(error)}
    findings = {}
    if truth.reward < LEAST_FOR_TRUTH:
        findings["truth_underpaid"] = truth.error or f"{truth.reward:.3f}"
    if nothing.reward > MOST_FOR_NOTHING:
        findings["nothing_paid"] = f"{nothing.reward:.3f}"
    if (ste := nothing.metrics["observe_smape"]) is not None and ste < _AT_REST:
        findings["at_rest"] = ""
    return findings
