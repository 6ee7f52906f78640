"""Stands between rollouts and training, as verl's custom sampler: stores episodes and leaves lost ones out."""

import time
from typing import Any

import transfer_queue as tq
from omegaconf import DictConfig, OmegaConf
from transfer_queue import KVBatchMeta
from verl.trainer.ppo.v1.replay_buffer import ReplayBuffer, ReplayBufferAsync

from scirl.agent import Episode, StopReason
from scirl.errors import ScirlError
from scirl.training.groups import LossWatch, batch_metrics, commonest_cause, trainable
from scirl.training.run_folder import RunFolder, append_episodes
from scirl.training.settings import Settings

_POLL_SECONDS = 0.2  # verl's own 2 s is most of a small model's step
_WORKER_START_SECONDS = 120


class EpisodeSampler(ReplayBuffer):
    def __init__(self, config: DictConfig, run: RunFolder, **arguments: Any) -> None:
        super().__init__(**arguments)
        self._settings = Settings.of(config)
        self._rollout = config.actor_rollout_ref.rollout
        self._run = run
        self._watch = LossWatch(self._settings.groups)
        self._last_change: tuple[object, float] = (None, 0.0)

    def sample(self, global_steps: int, partition_id: str, batch_size: int) -> tuple[KVBatchMeta, dict[str, Any]]:
        if partition_id == "val":
            return self._sample_held_out(global_steps, batch_size), {}
        seen: list[Episode] = []
        while True:
            batch, metrics, episodes = self._collect(global_steps, partition_id, batch_size, self._rollout.n)
            seen += episodes
            kept = trainable(episodes, self._settings.groups, self._rollout.n)
            batch = _keep(batch, kept)
            self._watch.record(episodes, sum(kept))
            if any(kept):
                ours = batch_metrics(seen) | {"left_out": len(seen) - sum(kept)}
                return batch, metrics | {f"train/{name}": value for name, value in ours.items()}
            self.refill_fn(batch_size)

    def _sample_held_out(self, step: int, batch_size: int) -> KVBatchMeta:
        batch, _, episodes = self._collect(step, "val", batch_size, self._rollout.val_kwargs.n)
        if all(episode.lost for episode in episodes):
            raise ScirlError(f"Stopped: all {len(episodes)} held-out episodes were lost. {commonest_cause(episodes)}")
        return _keep(batch, [not episode.lost for episode in episodes])

    def _collect(
        self, step: int, partition: str, batch_size: int, group_size: int
    ) -> tuple[KVBatchMeta, dict[str, Any], list[Episode]]:
        """The episodes are in the batch's order, followed by one for each rollout that never arrived."""
        self._last_change = (None, 0.0)
        batch, metrics = super().sample(global_steps=step, partition_id=partition, batch_size=batch_size)
        episodes = []
        if batch.keys:
            fields = tq.kv_batch_get(keys=batch.keys, partition_id=partition, select_fields=["extra_fields"])
            episodes = [
                Episode.model_validate_json(getattr(row, "data", row)["episode"]) for row in fields["extra_fields"]
            ]
        error = f"the agent loop raised an exception; see {self._run.logs / 'grpo.log'}."
        missing = Episode(task_id="", environment="", stop_reason=StopReason.LOST, error=error)
        episodes += [missing] * (batch_size * group_size - len(episodes))
        path = self._run.episode_file("held_out" if partition == "val" else "train", step)
        append_episodes(path, sorted(episodes, key=lambda episode: (episode.task_id, episode.group or "")))
        return batch, metrics, episodes

    def _wait_for_next_poll(self, partition_id: str, last_debug_time: float) -> float:
        """Episodes end by their own deadline, but not if their worker dies. See patches.py."""
        waiting = frozenset(self.pending_keys[partition_id] | self.running_keys[partition_id])
        state, now = (waiting, len(self.partitions[partition_id])), time.monotonic()
        if state != self._last_change[0]:
            self._last_change = (state, now)
        elif (idle := now - self._last_change[1]) > self._settings.limits.stall_seconds + _WORKER_START_SECONDS:
            raise ScirlError(
                f"Stopped: no episode has ended for {idle:.0f} s, longer than any should last, so an agent-loop worker "
                f"has died or hung. See {self._run.logs / 'grpo.log'}, then run the same command to resume."
            )
        return super()._wait_for_next_poll(partition_id, last_debug_time)


class AsyncEpisodeSampler(EpisodeSampler, ReplayBufferAsync):
    pass


def episode_sampler(trainer_mode: str, sampler_kwargs: DictConfig, **arguments: Any) -> EpisodeSampler:
    """verl does not give a custom sampler the config, so that comes from the file."""
    config = OmegaConf.load(sampler_kwargs.config_file)
    assert isinstance(config, DictConfig)
    return (EpisodeSampler if trainer_mode == "sync" else AsyncEpisodeSampler)(
        config,
        RunFolder(sampler_kwargs.run),
        trainer_mode=trainer_mode,
        sampler_kwargs=sampler_kwargs,
        poll_interval=_POLL_SECONDS,
        **arguments,
    )


def _keep(batch: KVBatchMeta, kept: list[bool]) -> KVBatchMeta:
    """verl pads a short batch with masked rows that belong to no group."""
    if dropped := [key for key, keep in zip(batch.keys, kept, strict=False) if not keep]:
        tq.kv_clear(keys=dropped, partition_id=batch.partition_id)
    rows = [index for index in range(len(batch.keys)) if kept[index]]
    keys, tags = [batch.keys[index] for index in rows], [batch.tags[index] for index in rows]
    return KVBatchMeta(partition_id=batch.partition_id, keys=keys, tags=tags)
