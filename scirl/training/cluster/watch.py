"""Runs a piece of work for as long as everything that it depends on holds."""

import asyncio
from collections.abc import Coroutine
from typing import Any, Self, TypeVar

_Result = TypeVar("_Result")


class Watch:
    """Unlike a task group's, its tasks outlive the work, so that the caller decides the order of the clean-up."""

    def __init__(self) -> None:
        self._tasks: list[asyncio.Task[Any]] = []
        self._failure: asyncio.Future[BaseException] = asyncio.get_running_loop().create_future()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        for task in reversed(self._tasks):
            task.cancel()
            await asyncio.wait([task])

    def add(self, watcher: Coroutine[Any, Any, Any]) -> None:
        self._tasks.append(asyncio.create_task(watcher))
        self._tasks[-1].add_done_callback(self._note)

    async def during(self, work: Coroutine[Any, Any, _Result]) -> _Result:
        """The first error of a watcher cancels the work, and is raised."""
        task = asyncio.create_task(work)
        either: list[asyncio.Future[Any]] = [task, self._failure]
        await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        if task.done():
            return task.result()
        task.cancel()
        await asyncio.gather(task, return_exceptions=True)
        raise self._failure.result()

    def _note(self, task: asyncio.Task[Any]) -> None:
        error = None if task.cancelled() else task.exception()
        if error and not self._failure.done():
            self._failure.set_result(error)
