import asyncio
import os
import signal
import subprocess
import sys
import time

import pytest

import worker_jobs as jobs
from scirl.errors import ScirlError, ServiceError
from scirl.workers import CallCrashError, CallTimeoutError, WorkerPool
from support import is_alive, until


@pytest.fixture
def make_pool():
    pools = []

    def make(size=1, **options):
        pools.append(WorkerPool("test", size, **options))
        return pools[-1]

    yield make
    for pool in pools:
        pool.close()


def test_a_worker_starts_on_first_use_and_serves_any_event_loop(make_pool):
    pool = make_pool()
    assert pool.process_ids == []
    first, second = (asyncio.run(pool.run(os.getpid, cpu_seconds=5)) for _ in range(2))
    assert first == second == pool.call("os:getpid", cpu_seconds=5) != os.getpid()
    assert pool.call(jobs.shout, cpu_seconds=5) == "heard"
    pool.close()
    assert not is_alive(first)
    assert pool.call(os.getpid, cpu_seconds=5) != first


async def test_a_crash_or_a_hang_costs_one_call_and_prints_nothing(make_pool, capfd):
    pool = make_pool()
    calls = [(jobs.segfault,), (abs, -1), (jobs.spin_in_native_code,), (abs, -2)]
    crash, one, hang, two = await asyncio.gather(
        *(pool.run(*call, cpu_seconds=0.2) for call in calls), return_exceptions=True
    )
    assert isinstance(crash, CallCrashError)
    assert "Segmentation fault" in str(crash)
    assert crash.output == "native last words"
    assert isinstance(hang, CallTimeoutError)
    assert (one, two) == (1, 2)
    assert capfd.readouterr() == ("", "")


def test_waiting_uses_no_cpu_time_but_has_a_wall_clock(make_pool):
    pool = make_pool()
    assert pool.call(jobs.nap, 0.5, cpu_seconds=0.1)
    with pytest.raises(CallTimeoutError, match="blocked"):
        pool.call(jobs.nap, 100, cpu_seconds=0.1, wall_seconds=1)


def test_a_worker_that_gets_no_cpu_is_our_failure(make_pool):
    pool = make_pool()
    os.kill(pool.call(os.getpid, cpu_seconds=5), signal.SIGSTOP)
    with pytest.raises(ServiceError, match="too little CPU"):
        pool.call(os.getpid, cpu_seconds=5, wall_seconds=0.3)


@pytest.mark.parametrize(
    ("call", "kind", "message"),
    [
        ((jobs.refuse,), ScirlError, "no, thank you"),
        ((int, "x"), ServiceError, "ValueError"),
        (("no_such_module:f",), ServiceError, "cannot start.*"),
        ((jobs.be_killed,), ServiceError, "killed from outside"),
        ((bytearray, 8 << 30), CallCrashError, "more than 4096 MiB"),
    ],
)
def test_each_fault_is_laid_at_the_right_door(make_pool, call, kind, message):
    with pytest.raises(ScirlError, match=message) as raised:
        make_pool().call(*call, cpu_seconds=5)
    assert raised.type is kind


def test_a_call_is_not_blamed_for_what_happened_to_its_worker_before(make_pool):
    pool = make_pool()
    pool.call(jobs.damage, cpu_seconds=5)
    assert pool.call(jobs.crash_if_damaged, cpu_seconds=5) == "sound"
    os.kill(pool.process_ids[0], signal.SIGKILL)
    assert pool.call(jobs.crash_if_damaged, cpu_seconds=5) == "sound"


@pytest.mark.parametrize(("options", "megabytes"), [({"max_calls": 3}, 0), ({"max_growth_mb": 50}, 35)])
def test_workers_are_recycled(make_pool, options, megabytes):
    pool = make_pool(**options)
    ids = []
    for _ in range(4):
        ids.append(pool.call(jobs.leak, megabytes, cpu_seconds=5))
    assert ids[0] == ids[2] != ids[3]
    assert not is_alive(ids[0])


async def test_calls_with_one_key_return_to_one_worker(make_pool):
    pool = make_pool(2)
    homes = await asyncio.gather(*(pool.run(jobs.nap, 0.1, cpu_seconds=5, key=key) for key in "ab"))
    assert homes[0] != homes[1]
    assert [await pool.run(os.getpid, cpu_seconds=5, key=key) for key in "abba"] == [*homes, *homes[::-1]]


async def test_a_queued_call_whose_key_the_worker_knows_goes_first(make_pool):
    pool, keys = make_pool(), ["a", "b", None, "c", None, "b", "a"]
    times = await asyncio.gather(*(pool.run(time.monotonic_ns, cpu_seconds=5, key=key) for key in keys))
    assert sorted(range(len(keys)), key=times.__getitem__) == [0, 6, 1, 5, 2, 3, 4]


async def test_a_cancelled_call_does_not_run_and_a_queued_one_reports_its_wait(make_pool):
    pool, delays = make_pool(), []
    calls = [(jobs.nap, 1.3), (jobs.damage,), (jobs.crash_if_damaged,)]
    busy, cancelled, last = (
        asyncio.ensure_future(pool.run(*call, cpu_seconds=5, on_progress=delays.append)) for call in calls
    )
    await asyncio.sleep(0.05)
    cancelled.cancel()
    assert await last == "sound"
    assert pool.process_ids == [await busy]
    assert max(delays) >= 1


async def test_workers_die_with_their_parent():
    script = (
        "import os, time; from scirl.workers import WorkerPool; pool = WorkerPool('orphan');"
        "print(pool.call(os.getpid, cpu_seconds=5), flush=True); pool.call(time.sleep, 1000, cpu_seconds=1000)"
    )
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE) as parent:
        worker = int(parent.stdout.readline())
        await asyncio.sleep(0.3)
        parent.kill()

    async def is_gone():
        return not is_alive(worker)

    await until(is_gone, 20)
