"""The product space, information criteria, and averaging over models."""

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from scipy import special, stats

import jaxbf
from jaxbf import Model, Status, UnreliableWarning
from jaxbf.api.product_space import _run
from jaxbf.results.fits import Convergence
from tests.checks import assert_right
from tests.routes.cases import FLAT, LINE, NORMAL, REGRESSION, Conjugate, assert_covers

pytestmark = pytest.mark.slow

EXACT = np.array([Conjugate().log_evidence, Conjugate(slope=False).log_evidence])


def test_product_space_errors_cover():
    factors = [
        jaxbf.product_space([REGRESSION, FLAT], LINE, draws=128, key=key).inclusion(parameter="b")
        for key in range(40)
    ]
    assert all(each.reliable for each in factors)
    errors = [each.log_bf - (EXACT[0] - EXACT[1]) for each in factors]
    assert_covers(errors, [each.standard_error for each in factors])


def test_product_space_over_three_models_and_a_batch():
    y, models = np.array([0.3, 4.0]), [NORMAL, NORMAL.fix(theta=0.0), NORMAL.fix(theta=1.0)]
    result = jaxbf.product_space(
        models, {"y": y, "error": 1.0}, batch="y", prior_probabilities=[2, 1, 1]
    )
    truth = stats.norm([0, 0, 1], [2**0.5, 1, 1]).logpdf(y[:, None])
    assert_right(result, truth)
    assert result.probabilities == pytest.approx(
        special.softmax(truth + np.log([2, 1, 1]), 1), 0.02
    )


def test_the_chains_correct_a_wrong_weight():
    generator = np.random.default_rng(0)
    log_weights = generator.normal(-0.5, 1, (2, 1000, 256)) + np.array([1.0, 0])[:, None, None]
    shifts, errors, _ = _run(log_weights, generator)
    assert abs(shifts[0] - shifts[1] - 1) < 4 * np.hypot(*errors) < 0.05


def test_short_chains_are_flagged():
    with pytest.warns(UnreliableWarning, match="seldom jumped"):
        assert not jaxbf.product_space([REGRESSION, FLAT], LINE, draws=16).reliable.any()


def exact_dic(posterior):
    """The mean deviance, and the deviance at the mean, follow from the normal-gamma moments."""
    tau = posterior.shape / posterior.rate
    residual = np.sum((LINE["y"] - posterior.x @ posterior.mean) ** 2)
    at_mean = 14 * np.log(2 * np.pi / tau) + tau * residual
    effective = np.trace(posterior.x @ posterior.covariance @ posterior.x.T)
    effective += 14 * (np.log(posterior.shape) - special.digamma(posterior.shape))
    return at_mean + 2 * effective, effective


def test_dic():
    truth, effective = exact_dic(Conjugate())
    result = jaxbf.dic(REGRESSION, LINE)
    assert result.reliable
    assert abs(result.dic - truth) < 4 * result.standard_error < 0.3
    assert result.effective_parameters == pytest.approx(effective, abs=0.1)
    pool = Conjugate().draws(40, 4, 1000, correlation=0.6)
    given = [
        jaxbf.dic(REGRESSION, LINE, samples={k: v[i] for k, v in pool.items()}) for i in range(40)
    ]
    assert_covers([each.dic - truth for each in given], [each.standard_error for each in given])


def test_dic_of_a_batch_and_with_no_parameters():
    y = np.array([0.0, 3.0])
    result = jaxbf.dic(NORMAL, {"y": y, "error": 1.0}, batch="y")
    assert result.dic == pytest.approx(np.log(2 * np.pi) + y**2 / 4 + 1, abs=0.06)
    point = jaxbf.dic(NORMAL.fix(theta=0.0), {"y": 3.0, "error": 1.0})
    assert (point.dic, point.effective_parameters) == pytest.approx((np.log(2 * np.pi) + 9, 0))


