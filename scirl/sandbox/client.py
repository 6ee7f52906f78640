"""The `Sandbox` that environments use: HTTP calls to one or more `/run_code` servers."""

import asyncio
import random
from base64 import b64decode, b64encode
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import asynccontextmanager
from typing import Self
from urllib.parse import urlsplit

import aiohttp
from pydantic import ValidationError

from scirl.agent.patience import renewal
from scirl.agent.sandbox import Execution
from scirl.errors import ScirlError, ServiceError
from scirl.sandbox.wire import RunCodeRequest, RunCodeResponse

TOKEN_VARIABLE = "SCIRL_SANDBOX_TOKEN"

# Under a stock server's memory limit numpy cannot start BLAS threads. Running the code from a file of its own also
# keeps the server's temporary paths out of the tracebacks that the model reads.
_LAUNCHER = """\
import os, sys, traceback
os.environ.update(dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"], "1"))
try:
    with open("main.py", "rb") as source:
        exec(compile(source.read(), "main.py", "exec"), {"__name__": "__main__"})
except Exception as error:
    traceback.print_exception(type(error), error, error.__traceback__.tb_next)
    sys.exit(1)
"""


def run_code_url(url: str) -> str:
    """Takes a server's base URL or its full `/run_code` URL."""
    try:
        parts = urlsplit(url)
        valid = parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        valid = False
    if not valid:
        raise ScirlError(f"{url!r} is not a sandbox URL. Write it like http://localhost:8080.")
    return url.rstrip("/").removesuffix("/run_code") + "/run_code"


class HttpSandbox:
    """Sends each call to the least busy server, and a failed call to another. Close it, or use `async with`."""

    def __init__(
        self,
        urls: Sequence[str],
        *,
        token: str | None = None,
        memory_mb: int = 1024,
        concurrency: int = 8,
        attempts: int = 3,
        reply_seconds: float = 30,
    ) -> None:
        """`concurrency` is per server. `reply_seconds` is how long past the code's own limit a reply may take."""
        if not urls:
            raise ScirlError("A sandbox client needs at least one URL.")
        self._in_flight = dict.fromkeys(map(run_code_url, urls), 0)
        self._headers = {"Authorization": f"Bearer {token}"} if token else {}
        self._memory_mb = memory_mb
        self._slots = asyncio.Semaphore(concurrency * len(self._in_flight))
        self._queued: list[Callable[[], None]] = []
        self._attempts = attempts
        self._reply_seconds = reply_seconds
        self._session: aiohttp.ClientSession | None = None

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()

    async def close(self) -> None:
        if self._session:
            await self._session.close()
            self._session = None

    async def run(
        self,
        code: str,
        *,
        seconds: float,
        stdin: str = "",
        files: Mapping[str, bytes] | None = None,
        fetch: Sequence[str] = (),
    ) -> Execution:
        all_files = {**(files or {}), "main.py": code.encode(errors="replace")}
        request = RunCodeRequest(
            code=_LAUNCHER,
            language="python",
            run_timeout=seconds,
            memory_limit_MB=self._memory_mb,
            stdin=stdin,
            files={name: b64encode(data).decode() for name, data in all_files.items()},
            fetch_files=list(fetch),
        )
        failed: list[str] = []
        while True:
            async with self._slot():
                url = min(self._in_flight, key=lambda url: (failed.count(url), self._in_flight[url], random.random()))
                self._in_flight[url] += 1
                try:
                    return self._served(await self._post(url, request))
                except ServiceError:
                    failed.append(url)
                    if len(failed) >= self._attempts:
                        raise
                finally:
                    self._in_flight[url] -= 1
            await asyncio.sleep(0.1 * 2 ** len(failed))

    @asynccontextmanager
    async def _slot(self) -> AsyncIterator[None]:
        renew = renewal()
        self._queued.append(renew)
        try:
            await self._slots.acquire()
        finally:
            self._queued.remove(renew)
        try:
            yield
        finally:
            self._slots.release()

    def _served(self, execution: Execution) -> Execution:
        """A reply shows the calls in the queue that the service is only busy."""
        for renew in (renewal(), *self._queued):
            renew()
        return execution

    async def _post(self, url: str, request: RunCodeRequest) -> Execution:
        if self._session is None:
            self._session = aiohttp.ClientSession(headers=self._headers, connector=aiohttp.TCPConnector(limit=0))
        timeout = aiohttp.ClientTimeout(total=request.run_timeout + self._reply_seconds)
        try:
            async with self._session.post(url, json=request.model_dump(), timeout=timeout) as response:
                if response.status != 200:
                    hint = f" Set {TOKEN_VARIABLE} to its token." if response.status == 401 else ""
                    raise ServiceError(f"The sandbox at {url} answered HTTP {response.status}.{hint}")
                reply = RunCodeResponse.model_validate_json(await response.read())
        except TimeoutError:
            raise ServiceError(f"The sandbox at {url} did not answer within {timeout.total:g} s.") from None
        except aiohttp.ClientError as error:
            raise ServiceError(f"The sandbox at {url} cannot be reached: {error}.") from None
        except ValidationError:
            raise ServiceError(f"The server at {url} does not speak SandboxFusion's protocol.") from None
        result = reply.run_result
        if reply.status == "SandboxError" or result is None or result.status == "Error":
            raise ServiceError(f"The sandbox at {url} failed: {reply.message[-300:]}")
        return Execution(
            exit_code=None if result.status == "TimeLimitExceeded" else result.return_code,
            stdout=result.stdout or "",
            stderr=result.stderr or "",
            files={name: b64decode(data) for name, data in reply.files.items()},
        )
