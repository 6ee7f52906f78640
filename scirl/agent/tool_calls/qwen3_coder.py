"""Qwen3-Coder: `<tool_call><function=NAME><parameter=KEY>raw text</parameter></function></tool_call>`."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from scirl.agent.policy import ToolCall, ToolSchema, Turn
from scirl.agent.tool_calls.common import end_of_block, make_call, malformed, scan, typed_arguments

_HEADER = re.compile(r"(?:<tool_call>\s*)?<function=([^<>\n]*)>")
_PARAMETER = re.compile(r"\s*<parameter=([^<>\n]*)>")
_VALUE_END = re.compile(r"</parameter>|\n<tool_call>\s*<function=")
_FOOTER = re.compile(r"\s*(?:</function>(?:\s*</tool_call>)?|</tool_call>)")


def parse(reply: str, tools: Sequence[ToolSchema]) -> Turn:
    # After prose the model often leaves out <tool_call>, so the header of a known tool opens a call as well.
    bare_headers = [f"<function={re.escape(tool['function']['name'])}>" for tool in tools]
    opener = re.compile("|".join(["<tool_call>", *bare_headers]))
    return scan(reply, opener, lambda text, start: _read_call(text, start, tools))


def write(name: str, arguments: Mapping[str, Any]) -> str:
    parameters = "".join(f"<parameter={key}>\n{value}\n</parameter>\n" for key, value in arguments.items())
    return f"<tool_call>\n<function={name}>\n{parameters}</function>\n</tool_call>"


def _read_call(text: str, start: int, tools: Sequence[ToolSchema]) -> tuple[ToolCall, int]:
    header = _HEADER.match(text, start)
    if header is None:
        return malformed(None, "<tool_call> must be followed by <function=NAME>."), end_of_block(text, start)
    name, position, raw = header[1].strip(), header.end(), {}
    while parameter := _PARAMETER.match(text, position):
        end = _VALUE_END.search(text, parameter.end())
        if end is None or end[0] != "</parameter>":
            error = f"<parameter={parameter[1]}> has no closing </parameter>."
            return malformed(name, error), end.start() if end else len(text)
        raw[parameter[1].strip()] = text[parameter.end() : end.start()].removeprefix("\n").removesuffix("\n")
        position = end.end()
    footer = _FOOTER.match(text, position)
    if footer is None:
        error = "expected <parameter=NAME> or </function>."
        return malformed(name, error), end_of_block(text, position - 1)
    return make_call(name, typed_arguments(name, raw, tools)), footer.end()
