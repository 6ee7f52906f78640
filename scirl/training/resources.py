"""Whether this machine can hold a run. Short of CPUs, Ray waits for ever; short of memory, it is killed midway."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from omegaconf import DictConfig

from scirl.errors import ScirlError
from scirl.machine import usable_cores, usable_memory
from scirl.training.settings import Settings

_GIB = 2**30
# Measured on the shipped recipes: Ray's daemons with this command, and each process that imports verl.
_FIXED_BYTES = 0.6 * _GIB
_PROCESS_BYTES = 0.42 * _GIB


def reserved_cpus(config: DictConfig) -> int:
    """verl reserves 3 per training rank, 1 for TransferQueue's controller and 1 per storage unit.

    One more must be free for Ray to place the actors that reserve none.
    """
    storage_units = config.transfer_queue.backend.SimpleStorage.num_data_storage_units
    return 3 * config.trainer.n_gpus_per_node + 1 + storage_units + 1


def ray_cpus(config: DictConfig) -> int:
    """The CPUs to start a local Ray with. They are tokens, so the CPU backend simply declares enough of them."""
    needed, given = reserved_cpus(config), config.ray_kwargs.ray_init.num_cpus
    if given is None and config.trainer.device == "cpu":
        return needed
    available = usable_cores() if given is None else given
    if not isinstance(available, int) or available < needed:
        raise ScirlError(
            f"verl reserves {needed} CPUs and Ray would have {available}, so the run would never start. "
            f"Set ray_kwargs.ray_init.num_cpus={needed} (it may exceed the real cores), "
            "or lower transfer_queue.backend.SimpleStorage.num_data_storage_units."
        )
    return available


def check_logical_gpus(config: DictConfig) -> None:
    given, ranks = config.ray_kwargs.ray_init.get("num_gpus"), config.trainer.n_gpus_per_node
    if given is not None and given < ranks:
        raise ScirlError(f"Each training rank takes one of Ray's GPUs. Set ray_kwargs.ray_init.num_gpus={ranks}.")


def check_memory(config: DictConfig, settings: Settings, model_folder: Path | None) -> None:
    """For the CPU backend. `model_folder` is None for a new model."""
    if model_folder:
        shape = json.loads((model_folder / "config.json").read_text())
    else:
        shape = {**settings.new_model.config, "vocab_size": settings.new_model.vocab_size}
    needed, available = estimate_memory(config, shape.get("text_config", shape)), usable_memory()
    if needed > available:
        raise ScirlError(
            f"This run needs about {needed / _GIB:.1f} GiB of memory and {available / _GIB:.1f} GiB is available. "
            "Free some, or use a smaller model, fewer ranks or a lower "
            "actor_rollout_ref.actor.ppo_max_token_len_per_gpu. check_memory=false skips this check."
        )


def estimate_memory(config: DictConfig, shape: Mapping[str, Any]) -> int:
    """Peak bytes of a float32 run, from a Llama-style model config. Sizes that it lacks count as 0."""
    actor, rollout = config.actor_rollout_ref.actor, config.actor_rollout_ref.rollout
    hidden, layers, vocabulary = (shape.get(key, 0) for key in ("hidden_size", "num_hidden_layers", "vocab_size"))
    heads = shape.get("num_attention_heads", 1)
    head_size = shape.get("head_dim") or hidden // heads
    key_size = head_size * (shape.get("num_key_value_heads") or heads)
    experts = shape.get("num_experts") or shape.get("num_local_experts")
    width = shape.get("moe_intermediate_size", 0) if experts else shape.get("intermediate_size", 0)
    parameters = vocabulary * hidden * (1 if shape.get("tie_word_embeddings") else 2)
    parameters += layers * hidden * (2 * heads * head_size + 2 * key_size + 3 * width * (experts or 1))

    ranks = config.trainer.n_gpus_per_node
    # Weights, gradients, Adam's two moments, FSDP's gathered copy and the rollout server's; then the reference.
    copies = 5 + ranks + bool(actor.use_kl_loss or config.algorithm.use_kl_in_reward)
    kept_layers = 1 if config.actor_rollout_ref.model.enable_gradient_checkpointing else layers
    per_token = kept_layers * (16 * hidden + 4 * width * shape.get("num_experts_per_tok", 1)) + 4 * vocabulary
    sequences = min(config.data.train_batch_size * rollout.n, rollout.max_num_seqs)
    cache = sequences * (rollout.prompt_length + rollout.response_length) * layers * 2 * key_size
    floats = copies * parameters + ranks * actor.ppo_max_token_len_per_gpu * per_token + cache

    # The driver, task runner, rollout server, load balancer and TransferQueue's controller, then the countable ones.
    processes = 5 + ranks + rollout.agent.num_workers + config.reward.num_workers
    processes += config.transfer_queue.backend.SimpleStorage.num_data_storage_units
    return int(_FIXED_BYTES + processes * _PROCESS_BYTES + 4 * floats)
