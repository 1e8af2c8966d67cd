"""Running sums of weights, kept in log space, and the estimate and diagnostics they give."""

from collections.abc import Callable
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np
from jax import lax

from jaxbf.numerics.arrays import Array, barrier, namespace
from jaxbf.numerics.loops import fori_loop
from jaxbf.numerics.pareto import pareto_k
from jaxbf.numerics.points import REPLICATES

TAIL = 48
"""How many of the largest weights are kept, for the Pareto fit."""
TAIL_GROUPS = 256

MAX_CONTROL_SLOPE = 0.8
"""A slope of 1 could leave only the noise of rare draws, which 32 replicates cannot measure."""

WIDENING = 1.155
"""With it, four errors from 32 replicates cover as often as four standard deviations would."""


class Accumulator(NamedTuple):
    """Sums for each replicate, on the last axis, in units of that replicate's largest weight."""

    peak: Array
    """The log of the largest weight."""
    total: Array
    squares: Array
    peak_at: Array
    nan_at: Array
    """The index of a point whose weight was NaN or infinite, and was counted as zero; else -1."""
    tail: Array
    """The largest log weights of all, in falling order."""
    control: Array
    """The plain sum of a control variate whose mean is 0, if there is one."""

    def merge(self, other: "Accumulator") -> "Accumulator":
        xp = namespace(self, other)
        peak = xp.maximum(self.peak, other.peak)
        with np.errstate(over="ignore"):
            mine, theirs = xp.exp(self.peak - peak), xp.exp(other.peak - peak)
        return Accumulator(
            peak,
            self.total * mine + other.total * theirs,
            self.squares * mine**2 + other.squares * theirs**2,
            xp.where(other.peak > self.peak, other.peak_at, self.peak_at),
            xp.maximum(self.nan_at, other.nan_at),
            -xp.sort(-xp.concatenate([self.tail, other.tail], -1), -1)[..., :TAIL],
            self.control + other.control,
        )


