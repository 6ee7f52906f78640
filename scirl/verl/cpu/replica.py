"""The two adapters through which verl starts the CPU server and sends it weights."""

import os
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy
from verl.workers.rollout.base import BaseRollout
from verl.workers.rollout.replica import RolloutReplica
from verl.workers.rollout.utils import ensure_async_iterator

from scirl.verl.cpu.server import CpuServer

_BUCKET_BYTES = 64 << 20


def _server_name(replica_rank: int) -> str:
    return f"hf_cpu_server_{replica_rank}"


class CpuReplica(RolloutReplica):
    """Starts one server, on the node of the replica's first worker."""

    async def launch_servers(self) -> None:
        node = await self.workers[0].__ray_call__.remote(lambda _: ray.get_runtime_context().get_node_id())
        name = _server_name(self.replica_rank)
        server = (
            ray.remote(CpuServer)
            .options(name=name, num_cpus=0, scheduling_strategy=NodeAffinitySchedulingStrategy(node, soft=False))
            .remote(self.config, self.model_config, self.replica_rank)
        )
        await server.__ray_ready__.remote()
        self.servers, self._server_handle, self._server_address = [server], server, name


class CpuServerAdapter(BaseRollout):
    """Lives in each training worker. The first rank of a replica pushes the weights to its server."""

    def __init__(self, config: Any, model_config: Any, device_mesh: Any, replica_rank: int | None = None) -> None:
        super().__init__(config, model_config, device_mesh)
        sizes = self.config
        ranks = sizes.tensor_model_parallel_size * sizes.data_parallel_size * sizes.pipeline_model_parallel_size
        rank = int(os.environ["RANK"])
        self.replica_rank = rank // ranks if replica_rank is None else replica_rank
        self.is_leader_rank = rank % ranks == 0

    async def update_weights(self, weights: Any, global_steps: int | None = None, **kwargs: Any) -> None:
        server = ray.get_actor(_server_name(self.replica_rank))
        bucket, size = [], 0
        # Every rank must iterate: each item is an all-gather.
        async for name, tensor in ensure_async_iterator(weights):
            if self.is_leader_rank:
                bucket.append((name, tensor.detach().clone()))
                size += tensor.nbytes
                if size >= _BUCKET_BYTES:
                    await server.load_weights.remote(bucket, global_steps)
                    bucket, size = [], 0
        if self.is_leader_rank:
            await server.load_weights.remote(bucket, global_steps)

    async def resume(self, tags: list[str]) -> None:
        pass

    async def release(self) -> None:
        pass
