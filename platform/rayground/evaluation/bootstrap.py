"""95% intervals by resampling groups (decks), since the items of one deck are far from independent."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from rayground.errors import UserError
from rayground.evaluation.scores import METRICS, Prediction, summarise

DRAWS = 2000


def _resampled(groups: Sequence[Any], values: Sequence[float]) -> np.ndarray:
    """The mean of each of `DRAWS` resamples."""
    _, group = np.unique(groups, return_inverse=True)
    sums, counts, rng = np.bincount(group, values), np.bincount(group), np.random.default_rng(0)
    draws = (rng.integers(len(counts), size=len(counts)) for _ in range(DRAWS))
    return np.array([sums[draw].sum() / counts[draw].sum() for draw in draws])


def _interval(means: np.ndarray) -> dict[str, float]:
    return dict(zip(("low", "high"), np.quantile(means, [0.025, 0.975]).tolist(), strict=True))


def summarise_with_intervals(predictions: Sequence[Prediction]) -> dict[str, Any]:
    """What `summarise` gives, with the number of groups and, from two groups on, an interval for each metric."""
    intervals = {}
    for name, key in METRICS.items():
        groups, values = ([row[field] for row in predictions if row[key] is not None] for field in ("group", key))
        intervals[name] = _interval(_resampled(groups, values)) if len(set(groups)) > 1 else None
    return {**summarise(predictions), "decks": len({row["group"] for row in predictions}), "intervals": intervals}


def paired_gain(before: Sequence[Prediction], after: Sequence[Prediction], key: str) -> dict[str, float]:
    """The mean gain on the items that both have a score for."""
    earlier = {row["id"]: row[key] for row in before if row[key] is not None}
    rows = [row for row in after if row[key] is not None and row["id"] in earlier]
    if not rows:
        raise UserError(f"the two have no item in common with a score for {key}")
    gains = [row[key] - earlier[row["id"]] for row in rows]
    return {"gain": float(np.mean(gains)), **_interval(_resampled([row["group"] for row in rows], gains))}


def over_seeds(runs: Sequence[Sequence[Prediction]], key: str) -> dict[str, Any]:
    """The mean of several runs on the same items. Its interval resamples both the runs and the groups."""
    scored = [[row for row in run if row[key] is not None] for run in runs]
    means = np.stack([_resampled([row["group"] for row in run], [row[key] for row in run]) for run in scored])
    chosen = np.random.default_rng(1).integers(len(runs), size=means.shape)
    seeds = [float(np.mean([row[key] for row in run])) for run in scored]
    return {"mean": float(np.mean(seeds)), **_interval(np.take_along_axis(means, chosen, 0).mean(0)), "seeds": seeds}
