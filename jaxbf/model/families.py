"""Tuned versions of the common likelihoods, swapped in while a model's function runs.

Their densities are written so that the compiler can simplify them. Unlike NumPyro's, they never
turn a NaN or a probability outside [0, 1] into a finite value, nor a zero into a tiny one.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax.nn import softplus
from jax.scipy.special import gammaln
from numpyro.distributions import Distribution, constraints
from numpyro.distributions.distribution import COERCIONS

from jaxbf.numerics.arrays import Array

_NUMPYRO_SETTINGS = threading.RLock()


def nan_if_invalid(distribution: Distribution) -> Array:
    """NaN where an argument is out of its range, and 0 elsewhere. The boundary is allowed."""
    invalid: Array = np.False_
    for name, constraint in distribution.arg_constraints.items():
        # A negative scale makes its own NaN, through its log.
        if name != "scale" and (value := vars(distribution).get(name)) is not None:
            flags = _violates(jnp.asarray(value), constraint)
            invalid = flags | invalid if flags.ndim <= len(distribution.batch_shape) else invalid
    return jnp.where(invalid, np.nan, 0.0)


def _violates(value: Array, constraint: constraints.Constraint) -> Array:
    if constraint is constraints.simplex:
        return (jnp.abs(jnp.sum(value, -1) - 1) > 1e-4) | jnp.any(value < -1e-12, -1)
    if constraint is constraints.ordered_vector:
        return jnp.any(jnp.diff(value) < 0, -1)
    if isinstance(constraint, constraints.independent):
        inner = _violates(value, constraint.base_constraint)
        return (
            jnp.any(inner, range(-constraint.reinterpreted_batch_ndims, 0)) if inner.ndim else inner
        )
    outside: Array = np.False_
    if isinstance(constraint, constraints.greater_than | constraints.interval):
        outside = value < constraint.lower_bound
    if isinstance(constraint, constraints.less_than | constraints.interval):
        outside = (value > constraint.upper_bound) | outside
    return outside


def _if_count(count: Array, most: Array, log_prob: Array) -> Array:
    return jnp.where(
        (count >= 0) & (count <= most) & (jnp.floor(count) == count), log_prob, -np.inf
    )


def _times_log(count: Array, rate: Array) -> Array:
    return count * jnp.log(jnp.where(count > 0, rate, 1.0))


def _log_choose(trials: Array, count: Array) -> Array:
    return gammaln(trials + 1.0) - gammaln(count + 1.0) - gammaln(trials - count + 1.0)


def _log_rising(base: Array, count: Array) -> Array:
    """log Γ(base + count) - log Γ(base), by Stirling's series where the two would cancel.

    `betaln` would do, but takes many seconds to compile with its gradient.
    """
    small, large = jnp.minimum(base, 1e5), jnp.maximum(base, 1e5)
    series = (large + count - 0.5) * jnp.log1p(count / large) + count * (jnp.log(large) - 1)
    series -= count / (12 * large * (large + count))
    return jnp.where(base < 1e5, gammaln(small + count) - gammaln(small), series)


class Tuned:
    """Marks a density that checks its own arguments."""


class Normal(dist.Normal, Tuned):
    """NumPyro's density, without the support check that turns a NaN value into -inf."""


class BernoulliLogits(dist.BernoulliLogits, Tuned):
    def log_prob(self, value: Array) -> Array:
        value = jnp.asarray(value, float)
        return _if_count(value, 1, -softplus(jnp.where(value > 0, -self.logits, self.logits)))


class BernoulliProbs(dist.BernoulliProbs, Tuned):
    def log_prob(self, value: Array) -> Array:
        value = jnp.asarray(value, float)
        chance = jnp.where(value > 0, self.probs, 1.0 - self.probs)
        return _if_count(value, 1, jnp.log(chance) + nan_if_invalid(self))


class BinomialLogits(dist.BinomialLogits, Tuned):
    def log_prob(self, value: Array) -> Array:
        value, trials = jnp.asarray(value, float), self.total_count
        successes = jnp.where(value > 0, value * softplus(-self.logits), 0.0)
        failures = jnp.where(value < trials, (trials - value) * softplus(self.logits), 0.0)
        return _if_count(value, trials, _log_choose(trials, value) - successes - failures)


class BinomialProbs(dist.BinomialProbs, Tuned):
    def log_prob(self, value: Array) -> Array:
        value, trials = jnp.asarray(value, float), self.total_count
        kernel = _times_log(value, self.probs) + _times_log(trials - value, 1.0 - self.probs)
        return _if_count(value, trials, _log_choose(trials, value) + kernel + nan_if_invalid(self))


class Poisson(dist.Poisson, Tuned):
    def log_prob(self, value: Array) -> Array:
        value = jnp.asarray(value, float)
        kernel = _times_log(value, self.rate) - self.rate + nan_if_invalid(self)
        return _if_count(value, np.finfo(value.dtype).max, kernel - gammaln(value + 1))


class BetaBinomial(dist.BetaBinomial, Tuned):
    def log_prob(self, value: Array) -> Array:
        value, trials = jnp.asarray(value, float), self.total_count
        a, b = self.concentration1, self.concentration0
        kernel = _log_rising(a, value) + _log_rising(b, trials - value) - _log_rising(a + b, trials)
        return _if_count(value, trials, _log_choose(trials, value) + kernel + nan_if_invalid(self))


class GammaPoisson(dist.GammaPoisson, Tuned):
    def log_prob(self, value: Array) -> Array:
        value, shape, rate = jnp.asarray(value, float), self.concentration, self.rate
        kernel = (
            _log_rising(shape, value)
            - shape * jnp.log1p(1 / rate)
            - jnp.where(value > 0, value * jnp.log1p(rate), 0.0)
        )
        kernel += jnp.where((shape < 0) | (rate < 0), np.nan, 0.0)
        return _if_count(value, np.finfo(value.dtype).max, kernel - gammaln(value + 1))


class NegativeBinomial2(dist.NegativeBinomial2, Tuned):
    log_prob = GammaPoisson.log_prob


_TUNED = {family.__bases__[0]: family for family in Tuned.__subclasses__()}


def _swap(family: type, args: tuple, kwargs: dict[str, Any]) -> Distribution | None:
    if family not in _TUNED or kwargs.get("validate_args") is False:
        return None
    return _TUNED[family](*args, **kwargs | {"validate_args": False})  # type: ignore[call-arg]


@contextmanager
def building_prior() -> Iterator[None]:
    """A prior may be degenerate, as when its scale is fixed at 0, which NumPyro would refuse."""
    with _NUMPYRO_SETTINGS, numpyro.validation_enabled(False):
        yield


@contextmanager
def building_likelihood() -> Iterator[None]:
    """Swap in the tuned families, and have the others give -inf outside their support."""
    with _NUMPYRO_SETTINGS, numpyro.validation_enabled(True):
        COERCIONS.append(_swap)
        try:
            yield
        finally:
            COERCIONS.remove(_swap)
