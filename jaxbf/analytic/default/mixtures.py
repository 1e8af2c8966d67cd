"""Mixtures over Zellner's g, which give the t test, correlation, regression and ANOVA.

Each of these Bayes factors is ∫ weight(g) (1 - R² g / (1 + g))^(-m/2) d log g, for its own weight.
R² enters as the odds R² / (1 - R²), which keep their digits at both ends of the range.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from jaxbf.numerics.arrays import Array
from jaxbf.numerics.differentiable import divide, log, log1p
from jaxbf.numerics.quadrature import TAIL, Integral, Window, log_integral
from jaxbf.numerics.saddle_point import log_beta_half

_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(24)
_HALF_LINE_RULE = tuple(
    zip((1 + _NODES) / (1 - _NODES), 2 * _WEIGHTS / (1 - _NODES) ** 2, strict=True)
)
_HALF_LINE_ERROR = 2e-8


class Mixture(NamedTuple):
    """A weight on g, and the degrees of freedom m of the variance under the null."""

    log_weight: Callable[[Array], Array]
    """A function of log g, less the constant."""
    log_constant: Array
    window: Callable[[Array], Window]
    """From the odds, a range of log g that holds all the mass."""
    m: Array

    def two_sided(self, odds: Array) -> Integral:
        """The Bayes factor for an effect of either sign."""

        def log_f(x: Array) -> Array:
            return self.log_weight(x) - self.m / 2 * log1p(divide(odds, 1 + jnp.exp(x)))

        integral = log_integral(log_f, self.window(odds))
        return integral.times(self.log_constant).times(self.m / 2 * log1p(odds))

    def one_sided(self, odds: Array, agrees: Array) -> Integral:
        """The Bayes factor for one sign, which `agrees` with the data's or not.

        The side against the data is the smaller one, so it is integrated, and taking it from the
        whole to get the other side loses no digits.
        """
        both, against = self.two_sided(odds), self._against(odds)
        share = jnp.minimum(jnp.exp(against.log_value - both.log_value), 1)
        error = (2 * both.error + share * against.error) / (2 - share)
        return Integral(both.log_value + log(2 - share), error).where(agrees, against)

    def _against(self, odds: Array) -> Integral:
        def log_f(x: Array) -> Array:
            rho = jnp.sqrt(odds / (1 + odds) / (1 + jnp.exp(-x)))
            return self.log_weight(x) + log(_student_mills_ratio(rho, self.m))

        value, error = log_integral(log_f, self.window(jnp.zeros_like(odds)), self.log_weight)
        constant = self.log_constant + np.log(2) - log_beta_half(self.m / 2)
        return Integral(value, error + _HALF_LINE_ERROR).times(constant)


def zellner_siow(predictors: Array, m: Array, spread: Array) -> Mixture:
    """The weight (1 + g)^(-p/2) for p predictors, where g ~ InverseGamma(1/2, spread).

    See Liang, Paulo, Molina, Clyde and Berger (2008), JASA 103.
    """

    def log_weight(x: Array) -> Array:
        g = jnp.exp(x)
        return -x / 2 - divide(spread, g) - predictors / 2 * log(1 + g)

    def window(odds: Array) -> Window:
        # The likelihood peaks near g = F - 1 and falls as a power beyond it. A much smaller
        # spread adds a second peak, the prior's, below which the prior vanishes.
        best = jnp.maximum(odds * (m - predictors) / predictors - 1, 0)
        largest = jnp.maximum(jnp.maximum(spread, 1), m * odds / predictors)
        low = log(spread / (predictors + 1.5 * TAIL))
        return Window(low, log(largest) + 3 + 2 * TAIL / (predictors + 1), log(best) - 1)

    return Mixture(log_weight, log(spread / np.pi) / 2, window, m)


def _student_mills_ratio(rho: Array, m: Array) -> Array:
    """∫ (1 + 2ρs + s²)^(-(m + 1)/2) ds over s > 0, by Gauss-Legendre after a rational map.

    Over B(m/2, 1/2), it is (1 - ρ²)^(-m/2) times the posterior probability of the sign that is
    against the data. That is a tail of Student's t, which alone would underflow.
    """
    unit = 13 / ((m + 1) * rho + 1.5 * jnp.sqrt(m + 1))
    return unit * sum(
        weight * jnp.exp(-(m + 1) / 2 * log1p(unit * node * (2 * rho + unit * node)))
        for node, weight in _HALF_LINE_RULE
    )
