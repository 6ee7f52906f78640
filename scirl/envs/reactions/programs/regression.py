"""The baseline's analysis, which it sends as its own code: a stepwise regression over candidate reactions.

A candidate is a rate (a product of up to two concentrations, or a saturating one), the species that it uses up and
those that it makes. The changes between rows are regressed on the integrals of the rates, so nothing is differentiated.
"""

from itertools import combinations, combinations_with_replacement
from typing import Any

import numpy as np
from scipy.optimize import nnls


def regress(tables: Any, moving: list[str], fixed: list[str], most: int) -> list[tuple[str, str, float]]:
    """Reactions, their rates in concentration per time and the rates' factors, the weightiest first."""
    names, n = moving + fixed, len(moving)
    runs = [(table["Time"].to_numpy(), table[names].to_numpy().clip(0)) for table in tables]
    levels = np.vstack([x for _, x in runs])
    sizes = levels.max(0) + 1e-99
    changes = np.vstack([np.diff(x[:, :n], axis=0) for _, x in runs])
    # An interval in which much happens is integrated badly.
    trust = 1 / (1 + (abs(changes / sizes[:n]).max(1, keepdims=True) / 0.05) ** 2)
    spread = np.linalg.norm(changes * trust, axis=0) + 1e-4 * sizes[:n]
    target = changes * trust / spread
    lively = sorted(np.argsort(-levels.std(0) / sizes)[:30].tolist())
    rates: list[Any] = [((), 0), *(((i,), 0) for i in range(len(names))), *(((i,), sizes[i] / 4) for i in lively)]
    rates += [(pair, 0) for pair in combinations_with_replacement(lively, 2)]

    def integral(reads: Any, half: float) -> Any:
        flux = [(t, x[:, reads].prod(1) / (half + x[:, reads[0]] if half else 1)) for t, x in runs]
        return np.concatenate([(v[1:] + v[:-1]) / 2 * np.diff(t) for t, v in flux])

    columns = np.column_stack([integral(*rate) for rate in rates]) * trust
    norms = np.linalg.norm(columns, axis=0) + 1e-99
    columns /= norms
    overlap, reach, total = columns.T @ columns, columns.T @ target, np.sum(target**2) + 1e-99

    def solve(terms: Any) -> Any:
        picks, ways = [term[0] for term in terms], np.zeros((len(terms), n))
        for way, (_, used, made) in zip(ways, terms, strict=True):
            way[list(used)], way[list(made)] = -1, 1
        lengths = np.linalg.norm(ways / spread, axis=1)
        ways /= spread * lengths[:, None]
        gram, b = overlap[np.ix_(picks, picks)] * (ways @ ways.T), np.sum(reach[picks] * ways, axis=1)
        root = np.linalg.cholesky(gram + 1e-9 * np.eye(len(b)))
        w = nnls(root.T, np.linalg.solve(root, b), maxiter=999)[0]
        size = sum(6 + len(rates[pick][0]) + bool(rates[pick][1]) for pick in picks)
        cost = np.log(1e-4 + abs(1 - (2 * w @ b - w @ gram @ w) / total)) + 0.003 * size
        return cost, terms, w, w / lengths / norms[picks], (reach - overlap[:, picks] * w @ ways) / spread

    def parts(items: Any) -> Any:
        return [part for size in range(3) for part in combinations(sorted(items), size)]

    best: Any = (0, [], [], [], reach / spread)
    now = best
    for _ in range(2 * most):
        terms, pull, offers = now[1], now[4], []
        for pick, (reads, _) in enumerate(rates):
            for used in parts({i for i in reads if i < n}):
                for made in parts(set(np.argsort(-pull[pick] * spread)[:3].tolist()) - set(used)):
                    if used or made:
                        gain = sum(pull[pick, i] for i in made) - sum(pull[pick, i] for i in used)
                        offers.append((-gain / sum(spread[i] ** -2 for i in used + made) ** 0.5, (pick, used, made)))
        trials = [[*terms, term] for _, term in sorted(offers)[: 30 * (len(terms) < most)]]
        # After a step that did not help, only add: a source and a sink may help only together.
        for k, (pick, used, made) in enumerate(terms if now is best else []):
            rest = terms[:k] + terms[k + 1 :]
            others = [
                p for p, (reads, _) in enumerate(rates) if set(used) <= set(reads) and set(reads) & set(rates[pick][0])
            ]
            trials += [rest, *([*rest, (p, used, made)] for p in others[:12])]
            for twin in (twin for twin in terms[:k] if twin[0] == pick):
                for both in parts({i for i in rates[pick][0] if i < n}):
                    merged = [(pick, both, side) for side in parts({*made, *twin[2]} - set(both)) if both or side]
                    trials += [[t for t in rest if t != twin] + [term] for term in merged]
        steps = sorted(map(solve, filter(None, trials)), key=lambda one: one[0])
        now = next((one for one in steps if one[0] < best[0] or len(one[1]) > len(terms)), None)
        if now is None or len(now[1]) > len(best[1]) + 3:
            break
        best = now if now[0] < best[0] else best
    found = []
    for _, (pick, *sides), factor in sorted(zip(best[2], best[1], best[3], strict=True), reverse=True):
        reads, half = rates[pick]
        law = "".join(f"*{names[i]}" for i in reads) + (f"/({half:.3g} + {names[reads[0]]})" if half else "")
        found.append((" -> ".join(" + ".join(names[i] for i in side) for side in sides), law, float(factor)))
    return found
