"""What a formula may name: mathematics, and nothing that reads files, frames, text or a table."""

import ast
import builtins
import functools
import importlib
import math

import numpy as np

from scirl.envs.equations.formula.errors import EquationError
from scirl.envs.equations.programs.loading import BUILTINS

_MODULES = """
    numpy numpy.linalg numpy.polynomial numpy.polynomial.polynomial math cmath functools itertools warnings scipy
    scipy.special scipy.constants scipy.stats scipy.optimize scipy.integrate
""".split()
_NAMES = """
    pi e inf nan newaxis euler_gamma float32 float64 complex128 double ndarray finfo eps tiny errstate seterr emath
    smallest_normal c_ r_
    array asarray asanyarray atleast_1d zeros ones full empty zeros_like ones_like full_like empty_like arange linspace
    copy astype dtype shape size ndim T real imag angle reshape ravel flatten squeeze transpose expand_dims item tolist
    broadcast_to broadcast_arrays stack column_stack vstack hstack concatenate append extend items values keys
    where select piecewise clip nan_to_num round around isclose isscalar sinc i0 vectorize
    sum prod min max amin amax mean std var any all dot outer tensordot reduce linalg norm
    polyval poly1d polynomial Polynomial vander
    special constants stats lambertw zeta logsumexp spherical_jn pdf cdf sf
    optimize brentq bisect newton fsolve integrate quad
    partial cache lru_cache product combinations combinations_with_replacement
    catch_warnings simplefilter filterwarnings
"""
_ADVICE = "An answer is a formula in each row's inputs: arithmetic, and functions from numpy, math or scipy.special"


@functools.cache
def _common_names() -> frozenset[str]:
    functions = [name for name, value in vars(np).items() if isinstance(value, np.ufunc)]
    return frozenset(name for name in (*_NAMES.split(), *functions, *dir(math)) if not name.startswith("_"))


@functools.cache
def _scipy_names() -> frozenset[str]:
    from scipy import constants, special

    members = (vars(special) | vars(constants)).items()
    return frozenset(name for name, value in members if isinstance(value, np.ufunc | float) and name[0] != "_")


def _is_allowed(name: str) -> bool:
    return name in _common_names() or name in _scipy_names()


def starred_names(module: str) -> list[str]:
    """What `from module import *` gives a formula."""
    if module not in _MODULES:
        return []
    members = importlib.import_module(module)
    return [name for name in getattr(members, "__all__", dir(members)) if _is_allowed(name)]


def check(tree: ast.Module) -> None:
    nodes = list(ast.walk(tree))
    bound = {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
    bound |= {node.arg for node in nodes if isinstance(node, ast.arg)}
    bound |= {node.name for node in nodes if isinstance(node, ast.FunctionDef)}
    bound |= {node.asname or node.name for node in nodes if isinstance(node, ast.alias)}
    for node in nodes:
        if what := _forbidden(node, bound):
            raise EquationError(f"refused: {what[:80]} (line {getattr(node, 'lineno', 1)}) is not allowed. {_ADVICE}.")


def _forbidden(node: ast.AST, bound: set[str]) -> str | None:
    match node:
        case ast.Import(names):
            return next((f"import {alias.name}" for alias in names if alias.name not in _MODULES), None)
        case ast.ImportFrom(module, names, level):
            refused = (alias.name for alias in names if level or module not in _MODULES or not _is_allowed(alias.name))
            return next((f"{module}.{name}" for name in refused), None)
        case ast.Attribute(_, name, context):
            if not isinstance(context, ast.Load):
                return f"changing {ast.unparse(node)}"
            return None if _is_allowed(name) else ast.unparse(node)[-80:]
        case ast.Name(name) if name.startswith("__") or (hasattr(builtins, name) and name not in {*BUILTINS, *bound}):
            return name
        case ast.ClassDef() | ast.AsyncFunctionDef() | ast.JoinedStr() | ast.Match():
            return {ast.JoinedStr: "an f-string", ast.ClassDef: "a class"}.get(type(node), "this statement")
    return None
