"""Densities of converted models, to set beside their own libraries'."""

import jax
import jax.numpy as jnp

import jaxbf
from jaxbf.model.target import prior_of


def log_prior(model, data, point):
    point = {name: jnp.asarray(value) for name, value in point.items()}
    data = {name: jnp.asarray(value) for name, value in data.items()}

    def total(point):
        return sum(prior_of(model, n, point, data).log_prob(point[n]).sum() for n in model.prior)

    return float(jax.jit(total)(point))


def log_joint(model, data, point):
    return log_prior(model, data, point) + float(jaxbf.log_likelihood(model, data, point))


def assert_matches(result, exact):
    assert result.reliable
    assert result.standard_error < 0.02
    assert abs(result.log_evidence - exact) < 4 * result.standard_error + 1e-6
