"""Equally weighted posterior draws from a weighted stream of points."""

from typing import Any

import numpy as np

from jaxbf.inference.problem import Problem
from jaxbf.inference.proposal import Integrand
from jaxbf.numerics.arrays import Array, barrier
from jaxbf.numerics.loops import map_leading
from jaxbf.numerics.trees import select
from jaxbf.runtime.averaging import Average
from jaxbf.runtime.batches import map_batch
from jaxbf.runtime.devices import tracing

BLOCK = 4096
POINTS_PER_CALL = 2**14


def resample(average: Average, count: Array | int, log_mean: Array, draws: int) -> Array | None:
    """Systematic resampling of the first `count` points, whose mean weight is already known.

    Knowing the mean lets the points stream past once, so memory does not grow with their number.
    """
    if not draws:
        return None
    if tracing():
        raise TypeError("Posterior draws cannot be made inside jax.jit or jax.vmap; use batch=.")
    counts = np.broadcast_to(count, len(log_mean)).tolist()
    found = [
        _resample_one(
            average.on(runner, select(average.arguments, [i])), counts[i], float(log_mean[i]), draws
        )
        for i, runner in enumerate(average.runner.singly())
    ]
    return np.stack(found)


def _resample_one(average: Average, count: int, log_mean: float, draws: int) -> Array:
    if not np.isfinite(log_mean):
        return np.full((draws, average.runner.job.target.dimension), np.nan)
    generator = np.random.default_rng(int(average.runner.job.seeds[0]))
    marks = (np.arange(draws) + generator.random()) / draws
    steps = max(1, POINTS_PER_CALL // average.lanes)
    chosen, passed, heaviest = [], 0.0, (0.0, 0)
    for start in range(0, count, steps * average.lanes):
        log_weights = average.run(_log_weights, common=(start // average.lanes,), steps=steps)
        log_shares = log_weights[0, : count - start].astype(float) - log_mean - np.log(count)
        shares = np.exp(np.where(log_shares < np.inf, log_shares, -np.inf))
        # Sobol' points in their own order would line up with evenly spaced marks.
        order = generator.permutation(len(shares))
        reached = passed + np.cumsum(shares[order])
        first, last = np.searchsorted(marks, [passed, reached[-1]])
        chosen.append(start + order[np.searchsorted(reached, marks[first:last], "right")])
        passed, heaviest = reached[-1], max(heaviest, (shares.max(), start + int(shares.argmax())))
    indices = np.concatenate(chosen)
    indices = np.append(indices, [heaviest[1]] * (draws - len(indices))).astype(int)

    def coordinates(part: Array) -> Array:
        return average.coordinates(part[None])[0].T

    return map_batch(coordinates, generator.permutation(indices), BLOCK)


def _log_weights(problem: Problem, of: Integrand, first: Array, steps: int, dtype: Any) -> Array:
    def block(step: Array) -> Array:
        return of.log_weights(barrier(of.points.block(step, dtype)))

    return map_leading(problem.xp, block, first + np.arange(steps)).ravel()
