"""The default method: right on hard posteriors, with honest errors, or saying why not."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from scipy import stats

import jaxbf
from jaxbf import Auto, Model, Status, UnreliableWarning
from jaxbf.methods.evidence import check_inputs
from jaxbf.methods.flaring import flared_proposal
from jaxbf.methods.scout import scout_batch
from tests.checks import assert_right
from tests.problems import PROBLEMS

# The benchmarks run every problem, over many keys.
SLOW = {"label_switching_2", "label_switching_4", "label_switching_5", "faint_orbit", "random_walk"}
SLOW |= {"beta_binomial_hierarchy", "variable_selection", "linear_10", "sparse_simplex"}
SLOW |= {"nested_groups"}

NOWHERE = Model(
    {"x": dist.Normal()},
    log_likelihood=lambda p, d: p["x"] + jnp.array([-np.inf, np.nan])[d["which"]],
)


@pytest.mark.parametrize("name", [name for name in PROBLEMS if name not in SLOW])
def test_right_with_no_tuning(name):
    model, data, truth = PROBLEMS[name]()
    assert_right(jaxbf.evidence(model, data), truth)


@pytest.mark.parametrize(
    ("name", "keys"),
    [("weak_hierarchy", 100), ("heavy_tails", 100), ("simplex", 100), ("product_ridge", 25)],
)
def test_error_bars_cover_and_are_not_inflated(name, keys):
    model, data, truth = PROBLEMS[name]()
    results = [jaxbf.evidence(model, data, key=key) for key in range(keys)]
    errors = np.array([each.log_evidence - truth for each in results])
    reported = np.array([each.standard_error for each in results])
    assert np.mean(abs(errors) < 2 * reported) >= 0.88
    assert np.median(reported) < 3 * np.sqrt(np.mean(errors**2))


def test_the_test_problems_have_their_published_values():
    assert PROBLEMS["weak_hierarchy"]().log_evidence == pytest.approx(-14.064753, abs=1e-6)
    assert PROBLEMS["simplex"]().log_evidence == pytest.approx(-4.855993, abs=1e-6)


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


def test_starts_find_a_mode_that_no_search_would():
    def terms(p, d):
        return jnp.logaddexp(
            dist.Normal(0, 1).log_prob(p["x"]), dist.Normal(7, 1e-9).log_prob(p["x"])
        )

    model = Model({"x": dist.Uniform(-10, 10)}, log_likelihood=terms)
    assert_right(jaxbf.evidence(model, {}, method=Auto(starts={"x": 7.0})), np.log(2 / 20))


def test_a_likelihood_that_jax_cannot_differentiate():
    def terms(p, d):
        shape = jax.ShapeDtypeStruct((), float)
        return jax.pure_callback(
            lambda x: -(x**2) / 2, shape, p["x"] - 1, vmap_method="expand_dims"
        )

    result = jaxbf.evidence(Model({"x": dist.Normal()}, log_likelihood=terms), {})
    assert_right(result, -0.25 - np.log(2) / 2)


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


def test_posterior_draws_weigh_the_modes_rightly():
    draws = jaxbf.posterior(*PROBLEMS["needle_beside_hill"]()[:2])
    in_needle = np.hypot(*(draws["x"] - [4, 3]).T) < 0.2
    assert draws.reliable and draws["x"].shape == (4000, 2)
    assert in_needle.mean() == pytest.approx(0.4, abs=0.02)
    assert draws["x"][in_needle].std(0) == pytest.approx([0.03, 0.03], rel=0.08)
    assert len(np.unique(draws["x"][:, 0])) > 3900


def test_posterior_draws_reach_into_a_funnel():
    draws = jaxbf.posterior(*PROBLEMS["eight_schools"]()[:2], draws=20_000)
    assert draws["mu"].mean() == pytest.approx(4.4, abs=0.1)
    assert draws["tau"].mean() == pytest.approx(3.6, abs=0.1)
    assert draws["theta"][:, 0].mean() == pytest.approx(6.2, abs=0.2)


def test_posterior_draws_of_an_integer_are_integers():
    draws = jaxbf.posterior(*PROBLEMS["integer_change_point"]()[:2])
    assert draws["change"].dtype.kind == "i" and 20 <= np.median(draws["change"]) <= 30


def test_a_regression_with_many_coefficients_needs_no_particles():
    model, data, truth = PROBLEMS["wide_regression"]()
    result = jaxbf.evidence(model, data)
    assert_right(result, truth)
    assert result.n_evaluations < 300_000


def test_a_neck_that_the_flared_proposal_would_miss_is_noticed():
    model, data, _ = PROBLEMS["nested_groups"]()
    (checked,) = check_inputs([model], data, 0, None)
    for label in range(8):
        job = checked.job.reseeded(label)
        peak = scout_batch(job, 1e-4)
        assert not flared_proposal(job, peak.mode, peak.frame)[1]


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
