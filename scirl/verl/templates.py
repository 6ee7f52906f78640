"""The chat template that a config asks for."""

from typing import Any

from omegaconf import DictConfig

from scirl.agent.chat_template import ChatTemplate


def chat_template(config: DictConfig, tokenizer: Any) -> ChatTemplate:
    model, rollout = config.actor_rollout_ref.model, config.actor_rollout_ref.rollout
    if model.custom_chat_template:
        tokenizer.chat_template = model.custom_chat_template
    return ChatTemplate(tokenizer, rollout.multi_turn.format, dict(config.data.apply_chat_template_kwargs))
