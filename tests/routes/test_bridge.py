"""Evidence from posterior draws, and what happens when the draws are wrong."""

import warnings

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from numpyro.infer import MCMC, NUTS
from scipy import signal, special, stats

import jaxbf
from jaxbf import Bridge, Model, Status, UnreliableWarning, evidence
from jaxbf.numerics import chains
from tests.checks import assert_right
from tests.problems import PROBLEMS
from tests.routes.cases import FLAT, LINE, REGRESSION, Conjugate, assert_covers, measured

EXACT = Conjugate()


def flagged(model, data, samples, cause):
    with pytest.warns(UnreliableWarning, match=cause) as caught:
        result = evidence(model, data, samples=samples)
    assert len(caught) == 1
    assert result.status >= Status.UNRELIABLE
    return result


@pytest.mark.slow
@pytest.mark.parametrize("correlation", [0.0, 0.8])
def test_errors_cover(correlation):
    pool = EXACT.draws(60, 4, 1000, correlation=correlation)
    results = [
        evidence(REGRESSION, LINE, samples={k: v[key] for k, v in pool.items()}, key=key)
        for key in range(60)
    ]
    assert {(each.method, bool(each.reliable)) for each in results} == {("Bridge", True)}
    errors = [each.log_evidence - EXACT.log_evidence for each in results]
    assert_covers(errors, [each.standard_error for each in results])
    assert np.std(errors) < 0.001
    worth = np.mean([each.diagnostics["effective_draws"] for each in results])
    assert worth == pytest.approx(4000 * (1 - correlation) / (1 + correlation), rel=0.2)


def test_variance_of_a_mean_allows_for_autocorrelation():
    noise = np.random.default_rng(0).normal(size=(4, 5000, 50))
    series = signal.lfilter([1], [1, -0.9], noise, axis=1)
    assert chains.variance_of_mean(series).mean() == pytest.approx(100 / 20_000, rel=0.1)


def test_a_million_draws():
    draws = {name: np.tile(each, 10) for name, each in EXACT.draws(100_000).items()}
    assert_right(evidence(REGRESSION, LINE, samples=draws), EXACT.log_evidence, 2e-4)


@pytest.mark.slow
def test_own_draws_and_a_set_number_of_proposals():
    assert_right(evidence(REGRESSION, LINE, method=Bridge()), EXACT.log_evidence)
    many = evidence(REGRESSION, LINE, method=Bridge(draws=2**18), samples=EXACT.draws(1000))
    assert_right(many, EXACT.log_evidence, 5e-4)
    assert many.n_evaluations > 2**18


@pytest.mark.slow
def test_comparisons_take_draws_for_each_model():
    null = Conjugate(slope=False)
    for samples in [EXACT.draws(4000), null.draws(4000)], [EXACT.draws(4000), None]:
        factor = jaxbf.bayes_factor(REGRESSION, FLAT, LINE, samples=samples)
        assert_right(factor, EXACT.log_evidence - null.log_evidence)
    table = jaxbf.compare([REGRESSION, FLAT], LINE, samples=samples)
    assert_right(table, np.array([EXACT.log_evidence, null.log_evidence]))
    averaged = jaxbf.posterior([REGRESSION, FLAT], LINE, samples=samples)
    assert np.mean(averaged["b"] == 0) == pytest.approx(table.probabilities[1], abs=0.001)
    assert np.isin(averaged["b"].round(9), [0, *samples[0]["b"].round(9)]).all()


def test_a_batch_isolates_bad_data_and_bad_draws():
    y = LINE["y"] + np.arange(4.0)[:, None]
    exact = [Conjugate(each) for each in y]
    draws = jax.tree.map(lambda *each: np.stack(each), *(each.draws(2000) for each in exact))
    y[0, 0], draws["tau"][2, 5] = np.nan, -1
    with pytest.warns(UnreliableWarning):
        result = evidence(REGRESSION, {**LINE, "y": y}, batch="y", samples=draws)
    assert list(result.status) == [Status.INVALID_INPUT, Status.OK] * 2
    assert_right(result[1::2], np.array([each.log_evidence for each in exact[1::2]]))


