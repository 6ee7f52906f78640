"""An answer's function on a set of rows, at one set of parameters or at many."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

PARAMETER_COUNT = 10
_VALUES_AT_ONCE = 1 << 15  # what stays in the cache

Equation = Callable[..., Any]
Batch = Sequence[Any]
"""An entry per parameter: a numpy scalar, or an array that broadcasts to (sets, variants, 1)."""


def _real(output: Any) -> np.ndarray:
    output = np.asarray(output)
    if output.dtype.kind == "c":
        return np.where(output.imag == 0, output.real, np.nan)
    return output.astype(float, copy=False)


class Model:
    """Most formulas take arrays of parameters as they stand, which makes a search many times faster.

    `style` is how this one does: "broadcast", "tiled" if it needs all arguments in one shape, or else "loop".
    """

    def __init__(self, equation: Equation, columns: np.ndarray, style: str = "loop") -> None:
        self.equation = equation
        self.columns = np.ascontiguousarray(columns)
        self.rows = columns.shape[1]
        self.style = style

    def on(self, columns: np.ndarray) -> "Model":
        return Model(self.equation, columns, self.style)

    def __call__(self, params: np.ndarray) -> np.ndarray:
        # Copies, since an equation may well modify its arguments in place.
        output = np.asarray(self.equation(*self.columns.copy(), params.copy()))
        if output.dtype.kind not in "biufc" or output.size not in (1, self.rows):
            raise ValueError(f"equation must return one number per row, not {output.dtype} of shape {output.shape}")
        return np.broadcast_to(_real(output).ravel(), self.rows)

    def choose_style(self, random: np.random.Generator) -> None:
        """The fastest that gives the loop's values."""
        shapes = [(3, 1, 1), (1, 2, 1), (3, 2, 1)]
        batches = [[random.uniform(0.2, 1.8, shapes[(i + j) % 3]) for i in range(PARAMETER_COUNT)] for j in range(2)]
        looped = [self._loop(batch, (3, 2)) for batch in batches]
        for style, evaluate in (("broadcast", self._broadcast), ("tiled", self._tiled)):
            try:
                found = [evaluate(batch, (3, 2)) for batch in batches]
            except Exception:
                continue
            if np.allclose(found, looped, rtol=1e-9, atol=0, equal_nan=True):
                self.style = style
                return

    def many(self, batch: Batch, shape: tuple[int, int]) -> np.ndarray:
        """Predictions of shape (sets, variants, rows), NaN where the equation raises."""
        step = max(_VALUES_AT_ONCE // (shape[1] * self.rows), 1)
        output = np.empty((*shape, self.rows))
        for start in range(0, shape[0], step):
            part = output[start : start + step]
            values = [value[start : start + step] if value.ndim and len(value) > 1 else value for value in batch]
            part[:] = self._evaluate(values, (len(part), shape[1]))
        return output

    def _evaluate(self, batch: Batch, shape: tuple[int, int]) -> np.ndarray:
        if self.style != "loop" and self.rows <= _VALUES_AT_ONCE:
            for evaluate in (self._broadcast, self._tiled)[self.style == "tiled" :]:
                try:
                    return evaluate(batch, shape)
                except Exception:
                    continue
        return self._loop(batch, shape)

    def _broadcast(self, batch: Batch, shape: tuple[int, int]) -> np.ndarray:
        output = self.equation(*self.columns.copy(), [value.copy() if value.ndim else value for value in batch])
        output, whole = _real(output), (*shape, self.rows)
        return output if output.shape == whole else np.broadcast_to(output, whole)

    def _tiled(self, batch: Batch, shape: tuple[int, int]) -> np.ndarray:
        params = _stacked(batch, shape)
        columns = np.repeat(self.columns[:, None], params.shape[1], axis=1)
        output = _real(self.equation(*columns, params[..., None]))
        return np.broadcast_to(output, columns.shape[1:]).reshape(*shape, self.rows)

    def _loop(self, batch: Batch, shape: tuple[int, int]) -> np.ndarray:
        output = np.full((shape[0] * shape[1], self.rows), np.nan)
        for row, params in zip(output, _stacked(batch, shape).T, strict=True):
            try:  # noqa: SIM105, since suppress() costs as much as a short formula
                row[:] = self(params)
            except Exception:  # perhaps its own guard against such parameters
                pass
        return output.reshape(*shape, self.rows)


def _stacked(batch: Batch, shape: tuple[int, int]) -> np.ndarray:
    stacked = np.empty((PARAMETER_COUNT, *shape, 1))
    for row, value in zip(stacked, batch, strict=True):
        row[:] = value
    return stacked.reshape(PARAMETER_COUNT, -1)
