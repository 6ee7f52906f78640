"""Generates any number of tasks, on several cores if asked. A task depends on its seed, stream and position alone."""

from collections import Counter, deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np

from scirl.agent import Task
from scirl.data_prep.graded.kinds import Kind
from scirl.data_prep.graded.problems import draw_problem
from scirl.workers import WorkerPool

_CPU_SECONDS = 600

_Drawn = tuple[Task, Counter[str]]


def generate_graded_tasks(
    count: int, seed: int, kind: Kind, stream: str = "train", workers: int = 1, dropped: Counter[str] | None = None
) -> Iterator[Task]:
    """Streams of different names share no task. `dropped` is told of the problems that did not pass, by reason."""
    for task, reasons in _in_order(count, seed, kind, stream, min(workers, count)):
        if dropped is not None:
            dropped.update(reasons)
        yield task


def _draw(index: int, seed: int, kind: Kind, stream: str) -> _Drawn:
    problem, dropped = draw_problem(kind, index, np.random.default_rng([seed, index, *stream.encode()]))
    return problem.to_task(f"{stream}-{index}"), dropped


def _in_order(count: int, seed: int, kind: Kind, stream: str, workers: int) -> Iterator[_Drawn]:
    if workers <= 1:
        yield from (_draw(index, seed, kind, stream) for index in range(count))
        return
    pool, threads = WorkerPool("generator", workers), ThreadPoolExecutor(2 * workers)
    ahead: deque[Future[_Drawn]] = deque()
    try:
        for index in range(count):
            ahead.append(threads.submit(pool.call, _draw, index, seed, kind, stream, cpu_seconds=_CPU_SECONDS))
            if len(ahead) > 32 * workers:  # enough to work past a slow problem, and no more in memory
                yield ahead.popleft().result()
        yield from (future.result() for future in ahead)
    finally:
        threads.shutdown(wait=False, cancel_futures=True)
        pool.close()
