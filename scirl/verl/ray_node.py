"""One node of a launch's own Ray cluster.

`ray start` will not do: it has fixed ports, and asks the route to a public address even when it is given its own.
"""

import json
import sys
import time
from pathlib import Path

from ray._private.accelerators import get_accelerator_manager_for_resource
from ray._private.node import Node
from ray._private.parameter import RayParams

from scirl.errors import ScirlError
from scirl.files import write_text
from scirl.machine import allow_open_files

_VITAL = ("raylet", "gcs_server")


def serve(
    ready: Path, address: str, head: str | None, cpus: int, gpus: int, real_gpus: bool, object_store_memory: int | None
) -> None:
    if real_gpus and (found := _usable_gpus()) < gpus:
        raise ScirlError(
            f"The node at {address} has {found} GPUs for this job, and trainer.n_gpus_per_node is {gpus}. "
            "Ask for more, or lower that."
        )
    allow_open_files(65536)
    parameters = RayParams(
        node_ip_address=address,
        gcs_address=head,
        num_cpus=cpus,
        num_gpus=gpus,  # no more, or verl could put the ranks of two nodes on one
        object_store_memory=object_store_memory,
        temp_dir=str(ready.parent / "ray"),
        include_dashboard=False,
        no_monitor=True,
        # With these, the system picks every port.
        min_worker_port=0,
        max_worker_port=0,
        dashboard_agent_listen_port=0,
    )
    node = Node(parameters, head=head is None, shutdown_at_exit=False, spawn_reaper=False)
    write_text(ready, json.dumps(node.gcs_address))
    while True:
        for name, process in node.dead_processes():
            if name in _VITAL:
                raise ScirlError(
                    f"Ray's {name} at {address} ended with status {process.returncode}. "
                    "Its logs are under logs/ray in the run folder."
                )
        time.sleep(0.5)


def _usable_gpus() -> int:
    manager = get_accelerator_manager_for_resource("GPU")
    count, visible = manager.get_current_node_num_accelerators(), manager.get_current_process_visible_accelerator_ids()
    return count if visible is None else min(count, len(visible))


if __name__ == "__main__":
    serve(Path(sys.argv[1]), **json.loads(sys.argv[2]))
