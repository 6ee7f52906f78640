"""SR-Scientist's metrics, with the absolute thresholds that `regression` does without."""

import numpy as np

from scirl.reward_fns.regression import PASSING_SHARE, TOLERANCES, WORST_ERROR

_ZERO = 1e-8
_ZERO_PREDICTION = 1e-9


def published_metrics(targets: np.ndarray, predictions: np.ndarray, training: bool) -> dict[str, float] | None:
    """None if the MSE is not finite. Exactly 95% of rows within a tolerance passes only in `training`."""
    with np.errstate(all="ignore"):
        mse, variance = float(np.mean((predictions - targets) ** 2)), float(np.var(targets))
        if not np.isfinite(mse):
            return None
        zero = np.abs(targets) <= _ZERO
        relative = np.abs((predictions - targets)[~zero] / targets[~zero])
        nmse = mse / variance if variance > _ZERO else 0.0 if mse <= _ZERO else WORST_ERROR
        mape = float(np.mean(relative)) if len(relative) else 0.0
    metrics = {"mse": mse, "nmse": min(nmse, WORST_ERROR), "mape": min(mape, WORST_ERROR)}
    zeros_met = np.count_nonzero(np.abs(predictions[zero]) <= _ZERO_PREDICTION)
    for tolerance in TOLERANCES:
        share = (np.count_nonzero(relative < tolerance) + zeros_met) / len(targets)
        metrics[f"acc_{tolerance}"] = float(share >= PASSING_SHARE if training else share > PASSING_SHARE)
    return metrics
