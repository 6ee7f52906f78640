"""Turns an answer's source into its function."""

import builtins
import math

import numpy as np

from .model import Equation

FILE_NAME = "equation.py"
BUILTINS = """
    abs all any bool complex dict divmod enumerate filter float int isinstance iter len list map max min next pow
    range reversed round slice sorted sum tuple zip Exception ArithmeticError FloatingPointError OverflowError
    ZeroDivisionError IndexError TypeError ValueError RuntimeWarning
    hasattr RuntimeError NameError KeyError Warning UserWarning
""".split()
"""All that a formula gets. Its imports were checked before it was sent."""


def load_equation(formula_only: bool) -> Equation:
    namespace = {"np": np, "numpy": np, "math": math, "__name__": "equation"}
    if formula_only:
        namespace["__builtins__"] = {name: getattr(builtins, name) for name in (*BUILTINS, "__import__")}
    with open(FILE_NAME, "rb") as source:
        code = compile(source.read(), FILE_NAME, "exec")
    try:
        exec(code, namespace)
    except NameError:
        if "equation" not in namespace:  # after the definition it is an example of use, on data that is not there
            raise
    equation = namespace.get("equation")
    if not callable(equation):
        raise NameError("the source defines no function named equation")
    return equation
