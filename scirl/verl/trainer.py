"""Hooks on whichever of verl's trainers runs: they report what it does, and make it save and stop on request."""

from typing import Any

from omegaconf import DictConfig
from verl.trainer.ppo.v1 import trainer_base

from scirl.training.run_folder import RunFolder
from scirl.training.supervision import Activity, Suspended, TrainerChannel


class Hooks(trainer_base.PPOTrainer):
    def __init__(self, config: DictConfig) -> None:
        super().__init__(config)
        self._run_folder = RunFolder(config.trainer.v1.sampler.sampler_kwargs.run)
        self._channel = TrainerChannel(self._run_folder.work)
        self._steps_ended = 0
        self._unsaved = False
        self._stopping = False

    def _report(self, doing: str) -> None:
        self._channel.report(Activity(doing, self._steps_ended, self._unsaved))

    def fit(self, *arguments: Any) -> None:
        try:
            super().fit(*arguments)
        except Suspended:
            self.logger.finish()  # `scirl train` ends this process when it reads the report below
        self._unsaved = False
        self._report("shutting down")

    def on_step_begin(self) -> None:
        if self._stopping:
            raise Suspended
        self._unsaved = True
        self._report(f"starting step {self.global_steps}")
        super().on_step_begin()

    def on_sample_begin(self) -> None:
        self._report(f"waiting for the rollouts of step {self.global_steps}")
        super().on_sample_begin()

    def on_sample_end(self) -> None:
        self._report(f"computing the update of step {self.global_steps}")
        super().on_sample_end()

    def step(self, *arguments: Any) -> Any:
        batch = super().step(*arguments)
        if self._channel.stop_requested():
            self.config.trainer.save_freq = 1  # verl reads it next, while the rollout engine still sleeps
        return batch

    def _save_checkpoint(self) -> None:
        self._report(f"saving the checkpoint of step {self.global_steps}")
        super()._save_checkpoint()
        self._run_folder.saved.record_sizes(self.global_steps)
        self._unsaved = False

    def on_step_end(self) -> None:
        if not self._unsaved and self._channel.stop_requested():
            # The step's metrics are still to be logged. Its evaluation is made up on resuming.
            self._stopping = self._unsaved = True
            self.config.trainer.test_freq = 0
        self._report(f"sending the weights of step {self.global_steps} to the rollout engine")
        super().on_step_end()
        self._steps_ended += 1

    def on_validate_begin(self) -> None:
        self._report(f"evaluating step {self.global_steps} on the held-out tasks")
        super().on_validate_begin()


def add_hooks(mode: str) -> None:
    """verl's registry refuses a second class for a mode, and other code depends on the modes' names."""
    stock = trainer_base.get_trainer_cls(mode)
    trainer_base.TRAINER_REGISTRY[mode] = type(stock.__name__, (Hooks, stock), {})
