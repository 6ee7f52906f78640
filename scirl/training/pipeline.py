"""A training run from start to end: tasks, warm start, GRPO, export. A finished stage is not repeated."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from omegaconf import DictConfig

from scirl.agent import Sandbox, Task
from scirl.data_prep.sources import first_file, read_tasks
from scirl.data_prep.task_files import TaskFile, write_tasks
from scirl.data_prep.transcripts import play_baseline
from scirl.errors import ScirlError
from scirl.files import replacing
from scirl.training import preflight, resources, trainers, verl_configs
from scirl.training.backends import backend_variables, for_this_machine
from scirl.training.export import export
from scirl.training.generated import generated_tasks
from scirl.training.mixture import parts_of, read_labels
from scirl.training.models import CONFIG_ONLY, WHOLE_MODEL, WITHOUT_WEIGHTS, model_folder
from scirl.training.progress import Progress
from scirl.training.readiness import check_machine
from scirl.training.run_folder import RunFolder, append_episodes
from scirl.training.sandboxes import open_sandbox
from scirl.training.settings import Settings
from scirl.training.stage import run_stage
from scirl.training.summary import restore_step, summarised_step, write_summary
from scirl.training.supervision import Suspension
from scirl.training.teaching import copy_transcripts
from scirl.training.tracking import with_tracking


def check(config: DictConfig) -> Settings:
    """The checks that need nothing but the config."""
    settings = Settings.of(config)
    preflight.check_config(config, settings)
    if preflight.is_local(config):
        resources.ray_cpus(config)
        resources.check_logical_gpus(config)
    return settings


async def train(
    config: DictConfig, run: RunFolder, progress: Progress, suspension: Suspension | None = None
) -> dict[str, Any]:
    """Train, or go on training, and return the summary. Cancelling it ends every process that it started.

    Raises `Suspended` after `suspension.ask()`, once the step under way is saved.
    """
    suspension = suspension or Suspension()
    fitted, settings = _preflight(config, run, progress, trains_here=True)
    with run.claim(config):
        fitted = with_tracking(fitted, run.root, progress.note)
        return await suspension.watch(_Training(fitted, settings, run, progress, suspension).complete())


async def prepare(config: DictConfig, run: RunFolder, progress: Progress) -> None:
    """All that needs no GPU and no sandbox: the checks, the tasks and the model's files."""
    fitted, settings = _preflight(config, run, progress, trains_here=False)
    with run.claim(config):
        await _Training(fitted, settings, run, progress, Suspension()).prepare()


def _preflight(
    config: DictConfig, run: RunFolder, progress: Progress, trains_here: bool
) -> tuple[DictConfig, Settings]:
    """Returns the config as this machine can run it. That one is not stored, since the next machine may differ."""
    settings, name = check(config), config.actor_rollout_ref.model.path
    fitted = for_this_machine(config, progress.note)
    pretrained = None if name is None else model_folder(str(name), CONFIG_ONLY)
    check_machine(fitted, settings, pretrained, run.root, progress.note, trains_here)
    return fitted, settings


