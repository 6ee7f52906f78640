"""GLM-4.5: `<tool_call>NAME<arg_key>KEY</arg_key><arg_value>raw text</arg_value></tool_call>`."""

import re
from collections.abc import Sequence

from scirl.agent.policy import ToolCall, ToolSchema, Turn
from scirl.agent.tool_calls.common import end_of_block, make_call, malformed, scan, typed_arguments

_OPENER = re.compile("<tool_call>")
_NAME = re.compile(r"<tool_call>\s*([^<\s]+)")
_KEY = re.compile(r"\s*<arg_key>([^<]*)</arg_key>\s*<arg_value>")
_VALUE_END = re.compile(r"</arg_value>|\n<tool_call>")
_FOOTER = re.compile(r"\s*</tool_call>")


def parse(reply: str, tools: Sequence[ToolSchema]) -> Turn:
    return scan(reply, _OPENER, lambda text, start: _read_call(text, start, tools))


def _read_call(text: str, start: int, tools: Sequence[ToolSchema]) -> tuple[ToolCall, int]:
    header = _NAME.match(text, start)
    if header is None:
        return malformed(None, "<tool_call> must be followed by the tool's name."), end_of_block(text, start)
    name, position, raw = header[1], header.end(), {}
    while key := _KEY.match(text, position):
        end = _VALUE_END.search(text, key.end())
        if end is None or end[0] != "</arg_value>":
            error = f"the value of {key[1]} has no closing </arg_value>."
            return malformed(name, error), end.start() if end else len(text)
        raw[key[1].strip()] = text[key.end() : end.start()]
        position = end.end()
    footer = _FOOTER.match(text, position)
    if footer is None:
        error = "expected <arg_key>NAME</arg_key><arg_value>VALUE</arg_value> or </tool_call>."
        return malformed(name, error), end_of_block(text, position - 1)
    return make_call(name, typed_arguments(name, raw, tools)), footer.end()
