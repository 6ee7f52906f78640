"""An answer must be a formula and not a store of data. This reads its source, and runs none of it."""

import ast
import functools
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, field

from scirl.envs.equations.formula import caps, signature, vocabulary
from scirl.envs.equations.formula.errors import EquationError
from scirl.envs.equations.formula.pruning import pruned

MAX_CHARACTERS = 20_000

__all__ = ["EquationError", "Formula", "checked_formula"]


@dataclass(frozen=True)
class Formula:
    """`source` is what runs: it has no comments, messages or unused code, so none of them can hold data."""

    source: str
    size: int = 0
    lines: Mapping[int, int] = field(default_factory=dict)
    """From its lines to those of the answer as written."""


@functools.lru_cache(maxsize=256)
def checked_formula(source: str, inputs: tuple[str, ...] = ()) -> Formula:
    if len(source) > MAX_CHARACTERS:
        raise EquationError(f"refused: the source has {len(source):,} characters, and may have {MAX_CHARACTERS:,}.")
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = pruned(ast.parse(source))
            caps.check(tree)
            vocabulary.check(tree)
            signature.mend(tree, inputs)
            text = ast.unparse(tree)
            statements = (_statements(each) for each in (ast.parse(text), tree))
    except SyntaxError as error:
        raise EquationError(f"SyntaxError: {error.msg} (line {error.lineno})") from None
    except ValueError as error:
        raise EquationError(f"SyntaxError: {error}") from None
    except (RecursionError, MemoryError):
        raise EquationError("refused: the source is nested too deeply to be a formula.") from None
    return Formula(text, caps.size(tree), {new.lineno: old.lineno for new, old in zip(*statements, strict=False)})


def _statements(tree: ast.AST) -> list[ast.stmt]:
    return [node for node in ast.walk(tree) if isinstance(node, ast.stmt)]
