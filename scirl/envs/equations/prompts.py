"""Everything that the model reads before its first turn."""

from scirl.agent import Message
from scirl.envs.equations.problem import EquationProblem, Variable

SYSTEM = """\
Find the law behind a table of measurements. Study the data and test equations with the tools.
Finish with a reply that calls no tool and gives your best equation in a python code block.
It is judged on rows you have not seen, some outside the measured range."""

ANALYZER = "Runs a Python script, with numpy and scipy, and returns what it prints."
ANALYZER_CODE = "The script. Its stdin holds the rows as JSON: [[target, input, ...], ...]."
EVALUATOR = "Fits an equation's params to the rows, and returns their values and the error (NMSE)."
EVALUATOR_EQUATION = "Source that defines equation(). Inputs are numpy arrays, np is imported, params has 10 entries."


def opening_messages(problem: EquationProblem) -> list[Message]:
    lines = [
        f"Target: {_describe(problem.target)}",
        *(f"Input: {_describe(variable)}" for variable in problem.inputs),
        f"Write it as: def equation({', '.join(problem.input_names)}, params)",
    ]
    return [{"role": "system", "content": SYSTEM}, {"role": "user", "content": "\n".join(lines)}]


def _describe(variable: Variable) -> str:
    return f"{variable.name}, {variable.description}" if variable.description else variable.name
