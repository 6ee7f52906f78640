"""gpt-oss: a reply is a run of messages, and one addressed `to=functions.NAME` is a call with a JSON body."""

import re
from collections.abc import Sequence

from scirl.agent.policy import ToolCall, ToolSchema, Turn
from scirl.agent.tool_calls.common import make_call, malformed, read_json

_BOUNDARY = re.compile(r"<\|(?:start|end|call|return)\|>")
# The template puts the recipient before the channel; the model also puts it after.
_RECIPIENT = re.compile(r"(?:^|\s)to=(?:functions\.)?([^\s<]*)")
_CHANNEL = re.compile(r"<\|channel\|>(\w*)")


def parse(reply: str, tools: Sequence[ToolSchema]) -> Turn:
    prose, reasoning, calls = [], [], []
    for message in _BOUNDARY.split(reply):
        header, has_body, body = message.partition("<|message|>")
        channel, recipient = _CHANNEL.search(header), _RECIPIENT.search(header)
        if recipient and (has_body or channel or "to=functions." in header):
            calls.append(_read_call(recipient[1], body))
            if calls[-1].error:
                prose.append(body)
        elif channel and channel[1] == "analysis":
            reasoning.append(body)
        else:
            prose.append(body if has_body or channel else header.removeprefix("assistant"))
    return Turn(_joined(prose), tuple(calls), reasoning=_joined(reasoning))


def _read_call(name: str, body: str) -> ToolCall:
    try:
        arguments, end = read_json(body)
        if body[end:].strip():
            raise ValueError("text follows its JSON object.")
        if isinstance(arguments, str):
            arguments, _ = read_json(arguments)
    except ValueError as error:
        return malformed(name, str(error))
    return make_call(name, arguments)


def _joined(parts: list[str]) -> str:
    return "\n".join(part.strip() for part in parts if part.strip())
