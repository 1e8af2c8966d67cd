"""A binomial proportion against a point null. Integrals run over logit p - logit p0."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp

from jaxbf.analytic.default.hypotheses import Alternative, hypotheses, weigh
from jaxbf.analytic.inputs import LARGEST_COUNT, Checks
from jaxbf.numerics.arrays import Array
from jaxbf.numerics.quadrature import TAIL, Integral, find_peak, log_integral_between
from jaxbf.numerics.saddle_point import log_dirichlet_density
from jaxbf.numerics.differentiable import log, log1p
from jaxbf.results.bayes_factor import BayesFactor


def proportion(
    successes: Any,
    trials: Any,
    *,
    p0: Any = 0.5,
    scale: Any = 0.5,
    beta: tuple[Any, Any] | None = None,
    alternative: Alternative = "two-sided",
) -> BayesFactor:
    """The Bayes factor for a probability of success p other than p0.

    The prior is logit p ~ Logistic(logit p0, scale), or p ~ Beta(a, b) given `beta=(a, b)`.
    A one-sided alternative cuts the prior at p0 and renormalises it.
    """
    checks = Checks()
    counts = checks.successes_in_trials(successes, trials)
    p0 = checks.positive("p0", p0, 1e-100, 1)
    checks.require(p0 != 1, "p0 must be below 1, but it is 1.")
    names = hypotheses("p", alternative, f"{p0:g}" if isinstance(p0, float) else "p0")
    if beta is None:
        scale = checks.positive("scale", scale, 1e-10, 1e10)
        return weigh(names, _logistic, checks, *counts, p0, scale, settings=(alternative,))
    try:
        a, b = beta
    except (TypeError, ValueError):
        raise TypeError(f"beta must be a pair (a, b), but it is {beta!r}.") from None
    a, b = (checks.positive("Each of beta=(a, b)", each, 1e-10, LARGEST_COUNT) for each in (a, b))
    return weigh(names, _beta, checks, *counts, p0, a, b, settings=(alternative,))


def _logistic(
    successes: Array, failures: Array, p0: Array, scale: Array, alternative: Alternative
) -> Integral:
    def log_f(x: Array) -> Array:
        distance = abs(x) / scale
        log_prior = -distance - 2 * log(1 + jnp.exp(-distance))
        return log_prior + _log_likelihood_ratio(x, successes, failures, p0)

    trials = successes + failures
    reach = log((1 + trials) / (p0 * (1 - p0))) + 5 + TAIL * scale
    integral = _log_concave_integral(log_f, reach, 1 / (1 + trials + 1 / scale), alternative)
    return integral.times(-log(scale if alternative == "two-sided" else scale / 2))


def _beta(
    successes: Array, failures: Array, p0: Array, a: Array, b: Array, alternative: Alternative
) -> Integral:
    # The prior and the posterior lie side by side on the first axis.
    a, b = jnp.stack([a, a + successes]), jnp.stack([b, b + failures])
    if alternative == "two-sided":
        null = jnp.stack([p0, 1 - p0])[:, None]
        prior, posterior = log_dirichlet_density(null, jnp.stack([a, b]))
        return Integral.exactly(prior).times(-posterior)
    reach = abs(log(a / b)) - log(p0 * (1 - p0)) + 5 + TAIL / jnp.minimum(a, b)
    masses, errors = _log_concave_integral(
        lambda x: _log_likelihood_ratio(x, a, b, p0), reach, 1 / (1 + a + b), alternative
    )
    return Integral(masses[1], errors.sum(0)).times(-masses[0])


def _log_likelihood_ratio(x: Array, successes: Array, failures: Array, p0: Array) -> Array:
    # Counting the rarer outcome keeps the two terms small.
    flip = p0 > 0.5
    x, p0 = jnp.where(flip, -x, x), jnp.where(flip, 1 - p0, p0)
    rare, common = jnp.where(flip, failures, successes), jnp.where(flip, successes, failures)
    # Past even odds, the same ratio is written so that it cannot overflow.
    near = rare * x - (rare + common) * log1p(p0 * jnp.expm1(x))
    far = -common * x - (rare + common) * log(p0 + (1 - p0) * jnp.exp(-x))
    return jnp.where(x < 1 - log(p0), near, far)


def _log_concave_integral(
    log_f: Callable[[Array], Array], reach: Array, finest: Array, alternative: Alternative
) -> Integral:
    low = jnp.zeros_like(reach) if alternative == "greater" else -reach
    high = jnp.zeros_like(reach) if alternative == "less" else reach
    peak = jnp.clip(find_peak(log_f, low, high), low, high)
    return log_integral_between(log_f, (low, peak, high), finest)
