"""Every place where scirl reaches into verl's internals. tests/test_verl_patches.py fails when one of them moves.

Two are overrides of private methods, and live with their classes:
- `sampler.EpisodeSampler._wait_for_next_poll`: verl waits for rollouts with no deadline and offers no hook.
- `cpu.engine.CpuFSDPEngine._build_fsdp_module`: verl keeps a reference model in pinned memory, which needs a GPU.
"""

import functools
from typing import Any

import torch
import torch.distributed


def accept_duplicate_backend() -> None:
    """verl asks for "cpu:gloo,<device>:<backend>", and torch rejects the resulting "cpu:gloo,cpu:gloo"."""
    original = torch.distributed.init_process_group

    @functools.wraps(original)
    def init_process_group(backend: str | None = None, *args: Any, **kwargs: Any) -> None:
        original("gloo" if backend == "cpu:gloo,cpu:gloo" else backend, *args, **kwargs)

    torch.distributed.init_process_group = init_process_group


def vectorise_log_probs() -> None:
    """Without flash-attn verl loops in Python over every token, which is about half of a small model's update."""
    from verl.utils import torch_functional

    torch_functional.logprobs_from_logits_v2 = log_probs_of_labels


def log_probs_of_labels(logits: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
    return logits.log_softmax(-1).gather(-1, labels.unsqueeze(-1)).squeeze(-1)


def register_rollout_adapter(name: str, class_path: str) -> None:
    """Rollout servers have a public registry, but their adapters in the training workers do not."""
    from verl.workers.rollout.base import _ROLLOUT_REGISTRY

    _ROLLOUT_REGISTRY[name, "async"] = class_path
