"""Removes what cannot change a prediction, so that it is neither held against an answer nor open to it."""

import ast
import symtable
from collections.abc import Iterator
from typing import Any

from scirl.envs.equations.formula.errors import EquationError
from scirl.envs.equations.formula.vocabulary import starred_names

_MODULES = ("np", "numpy", "math")


def pruned(module: ast.Module) -> ast.Module:
    module = _filled(_Quiet().visit(module))
    module.body = _needed(module.body)
    return _filled(_UsedImports({node.id for node in ast.walk(module) if isinstance(node, ast.Name)}).visit(module))


def _filled(module: ast.Module) -> ast.Module:
    """With `pass` in each block that has lost all its statements."""
    for node in ast.walk(module):
        if getattr(node, "body", None) == []:
            node.body = [ast.Pass()]  # type: ignore[attr-defined]
        if isinstance(node, ast.Try) and not node.handlers and not node.finalbody:
            node.finalbody = [ast.Pass()]
    return ast.fix_missing_locations(module)


class _Quiet(ast.NodeTransformer):
    """Drops docstrings, annotations, printing, messages and the `__main__` block."""

    def visit_Expr(self, node: ast.Expr) -> Any:
        match node.value:
            case ast.Constant() | ast.Call(ast.Name("print" | "warn") | ast.Attribute(_, "warn")):
                return None
        return self.generic_visit(node)

    def visit_If(self, node: ast.If) -> Any:
        match node.test:
            case ast.Compare(ast.Name("__name__")):
                return None
        return self.generic_visit(node)

    def visit_FunctionDef(self, node: ast.FunctionDef) -> Any:
        node.returns = None
        return self.generic_visit(node)

    def visit_arg(self, node: ast.arg) -> Any:
        node.annotation = None
        return node

    def visit_AnnAssign(self, node: ast.AnnAssign) -> Any:
        return node.value and self.visit(ast.copy_location(ast.Assign([node.target], node.value), node))

    def visit_Assert(self, node: ast.Assert) -> Any:
        node.msg = None
        return self.generic_visit(node)

    def visit_Raise(self, node: ast.Raise) -> Any:
        if isinstance(node.exc, ast.Call):
            node.exc = node.exc.func
        return node


def _needed(body: list[ast.stmt]) -> list[ast.stmt]:
    """The statements that `equation` depends on. An example of its use is not one."""
    changes, reads = [set(_changed(statement)) for statement in body], list(map(_read, body))
    if not any("equation" in names for names in changes):
        raise EquationError("NameError: the source defines no function named equation")
    wanted, kept = {"equation", "*"}, set[int]()
    while found := {index for index, names in enumerate(changes) if names & wanted} - kept:
        kept |= found
        wanted = wanted.union(*(reads[index] for index in found))
    return [body[index] for index in sorted(kept)]


def _changed(node: ast.AST) -> Iterator[str]:
    """The module's names that a statement binds or modifies."""
    match node:
        case ast.FunctionDef(name) | ast.AsyncFunctionDef(name) | ast.ClassDef(name) | ast.Name(name, ast.Store()):
            yield name
        case ast.alias(name, other):
            yield other or name.partition(".")[0]
        case ast.Subscript(ast.Name(name), _, ast.Store()) | ast.Attribute(ast.Name(name), _, ast.Store()):
            yield name
        case ast.Expr(ast.Call(ast.Attribute(ast.Name(name)))) if name not in _MODULES:
            yield name
        case _:
            for child in ast.iter_child_nodes(node):
                yield from _changed(child)


def _read(statement: ast.stmt) -> set[str]:
    """The module's names that it may read."""
    scopes, names = [symtable.symtable(ast.unparse(statement), "equation", "exec")], set[str]()
    for scope in scopes:
        names |= {symbol.get_name() for symbol in scope.get_symbols() if symbol.is_global()}
        scopes += scope.get_children()
    return names


class _UsedImports(ast.NodeTransformer):
    def __init__(self, used: set[str]) -> None:
        self._used = used

    def visit_Import(self, node: ast.Import | ast.ImportFrom) -> Any:
        if isinstance(node, ast.ImportFrom) and node.names[0].name == "*":
            node.names = [ast.alias(name) for name in sorted(starred_names(node.module or ""))]
        node.names = [alias for alias in node.names if next(_changed(alias)) in self._used]
        return node if node.names else None

    visit_ImportFrom = visit_Import
