"""The baseline's analysis, which it sends as its own code: a greedy, non-negative regression over candidate reactions.

Each reaction is a rate (a product of up to two concentrations, or a saturating one) and a net change. The changes
between rows are regressed on the integrals of the rates, so nothing is differentiated.
"""

import itertools
from typing import Any

import numpy as np
from scipy.optimize import nnls


def regress(tables: Any, moving: list[str], fixed: list[str], most: int) -> list[tuple[str, str, float]]:
    """Reactions, their rates in concentration per time and the rates' factors, in the order they were chosen."""
    names = moving + fixed
    runs = [(table["Time"].to_numpy(), table[names].to_numpy().clip(0)) for table in tables]
    changes = np.concatenate([np.diff(x[:, : len(moving)], axis=0) for _, x in runs])
    sizes = np.concatenate([x for _, x in runs]).max(0) + 1e-300
    # An interval in which much happens is integrated badly.
    trust = 1 / (1 + (np.abs(changes / sizes[: len(moving)]).max(1, keepdims=True) / 0.05) ** 2)
    spread = np.linalg.norm(changes * trust, axis=0) + 1e-4 * sizes[: len(moving)]
    target = changes * trust / spread
    lively = np.argsort(-np.concatenate([x for _, x in runs]).std(0) / sizes, kind="stable")[:30].tolist()
    half = sizes / 4
    rates = [((), False), *(((i,), False) for i in range(len(names))), *(((i,), True) for i in lively)]
    rates += [(pair, False) for pair in itertools.combinations_with_replacement(sorted(lively), 2)]

    def integral(reads: tuple[int, ...], saturates: bool) -> np.ndarray:
        values = [x[:, reads].prod(1) / (half[reads[0]] + x[:, reads[0]] if saturates else 1) for _, x in runs]
        return np.concatenate([(v[1:] + v[:-1]) / 2 * np.diff(t) for v, (t, _) in zip(values, runs, strict=True)])

    columns = np.column_stack([integral(*rate) for rate in rates]) * trust
    norms = np.linalg.norm(columns, axis=0) + 1e-300
    columns /= norms
    chosen: list[tuple[int, tuple[int, ...], tuple[int, ...]]] = []
    directions: list[np.ndarray] = []
    residual, factors, error = target, np.zeros(0), np.sum(target**2)
    for _ in range(most):
        pull, best = columns.T @ residual / spread, (0.0, 0, (), ())  # type: Any, Any
        for rate, (reads, saturates) in enumerate(rates):
            own = sorted({i for i in reads if i < len(moving)})
            gaining = np.argsort(-pull[rate] * spread, kind="stable")[:3].tolist()
            for used in (part for n in range(3) for part in itertools.combinations(own, n)):
                for made in (part for n in range(3) for part in itertools.combinations(sorted(gaining), n)):
                    if (used or made) and not set(used) & set(made) and (rate, used, made) not in chosen:
                        along = sum(pull[rate, i] for i in made) - sum(pull[rate, i] for i in used)
                        gain = along / np.sqrt(sum(spread[i] ** -2.0 for i in used + made))
                        gain *= 0.97 ** (len(reads) + saturates + (len(made) > 1))
                        best = max(best, (gain, rate, used, made))
        if best[0] <= 0:
            break
        direction = np.zeros(len(moving))
        direction[list(best[2])], direction[list(best[3])] = -1, 1
        chosen, directions = [*chosen, best[1:]], [*directions, direction / spread]
        lengths = np.linalg.norm(directions, axis=1)
        left, right = columns[:, [one[0] for one in chosen]], np.array(directions) / lengths[:, None]
        root = np.linalg.cholesky((left.T @ left) * (right @ right.T) + 1e-10 * np.eye(len(chosen)))
        weights = nnls(root.T, np.linalg.solve(root, np.sum(left * (target @ right.T), axis=0)))[0]
        residual, factors = target - left * weights @ right, weights / lengths / norms[[one[0] for one in chosen]]
        kept = np.flatnonzero(weights > 0.02)
        chosen, directions, factors = [chosen[i] for i in kept], [directions[i] for i in kept], factors[kept]
        if np.sum(residual**2) > 0.98 * error or (error := np.sum(residual**2)) < 1e-4:
            break
    found = []
    for (rate, used, made), factor in zip(chosen, factors, strict=True):
        reads, saturates = rates[rate]
        law = "".join(f"*{names[i]}" for i in reads) + (
            f"/({half[reads[0]]:.3g} + {names[reads[0]]})" if saturates else ""
        )
        found.append((" -> ".join(" + ".join(names[i] for i in side) for side in (used, made)), law, float(factor)))
    return found
