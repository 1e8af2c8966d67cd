"""Densities and answers of converted models, to set beside known ones."""

import jax
import jax.numpy as jnp
import numpy as np
from scipy import stats

import jaxbf
from jaxbf.model.target import prior_of
from tests.checks import assert_right


def log_prior(model, data, point):
    point = {name: jnp.asarray(value) for name, value in point.items()}
    data = {name: jnp.asarray(value) for name, value in data.items()}

    def total(point):
        return sum(prior_of(model, n, point, data).log_prob(point[n]).sum() for n in model.prior)

    return float(jax.jit(total)(point))


def log_joint(model, data, point):
    return log_prior(model, data, point) + float(jaxbf.log_likelihood(model, data, point))


def exact_regression(x, y, scale=1.0):
    """The log evidence for y ~ Normal(b x, 1), with b ~ Normal(0, scale)."""
    return stats.multivariate_normal(cov=np.eye(len(x)) + scale**2 * np.outer(x, x)).logpdf(y)


def assert_routes_agree(model, data, x, y):
    """On that regression, with a scale of 1."""
    slope = stats.norm(x @ y / (1 + x @ x), (1 + x @ x) ** -0.5)
    positive = jaxbf.restriction(model, data, lambda p, d: p["b"] > 0)
    assert_right(positive, slope.logsf(0) + np.log(2))
    jumps = jaxbf.product_space([model, model.fix(b=0.0)], data)
    assert_right(jumps, np.array([exact_regression(x, y), exact_regression(x, y, 0.0)]))


def assert_matches(result, exact):
    assert result.reliable
    assert result.standard_error < 0.02
    assert abs(result.log_evidence - exact) < 4 * result.standard_error + 1e-6
