"""What an untrained model might write. Policies remove NaN and broken Unicode, so there is none here."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from scirl.agent import Tool, ToolCall, Turn

TEXTS = (
    "",
    "nan",
    "-1e999",
    "\x00\x1b[2J \u202e \U0001f9ea {0} %s \\",
    "```python\ndef (:\n<a><b>",
    "[(" * 3000,
    "9" * 5000,
    "raise SystemExit",
    '{"": [null]}',
)
_NUMBERS = (0, -1, 10**400, True)
_VALUES: dict[str, Sequence[Any]] = {
    "string": TEXTS,
    "integer": _NUMBERS,
    "number": (*_NUMBERS, 1e308, -1e308, 5e-324),
    "boolean": (True, False),
    "array": ([], [None], [[{}]], ["", 10**400]),
    "object": ({}, {"": None}, {"x": [{}]}),
}
_ANY = [value for values in _VALUES.values() for value in values]
_CODE_BLOCK = re.compile(r"```[^\n`]*\n(.*?)\n```", re.DOTALL)


def garbage_calls(tool: Tool, examples: Sequence[Turn]) -> Iterator[Turn]:
    """Each spoils one argument of a sound call, and keeps its type: the loop turns any other away."""
    calls = (call for turn in examples for call in turn.tool_calls if call.name == tool.name)
    required = {name: _values(schema)[0] for name, schema in tool.parameters.items() if name not in tool.optional}
    sound = next((dict(call.arguments) for call in calls), required)
    spoilt = [{name: value} for name, schema in tool.parameters.items() for value in _values(schema)]
    for changes in [*spoilt, {"no_such_argument": 1}]:
        yield Turn(tool_calls=[ToolCall(tool.name, sound | changes)])


def garbage_blocks(example: Turn) -> Iterator[Turn]:
    """The turn with garbage in each code block in turn, for protocols whose actions are written in the reply."""
    for block in _CODE_BLOCK.finditer(example.text):
        for text in TEXTS:
            yield Turn(example.text[: block.start(1)] + text + example.text[block.end(1) :])


def _values(schema: Mapping[str, Any]) -> Sequence[Any]:
    return _VALUES.get(str(schema.get("type")), _ANY)
