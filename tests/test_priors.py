"""Each kind of prior: its draws, its coordinates and its density must be one distribution."""

from types import SimpleNamespace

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


@pytest.mark.slow
@pytest.mark.parametrize(("prior", "exact"), SCALARS, ids=lambda each: type(each).__name__)
def test_draws_and_density_agree_with_scipy(prior, exact):
    target, grid = target_of(prior), np.linspace(-45, 45, 90_001)[:, None]
    u = np.random.default_rng(0).random((40_000, target.uniforms))

    @jax.jit
    def run(u, grid):
        x, drawn, log_weight = jax.vmap(lambda u: target.draw(u, {}))(u)
        place = jax.vmap(lambda x: target.constrain(x, {}))
        located = jax.vmap(lambda p: target.unconstrain(p, {}))(drawn)
        return drawn["x"], log_weight, place(x)[0]["x"], place(located)[0]["x"], place(grid)

    drawn, log_weight, placed, replaced, (values, log_prior) = jax.device_get(run(u, grid))
    np.testing.assert_allclose([placed, replaced], [drawn, drawn], rtol=1e-6, atol=1e-9)
    for point in exact.ppf([0.1, 0.5, 0.9, 1.0]):
        assert np.mean(np.exp(log_weight) * (drawn <= point)) == pytest.approx(
            exact.cdf(point), abs=0.015
        )
        mass = np.nansum(np.exp(log_prior) * (values["x"] <= point)) * 0.001
        assert mass == pytest.approx(exact.cdf(point), abs=0.002)


@pytest.mark.slow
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


@pytest.mark.slow
def test_a_support_may_depend_on_another_parameter():
    prior = {"top": dist.Uniform(0, 1), "p": lambda p, d: dist.Uniform(0, p["top"])}
    model = jaxbf.Model(prior, lambda p, d: {"y": dist.Bernoulli(p["p"])})
    for method in (jaxbf.Grid(), jaxbf.MonteCarlo(100_000), jaxbf.Auto()):
        assert_right(jaxbf.evidence(model, {"y": [1, 1]}, method=method), np.log(1 / 9))


Y = np.array([3.1, 2.7, 3.4])
HALVES = dist.Categorical(np.array([0.5, 0.5]))
ABS, SQUARE = dist.transforms.AbsTransform(), dist.transforms.PowerTransform(2.0)


def evidence_of(prior, method=None, y=Y, noise=1.0, **more):
    priors = prior if isinstance(prior, dict) else {"x": prior}
    model = jaxbf.Model(priors, lambda p, d: {"y": dist.Normal(p["x"], noise)})
    return jaxbf.evidence(model, {"y": y, **more}, method=method)


def by_quadrature(parts, y=Y):
    """The log evidence under an even mixture of SciPy's distributions."""

    def mean(part):
        u = (np.arange(40_000) + 0.5) / 40_000
        return stats.norm.pdf(y[:, None], part.ppf(u)).prod(0).mean()

    return np.log(np.mean([mean(part) for part in parts]))


def mixture(*parts, support=dist.constraints.real):
    return dist.MixtureGeneral(HALVES, parts, support=support)


class Wider(dist.Normal):
    """Another density, with the `sample` and `icdf` of the old one."""

    def log_prob(self, value):
        return dist.Normal(self.loc, 3 * self.scale).log_prob(value)


class OtherDraws(dist.Exponential):
    def sample(self, key, sample_shape=()):
        return 5 * super().sample(key, sample_shape)

    def icdf(self, q):
        return 5 * super().icdf(q)


class PositiveOnly(dist.Normal):
    support = dist.constraints.positive


class Tempered(dist.Normal):
    def log_prob(self, value):
        return -(((value - self.loc) / self.scale) ** 2) / 2


class WrongDraws(Triangle):
    def __init__(self, top):
        self.top = top
        super().__init__()

    def log_prob(self, value):
        return jnp.log(2 * value)

    def sample(self, key, sample_shape=()):
        return self.top * jax.random.uniform(key, sample_shape)


class Ball(dist.Distribution):
    """A normal vector that lacks its constant."""

    support = dist.constraints.real_vector

    def __init__(self):
        super().__init__(event_shape=(3,))

    def log_prob(self, value):
        return -jnp.sum(value**2, -1) / 2


