"""How the processes of a launch tell each other to save or stop, and keep Slurm's signals from their children."""

import asyncio
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress

LAUNCHER = (sys.executable, "-P", "-m", "scirl.cli.launch")
SAVED = os.EX_TEMPFAIL
"""The status of a run that stopped on request, and can go on."""

_STOP_SECONDS = 60


class StoppedError(Exception):
    def __init__(self, status: int) -> None:
        super().__init__("it was told to stop")
        self.status = status


class Orders:
    """What this process has been asked to do, by signal or by its parent."""

    def __init__(self) -> None:
        self.save = asyncio.Event()
        self._stop: asyncio.Future[int] = asyncio.get_running_loop().create_future()

    def listen(self, on_term: Callable[[], object] | None = None) -> None:
        """SIGTERM means save, unless `on_term` says otherwise: it is how schedulers announce a pre-emption."""
        loop = asyncio.get_running_loop()
        loop.add_signal_handler(signal.SIGUSR1, self.save.set)
        loop.add_signal_handler(signal.SIGTERM, on_term or self.save.set)
        loop.add_signal_handler(signal.SIGINT, self.stop, signal.SIGINT)
        if signal.getsignal(signal.SIGHUP) is not signal.SIG_IGN:  # nohup
            loop.add_signal_handler(signal.SIGHUP, self.stop, signal.SIGHUP)

    def follow_parent(self) -> None:
        loop = asyncio.get_running_loop()
        follow_parent(
            on_save=lambda: loop.call_soon_threadsafe(self.save.set),
            on_stop=lambda: loop.call_soon_threadsafe(self.stop, signal.SIGTERM),
        )

    def stop(self, number: int) -> None:
        if not self._stop.done():
            self._stop.set_result(128 + number)

    async def until_stopped(self) -> None:
        raise StoppedError(await asyncio.shield(self._stop))


def follow_parent(on_save: Callable[[], object], on_stop: Callable[[], object]) -> None:
    """Anything on stdin means save. Its end means stop, and comes even if the parent is killed."""

    def follow() -> None:
        with suppress(RuntimeError):  # the event loop has closed
            while os.read(0, 64):
                on_save()
            on_stop()

    threading.Thread(target=follow, daemon=True).start()


async def run_child(command: Sequence[str], variables: Mapping[str, str], save: asyncio.Event) -> int:
    """Runs a command that follows its parent, and returns its status. Cancelling this stops it."""
    process = await asyncio.create_subprocess_exec(
        *command, stdin=asyncio.subprocess.PIPE, env=variables, start_new_session=True
    )
    stdin = process.stdin
    assert stdin is not None

    async def pass_on() -> None:
        await save.wait()
        stdin.write(b"save\n")

    relay = asyncio.create_task(pass_on())
    try:
        status = await process.wait()
    finally:
        relay.cancel()
        stdin.close()
        try:
            await asyncio.wait_for(process.wait(), _STOP_SECONDS)
        except TimeoutError:
            process.kill()
            await process.wait()
    return 128 - status if status < 0 else status


def hear_alone(numbers: Collection[signal.Signals]) -> None:
    """From now on, children start with these signals blocked. This process gets each once it has a handler."""
    signal.pthread_sigmask(signal.SIG_BLOCK, numbers)

    def hear(number: signal.Signals) -> None:
        while not callable(signal.getsignal(number)):
            time.sleep(0.1)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [number])
        threading.Event().wait()

    for number in numbers:
        threading.Thread(target=hear, args=[number], daemon=True).start()
