"""Bounds on how much data a formula can hold, however it is written. They lie well above any real law's needs."""

import ast
import math
import re
from collections.abc import Iterator

from scirl.envs.equations.formula.errors import EquationError

MAX_CONSTANTS = 30
MAX_ITEMS = 30
MAX_SIZE = 600

_DIGITS_PER_CONSTANT = 3
_CHARACTERS_PER_CONSTANT = 2
_NAME_LENGTH_PER_CONSTANT = 24
_MOST_ARGUMENTS = 12
_WORD = re.compile(rb"[A-Za-z_]+\d{0,2}")
_OPTIONS = frozenset({"ignore", "raise", "warn", "float", "float64", "double", "inf", "-inf", "nan"})
# With one of these, the digits of one number can be taken apart into many.
_SPLITTING_OPERATORS = (ast.FloorDiv, ast.Mod)
_SPLITTING_NAMES = """
    int round around rint floor ceil trunc mod fmod remainder modf divmod floor_divide frexp
""".split()
_ADVICE = "An answer is a formula, not a store of data"


def size(tree: ast.AST) -> int:
    """Its names, numbers, operations and calls."""
    return sum(isinstance(node, ast.expr) for node in ast.walk(tree))


def check(tree: ast.Module) -> None:
    nodes = list(ast.walk(tree))
    for count, cap, what in (
        (sum(map(_items, nodes)), MAX_ITEMS, "list items"),
        (_constants(nodes), MAX_CONSTANTS, "constants, counting text and packed digits by their length"),
        (size(tree), MAX_SIZE, "names, numbers and operations"),
    ):
        if count > cap:
            raise EquationError(f"refused: the source has {count} {what}, and may have {cap}. {_ADVICE}.")


def _items(node: ast.AST) -> int:
    match node:
        case ast.List(items, ast.Load()) | ast.Tuple(items, ast.Load()) | ast.Set(items) | ast.Dict(_, items):
            return len(items)
        case ast.Call(_, arguments, keywords) if len(arguments) + len(keywords) > _MOST_ARGUMENTS:
            return len(arguments) + len(keywords)
    return 0


def _constants(nodes: list[ast.AST]) -> int:
    """A repeated constant counts once, and an index such as that of `params[3]` not at all."""
    indices = {node.slice for node in nodes if isinstance(node, ast.Subscript)}
    literals = [node for node in nodes if isinstance(node, ast.Constant) and node.value not in (None, ...)]
    values: set[object] = {node.value for node in literals if not (node in indices and node.value in range(10))}
    names = set(_names(nodes))
    if "dict" in names or any(isinstance(node, ast.arguments) and node.kwarg for node in nodes):
        values |= {node.arg for node in nodes if isinstance(node, ast.keyword) and node.arg}  # they become text
    splits = not names.isdisjoint(_SPLITTING_NAMES) or any(isinstance(node, _SPLITTING_OPERATORS) for node in nodes)
    in_names = sum(len(name.encode()) // _NAME_LENGTH_PER_CONSTANT for name in names)
    return sum(_weight(value, splits) for value in values) + in_names


def _weight(value: object, splits: bool) -> int:
    if isinstance(value, str | bytes):
        data = value.encode(errors="surrogatepass") if isinstance(value, str) else value
        is_word = not splits and _WORD.fullmatch(data)  # such as a dict's key
        return (
            0
            if value in _OPTIONS
            else math.ceil(len(data) / (_NAME_LENGTH_PER_CONSTANT if is_word else _CHARACTERS_PER_CONSTANT))
        )
    if isinstance(value, int):
        digits = len(str(value).rstrip("0")) if value < 10**100 else value.bit_length() // 3
    elif splits:
        digits = len(repr(value).partition("e")[0].replace(".", "").strip("0j"))
    else:
        return 1
    return max(math.ceil(digits / _DIGITS_PER_CONSTANT), 1)


def _names(nodes: list[ast.AST]) -> Iterator[str]:
    for node in nodes:
        match node:
            case ast.Name(name) | ast.Attribute(_, name) | ast.FunctionDef(name) | ast.arg(name) | ast.alias(name):
                yield name
