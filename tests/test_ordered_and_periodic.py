"""Ordered and periodic priors, against closed forms and quadrature."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from numpyro.distributions import biject_to, constraints, transforms
from scipy import integrate, special, stats

import jaxbf
from jaxbf import Model, Ordered, Periodic
from jaxbf.model.bijectors import Centring, bijector_of
from jaxbf.model.data import Data
from jaxbf.model.target import Target
from jaxbf.model.variates import Uniforms
from tests.checks import assert_honest, assert_right, slow, z_scores

TURN = 2 * np.pi
Y = np.array([-0.9, 0.4, 0.2])
MEANS = Model(
    {"mu": Ordered(dist.Normal(0, 2).expand([3]))}, lambda p, d: {"y": dist.Normal(p["mu"], 0.5)}
)


def log_chance_of_order(densities, grid):
    """The log integral of a product of functions over x₁ < x₂ < ..., for any leading axes."""
    below = 1.0
    for density in densities:
        below = integrate.cumulative_trapezoid(density * below, grid, initial=0)
    with np.errstate(divide="ignore"):
        return np.log(below[..., -1])


def ordered_truth(pdf, y, grid, noise=0.5):
    each = [pdf(grid) * stats.norm.pdf(value, grid, noise) for value in y]
    return math.lgamma(len(y) + 1) + log_chance_of_order(each, grid)


MEANS_TRUTH = ordered_truth(stats.norm(0, 2).pdf, Y, np.linspace(-8, 8, 40001))


def sorted_posterior_draws(count):
    variance = 1 / (1 / 4 + 4)
    draws = np.random.default_rng(0).normal(4 * Y * variance, np.sqrt(variance), (4 * count, 3))
    return draws[(np.diff(draws) > 0).all(1)][:count]


def test_ordered_is_a_numpyro_distribution():
    prior = Ordered(dist.Normal(np.array([[0.0], [5.0]]), 2).expand([2, 3]).to_event(1))
    assert (prior.batch_shape, prior.event_shape) == ((2,), (3,))
    draws = jax.jit(lambda each: each.sample(jax.random.key(0), (4000,)))(prior)
    assert prior.support(draws).all()
    highest = 2 * 1.5 / np.sqrt(np.pi)
    np.testing.assert_allclose(draws.mean(0), np.add([[0], [5]], [-highest, 0, highest]), atol=0.1)
    truth = np.log(6) + stats.norm([[0], [5]], 2).logpdf(np.sort(Y)).sum(1)
    np.testing.assert_allclose(prior.log_prob(np.sort(Y)), truth)
    assert (prior.log_prob(Y) == -np.inf).all()


@pytest.mark.parametrize(
    "element",
    [
        dist.Normal(),
        dist.HalfNormal(),
        dist.Uniform(2, 3),
        dist.TruncatedNormal(0.0, 1.0, high=-1.0),
    ],
)
def test_numpyros_samplers_can_reach_the_support(element):
    support = Ordered(element.expand([3])).support
    value = biject_to(support)(Y)
    assert support(value)
    assert not support(value[::-1])
    np.testing.assert_allclose(biject_to(support).inv(value), Y)


def two_normals(shares):
    return dist.MixtureSameFamily(dist.Categorical(shares), dist.Normal(np.array([-1.0, 2.0]), 1))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Ordered(dist.Normal(np.arange(3.0), 1)), "differ along its last axis"),
        (lambda: Ordered(dist.Normal([0.0, 1.0, 2.0], 1)), "differ along its last axis"),
        (lambda: Ordered(dist.LogNormal(0, np.arange(1.0, 4))), "differ along its last axis"),
        (lambda: Ordered(two_normals(np.array([[0.5, 0.5], [0.1, 0.9]]))), "cannot tell"),
        (lambda: jax.jit(lambda loc: Ordered(dist.Normal(loc)))(Y), "cannot tell.*expand"),
        (lambda: Ordered(dist.Poisson(3.0).expand([3])), "continuous.*jnp.sort"),
        (lambda: Ordered(dist.Normal()), "needs a vector.*expand"),
        (lambda: Ordered(dist.Dirichlet(np.ones(3))), "jointly.*restriction"),
        (lambda: Ordered(dist.Normal().expand([3]).mask(False)), "masked"),
        (lambda: Ordered([0, 1]), "takes a NumPyro distribution"),
        (lambda: jaxbf.evidence(MEANS.fix(mu=Y), {"y": Y}), "ordered. Sort it"),
        (lambda: jaxbf.evidence(MEANS, {"y": Y}, method=jaxbf.Grid()), "constrain each other"),
        (lambda: Periodic(1, 1), "low < high"),
        (lambda: Periodic(0, np.inf), "finite limits"),
    ],
)
def test_refusals(make, message):
    with pytest.raises((ValueError, TypeError), match=message):
        make()


def test_equal_arguments_are_alike():
    assert Ordered(dist.Normal(np.zeros(3), np.ones(3))).event_shape == (3,)
    assert Ordered(dist.LogNormal(np.zeros(3))).event_shape == (3,)


PRIORS = {
    "normal": Ordered(dist.Normal(np.array([[0.0], [5.0]]), 2).expand([2, 3])),
    "falling": Ordered(dist.InverseGamma(3.0, 2.0).expand([3])),
    "von mises": dist.VonMises(3.0, 2.0).expand([2]),
    "cauchy": Ordered(dist.Cauchy(1, 2).expand([4])),
    "long": Ordered(dist.Beta(2.0, 3.0).expand([19])),
    "single": Ordered(dist.Gamma(2.0).expand([1])),
    "log-normal": Ordered(dist.LogNormal().expand([2])),
    "ordered phases": Ordered(Periodic(0, 24).expand([3])),
    "periodic": Periodic(np.array([0, -3]), 24),
    "torus": dist.SineBivariateVonMises(3.0, -1.0, 2.0, 1.0, 0.5),
}


@pytest.mark.parametrize("name", [*list(PRIORS)[:3], *slow(*list(PRIORS)[3:])])
def test_coordinates_carry_the_density(name):
    prior, generator = PRIORS[name], np.random.default_rng(0)
    bijector = bijector_of(prior)
    x, root_precision, centre = generator.uniform([[-2], [0.5], [-3]], 1, (3, 64))[
        :, : math.prod(prior.shape())
    ].reshape(3, *prior.shape())
    x = x - 2 * (name == "long")

    @jax.jit
    def pairs(x, centring, u):
        value, log_prior = bijector.constrain(x, centring)
        slopes = jax.jacfwd(lambda x: bijector.constrain(x, centring)[0])(x).reshape(x.size, -1)
        drawn_x, drawn = bijector.draw(Uniforms(lambda start, stop: u[start:stop]))
        return [
            (log_prior, prior.log_prob(value).sum() + jnp.linalg.slogdet(slopes)[1]),
            (bijector.unconstrain(value, centring), x),
            (bijector.constrain(drawn_x)[0], drawn),
            (bijector.constrain(x, Centring(0 * x, 0 * x))[0], bijector.constrain(x)[0]),
        ]

    for found, expected in pairs(x, Centring(root_precision, centre), generator.random(99)):
        np.testing.assert_allclose(found, expected, atol=1e-8, equal_nan=False)


def test_ordered_evidence():
    assert_right(jaxbf.evidence(MEANS, {"y": Y}), MEANS_TRUTH)


@pytest.mark.slow
def test_ordered_posterior():
    draws = jaxbf.posterior(MEANS, {"y": Y})["mu"]
    assert (np.diff(draws) > 0).all()
    np.testing.assert_allclose(draws.mean(0), sorted_posterior_draws(20000).mean(0), atol=0.04)


@pytest.mark.slow
def test_ordered_by_other_methods():
    for method in (jaxbf.Importance(), jaxbf.MonteCarlo(), jaxbf.SMC()):
        assert_right(jaxbf.evidence(MEANS, {"y": Y}, method=method), MEANS_TRUTH, 0.1)
    draws = sorted_posterior_draws(4000)
    assert_right(jaxbf.evidence(MEANS, {"y": Y}, samples={"mu": draws}), MEANS_TRUTH)
    with pytest.raises(ValueError, match="outside its prior's support"):
        jaxbf.evidence(MEANS, {"y": Y}, samples={"mu": draws[:, ::-1]})


@pytest.mark.slow
def test_ordered_simulates_fixes_and_maximises():
    simulated = jaxbf.simulate(MEANS, {"y": Y}, size=4000)["y"]
    np.testing.assert_allclose(simulated.mean(0), np.array([-3, 0, 3]) / np.sqrt(np.pi), atol=0.1)
    rising = np.sort(Y)
    fixed = jaxbf.evidence(MEANS.fix(mu=rising), {"y": Y})
    assert_right(fixed, stats.norm(rising, 0.5).logpdf(Y).sum())
    best, mode = jaxbf.maximum_posterior(MEANS, {"y": rising}), rising * 16 / 17
    np.testing.assert_allclose(best.parameters["mu"], mode, atol=1e-3)
    height = stats.norm(0, 2).logpdf(mode).sum() + stats.norm(mode, 0.5).logpdf(rising).sum()
    np.testing.assert_allclose(best.log_density, np.log(6) + height, atol=1e-4)


@pytest.mark.slow
def test_a_numpyro_model_can_sample_them():
    def model(y, directions):
        mu = numpyro.sample("mu", Ordered(dist.Normal(0, 2).expand([3])))
        numpyro.sample("means", dist.Normal(mu, 0.5), obs=y)
        phase = numpyro.sample("phase", Periodic(0, TURN))
        numpyro.sample("angles", dist.VonMises(phase, 4.0), obs=directions)

    converted, data = jaxbf.from_numpyro(model, Y, angles(9))
    assert Target.of(converted, Data(data)).circular == {"phase"}
    assert_right(jaxbf.evidence(converted, data), MEANS_TRUTH + phase_truth(angles(9)))


class Tent(dist.Distribution):
    support = constraints.unit_interval
    height = 2.0

    def log_prob(self, value):
        return jnp.log(self.height * (1 - value))


ELEMENTS = {
    "gamma": (dist.Gamma(2.0, 2.0), stats.gamma(2, scale=0.5).pdf, (0, 8)),
    "uniform": (dist.Uniform(-1, 1), stats.uniform(-1, 2).pdf, (-1, 1)),
    "student": (dist.StudentT(3.0, 0, 2), stats.t(3, 0, 2).pdf, (-8, 8)),
    "falling": (
        dist.TransformedDistribution(dist.Exponential(), transforms.AffineTransform(1.0, -1.0)),
        lambda x: np.exp(x - 1),
        (-8, 1),
    ),
    "mixture": (
        two_normals(np.array([0.3, 0.7])),
        lambda x: 0.3 * stats.norm.pdf(x, -1) + 0.7 * stats.norm.pdf(x, 2),
        (-8, 8),
    ),
    "custom": (Tent(), lambda x: 2 * (1 - x), (0, 1)),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", ELEMENTS)
def test_ordered_elements_of_any_family(name):
    element, pdf, ends = ELEMENTS[name]
    model = Model({"mu": Ordered(element.expand([3]))}, MEANS.likelihood)
    truth = ordered_truth(pdf, Y, np.linspace(*ends, 40001))
    assert_right(jaxbf.evidence(model, {"y": Y}), truth)
    assert_right(jaxbf.evidence(model, {"y": Y}, method=jaxbf.MonteCarlo()), truth, 0.05)


@pytest.mark.slow
def test_the_mass_of_the_elements_is_audited():
    class Half(Tent):
        height = 1.0

    model = Model({"mu": Ordered(Half().expand([3]))}, MEANS.likelihood)
    with pytest.raises(ValueError, match=r"mass of 0\.5"):
        jaxbf.evidence(model, {"y": Y})


@pytest.mark.slow
def test_ordered_in_a_hierarchy():
    y, grid = np.array([-1.0, 0.5, 0.6, 2.5]), np.linspace(-2, 3.5, 5501)
    model = Model(
        {
            "tau": dist.LogNormal(0, 0.5),
            "mu": lambda p, d: Ordered(dist.Normal(d["loc"], p["tau"]).expand([4])),
        },
        lambda p, d: {"y": dist.Normal(p["mu"], 0.1)},
    )
    z = np.linspace(-6, 6, 121)
    given = ordered_truth(stats.norm(-1, np.exp(z / 2)[:, None]).pdf, y, grid, 0.1)
    truth = special.logsumexp(given + stats.norm.logpdf(z)) + np.log(0.1)
    results = [jaxbf.evidence(model, {"y": y, "loc": -1.0}, key=key) for key in range(4)]
    assert_honest(z_scores(results, truth))


@pytest.mark.slow
def test_seven_ordinal_categories():
    """The likelihood links only neighbouring cut points, so they can be summed out in turn."""
    counts, grid = np.array([2, 25, 60, 80, 50, 20, 1]), np.linspace(-12, 12, 2401)
    cdf, weights = special.expit(grid), stats.norm(0, 2).pdf(grid) * 0.01
    shares = np.maximum(cdf - cdf[:, None], 0)
    below = weights * cdf ** counts[0]
    for count in counts[1:-1]:
        below = weights * (below @ shares**count)
    truth = np.log(720 * below @ (1 - cdf) ** counts[-1])
    model = Model(
        {"cuts": Ordered(dist.Normal(0, 2).expand([6]))},
        lambda p, d: {"y": dist.OrderedLogistic(0.0, p["cuts"])},
    )
    results = [jaxbf.evidence(model, {"y": np.repeat(range(7), counts)}, key=k) for k in range(20)]
    assert_honest(z_scores(results, truth))
    assert max(each.n_evaluations for each in results) < 100_000


def angles(*shape):
    """Their mean directions are close to 0, and on both sides of it."""
    return np.random.default_rng(0).vonmises(0, 4, shape)


def phase_model(prior):
    return Model({"phase": prior}, lambda p, d: {"y": dist.VonMises(p["phase"], 4.0)})


def resultant(y, prior=0):
    return 4 * np.exp(1j * y).sum(0) + prior


def phase_truth(y, prior=0):
    """For a von Mises prior whose concentration and direction are given as a complex number."""

    def log_i0(x):
        return np.log(special.i0e(abs(x))) + abs(x)

    return np.sum(log_i0(resultant(y, prior)) - log_i0(prior) - len(y) * (np.log(TURN) + log_i0(4)))


PHASES = phase_model(Periodic(0, TURN).expand([7]))


def test_seven_phases_at_the_seam_are_one_mode():
    y = angles(40, 7)
    result = jaxbf.evidence(PHASES, {"y": y})
    assert_right(result, phase_truth(y))
    assert result.n_evaluations < 100_000


@pytest.mark.slow
def test_posterior_phases_lie_in_the_period():
    y = angles(40, 7)
    draws = jaxbf.posterior(PHASES, {"y": y})["phase"]
    assert ((draws >= 0) & (draws < TURN)).all()
    np.testing.assert_allclose(
        np.angle(np.exp(1j * draws).mean(0)), np.angle(resultant(y)), atol=0.01
    )


def test_turning_the_circle_keeps_the_point():
    target, data = Target.of(PHASES, Data({"y": angles(40, 7)})), {"y": angles(40, 7)}
    x, plain = np.linspace(-3, 3, 7), target.uncentred()
    turned = Centring(np.ones(7), np.array([0, TURN, 1, 2, 3, 5, -1e-17]))
    moved = target.convert(x, data, plain, turned)
    np.testing.assert_allclose(
        target.constrain(moved, data, turned)[0]["phase"], target.constrain(x, data)[0]["phase"]
    )
    for near in (0, -1e-17, -1e-15, 40, -40):
        value = target.constrain(np.full(7, float(near)), data, turned)[0]["phase"]
        assert ((value >= 0) & (value < TURN)).all()


@pytest.mark.slow
@pytest.mark.parametrize("rows", [1, 40])
def test_phases_have_honest_errors(rows):
    y = angles(rows, 7)
    results = [jaxbf.evidence(PHASES, {"y": y}, key=key) for key in range(20)]
    assert_honest(z_scores(results, phase_truth(y)))


@pytest.mark.slow
def test_periodic_by_other_methods():
    model, y = phase_model(Periodic(0, TURN).expand([2])), angles(5, 2)
    methods = jaxbf.Grid(), jaxbf.MonteCarlo(), jaxbf.Importance(), jaxbf.SMC()
    for method in (*methods, jaxbf.MonteCarlo(dtype="float32")):
        assert_right(jaxbf.evidence(model, {"y": y}, method=method), phase_truth(y), 0.1)
    pull = resultant(y)
    draws = np.random.default_rng(0).vonmises(np.angle(pull), abs(pull), (4000, 2)) % TURN
    draws[7] = 0, np.float32(TURN)
    assert_right(jaxbf.evidence(model, {"y": y}, samples={"phase": draws}), phase_truth(y))
    with pytest.raises(ValueError, match="outside its prior's support"):
        jaxbf.evidence(model, {"y": y}, samples={"phase": draws - 1})


@pytest.mark.slow
def test_von_mises_priors_are_joined_too():
    y = angles(10, 7) % TURN - np.pi
    result = jaxbf.evidence(phase_model(dist.VonMises(0.0, 1.5).expand([7])), {"y": y})
    assert_right(result, phase_truth(y, 1.5))
    assert result.n_evaluations < 100_000


@pytest.mark.slow
def test_a_likelihood_may_jump_at_the_seam():
    model = Model({"t": Periodic(0, 1)}, lambda p, d: {"y": dist.Normal(p["t"], 0.1)})
    assert_right(jaxbf.evidence(model, {"y": 0.02}), stats.norm.logcdf(0.2))


@pytest.mark.slow
def test_a_period_from_the_data():
    model = Model(
        {"t": lambda p, d: Periodic(0, d["period"])},
        lambda p, d: {"y": dist.VonMises(TURN * p["t"] / d["period"], 4.0)},
    )
    data = {"y": angles(9), "period": np.array([1.0, 24.0, -1.0, 0.0])}
    with pytest.warns(jaxbf.UnreliableWarning):
        results = jaxbf.evidence(model, data, batch="period")
    assert_right(results[:2], phase_truth(data["y"]))
    assert not results.reliable[2:].any()


@pytest.mark.slow
@pytest.mark.parametrize("maximise", [jaxbf.maximum_posterior, jaxbf.maximum_likelihood])
def test_maxima_cross_the_seam(maximise):
    y = angles(40, 7)
    for key in range(5):
        best = maximise(PHASES, {"y": y}, key=key)
        assert best.reliable
        truth = np.angle(resultant(y)) % TURN
        np.testing.assert_allclose(best.parameters["phase"], truth, atol=1e-4)


@pytest.mark.slow
def test_the_deviance_takes_the_mean_direction_across_the_seam():
    found = jaxbf.dic(PHASES, {"y": angles(40, 7)})
    assert found.reliable and found.effective_parameters == pytest.approx(7, abs=0.3)
