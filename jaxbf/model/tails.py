"""The log probability of a tail or an interval, to full precision however small it is."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax.nn import log_sigmoid, logsumexp, sigmoid
from jax.scipy.special import erf, log_ndtr
from numpyro.distributions import Distribution, transforms

from jaxbf.internals import TRUNCATED
from jaxbf.model.distributions import (
    MIXTURES,
    bounds,
    components,
    element_support,
    is_endless,
    is_even,
    is_family,
    limits,
    steps_of,
    unwrap,
)
from jaxbf.model.validity import inner_point
from jaxbf.numerics.arrays import Array, is_traced

MIN_FROM_CDF = 1e-6
"""A smaller tail is integrated, since 1 - cdf has lost its digits and a cdf may underflow."""
NARROW = 1e-3
"""An interval that holds less than this share of its tail is integrated, not subtracted."""

_LAGUERRE = np.polynomial.laguerre.laggauss(16)


def log_one_minus_exp(x: Array) -> Array:
    """log(1 - exp(x)), for x ≤ 0."""
    return jnp.log(-jnp.expm1(x))


def truncation(truncated: Distribution) -> tuple[Array, Array]:
    """Where a truncated distribution cuts its base."""
    return getattr(truncated, "low", -np.inf), getattr(truncated, "high", np.inf)


def log_between(distribution: Distribution, low: Array, high: Array) -> Array:
    """log P(low < X ≤ high). Either limit may be infinite."""
    if is_endless(high):
        return log_tail(distribution, low, True)
    if is_endless(low):
        return log_tail(distribution, high, False)
    inner, _ = unwrap(distribution)
    if is_family(inner, *MIXTURES):
        return _mixed(inner, log_between, low, high)
    rank = len(distribution.batch_shape)
    ends = _stacked(rank, low, high)
    below, above = (log_tail(distribution, ends, upper) for upper in (False, True))
    # The difference is taken in the smaller tail.
    upper = above[0] < below[1]
    whole, part = jnp.where(upper, above[0], below[1]), jnp.where(upper, above[1], below[0])
    empty = whole == -np.inf
    share = jnp.where(empty, -1.0, part - whole)
    narrow = (share > -NARROW) & (high >= low) & (not distribution.support.is_discrete)
    subtracted = whole + log_one_minus_exp(jnp.where(narrow, -1.0, share))
    if distribution.support.is_discrete:
        return subtracted
    # Two-point Gauss-Legendre quadrature.
    start = jnp.where(narrow, low, inner_point(*bounds(element_support(distribution))))
    half = jnp.where(narrow, high - low, 1e-3) / 2
    nodes = _stacked(rank, *(start + half * (1 + side / np.sqrt(3)) for side in (-1, 1)))
    integrated = logsumexp(distribution.log_prob(nodes), 0) + jnp.log(half)
    return jnp.where(narrow, integrated, subtracted)


def _stacked(rank: int, *arrays: Array) -> Array:
    """Arrays on a new first axis, which lies before any of a batch of that rank."""
    return jnp.stack(jnp.broadcast_arrays(*arrays, np.zeros((1,) * rank))[:-1])


def log_tail(distribution: Distribution, x: Array, upper: bool) -> Array:
    """log P(X > x) if `upper`, or else log P(X ≤ x), at any x."""
    of, _ = unwrap(distribution)
    if is_family(of, *MIXTURES):
        return _mixed(of, lambda each, at: log_tail(each, at, upper), x)
    low, high = bounds(element_support(of))
    before = (x < low) if of.support.is_discrete else (x <= low)
    after = x >= high
    found = _log_tail(of, jnp.where(before | after, inner_point(low, high), x), upper)
    everything, nothing = (before, after) if upper else (after, before)
    return jnp.where(everything, 0.0, jnp.where(nothing, -np.inf, found))


def _mixed(mixture: Any, log_probability: Callable[..., Array], *ends: Array) -> Array:
    if isinstance(mixture, dist.MixtureSameFamily):
        spread = (jnp.expand_dims(end, -1) for end in ends)
        each = log_probability(mixture.component_distribution, *spread)
    else:
        parts = (log_probability(part, *ends) for part in components(mixture))
        each = jnp.stack(jnp.broadcast_arrays(*parts), -1)
    return logsumexp(jax.nn.log_softmax(mixture.mixing_distribution.logits) + each, -1)


def _log_tail(of: Any, x: Array, upper: bool) -> Array:
    """Within the support."""
    for family, lower_tail in _SYMMETRIC.items():
        if is_family(of, family):
            return lower_tail(((of.loc - x) if upper else (x - of.loc)) / of.scale)
    for family, log_hazard in _LOG_CUMULATIVE_HAZARDS.items():
        if is_family(of, family):
            return _from_hazard(log_hazard(of, x), upper)
    if is_family(of, dist.Gumbel):
        return _from_hazard((of.loc - x) / of.scale, not upper)
    if is_family(of, dist.HalfNormal):
        z = x / of.scale
        return np.log(2) + log_ndtr(-z) if upper else jnp.log(erf(z / np.sqrt(2)))
    if is_family(of, dist.Uniform):
        return jnp.log(((of.high - x) if upper else (x - of.low)) / (of.high - of.low))
    if is_family(of, dist.Poisson):
        return log_tail(dist.Gamma(jnp.floor(x) + 1), of.rate, not upper)
    if is_family(of, dist.GammaPoisson, dist.NegativeBinomialLogits):
        return log_tail(dist.Beta(jnp.floor(x) + 1, of.concentration), 1 / (1 + of.rate), not upper)
    if is_family(of, *TRUNCATED):
        low, high = truncation(of)
        part = log_between(of.base_dist, *((x, high) if upper else (low, x)))
        return part - log_between(of.base_dist, low, high)
    if is_family(of, dist.TransformedDistribution, dist.FoldedDistribution):
        return _transformed(of.base_dist, steps_of(of), x, upper)
    return _from_cdf(of, x, upper)


def _laplace(z: Array) -> Array:
    far = jnp.where(z < 0, z, -z) - np.log(2)
    return jnp.where(z < 0, far, log_one_minus_exp(far))


_SYMMETRIC: dict[type, Callable[[Array], Array]] = {
    dist.Normal: log_ndtr,
    dist.Logistic: log_sigmoid,
    dist.Laplace: _laplace,
    dist.Cauchy: lambda z: jnp.log(jnp.arctan2(1.0, -z) / np.pi),
}
_LOG_CUMULATIVE_HAZARDS: dict[type, Callable[[Any, Array], Array]] = {
    dist.Exponential: lambda of, x: jnp.log(of.rate * x),
    dist.Weibull: lambda of, x: of.concentration * jnp.log(x / of.scale),
    dist.Gompertz: lambda of, x: jnp.log(of.concentration * jnp.expm1(of.rate * x)),
}


def _from_hazard(log_hazard: Array, upper: bool) -> Array:
    if upper:
        return -jnp.exp(log_hazard)
    moderate = log_one_minus_exp(-jnp.exp(jnp.clip(log_hazard, -40, 40)))
    return jnp.where(log_hazard < -40, log_hazard, moderate)


def _transformed(base: Distribution, steps: list[Any], y: Array, upper: bool) -> Array:
    if not steps:
        return log_tail(base, y, upper)
    *earlier, step = steps
    low, high = bounds(step.codomain)
    inside = (y > low) & (y < high)
    safe = jnp.where(inside, y, inner_point(low, high))
    x = safe if isinstance(step, transforms.AbsTransform) else step.inv(safe)
    if is_even(step):
        before = dist.TransformedDistribution(base, earlier) if earlier else base
        beyond = jnp.logaddexp(log_tail(before, x, True), log_tail(before, -x, False))
        within = log_between(before, -x, x)
        found = beyond if upper == np.all(getattr(step, "exponent", 1) > 0) else within
    elif is_traced(sign := _direction(step)) or np.ptp(sign):
        rising, falling = (_transformed(base, earlier, x, side) for side in (upper, not upper))
        found = jnp.where(sign > 0, rising, falling)
    else:
        found = _transformed(base, earlier, x, upper == bool(np.all(sign > 0)))
    return jnp.where(inside | jnp.isnan(y), found, jnp.where((y <= low) == upper, 0.0, -np.inf))


def _direction(step: Any) -> Array:
    """Positive if a transform rises. NumPyro's `sign` is traced even where it is known."""
    slope = getattr(step, "scale", getattr(step, "exponent", None))
    known = type(step) in (transforms.AffineTransform, transforms.PowerTransform)
    return slope if known else step.sign


