"""The search: take a good sum, remove a few terms, and grow it again."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from .scanning import Scanner
from .shapes import EXPONENTS, FREE_POWER, POWER, SHAPES, SHIFT, Factor, Term, form_of, is_logarithm, product
from .sums import Data, Sum, lengths, orthonormal

MOST_TERMS = 11
MOST_CONSTANTS = 24


class Climber:
    def __init__(self, data: Data, random: np.random.Generator) -> None:
        self.data, self._random = data, random
        self._scanner = Scanner(data, random)
        self._seen: dict[Any, Sum] = {}
        self.best = Sum([()])
        self.fit([()])
        self._empty = data.fit([])

    def fit(self, terms: Sequence[Term], steps: int = 8) -> Sum:
        if () not in terms and any(map(is_logarithm, terms)):
            terms = [*terms, ()]  # or the law would hold in one unit only
        found = self.data.fit(terms, steps)
        constants = sum(1 + sum(factor.tuned for factor in term) for term in terms)
        if terms and found.score < np.inf and constants <= MOST_CONSTANTS and len(terms) <= MOST_TERMS:
            known = self._seen.get(found.form)
            if known is None or found.score < known.score - 0.5:
                self._seen[found.form] = found
            if found.score < self.best.score:
                self.best = found
        return found

    def front(self) -> list[Sum]:
        """From the simplest on, each sum that has a lower error than all simpler ones."""
        front: list[Sum] = []
        for found in sorted(self._seen.values(), key=lambda found: (found.cost, found.error)):
            if not front or found.error < 0.9 * front[-1].error or found is self.best:
                front.append(found)
        return front

    @property
    def solved(self) -> bool:
        """A sum can be exact on the rows without being the law. The longer it is, the more tries at a simpler one."""
        return self._is_exact and len(self.best.terms) <= 5 and self.best.visits >= self.best.cost**2 / 60

    @property
    def _is_exact(self) -> bool:
        return self.best.error < 30 * self.data.exact

    def climb(self, work: float) -> None:
        end = self.data.work + work
        while self.data.work < end and not self.solved:
            self._grow(*self._start(), end)
            if len(self._seen) > 3000:
                kept = [*self.front(), self.best]
                self._seen = {found.form: found for found in kept}

    def _start(self) -> tuple[Sum, list[Term]]:
        """A sum to grow, and the terms that were taken out of it."""
        random, draw = self._random, self._random.random()
        if self._is_exact and draw > 0.5:
            parent = self.best
        elif draw < 0.15 or len(self._seen) < 2:
            return self._fresh(), []
        else:
            front = self.front()
            # Where the error falls most for what it costs, a term of the law was probably just found.
            merits = np.array([np.log(found.error) + 0.12 * found.cost + 0.4 * found.visits for found in front])
            parent = front[int(np.argmin(merits + random.gumbel(size=len(front)) * -1.5))]
        parent.visits += 1
        parent = self._simplified(parent)
        order = random.permutation(len(parent.terms))
        count = random.choice([1, 1, 1, 2, 2, 3, max(len(order) // 2, 1)])
        base = self.fit([parent.terms[index] for index in sorted(order[count:])], 3)
        return base if base.score < np.inf else self._empty, [parent.terms[index] for index in order[:count]]

    def _fresh(self) -> Sum:
        """Nothing, or a polynomial, beside which a term of another kind stands out."""
        linear = [Factor(index, POWER, (1,)) for index in range(self.data.inputs)]
        degree = self._random.integers(4)
        terms = [
            product(*factors)
            for size in range(degree)
            for factors in itertools.combinations_with_replacement(linear, size)
        ]
        found = self.fit([terms[index] for index in sorted(self._random.permutation(len(terms))[: MOST_TERMS - 3])])
        return found if found.score < np.inf else self._empty

    def _grow(self, now: Sum, removed: list[Term], end: float) -> None:
        for step in range(MOST_TERMS):
            if self.data.work >= end or len(now.terms) > MOST_TERMS or now.error <= self.data.exact:
                break
            candidates = self._scanner.next_terms(now, removed, 5)
            if not step and len(removed) == 1:
                candidates = [term for term in candidates if [f.form for f in term] != [f.form for f in removed[0]]]
            if () not in now.terms:
                candidates.append(())
            tried = [self.fit([*now.terms, term], 3) for term in candidates]
            chosen = min(tried, key=lambda found: found.score, default=now)
            if not chosen.score < now.score:
                break
            now = self._pruned(self.fit(chosen.terms, 20))
            # Go on only while it keeps up with the best sums of its cost.
            rival = min((found.error for found in self.front() if found.cost <= now.cost), default=np.inf)
            if step >= len(removed) + 1 and removed and now.error > 30 * rival:
                break

    def _pruned(self, now: Sum) -> Sum:
        while len(now.terms) > 1 and now.score < np.inf:
            weakest = np.argsort(self._losses(now))[:2]
            tried = [self.fit([*now.terms[:index], *now.terms[index + 1 :]], 6) for index in weakest]
            better = min(tried, key=lambda found: (len(found.terms), found.score))
            # Harder than the score would: a term that only patches up the others hides the one that is missing.
            if len(better.terms) >= len(now.terms) or not np.log(better.error / now.error) < 0.04 * (
                now.cost - better.cost
            ):
                break
            now = better
        return now

    def _losses(self, now: Sum) -> np.ndarray:
        """What removing each term would add to the error, if the other terms' constants made up for it."""
        columns = np.vstack([now.columns, now.tangents])
        columns = columns / (lengths(columns)[:, None] + 1e-300)
        basis, triangle = orthonormal(columns)
        triangle, along = np.triu(triangle), basis @ self.data.targets
        owners = np.array([*range(len(now.terms)), *now.owners])
        losses = []
        for index in range(len(now.terms)):
            others = orthonormal(triangle.T[owners != index])[0]
            losses.append(np.sum((along - (others @ along) @ others) ** 2))
        self.data.work += 2 * len(now.terms)
        return np.array(losses)

    def _simplified(self, now: Sum) -> Sum:
        """Tries each factor as something plainer, the first time that a sum is taken up."""
        if now.visits == 1:
            for term in list(now.terms):
                others = [other for other in now.terms if form_of(other) != form_of(term)]
                tried = [self.fit([*others, *variant], 6) for variant in self._replacements(term, others)]
                now = min([now, *tried], key=lambda found: found.score)
            now = self._pruned(now)
        return now

    def _replacements(self, term: Term, others: Sequence[Term]) -> Iterator[list[Term]]:
        for variant in self._variants(term):
            yield [variant] * (variant not in others)
        for place, factor in enumerate(term):
            if factor.shape == SHIFT:
                rest = term[:place] + term[place + 1 :]
                yield [
                    each for each in (rest, product(*rest, Factor(factor.argument, POWER, (1,)))) if each not in others
                ]

    def _variants(self, term: Term) -> Iterator[Term]:
        for place, factor in enumerate(term):
            rest = term[:place] + term[place + 1 :]
            argument = self.data.arguments[factor.argument]
            yield rest
            if factor.shape > FREE_POWER:  # many shapes are a power in some limit
                yield from (product(*rest, Factor(factor.argument, POWER, (exponent,))) for exponent in (1, 2))
            if factor.shape == FREE_POWER:
                nearest = min((*EXPONENTS, 2.5, 5, -1.5, -4, 6), key=lambda exponent: abs(exponent - factor.values[0]))
                if argument.allows(nearest):
                    yield product(*rest, Factor(factor.argument, POWER, (nearest,)))
            elif factor.shape == POWER and (factor.values[0] % 1 or not argument.traits["signed"]):
                yield product(*rest, factor._replace(shape=FREE_POWER))
            elif SHAPES[factor.shape].text.startswith(("np.sin(a", "np.cos(a")):
                for shape, each in enumerate(SHAPES):
                    if each.text.startswith(("np.sin(a", "np.cos(a")) and shape != factor.shape:
                        phase = np.pi / 2 if "cos" in SHAPES[factor.shape].text else 0.0
                        yield product(
                            *rest, Factor(factor.argument, shape, (factor.values[0], phase)[: len(each.constants)])
                        )
