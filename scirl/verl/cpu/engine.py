"""verl's own FSDP2 engine, registered for the CPU."""

from dataclasses import replace
from typing import Any

from verl.workers.engine import EngineRegistry, FSDPEngineWithLMHead


@EngineRegistry.register(model_type="language_model", backend="fsdp2", device="cpu")
class CpuFSDPEngine(FSDPEngineWithLMHead):
    engine_config: Any

    def _build_fsdp_module(self, module: Any) -> Any:
        """Keeps a forward-only model out of pinned memory. See patches.py."""
        config = self.engine_config
        self.engine_config = replace(config, forward_only=False, offload_policy=False)
        try:
            return super()._build_fsdp_module(module)
        finally:
            self.engine_config = config
