"""The compiled stages of a search for modes: a survey of the prior, and climbs from its points."""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxbf.compiler import Vectorised
from jaxbf.model.bijectors import Centring
from jaxbf.model.model import Arrays
from jaxbf.model.target import Target
from jaxbf.numerics.arrays import Array, barrier
from jaxbf.numerics.hashing import derive
from jaxbf.numerics.linear import in_blocks
from jaxbf.numerics.newton import Summit, climb
from jaxbf.numerics.points import evenly_spread

MAX_WEIGHED = 2048
KINDS, PLAIN_KINDS = 8, 5
"""The first few kinds are draws from the prior itself."""
# Survey points are prior draws, stretched about the prior's centre by these factors in turn. NaN
# spreads them about the origin instead, as the centre of a very vague prior can be absurd.
_STRETCH = np.array([[1, 1, 1, 1, 1, 0.3, 3, np.nan], [1, 1, 1, 1, 1, 0.03, 30, np.nan]]).ravel()

Parts = Callable[[Target, Array, Arrays, Centring], tuple[Array, Array]]
"""What is maximised, as a part from the prior and the log likelihood."""


class Survey(NamedTuple):
    x: Array
    """Shaped (dimension, points). Point i is of kind i % KINDS."""
    log_prior: Array
    log_likelihood: Array
    log_weight: Array
    """Of the first few points, as draws from the prior; -inf for the centre and those stretched."""
    spread: Array
    """A cautious scale for each coordinate."""


def survey(
    target: Target,
    data: Arrays,
    seed: Array,
    label: Array,
    centring: Centring,
    towards: Array,
    pull: Array,
    *,
    count: int,
    parts: Parts,
) -> Survey:
    """Evaluate the points with this label, each moved by a share of the way towards one point.

    `pull` broadcasts against the points, so it can also replace chosen coordinates.
    """
    u = evenly_spread(derive(seed, label), target.uniforms, count).block(0, target.origin.dtype)
    u = jnp.where(np.arange(count) == 0, 0.5, u)
    x, log_weight = Vectorised(lambda u: target.draw(u, data)[::2], target.unit_point)(barrier(u))
    x = barrier(jnp.where(jnp.isfinite(x), x, 0))
    centre = x[:, :1]
    spread = 2 * jnp.exp(jnp.log(jnp.abs(x[:, 1:32] - centre) + 1e-3).mean(1, keepdims=True))
    stretch = np.resize(_STRETCH, count)
    x = jnp.where(np.isnan(stretch), (x - centre) / spread, centre + stretch * (x - centre))
    x = barrier(x + pull * (towards[:, None] - x))
    densities = Vectorised(lambda x: parts(target, x, data, centring), target.origin)
    log_prior, log_likelihood = in_blocks(densities, x, target.cost.width)
    drawn = ((stretch == 1) & (np.arange(count) > 0))[:MAX_WEIGHED]
    log_weight = log_weight[:MAX_WEIGHED] + np.where(drawn, -math.log(drawn.mean()), -np.inf)
    return Survey(x, log_prior, log_likelihood, log_weight, jnp.minimum(spread[:, 0], 2))


def climbs(
    target: Target,
    data: Arrays,
    _seed: Array,
    starts: Array,
    prior_weights: Array,
    spread: Array,
    centring: Centring,
    *,
    steps: int,
    abreast: bool,
    parts: Parts,
) -> Summit:
    """Climb from each start. Climbs that go abreast all wait for the slowest."""
    objective = target.gradients.slope(
        lambda x: parts(target, x, data, centring),
        lambda log_prior, log_likelihood, prior_weight: prior_weight * log_prior + log_likelihood,
    )

    def ascend(each: tuple[Array, Array]) -> Summit:
        start, weight = each
        basis, log_volume = jnp.diag(spread), jnp.log(spread).sum()
        return climb(lambda x: objective(x, weight), start, basis, log_volume, steps)

    each = starts, prior_weights
    ends = jax.vmap(ascend)(each) if abreast else lax.map(ascend, each)
    if target.cost.may_cancel:
        # The model as written can climb into rounding noise, which the compiled form marks.
        checked = Vectorised(
            lambda x: parts(target, x, data, centring)[1] + target.constrain(x, data, centring)[1],
            target.origin,
        )(ends.x.T)
        ends = ends._replace(value=jnp.where(jnp.isnan(checked), -np.inf, ends.value))
    return ends


def recentre(
    target: Target, data: Arrays, _seed: Array, x: Array, curvature: Array, centring: Centring
) -> Centring:
    return target.recentre(x, curvature, data, centring)
