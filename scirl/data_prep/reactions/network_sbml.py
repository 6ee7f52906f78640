"""A generated network as SBML, under ids and in an order that say nothing of how it was built."""

from collections import Counter
from collections.abc import Sequence

import libsbml

from scirl.data_prep.reactions.kinetics import Reaction
from scirl.data_prep.reactions.motifs import Network
from scirl.sbml.loading import Model, write_sbml

_COMPARTMENT = "cell"


def write_network(network: Network, level_unit: float, time_unit: float, named: Sequence[str] = ()) -> tuple[str, str]:
    """The truth and the partial model. Every species is declared alike, catalysts included."""
    document = libsbml.SBMLDocument(3, 2)
    model = document.createModel("system")
    compartment = model.createCompartment()
    compartment.setId(_COMPARTMENT)
    compartment.setSpatialDimensions(3)
    compartment.setSize(1)
    compartment.setConstant(True)
    shuffled = network.random.permutation(len(network.initial)).tolist()
    names = dict(enumerate(named)) or {species: f"S{position}" for position, species in enumerate(shuffled, 1)}
    for index, name in names.items():
        species = model.createSpecies()
        species.setId(name)
        species.setCompartment(_COMPARTMENT)
        species.setInitialConcentration(_tidy(network.initial[index] * level_unit))
        species.setHasOnlySubstanceUnits(False)
        species.setBoundaryCondition(False)
        species.setConstant(False)
    partial = write_sbml(document)
    for index in network.random.permutation(len(network.reactions)):
        _add_reaction(model, network.reactions[index], names, level_unit, time_unit)
    return write_sbml(document), partial


def _add_reaction(model: Model, reaction: Reaction, names: dict[int, str], level_unit: float, time_unit: float) -> None:
    def parameter(prefix: str, value: float) -> str:
        added = model.createParameter()
        added.setId(f"{prefix}{model.getNumParameters()}")
        added.setValue(_tidy(value))
        added.setConstant(True)
        return added.getId()

    written = model.createReaction()
    written.setId(f"R{model.getNumReactions()}")
    written.setReversible(False)
    for side, create in ((reaction.reactants, written.createReactant), (reaction.products, written.createProduct)):
        for name, count in sorted(Counter(names[species] for species in side).items()):
            reference = create()
            reference.setSpecies(name)
            reference.setStoichiometry(count)
            reference.setConstant(True)
    for name in sorted(names[species] for species in reaction.modifiers):
        written.createModifier().setSpecies(name)
    constant = parameter("k", reaction.constant * level_unit ** (1 - reaction.order) / time_unit)
    formula = reaction.formula(names.__getitem__, constant, lambda value: parameter("K", value * level_unit))
    written.createKineticLaw().setMath(libsbml.parseL3Formula(formula))


def _tidy(value: float) -> float:
    """Without the rounding error of a change of unit."""
    return float(f"{value:.6g}")
