"""verl's SGLang server and replica, made to return routed experts."""

from typing import Any

import ray
from verl.workers.rollout.sglang_rollout.async_sglang_server import SGLangHttpServer, SGLangReplica

from scirl.verl import patches


class Server(SGLangHttpServer):
    async def launch_server(self, master_address: str | None = None, master_port: int | None = None) -> None:
        await super().launch_server(master_address, master_port)
        if self.config.enable_rollout_routing_replay:
            patches.decode_routed_experts(self)


class Replica(SGLangReplica):
    server_type = Server

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.server_class = ray.remote(self.server_type)