COMPOUNDS = {
    "nested uniforms": (
        mixture(dist.Uniform(0, 1), dist.Uniform(0, 10), support=None),
        [stats.uniform(0, 1), stats.uniform(0, 10)],
    ),
    "a spike between midpoints": (
        mixture(dist.Uniform(4.6, 4.601), dist.Uniform(0, 4), support=None),
        [stats.uniform(4.6, 0.001), stats.uniform(0, 4)],
    ),
    "unlike supports": (
        mixture(dist.LogNormal(1, 0.5), dist.Normal(0, 2)),
        [stats.lognorm(0.5, scale=np.e), stats.norm(0, 2)],
    ),
    "poles": (
        dist.MixtureSameFamily(HALVES, dist.Beta(np.array([0.05, 2]), np.array([0.05, 2]))),
        [stats.beta(0.05, 0.05), stats.beta(2, 2)],
    ),
    "integers": (
        mixture(dist.DiscreteUniform(0, 1), dist.DiscreteUniform(3, 6), support=None),
        [stats.randint(0, 2), stats.randint(3, 7)],
    ),
    "folded": (
        dist.FoldedDistribution(dist.Uniform(-1, 4)),
        [stats.uniform(0, 1)] * 2 + [stats.uniform(1, 3)] * 3,
    ),
    "absolute": (
        dist.TransformedDistribution(dist.Normal(1, 2), ABS),
        [SimpleNamespace(ppf=lambda u: abs(stats.norm(1, 2).ppf(u)))],
    ),
    "squared": (dist.TransformedDistribution(dist.Normal(1, 1), SQUARE), [stats.ncx2(1, 1)]),
    "cut at infinity": (dist.TruncatedNormal(0, 2, low=0.0, high=np.inf), [stats.halfnorm(0, 2)]),
    "cut at 1e300": (dist.TruncatedNormal(1, 2, low=-1e300, high=1e300), [stats.norm(1, 2)]),
    "cut at one far end": (dist.TruncatedNormal(1, 2, high=1e12), [stats.norm(1, 2)]),
    "cut in a tail": (
        dist.TruncatedNormal(-38, 1, low=2.0, high=12.0),
        [stats.truncnorm(40, 50, -38)],
    ),
    "heavy tails": (dist.TruncatedCauchy(1, 2, low=-1e12, high=1e15), [stats.cauchy(1, 2)]),
    "a new density": (Wider(0.0, 1.0), [stats.norm(0, 3)]),
    "new draws": (OtherDraws(1.0), [stats.expon()]),
}


@pytest.mark.parametrize("name", COMPOUNDS)
def test_compound_priors_cover_their_whole_support(name):
    prior, parts = COMPOUNDS[name]
    target = target_of(prior)
    u = np.random.default_rng(0).random((40_000, target.uniforms))

    @jax.jit
    def run(u):
        x, drawn, log_weight = jax.vmap(lambda u: target.draw(u, {}))(u)
        return drawn["x"], log_weight, jax.vmap(lambda x: target.constrain(x, {})[0]["x"])(x)

    drawn, log_weight, placed = jax.device_get(run(u))
    np.testing.assert_allclose(placed, drawn, rtol=1e-6, atol=1e-9)
    mean = np.mean(np.exp(log_weight) * stats.norm.pdf(Y[:, None], drawn.clip(-99, 99)).prod(0))
    assert np.log(mean) == pytest.approx(by_quadrature(parts), abs=0.06)


@pytest.mark.slow
@pytest.mark.parametrize("name", COMPOUNDS)
@pytest.mark.parametrize("method", ["Auto", "MonteCarlo", "Grid", "SMC", "Bridge"])
def test_every_method_integrates_compound_priors(name, method):
    prior, parts = COMPOUNDS[name]
    settings = {"cells": 2000, "bounds": {"x": (-2, 10)}} if method == "Grid" else {}
    result = evidence_of(prior, getattr(jaxbf, method)(**settings))
    assert_right(result, by_quadrature(parts), most_error=0.1)


