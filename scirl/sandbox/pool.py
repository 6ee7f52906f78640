"""One warm process per core, each running one call at a time."""

import asyncio
import contextlib
import json
import os
import signal
import sys
from pathlib import Path
from typing import Any

from scirl.errors import ServiceError

# None of the server's own variables, which may hold keys, reach the code.
_ENVIRONMENT = {
    "PATH": os.defpath,
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "MKL_NUM_THREADS": "1",
    "PYTHONHASHSEED": "0",
    "PYTHONUTF8": "1",
    "MPLBACKEND": "Agg",
}
_INHERITED = ("LD_LIBRARY_PATH", "PYTHONPATH", "PYTHONUSERBASE", "OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")
_START_SECONDS = 120
_REPORT_SECONDS = 10


class WarmPool:
    def __init__(self, size: int) -> None:
        self._workers = [_Worker() for _ in range(size)]
        self._idle: asyncio.Queue[_Worker] = asyncio.Queue()
        for worker in self._workers:
            self._idle.put_nowait(worker)

    async def start(self) -> None:
        await asyncio.gather(*(worker.start() for worker in self._workers))

    async def close(self) -> None:
        await asyncio.gather(*(worker.stop() for worker in self._workers))

    async def run(self, folder: Path, seconds: float, memory_mb: int) -> tuple[int | None, float]:
        """The exit code (None after a timeout) and the seconds taken. The clock starts once a core is free."""
        worker = await self._idle.get()
        try:
            return await worker.run(folder, seconds, memory_mb)
        except BaseException:
            await worker.stop()  # its next call starts a new process
            raise
        finally:
            self._idle.put_nowait(worker)


class _Worker:
    def __init__(self) -> None:
        self._process: asyncio.subprocess.Process | None = None
        self._child: int | None = None

    async def start(self) -> asyncio.subprocess.Process:
        if self._process is None or self._process.returncode is not None:
            self._process = await asyncio.create_subprocess_exec(
                sys.executable,
                "-P",
                str(Path(__file__).with_name("warm.py")),
                stdin=asyncio.subprocess.PIPE,
                stdout=asyncio.subprocess.PIPE,
                env=_ENVIRONMENT | {name: os.environ[name] for name in _INHERITED if name in os.environ},
                cwd="/",
                start_new_session=True,
            )
            await _read(self._process, _START_SECONDS)
        return self._process

    async def run(self, folder: Path, seconds: float, memory_mb: int) -> tuple[int | None, float]:
        process = await self.start()
        assert process.stdin
        clock = asyncio.get_running_loop().time
        started = clock()
        call = {"folder": str(folder), "seconds": seconds, "memory_mb": memory_mb}
        process.stdin.write(json.dumps(call).encode() + b"\n")
        self._child = await _read(process, _REPORT_SECONDS)
        exit_code = await _read(process, seconds + _REPORT_SECONDS)
        self._child = None
        return exit_code, clock() - started

    async def stop(self) -> None:
        process, child, self._process, self._child = self._process, self._child, None, None
        if child:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(child, signal.SIGKILL)
        if process and process.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                process.terminate()
                process.send_signal(signal.SIGCONT)
            await process.wait()


async def _read(process: asyncio.subprocess.Process, seconds: float) -> Any:
    assert process.stdout
    try:
        return json.loads(await asyncio.wait_for(process.stdout.readline(), seconds))
    except (TimeoutError, ValueError):
        raise ServiceError("The sandbox's warm process died or stopped answering.") from None
