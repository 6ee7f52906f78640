"""True against predicted trajectories. Both models run in the environment's own workers, under its deadlines."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from scirl.envs.reactions.laboratory import laboratory_for
from scirl.envs.reactions.problem import ReactionProblem
from scirl.envs.reactions.records import HiddenTest, Run
from scirl.report.plots.network import compared_networks
from scirl.report.plots.numbers import rounded, spaced
from scirl.reward_fns.reaction_sets import Reaction
from scirl.sbml.experiment import Experiment

_MOST_SPECIES, _MOST_TIMES = 12, 51
_HIDDEN = 4
"""The fourth hidden experiment is the first with a knockout."""


class ReactionPlots:
    """`truth` must come before `answer`."""

    def __init__(self, problem: ReactionProblem) -> None:
        self._lab = laboratory_for(problem)
        self._plan: list[Run] = []
        self._columns: list[int] = []
        self._network: Sequence[Reaction] = ()

    async def truth(self) -> dict[str, Any]:
        lab, names = self._lab, list(self._lab.species)
        observed = await lab.observe(Experiment())
        test: HiddenTest = await lab.ask_truth("hidden_test", lab.truth, lab.partial, lab.course, _HIDDEN)
        runs = {"As given": ((observed.course, observed.experiment), observed.trajectory.columns(names))}
        for (course, experiment), values in zip(test.truth.plan, test.truth.values, strict=True):
            title = f"Knockout of {', '.join(experiment.knockouts)}" if experiment.knockouts else "Perturbed"
            runs.setdefault(title, ((course, experiment), values))
        self._plan = [run for run, _ in runs.values()]
        self._network = (await lab.ask_truth("as_published", lab.truth, observed.course)).reactions
        movement = np.max([np.ptp(values, axis=0) for _, values in runs.values()], axis=0) / test.sizes
        self._columns = sorted(np.argsort(-movement, kind="stable")[:_MOST_SPECIES].tolist())
        experiments = []
        for title, ((course, _), values) in runs.items():
            times = np.linspace(course.start, course.end, len(values))[spaced(len(values), _MOST_TIMES)]
            experiments.append({"title": title, "times": rounded(times), "values": self._thinned(values)})
        return {
            "species": [names[column] for column in self._columns],
            "moreSpecies": len(names) - len(self._columns),
            "experiments": experiments,
        }

    async def answer(self, model: str) -> dict[str, Any]:
        predicted = await self._lab.ask_answer("predict", model, self._plan, cpu_seconds=3 * self._lab.cpu_seconds)
        return {
            "values": [None if values is None else self._thinned(values) for values in predicted],
            "network": compared_networks(self._network, await self._lab.ask_answer("network", model)),
        }

    def _thinned(self, values: np.ndarray) -> list[list[float | None]]:
        return [rounded(values[spaced(len(values), _MOST_TIMES), column], 3) for column in self._columns]
