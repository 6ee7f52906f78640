"""Tools for a model whose chat template has none: the conversation is rewritten into plain messages.

Calls take Qwen3-Coder's form, in which code needs no escaping.
"""

from collections.abc import Sequence

from scirl.agent.policy import Message, ToolSchema
from scirl.agent.tool_calls import qwen3_coder


def as_plain_messages(messages: Sequence[Message], tools: Sequence[ToolSchema]) -> list[Message]:
    plain: list[Message] = []
    for previous, message in zip([{}, *messages], messages, strict=False):
        if message["role"] == "tool":
            result = f"<tool_response>\n{message['content']}\n</tool_response>"
            if previous.get("role") == "tool":
                plain[-1]["content"] += f"\n{result}"
            else:
                plain.append({"role": "user", "content": result})
        else:
            calls = [qwen3_coder.write(**call["function"]) for call in message.get("tool_calls", ())]
            plain.append({"role": message["role"], "content": "\n".join(filter(None, [message["content"], *calls]))})
    if tools:
        system = plain.pop(0)["content"] + "\n\n" if plain[0]["role"] == "system" else ""
        plain.insert(0, {"role": "system", "content": system + _describe(tools)})
    return plain


def _describe(tools: Sequence[ToolSchema]) -> str:
    lines = ["Tools:"]
    for function in (tool["function"] for tool in tools):
        properties = function["parameters"]["properties"]
        lines.append(f"{function['name']}: {function['description']}")
        lines += [f"- {name} ({spec.get('type')}): {spec.get('description', '')}" for name, spec in properties.items()]
    return "\n".join([*lines, "Call one like this:", qwen3_coder.write("TOOL", {"ARGUMENT": "VALUE"})])
