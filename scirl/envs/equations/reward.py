"""The `robust` reward, from an answer's metrics."""

from collections.abc import Mapping
from statistics import fmean

from scirl.envs.equations.floors import SplitError
from scirl.envs.equations.options import Reward
from scirl.reward_fns.regression import ACCURACY_NAMES, mape_reward, split_reward

FITTED_TERMS = ("nmse", "mape", "accuracy")


def reward_terms(
    metrics: Mapping[str, float | None], errors: Mapping[str, SplitError], settings: Reward
) -> dict[str, float]:
    """Each from 0 to 1, before its weight. A split that does not apply leaves its weight to the other."""
    known = {name: value for name, value in metrics.items() if value is not None}
    weights = [getattr(settings.splits, split) for split in errors]
    earned = {
        split: split_reward(each.error, each.floor, settings.digits * (1 if each.resolved else 2))
        for split, each in errors.items()
    }

    def over_splits(values: list[float]) -> float:
        return fmean(values, weights if any(weights) else None)

    terms = {
        # A constant would do on a split that is not resolved, so it earns no more than the other.
        "nmse": over_splits([earned[split] if errors[split].resolved else min(earned.values()) for split in errors]),
        "mape": over_splits([mape_reward(known[f"{split}/mape"]) for split in errors]),
        "accuracy": over_splits([fmean(known[f"{split}/{name}"] for name in ACCURACY_NAMES) for split in errors]),
    }
    if "symbolic_recovery" in known:
        terms["symbolic_recovery"] = known["symbolic_recovery"]
    return terms


def robust_reward(metrics: Mapping[str, float | None], errors: Mapping[str, SplitError], settings: Reward) -> float:
    """A term that does not apply leaves its weight to the rest."""
    known = {name: value for name, value in metrics.items() if value is not None}
    terms = reward_terms(metrics, errors, settings)
    reward = fmean(list(terms.values()), [getattr(settings.terms, name) for name in terms])
    # What cannot be written as one expression is charged by its source, which is larger.
    return min(reward, 1.0) * (1 - settings.complexity_penalty) ** known.get("complexity", known["size"])