def _from_cdf(of: Distribution, x: Array, upper: bool) -> Array:
    cdf = of.cdf(x)
    chance = 1 - cdf if upper else cdf
    if of.support.is_discrete:
        return jnp.log(chance)
    far = chance < MIN_FROM_CDF
    return jnp.where(far, _integrated(of, x, upper, far), jnp.log(jnp.where(far, 1.0, chance)))


def _integrated(of: Distribution, x: Array, upper: bool, far: Array) -> Array:
    """A far tail by Gauss-Laguerre quadrature, on a scale where it falls about exponentially."""
    low, high = limits(of)
    if low is not None and high is not None:
        start, unstretch = (
            jnp.log((x - low) / (high - x)),
            lambda u: low + (high - low) * sigmoid(u),
        )
    elif low is not None:
        start, unstretch = jnp.log(x - low), lambda u: low + jnp.exp(u)
    else:
        centre, unit = getattr(of, "loc", 0.0), getattr(of, "scale", 1.0)
        start, unstretch = jnp.arcsinh((x - centre) / unit), lambda u: centre + unit * jnp.sinh(u)

    def log_density(u: Array) -> Array:
        value, slope = jax.jvp(unstretch, (u,), (jnp.ones_like(u),))
        return of.log_prob(value) + jnp.log(slope)

    start, direction = jnp.broadcast_to(start, far.shape), 1.0 if upper else -1.0
    _, rise = jax.jvp(log_density, (start,), (jnp.full_like(start, direction),))
    length = jnp.where(far, -1 / jnp.where(far, rise, 1.0), 1e-3)
    nodes, weights = (each.reshape(-1, *[1] * start.ndim) for each in _LAGUERRE)
    logs = log_density(start + direction * jnp.minimum(nodes * length, 300))
    return logsumexp(logs + nodes + np.log(weights), 0) + jnp.log(length)
