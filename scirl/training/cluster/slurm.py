"""Asks Slurm about the job that this process runs in."""

import os
import re
import socket
import subprocess
from pathlib import Path

from scirl.errors import ScirlError


def job_id() -> str | None:
    if "SLURM_ARRAY_TASK_ID" in os.environ:  # one task's plain id is also that of the whole array
        return f"{os.environ['SLURM_ARRAY_JOB_ID']}_{os.environ['SLURM_ARRAY_TASK_ID']}"
    return os.environ.get("SLURM_JOB_ID")


def allocated_nodes() -> int:
    return int(os.environ.get("SLURM_JOB_NUM_NODES") or job_field("NumNodes") or 1)


def is_spooled(script: Path | None) -> bool:
    """Whether this is sbatch's copy of a script."""
    return script is not None and script.name == "slurm_script"


def may_requeue() -> bool:
    """A requeue would not start salloc's shell or a step again, and would bring a cancelled job back."""
    in_batch_script = os.environ.get("ENVIRONMENT") == "BATCH" and "SLURM_STEP_ID" not in os.environ
    return in_batch_script and job_field("JobState") in ("RUNNING", None)


def job_field(name: str) -> str | None:
    return _field(_ask("scontrol", "show", "job", str(job_id())), name)


def is_preempted() -> bool:
    """Whether the job is in the grace time that pre-emption gives."""
    return job_field("JobState") == "RUNNING" and job_field("PreemptTime") is not None


def clock() -> tuple[int, int] | None:
    """The job's time limit and what is left of it, in seconds. None if there is no limit, or no answer."""
    times = re.findall(r"(?:(\d+)-)?(?:(\d+):)?(\d+):(\d+)", _ask("squeue", "-h", "-j", str(job_id()), "-o", "%l %L"))
    seconds = [((int(d or 0) * 24 + int(h or 0)) * 60 + int(m)) * 60 + int(s) for d, h, m, s in times]
    return (seconds[0], seconds[1]) if len(seconds) == 2 else None


def pending_job_writing_to(folder: Path) -> str | None:
    for line in _ask("squeue", "--me", "-h", "-t", "PENDING", "-O", "JobID:32,StdOut:4096").splitlines():
        job, _, output = line.strip().partition(" ")
        if Path(output.strip().replace("%%", "%")).parent == folder:
            return job
    return None


def node_name() -> str:
    return os.environ.get("SLURMD_NODENAME") or socket.gethostname()


def node_address() -> str:
    """Slurm's name for a node need not resolve. In a container without scontrol, the host's name has to do."""
    return _field(_ask("scontrol", "show", "node", node_name()), "NodeAddr") or socket.gethostname()


def signals_whole_trees() -> bool:
    """Whether a signal to a step reaches every descendant of its tasks, and not just the tasks."""
    config = _ask("scontrol", "show", "config")
    return bool(re.search(r"^ProctrackType *= *proctrack/(?!cgroup|pgid)|^SignalChildren\w+ *= *yes", config, re.M))


def requeue() -> None:
    result = subprocess.run(["scontrol", "requeue", str(job_id())], capture_output=True, text=True)
    if result.returncode:
        raise ScirlError(f"Slurm did not requeue the job: {result.stderr.strip()}. Submit it again to resume.")


def _ask(*command: str) -> str:
    """Empty without an answer: a busy controller must not end a run."""
    try:
        return subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=20).stdout
    except (OSError, subprocess.TimeoutExpired):
        return ""


def _field(text: str, name: str) -> str | None:
    found = re.search(rf"(?:^|\s){name}=(\S+)", text)
    return found[1] if found and found[1] not in ("(null)", "None") else None
