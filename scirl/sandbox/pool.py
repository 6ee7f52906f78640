"""Admits one call per worker, in order of arrival, and counts what becomes of them."""

import asyncio
from collections import deque
from collections.abc import Sequence
from typing import Any

from scirl.errors import ServiceError
from scirl.sandbox.call_folder import call_folder, fetch
from scirl.sandbox.wire import RunCodeRequest, RunCodeResponse
from scirl.sandbox.worker import Worker


class WarmPool:
    def __init__(self, size: int, preload: Sequence[str] = ()) -> None:
        self._workers = [Worker(preload) for _ in range(size)]
        self._idle = deque(self._workers)
        self._admission = asyncio.Semaphore(size)
        self._queued = 0
        self._counts = dict.fromkeys(["succeeded", "failed", "timed_out", "sandbox_errors"], 0)

    @property
    def confinement(self) -> dict[str, str]:
        return self._workers[0].confinement

    async def start(self) -> None:
        first, *others = self._workers
        await first.start()
        for worker in others:
            worker.confinement = first.confinement  # which each must then match
        for outcome in await asyncio.gather(*(worker.start() for worker in others), return_exceptions=True):
            if isinstance(outcome, BaseException):
                raise outcome

    async def close(self) -> None:
        await asyncio.gather(*(worker.stop() for worker in self._workers))

    def health(self) -> dict[str, Any]:
        return {
            "workers": len(self._workers),
            "running": len(self._workers) - len(self._idle),
            "queued": self._queued,
            **self._counts,
            "restarts": sum(worker.starts - 1 for worker in self._workers),
            "confinement": self.confinement,
        }

    async def run(self, call: RunCodeRequest) -> RunCodeResponse:
        """The clock starts once a worker is free."""
        self._queued += 1
        try:
            await self._admission.acquire()
        finally:
            self._queued -= 1
        worker = self._idle.popleft()
        try:
            with call_folder(call) as folder:
                result = await worker.run(folder, call.run_timeout)
                files = fetch(folder, call.fetch_files)
        except (ServiceError, OSError, ValueError) as error:
            self._counts["sandbox_errors"] += 1
            return RunCodeResponse(status="SandboxError", message=str(error))
        finally:
            self._idle.append(worker)
            self._admission.release()
        self._counts[{0: "succeeded", None: "timed_out"}.get(result.return_code, "failed")] += 1
        return RunCodeResponse(
            status="Success" if result.return_code == 0 else "Failed", run_result=result, files=files
        )
