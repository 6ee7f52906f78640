"""How far a mean over tasks might move with another draw of tasks."""

from collections.abc import Sequence

import numpy as np
from scipy import stats

_RESAMPLES = 2000


def bootstrap_interval(values: Sequence[float]) -> tuple[float, float] | None:
    """The 95% percentile interval of the mean, the same whatever the values' order. One value gives none."""
    if len(values) < 2:
        return None
    found = stats.bootstrap(
        (np.sort(values),),
        np.mean,
        n_resamples=_RESAMPLES,
        batch=max(1, 2**22 // len(values)),
        method="percentile",
        random_state=np.random.default_rng(0),
    ).confidence_interval
    return float(found.low), float(found.high)
