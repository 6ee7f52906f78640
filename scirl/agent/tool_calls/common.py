"""What the formats share: reasoning blocks, argument types and the handling of malformed calls."""

import ast
import json
import math
import re
from collections.abc import Callable, Sequence
from typing import Any

from scirl.agent.policy import ToolCall, ToolSchema, Turn

_TRAILING_STOP = re.compile(r"<\|(?:im_end|endoftext|observation|user)\|>\s*$")
_NAME = re.compile(r"[\w.-]{1,64}")
_MAX_NESTING = 32

CallReader = Callable[[str, int], tuple[ToolCall, int]]
"""Given the text and where a call starts, returns the call and where it ends, which is always further on."""


def scan(reply: str, opener: re.Pattern[str], read_call: CallReader) -> Turn:
    """Split a reply into reasoning, prose and calls. The text of a malformed call stays in the prose."""
    reasoning, text = _split_reasoning(_TRAILING_STOP.sub("", reply))
    prose, calls, position = [], [], 0
    while found := opener.search(text, position):
        call, end = read_call(text, found.start())
        calls.append(call)
        prose.append(text[position : end if call.error else found.start()])
        position = end
    return Turn("".join([*prose, text[position:]]).strip(), tuple(calls), reasoning=reasoning)


def _split_reasoning(text: str) -> tuple[str, str]:
    opened = text.lstrip().startswith("<think>")
    reasoning, closed, rest = text.partition("</think>")
    # Some templates open the block in the prompt, so a closing tag alone counts, unless it is inside a call.
    if opened or (closed and "<tool_call>" not in reasoning and "<function=" not in reasoning):
        return reasoning.strip().removeprefix("<think>").strip(), rest
    return "", text


def end_of_block(text: str, start: int) -> int:
    """Where a `<tool_call>` block ends: after its closing tag, or else where the next one or the text's end is."""
    found = re.compile(r"</tool_call>|(?=<tool_call>)").search(text, start + 1)
    return found.end() if found else len(text)


def make_call(name: Any, arguments: Any) -> ToolCall:
    if not isinstance(name, str) or not _NAME.fullmatch(name):
        return malformed(name, "the tool's name is missing or garbled.")
    if not isinstance(arguments, dict):
        return malformed(name, "the arguments must be a JSON object.")
    try:
        return ToolCall(name, _storable(arguments, 0))
    except ValueError as error:
        return malformed(name, str(error))


def malformed(name: Any, error: str) -> ToolCall:
    return ToolCall(name if isinstance(name, str) and _NAME.fullmatch(name) else "unknown", error=error)


def _storable(value: Any, depth: int) -> Any:
    """JSON escapes can spell values that no tokenizer or episode file takes; the model must not lose us an episode."""
    if depth > _MAX_NESTING:
        raise ValueError("the arguments are nested too deeply.")
    if isinstance(value, str):
        return value.encode(errors="replace").decode()
    if isinstance(value, float) and not math.isfinite(value):
        raise ValueError("the arguments hold a number that is not finite.")
    if isinstance(value, list):
        return [_storable(item, depth + 1) for item in value]
    if isinstance(value, dict):
        return {_storable(key, depth): _storable(item, depth + 1) for key, item in value.items()}
    return value


def read_json(text: str, start: int = 0) -> tuple[Any, int]:
    """The JSON value at `start` and its end. Raw newlines in strings are accepted, since code is full of them."""
    start += len(text[start:]) - len(text[start:].lstrip())
    try:
        return json.JSONDecoder(strict=False).raw_decode(text, start)
    except json.JSONDecodeError as error:
        raise ValueError(f"its JSON is invalid ({error.msg}).") from None
    except (RecursionError, ValueError):
        raise ValueError("its JSON is nested too deeply or holds too long a number.") from None


def typed_arguments(name: str, raw: dict[str, str], tools: Sequence[ToolSchema]) -> dict[str, Any]:
    """Formats that write values as raw text leave their types to the tool's schema."""
    function: dict[str, Any] = next((tool["function"] for tool in tools if tool["function"]["name"] == name), {})
    properties = function.get("parameters", {}).get("properties", {})
    return {key: _typed(value, properties.get(key, {}).get("type", "string")) for key, value in raw.items()}


def _typed(text: str, json_type: str) -> Any:
    if json_type == "string":
        return text
    # Qwen3-Coder's template prints lists and booleans as Python does, so the model writes them that way too.
    for read in (json.loads, lambda python: json.loads(json.dumps(ast.literal_eval(python)))):
        try:
            return read(text.strip())
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            continue
    return text