@pytest.fixture(scope="module")
def mcmc():
    def model():
        tau = numpyro.sample("tau", dist.Gamma(3.0, 2.0))
        sigma = numpyro.deterministic("sigma", tau**-0.5)
        a = numpyro.sample("a", dist.Normal(0, 2 * sigma))
        b = numpyro.sample("b", dist.Normal(0, sigma))
        numpyro.sample("y", dist.Normal(a + b * LINE["x"], sigma), obs=LINE["y"])

    run = MCMC(NUTS(model), num_warmup=300, num_samples=3000, progress_bar=False)
    with pytest.raises(ValueError, match="no draws yet"):
        evidence(REGRESSION, LINE, samples=run)
    run.run(jax.random.key(0))
    return run


@pytest.mark.slow
def test_numpyro_draws(mcmc):
    assert_right(evidence(REGRESSION, LINE, samples=mcmc), EXACT.log_evidence)


def test_arviz_draws(mcmc):
    fit = pytest.importorskip("arviz").from_numpyro(mcmc)
    expected = evidence(REGRESSION, LINE, samples=mcmc).log_evidence
    transposed = {
        name: fit.posterior[name].transpose("draw", "chain") for name in ("tau", "a", "b")
    }
    for samples in fit, fit.posterior, transposed:
        assert evidence(REGRESSION, LINE, samples=samples).log_evidence == expected


@pytest.mark.slow
def test_few_draws_in_many_dimensions():
    model, y = measured(dist.Normal().expand([40])), np.sin(np.arange(1, 41))
    data = {"y": y, "error": 1.0}
    theta = np.random.default_rng(0).normal(y / 2, 0.5**0.5, (20_000, 40))
    enough = evidence(model, data, samples={"theta": theta})
    assert_right(enough, -55.729770)
    few = flagged(model, data, {"theta": theta[:30]}, "30 posterior draws.*dimension 40")
    with pytest.warns(UnreliableWarning, match="30 posterior draws"):
        assert not jaxbf.bayes_factor(few, enough).reliable


def test_unconverged_chains():
    apart = EXACT.draws(4, 1000)
    apart["a"][0] += 1
    flagged(REGRESSION, LINE, apart, "not converged")
    drifting = EXACT.draws(4000)
    drifting["b"] += np.linspace(1, -1, 4000)
    flagged(REGRESSION, LINE, drifting, "not converged")
    stuck = {name: np.full(4000, 0.5) for name in apart}
    flagged(REGRESSION, LINE, stuck, "too few|not converged")


@pytest.mark.parametrize("shift", [0.2, 2, 200])
def test_draws_from_other_data(shift):
    flagged(REGRESSION, LINE, Conjugate(LINE["y"] + shift).draws(4000), "other data|these data")


@pytest.mark.slow
def test_draws_from_another_model_or_a_mean_field_fit():
    flagged(FLAT, LINE, EXACT.draws(4000), "another model")
    generator = np.random.default_rng(0)
    unlinked = {name: generator.permutation(each) for name, each in EXACT.draws(4000).items()}
    flagged(REGRESSION, LINE, unlinked, "do not match")


@pytest.mark.slow
def test_a_chance_visit_does_not_hide_a_narrow_mode():
    def log_likelihood(p, d):
        return jax.nn.logsumexp(dist.Normal(d["at"], d["width"]).log_prob(p["a"]))

    model = Model({"a": dist.Normal(0, 3)}, log_likelihood=log_likelihood)
    broad = np.append(np.random.default_rng(0).normal(0, 0.9**0.5, 3999), 2.0)
    flagged(model, {"at": [0.0, 2.0], "width": [1, 0.003]}, {"a": broad}, "miss a mode")


def test_draws_that_miss_a_mode_or_are_impossible():
    def log_likelihood(p, d):
        value = dist.Normal(abs(p["theta"]), 0.1).log_prob(d["y"])
        return jnp.where(p["theta"] > 50, -np.inf, value)

    model, data = Model({"theta": dist.Normal(0, 2)}, log_likelihood=log_likelihood), {"y": 2.0}
    generator = np.random.default_rng(0)
    theta = generator.normal(2 * 4 / 4.01, np.sqrt(0.04 / 4.01), 4000)
    flagged(model, data, {"theta": theta}, "miss a mode that holds about 50%")
    both = theta * generator.choice([-1, 1], 4000)
    truth = np.log(2) + stats.norm(0, np.sqrt(4.01)).logpdf(2)
    assert_right(evidence(model, data, samples={"theta": both}), truth)
    flagged(model, data, {"theta": np.append(both, 60)}, "likelihood is zero")


