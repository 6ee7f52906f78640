"""Seeded reaction problems: networks grown from motifs, and kept only if every part of them shows."""

import hashlib
from collections.abc import Iterator

import numpy as np

from scirl.agent import Task
from scirl.data_prep.reactions.motifs import MOTIFS, Network
from scirl.data_prep.reactions.network_sbml import write_network
from scirl.data_prep.reactions.screening import STEPS, end_time, idle_reactions
from scirl.data_prep.reactions.sedml_writing import write_sedml
from scirl.envs.reactions.problem import ReactionProblem
from scirl.errors import ScirlError
from scirl.sbml.sedml import TimeCourse

REACTIONS = (2, 50)

_UNITS = (0.1, 1.0, 1.0, 10.0, 100.0)
_WEIGHTED_MOTIFS = [motif for motif, weight in MOTIFS.items() for _ in range(weight)]
_MAX_NETWORKS = 200
_TRIES_PER_REACTION = 20
_REPAIRS = 12


def generate_reaction_tasks(
    count: int, seed: int, stream: str = "train", reactions: tuple[int, int] = REACTIONS, varied_units: bool = True
) -> Iterator[Task]:
    """`reactions` is the least and the most in a network; sizes are log-uniform between them.

    Without `varied_units`, concentrations and rate constants are all of order one.
    With the same options, a task depends on its seed, stream and position alone.
    """
    least, most = reactions
    if not REACTIONS[0] <= least <= most <= REACTIONS[1]:
        raise ScirlError(
            f"A generated network has {REACTIONS[0]} to {REACTIONS[1]} reactions, so {least} to {most} cannot be made. "
            "Give a range within that, the smaller number first."
        )
    return (
        _problem(_random(seed, stream, index), least, most, varied_units).to_task(f"{stream}-reactions-{index}")
        for index in range(count)
    )


def _random(seed: int, stream: str, index: int) -> np.random.Generator:
    return np.random.default_rng(int.from_bytes(hashlib.sha256(f"{seed}/{index}/{stream}".encode()).digest()))


def _problem(random: np.random.Generator, least: int, most: int, varied_units: bool) -> ReactionProblem:
    size = min(most, int(least * ((most + 1) / least) ** random.random()))
    for _ in range(_MAX_NETWORKS):
        if (grown := _grow(random, size)) and (found := _make_every_reaction_matter(*grown)):
            network, end = found
            level_unit, time_unit = (network.pick(_UNITS) if varied_units else 1.0 for _ in range(2))
            course = TimeCourse(end=round(end * time_unit, 6), steps=STEPS)
            return ReactionProblem(*write_network(network, level_unit, time_unit), write_sedml(course))
    raise ScirlError(f"None of {_MAX_NETWORKS} networks of {size} reactions passed the checks. Use another seed.")


def _grow(random: np.random.Generator, size: int) -> tuple[Network, float] | None:
    """A motif that spoils the network is taken back at once, since a large one would never pass by luck."""
    network = Network(random)
    for _ in range(_TRIES_PER_REACTION * size):
        larger = network.copy()
        network.pick(_WEIGHTED_MOTIFS)(larger)
        if larger.reactions == network.reactions or len(larger.reactions) > size or larger.has_twins():
            continue
        if end := end_time(larger):
            network = larger
            if len(network.reactions) == size:
                return network, end
    return None


def _make_every_reaction_matter(network: Network, end: float) -> tuple[Network, float] | None:
    idle = idle_reactions(network, end)
    for _ in range(_REPAIRS):
        if not idle:
            break
        redrawn = network.copy()
        for index in idle:
            redrawn.reactions[index] = network.reactions[index].with_new_constants(network.random)
        if new_end := end_time(redrawn):
            network, end, idle = redrawn, new_end, idle_reactions(redrawn, new_end)
    return None if idle else (network, end)
