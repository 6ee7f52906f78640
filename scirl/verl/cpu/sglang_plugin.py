"""Registers SGLang for the CPU. verl imports this through VERL_USE_EXTERNAL_MODULES, after the backend."""

import scirl.verl.cpu.sglang_shims  # noqa: F401
from scirl.verl import patches

patches.register_rollout_adapter("sglang", "scirl.verl.cpu.sglang_replica.ServerAdapter")
patches.replace_replica("sglang", "scirl.verl.cpu.sglang_replica.CpuReplica")
