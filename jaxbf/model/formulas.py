"""Log densities that replace NumPyro's where those clamp, cancel or misjudge their support.

Each checks its own value and arguments. None turns a NaN or a probability outside [0, 1] into a
finite value, nor a zero into a tiny one. Those of counts are written for the compiler to simplify.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax.nn import log_sigmoid, softplus
from jax.scipy.special import gammaln, xlogy
from numpyro.distributions import Distribution, transforms

from jaxbf.internals import MIXTURE_BASE, TRUNCATED, ZERO_INFLATED
from jaxbf.model.distributions import is_even, steps_of
from jaxbf.model.tails import log_between, log_one_minus_exp, log_tail, truncation
from jaxbf.model.validity import nan_if_invalid, on_support, outside
from jaxbf.numerics.arrays import Array

Formula = Callable[[Any, Array], Array]

_FORMULAS: dict[type, Formula] = {}
"""By the class whose `log_prob` each one replaces."""


def _replaces(*families: type) -> Callable[[Formula], Formula]:
    def register(formula: Formula) -> Formula:
        _FORMULAS.update(dict.fromkeys(families, formula))
        return formula

    return register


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


def _if_unbounded_count(count: Array, log_prob: Array) -> Array:
    return _if_count(count, np.finfo(count.dtype).max, log_prob)


@_replaces(dist.BernoulliLogits)
def _bernoulli_logits(of: Any, value: Array) -> Array:
    return _if_count(value, 1, -softplus(jnp.where(value > 0, -of.logits, of.logits)))


@_replaces(dist.BernoulliProbs)
def _bernoulli(of: Any, value: Array) -> Array:
    chance = jnp.where(value > 0, of.probs, 1.0 - of.probs)
    return _if_count(value, 1, jnp.log(chance) + nan_if_invalid(of))


@_replaces(dist.BinomialLogits)
def _binomial_logits(of: Any, value: Array) -> Array:
    trials = of.total_count
    successes = jnp.where(value > 0, value * softplus(-of.logits), 0.0)
    failures = jnp.where(value < trials, (trials - value) * softplus(of.logits), 0.0)
    return _if_count(value, trials, _log_choose(trials, value) - successes - failures)


@_replaces(dist.BinomialProbs)
def _binomial(of: Any, value: Array) -> Array:
    trials = of.total_count
    kernel = _times_log(value, of.probs) + _times_log(trials - value, 1.0 - of.probs)
    return _if_count(value, trials, _log_choose(trials, value) + kernel + nan_if_invalid(of))


@_replaces(dist.Poisson)
def _poisson(of: Any, value: Array) -> Array:
    kernel = _times_log(value, of.rate) - of.rate + nan_if_invalid(of)
    return _if_unbounded_count(value, kernel - gammaln(value + 1))


@_replaces(dist.CategoricalProbs, dist.CategoricalLogits)
def _categorical(of: Any, value: Array) -> Array:
    if isinstance(of, dist.OrderedLogistic):
        return _ordered_logistic(of, value)
    logs = jax.nn.log_softmax(of.logits) if isinstance(of, dist.CategoricalLogits) else of.logits
    shape, last = np.broadcast_shapes(value.shape, of.batch_shape), logs.shape[-1] - 1
    index = jnp.broadcast_to(value.astype(int).clip(0, last), shape)[..., None]
    chosen = jnp.take_along_axis(jnp.broadcast_to(logs, (*shape, last + 1)), index, -1)[..., 0]
    return _if_count(value, last, chosen + nan_if_invalid(of))


@_replaces(dist.GeometricProbs)
def _geometric(of: Any, value: Array) -> Array:
    failures = value * jnp.log1p(-jnp.where(value > 0, of.probs, 0.0))
    return _if_unbounded_count(value, failures + jnp.log(of.probs) + nan_if_invalid(of))


@_replaces(dist.BetaBinomial)
def _beta_binomial(of: Any, value: Array) -> Array:
    trials, a, b = of.total_count, of.concentration1, of.concentration0
    kernel = _log_rising(a, value) + _log_rising(b, trials - value) - _log_rising(a + b, trials)
    return _if_count(value, trials, _log_choose(trials, value) + kernel + nan_if_invalid(of))


@_replaces(dist.DirichletMultinomial)
def _dirichlet_multinomial(of: Any, value: Array) -> Array:
    alpha, total = of.concentration, value.sum(-1)
    each = jnp.sum(_log_rising(alpha, value) - gammaln(value + 1), -1)
    log_prob = each + gammaln(total + 1) - _log_rising(jnp.sum(alpha, -1), total)
    return jnp.where(outside(of.support, value), -np.inf, log_prob + nan_if_invalid(of))


def _negative_binomial(shape: Array, log_success: Array, log_failure: Array, value: Array) -> Array:
    failures = jnp.where(value > 0, value * log_failure, 0.0)
    kernel = _log_rising(shape, value) + shape * log_success + failures
    return kernel + jnp.where(shape < 0, np.nan, 0.0) - gammaln(value + 1)


@_replaces(dist.GammaPoisson)
def _gamma_poisson(of: Any, value: Array) -> Array:
    logs = -jnp.log1p(1 / jnp.asarray(of.rate)), -jnp.log1p(of.rate)
    log_prob = _negative_binomial(of.concentration, *logs, value)
    return _if_unbounded_count(value, log_prob + jnp.where(of.rate < 0, np.nan, 0.0))


@_replaces(dist.NegativeBinomialLogits)
def _negative_binomial_logits(of: Any, value: Array) -> Array:
    logs = log_sigmoid(-of.logits), log_sigmoid(of.logits)
    return _if_unbounded_count(value, _negative_binomial(of.total_count, *logs, value))


def _ordered_logistic(of: Any, value: Array) -> Array:
    """σ(b) - σ(a) = σ(b) σ(-a) (1 - exp(a - b)), in which nothing cancels."""
    last = of.cutpoints.shape[-1]

    def cutpoint(index: Array) -> Array:
        chosen = index.clip(0, last - 1)[..., None] == np.arange(last)
        return jnp.where(chosen, of.cutpoints, 0.0).sum(-1)

    low, high = cutpoint(value - 1), cutpoint(value)
    above = jnp.where(value > 0, log_sigmoid(of.predictor - low), 0.0)
    below = jnp.where(value < last, log_sigmoid(high - of.predictor), 0.0)
    gap = log_one_minus_exp(jnp.where((value > 0) & (value < last), low - high, -np.inf))
    return _if_count(value, last, above + below + gap + nan_if_invalid(of))


@_replaces(*ZERO_INFLATED)
def _zero_inflated(of: Any, value: Array) -> Array:
    if hasattr(of, "gate_logits"):
        log_gate, log_rest = log_sigmoid(of.gate_logits), log_sigmoid(-of.gate_logits)
    else:
        log_gate, log_rest = jnp.log(of.gate), jnp.log1p(-of.gate)
    log_prob = log_rest + of.base_dist.log_prob(value)
    return jnp.where(value == 0, jnp.logaddexp(log_gate, log_prob), log_prob) + nan_if_invalid(of)


@_replaces(dist.StudentT)
def _student_t(of: Any, value: Array) -> Array:
    half, z = of.df / 2, (value - of.loc) / of.scale
    constant = _log_rising(half, 0.5) - jnp.log(np.pi * of.df) / 2 - jnp.log(of.scale)
    return constant - (half + 0.5) * jnp.log1p(z**2 / of.df)


@_replaces(dist.Kumaraswamy)
def _kumaraswamy(of: Any, value: Array) -> Array:
    a, b = of.concentration1, of.concentration0

    def log_prob(x: Array) -> Array:
        return jnp.log(a * b) + xlogy(a - 1, x) + xlogy(b - 1, -jnp.expm1(a * jnp.log(x)))

    return on_support(of.support, log_prob, value) + nan_if_invalid(of)


@_replaces(*TRUNCATED)
def _truncated(of: Any, value: Array) -> Array:
    log_prob = of.base_dist.log_prob(value) - log_between(of.base_dist, *truncation(of))
    return jnp.where(outside(of.support, value), -np.inf, log_prob)


def _censored(of: Any, value: Array, upper: bool) -> Array:
    tail = log_tail(of.base_dist, value, upper) + nan_if_invalid(of.base_dist)
    return jnp.where(of.censored, tail, of.base_dist.log_prob(value))


@_replaces(dist.LeftCensoredDistribution)
def _left_censored(of: Any, value: Array) -> Array:
    return _censored(of, value, upper=False)


@_replaces(dist.RightCensoredDistribution)
def _right_censored(of: Any, value: Array) -> Array:
    return _censored(of, value, upper=True)


@_replaces(dist.IntervalCensoredDistribution)
def _interval_censored(of: Any, value: Array) -> Array:
    """With both flags the value lies outside the interval; with neither, equal ends are exact."""
    base, left, right = of.base_dist, of.left_censored, of.right_censored
    low = jnp.where(left & ~right, -np.inf, value[..., 0])
    high = jnp.where(right & ~left, np.inf, value[..., 1])
    exact = (low == high) & ~left
    between = log_between(base, low, jnp.where(exact, np.inf, high))
    # Rows of the other kinds take substitutes that keep the gradients finite.
    feasible = base.support.feasible_like(low)
    ends = (jnp.where(left & right, end, feasible) for end in (low, high))
    beyond = jnp.logaddexp(*map(log_tail, (base, base), ends, (False, True)))
    at = base.log_prob(jnp.where(exact, low, feasible))
    return jnp.where(exact, at, jnp.where(left & right, beyond, between)) + nan_if_invalid(base)


@_replaces(MIXTURE_BASE)
def _mixture(of: Any, value: Array) -> Array:
    """Each component keeps its own support, where NumPyro gives them all the first one's."""
    log_prob = jax.nn.logsumexp(of.component_log_probs(value), -1)
    return log_prob + nan_if_invalid(of.mixing_distribution)


def _transformed(base: Distribution, steps: list[transforms.Transform], value: Array) -> Array:
    """The density of a transformed scalar, summed over the values that lead to this one."""
    if not steps:
        return base.log_prob(value)
    *earlier, step = steps

    def log_prob(y: Array) -> Array:
        is_abs = isinstance(step, transforms.AbsTransform)
        x = y if is_abs else step.inv(y)
        found = _transformed(base, earlier, x)
        if is_even(step):
            found = jnp.logaddexp(found, _transformed(base, earlier, -x))
        return found if is_abs else found - step.log_abs_det_jacobian(x, y)

    return on_support(step.codomain, log_prob, value)


def formula_for(distribution: Distribution, family: type) -> Formula | None:
    """What replaces the `log_prob` that this distribution has from that class, if anything."""
    if family in (dist.TransformedDistribution, dist.FoldedDistribution):
        scalar = not (distribution.event_shape or distribution.base_dist.event_shape)
        return (lambda of, y: _transformed(of.base_dist, steps_of(of), y)) if scalar else None
    return _FORMULAS.get(family)
