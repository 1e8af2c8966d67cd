"""The t test under a Student-t prior with any location and degrees of freedom.

The prior is that of Gronau, Ly and Wagenmakers (2020), The American Statistician 74. Here the
noncentral t likelihood is integrated directly over the effect, in units of the prior's scale.
"""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxbf.numerics.arrays import Array
from jaxbf.numerics.differentiable import log, log1p
from jaxbf.numerics.quadrature import (
    TAIL,
    Integral,
    Window,
    find_peak,
    log_integral,
    log_integral_between,
)
from jaxbf.numerics.saddle_point import log_beta

# The trapezoid rule for a skewed bell, with its long left tail drawn in.
_STEPS = np.arange(-18, 17) * 0.4
_NODES, _WEIGHTS = _STEPS - np.exp(-_STEPS - 4), 1 + np.exp(-_STEPS - 4)
_BELL_ERROR = 3e-9
_BISECTIONS = 460
"""Enough to find a peak of the prior's width when the data lie 1e130 widths away."""


def informed_t(
    t: Array, nu: Array, size: Array, scale: Array, location: Array, df: Array, one_sided: bool
) -> Integral:
    """The Bayes factor for any effect, or a positive one, from t with `nu` degrees of freedom."""
    df = jnp.minimum(df, 1e200)
    m, unexplained, r = nu + 1, nu / (nu + t * t), t / jnp.sqrt(nu + t * t)
    log_prior = partial(_log_student, df=df)
    gain, zero = jnp.sqrt(size) * scale, -location / scale

    def saddle(d: Array) -> tuple[Array, Array]:
        """The log integrand to leading order, and the log of the peak of R over √m.

        At noncentrality λ the likelihood ratio is E exp(λrR - λ²/2), where R ~ χ(m).
        """
        noncentrality = jnp.sqrt(size) * (location + scale * d)
        shift = jnp.arcsinh(noncentrality * r / (2 * jnp.sqrt(m)))
        log_ratio = m * (shift - jnp.expm1(-2 * shift) / 2) - unexplained * noncentrality**2 / 2
        return log_prior(d) + log_ratio, shift

    def log_f(d: Array) -> Array:
        leading, shift = saddle(d)
        return leading + _log_bell(m, shift)

    # The log likelihood is concave. So is the log prior up to a knee, on each side of which the
    # product can have a peak.
    best = zero + t * jnp.sqrt(m / nu) / gain
    knee = jnp.clip(best, -jnp.sqrt(df), jnp.sqrt(df))
    starts, ends = jnp.stack([jnp.zeros_like(knee), knee]), jnp.stack([knee, best])
    peaks = find_peak(lambda d: saddle(d)[0], starts, ends, _BISECTIONS)
    floor = zero if one_sided else -jnp.inf
    reach = 8 / (gain * jnp.sqrt(unexplained))
    first, last = jnp.minimum(best, 0), jnp.maximum(jnp.maximum(best, 0), floor)
    edges = first - reach, peaks.min(0), peaks.max(0), last + reach
    steepest = 3 + gain * (1 + jnp.abs(r) * jnp.sqrt(m)) + jnp.minimum(jnp.abs(zero), jnp.sqrt(df))

    value, error = log_integral_between(log_f, [jnp.maximum(e, floor) for e in edges], 1 / steepest)
    whole = Integral(value, error + _BELL_ERROR).times(-_log_bell(m, jnp.zeros_like(m)))
    return whole.over(_student_mass_above(zero, df)) if one_sided else whole


def _log_bell(m: Array, shift: Array) -> Array:
    """The log of the area under the density of log R, over its height; up to a constant."""
    peak_squared = m * jnp.exp(2 * shift)
    width = 1 / jnp.sqrt(m + peak_squared)

    def add(area: jax.Array, rule: tuple[Array, Array]) -> tuple[jax.Array, None]:
        node, weight = rule
        y = node * width
        # exp(y) - 1 - y, by its series where the subtraction would lose digits.
        series = y * y * (1 / 2 + y * (1 / 6 + y * (1 / 24 + y * (1 / 120 + y / 720))))
        excess = jnp.where(jnp.abs(y) < 0.01, series, jnp.exp(y) - 1 - y)
        return area + weight * jnp.exp(-m * excess - peak_squared * (y + excess) ** 2 / 2), None

    return log(width * lax.scan(add, jnp.zeros_like(width), (_NODES, _WEIGHTS))[0])


def _log_student(d: Array, df: Array) -> Array:
    constant = -log(df) / 2 - log_beta(df / 2, jnp.array(0.5))
    return constant - (df + 1) / 2 * log1p(d * d / df)


def _student_mass_above(cut: Array, df: Array) -> Integral:
    distance = jnp.abs(cut)
    low = -log1p(jnp.minimum(distance, jnp.sqrt(df))) - TAIL
    high = log1p(distance) + 3 + TAIL / df
    tail = log_integral(lambda x: x + _log_student(distance + jnp.exp(x), df), Window(low, high))
    share = jnp.exp(tail.log_value)
    return tail.where(cut > 0, Integral(log1p(-share), tail.error * share / (1 - share)))
