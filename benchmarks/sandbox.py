"""Measures the sandbox server against a fresh interpreter per call, a bare fork, and any peer.

    .venv/bin/python benchmarks/sandbox.py [--peer http://localhost:8080] [--burst 256] [--soak 10000]

The call is an evaluator's: import numpy and scipy, parse 4,000 rows from stdin, fit four constants by BFGS. The
contestants take turns, one call at a time, so that a change in the machine's load falls on all of them.
"""

import os

os.environ.update(dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"], "1"))

import argparse
import asyncio
import json
import re
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator
from contextlib import AsyncExitStack, contextmanager
from pathlib import Path
from statistics import median

import numpy as np
import psutil

from scirl.errors import ServiceError
from scirl.sandbox.client import HttpSandbox

EVALUATOR = """\
import json, sys
import numpy as np
from scipy.optimize import minimize
y, t, x, v = np.array(json.load(sys.stdin)).T
def loss(p):
    return np.mean((p[0] * x + p[1] * v + p[2] * x * v + p[3] * t - y) ** 2)
print(f"{minimize(loss, np.ones(10), method='BFGS').fun:.4f}")
"""
# The imports cost the same, so a longer fit gains less.
SLOWER_FIT = EVALUATOR.replace("p[2] * x * v + p[3] * t", "p[2] * x**3 + p[3] * np.cos(t)")
SECONDS = 10

# Of its own, so that it forks a process as small as a warm one. It has the rows before it forks, and no HTTP.
FORKER = """\
import gc, io, os, sys, scipy.optimize
code, rows = compile(sys.argv[1], "evaluator", "exec"), input()
gc.freeze()
while sys.stdin.readline():
    if os.fork() == 0:
        sys.stdin = io.StringIO(rows)
        exec(code, {})
        sys.stdout.flush()
        os._exit(0)
    os.wait()
    print("reaped", flush=True)
"""

Call = Callable[[], Awaitable[str]]


def make_rows() -> str:
    random = np.random.default_rng(0)
    t, x, v = random.uniform(-2, 2, (3, 4000))
    y = -1.2 * x - 0.4 * v + 0.3 * x * v + 0.8 * t + random.normal(0, 0.1, 4000)
    return json.dumps(np.column_stack([y, t, x, v]).tolist())


def in_fresh_interpreter(code: str, rows: str) -> str:
    """What SandboxFusion does for a call, without its server."""
    return subprocess.run([sys.executable, "-c", code], input=rows, capture_output=True, text=True).stdout


@contextmanager
def our_server() -> Iterator[tuple[str, psutil.Process]]:
    command = [Path(sys.executable).with_name("scirl"), "sandbox", "serve", "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            print(server.stdout.readline(), end="")
            yield re.search(r"http://\S+", server.stdout.readline())[0], psutil.Process(server.pid)
        finally:
            server.terminate()


def over_http(sandbox: HttpSandbox, code: str, rows: str) -> Call:
    async def call() -> str:
        return (await sandbox.run(code, seconds=SECONDS, stdin=rows)).stdout

    return call


async def latency(clients: dict[str, HttpSandbox], title: str, code: str, rows: str, rounds: int) -> None:
    async def fresh() -> str:
        return in_fresh_interpreter(code, rows)

    async def fork() -> str:
        print(file=forker.stdin, flush=True)
        printed, _reaped = forker.stdout.readline(), forker.stdout.readline()
        return printed

    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", FORKER, code], text=True, **pipes) as forker:
        print(rows, file=forker.stdin)
        calls = {"fresh interpreter": fresh, "bare fork": fork}
        calls |= {name: over_http(client, code, rows) for name, client in clients.items()}
        times: dict[str, list[float]] = {name: [] for name in calls}
        outputs = set()
        for _ in range(1 + rounds):
            for name, call in calls.items():
                started = time.perf_counter()
                outputs.add(await call())
                times[name].append(1000 * (time.perf_counter() - started))
    if len(outputs) != 1 or not all(outputs):
        raise SystemExit(f"The contestants disagree: {outputs}")
    medians = {name: median(values[1:]) for name, values in times.items()}
    print(f"\n| {title} | Median ms | Times scirl's |\n|---|---|---|")
    for name, value in medians.items():
        print(f"| {name} | {value:.0f} | {value / medians['scirl']:.2f} |")


async def burst(url: str, rows: str, count: int) -> None:
    """All at once and with no retry, as a client with no bound of its own would send them."""

    async def outcome() -> str:
        try:
            execution = await client.run(EVALUATOR, seconds=SECONDS, stdin=rows)
        except ServiceError:
            return "lost"
        return {0: "succeeded", None: "timed out"}.get(execution.exit_code, "failed")

    started = time.perf_counter()
    async with HttpSandbox([url], concurrency=count, attempts=1, reply_seconds=120) as client:
        outcomes = Counter(await asyncio.gather(*(outcome() for _ in range(count))))
    print(f"{count} calls at once: {dict(outcomes)} in {time.perf_counter() - started:.1f} s")


async def soak(client: HttpSandbox, server: psutil.Process, count: int) -> None:
    mix = {"print(open('a').read())": 0, "1 / 0": 1, "print('x' * 100_000)": 0, "import os; os.abort()": -6}
    print("\n| Calls | Server MiB | Warm processes MiB | Descriptors |\n|---|---|---|---|")
    for fifth in range(1, 6):
        codes = list(mix) * (count // 5 // len(mix))
        runs = (client.run(code, seconds=SECONDS, stdin="x" * 10_000, files={"a": b"a"}, fetch=["a"]) for code in codes)
        if [execution.exit_code for execution in await asyncio.gather(*runs)] != [mix[code] for code in codes]:
            raise SystemExit("A call gave the wrong result.")
        await client.close()
        await asyncio.sleep(0.5)
        family = [server, *server.children(recursive=True)]
        own, *warm = (process.memory_info().rss / 2**20 for process in family)
        print(
            f"| {fifth * len(codes)} | {own:.1f} | {sum(warm):.1f} | {sum(process.num_fds() for process in family)} |"
        )


async def main(options: argparse.Namespace) -> None:
    rows = make_rows()
    with our_server() as (url, server):
        urls = {"scirl": url} | ({"peer": options.peer} if options.peer else {})
        async with AsyncExitStack() as stack:
            clients = {
                name: await stack.enter_async_context(HttpSandbox([url], attempts=1)) for name, url in urls.items()
            }
            await latency(clients, "Evaluator", EVALUATOR, rows, options.rounds)
            await latency(clients, "Slower fit", SLOWER_FIT, rows, options.rounds)
            if options.soak:
                await soak(clients["scirl"], server, options.soak)
            if options.burst:
                print()
                await burst(url, rows, options.burst)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--peer", metavar="URL", help="another server of the same protocol")
    parser.add_argument("--rounds", type=int, default=20)
    parser.add_argument("--burst", type=int, default=0, metavar="CALLS", help="send this many calls at once")
    parser.add_argument("--soak", type=int, default=0, metavar="CALLS", help="watch memory over this many calls")
    asyncio.run(main(parser.parse_args()))
