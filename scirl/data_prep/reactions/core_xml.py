"""SBML as a bare tree: its core and its mathematics, without anything that only people or other tools read."""

import copy
from xml.etree.ElementTree import Element, indent, tostring

from scirl.sbml.safe_xml import local_name, parse_xml

_MATHML = "http://www.w3.org/1998/Math/MathML"
_DROPPED = ("notes", "annotation", "annotations", "listOfSpeciesTypes", "listOfCompartmentTypes", "listOfConstraints")
_LABELS = ("metaid", "sboTerm", "speciesType", "compartmentType", "charge")
_MATH_ATTRIBUTES = ("type", "base", "definitionURL", "encoding")
_TOKENS = ("ci", "cn", "csymbol")


def namespace(name: str) -> str:
    return name[1:].partition("}")[0] if name.startswith("{") else ""


def core_tree(sbml: str) -> Element:
    """Tags have no namespace; the root and each <math> have an `xmlns` attribute instead."""
    root = parse_xml(sbml)
    # In level 1 a name is an id.
    labels = _LABELS if root.get("level") == "1" else (*_LABELS, "name")
    bare = _core(root, namespace(root.tag), labels)
    bare.set("xmlns", namespace(root.tag))
    return bare


def tree_text(root: Element) -> str:
    root = copy.deepcopy(root)
    indent(root)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{tostring(root, encoding="unicode")}\n'


def _core(element: Element, core: str, labels: tuple[str, ...]) -> Element:
    attributes = {name: value for name, value in element.items() if not namespace(name) and name not in labels}
    bare = Element(local_name(element), attributes)
    for child in element:
        if child.tag == f"{{{_MATHML}}}math":
            bare.append(_math(child))
            bare[-1].set("xmlns", _MATHML)
        elif namespace(child.tag) == core and local_name(child) not in _DROPPED:
            kept = _core(child, core, labels)
            # An empty list is an error before level 3 version 2, and some tools write them.
            if len(kept) or not kept.tag.startswith("listOf"):
                bare.append(kept)
    return bare


def _math(element: Element) -> Element:
    while local_name(element) == "semantics" and len(element):
        element = element[0]
    bare = Element(local_name(element), {name: value for name, value in element.items() if name in _MATH_ATTRIBUTES})
    if bare.tag != "csymbol":
        bare.attrib.pop("definitionURL", None)
    if bare.tag in _TOKENS:
        # A symbol's text is its author's own word for it.
        text = element.get("definitionURL", "").rpartition("/")[2] if bare.tag == "csymbol" else element.text
        bare.text = (text or "").strip()
    for child in element:
        bare.append(_math(child))
        bare[-1].tail = (child.tail or "").strip() if bare.tag == "cn" else None  # after <sep/>
    return bare
