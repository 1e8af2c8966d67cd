"""Markov moves for a population of particles under a tempered posterior.

Particles are rows of coordinates. Each kernel is tuned by *other* particles, the guides, so it
leaves its own target exactly invariant.
"""

from functools import partial
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxbf.model.bijectors import Centring
from jaxbf.model.model import Arrays
from jaxbf.model.target import Target
from jaxbf.numerics import special
from jaxbf.numerics.arrays import Array, barrier
from jaxbf.numerics.hashing import derive
from jaxbf.numerics.linear import in_blocks
from jaxbf.numerics.points import Random

EVOLUTION_STEPS = 8
LEAPFROG_STEPS = 8


class Moved(NamedTuple):
    x: Array
    acceptance: Array
    """Of the moves whose size is tuned."""
    log_likelihood: Array | None = None
    broken: Array | None = None
    """For each particle, a proposal at which the density was NaN; else NaN."""


def _tempered(log_prior: Array, log_likelihood: Array, beta: Array) -> Array:
    value = log_prior + beta * log_likelihood
    return jnp.where(value < np.inf, value, -np.inf)


def evolve(
    target: Target,
    data: Arrays,
    seed: Array,
    x: Array,
    guides: Array,
    centring: Centring,
    beta: Array,
    size: Array,
) -> Moved:
    """Differential evolution (ter Braak 2006): step by the difference of two guides.

    It needs no gradient. A whole difference can jump between modes, and a difference in only a
    few coordinates can change one integer or one period.
    """
    count, dimension = x.shape
    log_densities = target.vectorised(data, centring)
    doubled = jnp.concatenate([guides.T, guides.T], 1)
    randomness = Random(seed, dimension + 4, count)

    def step(index: Array, state: tuple) -> tuple:
        x, value, log_likelihood, accepted, broken = state
        u = barrier(randomness.block(index, x.dtype))
        (kind, spread, sign, threshold), choice = u[:4], u[4:]
        first, second = ((derive(seed, index, i) % count).astype(int) for i in range(2))
        difference = lax.dynamic_slice_in_dim(doubled, first, count, 1)
        difference -= lax.dynamic_slice_in_dim(doubled, second, count, 1)
        tuned, partial = kind < 0.55, kind > 0.7
        factor = jnp.where(
            tuned, size * jnp.exp(3 * spread - 1.5), jnp.minimum(1, jnp.exp(3 - 6 * spread))
        )
        factor = barrier(jnp.where(sign < 0.5, factor, -factor))
        change = jnp.where(partial & (choice > 1.3 / dimension), 0, factor * difference)
        # Step 0 only evaluates the particles, so that the density is compiled once.
        proposal = barrier(x + jnp.where(index > 0, change, 0))
        log_prior, proposed_likelihood = in_blocks(log_densities, proposal, target.cost.width)
        proposed = _tempered(log_prior, proposed_likelihood, beta)
        accept = barrier((special.log(threshold) < proposed - value) | (index == 0))
        return (
            jnp.where(accept, proposal, x),
            jnp.where(accept, proposed, value),
            jnp.where(accept, proposed_likelihood, log_likelihood),
            accepted + (accept & tuned & (index > 0)),
            jnp.where((proposed_likelihood < np.inf) | (log_prior == -np.inf), broken, proposal),
        )

    zero = jnp.zeros(count)
    state = x.T, zero, zero, zero, jnp.full_like(x.T, np.nan)
    moved, _, log_likelihood, accepted, broken = lax.fori_loop(0, EVOLUTION_STEPS + 1, step, state)
    return Moved(moved.T, accepted.mean() / (0.55 * EVOLUTION_STEPS), log_likelihood, broken.T)


def glide(
    target: Target,
    data: Arrays,
    seed: Array,
    x: Array,
    root: Array,
    centring: Centring,
    beta: Array,
    size: Array,
) -> Moved:
    """A trajectory of Hamiltonian Monte Carlo (Neal 2011), preconditioned by `root`."""
    count, dimension = x.shape
    u = Random(seed, dimension + 2, count).block(0, x.dtype).T
    momentum = special.normal_quantile(u[:, 2:])
    # Step sizes vary by particle, as no one size suits both a funnel's neck and its mouth.
    stride = size * jnp.exp(2 * u[:, :1] - 1.5)
    tempered = partial(_tempered, beta=beta)
    slope = target.gradients.slope(lambda x: target.log_densities(x, data, centring), tempered)

    def leap(state: tuple, index: Array) -> tuple[tuple, Array]:
        position, velocity = state
        position += jnp.where(index > 0, stride, 0) * (velocity @ root.T)
        value, gradient = target.gradients.at_each(slope, position)
        kick = jnp.where(index % LEAPFROG_STEPS == 0, 0.5, 1.0)
        return (position, velocity + kick * stride * (gradient @ root)), value

    (end, velocity), values = lax.scan(leap, (x, momentum), jnp.arange(LEAPFROG_STEPS + 1))
    gain = values[-1] - values[0] - (velocity**2 - momentum**2).sum(1) / 2
    accept = jnp.log(u[:, 1]) < gain
    return Moved(jnp.where(accept[:, None], end, x), accept.mean())
