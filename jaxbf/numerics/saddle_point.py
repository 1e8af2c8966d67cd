"""Ratios of gamma functions that stay accurate when their arguments are huge.

At 1e9, a sum of `gammaln` terms loses six decimals to cancellation. Following Loader (2000),
"Fast and accurate computation of binomial probabilities", the large parts of Stirling's formula
are cancelled on paper, and only the remainders are computed.
"""

import math
from functools import reduce

import jax.numpy as jnp

from jaxbf.numerics.arrays import Array
from jaxbf.numerics.differentiable import log, log1p

_SHIFT = 8
_STIRLING_SERIES = (-691 / 360360, 1 / 1188, -1 / 1680, 1 / 1260, -1 / 360, 1 / 12)
_HALF_STEP_SERIES = (-31 / 18432, 17 / 14336, -1 / 640, 1 / 192, -1 / 8)


def stirling_remainder(x: Array) -> Array:
    """log Γ(x + 1) - (x log x - x), for x ≥ 0."""
    # Small arguments are shifted up to where the series converges.
    small = x < _SHIFT
    z = jnp.where(small, x + _SHIFT, x)
    log_z = log(z)
    remainder = (log_z + math.log(2 * math.pi)) / 2 + _odd_series(_STIRLING_SERIES, 1 / z)
    rising = math.prod(x + k for k in range(1, _SHIFT + 1))
    shift = z * log_z - _SHIFT - log(rising) - x * log(jnp.where(x > 0, x, 1))
    return remainder + jnp.where(small, shift, 0)


def log_poisson(count: Array, mean: Array) -> Array:
    """log(mean^count exp(-mean) / count!), for any real count ≥ 0."""
    excess = count - mean
    near = jnp.abs(excess) < mean / 2
    log_ratio = jnp.where(near, log1p(excess / mean), log(count / mean))
    return excess - jnp.where(count > 0, count * log_ratio, 0) - stirling_remainder(count)


def log_gamma_density(x: Array, shape: Array) -> Array:
    """The log density of log x, where x ~ Gamma(shape, 1)."""
    return log(shape) + log_poisson(shape, x)


def _log_dirichlet_density(p: Array, concentration: Array) -> Array:
    """The log density of the log ratios of p ~ Dirichlet, with categories on the first axis."""
    total = concentration.sum(0)
    return log_gamma_density(total * p, concentration).sum(0) - log_gamma_density(total, total)


def log_prior_over_posterior(p: Array, concentration: Array, counts: Array) -> Array:
    """At p, a Dirichlet's log density less that after these counts, which lead with categories."""
    both = jnp.stack(jnp.broadcast_arrays(concentration, concentration + counts), axis=1)
    prior, posterior = _log_dirichlet_density(p[:, None], both)
    return prior - posterior


def log_multinomial(counts: Array, p: Array) -> Array:
    """The log probability of counts, with categories on the first axis."""
    total = counts.sum(0)
    return log_poisson(counts, total * p).sum(0) + stirling_remainder(total)


def log_dirichlet_multinomial(counts: Array, concentration: Array) -> Array:
    """The log probability of counts, along the first axis, averaged over a Dirichlet prior."""
    posterior = concentration + counts
    p = posterior / posterior.sum(0)
    return log_multinomial(counts, p) + log_prior_over_posterior(p, concentration, counts)


def log_beta(a: Array, b: Array) -> Array:
    """log B(a, b)."""
    remainders = stirling_remainder(a) + stirling_remainder(b) - stirling_remainder(a + b)
    return remainders - a * log1p(b / a) - b * log1p(a / b) + log(1 / a + 1 / b)


def log_beta_half(a: Array) -> Array:
    """log B(a, 1/2), for a up to 1e30, at a fraction of the general cost."""
    z = a + _SHIFT
    shift = math.prod(a + k + 0.5 for k in range(_SHIFT)) / math.prod(a + k for k in range(_SHIFT))
    return log(shift * jnp.sqrt(math.pi / z)) - _odd_series(_HALF_STEP_SERIES, 1 / z)


def _odd_series(coefficients: tuple[Array, ...], x: Array) -> Array:
    """A polynomial in odd powers of x, from the highest down."""
    return x * reduce(lambda total, term: total * x * x + term, coefficients)
