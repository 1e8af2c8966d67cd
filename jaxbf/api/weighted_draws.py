"""Weighted draws, resampled into chains of equal weight.

A draw's copies stay side by side, as after the rejections of a Metropolis sampler. What uneven
weights cost therefore shows as autocorrelation, which every error and check allows for already.
"""

import numpy as np

from jaxbf.model.samples import SHORTEST_CHAIN
from jaxbf.numerics.arrays import Array

SORTED, DRIFTING = 0.99, 0.25
"""Rank correlations of some quantity with a draw's place in its chain."""
LAG, MARKOV_RATIO = 8, 0.7
"""A Markov chain's squared steps are at most this share of those over that many draws."""


def effective_size(weights: Array) -> float:
    """Kish's, for valid weights."""
    scaled = weights / weights.max()
    return float(scaled.sum() ** 2 / (scaled**2).sum())


def fault(weights: Array) -> str:
    """What is wrong with one data set's weights, if anything."""
    if not (valid := np.isfinite(weights) & (weights >= 0)).all():
        return (
            f"The weights must be finite and not negative, but one is {weights[~valid][0]}. If "
            "they are logarithms, pass np.exp(w - w.max())."
        )
    if not weights.any():
        return "The weights are all zero. From logarithms, compute them as np.exp(w - w.max())."
    if (size := effective_size(weights)) < SHORTEST_CHAIN:
        return (
            f"The weights are so uneven that the draws are worth only {size:.2g} of equal weight. "
            "Give draws that are worth thousands, or leave out samples."
        )
    return ""


def resampled_length(weights: Array) -> int:
    """The length of each chain, for weights shaped (data sets, chains, draws)."""
    worth = max((effective_size(each) for each in weights if not fault(each)), default=0)
    return int(np.clip(2 * worth / weights.shape[1], SHORTEST_CHAIN, weights.shape[2]))


def resample(
    x: Array, weights: Array, log_likelihood: Array, length: int, generator: np.random.Generator
) -> Array:
    """Systematic resampling of draws shaped (chains, draws, dimension) into chains that long."""
    order = np.flatnonzero(weights)
    rows, shares = x.reshape(-1, x.shape[-1]), weights.ravel() / weights.max()
    measures = np.column_stack([log_likelihood.ravel(), shares, rows])[order]
    if _is_arranged(order % x.shape[1], measures, rows[order]):
        order = generator.permutation(order)
    totals, count = shares[order].cumsum(), len(x) * length
    marks = (np.arange(count) + generator.uniform(0.01, 0.99)) / count
    return rows[order[np.searchsorted(totals / totals[-1], marks)]].reshape(len(x), length, -1)


def _is_arranged(places: Array, measures: Array, rows: Array) -> bool:
    """Whether the order is that of a sort or a schedule, as from nested sampling or tempering.

    Such draws must be shuffled, or no half of them would represent the posterior. A Markov chain
    must not be, since only its order shows how little its draws are worth.
    """
    stride = len(places) // 4096 + 1
    place = _standard_ranks(places[::stride, None])
    drift = np.abs(place.T @ _standard_ranks(measures[::stride])).max()
    if drift > SORTED or drift < DRIFTING or len(rows) < 4 * LAG:
        return bool(drift > SORTED)
    ranks = _standard_ranks(rows)
    near, far = (((ranks[lag:] - ranks[:-lag]) ** 2).mean(0) for lag in (1, LAG))
    return bool((near >= MARKOV_RATIO * far).all())


def _standard_ranks(values: Array) -> Array:
    """Each column's ranks, centred and of length 1. Ties share a rank."""
    ranks = np.column_stack([np.searchsorted(np.sort(each), each) for each in values.T])
    centred = ranks - ranks.mean(0)
    return centred / np.maximum(np.linalg.norm(centred, axis=0), 1e-30)
