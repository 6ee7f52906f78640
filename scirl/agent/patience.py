"""Tells a service that is busy from one that has failed: a wait runs out only while nothing moves."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from contextvars import ContextVar

_renewal: ContextVar[Callable[[], None]] = ContextVar("renewal", default=lambda: None)


@asynccontextmanager
async def patience(seconds: float) -> AsyncIterator[None]:
    """Like `asyncio.timeout`, except that the code inside can restart the clock through `renewal`."""
    clock, waiting = asyncio.get_running_loop().time, True

    def renew() -> None:
        if waiting and not timeout.expired():
            timeout.reschedule(clock() + seconds)

    async with asyncio.timeout(seconds) as timeout:
        token = _renewal.set(renew)
        try:
            yield
        finally:
            waiting = False
            _renewal.reset(token)


def renewal() -> Callable[[], None]:
    """What a service's client calls when the current task's request has been served, or has moved up the queue."""
    return _renewal.get()
