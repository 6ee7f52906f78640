"""What the stored episodes of an evaluation come to. It holds no times, so the same episodes give the same summary."""

from collections import Counter
from collections.abc import Sequence
from statistics import fmean, median
from typing import Any

from scirl.evaluation.intervals import bootstrap_interval
from scirl.evaluation.results import Results, Values, is_error, task_means
from scirl.evaluation.run_folder import FORMAT_VERSION


def summarise(results: Results) -> dict[str, Any]:
    values, ledger, episodes = results.values(), results.ledger, results.ledger.finished()
    trials = list(results.trials())
    unfinished = [(label.id, repeat) for label, repeat in trials if not results.is_over(label, repeat)]
    return {
        "format_version": FORMAT_VERSION,
        "model": results.config["model"],
        "protocol": results.config["protocol"],
        "complete": not unfinished,
        "repeats": results.config["repeats"],
        "trials": {
            "planned": len(trials),
            "finished": len(trials) - len(unfinished),
            "without_result": sum(not ledger.history(key) for key in unfinished),
        },
        "episodes": len(episodes),
        "lost_episodes": len(ledger.lost),
        "stop_reasons": dict(sorted(Counter(str(episode.stop_reason) for episode in episodes).items())),
        "context_overflows": sum(episode.usage.context_overflows for episode in episodes),
        "turns": sum(episode.counts.turns for episode in episodes),
        "tool_calls": sum(episode.counts.tool_calls for episode in episodes),
        "malformed_calls": sum(episode.counts.malformed_calls for episode in episodes),
        "void_turns": sum(episode.counts.void_turns for episode in episodes),
        "tokens": {"prompt": ledger.prompt_tokens, "completion": ledger.completion_tokens},
        **_statistics(values, sorted(label.id for label in results.labels)),
        "groups": {name: _statistics(values, ids) for name, ids in results.groups().items()},
    }


def _statistics(values: Values, ids: Sequence[str]) -> dict[str, Any]:
    """Repeats are averaged within a task first: it is tasks that are sampled, and resampled."""
    means = {metric: list(found.values()) for metric in sorted(values) if (found := task_means(values[metric], ids))}
    return {
        "tasks": len(ids),
        "metrics": {metric: fmean(column) for metric, column in means.items()},
        "intervals": {metric: bootstrap_interval(column) for metric, column in means.items() if not is_error(metric)},
        "medians": {
            metric: median(value for task in ids for value in values[metric].get(task, ())) for metric in means
        },
        "counts": {metric: len(column) for metric, column in means.items()},
    }
