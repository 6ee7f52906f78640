"""Takes a model's identity away, and makes its partial model. Both work on a `core_tree` in the normal form."""

import copy
import random
import string
from collections.abc import Iterator
from xml.etree.ElementTree import Element

_REFERENCES = ("id", "species", "compartment", "outside", "conversionFactor")
_BUILT_IN_UNITS = ("substance", "time", "volume", "area", "length")
_SHUFFLED = ("UnitDefinitions", "Compartments", "Species", "Parameters", "Reactions", "Reactants", "Products")
_ID_LETTERS = string.ascii_lowercase + string.digits


def anonymised(model: Element, seed: str) -> tuple[Element, dict[str, str]]:
    """With random ids, in a random order. Also gives each old id's new one."""
    root, chance = copy.deepcopy(model), random.Random(seed)
    definitions = set(root.iter("unitDefinition"))
    fresh = _fresh_ids(chance, {element.get("id", "") for element in root.iter()})
    # Units have ids of their own, which a species or parameter may share.
    ids = {each.attrib["id"]: next(fresh) for each in root.iter() if "id" in each.attrib and each not in definitions}
    units = {
        each.attrib["id"]: next(fresh) for each in root.iter("unitDefinition") if each.get("id") not in _BUILT_IN_UNITS
    }
    for element in list(root.iter()):
        for name, value in element.items():
            if _names_unit(element, name):
                element.set(name, units.get(value, value))
            elif name in _REFERENCES:
                element.set(name, ids.get(value, value))
        if element.tag == "ci":
            element.text = ids[element.text or ""]
        elif element.tag.removeprefix("listOf") in (*_SHUFFLED, "Modifiers"):
            element[:] = chance.sample(list(element), len(element))
    return root, ids


def partial_model(truth: Element) -> Element:
    """Without the reactions, and without the parameters and units that would tell of their rate laws."""
    root = copy.deepcopy(truth)
    _keep_only(root[0], "listOfReactions", set())
    _keep_only(root[0], "listOfParameters", {element.get("conversionFactor", "") for element in root.iter()})
    used = (value for each in root.iter() for name, value in each.items() if name != "id" and _names_unit(each, name))
    _keep_only(root[0], "listOfUnitDefinitions", {*used, *_BUILT_IN_UNITS})
    return root


def _fresh_ids(chance: random.Random, taken: set[str]) -> Iterator[str]:
    length = 4 if len(taken) < 100_000 else 6
    while True:
        if (name := "id_" + "".join(chance.choices(_ID_LETTERS, k=length))) not in taken:
            taken.add(name)
            yield name


def _names_unit(element: Element, attribute: str) -> bool:
    if attribute == "id":
        return element.tag == "unitDefinition"
    return attribute.lower().endswith("units") and attribute != "hasOnlySubstanceUnits"


def _keep_only(model: Element, tag: str, ids: set[str]) -> None:
    for listed in model.findall(tag):
        listed[:] = [element for element in listed if element.get("id") in ids]
        if not len(listed):
            model.remove(listed)
