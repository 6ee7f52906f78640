"""One run against another, paired by task."""

from statistics import fmean
from typing import Any

from scirl.errors import ScirlError
from scirl.evaluation.intervals import bootstrap_interval
from scirl.evaluation.results import Results, is_error, task_means
from scirl.evaluation.run_folder import flattened


def compare(reference: Results, other: Results) -> dict[str, Any]:
    """Differences are `other` minus `reference`, on the tasks that both have a result for, with the same content."""
    digests = {label.id: label.digest for label in other.labels}
    before, after = reference.values(), other.values()
    measured = before.get("reward", {}).keys() & after.get("reward", {}).keys()
    paired = {label.id for label in reference.labels if label.id in measured and digests[label.id] == label.digest}
    if not paired:
        raise ScirlError("The runs have results on no task in common, so they cannot be compared. Report each alone.")
    groups: dict[str, dict[str, Any]] = {}
    for group, members in reference.groups().items():
        ids = [task_id for task_id in members if task_id in paired]
        for metric in sorted(metric for metric in before.keys() & after.keys() if not is_error(metric)):
            old, new = task_means(before[metric], ids), task_means(after[metric], ids)
            if pairs := [(old[task_id], new[task_id]) for task_id in old if task_id in new]:
                groups.setdefault(group, {})[metric] = _difference(pairs)
    first, second = flattened(reference.config), flattened(other.config)
    return {
        "paired_tasks": len(paired),
        "unpaired_tasks": len({label.id for label in reference.labels} | digests.keys()) - len(paired),
        "settings": {
            key: [first.get(key), second.get(key)] for key in first | second if first.get(key) != second.get(key)
        },
        "groups": groups,
    }


def _difference(pairs: list[tuple[float, float]]) -> dict[str, Any]:
    differences = [new - old for old, new in pairs]
    return {
        "tasks": len(pairs),
        "reference": fmean(old for old, _ in pairs),
        "other": fmean(new for _, new in pairs),
        "difference": fmean(differences),
        "interval": bootstrap_interval(differences),
        "higher": sum(difference > 0 for difference in differences),
        "lower": sum(difference < 0 for difference in differences),
    }
