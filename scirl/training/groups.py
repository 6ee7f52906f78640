"""Which episodes of a batch are trained on, what is logged of them, and when losing them stops the run."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from statistics import fmean

from scirl.agent import Episode, StopReason
from scirl.errors import ScirlError
from scirl.training.settings import Groups


def trainable(episodes: Sequence[Episode], settings: Groups, group_size: int) -> list[bool]:
    """A group's lone survivor goes too: verl would give it its raw reward as advantage."""
    kept = [not episode.lost and not (settings.leave_out_void and episode.counts.void_turns) for episode in episodes]
    sizes = Counter(episode.group for episode, keep in zip(episodes, kept, strict=True) if keep)
    return [keep and sizes[episode.group] >= min(2, group_size) for episode, keep in zip(episodes, kept, strict=True)]


def batch_metrics(episodes: Sequence[Episode]) -> dict[str, float]:
    """Rewards and rates are over the episodes that were not lost, of which there must be one."""
    played = [episode for episode in episodes if not episode.lost]
    rewards: dict[str | None, list[float]] = defaultdict(list)
    for episode in played:
        rewards[episode.group].append(episode.reward or 0.0)

    ties = [len(set(group)) == 1 for group in rewards.values() if len(group) > 1]

    def total(name: str) -> int:
        return sum(getattr(episode.counts, name) for episode in played)

    return {
        "reward": fmean(reward for group in rewards.values() for reward in group),
        "episodes": len(episodes),
        "lost": len(episodes) - len(played),
        "turns": total("turns") / len(played),
        "tool_calls": total("tool_calls") / len(played),
        "malformed_call_rate": total("malformed_calls") / max(total("tool_calls"), 1),
        "void_turn_rate": total("void_turns") / max(total("turns"), 1),
        **({"tied_group_rate": fmean(ties)} if ties else {}),
        **{f"stop/{reason}": fmean(episode.stop_reason is reason for episode in episodes) for reason in StopReason},
    }


class LossWatch:
    """Stops the run after `patience` batches in a row that lost too much or left nothing to train on."""

    def __init__(self, settings: Groups) -> None:
        self._settings = settings
        self._bad_batches = 0

    def record(self, episodes: Sequence[Episode], usable: int) -> None:
        lost = [episode for episode in episodes if episode.lost]
        bad = not usable or len(lost) > self._settings.max_lost_share * len(episodes)
        self._bad_batches = self._bad_batches + 1 if bad else 0
        if self._bad_batches < self._settings.patience:
            return
        if not lost:
            raise ScirlError(
                f"Stopped: {self._bad_batches} batches in a row had no group with two episodes free of void turns. "
                "Set groups.leave_out_void=false, or lengthen the warm start."
            )
        raise ScirlError(
            f"Stopped: {self._bad_batches} batches in a row lost too many episodes "
            f"({len(lost)} of {len(episodes)} in the last). {commonest_cause(lost)}"
        )


def commonest_cause(lost: Sequence[Episode]) -> str:
    ((cause, _),) = Counter(episode.error for episode in lost).most_common(1)
    return f"The commonest cause: {cause} Fix that, then run the same command to resume."
