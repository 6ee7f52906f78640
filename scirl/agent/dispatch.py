"""What is checked before a tool runs, and what is done to its output afterwards."""

import re
from collections.abc import Mapping
from typing import Any

from scirl.agent.environment import Tool
from scirl.agent.policy import ToolCall

_JSON_TYPES: dict[str, type | tuple[type, ...]] = {
    "string": str,
    "integer": int,
    "number": (int, float),
    "boolean": bool,
    "array": list,
    "object": dict,
}
_CONTROL_MARKUP = re.compile(r"<(?=\|\w+\|>|/?tool_response>)")


def fault_in(call: ToolCall, tools: Mapping[str, Tool]) -> str | None:
    """What to tell the model if this call cannot run."""
    if call.error:
        return call.error
    tool = tools.get(call.name)
    if tool is None:
        return f"there is no tool named {call.name!r}. The tools are: {', '.join(tools)}."
    arguments = given_arguments(call, tool)
    for name, schema in tool.parameters.items():
        if name not in arguments:
            if name not in tool.optional:
                return f"{tool.name} needs the argument {name!r}."
        elif not isinstance(arguments[name], _JSON_TYPES.get(str(schema.get("type")), object)):
            return f"the argument {name!r} of {tool.name} must be of type {schema['type']}."
    return None


def given_arguments(call: ToolCall, tool: Tool) -> dict[str, Any]:
    """Models often write null for an optional argument that they mean to leave out."""
    return {name: value for name, value in call.arguments.items() if value is not None or name not in tool.optional}


def as_observation(output: str, max_characters: int) -> str:
    """Cut the middle out of long output, and break up markup with which code could forge a turn."""
    text = _CONTROL_MARKUP.sub("< ", output.encode(errors="replace").decode())
    if len(text) <= max_characters:
        return text
    marker = f"\n[cut: {len(text)} characters in all]\n"
    kept = max(max_characters - len(marker), 0)
    return (text[: kept - kept // 2] + marker + text[len(text) - kept // 2 :])[:max_characters]
