"""The tuned likelihoods give SciPy's values, in both forms of a model."""

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from scipy import special, stats

import jaxbf

Y = np.array([0, 1, 1, 0, 1])
A = np.resize([0.02, 0.4, 0.97], 300)
FAMILIES = {
    "bernoulli": (dist.Bernoulli, stats.bernoulli, Y),
    "logits": (
        lambda a: dist.Bernoulli(logits=9 * a),
        lambda a: stats.bernoulli(special.expit(9 * a)),
        Y,
    ),
    "binomial": (lambda a: dist.Binomial(7, a), lambda a: stats.binom(7, a), Y * [1, 7, 3, 1, 2]),
    "binomial logits": (
        lambda a: dist.Binomial(7, logits=a),
        lambda a: stats.binom(7, special.expit(a)),
        7 * Y,
    ),
    "poisson": (dist.Poisson, stats.poisson, 3 * Y),
    "beta-binomial": (
        lambda a: dist.BetaBinomial(a, 2, 9),
        lambda a: stats.betabinom(9, a, 2),
        4 * Y,
    ),
    "its binomial limit": (
        lambda a: dist.BetaBinomial(1e20 * a, 1e20 * (1 - a), 9),
        lambda a: stats.binom(9, a),
        4 * Y,
    ),
    "negative binomial": (
        lambda a: dist.NegativeBinomial2(3.0, a),
        lambda a: stats.nbinom(a, a / (a + 3)),
        5 * Y,
    ),
    "its poisson limit": (lambda a: dist.NegativeBinomial2(a, 1e18), stats.poisson, 5 * Y),
}


@pytest.mark.parametrize("name", FAMILIES)
def test_values_match_scipy(name):
    ours, theirs, y = FAMILIES[name]
    prior, expected = {"a": dist.Uniform()}, theirs(A[:, None]).logpmf(y).sum(1)
    as_dict = jaxbf.Model(prior, lambda p, d: {"y": ours(p["a"])})
    as_terms = jaxbf.Model(prior, log_likelihood=lambda p, d: ours(p["a"]).log_prob(d["y"]))
    # Many draws go through the compiler, and few do not.
    np.testing.assert_allclose(jaxbf.log_likelihood(as_dict, {"y": y}, {"a": A}), expected, 1e-10)
    np.testing.assert_allclose(
        jaxbf.log_likelihood(as_terms, {"y": y}, {"a": A[:3]}), expected[:3], 1e-10
    )


@pytest.mark.parametrize(
    "family",
    [
        dist.Poisson,
        dist.Bernoulli,
        lambda a: dist.ZeroInflatedPoisson(0.5, a),
        lambda a: dist.NegativeBinomial2(a, 2.0),
        lambda a: dist.Categorical(jnp.stack([0.5, a, 0.5 - a])),
        lambda a: dist.OrderedLogistic(0.0, jnp.stack([0.0, a])),
    ],
)
def test_an_argument_out_of_range_is_nan(family):
    model = jaxbf.Model({"a": dist.Normal()}, lambda p, d: {"y": family(p["a"])})
    values = jaxbf.log_likelihood(model, {"y": [0, 0]}, {"a": [0.3, -0.3]})
    assert np.isfinite(values[0]) and np.isnan(values[1])
