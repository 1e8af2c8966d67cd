"""The default method: right on hard posteriors, with honest errors, or saying why not."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from scipy import stats
from scipy.special import logsumexp

import jaxbf
from jaxbf import Auto, Model, Status, UnreliableWarning
from tests.checks import assert_calibrated, assert_honest, assert_right, z_scores
from tests.problems import PROBLEMS, midpoints

NOWHERE = Model(
    {"x": dist.Normal()},
    log_likelihood=lambda p, d: p["x"] + jnp.array([-np.inf, np.nan])[d["which"]],
)


@pytest.mark.slow
def test_random_against_fixed_effects():
    model, data, truth = PROBLEMS["eight_schools"]()
    pooled = stats.multivariate_normal(cov=np.diag(data["errors"] ** 2) + 25).logpdf(data["y"])
    factor = jaxbf.bayes_factor(model, model.fix(tau=0.0), data)
    assert_right(factor, truth - pooled)
    assert factor.evidences[1].parameters == ("mu",)


def test_a_tight_tolerance_is_met_or_its_price_is_named():
    model, data, truth = PROBLEMS["eight_schools"]()
    assert_right(jaxbf.evidence(model, data, method=Auto(3e-4)), truth, most_error=3e-4)
    with pytest.warns(UnreliableWarning, match=r"about \d.*e\+\d+ more evaluations"):
        result = jaxbf.evidence(model, data, method=Auto(1e-6, max_evaluations=500_000))
    assert result.status == Status.IMPRECISE and result.n_evaluations <= 500_000
    assert abs(result.log_evidence - truth) < 4 * result.standard_error


def test_a_hard_problem_with_no_budget_is_flagged():
    with pytest.warns(UnreliableWarning, match="max_evaluations"):
        result = jaxbf.evidence(*PROBLEMS["conflict"]()[:2], method=Auto(max_evaluations=10_000))
    assert result.status == Status.UNRELIABLE


@pytest.mark.parametrize(
    ("value", "status"), [(-np.inf, Status.NO_SUPPORT), (np.nan, Status.NAN_LIKELIHOOD)]
)
def test_a_likelihood_that_is_nowhere_finite(value, status):
    with pytest.warns(UnreliableWarning):
        draws = jaxbf.posterior(NOWHERE, {"which": int(np.isnan(value))}, method=Auto(0.01, 10**6))
    assert draws.status == status and np.isnan(draws["x"]).all()


@pytest.mark.slow
def test_starts_find_a_mode_that_no_search_would():
    def terms(p, d):
        return jnp.logaddexp(
            dist.Normal(0, 1).log_prob(p["x"]), dist.Normal(7, 1e-9).log_prob(p["x"])
        )

    model = Model({"x": dist.Uniform(-10, 10)}, log_likelihood=terms)
    assert_right(jaxbf.evidence(model, {}, method=Auto(starts={"x": 7.0})), np.log(2 / 20))


@pytest.mark.slow
def test_a_likelihood_that_jax_cannot_differentiate():
    def terms(p, d):
        shape = jax.ShapeDtypeStruct((), float)
        return jax.pure_callback(
            lambda x: -(x**2) / 2, shape, p["x"] - 1, vmap_method="expand_dims"
        )

    result = jaxbf.evidence(Model({"x": dist.Normal()}, log_likelihood=terms), {})
    assert_right(result, -0.25 - np.log(2) / 2)


@pytest.mark.slow
def test_a_batch_of_easy_hard_and_broken_data_sets():
    def likelihood(p, d):
        return {"y": dist.Cauchy(p["mu"], jnp.where(p["mu"] > d["limit"], np.nan, 0.1))}

    y, limits = np.zeros(150), np.full(150, np.inf)
    y[:140], y[141], y[142], limits[143] = np.linspace(-0.2, 0.2, 140), 60, np.nan, 0.1
    model = Model({"mu": dist.Cauchy(0, 1)}, likelihood)
    with pytest.warns(UnreliableWarning):
        result = jaxbf.evidence(model, {"y": y, "limit": limits}, batch=["y", "limit"])
    assert list(result.status[142:144]) == [Status.INVALID_INPUT, Status.NAN_LIKELIHOOD]
    sound = np.delete(np.arange(150), [142, 143])
    assert_right(result[sound], stats.cauchy(0, 1.1).logpdf(y[sound]))


@pytest.mark.slow
def test_a_sweep_of_priors_finds_a_second_mode_that_only_the_wide_ones_have():
    widths, y = np.geomspace(0.1, 1.5, 130), np.array([4.1, 3.8, 4.2, 3.9, 4.0])
    model = Model(
        {"a": lambda p, d: dist.Normal(1, d["width"])},
        lambda p, d: {"y": dist.Normal(p["a"] ** 2, 0.2)},
    )
    a, log_step = midpoints(-3, 3, 4000)
    terms = stats.norm(a * a, 0.2).logpdf(y[:, None]).sum(0) + log_step
    truths = logsumexp(terms + stats.norm(1, widths[:, None]).logpdf(a), 1)
    result = jaxbf.evidence(model, {"y": y, "width": widths}, batch="width")
    assert_right(result, truths, errors=5)


@pytest.mark.slow
def test_concavity_is_proved_for_each_data_set_apart():
    """A negative weight turns one smooth peak into two."""

    def terms(p, d):
        return -d["weight"] * jnp.abs(p["a"]) - d["pull"] * p["a"]

    weights = np.where(np.arange(130) == 77, -6.0, 0.0)
    data = {"weight": weights, "pull": 0.05}
    result = jaxbf.evidence(Model({"a": dist.Normal()}, log_likelihood=terms), data, batch="weight")
    sides = -weights + np.array([[0.05], [-0.05]])
    assert_right(result, logsumexp(sides**2 / 2 + stats.norm.logcdf(sides), 0), errors=5)
    assert np.median(result.n_evaluations) < 2000 < result.n_evaluations[77]


@pytest.mark.slow
def test_a_large_batch_of_a_model_that_factorises_a_matrix():
    model, data, truth = PROBLEMS["near_perfect_correlation"]()
    result = jaxbf.evidence(model, {"y": [data["y"]] * 140}, batch="y")
    assert_calibrated(z_scores(result, truth))


@pytest.mark.slow
def test_posterior_draws_weigh_the_modes_rightly():
    draws = jaxbf.posterior(*PROBLEMS["needle_beside_hill"]()[:2])
    in_needle = np.hypot(*(draws["x"] - [4, 3]).T) < 0.2
    assert draws.reliable and draws["x"].shape == (4000, 2)
    assert in_needle.mean() == pytest.approx(0.4, abs=0.02)
    assert draws["x"][in_needle].std(0) == pytest.approx([0.03, 0.03], rel=0.08)
    assert len(np.unique(draws["x"][:, 0])) > 3900


@pytest.mark.slow
def test_posterior_draws_reach_into_a_funnel():
    draws = jaxbf.posterior(*PROBLEMS["eight_schools"]()[:2], draws=20_000)
    assert draws["mu"].mean() == pytest.approx(4.4, abs=0.1)
    assert draws["tau"].mean() == pytest.approx(3.6, abs=0.1)
    assert draws["theta"][:, 0].mean() == pytest.approx(6.2, abs=0.2)


@pytest.mark.slow
def test_posterior_draws_of_an_integer_are_integers():
    draws = jaxbf.posterior(*PROBLEMS["integer_change_point"]()[:2])
    assert draws["change"].dtype.kind == "i" and 20 <= np.median(draws["change"]) <= 30


@pytest.mark.slow
def test_a_regression_with_many_coefficients_needs_no_particles():
    model, data, truth = PROBLEMS["wide_regression"]()
    result = jaxbf.evidence(model, data)
    assert_right(result, truth)
    assert result.n_evaluations < 300_000


@pytest.mark.slow
def test_a_ridge_that_branches_in_many_dimensions():
    """Short chains from a mixture that is fitted to the main branch never reach the others."""

    def terms(p, d):
        return -jnp.sum(100 * (p["x"][1:] - p["x"][:-1] ** 2) ** 2 + (1 - p["x"][:-1]) ** 2)

    x, log_step = midpoints(-5, 5, 4000)
    links, chain = np.exp(-100 * (x - x[:, None] ** 2) ** 2 - (1 - x[:, None]) ** 2), np.ones(4000)
    for _ in range(7):
        chain = links @ chain
    truth = np.log(chain.sum()) + 8 * (log_step - np.log(10))
    model = Model({"x": dist.Uniform(-5, 5).expand([8])}, log_likelihood=terms)
    assert_honest(z_scores([jaxbf.evidence(model, {}, key=key) for key in range(3)], truth))


@pytest.mark.slow
@pytest.mark.parametrize("by", ["root", "covariance"])
def test_a_normal_vector_whose_scale_is_fixed_at_zero(by):
    root, y = np.array([[1, 0], [0.6, 0.8]]), np.array([0.4, -1.1])

    def effects(p, d):
        if by == "root":
            return dist.MultivariateNormal(0, scale_tril=jnp.stack([1, p["tau"]])[:, None] * root)
        return dist.MultivariateNormal(0, p["tau"] ** 2 * (root @ root.T))

    prior = {"tau": dist.HalfNormal(), "u": effects}
    model = Model(prior, lambda p, d: {"y": dist.Normal(p["u"], 1)}).fix(tau=0.0)
    truth = stats.norm(0, [np.sqrt(2) if by == "root" else 1, 1]).logpdf(y).sum()
    assert_right(jaxbf.evidence(model, {"y": y}), truth)
