"""The tables that either kind of run gets from its episodes."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from statistics import fmean

from scirl.report.index import Entry, Index
from scirl.report.overview import Table, figure

MOST_TASKS = 300


def stop_table(index: Index) -> list[Table]:
    counts = Counter((entry.stop_reason, entry.environment) for entry in index.entries)
    environments = index.environments()
    rows = [
        [reason.replace("_", " "), *(f"{counts[reason, name]:,}" for name in environments)]
        for reason in sorted({reason for reason, _ in counts})
    ]
    return [Table(["Stop reason", *environments], rows, "Counts of all episodes.")] if rows else []


def task_table(title: str, columns: Mapping[str, Sequence[Entry]]) -> list[Table]:
    """Each task's mean reward in each column. The last column decides the order, from the lowest."""
    rewards: dict[tuple[str, str], dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for column, entries in columns.items():
        for entry in entries:
            if entry.reward is not None:
                rewards[entry.task_id, entry.environment][column].append(entry.reward)
    means = {task: [fmean(own[name]) if name in own else None for name in columns] for task, own in rewards.items()}
    ordered = sorted(means, key=lambda task: (means[task][-1] or 0, task))
    rows = [[*task, *map(figure, means[task])] for task in ordered[:MOST_TASKS]]
    which = f"The {MOST_TASKS} lowest of {len(means):,} tasks" if len(means) > MOST_TASKS else "From the lowest"
    note = f"{which}, by mean reward."
    return [Table([title, "Environment", *columns], rows, note, "Reward by task", of_tasks=True)] if rows else []
