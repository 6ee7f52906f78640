"""Runs a command's work so that a signal ends it cleanly."""

import asyncio
import signal
import sys
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

import typer

_Result = TypeVar("_Result")

TRY_AGAIN = 75  # EX_TEMPFAIL: the job script requeues on it


def on_stop_request(handle: Callable[[], None]) -> None:
    """SIGUSR1 is what Slurm is told to send before the time limit."""
    signal.signal(signal.SIGUSR1, lambda number, frame: handle())


def run_until_signal(work: Coroutine[Any, Any, _Result], advice: str = "") -> _Result:
    """A signal cancels the work once; later ones are ignored so that the clean-up finishes."""
    received: list[int] = []

    async def cancellable() -> _Result:
        task = asyncio.ensure_future(work)

        def stop(number: int) -> None:
            if not received:
                received.append(number)
                task.cancel()

        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if number != signal.SIGHUP or signal.getsignal(number) is not signal.SIG_IGN:  # nohup
                asyncio.get_running_loop().add_signal_handler(number, stop, number)
        return await task

    try:
        return asyncio.run(cancellable())
    except asyncio.CancelledError:
        print(f"Stopped. {advice}".strip(), file=sys.stderr)
        raise typer.Exit(128 + received[0]) from None
