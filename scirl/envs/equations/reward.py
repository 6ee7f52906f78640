"""The `robust` reward, from an answer's metrics."""

from collections.abc import Mapping
from statistics import fmean

from scirl.envs.equations.options import Reward
from scirl.reward_fns.regression import ACCURACY_NAMES, mape_reward, split_reward


def robust_reward(metrics: Mapping[str, float | None], floors: Mapping[str, float], settings: Reward) -> float:
    """`floors` has the splits that are paid for. A term or split that does not apply leaves its weight to the rest."""
    known = {name: value for name, value in metrics.items() if value is not None}
    weights = [getattr(settings.splits, split) for split in floors]

    def over_splits(values: list[float]) -> float:
        return fmean(values, weights if any(weights) else None)

    terms = {
        "nmse": over_splits([split_reward(known[f"{split}/nmse"], floors[split], settings.digits) for split in floors]),
        "mape": over_splits([mape_reward(known[f"{split}/mape"]) for split in floors]),
        "accuracy": over_splits([fmean(known[f"{split}/{name}"] for name in ACCURACY_NAMES) for split in floors]),
    }
    if "symbolic_recovery" in known:
        terms["symbolic_recovery"] = known["symbolic_recovery"]
    reward = fmean(list(terms.values()), [getattr(settings.terms, name) for name in terms])
    # What cannot be written as one expression is charged by its source, which is larger.
    return min(reward, 1.0) * (1 - settings.complexity_penalty) ** known.get("complexity", known["size"])
