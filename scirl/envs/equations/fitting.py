"""Fits and predicts in the sandbox. Only numbers come back, and held-out targets never go in."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from scirl.agent import Execution, Sandbox
from scirl.agent.task import array_to_bytes
from scirl.envs.equations.programs import run_equation
from scirl.envs.equations.programs.run_equation import PARAMETER_COUNT

_PROGRAM = Path(run_equation.__file__).read_text(encoding="utf-8")


class EquationError(Exception):
    """The equation is at fault. The message is for the model."""


@dataclass(frozen=True, eq=False)
class Fit:
    params: np.ndarray
    predictions: np.ndarray


async def fit(sandbox: Sandbox, source: str, rows: np.ndarray, seconds: float) -> Fit:
    result = await _run(sandbox, source, rows[:, 1:], seconds, targets=rows[:, 0])
    if bad_rows := np.count_nonzero(~np.isfinite(result.predictions)):
        raise EquationError(f"the equation is NaN or infinite on {bad_rows} of {len(rows)} rows.")
    return result


async def predict(sandbox: Sandbox, source: str, params: np.ndarray, inputs: np.ndarray, seconds: float) -> np.ndarray:
    """A call of its own, so that nothing but `params` passes from the fit."""
    return (await _run(sandbox, source, inputs, seconds, params=params)).predictions


def describe_failure(execution: Execution, seconds: float) -> str:
    if execution.timed_out:
        return f"the code ran past the limit of {seconds:g} s."
    return execution.stderr.strip()[-1000:] or f"the code exited with status {execution.exit_code}."


async def _run(sandbox: Sandbox, source: str, inputs: np.ndarray, seconds: float, **arrays: np.ndarray) -> Fit:
    files = {f"{name}.npy": array_to_bytes(array) for name, array in {"inputs": inputs, **arrays}.items()}
    files["equation.py"] = source.encode(errors="replace")
    execution = await sandbox.run(_PROGRAM, seconds=seconds, files=files, fetch=["result.bin"])
    result = execution.files.get("result.bin", b"")
    if execution.exit_code != 0 or len(result) != 8 * (PARAMETER_COUNT + len(inputs)):
        raise EquationError(describe_failure(execution, seconds))
    params, predictions = np.split(np.frombuffer(result, "<f8"), [PARAMETER_COUNT])
    if not np.isfinite(params).all():
        raise EquationError("the fit gave parameters that are not finite.")
    return Fit(params, predictions)
