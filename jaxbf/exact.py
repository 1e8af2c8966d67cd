"""Marginal likelihoods of conjugate models, in closed form."""

from jaxbf.analytic.exact import binomial, linear_regression, multinomial, poisson

__all__ = ["binomial", "linear_regression", "multinomial", "poisson"]
