"""The embedded server: SandboxFusion's protocol on a loopback port, for Python.

It bounds the code's time, memory and file size. It does not confine what the code reads, writes or connects to.
"""

import secrets
import tempfile
from base64 import b64decode, b64encode
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

from aiohttp import web
from pydantic import ValidationError

from scirl.errors import ServiceError
from scirl.machine import usable_cores
from scirl.sandbox.pool import WarmPool
from scirl.sandbox.wire import RunCodeRequest, RunCodeResponse, RunResult

MAX_REQUEST_BYTES = 256 << 20
MAX_OUTPUT_BYTES = 1 << 20
_MAX_DEFAULT_WORKERS = 32


@dataclass(frozen=True)
class ServerAddress:
    url: str
    token: str
    workers: int


@asynccontextmanager
async def embedded_server(workers: int | None = None) -> AsyncIterator[ServerAddress]:
    """Serve from the running event loop until the block ends. The token keeps a shared machine's other users out."""
    workers = workers or min(usable_cores(), _MAX_DEFAULT_WORKERS)
    pool = WarmPool(workers)
    token = secrets.token_urlsafe()

    async def ping(request: web.Request) -> web.Response:
        return web.json_response("pong")

    async def run_code(request: web.Request) -> web.Response:
        offered = request.headers.get("Authorization", "").encode(errors="replace")
        if not secrets.compare_digest(offered, f"Bearer {token}".encode()):
            return web.json_response({"detail": "A bearer token is required."}, status=401)
        try:
            call = RunCodeRequest.model_validate_json(await request.read())
        except ValidationError as error:
            detail = error.errors(include_input=False, include_context=False)
            return web.json_response({"detail": detail}, status=422)
        return web.json_response(text=(await _execute(call, pool)).model_dump_json())

    application = web.Application(client_max_size=MAX_REQUEST_BYTES)
    application.add_routes([web.get("/v1/ping", ping), web.post("/run_code", run_code)])
    runner = web.AppRunner(application, access_log=None, shutdown_timeout=0.1)
    await runner.setup()
    try:
        await pool.start()
        await web.TCPSite(runner, "127.0.0.1", 0, backlog=1024).start()
        yield ServerAddress(f"http://127.0.0.1:{runner.addresses[0][1]}", token, workers)
    finally:
        await runner.cleanup()
        await pool.close()


async def _execute(call: RunCodeRequest, pool: WarmPool) -> RunCodeResponse:
    if call.language != "python":
        return RunCodeResponse(status="SandboxError", message=f"This server runs python, not {call.language}.")
    with tempfile.TemporaryDirectory(prefix="scirl-call-", ignore_cleanup_errors=True) as name:
        folder = Path(name).resolve()
        work = folder / "work"
        try:
            _lay_out(call, folder, work)
            # Opened first, so that code which deletes or swaps these files cannot fail the server.
            with (folder / "stdout").open("w+b") as stdout, (folder / "stderr").open("w+b") as stderr:
                exit_code, seconds = await pool.run(folder, call.run_timeout, call.memory_limit_MB)
                result = RunResult(
                    status="TimeLimitExceeded" if exit_code is None else "Finished",
                    execution_time=seconds,
                    return_code=exit_code,
                    stdout=_as_text(stdout.read(MAX_OUTPUT_BYTES + 1)),
                    stderr=_as_text(stderr.read(MAX_OUTPUT_BYTES + 1)),
                )
        except (ServiceError, OSError, ValueError) as error:
            return RunCodeResponse(status="SandboxError", message=str(error))
        fetched = {name: data for name in call.fetch_files if (data := _fetch(work, name)) is not None}
        return RunCodeResponse(status="Success" if exit_code == 0 else "Failed", run_result=result, files=fetched)


def _lay_out(call: RunCodeRequest, folder: Path, work: Path) -> None:
    work.mkdir()
    (folder / "script.py").write_text(call.code, encoding="utf-8")
    (folder / "stdin").write_text(call.stdin or "", encoding="utf-8")
    for name, data in call.files.items():
        if data is not None:
            path = _inside(work, name)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(b64decode(data))


def _fetch(work: Path, name: str) -> str | None:
    try:
        path = _inside(work, name)
        return b64encode(path.read_bytes()).decode() if path.is_file() else None
    except (OSError, ValueError, RuntimeError):
        return None


def _inside(work: Path, name: str) -> Path:
    path = (work / name).resolve()
    if not path.is_relative_to(work):
        raise ValueError(f"The file {name!r} lies outside the call's folder.")
    return path


def _as_text(output: bytes) -> str:
    cut = "\n[output cut at 1 MiB]" if len(output) > MAX_OUTPUT_BYTES else ""
    return output[:MAX_OUTPUT_BYTES].decode(errors="replace") + cut
