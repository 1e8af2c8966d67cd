"""Whether the NaNs that a model gives under its prior can be taken for zero likelihood."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxbf.compiler import plain_cost
from jaxbf.compiler.overflow import without_overflow
from jaxbf.estimators.verdicts import NEAR_IN_LOG_DENSITY, nan_edges
from jaxbf.inference.problem import unnormalised
from jaxbf.model.bijectors import Centring
from jaxbf.model.model import Arrays
from jaxbf.model.target import Target
from jaxbf.numerics.arrays import Array
from jaxbf.numerics.lapack import unbatched
from jaxbf.numerics.linear import in_blocks
from jaxbf.runtime.problems import prior_draws

MAX_UNDEFINED_SHARE = 1e-3
"""Of the prior. Whether or not the user meant it to be renormalised then makes no difference."""
MAX_UNKNOWN_SHARE = 0.01
"""Of the prior, where a solver fails although the likelihood has stopped falling."""
MAX_RECOVERED_DEPTH = 1000.0
"""A line that climbs halfway out of a valley, to within this of the peak, is passing a mode."""
MAX_LINES, POINTS_ON_A_LINE = 32, 32
PRIOR_DRAWS = 4096
WORK = 1e9


class NanReport(NamedTuple):
    harmful: Array
    share: Array
    """Of the prior, on which the density is NaN."""
    parameters: Arrays
    """Of a point where it is."""


def screen_prior(
    target: Target, data: Arrays, seed: Array, x: Array, centring: Centring | None
) -> NanReport:
    """A stage: find the NaNs among prior draws, and follow the line to each from a weighty point.

    They are harmful if they begin near the posterior's mass; if the model is undefined on a
    noticeable share of the prior; if they stand for overflow, and the true density climbs towards
    another mode among them; or if a solver gave them where the likelihood was no longer falling.
    """
    best, densities = (
        target.convert(x, data, centring, target.uncentred()),
        target.vectorised(data, None),
    )

    def at(points: Array) -> tuple[Array, Array]:
        rows = points.reshape(-1, target.dimension).T
        values = in_blocks(densities, rows, target.cost.width)
        return jax.tree.map(lambda each: each.reshape(points.shape[:-1]), values)

    def is_broken(points: Array) -> Array:
        return ~(unnormalised(*at(points)) < np.inf)

    def as_written(point: Array) -> Array:
        return unnormalised(*target.log_densities(point, data, None))

    draws, log_weights = prior_draws(target, data, seed, PRIOR_DRAWS)
    draws = jnp.nan_to_num(draws, posinf=750, neginf=-750)
    weights = jnp.exp(jnp.where(jnp.isnan(log_weights), 0, log_weights)) * is_broken(draws)
    cost = plain_cost(as_written, target.origin)
    lines = int(np.clip(WORK // (POINTS_ON_A_LINE * cost), 4, MAX_LINES))
    chosen = jnp.argsort(weights == 0, stable=True)[:lines]
    ends, real = draws[chosen], weights[chosen] > 0

    path = best + np.linspace(0, 1, POINTS_ON_A_LINE)[:, None] * (ends - best)[:, None]
    exact = unbatched(lambda point: without_overflow(as_written, point), target.cost.calls_lapack)
    together = max(1, 2**22 // cost)
    found = jax.lax.map(exact, path.reshape(-1, target.dimension), batch_size=together)
    values, undefined = (each.reshape(lines, -1) for each in found)
    edges, gaps = nan_edges(densities, best, ends)

    known = is_broken(path) & (values < np.inf)
    depths = jnp.where(values < np.inf, values[:, :1] - values, 0)
    recovers = (depths < MAX_RECOVERED_DEPTH) & (2 * depths < jax.lax.cummax(depths, 1))
    hidden = known & (recovers | (depths < NEAR_IN_LOG_DENSITY))
    hiding = (gaps < NEAR_IN_LOG_DENSITY) | hidden.any(1)
    _, likelihood = at(best + np.array([0, 0.75, 1])[:, None] * (edges - best)[:, None])
    drops = likelihood[:, :1] - likelihood[:, 1:]
    level = ~(values[:, -1] < np.inf) & (drops[:, 1] < 1.05 * drops[:, 0])

    def share(among: Array) -> Array:
        return weights.mean() * jnp.sum(among & real) / jnp.maximum(real.sum(), 1)

    faults = real & (
        hiding
        | undefined[:, -1] & (share(undefined[:, -1]) > MAX_UNDEFINED_SHARE)
        | level & (share(level) > MAX_UNKNOWN_SHARE)
    )
    parameters, _ = target.constrain(ends[faults.argmax()], data)
    return NanReport(faults.any(), weights.mean(), {k: parameters[k] * 1.0 for k in target.values})
