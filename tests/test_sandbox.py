import asyncio
import json

import aiohttp
import psutil
import pytest
from aiohttp import web

from scirl.errors import ScirlError, ServiceError
from scirl.sandbox.client import HttpSandbox
from scirl.sandbox.server import embedded_server
from scirl.training.preflight import check_sandbox
from support import SHARED, fake_server, needs_shared, refusing_url


def is_alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


async def test_stdin_and_files_go_in_and_files_come_back(sandbox):
    code = "import sys\nopen('out', 'wb').write(open('d/in', 'rb').read()[::-1])\nprint(sys.stdin.read(), 'é')"
    execution = await sandbox.run(code, seconds=10, stdin="ü", files={"d/in": b"\0\xff"}, fetch=["out", "absent"])
    assert (execution.exit_code, execution.stdout, execution.files) == (0, "ü é\n", {"out": b"\xff\0"})


async def test_a_traceback_shows_the_code_alone(sandbox):
    execution = await sandbox.run("x = 1\nx / 0", seconds=10)
    assert execution.exit_code == 1
    assert [line.strip() for line in execution.stderr.splitlines() if "File" in line] == [
        'File "main.py", line 2, in <module>'
    ]


async def test_calls_fork_from_a_warm_process_and_share_nothing(sandbox):
    code = """
import os, sys
warm = 'scipy.optimize' in sys.modules
import numpy as np
print(warm, hasattr(np, 'mark'), os.path.exists('mark'), np.random.random())
np.mark = open('mark', 'w')
"""
    outputs = [(await sandbox.run(code, seconds=10)).stdout.split() for _ in range(5)]
    assert [output[:3] for output in outputs] == [["True", "False", "False"]] * 5
    assert len({output[3] for output in outputs}) == 5


async def test_a_timeout_is_the_codes_fault_and_ends_its_children(sandbox):
    code = "import subprocess\nprint(subprocess.Popen(['sleep', '60']).pid, flush=True)\nwhile True: pass"
    execution = await sandbox.run(code, seconds=1)
    await asyncio.sleep(0.2)
    assert execution.timed_out
    assert not is_alive(int(execution.stdout))


async def test_the_clock_starts_when_a_core_is_free(sandbox):
    executions = await asyncio.gather(*(sandbox.run("import time; time.sleep(0.7)", seconds=2) for _ in range(8)))
    assert [execution.exit_code for execution in executions] == [0] * 8


async def test_memory_and_output_are_bounded(sandbox):
    assert "MemoryError" in (await sandbox.run("bytearray(2 << 30)", seconds=10)).stderr
    flood = await sandbox.run("while True: print('x' * 100_000)", seconds=30)
    assert flood.exit_code == 1
    assert flood.stdout.endswith("[output cut at 1 MiB]")


async def test_code_that_deletes_its_folder_does_not_fail_the_service(sandbox):
    execution = await sandbox.run("import os, shutil\nshutil.rmtree(os.getcwd())\nprint(1)", seconds=10, fetch=["a"])
    assert (execution.exit_code, execution.stdout) == (0, "1\n")


async def test_files_stay_inside_the_calls_folder(sandbox, tmp_path):
    secret = tmp_path / "secret"
    secret.write_text("x")
    code = f"import os\nos.symlink({str(secret)!r}, 'link')"
    assert (await sandbox.run(code, seconds=10, fetch=["link", str(secret)])).files == {}
    with pytest.raises(ServiceError, match="outside the call's folder"):
        await sandbox.run("", seconds=10, files={str(secret): b"y"})
    assert secret.read_text() == "x"


async def test_the_server_needs_its_token(server):
    async with HttpSandbox([server.url], attempts=1) as anonymous:
        with pytest.raises(ServiceError, match="SCIRL_SANDBOX_TOKEN"):
            await anonymous.run("", seconds=1)


async def test_a_dead_warm_process_is_replaced_and_none_outlives_the_server(monkeypatch):
    monkeypatch.setenv("SECRET_KEY", "x")
    code = "import os\nprint(os.getppid(), 'SECRET_KEY' in os.environ)"
    async with embedded_server(1) as address, HttpSandbox([address.url], token=address.token) as client:
        first, leaked = (await client.run(code, seconds=10)).stdout.split()
        psutil.Process(int(first)).kill()
        second, _ = (await client.run(code, seconds=10)).stdout.split()
    assert leaked == "False"
    assert first != second
    assert not is_alive(int(second))


async def test_a_call_fails_over_to_a_working_server(server):
    async with refusing_url() as dead, HttpSandbox([dead, f"{server.url}/run_code"], token=server.token) as client:
        executions = await asyncio.gather(*(client.run("print(1)", seconds=10) for _ in range(6)))
    assert [execution.stdout for execution in executions] == ["1\n"] * 6


@pytest.mark.parametrize(
    ("status", "body", "reason"),
    [
        (503, {}, "HTTP 503"),
        (200, {"hello": 1}, "does not speak"),
        (200, {"status": "SandboxError", "message": "disk full"}, "disk full"),
    ],
)
async def test_a_failing_service_is_retried_and_then_raises(status, body, reason):
    requests = []

    async def handler(request):
        requests.append(await request.json())
        return web.json_response(body, status=status)

    async with fake_server(handler) as url, HttpSandbox([url]) as client:
        with pytest.raises(ServiceError, match=reason):
            await client.run("", seconds=1)
    assert [request["memory_limit_MB"] for request in requests] == [1024] * 3


async def test_a_server_without_scipy_is_refused_at_the_start():
    async def handler(request):
        result = {"status": "Finished", "return_code": 1, "stderr": "ModuleNotFoundError: No module named 'scipy'\n"}
        return web.json_response({"status": "Failed", "run_result": result})

    async with fake_server(handler) as url, HttpSandbox([url]) as client:
        with pytest.raises(ScirlError, match="No module named 'scipy'"):
            await check_sandbox(client, 1)


@needs_shared
async def test_the_server_answers_as_sandbox_fusion_does(server):
    def outcome(reply):
        result = reply["run_result"] or {}
        return (
            list(reply),
            reply["status"],
            reply["files"],
            list(result),
            result.get("status"),
            result.get("return_code"),
        )

    pairs = json.loads((SHARED / "sandboxfusion_wire.json").read_text())["pairs"]
    async with aiohttp.ClientSession(server.url, headers={"Authorization": f"Bearer {server.token}"}) as session:
        for pair in (pair for pair in pairs if pair["path"] == "/run_code"):
            async with session.post(pair["path"], json=pair["request"]) as response:
                assert response.status == pair["http_status"], pair["name"]
                if response.status == 200:
                    assert outcome(await response.json()) == outcome(pair["response"]), pair["name"]
