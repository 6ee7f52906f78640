"""Mends two slips in how `equation` takes its arguments, where what was meant is certain."""

import ast
from collections.abc import Sequence


def mend(module: ast.Module, inputs: Sequence[str]) -> None:
    for function in module.body:
        if isinstance(function, ast.FunctionDef) and function.name == "equation" and function.args.args:
            if not (function.args.vararg or function.args.defaults or function.args.posonlyargs):
                _bind_by_name(function.args, inputs)
            _unpack_what_is_asked_for(function, function.args.args[-1].arg)


def _bind_by_name(arguments: ast.arguments, inputs: Sequence[str]) -> None:
    """The inputs' own names in another order, or only some of them."""
    *given, params = arguments.args
    if (names := {argument.arg for argument in given}) and names <= set(inputs) and params.arg not in inputs:
        arguments.args = [*(ast.arg(name if name in names else f"_unused{i}") for i, name in enumerate(inputs)), params]


def _unpack_what_is_asked_for(function: ast.FunctionDef, params: str) -> None:
    """`a, b = params`, of which there are ten."""
    for node in ast.walk(function):
        match node:
            case ast.Assign([ast.Tuple(targets) | ast.List(targets)], ast.Name(name)) if name == params:
                if not any(isinstance(target, ast.Starred) for target in targets):
                    node.value = ast.Subscript(node.value, ast.Slice(upper=ast.Constant(len(targets))), ast.Load())