@pytest.mark.parametrize(
    "prior",
    [
        lambda p, d: dist.Uniform(d["low"], d["high"]),
        lambda p, d: dist.TruncatedNormal(0.0, 1e20, low=d["low"], high=d["high"]),
    ],
)
def test_far_limits_keep_the_digits_of_small_values(prior):
    target = Target.of(
        jaxbf.Model({"x": prior}, log_likelihood=lambda p, d: 0.0), Data({"low": 0.0, "high": 1.0})
    )

    @jax.jit
    def round_trip(value, low, high):
        data = {"low": low, "high": high}
        return target.constrain(target.unconstrain({"x": value}, data), data)[0]["x"]

    for low, high in [(-1e12, 3e12), (-1e300, 1e300), (0.0, 1e300), (-1e15, 1e-3), (-1e4, 1e15)]:
        assert round_trip(1.234e-7, low, high) == pytest.approx(1.234e-7, rel=1e-10)


@pytest.mark.slow
@pytest.mark.parametrize(("low", "high"), [(-1e12, 3e12), (-1e30, 1e30), (-1e15, 1.0)])
def test_a_very_wide_uniform_resolves_a_narrow_posterior(low, high):
    result = evidence_of(dist.Uniform(low, high), y=[3e-5], noise=1e-5)
    assert_right(result, -np.log(high - low))


@pytest.mark.parametrize(
    ("prior", "message"),
    [
        (PositiveOnly(0.0, 1.0), "mass of 0.5"),
        pytest.param(Tempered(2459321.0, 0.01), "mass of 0.02507", marks=pytest.mark.slow),
        pytest.param(WrongDraws(2.0), "outside its support", marks=pytest.mark.slow),
        pytest.param(WrongDraws(1.0), "do not follow", marks=pytest.mark.slow),
        pytest.param(Ball(), "mass of 15.7", marks=pytest.mark.slow),
        (dist.Normal(np.float32(2459000.37), 0.01), "float32"),
    ],
)
def test_a_prior_with_no_clear_meaning_is_refused(prior, message):
    with pytest.raises(ValueError, match=message):
        evidence_of(prior)


@pytest.mark.slow
def test_each_data_set_has_its_prior_checked():
    model = jaxbf.Model(
        {"x": lambda p, d: Tempered(0.0, d["width"])}, lambda p, d: {"y": dist.Normal(p["x"], 1)}
    )
    data = {"y": [0.3], "width": [(2 * np.pi) ** -0.5, 1.0]}
    with pytest.warns(jaxbf.UnreliableWarning):
        assert list(jaxbf.evidence(model, data, batch="width").reliable) == [True, False]


def test_float32_priors_are_computed_in_float64():
    target = target_of(dist.Gamma(np.float32([3e6]), np.float32(1e6)))
    _, log_prior = jax.jit(target.constrain)(np.log([3.0]), {})
    assert log_prior == pytest.approx(stats.gamma(3e6, scale=1e-6).logpdf(3) + np.log(3), abs=1e-6)


@pytest.mark.parametrize(
    "family",
    [
        lambda a: dist.Gamma(a, 1.0),
        lambda a: dist.Beta(1.0, a),
        lambda a: dist.StudentT(a),
        lambda a: dist.Uniform(0.0, a),
        lambda a: dist.HalfNormal(a),
        lambda a: dist.InverseGamma(a),
        lambda a: dist.Dirichlet(jnp.stack([a, 1.0])),
        lambda a: dist.Bernoulli(a),
        lambda a: dist.TruncatedNormal(low=0.0, high=a),
    ],
)
def test_invalid_arguments_of_a_prior_give_nan(family):
    prior = {"a": dist.Normal(), "x": lambda p, d: family(p["a"])}
    target = Target.of(jaxbf.Model(prior, log_likelihood=lambda p, d: 0.0), Data({}))
    log_priors = jax.jit(jax.vmap(lambda x: target.constrain(x, {})[1]))(
        np.array([[0.4, 0], [-0.4, 0]])
    )
    assert np.isfinite(log_priors[0]) and np.isnan(log_priors[1])


@pytest.mark.slow
@pytest.mark.parametrize(
    "method",
    [jaxbf.Auto(), jaxbf.MonteCarlo(), jaxbf.Grid(), jaxbf.SMC(), jaxbf.Bridge()],
    ids=lambda each: type(each).__name__,
)
def test_a_delta_keeps_its_log_density(method):
    prior = {"m": dist.Uniform(0, 6), "x": lambda p, d: dist.Delta(p["m"], log_density=-2.0)}
    assert_right(evidence_of(prior, method), by_quadrature([stats.uniform(0, 6)]) - 2, 0.1)
