"""Takes out of an expression the guards that never act, such as `+ 1e-12` or `maximum(x, 1e-9)`."""

import ast
from collections.abc import Sequence

import numpy as np

from scirl.envs.equations.laws import evaluate_law

_TINY = 1e-6


def unguarded(text: str, names: Sequence[str], inputs: np.ndarray) -> str:
    """`text` is a traced expression."""

    def values(node: ast.expr) -> np.ndarray:
        return evaluate_law(ast.unparse(node), names, inputs)

    class Unguard(ast.NodeTransformer):
        def visit(self, node: ast.AST) -> ast.AST:
            node = self.generic_visit(node)
            match node:
                case ast.Call(ast.Name("maximum" | "minimum" | "absolute" | "where"), arguments):
                    parts = arguments[-2:]
                case ast.BinOp(left, ast.Add(), ast.Constant()) | ast.BinOp(ast.Constant(), ast.Add(), left):
                    parts = [left]
                case _:
                    return node
            whole = values(node)
            return next((part for part in parts if np.allclose(values(part), whole, rtol=_TINY, atol=0)), node)

    return ast.unparse(Unguard().visit(ast.parse(text, mode="eval").body))
