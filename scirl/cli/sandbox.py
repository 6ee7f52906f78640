"""`scirl sandbox`."""

import asyncio
import os
from typing import Annotated

import typer

from scirl.cli.signals import run_until_signal

app = typer.Typer(no_args_is_help=True, rich_markup_mode=None, help="The server that runs a model's code.")


@app.command()
def serve(
    host: Annotated[str, typer.Option(help="Any address but loopback needs SCIRL_SANDBOX_TOKEN.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes any free one.")] = 8080,
    workers: Annotated[
        int | None, typer.Option(min=1, max=1024, help="Calls run at once. Default: one per allocated core.")
    ] = None,
    queue: Annotated[int, typer.Option(min=0, max=65536, help="Calls that may wait.")] = 1024,
    preload: Annotated[
        list[str] | None, typer.Option(metavar="MODULE", help="Import this once, not in each call. Repeatable.")
    ] = None,
    allow_unconfined: Annotated[
        bool, typer.Option("--allow-unconfined", help="Serve even where code cannot be confined.")
    ] = False,
) -> None:
    """Run Python over SandboxFusion's protocol: POST /run_code, GET /v1/ping, and our own GET /v1/health.

    If SCIRL_SANDBOX_TOKEN is set, clients must send it as a bearer token.
    """
    from scirl.sandbox.client import TOKEN_VARIABLE
    from scirl.sandbox.server import sandbox_server

    async def serve_for_ever() -> None:
        async with sandbox_server(
            host,
            port,
            token=os.environ.get(TOKEN_VARIABLE) or None,
            workers=workers,
            queue=queue,
            preload=preload or (),
            allow_unconfined=allow_unconfined,
        ) as server:
            print(f"Confinement: {server.confinement}.")
            print(f"Serving on {server.url} with {server.workers} workers. Ctrl-C stops it.", flush=True)
            await asyncio.Event().wait()

    run_until_signal(serve_for_ever())
