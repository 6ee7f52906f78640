"""What a reaction task has in common with a benchmark's, if training on it would be training on the test."""

import re

from scirl.agent import Task
from scirl.data_prep.reactions.shapes import shapes
from scirl.envs.reactions.problem import ReactionProblem
from scirl.errors import ScirlError
from scirl.sbml.errors import ModelError

ACCESSION = re.compile(r"(?:BIOMD|MODEL)\d{10}", re.IGNORECASE)


def fingerprints(task: Task) -> set[str]:
    """`id:` its source, or the BioModels accessions in that, and `shape:` its network whatever the ids and order."""
    problem = ReactionProblem.from_task(task)
    try:
        found = {f"shape:{shape}" for shape in shapes(problem.truth)}
    except ModelError as error:
        raise ScirlError(f"The model of task {task.id} cannot be compared: {error}. Import the task again.") from None
    if problem.source:
        found |= {f"id:{name.upper()}" for name in ACCESSION.findall(problem.source) or [problem.source]}
    return found
