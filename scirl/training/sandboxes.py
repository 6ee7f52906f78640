"""The sandbox of a training run: the embedded server or the user's own, checked before anything depends on it."""

import os
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import cast

from omegaconf import DictConfig, OmegaConf

from scirl.agent import Sandbox
from scirl.errors import ScirlError
from scirl.sandbox.checks import check_server
from scirl.sandbox.client import DEFAULT_CONCURRENCY, TOKEN_VARIABLE, HttpSandbox
from scirl.sandbox.server import embedded_server
from scirl.training.progress import Progress
from scirl.training.settings import Settings


@dataclass(frozen=True)
class RunSandbox:
    client: Sandbox
    config: DictConfig
    """The run's config, with the URLs and concurrency by which the agent loop reaches the same servers."""
    token: str | None


@asynccontextmanager
async def open_sandbox(config: DictConfig, task_files: Sequence[Path], progress: Progress) -> AsyncIterator[RunSandbox]:
    progress.begin("Checking the sandbox")
    settings = Settings.of(config)
    options, token = settings.sandbox, os.environ.get(TOKEN_VARIABLE)
    async with AsyncExitStack() as stack:
        urls, given = options.urls, options.concurrency
        if not urls:
            serving = embedded_server(options.workers, allow_unconfined=options.allow_unconfined)
            server = await stack.enter_async_context(serving)
            urls, token = [server.url], server.token
            progress.note(f"Sandbox: {server.confinement}.")
        workers = [await _check(settings, url, token, task_files, progress) for url in urls]
        bounds = given if isinstance(given, list) else [given] * len(urls)
        reached = {"urls": urls, "concurrency": list(map(_concurrency, bounds, workers))}
        config = cast(DictConfig, OmegaConf.merge(config, {"sandbox": reached}))
        yield RunSandbox(await stack.enter_async_context(Settings.of(config).connect(token)), config, token)


def _concurrency(bound: int | None, workers: int | None) -> int:
    """Two calls per worker keep our server busy. More would queue there, where a queue looks like a hang."""
    if workers is None:
        return bound or DEFAULT_CONCURRENCY
    return min(bound or 2 * workers, 2 * workers)


async def _check(
    settings: Settings, url: str, token: str | None, task_files: Sequence[Path], progress: Progress
) -> int | None:
    """Returns the server's workers, if it says."""
    async with HttpSandbox([url], token=token, memory_mb=settings.sandbox.memory_mb) as client:
        if readable := await check_server(client, settings.limits.call_seconds, task_files):
            problem = f"Code in the sandbox at {url} can read {readable[0]}, and so the held-out answers."
            if not settings.sandbox.allow_unconfined:
                raise ScirlError(
                    f"{problem} Use `scirl sandbox serve` or a server that does not share this storage, "
                    "or accept it with sandbox.allow_unconfined=true."
                )
            progress.note(f"Warning: {problem}")
        return await client.workers(url)
