"""`scirl data check` for reaction tasks: each is scored as in training, with its truth and with nothing."""

from scirl.agent import Task
from scirl.envs.reactions.laboratory import laboratory_for
from scirl.envs.reactions.options import ReactionOptions
from scirl.envs.reactions.problem import ReactionProblem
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


async def findings_on(task: Task) -> dict[str, str]:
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