def accumulate(
    xp: ModuleType,
    terms: Callable[[Array], tuple[Array, Array | None]],
    start: Array,
    stop: Array,
    lanes: int,
    dtype: Any,
) -> Accumulator:
    """Sum the points from `start` to `stop`, given each block's log weights and control variates.

    Each lane keeps its own sums, so that nothing is reduced until the end.
    """
    lane = xp.arange(lanes, dtype=np.int32)

    def step(index: Array, sums: tuple) -> tuple:
        peak, total, squares, peak_step, nan_step, control = sums
        first, last = (xp.clip(i - index * lanes, 0, lanes).astype(np.int32) for i in (start, stop))
        (log_weights, controls), counts = terms(index), (lane >= first) & (lane < last)
        new = barrier(xp.where(counts, log_weights, -np.inf))
        index, broken = xp.asarray(index, np.int32), ~(new < np.inf)
        higher = (new > peak) & ~broken
        ratio = barrier(xp.exp(xp.where(broken, -np.inf, -abs(new - peak))))
        return (
            xp.where(higher, new, peak),
            xp.where(higher, total * ratio + 1, total + ratio),
            xp.where(higher, squares * ratio**2 + 1, squares + ratio**2),
            xp.where(higher, index, peak_step),
            xp.where(broken, index, nan_step),
            control if controls is None else control + xp.where(counts, controls, 0),
        )

    zero, never = xp.zeros(lanes, dtype), xp.full(lanes, -1, np.int32)
    sums = (xp.full(lanes, np.finfo(dtype).min, dtype), zero, zero, never + 1, never, zero)
    return _by_replicate(*fori_loop(xp, start // lanes, -(-stop // lanes), step, sums))


def _by_replicate(
    peak: Array, total: Array, squares: Array, peak_step: Array, nan: Array, control: Array
) -> Accumulator:
    xp, lanes = namespace(peak), len(peak)
    indices = (steps.astype(int) * lanes + xp.arange(lanes) for steps in (peak_step, nan))
    peak_at, nan_at = (each.reshape(-1, REPLICATES) for each in indices)
    peak, total, squares = (x.astype(float).reshape(-1, REPLICATES) for x in (peak, total, squares))
    top = peak.max(0)
    scale = xp.exp(peak - top)
    # The largest weights of these groups stand in for the order statistics: few groups hold two.
    candidates = peak.reshape(-1, min(lanes, TAIL_GROUPS)).max(0) - top.max()
    candidates = xp.concatenate([candidates, np.full(TAIL, -np.inf)]).astype(np.float32)
    tail = -np.sort(-candidates)[:TAIL] if xp is np else lax.top_k(candidates, TAIL)[0]
    return Accumulator(
        top,
        (total * scale).sum(0),
        (squares * scale**2).sum(0),
        xp.where(peak == top, peak_at, 0).max(0),
        xp.maximum(nan_at.max(0), -1),
        tail + top.max(),
        control.astype(float).reshape(-1, REPLICATES).sum(0),
    )


class Summary(NamedTuple):
    """What an accumulator says of the mean weight."""

    log_mean: Array
    error: Array
    """The standard error of `log_mean`."""
    effective_sample_size: Array
    largest_share: Array
    unseen_share: Array
    """What the tail suggests lies beyond the largest weight; it is part of the error."""
    pareto_k: Array
    peak_at: Array
    nan_at: Array
    """These two hold indices on a last axis: of heavy points, the heaviest first, and of NaNs."""


def summarise(sums: Accumulator, count: Array, independent: bool = False) -> Summary:
    """The error comes from the replicates' spread, or the points' own if they are independent."""
    xp = namespace(sums, count)
    count = xp.asarray(count) * 1.0
    top = sums.peak.max(-1, keepdims=True)
    with np.errstate(all="ignore"):
        scale = xp.exp(sums.peak - top)
        totals = sums.total * scale
        total = totals.sum(-1)
        concentration = (sums.squares * scale**2).sum(-1) / total**2
        correction = 0.0
        if independent:
            variance = xp.maximum(concentration * count - 1, 0) / (count - 1)
        else:
            sizes = xp.ceil((count - np.arange(REPLICATES)) / REPLICATES)
            residuals = totals / total[..., None] - sizes / count
            mean = sums.control.sum(-1, keepdims=True) / count
            controls = (sums.control - sizes * mean) / count
            slope = (residuals * controls).sum(-1) / ((controls**2).sum(-1) + 1e-30)
            slope = xp.nan_to_num(slope).clip(0, MAX_CONTROL_SLOPE)
            residuals, correction = residuals - slope[..., None] * controls, slope * mean[..., 0]
            variance = WIDENING**2 * (residuals**2).sum(-1) * REPLICATES / (REPLICATES - 1)
        # A weight that stands far above the others hints at larger ones, not yet drawn.
        k = pareto_k(xp.exp(sums.tail - top))
        reach = k.clip(0.6, 0.9) / (1 - k.clip(0.6, 0.9))
        unseen = xp.maximum(1 / total - 2 * concentration, 0) * reach
        best = xp.take_along_axis(sums.peak_at, sums.peak.argmax(-1, keepdims=True), -1)
        return Summary(
            xp.log(total) + top[..., 0] - xp.log(count) - xp.log1p(correction),
            xp.sqrt(variance + unseen**2),
            xp.where(total > 0, 1 / concentration, 0),
            1 / total,
            unseen,
            k,
            xp.concatenate([best, sums.peak_at[..., :7]], -1),
            sums.nan_at.reshape(*total.shape, 8, -1).max(-1),
        )


def pareto_limit(count: Array) -> Array:
    """The largest Pareto k at which this many draws can be trusted (Vehtari et al. 2024)."""
    return np.minimum(1 - 1 / np.log10(np.maximum(count, 11)), 0.7)
