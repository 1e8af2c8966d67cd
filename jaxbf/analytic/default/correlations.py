"""Pearson's correlation: Ly, Verhagen and Wagenmakers (2016), J. Math. Psychol. 72.

With α = 1/κ and h = (n - 1)/2, the two-sided factor is a multiple of 2F1(h, h; h + α + 1/2; r²).
Euler's integral for that is a mixture over g, which also gives each side.
"""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxbf.analytic.default.hypotheses import Alternative, hypotheses, weigh
from jaxbf.analytic.default.mixtures import Mixture
from jaxbf.analytic.default.samples import (
    EPSILON,
    NanPolicy,
    Sample,
    in_common_units,
    pairs,
    require_variance,
)
from jaxbf.analytic.inputs import Checks
from jaxbf.numerics.arrays import Array
from jaxbf.numerics.differentiable import log, log1p
from jaxbf.numerics.quadrature import TAIL, Integral, Window
from jaxbf.numerics.saddle_point import log_beta, log_beta_half
from jaxbf.results.bayes_factor import BayesFactor

_PERFECT = "The correlation is perfect (|r| = 1), which the model cannot produce. Check the data."
_SERIES_TOLERANCE = 1e-9
_TERMS_AT_ONCE, _MAX_TERMS = 16, 512


def correlation(
    x: Any,
    y: Any,
    *,
    kappa: Any = 1,
    alternative: Alternative = "two-sided",
    nan_policy: NanPolicy = "raise",
) -> BayesFactor:
    """The Bayes factor for a correlation between pairs that lie along the last axis.

    `nan_policy="omit"` leaves out incomplete pairs. See `correlation_from_stats` for the prior.
    """
    checks = Checks()
    with np.errstate(all="ignore"):
        x, y = (Sample(*in_common_units(each)) for each in pairs(x, y, nan_policy, checks)[0])
        n = checks.count("n", x.n, least=3)
        require_variance("x", x.sum_of_squares, x.rounding, checks)
        require_variance("y", y.sum_of_squares, y.rounding, checks)
        # The residuals give 1 - r² with all its digits, however near 1 r is.
        slope = (x.deviations * y.deviations).sum(-1) / x.sum_of_squares
        residual = ((y.deviations - slope[..., None] * x.deviations) ** 2).sum(-1)
        rounding = y.rounding + slope**2 * x.rounding + (8 * EPSILON) ** 2 * y.sum_of_squares
        checks.require(residual > rounding, _PERFECT)
        signed_odds = slope * abs(slope) * x.sum_of_squares / residual
    return _test(checks, signed_odds, n, kappa, alternative)


def correlation_from_stats(
    r: Any, n: Any, *, kappa: Any = 1, alternative: Alternative = "two-sided"
) -> BayesFactor:
    """The Bayes factor from the correlation r of n pairs, with its exact likelihood.

    The prior is (ρ + 1)/2 ~ Beta(1/kappa, 1/kappa), which is uniform by default.
    """
    checks = Checks()
    r, n = checks.between("r", r, -1, 1), checks.count("n", n, least=3)
    size = abs(r)
    checks.require(size != 1, _PERFECT)
    with np.errstate(all="ignore"):
        signed_odds = r * size / ((1 - size) * (1 + size))
    return _test(checks, signed_odds, n, kappa, alternative)


def _test(
    checks: Checks, signed_odds: Array, n: Array, kappa: Any, alternative: Alternative
) -> BayesFactor:
    names = hypotheses("correlation", alternative)
    kappa = checks.positive("kappa", kappa, low=1e-6)
    signed_odds = -signed_odds if alternative == "less" else signed_odds
    kernel = _two_sided if alternative == "two-sided" else _one_sided
    return weigh(names, kernel, checks, signed_odds, n, kappa)


def _one_sided(signed_odds: Array, n: Array, kappa: Array) -> Integral:
    return _mixture(n, kappa).one_sided(abs(signed_odds), signed_odds > 0)


def _two_sided(signed_odds: Array, n: Array, kappa: Array) -> Integral:
    """A series where that converges quickly, as it nearly always does, and quadrature elsewhere."""
    odds, h, alpha = jnp.abs(signed_odds), (n - 1) / 2, 1 / kappa
    a = alpha + 0.5
    series = _hypergeometric(a, h + a, odds / (1 + odds))
    quick = series.times(log_beta_half(alpha + h) - log_beta_half(alpha) + (h - a) * log1p(odds))
    slow = ~(series.error <= _SERIES_TOLERANCE) & (odds == odds)
    quadrature = lax.cond(slow.any(), lambda: _mixture(n, kappa).two_sided(odds), lambda: series)
    return quadrature.where(slow, quick)


def _mixture(n: Array, kappa: Array) -> Mixture:
    h, a = (n - 1) / 2, 1 / kappa + 0.5

    def log_weight(x: Array) -> Array:
        g = jnp.exp(x)
        return -h * log1p(1 / g) - a * log1p(g)

    def window(odds: Array) -> Window:
        return Window(log(h / a) - 5 - TAIL / h, log((1 + h / a) * (1 + odds)) + 3 + TAIL / a)

    return Mixture(log_weight, -log_beta(1 / kappa, h), window, n - 1)


def _hypergeometric(a: Array, c: Array, z: Array) -> Integral:
    """2F1(a, a; c; z) from its series, with a bound on the terms left out."""

    def ratio(k: Array) -> Array:
        return z * (a + k) ** 2 / ((c + k) * (k + 1))

    def remainder(k: Array, term: Array, total: Array) -> Array:
        # No later ratio of terms exceeds both this one and z.
        rate = jnp.maximum(ratio(k), z)
        return jnp.where(rate >= 1, jnp.inf, term / total * rate / (1 - rate))

    def unfinished(state: tuple[Array, Array, Array]) -> Array:
        return (state[0] < _MAX_TERMS) & (remainder(*state) > _SERIES_TOLERANCE).any()

    def add_terms(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        k, term, total = state
        for step in range(_TERMS_AT_ONCE):
            term = term * ratio(k + step)
            total = total + term
        return k + _TERMS_AT_ONCE, term, total

    one: Array = jnp.ones_like(z)
    start: tuple[Array, Array, Array] = jnp.array(0.0), one, one
    k, term, total = lax.while_loop(unfinished, add_terms, start)
    error = jnp.where(total < jnp.inf, remainder(k, term, total), jnp.inf)
    return Integral(log(total), error)
