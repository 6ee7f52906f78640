"""Hermes, as Qwen3 uses it: `<tool_call>{"name": ..., "arguments": {...}}</tool_call>`."""

import re
from collections.abc import Sequence

from scirl.agent.policy import ToolCall, ToolSchema, Turn
from scirl.agent.tool_calls.common import end_of_block, make_call, malformed, read_json, scan

_OPENER = re.compile("<tool_call>")
_NAME = re.compile(r'"name"\s*:\s*"([^"]*)"')
_FOOTER = re.compile(r"\s*(?:</tool_call>|(?=<tool_call>)|\Z)")


def parse(reply: str, tools: Sequence[ToolSchema]) -> Turn:
    return scan(reply, _OPENER, _read_call)


def _read_call(text: str, start: int) -> tuple[ToolCall, int]:
    try:
        body, end = read_json(text, start + len(_OPENER.pattern))
        footer = _FOOTER.match(text, end)
        if not isinstance(body, dict) or footer is None:
            raise ValueError('<tool_call> must hold one JSON object with "name" and "arguments".')
        arguments = body.get("arguments", {})
        if isinstance(arguments, str):
            arguments, _ = read_json(arguments)
    except ValueError as error:
        end = end_of_block(text, start)
        name = _NAME.search(text, start, end)
        return malformed(name and name[1], str(error)), end
    return make_call(body.get("name"), arguments), footer.end()
