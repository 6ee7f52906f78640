"""Writes a sum as an expression over x0, x1, ..., with its constants filled in."""

import re

import numpy as np

from .shapes import CONSTANT_COST, POWER, SHAPES, Factor, is_logarithm
from .sums import LINKS, ROUND_VALUES, Data, Sum


def expression(found: Sum, data: Data) -> str:
    text = ""
    for coefficient, term in zip(_rounded_where_possible(found, data), found.terms, strict=True):
        factors = [_factor(factor, data) for factor in term]
        if abs(coefficient) != 1 or not factors:
            factors.insert(0, _number(abs(coefficient)))
        text += f" {'-' if coefficient < 0 else '+'} {' * '.join(factors).replace(' * 1 / ', ' / ')}"
    return LINKS[data.link][2].format(text.removeprefix(" + ").strip())


def _number(value: float) -> str:
    return f"{value:.13g}"


def _factor(factor: Factor, data: Data) -> str:
    argument, text = data.arguments[factor.argument], SHAPES[factor.shape].text
    if factor.shape == POWER:
        exponent = factor.values[0]
        text = {1: "x", -1: "1 / x", 0.5: "np.sqrt(X)"}.get(exponent) or ("X**a" if exponent % 1 else "x**a")
    constants = [f"({_number(value)})" if value < 0 else _number(value) for value in argument.constants(factor)]
    size = f"np.abs({argument.text})" if argument.traits["signed"] else argument.text
    parts = {"x": argument.text, "X": size, **dict(zip("ab", constants, strict=False))}
    return re.sub(r"\b[xXab]\b", lambda name: parts[name[0]], text)


def _rounded_where_possible(found: Sum, data: Data) -> np.ndarray:
    """A coefficient becomes a round number if the data cannot tell it from one, and pin it down well."""
    coefficients, free = found.coefficients.copy(), list(range(len(found.terms)))
    scales = np.abs(found.columns).max(axis=1)

    def refitted(values: np.ndarray, places: list[int]) -> tuple[np.ndarray, float]:
        values = values.copy()
        values[places] = 0
        left = data.targets - values @ found.columns
        basis = found.columns[places].T / scales[places]
        values[places] = np.linalg.lstsq(basis, left, rcond=None)[0] / scales[places]
        return values, max(np.mean((data.targets - values @ found.columns) ** 2), data.exact / 1e6)

    error = refitted(coefficients, free)[1]
    for index in range(len(found.terms)):
        size = abs(coefficients[index])
        nearest = ROUND_VALUES[np.abs(ROUND_VALUES - size).argmin()]
        if found.terms[index] and abs(size / nearest - 1) < (0.3 if is_logarithm(found.terms[index]) else 0.02):
            tried, others = coefficients.copy(), [place for place in free if place != index]
            tried[index] = np.sign(tried[index]) * nearest
            tried, tried_error = refitted(tried, others)
            if data.rows / 2 * np.log(tried_error / error) < 2 * CONSTANT_COST:
                coefficients, free, error = tried, others, tried_error
    return coefficients
