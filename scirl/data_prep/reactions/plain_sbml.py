"""Brings any SBML to the core of level 2 or 3, and refuses what a task cannot hold. It runs native code."""

from xml.etree.ElementTree import Element

import libsbml

from scirl.data_prep.notes import counted
from scirl.data_prep.reactions.core_xml import core_tree, namespace, tree_text
from scirl.data_prep.reactions.rejections import RejectedError
from scirl.sbml.loading import Document, Model, rate_law, read_sbml, write_sbml
from scirl.sbml.safe_xml import as_utf8, local_name, parse_xml

_PACKAGES = "http://www.sbml.org/sbml/level3/"


def plain_document(sbml: str) -> Document:
    """Labels and optional packages go before libsbml reads it, so that an error in them costs nothing."""
    root = parse_xml(sbml)
    if local_name(root) != "sbml":
        raise RejectedError("unreadable", f"it is not SBML: its root element is <{local_name(root):.40}>")
    if unsupported := _required_packages(root) - {"comp"}:
        raise RejectedError("package", f"it needs the SBML package {min(unsupported):.40}, which is not simulated")
    if root.find("{*}model/{*}listOfSubmodels/*") is not None:
        sbml = _flattened(sbml, root)
    document = read_sbml(tree_text(core_tree(sbml)))
    if document.getLevel() == 1 and not document.setLevelAndVersion(2, 4, False):
        raise RejectedError("unreadable", "it is SBML level 1, and cannot be converted to level 2")
    return document


def require_reaction_network(model: Model, least: int, most: int) -> None:
    """Events and rules would either give the answer away or be a part of it that no reaction can express."""
    if events := model.getNumEvents():
        raise RejectedError("events", f"it has {counted(events, 'event')}, and a task may have only reactions")
    if rules := model.getNumRules():
        raise RejectedError("rules", f"it has {counted(rules, 'rule')}, and a task may have only reactions")
    if not model.getNumSpecies():
        raise RejectedError("no_species", "it has no species")
    if not (reactions := model.getNumReactions()):
        raise RejectedError("no_reactions", "it has no reactions")
    if all(rate_law(reaction) is None for reaction in model.getListOfReactions()):
        raise RejectedError("no_rates", "none of its reactions has a rate law")
    if not least <= reactions <= most:
        limit = f"--min-reactions is {least}" if reactions < least else f"--max-reactions is {most:,}"
        raise RejectedError("size", f"it has {counted(reactions, 'reaction')}, and {limit}")


def _required_packages(root: Element) -> set[str]:
    """Those that change the mathematics, and are used as well as declared."""
    required = {
        namespace(name) for name, value in root.items() if name.endswith("}required") and value in ("true", "1")
    }
    used = {namespace(element.tag) for element in root.iter()}
    return {uri.removeprefix(_PACKAGES).partition("/")[2].partition("/")[0] or uri for uri in required & used}


def _flattened(sbml: str, root: Element) -> str:
    if root.find(".//{*}externalModelDefinition") is not None:
        raise RejectedError("package", "its submodels are in other files, which are not followed; flatten it first")
    document = libsbml.readSBMLFromString(as_utf8(sbml))
    properties = libsbml.ConversionProperties()
    properties.addOption("flatten comp", True)
    properties.addOption("performValidation", False)
    if document.convert(properties) != libsbml.LIBSBML_OPERATION_SUCCESS:
        raise RejectedError("package", "its submodels cannot be flattened into one model")
    flat = write_sbml(document)
    if parse_xml(flat).find("{*}model/{*}listOfSubmodels/*") is not None:
        raise RejectedError("package", "its submodels cannot be flattened into one model")
    return flat
