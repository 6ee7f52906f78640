"""Inside a Slurm job: starts the launcher on every node, has it save in time, and requeues the job."""

import asyncio
import json
import os
import signal
from collections.abc import Callable

from scirl.errors import ScirlError
from scirl.files import write_text
from scirl.training.cluster import slurm
from scirl.training.cluster.processes import LAUNCHER, SAVED, Orders, run_child
from scirl.training.cluster.request import Request
from scirl.training.cluster.submission import save_seconds
from scirl.training.cluster.watch import Watch

_CLOCK_SECONDS = 300
_LAST_CALL_SECONDS = 180
# srun would read these as the share of one task, and ours needs all that the job has on its node.
_SHARES = ("SLURM_CPUS_PER_TASK", "SRUN_CPUS_PER_TASK", "SLURM_TRES_PER_TASK", "SLURM_GPUS_PER_TASK")


class _OutOfTimeError(Exception):
    pass


def srun_command(request: Request) -> list[str]:
    sizes = [f"--nodes={request.nodes}", f"--ntasks={request.nodes}", "--ntasks-per-node=1"]
    # When one node fails, the others get a minute to say why and clean up.
    conduct = ["--overlap", "--cpu-bind=none", "--export=ALL", "--input=0", "--kill-on-bad-exit=0", "--wait=60"]
    return ["srun", *sizes, *conduct, *request.cluster.srun_options, *LAUNCHER, "--role=node", *request.arguments()]


async def supervise(request: Request) -> int:
    orders = Orders()
    orders.listen(on_term=lambda: orders.save.set() if slurm.is_preempted() else orders.stop(signal.SIGTERM))
    request.open_folder()
    first_step = request.run.last_step()
    variables = {name: value for name, value in os.environ.items() if name not in _SHARES}
    async with Watch() as watch:
        watch.add(orders.until_stopped())
        watch.add(_save_in_time(request, orders.save))
        try:
            status = await watch.during(run_child(srun_command(request), variables, orders.save))
        except _OutOfTimeError:
            print("The step under way was not saved before the time limit. Raise cluster.save_minutes.", flush=True)
            status = SAVED
        # A pre-emption in the first seconds kills nodes that are not yet listening.
        if (status == SAVED or (status and slurm.is_preempted())) and slurm.may_requeue():
            _requeue(request, first_step)
            return SAVED
    return status


async def _save_in_time(request: Request, save: asyncio.Event) -> None:
    """Slurm warns only a batch script that asked it to. A job that reaches its limit can no longer requeue itself."""
    await _until_left(lambda limit: save_seconds(request, limit))
    save.set()
    await _until_left(lambda limit: min(_LAST_CALL_SECONDS, save_seconds(request, limit) / 4))
    raise _OutOfTimeError


async def _until_left(seconds: Callable[[int], float]) -> None:
    """`seconds` takes the time limit. That may change, so this keeps looking."""
    while True:
        clock = await asyncio.to_thread(slurm.clock)
        spare = clock[1] - seconds(clock[0]) if clock else _CLOCK_SECONDS
        if spare <= 0:
            return
        await asyncio.sleep(min(spare, _CLOCK_SECONDS))


def _requeue(request: Request, first_step: int) -> None:
    record, step = request.private / "requeues.json", request.run.last_step()
    earlier = json.loads(record.read_text()).get(slurm.job_id(), 0) if record.exists() else 0
    idle = 0 if step > first_step else earlier + 1
    write_text(record, json.dumps({slurm.job_id(): idle}))
    if idle > request.cluster.idle_requeues:
        raise ScirlError(
            f"The job was stopped {idle} time(s) in a row without getting past step {step}, so it is not requeued. "
            "Give it more time (cluster.hours), or raise cluster.idle_requeues."
        )
    print(f"Requeuing job {slurm.job_id()}, to go on from step {step}.", flush=True)
    slurm.requeue()
