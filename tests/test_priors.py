"""Each kind of prior: its draws, its coordinates and its density must be one distribution."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from scipy import stats

import jaxbf
from jaxbf.model.data import Data
from jaxbf.model.target import Target
from tests.checks import assert_right


class Triangle(dist.Distribution):
    """A user's own distribution, with nothing but a density."""

    support = dist.constraints.unit_interval

    def log_prob(self, value):
        return jnp.log(2 * value)


SCALARS = [
    (dist.Normal(1, 2), stats.norm(1, 2)),
    (dist.StudentT(3, 1, 2), stats.t(3, 1, 2)),
    (dist.Cauchy(1, 2), stats.cauchy(1, 2)),
    (dist.Laplace(1, 2), stats.laplace(1, 2)),
    (dist.Logistic(1, 2), stats.logistic(1, 2)),
    (dist.Gumbel(1, 2), stats.gumbel_r(1, 2)),
    (dist.Uniform(-1, 2), stats.uniform(-1, 3)),
    (dist.HalfNormal(2), stats.halfnorm(0, 2)),
    (dist.HalfCauchy(2), stats.halfcauchy(0, 2)),
    (dist.Exponential(2), stats.expon(0, 0.5)),
    (dist.Gamma(0.3, 2), stats.gamma(0.3, scale=0.5)),
    (dist.Chi2(4), stats.chi2(4)),
    (dist.InverseGamma(3, 2), stats.invgamma(3, scale=2)),
    (dist.Beta(0.5, 3), stats.beta(0.5, 3)),
    (dist.LogNormal(1, 0.5), stats.lognorm(0.5, scale=np.e)),
    (dist.LogUniform(0.1, 50), stats.loguniform(0.1, 50)),
    (dist.Pareto(2, 3), stats.pareto(3, scale=2)),
    (dist.Weibull(2, 1.5), stats.weibull_min(1.5, scale=2)),
    (dist.TruncatedNormal(1, 2, low=0, high=2), stats.truncnorm(-0.5, 0.5, 1, 2)),
    (dist.TruncatedNormal(1, 2, high=0), stats.truncnorm(-np.inf, -0.5, 1, 2)),
    (dist.DiscreteUniform(3, 12), stats.randint(3, 13)),
    (dist.Bernoulli(0.3), stats.bernoulli(0.3)),
    (dist.Poisson(4.0), stats.poisson(4)),
    (Triangle(), stats.triang(1)),
]


def target_of(prior):
    return Target.of(jaxbf.Model({"x": prior}, log_likelihood=lambda p, d: 0.0), Data({}))


@pytest.mark.parametrize(("prior", "exact"), SCALARS, ids=lambda each: type(each).__name__)
def test_draws_and_density_agree_with_scipy(prior, exact):
    target, grid = target_of(prior), np.linspace(-45, 45, 90_001)[:, None]
    u = np.random.default_rng(0).random((40_000, target.uniforms))

    @jax.jit
    def run(u, grid):
        x, drawn, log_weight = jax.vmap(lambda u: target.draw(u, {}))(u)
        place = jax.vmap(lambda x: target.place(x, {}))
        located = jax.vmap(lambda p: target.locate(p, {}))(drawn)
        return drawn["x"], log_weight, place(x)[0]["x"], place(located)[0]["x"], place(grid)

    drawn, log_weight, placed, replaced, (values, log_prior) = jax.device_get(run(u, grid))
    np.testing.assert_allclose([placed, replaced], [drawn, drawn], rtol=1e-6, atol=1e-9)
    for point in exact.ppf([0.1, 0.5, 0.9, 1.0]):
        assert np.mean(np.exp(log_weight) * (drawn <= point)) == pytest.approx(
            exact.cdf(point), abs=0.015
        )
        mass = np.nansum(np.exp(log_prior) * (values["x"] <= point)) * 0.001
        assert mass == pytest.approx(exact.cdf(point), abs=0.002)


def test_multivariate_and_dependent_priors_give_the_closed_form():
    covariance = np.array([[2.0, 0.8], [0.8, 1]])
    prior = {
        "a": dist.MultivariateNormal(np.ones(2), covariance),
        "b": lambda p, d: dist.Normal(p["a"], 0.5).to_event(1),
        "shares": dist.Dirichlet(np.array([0.5, 1, 2])),
    }

    def likelihood(p, d):
        return {"y": dist.Normal(p["b"], 1), "kind": dist.Categorical(p["shares"])}

    model, data = jaxbf.Model(prior, likelihood), {"y": [0.3, 2.0], "kind": 2.0}
    truth = stats.multivariate_normal(np.ones(2), covariance + 1.25 * np.eye(2)).logpdf(data["y"])
    for method in (jaxbf.MonteCarlo(200_000), jaxbf.Importance()):
        assert_right(jaxbf.evidence(model, data, method=method), truth + np.log(2 / 3.5))


def test_a_support_may_depend_on_another_parameter():
    prior = {"top": dist.Uniform(0, 1), "p": lambda p, d: dist.Uniform(0, p["top"])}
    model = jaxbf.Model(prior, lambda p, d: {"y": dist.Bernoulli(p["p"])})
    for method in (jaxbf.Grid(), jaxbf.MonteCarlo(100_000), jaxbf.Auto()):
        assert_right(jaxbf.evidence(model, {"y": [1, 1]}, method=method), np.log(1 / 9))
