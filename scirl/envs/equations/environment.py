"""The `equations` environment: two tools, and a reward on rows that the agent never saw."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np

from scirl.agent import Environment, Message, Policy, Sandbox, Score, Task, Tool
from scirl.envs.equations import fitting, prompts
from scirl.envs.equations.baseline import TermSearch
from scirl.envs.equations.fitting import EquationError, Fit
from scirl.envs.equations.problem import SPLITS, EquationProblem
from scirl.envs.equations.source import equation_in_argument, equation_in_reply
from scirl.reward_fns.regression import METRIC_NAMES, nmse, nmse_reward, regression_metrics


class EquationEnvironment(Environment):
    def __init__(self, task: Task, sandbox: Sandbox) -> None:
        super().__init__(task, sandbox)
        self._problem = EquationProblem.from_task(task)
        self._train = self._problem.splits["train"]
        self._held_out = {split: rows for split, rows in self._problem.splits.items() if split != "train"}
        self._fits: dict[str, Fit] = {}

    def opening_messages(self) -> list[Message]:
        return prompts.opening_messages(self._problem)

    def tools(self) -> list[Tool]:
        code = {"type": "string", "description": prompts.ANALYZER_CODE}
        equation = {"type": "string", "description": prompts.EVALUATOR_EQUATION}
        return [
            Tool("data_analyzer", prompts.ANALYZER, {"code": code}, self._analyze),
            Tool("equation_evaluator", prompts.EVALUATOR, {"equation": equation}, self._evaluate),
        ]

    def holds_answer(self, reply: str) -> bool:
        return equation_in_reply(reply) is not None

    def baseline(self, seed: int, turns: int) -> Policy:
        return TermSearch(self._problem.input_names, seed, turns)

    async def score(self, final_reply: str | None, seconds: float) -> Score:
        source = equation_in_reply(final_reply or "") or min(self._fits, key=self._training_error, default=None)
        if source is None:
            return Score(0.0, self._metrics({}), error="no equation was given, and none was evaluated successfully.")
        try:
            predictions = await self._predict_all(source, seconds)
        except EquationError as error:
            return Score(0.0, self._metrics({}), source, str(error))
        reward = nmse_reward([nmse(rows[:, 0], predictions[split]) for split, rows in self._held_out.items()])
        return Score(reward, self._metrics(predictions), source)

    async def _analyze(self, arguments: Mapping[str, Any], seconds: float) -> str:
        execution = await self.sandbox.run(arguments["code"], seconds=seconds, stdin=json.dumps(self._train.tolist()))
        problem = execution.stderr.strip()
        if execution.exit_code != 0:
            problem = f"Error: {fitting.describe_failure(execution, seconds)}"
        return "\n".join(filter(None, [execution.stdout.rstrip(), problem])) or "The script printed nothing."

    async def _evaluate(self, arguments: Mapping[str, Any], seconds: float) -> str:
        source = equation_in_argument(arguments["equation"])
        try:
            params = (await self._fit(source, seconds)).params
        except EquationError as error:
            return f"Error: {error}"
        shown = params[: max(np.flatnonzero(params != 1), default=-1) + 1]  # unused ones stay at 1
        return f"NMSE: {self._training_error(source):.2e}\nparams: [{', '.join(f'{value:.3g}' for value in shown)}]"

    async def _fit(self, source: str, seconds: float) -> Fit:
        if source not in self._fits:
            self._fits[source] = await fitting.fit(self.sandbox, source, self._train, seconds)
        return self._fits[source]

    def _training_error(self, source: str) -> float:
        return nmse(self._train[:, 0], self._fits[source].predictions)

    async def _predict_all(self, source: str, seconds: float) -> dict[str, np.ndarray]:
        fit = await self._fit(source, seconds)
        inputs = np.concatenate([rows[:, 1:] for rows in self._held_out.values()])
        predictions = await fitting.predict(self.sandbox, source, fit.params, inputs, seconds)
        ends = np.cumsum([len(rows) for rows in self._held_out.values()])
        return {"train": fit.predictions, **dict(zip(self._held_out, np.split(predictions, ends[:-1]), strict=True))}

    def _metrics(self, predictions: Mapping[str, np.ndarray]) -> dict[str, float | None]:
        metrics: dict[str, float | None] = {f"{split}/{name}": None for split in SPLITS for name in METRIC_NAMES}
        for split, rows in self._problem.splits.items():
            values = regression_metrics(rows[:, 0], predictions.get(split, np.full(len(rows), np.nan)))
            metrics |= {f"{split}/{name}": value for name, value in values.items()}
        return metrics
