"""Reads tool calls out of a model's text, alike in training and evaluation.

verl's parsers are not used: the base install has no verl, and they drop a malformed call without telling the model.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from scirl.agent.policy import ToolSchema, Turn
from scirl.agent.tool_calls import glm, gpt_oss, hermes, qwen3_coder


@dataclass(frozen=True)
class CallFormat:
    name: str
    """As in verl's `rollout.multi_turn.format`."""
    template_marker: str
    stop_tokens: tuple[str, ...]
    parse: Callable[[str, Sequence[ToolSchema]], Turn]
    """Takes one reply, with or without its stop token. Never raises."""


# Hermes comes last: its marker is in the other templates too.
FORMATS = {
    call_format.name: call_format
    for call_format in (
        CallFormat("qwen3_coder", "<function=", ("<|im_end|>", "<|endoftext|>"), qwen3_coder.parse),
        CallFormat("glm", "<arg_key>", ("<|observation|>", "<|user|>", "<|endoftext|>"), glm.parse),
        CallFormat("gpt-oss", "<|channel|>", ("<|call|>", "<|return|>"), gpt_oss.parse),
        CallFormat("hermes", "<tool_call>", ("<|im_end|>", "<|endoftext|>"), hermes.parse),
    )
}


def format_of(chat_template: str) -> CallFormat | None:
    """The format that this template writes calls in, or None if it has no tools that we can read."""
    return next((found for found in FORMATS.values() if found.template_marker in chat_template), None)
