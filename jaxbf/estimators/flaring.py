"""A proposal for one peak that is too lopsided, or too like a funnel, for a plain Gaussian."""

import jax.numpy as jnp
import numpy as np

from jaxbf.estimators.proposal import Proposal, unnormalised
from jaxbf.model.bijectors import Centring
from jaxbf.model.model import Arrays
from jaxbf.model.target import Target
from jaxbf.numerics import flare, special
from jaxbf.numerics.arrays import Array, barrier
from jaxbf.numerics.linear import in_blocks
from jaxbf.numerics.newton import Summit
from jaxbf.numerics.points import Random
from jaxbf.runtime.job import Job, select

DISTANCES = np.array([3, 4.5, 6.5, 9, 13, 18])
PAIRS_IN_A_SLICE = 32
BLINDING_MISFIT, MAX_MISFIT = 1.5, 10.0
"""In nats. Past the first, draws rarely land on a slice's mass; past the second, it is a guess."""
MAX_HIDDEN = 1e-3


def can_flare(target: Target) -> bool:
    return target.dimension > 1 and target.gradients.cost > 0


def flared_proposal(job: Job, mode: Summit, centring: Centring) -> tuple[Proposal, Array, int]:
    """Each data set's proposal, whether it reaches the tails, and the evaluations that it took."""
    proposal, hidden = job.reseeded(8).run(_fit, mode.x, mode.basis, centring)
    slices = 2 * len(DISTANCES) * flare.MAX_LEADING * PAIRS_IN_A_SLICE
    return proposal, hidden < MAX_HIDDEN, 2 * (_pairs(job.target) * flare.STEPS + slices)


def _pairs(target: Target) -> int:
    return 32 * (4 + target.dimension // 16)


def _fit(
    target: Target, data: Arrays, seed: Array, mode: Array, basis: Array, centring: Centring
) -> tuple[Proposal, Array]:
    slope = target.gradients.slope(lambda x: target.log_densities(x, data, centring), jnp.add)

    def gradients(x: Array) -> Array:
        return target.gradients.at_each(slope, x.T)[1].T

    u = Random(seed, target.dimension, _pairs(target)).block(0, mode.dtype)
    z = barrier(special.normal_quantile(u))
    fitted = flare.fit(gradients, z, mode, basis, _scales_first(target))
    mean, root, log_volume = select(fitted[:3], None)
    proposal = Proposal(centring, np.ones(1), mean, root, log_volume, fitted.flare)
    return proposal, _hidden_share(target, data, proposal, z[:, :PAIRS_IN_A_SLICE])


def _hidden_share(target: Target, data: Arrays, proposal: Proposal, z: Array) -> Array:
    """The mass far out along the leading axes, where the other coordinates no longer fit.

    A funnel's neck can hold a percent of the mass and never be drawn from, so the weights look
    well. Slices across it show its mass and the misfit, in the mean and variance of log weights.
    """
    leading = min(flare.MAX_LEADING, target.dimension)
    offsets = np.concatenate([[0], DISTANCES, -DISTANCES])
    held = np.eye(target.dimension, leading, dtype=bool)[..., None, None]
    free = jnp.where(held, 0, jnp.hstack([z, -z])[:, None, None])
    points = (free + held * offsets[:, None]).reshape(target.dimension, -1)
    x, log_jacobian = proposal.place(barrier(points))
    densities = in_blocks(target.vectorised(data, proposal.centring), x, target.cost.width)
    values = (unnormalised(*densities) + log_jacobian).reshape(leading, len(offsets), -1)
    log_weights = jnp.nan_to_num(values + (free**2).sum(0) / 2, nan=-1e100, neginf=-1e100)
    misfit = jnp.minimum(log_weights.var(-1) / 2, MAX_MISFIT)
    log_mass = log_weights.mean(-1) + misfit
    widths = np.tile(np.gradient(DISTANCES), 2) / np.sqrt(2 * np.pi)
    shares = widths * jnp.exp(log_mass[:, 1:] - log_mass[:, :1])
    return jnp.where(misfit[:, 1:] > BLINDING_MISFIT, shares, 0).sum()


def _scales_first(target: Target) -> Array:
    """The coordinates: first those of single parameters, and of them first the bounded ones."""

    def precedence(name: str) -> tuple:
        box, at = target.supports[name], target.coordinates[name]
        unbounded = box is not None and bool(np.isinf(box[0]).all())
        return at.stop - at.start > 4, unbounded, at.stop - at.start

    every = np.arange(target.dimension)
    names = sorted(target.free, key=precedence)
    return np.concatenate([every[target.coordinates[name]] for name in names])
