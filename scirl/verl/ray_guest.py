"""On a running Ray cluster: waits for the nodes that a run needs, and keeps a sandbox on each while it lives."""

import json
import os
import sys
import time
from contextlib import AsyncExitStack
from pathlib import Path
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from scirl.errors import ScirlError
from scirl.files import write_text
from scirl.sandbox.client import TOKEN_VARIABLE
from scirl.sandbox.server import embedded_server

_Node = dict[str, Any]


class NodeSandbox:
    def __init__(self) -> None:
        self._stack = AsyncExitStack()

    async def start(self, host: str, token: str, options: dict[str, Any]) -> str:
        return (await self._stack.enter_async_context(embedded_server(host=host, token=token, **options))).url


def serve(
    ready: Path, address: str, nodes: int, gpus: int, cpus: int, seconds: float, sandbox: dict[str, Any] | None
) -> None:
    ray.init(address=address, log_to_driver=False)
    chosen = _wait_for(nodes, gpus, seconds)
    needed, total = cpus + 3 * gpus * (nodes - 1), ray.cluster_resources().get("CPU", 0)
    if total < needed:
        raise ScirlError(
            f"verl reserves {needed} CPUs and the cluster has {total:g}, so the run would never start. "
            "Start Ray with a higher --num-cpus (it may exceed the real cores)."
        )
    actors, urls = [], []  # an actor lives for as long as its handle
    for node in chosen if sandbox else ():
        place = NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)
        actors.append(ray.remote(NodeSandbox).options(num_cpus=0, scheduling_strategy=place).remote())
        urls.append(actors[-1].start.remote(node["NodeManagerAddress"], os.environ[TOKEN_VARIABLE], sandbox))
    write_text(ready, json.dumps(ray.get(urls)))
    while True:
        time.sleep(2)
        alive = {node["NodeID"] for node in ray.nodes() if node["Alive"]}
        for node in chosen:
            if node["NodeID"] not in alive:
                raise ScirlError(f"Ray's node at {node['NodeManagerAddress']} has died. Launch again to resume.")


def _wait_for(nodes: int, gpus: int, seconds: float) -> list[_Node]:
    deadline = time.monotonic() + seconds
    while True:
        fit = [node for node in ray.nodes() if node["Alive"] and node["Resources"].get("GPU", 0) >= gpus]
        if len(fit) >= nodes:
            return fit[:nodes]
        if time.monotonic() > deadline:
            raise ScirlError(
                f"After {seconds:g} s (cluster.join_minutes) Ray has {len(fit)} node(s) with {gpus} GPU(s), and "
                f"trainer.nnodes is {nodes}. Add nodes, or lower that or trainer.n_gpus_per_node."
            )
        time.sleep(0.5)


if __name__ == "__main__":
    serve(Path(sys.argv[1]), **json.loads(sys.argv[2]))
