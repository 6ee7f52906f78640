"""A training run from start to end: tasks, warm start, GRPO, export. A finished stage is not repeated."""

import asyncio
import json
import os
import shutil
import tempfile
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from pathlib import Path
from typing import Any, Protocol

from omegaconf import DictConfig

from scirl.agent import Sandbox, Task
from scirl.data_prep.equation_generator import generate_equation_tasks
from scirl.data_prep.sources import read_tasks
from scirl.data_prep.task_files import TaskFile, write_tasks
from scirl.data_prep.transcripts import play_baseline
from scirl.errors import ScirlError
from scirl.files import remove, replacing
from scirl.sandbox.client import TOKEN_VARIABLE
from scirl.sandbox.server import embedded_server
from scirl.training import preflight, resources, verl_configs
from scirl.training.export import export
from scirl.training.models import CONFIG_ONLY, WHOLE_MODEL, model_folder
from scirl.training.run_folder import RunFolder, append_episodes
from scirl.training.settings import Settings
from scirl.training.stage import run_stage
from scirl.training.summary import held_out_metrics, write_summary


class Progress(Protocol):
    def begin(self, activity: str, total: int | None = None, done: int = 0) -> None: ...

    def advance(self, detail: str = "") -> None: ...

    def note(self, text: str) -> None: ...

    def step(self, metrics: dict[str, Any]) -> None: ...


def check(config: DictConfig) -> Settings:
    """The checks that need nothing but the config."""
    settings = Settings.of(config)
    preflight.check_config(config, settings)
    if preflight.is_local(config):
        resources.ray_cpus(config)
        resources.check_logical_gpus(config)
    return settings


async def train(config: DictConfig, run: RunFolder, progress: Progress) -> dict[str, Any]:
    """Train, or go on training, and return the summary. Cancelling it ends every process that it started."""
    settings = check(config)
    name = config.actor_rollout_ref.model.path
    pretrained = None if name is None else model_folder(str(name), CONFIG_ONLY)
    if config.trainer.device == "cpu" and settings.check_memory:
        resources.check_memory(config, settings, pretrained)
    with run.claim(config):
        return await _Training(config, settings, run, progress).complete()


