"""verl's own SGLang server, replica and adapter, with what a CPU changes."""

import os
import pickle
import tempfile

from scirl.verl.cpu import sglang_engine

# isort: split
from sglang.srt.entrypoints import engine
from sglang.srt.utils import MultiprocessingSerializer
from verl.workers.rollout.sglang_rollout.sglang_rollout import ServerAdapter as ServerAdapter

from scirl.verl.sglang_server import Replica, Server

# Weights travel by value: SGLang's reducer assumes that a tensor has a CUDA handle.
MultiprocessingSerializer.serialize = staticmethod(pickle.dumps)


class CpuServer(Server):
    async def launch_server(self, master_address: str | None = None, master_port: int | None = None) -> None:
        options = self.config.engine_kwargs
        options["sglang"] = {**sglang_engine.OPTIONS, "enable_memory_saver": False, **(options.get("sglang") or {})}
        sglang_engine.keep_to_loopback(tempfile.mkdtemp(prefix="sglang-", dir=os.environ.get("RAY_TMPDIR")))
        engine.run_scheduler_process = sglang_engine.run_scheduler
        engine.run_detokenizer_process = sglang_engine.run_detokenizer
        await super().launch_server(master_address, master_port)


class CpuReplica(Replica):
    server_type = CpuServer
