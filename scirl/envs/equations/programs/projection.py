"""Variable projection: the linear parameters are solved exactly, for many values of the others at once."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .model import PARAMETER_COUNT, Model
from .structure import HUGE

_DEPENDENT = 1e-12
"""A term with less than this share of its own, beside the terms before it, gets the coefficient 0."""
_LARGEST = 1e150
UNDEFINED_ROW = 1e200
"""The cost of a row where the equation is not finite. A search then moves towards fewer of them."""
_DAMPINGS = np.array([0.003, 0.3, 30])


@dataclass
class Solutions:
    """One entry per set of nonlinear parameters."""

    nonlinear: np.ndarray
    linear: np.ndarray
    cost: np.ndarray
    residuals: np.ndarray
    basis: np.ndarray
    """Orthonormal, spanning the linear terms."""

    def __getitem__(self, index: Any) -> "Solutions":
        return Solutions(*(values[index] for values in vars(self).values()))

    def __setitem__(self, index: Any, other: "Solutions") -> None:
        for name, values in vars(self).items():
            values[index] = getattr(other, name)

    def best(self, count: int = 1) -> "Solutions":
        return self[np.argsort(self.cost, kind="stable")[:count]]


class Projection:
    """The cost is the sum of squares of `weights * residuals`."""

    def __init__(
        self, model: Model, targets: np.ndarray, weights: Any, linear: Sequence[int], nonlinear: Sequence[int]
    ) -> None:
        self.model, self.targets, self.linear, self.nonlinear = model, targets, list(linear), list(nonlinear)
        self.weights = weights
        self._units = np.vstack([HUGE * np.eye(len(linear)), np.zeros(len(linear))])[None]

    def params(self, solution: Solutions) -> np.ndarray:
        params = np.ones(PARAMETER_COUNT)
        params[self.linear], params[self.nonlinear] = solution.linear[0], solution.nonlinear[0]
        return params

    def predict(self, linear: np.ndarray, nonlinear: np.ndarray) -> np.ndarray:
        """Both have the axes (sets, variants, parameters), of which the first two broadcast."""
        batch: list[Any] = [np.float64(1)] * PARAMETER_COUNT
        for indices, values in ((self.linear, linear), (self.nonlinear, nonlinear)):
            for position, index in enumerate(indices):
                batch[index] = values[:, :, position, None]
        return self.model.many(batch, (len(nonlinear), max(linear.shape[1], nonlinear.shape[1])))

    def solve(self, nonlinear: np.ndarray) -> Solutions:
        count = len(self.linear)
        table = self.predict(self._units, nonlinear[:, None])
        terms, rest = table[:, :count], table[:, count]
        terms -= rest[:, None]
        np.subtract(self.targets, rest, out=rest)
        rest *= HUGE
        table *= self.weights / HUGE
        sizes = _lengths(table)
        undefined = np.zeros(len(table))
        if not (sizes < _LARGEST).all():
            bad = ~(np.abs(table) < _LARGEST).all(axis=1)
            undefined = bad.sum(axis=1)
            np.copyto(table, 0, where=bad[:, None])
            sizes = _lengths(table)
        triangle = np.empty((len(table), count, count + 1))
        for index in range(count):  # modified Gram-Schmidt
            term, later = table[:, index], table[:, index + 1 :]
            length = _lengths(term)
            length[~(length > _DEPENDENT * sizes[:, index] + 1 / _LARGEST)] = np.inf
            term /= length[:, None]
            overlap = later @ term[:, :, None]
            later -= overlap * term[:, None]
            triangle[:, index, index + 1 :] = overlap[:, :, 0] / length[:, None]
        linear = triangle[:, :, count].copy()
        for index in range(count - 1, 0, -1):
            linear[:, :index] -= triangle[:, :index, index] * linear[:, index, None]
        cost = np.minimum(_lengths(rest) ** 2, UNDEFINED_ROW / 2) + UNDEFINED_ROW * undefined
        cost[~np.isfinite(linear).all(axis=1)] = np.inf
        return Solutions(nonlinear.copy(), linear, cost, rest, terms)

    def slopes(self, at: Solutions, central: bool) -> np.ndarray:
        """Kaufman's Jacobian: the part of each nonlinear parameter's effect that the linear ones cannot make up."""
        count = len(self.nonlinear)
        steps = np.where(at.nonlinear == 0, 1, np.abs(at.nonlinear)) * (3e-6 if central else 1e-7)
        moves = np.vstack([np.eye(count), -np.eye(count) if central else np.zeros(count)])
        values = self.predict(at.linear[:, None], at.nonlinear[:, None] + moves * steps[:, None])
        slopes = (values[:, :count] - values[:, count:]) * (self.weights / ((1 + central) * steps[:, :, None]))
        undefined = ~(np.abs(slopes) < _LARGEST)
        slopes[undefined] = 0
        slopes[undefined.mean(axis=2) > 0.05] = 0  # as for a whole exponent of a signed base, which must stay
        before = _lengths(slopes)
        slopes -= (slopes @ at.basis.transpose(0, 2, 1)) @ at.basis
        slopes[_lengths(slopes) < 1e-9 * before] = 0
        return slopes

    def descend(self, starts: np.ndarray, steps: int, enough: float, precise: bool = False) -> Solutions:
        """Levenberg-Marquardt from every start at once. It ends early when any cost is under `enough`."""
        found = self.solve(starts)
        if not self.nonlinear:
            return found
        damping = np.full(len(starts), 1e-6 if precise else 1e-2)
        moving = np.arange(len(starts))
        for step in range(steps):
            if not len(moving) or found.cost.min() < enough:
                break
            now = found[moving]
            dampings = damping[moving, None] * _DAMPINGS
            moves = _moves(self.slopes(now, precise), now.residuals, dampings)
            tried = self.solve((now.nonlinear[:, None] + moves).reshape(-1, len(self.nonlinear)))
            choice = tried.cost.reshape(dampings.shape).argmin(axis=1) + len(_DAMPINGS) * np.arange(len(moving))
            gain = 1 - tried.cost[choice] / now.cost
            better = gain > 0
            found[moving[better]] = tried[choice[better]]
            damping[moving] = np.where(better, np.maximum(dampings.ravel()[choice], 1e-24), dampings[:, -1] * 1e4)
            settled = np.where(better, gain < (1e-7 if precise else 1e-4), damping[moving] > (1 if precise else 1e4))
            # At its present pace it would not catch up with the leader.
            pace = np.where(better, 1 - gain, 1) ** (3 * (steps - step))
            hopeless = (step >= 6) & better & (found.cost[moving] * pace > 1.01 * found.cost.min())
            moving = moving[~(settled | hopeless)]
        return found


def finite(values: np.ndarray) -> np.ndarray:
    """`np.nan_to_num`, which is slow on the small arrays of a search even when they have nothing to replace."""
    return values if np.isfinite(values).all() else np.nan_to_num(values)


def _lengths(vectors: np.ndarray) -> np.ndarray:
    return np.sqrt(np.einsum("...i,...i->...", vectors, vectors))


def _moves(slopes: np.ndarray, residuals: np.ndarray, dampings: np.ndarray) -> np.ndarray:
    """The damped Gauss-Newton steps, of shape (sets, dampings, parameters)."""
    scales = _lengths(slopes)
    scales[~(scales > 0)] = np.inf
    slopes = slopes / scales[:, :, None]
    values, vectors = np.linalg.eigh(finite(slopes @ slopes.transpose(0, 2, 1)))
    pull = (slopes @ residuals[:, :, None]).transpose(0, 2, 1) @ vectors
    along = pull / (np.maximum(values, 1e-15)[:, None] + dampings[:, :, None])
    return finite(along @ vectors.transpose(0, 2, 1) / scales[:, None])
