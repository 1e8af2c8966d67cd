"""A binomial proportion against a point null. Integrals run over logit p - logit p0."""

from typing import Any, NamedTuple

import jax.numpy as jnp

from jaxbf.analytic.default.hypotheses import Alternative, hypotheses, weigh
from jaxbf.analytic.inputs import LARGEST_COUNT, Checks
from jaxbf.numerics.arrays import Array
from jaxbf.numerics.differentiable import log, log1p
from jaxbf.numerics.quadrature import TAIL, Integral, LogIntegrand, find_peak, log_integral_between
from jaxbf.numerics.saddle_point import log_dirichlet_multinomial, log_multinomial
from jaxbf.results.bayes_factor import BayesFactor


def proportion(
    successes: Any,
    trials: Any,
    *,
    p0: Any = 0.5,
    scale: Any = None,
    beta: tuple[Any, Any] | None = None,
    alternative: Alternative = "two-sided",
) -> BayesFactor:
    """The Bayes factor for a probability of success p other than p0.

    The prior is logit p ~ Logistic(logit p0, scale), with a scale of 0.5 by default, or else
    p ~ Beta(a, b) given `beta=(a, b)`. A one-sided alternative cuts the prior at p0 and
    renormalises it.
    """
    if scale is not None and beta is not None:
        raise TypeError(
            "scale and beta each set the whole prior, so give only one: scale for a logistic "
            "prior on logit p, or beta=(a, b) for a beta prior on p."
        )
    checks = Checks()
    counts = checks.successes_in_trials(successes, trials)
    p0 = checks.positive("p0", p0, 1e-100, 1)
    checks.require(p0 != 1, "p0 must be below 1, but it is 1.")
    names = hypotheses("p", alternative, f"{p0:g}" if isinstance(p0, float) else "p0")
    if beta is None:
        scale = checks.positive("scale", 0.5 if scale is None else scale, 1e-10, 1e10)
        return weigh(names, _logistic, checks, *counts, p0, scale, settings=(alternative,))
    try:
        a, b = beta
    except (TypeError, ValueError):
        raise TypeError(f"beta must be a pair (a, b), but it is {beta!r}.") from None
    checks.in_batch("beta's a", a)
    a, b = (checks.positive("Each of beta=(a, b)", each, 1e-10, LARGEST_COUNT) for each in (a, b))
    return weigh(names, _beta, checks, *counts, p0, a, b, settings=(alternative,))


class _Counts(NamedTuple):
    """The function p^successes (1 - p)^failures, relative to its value at p0."""

    successes: Array
    failures: Array
    p0: Array

    def log_ratio(self, x: Array) -> Array:
        # Counting the rarer outcome keeps the two terms small.
        flip = self.p0 > 0.5
        x, p0 = jnp.where(flip, -x, x), jnp.where(flip, 1 - self.p0, self.p0)
        rare = jnp.where(flip, self.failures, self.successes)
        common = jnp.where(flip, self.successes, self.failures)
        near = rare * x - (rare + common) * log1p(p0 * jnp.expm1(x))
        # Past even odds, the same ratio is written so that it cannot overflow.
        far = -common * x - (rare + common) * log(p0 + (1 - p0) * jnp.exp(-x))
        return jnp.where(x < 1 - log(p0), near, far)

    def integrate(
        self, log_f: LogIntegrand, reach: Array, steepest: Array, alternative: Alternative
    ) -> Integral:
        """The integral of these counts times a log-concave prior, within `reach` of their bend."""
        # With no successes or no failures there is a cliff here, which may be far from the peak.
        bend = log((self.successes + 0.5) / (self.failures + 0.5) * (1 - self.p0) / self.p0)
        reach += abs(bend) + 5
        low = jnp.zeros_like(reach) if alternative == "greater" else -reach
        high = jnp.zeros_like(reach) if alternative == "less" else reach
        peak = find_peak(log_f, low, high)
        inner = (jnp.clip(pick(peak, bend), low, high) for pick in (jnp.minimum, jnp.maximum))
        finest = 1 / (steepest + self.successes + self.failures)
        return log_integral_between(log_f, (low, *inner, high), finest)


def _logistic(
    successes: Array, failures: Array, p0: Array, scale: Array, alternative: Alternative
) -> Integral:
    counts = _Counts(successes, failures, p0)

    def log_f(x: Array) -> Array:
        distance = jnp.abs(x) / scale
        return counts.log_ratio(x) - distance - 2 * log(1 + jnp.exp(-distance))

    integral = counts.integrate(log_f, TAIL * scale, 1 + 1 / scale, alternative)
    return integral.times(-log(scale if alternative == "two-sided" else scale / 2))


def _beta(
    successes: Array, failures: Array, p0: Array, a: Array, b: Array, alternative: Alternative
) -> Integral:
    if alternative == "two-sided":
        data, prior, null = map(jnp.stack, ((successes, failures), (a, b), (p0, 1 - p0)))
        evidence = Integral.exactly(log_dirichlet_multinomial(data, prior))
        return evidence.times(-log_multinomial(data, null))
    # The prior and the posterior lie side by side on the first axis.
    a, b = jnp.stack([a, a + successes]), jnp.stack([b, b + failures])
    counts = _Counts(a, b, p0)
    masses, errors = counts.integrate(counts.log_ratio, TAIL / jnp.minimum(a, b), 1, alternative)
    return Integral(masses[1], errors.sum(0)).times(-masses[0])