class _Training:
    def __init__(
        self, config: DictConfig, settings: Settings, run: RunFolder, progress: Progress, suspension: Suspension
    ) -> None:
        self.config = config
        self.settings = settings
        self.run = run
        self.progress = progress
        self.suspension = suspension

    async def prepare(self) -> None:
        preflight.planned_steps(self.config, self._write_tasks())
        if self.config.actor_rollout_ref.model.path is not None and not self.run.warm_model.exists():
            if not self.run.last_step():
                await self._check_and_tokenise(self._fetch(WITHOUT_WEIGHTS))
            self._fetch(WHOLE_MODEL)

    async def complete(self) -> dict[str, Any]:
        run = self.run
        with self.suspension.blocking():
            steps = preflight.planned_steps(self.config, self._write_tasks())
        resumed = self._settle_checkpoints()
        if resumed > steps:
            raise ScirlError(f"{run.root} is already at step {resumed}. Raise trainer.total_training_steps to go on.")
        if resumed:
            self.progress.note(f"Resuming from step {resumed} of {steps}.")
        run.rewind(resumed)
        restore_step(run, resumed)
        run.prune(self.config.trainer.max_actor_ckpt_to_keep, resumed)
        if resumed < steps or verl_configs.evaluation_due(self.config, run, steps):
            run.summary.unlink(missing_ok=True)  # it marks the export as that of the last step
            async with open_sandbox(self.config, self._task_files(), self.progress) as sandbox:
                model = await self._starting_model(sandbox.client)
                await trainers.grpo(sandbox.config, run, model, steps, sandbox.token, self.progress, self.suspension)
        if not (summarised_step(run) == steps and run.export.exists()):
            self.progress.begin("Exporting")
            # A run whose groups all tied is told so, and keeps its result.
            await export(run, run.export, allow_unchanged=True, note=self.progress.note)
        return write_summary(run)

    def _settle_checkpoints(self) -> int:
        """Returns the step to go on from."""
        trained = self.run.last_step()
        for note in self.run.saved.settle():
            self.progress.note(note)
        if trained and not self.run.last_step():
            raise self.run.nothing_to_resume()
        return self.run.last_step()

    def _write_tasks(self) -> int:
        """The run keeps its own copy, so that it resumes on the same tasks. Returns the number to train on."""
        self.progress.begin("Preparing tasks")
        data, described = self.config.data, []
        for stream, path, sources in (
            ("train", self.run.train_tasks, data.train_files),
            ("held_out", self.run.held_out_tasks, data.val_files),
        ):
            if not path.exists():
                tasks: Iterator[Task]
                if sources:
                    tasks = read_tasks(_sources(sources), notes=self.progress.note)
                else:
                    tasks = generated_tasks(self.settings.generated_tasks, self.settings.seed, stream)
                write_tasks(path, tasks)
            described.append(f"{len(TaskFile(path))} {'from files' if sources else 'generated'}")
        self.progress.note(f"Tasks: {described[0]} to train on, {described[1]} held out.")
        self._check_mixture()
        if self.settings.warm_start.files and not self.run.warm_model.exists():
            self.progress.note(f"Warm start: {copy_transcripts(self.settings, self.run)} transcripts from files.")
        return len(TaskFile(self.run.train_tasks))

    def _check_mixture(self) -> None:
        if self.settings.mixture:
            labels = read_labels(self.run.train_tasks, self.config.data.train_max_samples)
            parts = parts_of(labels, self.settings.mixture).items()
            shares = (f"{name} {part.share:.0%} ({len(part.tasks)} tasks)" for name, part in parts)
            self.progress.note(f"Mixture: {', '.join(shares)}.")

    def _task_files(self) -> list[Path]:
        """The run's own, and a sample of those that they were read from."""
        sources = [*_sources(self.config.data.train_files), *_sources(self.config.data.val_files)]
        return [self.run.train_tasks, self.run.held_out_tasks, *filter(None, map(first_file, sources))]

    async def _starting_model(self, sandbox: Sandbox) -> Path:
        run, name = self.run, self.config.actor_rollout_ref.model.path
        warm_start_due = self.settings.warm_start.wanted and not run.warm_model.exists()
        pretrained = name is not None and not run.warm_model.exists()
        if pretrained:
            model = self._fetch(WITHOUT_WEIGHTS)
        else:
            model = run.warm_model if run.warm_model.exists() else run.new_model
        if warm_start_due and self.settings.warm_start.transcripts:
            await self._play_transcripts(sandbox)
        if not run.last_step():
            await self._check_and_tokenise(model)
        if pretrained:
            model = self._fetch(WHOLE_MODEL)
        if warm_start_due:
            await trainers.fine_tune(self.config, self.settings.warm_start, run, model, self.progress)
        return run.warm_model if warm_start_due else model

    def _fetch(self, files: Sequence[str]) -> Path:
        name = str(self.config.actor_rollout_ref.model.path)
        if files == WHOLE_MODEL:
            self.progress.begin(f"Fetching {name}")
        with self.suspension.blocking():
            return model_folder(name, files)

    async def _play_transcripts(self, sandbox: Sandbox) -> None:
        settings, count = self.settings, self.settings.warm_start.transcripts
        self.progress.begin("Playing the baseline", count)
        tasks = TaskFile(self.run.train_tasks)
        episodes = await play_baseline(
            tasks, count, settings.seed, sandbox, settings.limits, self.progress.advance, settings.environment
        )
        with replacing(self.run.transcripts) as partial:
            append_episodes(partial, episodes)
        reward = sum(episode.reward or 0 for episode in episodes) / count
        self.progress.note(f"Baseline: {count} transcripts, mean reward {reward:.3f}.")

    async def _check_and_tokenise(self, model: Path) -> None:
        self.progress.begin("Preparing the model")
        notes = self.run.work / "notes.txt"
        await run_stage(
            "scirl.verl.prepare",
            [str(self.run.root), str(model), str(notes)],
            log=self.run.logs / "prepare.log",
            variables=os.environ | backend_variables(self.config),
        )
        for line in notes.read_text(encoding="utf-8").splitlines():
            self.progress.note(line)


def _sources(files: Any) -> list[str]:
    return [files] if isinstance(files, str) else [str(file) for file in files or ()]
