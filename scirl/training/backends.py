"""The environment variables that select a device and a rollout engine, in every process that imports verl."""

import os

from omegaconf import DictConfig

from scirl.machine import usable_cores


def backend_variables(config: DictConfig) -> dict[str, str]:
    variables = {"HF_HUB_DISABLE_TELEMETRY": "1", "RAY_USAGE_STATS_ENABLED": "0"}
    if config.trainer.device == "cpu":
        modules = ["scirl.verl.cpu.plugin", os.environ.get("VERL_USE_EXTERNAL_MODULES")]
        variables |= {
            "VERL_PLATFORM": "cpu",
            "VERL_USE_EXTERNAL_MODULES": ",".join(filter(None, modules)),
            "OMP_NUM_THREADS": str(max(1, min(usable_cores(), 16) // config.trainer.n_gpus_per_node)),
            "OMP_WAIT_POLICY": "PASSIVE",  # spinning threads make a step several times slower on a busy machine
            "TOKENIZERS_PARALLELISM": "false",
            "TQ_NUM_THREADS": "1",  # TransferQueue's default of 8 logs a warning on every transfer
        }
    return variables
