"""Measures the CPU-seconds of one training step's tool calls and scoring, beside the published way's.

    .venv/bin/python benchmarks/step.py [equations] [reactions] [reactions-unfitted] [--tasks 32] [--sample 16]

A step is 8 rollouts of each task, all at once, each with ten fixed tool calls and no model. They go through the real
episode loop and a real sandbox server, and every process is counted. The published way plays a sample of the same
episodes, and is scaled to the step. For growth, the same episodes are played again as ten steps of a tenth the size.
Each way runs in new processes, after a warm-up on another task, so none finds what another has cached.
"""

import os

os.environ.update(dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"], "1"))

import argparse
import asyncio
import functools
import multiprocessing
import random
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from statistics import fmean, stdev

import numpy as np
import psutil

import step_equations
import step_reactions
from sandbox import our_server
from scirl.agent import Episode, Limits, run_episode
from scirl.envs import make_environment
from scirl.sandbox.client import HttpSandbox
from step_turns import Replay, Script

ROLLOUTS, GROWTH = 8, 10
WORKLOADS = {
    "equations": (step_equations, step_equations.script),
    "reactions": (step_reactions, step_reactions.script),
    "reactions-unfitted": (step_reactions, functools.partial(step_reactions.script, fitting=False)),
}
LIMITS = Limits(turns=20)


def cpu_seconds(server: psutil.Process | None = None) -> Counter[str]:
    """Of this process and all below it, living or ended. Nothing may be running meanwhile."""
    own, spent = psutil.Process(), Counter()
    warm = server.children() if server else []
    for process in [own, *own.children(recursive=True)]:
        part = "episode loop" if process == own else "server" if process == server else "workers"
        times = process.cpu_times()
        spent["sandboxed code" if process in warm else part] += times.user + times.system
        ran_code = process == server or process in warm
        spent["sandboxed code" if ran_code else "workers"] += times.children_user + times.children_system
    return spent


async def play(scripts: Sequence[Script], sandbox: HttpSandbox) -> list[Episode]:
    return await asyncio.gather(
        *(run_episode(make_environment(script.task, sandbox), Replay(script), LIMITS) for script in scripts)
    )


def ours(warm_up: Sequence[Script], steps: Sequence[Sequence[Script]]) -> tuple[Counter[str], float, list[Episode]]:
    """The steps' CPU-seconds by part, those of starting and warming up, and the episodes."""

    async def measured(url: str, server: psutil.Process) -> tuple[Counter[str], float, list[Episode]]:
        async with HttpSandbox([url], reply_seconds=LIMITS.grace_seconds / 3) as sandbox:
            await play(warm_up, sandbox)
            before = cpu_seconds(server)
            episodes = [episode for step in steps for episode in await play(step, sandbox)]
            return cpu_seconds(server) - before, before.total(), episodes

    with our_server() as (url, server):
        return asyncio.run(measured(url, server))


def published(name: str, warm_up: Sequence[Script], sample: Sequence[Script]) -> list[tuple[float, float]]:
    """Each episode's CPU-seconds and reward."""
    results = []
    for script in [*warm_up, *sample]:
        episode = WORKLOADS[name][0].Published(script)
        before = cpu_seconds().total()
        reward = episode.play()
        results.append((cpu_seconds().total() - before, reward))
    return results[len(warm_up) :]


def in_new_process(function: Callable, *arguments: object):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(function, *arguments).result()


def sample_of(groups: Sequence[Sequence[Script]], count: int) -> list[Script]:
    """Spread evenly over the tasks, and over the kinds of rollout."""
    order = random.Random(0).sample(groups, len(groups))
    return [order[number % len(order)][(number + number // len(order)) % ROLLOUTS] for number in range(count)]


def compare(name: str, task_count: int, sample_size: int, seed: int, growth: bool) -> None:
    module, script = WORKLOADS[name]
    *groups, warm_up = ([script(task, n) for n in range(ROLLOUTS)] for task in module.tasks(task_count + 1, seed))
    step = [script for group in groups for script in group]

    parts, start, episodes = in_new_process(ours, warm_up[:4], [step])
    played = list(zip(step, episodes, strict=True))
    print(f"{name}: {len(step)} episodes on {task_count} tasks")
    print(f"  scirl: {parts.total():.1f} CPU-s a step, after {start:.1f} to start and warm up")
    print("    " + ", ".join(f"{part} {seconds:.1f}" for part, seconds in parts.most_common()))
    right, wrong = ([one.reward or 0 for script, one in played if script.right == kind] for kind in (True, False))
    print(f"    mean reward {fmean(right):.2f} for the true form, {fmean(wrong):.2f} for the others")
    surprises = [line for script, episode in played for line in script.surprises(episode)]
    print(f"    {len(surprises)} calls did not go as written", *surprises, sep="\n      ", flush=True)

    if growth:
        shares = np.array_split(np.arange(task_count), GROWTH)
        steps = [[script for index in share for script in groups[index]] for share in shares]
        small, _, again = in_new_process(ours, warm_up[:4], steps)
        each = small.total() / GROWTH
        print(f"  growth: {each:.2f} CPU-s a step of {len(step) / GROWTH:g} episodes on average, so", end=" ")
        print(f"{GROWTH} times the episodes cost {parts.total() / each:.2f} times as much")
        print("    " + ", ".join(f"{part} {seconds / GROWTH:.2f}" for part, seconds in small.most_common()))
        changed = sum(one.reward != other.reward for one, other in zip(episodes, again, strict=True))
        print(f"    {changed} rewards differ between the two sizes", flush=True)

    sample = sample_of(groups, sample_size)
    costs, earned = zip(*in_new_process(published, name, warm_up[:1], sample), strict=True)
    scaled, error = len(step) * fmean(costs), len(step) * stdev(costs) / len(costs) ** 0.5
    print(f"  published: {scaled:.0f} CPU-s a step (standard error {error:.0f}), scaled from {len(sample)} episodes")
    print(f"    mean reward {fmean(earned):.2f}, by its own measure")
    print(f"  published over scirl: {scaled / parts.total():.1f}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("workloads", nargs="*", default=list(WORKLOADS), help=", ".join(WORKLOADS))
    parser.add_argument("--tasks", type=int, default=32, help=f"each is played {ROLLOUTS} times")
    parser.add_argument("--sample", type=int, default=16, help="episodes that the published way plays")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--no-growth", action="store_true", help="leave out the smaller steps")
    options = parser.parse_args()
    if unknown := set(options.workloads) - WORKLOADS.keys():
        parser.error(f"there is no workload {min(unknown)}; there are {', '.join(WORKLOADS)}")
    if options.tasks < (1 if options.no_growth else GROWTH):
        parser.error(f"--tasks must be at least {GROWTH}, or 1 with --no-growth")
    if not 2 <= options.sample <= ROLLOUTS * options.tasks:
        parser.error("--sample must be from 2 to the number of episodes")
    for name in options.workloads:
        compare(name, options.tasks, options.sample, options.seed, not options.no_growth)


if __name__ == "__main__":
    main()