class _Training:
    def __init__(self, config: DictConfig, settings: Settings, run: RunFolder, progress: Progress) -> None:
        self.config = config
        self.settings = settings
        self.run = run
        self.progress = progress

    async def complete(self) -> dict[str, Any]:
        run = self.run
        steps = preflight.planned_steps(self.config, self._write_tasks())
        resumed = run.last_step()
        if resumed > steps:
            raise ScirlError(f"{run.root} is already at step {resumed}. Raise trainer.total_training_steps to go on.")
        if resumed:
            self.progress.note(f"Resuming from step {resumed} of {steps}.")
        run.rewind(resumed)
        evaluated = self.config.trainer.test_freq <= 0 or run.episode_file("held_out", steps).exists()
        if resumed < steps or not evaluated:
            run.summary.unlink(missing_ok=True)  # it marks the export as that of the last step
            async with self._sandbox() as (sandbox, urls, token):
                model = await self._starting_model(sandbox)
                await self._grpo(model, steps, urls, token)
        if not (run.summary.exists() and run.export.exists()):
            self.progress.begin("Exporting")
            await export(run, run.export)
        return write_summary(run)

    def _write_tasks(self) -> int:
        """The run keeps its own copy, so that it resumes on the same tasks. Returns the number to train on."""
        self.progress.begin("Preparing tasks")
        data, generated, described = self.config.data, self.settings.generated_tasks, []
        for stream, path, sources, count in (
            ("train", self.run.train_tasks, data.train_files, generated.train),
            ("held_out", self.run.held_out_tasks, data.val_files, generated.held_out),
        ):
            if not path.exists():
                tasks: Iterator[Task]
                if sources:
                    tasks = read_tasks([sources] if isinstance(sources, str) else map(str, sources))
                else:
                    tasks = generate_equation_tasks(count, self.settings.seed, generated.rows, stream)
                write_tasks(path, tasks)
            described.append(f"{len(TaskFile(path))} {'from files' if sources else 'generated'}")
        self.progress.note(f"Tasks: {described[0]} to train on, {described[1]} held out.")
        return len(TaskFile(self.run.train_tasks))

    @asynccontextmanager
    async def _sandbox(self) -> AsyncIterator[tuple[Sandbox, list[str], str | None]]:
        self.progress.begin("Checking the sandbox")
        urls, token = self.settings.sandbox.urls, os.environ.get(TOKEN_VARIABLE)
        async with AsyncExitStack() as stack:
            if not urls:
                server = await stack.enter_async_context(embedded_server(self.settings.sandbox.workers))
                urls, token = [server.url], server.token
            for url in urls:
                async with self.settings.connect([url], token) as one_server:
                    await preflight.check_sandbox(one_server, self.settings.limits.call_seconds)
            yield await stack.enter_async_context(self.settings.connect(urls, token)), urls, token

    async def _starting_model(self, sandbox: Sandbox) -> Path:
        run, name = self.run, self.config.actor_rollout_ref.model.path
        warm_start_due = self.settings.warm_start.transcripts and not run.warm_model.exists()
        if run.warm_model.exists():
            model = run.warm_model
        elif name is None:
            model = run.new_model
        else:
            self.progress.begin(f"Fetching {name}")
            model = model_folder(str(name), WHOLE_MODEL)
        if warm_start_due:
            await self._play_transcripts(sandbox)
        if not run.last_step():
            await self._prepare(model)
        if warm_start_due:
            await self._fine_tune(model)
        return run.warm_model if warm_start_due else model

    async def _play_transcripts(self, sandbox: Sandbox) -> None:
        settings, count = self.settings, self.settings.warm_start.transcripts
        self.progress.begin("Playing the baseline", count)
        tasks = TaskFile(self.run.train_tasks)
        episodes = await play_baseline(tasks, count, settings.seed, sandbox, settings.limits, self.progress.advance)
        with replacing(self.run.transcripts) as partial:
            append_episodes(partial, episodes)
        reward = sum(episode.reward or 0 for episode in episodes) / count
        self.progress.note(f"Baseline: {count} transcripts, mean reward {reward:.3f}.")

    async def _prepare(self, model: Path) -> None:
        self.progress.begin("Preparing the model")
        notes = self.run.work / "notes.txt"
        with self._scratch() as (_, variables):
            arguments = [str(self.run.root), str(model), str(notes)]
            await run_stage("scirl.verl.prepare", arguments, log=self.run.logs / "prepare.log", variables=variables)
        for line in notes.read_text(encoding="utf-8").splitlines():
            self.progress.note(line)

    async def _fine_tune(self, model: Path) -> None:
        run, warm_start, ranks = self.run, self.settings.warm_start, self.config.trainer.n_gpus_per_node
        self.progress.begin("Warm start", warm_start.steps)
        sft = verl_configs.sft_config(self.config, warm_start, run, model)
        arguments = verl_configs.hydra_arguments(sft, run.work / "sft.yaml")
        losses: list[float] = []

        def on_row(row: dict[str, Any]) -> None:
            losses.append(row["train/loss"])
            self.progress.advance(f"loss {losses[-1]:.3f}")

        follow = _follower(verl_configs.metrics_log(run), on_row)
        with self._scratch() as (scratch, variables):
            variables |= {"VERL_FILE_LOGGER_PATH": str(verl_configs.metrics_log(run))}
            try:
                async with asyncio.TaskGroup() as group:
                    for rank in range(ranks):
                        own = verl_configs.rank_variables(rank, ranks, scratch)
                        log = run.logs / ("warm_start.log" if rank == 0 else f"warm_start_{rank}.log")
                        stage = run_stage(
                            "verl.trainer.sft_trainer", arguments, log=log, variables=variables | own, on_poll=follow
                        )
                        group.create_task(stage)
            except ExceptionGroup as errors:
                raise errors.exceptions[0] from None
        output = Path(sft.trainer.default_local_dir)
        (output / f"global_step_{warm_start.steps}" / "huggingface").rename(run.warm_model)
        remove(output)
        self.progress.note(f"Warm start: {warm_start.steps} steps, loss {losses[0]:.3f} to {losses[-1]:.3f}.")

    async def _grpo(self, model: Path, steps: int, urls: Sequence[str], token: str | None) -> None:
        run = self.run
        self.progress.begin("GRPO", steps, run.last_step())
        ppo = verl_configs.ppo_config(self.config, run, model, steps, urls)
        arguments = verl_configs.hydra_arguments(ppo, run.work / "ppo.yaml")

        def on_row(row: dict[str, Any]) -> None:
            row |= held_out_metrics(run, row["step"])
            run.add_metrics(row)
            self.progress.step(row)

        follow = _follower(verl_configs.metrics_log(run), on_row)
        with self._scratch() as (scratch, variables):
            variables |= verl_configs.ray_variables(self.config, scratch) | ({TOKEN_VARIABLE: token} if token else {})
            try:
                log = run.logs / "grpo.log"
                await run_stage("verl.trainer.main_ppo", arguments, log=log, variables=variables, on_poll=follow)
            finally:
                for ray_logs in scratch.glob("ray/session_latest/logs"):
                    remove(run.logs / "ray")
                    shutil.move(ray_logs.resolve(), run.logs / "ray")
        if run.last_step() != steps:
            raise ScirlError(f"verl ended with its last checkpoint at step {run.last_step()} of {steps}. See {log}.")

    @contextmanager
    def _scratch(self) -> Iterator[tuple[Path, dict[str, str]]]:
        # Ray puts sockets here, and a socket's path may have only about 100 characters.
        parent = None if len(tempfile.gettempdir()) <= 20 else "/tmp"
        with tempfile.TemporaryDirectory(prefix="scirl-", dir=parent, ignore_cleanup_errors=True) as name:
            yield Path(name), verl_configs.stage_variables(self.config, Path(name))


def _follower(path: Path, on_row: Callable[[dict[str, Any]], None]) -> Callable[[], None]:
    """Returns a function that passes on, flattened, the lines that verl's file logger has finished since last time."""
    path.write_bytes(b"")
    position = 0

    def follow() -> None:
        nonlocal position
        with path.open("rb") as file:
            file.seek(position)
            for line in file:
                if line.endswith(b"\n"):
                    position += len(line)
                    entry = json.loads(line)
                    on_row({"step": entry["step"], **entry["data"]})

    return follow
