"""`scirl train` as a child of the launcher."""

import asyncio
import os
import signal
from collections.abc import Mapping
from typing import Any

from scirl.training.cluster.processes import LAUNCHER, SAVED, follow_parent, hear_alone, run_child
from scirl.training.cluster.request import Request
from scirl.training.cluster.services import inherited_variables


async def run_trainer(
    request: Request, temporary: Mapping[str, Any], variables: Mapping[str, str], save: asyncio.Event
) -> int:
    if save.is_set():
        return SAVED
    command = [*LAUNCHER, "--role=trainer", *request.arguments(temporary)]
    return await run_child(command, {**inherited_variables(), **variables, "PYTHONUNBUFFERED": "1"}, save)


def become_trainer() -> None:
    """In that child: turns the launcher's orders into the signals that `scirl train` knows."""
    hear_alone([signal.SIGUSR1])
    follow_parent(
        on_save=lambda: os.kill(os.getpid(), signal.SIGUSR1), on_stop=lambda: os.kill(os.getpid(), signal.SIGINT)
    )