@pytest.mark.slow
def test_integer_simplex_and_determined_parameters():
    prior = {
        "n": dist.DiscreteUniform(0, 6),
        "twice": lambda p, d: dist.Delta(2.0 * p["n"]),
        "shares": dist.Dirichlet(np.ones(3)),
    }

    def likelihood(p, d):
        return {"y": dist.Normal(p["twice"], 2), "counts": dist.Multinomial(9, p["shares"])}

    generator, weights = np.random.default_rng(0), stats.norm(2 * np.arange(7), 2).pdf(5)
    draws = {
        "n": generator.choice(7, 4000, p=weights / weights.sum()),
        "shares": generator.dirichlet([7, 1, 4], 4000).astype(np.float32),
    }
    result = evidence(Model(prior, likelihood), {"y": 5.0, "counts": [6, 0, 3]}, samples=draws)
    assert_right(result, np.log(weights.mean() / 55))


@pytest.mark.slow
def test_a_nan_likelihood_beside_the_draws():
    model = Model(
        {"theta": dist.Normal(1, 1)}, lambda p, d: {"y": dist.Normal(p["theta"] ** 0.5, 0.5)}
    )
    theta = np.random.default_rng(0).gamma(4, 0.3, 4000)
    result = flagged(model, {"y": [0.9, 1.3]}, {"theta": theta}, "NaN or infinite at theta=-")
    assert result.status == Status.NAN_LIKELIHOOD


DRAWS = EXACT.draws(200)


@pytest.mark.parametrize(
    ("keywords", "error", "message"),
    [
        ({"samples": np.zeros((200, 3))}, TypeError, "dict of draws"),
        ({"samples": {"tau": DRAWS["tau"]}}, ValueError, "parameter 'a'"),
        ({"samples": DRAWS | {"a": np.zeros((2, 5, 20))}}, ValueError, "'a' have shape"),
        ({"samples": DRAWS | {"a": np.zeros(100)}}, ValueError, "same chains and draws"),
        ({"samples": DRAWS | {"tau": np.log(DRAWS["tau"])}}, ValueError, "'tau'.*support"),
        ({"samples": DRAWS | {"b": DRAWS["b"] * np.nan}}, ValueError, "'b'.*missing"),
        ({"samples": EXACT.draws(3)}, ValueError, "3 draws.*dimension 3"),
        ({"samples": [DRAWS, DRAWS]}, ValueError, "each model"),
        ({"samples": DRAWS, "method": jaxbf.Auto()}, TypeError, "Only Bridge"),
    ],
)
def test_bad_samples_are_refused(keywords, error, message):
    with pytest.raises(error, match=message):
        evidence(REGRESSION, LINE, **keywords)


@pytest.mark.slow
def test_a_tail_that_the_sampler_shuns_is_not_lost():
    """As NUTS does on a centred hierarchy, these short runs stay out of the funnel's neck."""
    model, data, truth = PROBLEMS["eight_schools"]()
    y, variances, generator = data["y"], data["errors"] ** 2, np.random.default_rng(0)
    tau = np.linspace(0.6, 40, 4000)[:, None]
    precision, pull = (np.sum(each / (variances + tau**2), 1) for each in (1, y))
    precision += 1 / 25
    log_weights = stats.norm(0, np.sqrt(variances + tau**2)).logpdf(y).sum(1)
    log_weights += (pull**2 / precision - np.log(precision)) / 2 - np.log(25 + tau[:, 0] ** 2)
    for key in range(10):
        at = generator.choice(len(tau), (4, 100), p=special.softmax(log_weights))
        mu = generator.normal(pull[at] / precision[at], precision[at] ** -0.5)
        shrink = tau[at] ** 2 / (tau[at] ** 2 + variances)
        theta = generator.normal(
            shrink * y + (1 - shrink) * mu[..., None], (shrink * variances) ** 0.5
        )
        with warnings.catch_warnings(action="ignore", category=UnreliableWarning):
            draws = {"mu": mu, "tau": tau[at, 0], "theta": theta}
            result = evidence(model, data, samples=draws, key=key)
        assert abs(result.log_evidence - truth) < 4 * result.standard_error < 0.05