def test_dic_between_two_modes_is_flagged():
    model = Model({"x": dist.Normal(0, 2)}, lambda p, d: {"y": dist.Normal(abs(p["x"]), 0.1)})
    generator = np.random.default_rng(0)
    x = generator.normal(8 / 4.01, np.sqrt(0.04 / 4.01), 4000) * generator.choice([-1, 1], 4000)
    with pytest.warns(UnreliableWarning, match="posterior mean fits worse"):
        assert jaxbf.dic(model, {"y": 2.0}, samples={"x": x}).status == Status.UNRELIABLE


def test_the_table_of_criteria():
    table = jaxbf.criteria([REGRESSION, FLAT], LINE)
    assert_right(table, EXACT)
    for row, posterior in zip(
        table.to_pandas().itertuples(), [Conjugate(), Conjugate(slope=False)], strict=True
    ):
        (residual,) = np.linalg.lstsq(posterior.x, LINE["y"])[1]
        deviance, count = 14 * (np.log(2 * np.pi * residual / 14) + 1), len(posterior.mean) + 1
        assert (row.aic, row.bic) == pytest.approx(deviance + count * np.array([2, np.log(14)]))
        assert row.dic == pytest.approx(exact_dic(posterior)[0], abs=0.2)


def test_a_model_averaged_meta_analysis():
    """Given tau, the mean effect integrates in closed form."""
    y, errors = np.array([0.55, 0.1, 0.42, -0.15, 0.3]), np.array([0.2, 0.15, 0.25, 0.2, 0.1])
    random = Model(
        {"mu": dist.Normal(0, 0.5), "tau": dist.HalfNormal(0.3)},
        lambda p, d: {"y": dist.Normal(p["mu"], jnp.hypot(d["errors"], p["tau"]))},
    )
    models = [random, random.fix(tau=0.0), random.fix(mu=0.0), random.fix(mu=0.0, tau=0.0)]

    def given(tau, mean_variance):
        covariance = np.diag(errors**2 + tau**2) + mean_variance
        density = stats.multivariate_normal(cov=covariance).pdf(y)
        return density * np.array([1, mean_variance * np.linalg.solve(covariance, y).sum()])

    taus = stats.halfnorm(0, 0.3).ppf((np.arange(1000) + 0.5) / 1000)
    z, moment = np.transpose(
        [np.mean([given(t, v) for t in each], 0) for v in (0.25, 0) for each in (taus, [0])]
    )
    table = jaxbf.compare(models, {"y": y, "errors": errors})
    assert_right(table.inclusion(parameter="mu"), np.log(z[:2].sum() / z[2:].sum()))
    assert_right(table.inclusion(parameter="tau"), np.log(z[::2].sum() / z[1::2].sum()))
    averaged = jaxbf.posterior(models, {"y": y, "errors": errors})
    assert averaged["mu"].mean() == pytest.approx(moment.sum() / z.sum(), abs=0.01)
    assert np.mean(averaged["tau"] == 0) == pytest.approx(z[1::2].sum() / z.sum(), abs=0.01)


def test_a_long_convergence_prints_its_whole_range():
    draws = 1000 + np.arange(40)
    running = Convergence(draws, np.ones(40), np.ones(40), np.zeros(40, int), ("a", "b"))
    shown = [int(line.split()[0]) for line in str(running).splitlines()[2:12]]
    assert (shown[0], shown[-1], max(np.diff(shown))) == (1000, 1039, 5)


def test_closed_forms_know_their_observations():
    def poisson(counts):
        return jaxbf.exact.poisson(counts, shape=2, rate=1)

    with pytest.raises(ValueError, match="observations differ"):
        jaxbf.bayes_factor(poisson([1, 4, 2]), poisson([1, 4, 3]))
    assert jaxbf.bayes_factor(poisson([[1], [4], [2]]).sum(), poisson([1, 4, 2])).reliable
    fair = jaxbf.evidence(Model({}, lambda p, d: {"k": dist.Binomial(10, 0.5)}), {"k": 7})
    assert jaxbf.bayes_factor(jaxbf.exact.binomial(7, 10), fair).bf == pytest.approx(1024 / 1320)
    with pytest.raises(ValueError, match="observations differ"):
        jaxbf.bayes_factor(jaxbf.exact.binomial(6, 10), fair)
