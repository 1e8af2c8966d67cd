"""Design analysis: Schönbrodt and Wagenmakers (2018), Psychon. Bull. Rev. 25."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from scipy.special import betaincinv

from jaxbf.estimators.method import whole_number

Threshold: TypeAlias = float | tuple[float, float]

OTHER_OUTCOMES = "inconclusive", "unreliable"


def log_bounds(threshold: Threshold, models: int) -> np.ndarray:
    """The log factor by which each model must beat its best rival."""
    given = np.asarray(threshold)
    if given.dtype.kind in "iuf" and given.shape in ((), (2,)):
        with np.errstate(divide="ignore", invalid="ignore"):
            others, first = np.log(given) * np.array([-1 if given.shape else 1, 1])
        if others >= 0 and first >= 0:
            return np.array([first, *[others] * (models - 1)])
    raise ValueError(
        "threshold must be a Bayes factor of at least 1, or a pair (lower, upper) on either side "
        f"of 1, such as (1/6, 30), not {threshold!r}."
    )


def stops(scores: np.ndarray, reliable: np.ndarray, bounds: np.ndarray) -> tuple[np.ndarray, ...]:
    """Each run's outcome, numbered by the models and then `OTHER_OUTCOMES`, and its last look."""
    models, best = len(scores), scores.argmax(0)
    runner_up, highest = np.sort(scores, 0)[-2:]
    with np.errstate(invalid="ignore"):
        crossed = (highest > runner_up) & (highest - runner_up >= bounds[best])
    # After a look that cannot be trusted, nobody knows whether the run would have gone on.
    outcome = np.where(reliable, np.where(crossed, best, models), models + 1)
    ended = outcome != models
    ended[:, -1] = True
    last = ended.argmax(1)
    return outcome[np.arange(len(last)), last], last


def count_stops(
    scores: np.ndarray, reliable: np.ndarray, bounds: np.ndarray, look: int | None
) -> np.ndarray:
    """How many runs end with each outcome at each look."""
    if look is not None:
        only = [whole_number("look", look, -reliable.shape[1], reliable.shape[1] - 1)]
        scores, reliable = scores[..., only], reliable[..., only]
    counts = np.zeros((len(scores) + len(OTHER_OUTCOMES), reliable.shape[1]), int)
    np.add.at(counts, stops(scores, reliable, bounds), 1)
    return counts


def look_values(at: Any, looks: int) -> np.ndarray:
    """What each look stands for."""
    values = np.arange(looks) if at is None else np.asarray(at, float)
    if values.shape != (looks,):
        raise ValueError(f"at needs a value for each of {looks} looks, but has {values.shape}.")
    return values


def rate_interval(count: Any, total: Any) -> tuple[np.ndarray, np.ndarray]:
    """Clopper and Pearson's 95% interval, which holds its level for the rarest outcome too."""
    low = np.where(count > 0, betaincinv(count, total - count + 1, 0.025), 0)
    return low, np.where(count < total, betaincinv(count + 1, total - count, 0.975), 1)


def summarise(counts: Any, outcomes: Sequence[str], at: Any, look: int | None) -> dict[str, Any]:
    """One condition's columns, with a row for each outcome."""
    count, total = counts.sum(1), counts.sum()
    low, high = rate_interval(count, total)
    columns = {"outcome": outcomes, "count": count, "rate": count / total, "low": low, "high": high}
    if look is not None or counts.shape[1] == 1:
        return columns
    values = look_values(at, counts.shape[1])
    for suffix, runs in (("", counts), ("_overall", counts.sum(0, keepdims=True))):
        for name, value in _stopping_times(runs, values).items():
            columns[name + suffix] = np.broadcast_to(value, count.shape)
    return columns


def _stopping_times(counts: np.ndarray, values: np.ndarray) -> dict[str, np.ndarray]:
    total = counts.sum(1)

    def quantile(share: float) -> np.ndarray:
        reached = counts.cumsum(1) >= share * total[:, None]
        return np.where(total > 0, values[reached.argmax(1)], np.nan)

    with np.errstate(divide="ignore", invalid="ignore"):
        mean = counts @ values / total
        variance = (counts * (values - mean[:, None]) ** 2).sum(1) / (total - 1)
        error = np.sqrt(variance / total)
    return {
        "stop_mean": mean,
        "stop_mean_error": error,
        "stop_median": quantile(0.5),
        "stop_q90": quantile(0.9),
    }
