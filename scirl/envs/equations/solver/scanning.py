"""Rates tens of thousands of possible next terms at once, by matrix products."""

import itertools
from collections.abc import Sequence

import numpy as np

from .shapes import POWER, WAVES, Factor, Term, factor_cost, form_of, product
from .sums import Data, Sum, lengths

_ARGUMENTS_AT_ONCE = 4
_MOST_FACTORS = 4
_FLOPS_PER_EVALUATION = 3e5


class Scanner:
    def __init__(self, data: Data, random: np.random.Generator) -> None:
        self._data, self._random = data, random
        self._tables: dict[int, tuple[list[Factor], np.ndarray, np.ndarray]] = {}

    def _table(self, index: int) -> tuple[list[Factor], np.ndarray, np.ndarray]:
        """An argument's factors, with their values scaled to length 1 and their costs."""
        if index not in self._tables:
            argument = self._data.arguments[index]
            factors = argument.factors(index)
            if index < self._data.inputs and self._data.rows > 100:  # room for faster waves
                factors += [Factor(index, shape, (rate,)) for shape in WAVES for rate in np.arange(41.0, 300, 2)]
            values = np.array([argument.values(factor) for factor in factors])
            sizes = lengths(values)
            usable = (sizes > 1e-100) & (sizes < 1e100) & (np.ptp(values, axis=1) > 1e-6 * sizes)
            factors = list(itertools.compress(factors, usable))
            costs = np.array([factor_cost(factor, self._data.arguments) for factor in factors])
            self._tables[index] = factors, values[usable] / sizes[usable, None], costs
            self._data.work += len(factors)
        return self._tables[index]

    def next_terms(self, base: Sum, hints: Sequence[Term], count: int) -> list[Term]:
        """Each is a factor times a carrier: a power, or part of a term of `base` or `hints`. No two share a form."""
        data, random = self._data, self._random
        chosen = random.permutation(data.inputs)[:_ARGUMENTS_AT_ONCE].tolist()
        if len(data.arguments) > data.inputs and random.random() < 0.3:
            chosen.append(random.integers(data.inputs, len(data.arguments)))
        tables = [self._table(int(index)) for index in chosen]
        factors = [factor for table in tables for factor in table[0]]
        values, costs = np.vstack([table[1] for table in tables]), np.concatenate([table[2] for table in tables])
        if random.random() < 0.8:
            slow = [factor.shape not in WAVES or factor.values[0] < 41 for factor in factors]
            factors, values, costs = list(itertools.compress(factors, slow)), values[slow], costs[slow]
        if not factors:
            return [()]
        carriers = self._carriers([*base.terms, *hints], factors)
        columns = np.array([data.column(carrier) for carrier in carriers])
        columns = np.nan_to_num(columns / lengths(columns)[:, None], posinf=0, neginf=0)

        span = data.span(base)
        residual = base.residual - (span @ base.residual) @ span
        weighted = (np.vstack([residual, span])[:, None] * columns).reshape(-1, data.rows)
        products = (weighted @ values.T).reshape(-1, len(carriers), len(factors))
        whole = columns**2 @ (values**2).T
        own = whole - np.einsum("ijk,ijk->jk", products[1:], products[1:])
        explained = products[0] ** 2 / np.where(own > 1e-12 * whole, own, np.inf) / (residual @ residual)
        data.work += 30 + products.size * data.rows / _FLOPS_PER_EVALUATION

        # A guessed constant is only near the right one, so a perfect score means no more than a very good one.
        left = np.maximum(1 - np.nan_to_num(explained), 1e-3)
        carrier_costs = np.array([data.cost([carrier]) for carrier in carriers])[:, None]
        scores = np.log(left) + random.choice([0.01, 0.04, 0.12, 0.3]) * (carrier_costs + costs)
        ranked = np.argpartition(scores.ravel(), min(400, scores.size - 1))[:400]
        found: dict[object, Term] = {}
        for place in ranked[np.argsort(scores.ravel()[ranked], kind="stable")]:
            term = product(*carriers[place // len(factors)], factors[place % len(factors)])
            if term not in base.terms and len(term) <= max(_MOST_FACTORS, data.inputs):
                found.setdefault(form_of(term), term)
            if len(found) == count:
                break
        return list(found.values())

    def _carriers(self, terms: Sequence[Term], factors: Sequence[Factor]) -> list[Term]:
        inputs = range(self._data.inputs)
        powers = [
            Factor(index, POWER, (exponent,))
            for index in inputs
            for exponent in (1, 2, 3, 0.5, -1)
            if self._data.arguments[index].allows(exponent)
        ]
        parts = [
            part
            for term in terms
            for size in (len(term), max(len(term) - 1, 1))
            for part in itertools.combinations(term, size)
        ]
        pairs = [product(Factor(i, POWER, (1,)), Factor(j, POWER, (1,))) for i, j in itertools.combinations(inputs, 2)]
        tuned = [(factors[index],) for index in self._random.integers(len(factors), size=8)]
        groups = (([(factor,) for factor in powers], 16), (parts, 12), (pairs, 3), (tuned, 8))
        drawn = (group[index] for group, most in groups for index in self._random.permutation(len(group))[:most])
        return list(dict.fromkeys([(), *drawn]))
