"""The true and the predicted network, matched and laid out as one, so that a species has the same place in both."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from scirl.reward_fns.reaction_sets import Reaction

MOST_NODES = 90
MOST_LISTED = 200
_ROUNDS = 120
_STATES = ("found", "modifiers", "missed", "extra")

_Key = tuple[tuple[str, ...], tuple[str, ...]]


def compared_networks(truth: Sequence[Reaction], answer: Sequence[Reaction]) -> dict[str, Any]:
    """Reactions match as in RMS, by their reactants and products. There are no places if it is too large to draw."""
    sides = [_by_key(truth), _by_key(answer)]
    reactions = [_compared(key, *(side.get(key, []) for side in sides)) for key in sides[0] | sides[1]]
    reactions.sort(key=lambda reaction: _STATES.index(reaction["state"]))
    species = sorted({name for reaction in reactions for name in _members(reaction)})
    places = None
    if reactions and len(species) + len(reactions) <= MOST_NODES:
        positions = _laid_out(species, reactions).round(3).tolist()
        places = {"species": list(zip(species, positions, strict=False)), "reactions": positions[len(species) :]}
    return {
        "reactions": reactions[:MOST_LISTED],
        "counts": Counter(reaction["state"] for reaction in reactions),
        "places": places,
    }


def _by_key(reactions: Sequence[Reaction]) -> dict[_Key, list[Reaction]]:
    grouped: dict[_Key, list[Reaction]] = {}
    for reaction in reactions:
        grouped.setdefault((tuple(sorted(reaction.reactants)), tuple(sorted(reaction.products))), []).append(reaction)
    return grouped


def _compared(key: _Key, true: Sequence[Reaction], predicted: Sequence[Reaction]) -> dict[str, Any]:
    same = {each.modifiers for each in true} == {each.modifiers for each in predicted}
    shape = (true or predicted)[0]
    return {
        "state": "missed" if not predicted else "extra" if not true else "found" if same else "modifiers",
        "text": f"{_side(shape.reactants)} \N{RIGHTWARDS ARROW} {_side(shape.products)}",
        "reactants": key[0],
        "products": key[1],
        "modifiers": [sorted({name for each in side for name in each.modifiers}) for side in (true, predicted)],
        "variants": [sorted({", ".join(sorted(each.modifiers)) for each in side}) for side in (true, predicted)],
    }


def _side(counts: Mapping[str, float]) -> str:
    return " + ".join(name if count == 1 else f"{count:g} {name}" for name, count in counts.items()) or "\N{EMPTY SET}"


def _members(reaction: Mapping[str, Any]) -> list[str]:
    return [*reaction["reactants"], *reaction["products"], *(name for side in reaction["modifiers"] for name in side)]


def _laid_out(species: Sequence[str], reactions: Sequence[Mapping[str, Any]]) -> np.ndarray:
    """Stress majorisation on the graph of species and reactions, into the unit square. Species come first."""
    count = len(species) + len(reactions)
    apart = np.where(np.eye(count), 0, np.inf)
    for node, reaction in enumerate(reactions, len(species)):
        for name in _members(reaction):
            length = 1 if name in (*reaction["reactants"], *reaction["products"]) else 1.5
            apart[node, species.index(name)] = apart[species.index(name), node] = length
    for node in range(count):
        apart = np.minimum(apart, apart[:, [node]] + apart[[node], :])
    apart[np.isinf(apart)] = apart[np.isfinite(apart)].max() / 2 + 2
    weights = np.divide(1, apart**2, out=np.zeros_like(apart), where=apart > 0)
    solve = np.linalg.pinv(np.diag(weights.sum(axis=1)) - weights)
    centring = np.eye(count) - 1 / count
    values, vectors = np.linalg.eigh(-0.5 * centring @ apart**2 @ centring)
    places = np.random.default_rng(0).normal(0, 0.2, (count, 2))  # parts nodes that have the same neighbours
    places += (vectors * np.sqrt(np.abs(values)))[:, :-3:-1]
    for _ in range(_ROUNDS):
        pulls = weights * apart / np.maximum(np.linalg.norm(places[:, None] - places, axis=2), 1e-9)
        places = solve @ (np.diag(pulls.sum(axis=1)) - pulls) @ places
    spans = np.ptp(places, axis=0)
    return 0.5 + (places - places.min(axis=0) - spans / 2) / np.maximum(spans, max(spans.max() / 3, 1e-9))
