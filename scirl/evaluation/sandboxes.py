"""The sandbox of an evaluation: the embedded server or the user's own, checked before anything depends on it."""

import os
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path

from scirl.errors import ScirlError
from scirl.evaluation.settings import Resources
from scirl.sandbox.checks import check_server
from scirl.sandbox.client import DEFAULT_CONCURRENCY, TOKEN_VARIABLE, HttpSandbox
from scirl.sandbox.server import embedded_server

_CHECK_SECONDS = 60
_FLAGS = {"sandbox.urls": "--sandbox-urls", "sandbox.memory_mb": "--memory-mb", " or limits.call_seconds": ""}


@asynccontextmanager
async def open_sandbox(
    resources: Resources, memory_mb: int, private_files: Sequence[Path], note: Callable[[str], None]
) -> AsyncIterator[HttpSandbox]:
    """Refuses a server whose code can read `private_files`. The first of them must be in a folder we can write to."""
    urls, token = list(dict.fromkeys(resources.sandbox_urls)), os.environ.get(TOKEN_VARIABLE)
    async with AsyncExitStack() as stack:
        if not urls:
            server = await stack.enter_async_context(embedded_server(allow_unconfined=resources.allow_unconfined))
            urls, token = [server.url], server.token
        bounds = []
        for url in urls:
            async with HttpSandbox([url], token=token, memory_mb=memory_mb) as client:
                if readable := await _readable(client, private_files):
                    problem = f"Code in the sandbox at {url} can read {readable[-1]}, and so the held-out answers."
                    if not resources.allow_unconfined:
                        raise ScirlError(
                            f"{problem} Leave out --sandbox-urls to use scirl's own sandbox, keep the tasks and the "
                            "run outside the folders that it can read, or accept it with --allow-unconfined."
                        )
                    note(f"Warning: {problem}")
                workers = await client.workers(url)
            bounds.append(2 * workers if workers else DEFAULT_CONCURRENCY)
        yield await stack.enter_async_context(
            HttpSandbox(
                urls, token=token, memory_mb=memory_mb, concurrency=bounds, outage_seconds=resources.outage_seconds / 3
            )
        )


async def _readable(client: HttpSandbox, files: Sequence[Path]) -> list[Path]:
    try:
        return [path for path in await check_server(client, _CHECK_SECONDS, files) if path in files]
    except ScirlError as error:  # its advice names training's keys
        message = str(error)
        for key, flag in _FLAGS.items():
            message = message.replace(key, flag)
        raise ScirlError(message) from None
