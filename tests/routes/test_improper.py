"""Improper priors that all the compared models share."""

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from scipy import stats
from scipy.special import logsumexp

import jaxbf
from jaxbf import Model, Status, UnreliableWarning, bayes_factor
from tests.checks import assert_right
from tests.problems import midpoints
from tests.routes.cases import FLAT_PRIOR, JZS, SLEEP

pytestmark = pytest.mark.slow

NULL = JZS.fix(delta=0.0)


def positive(p, d):
    return p["delta"] > 0


def test_the_sleep_data_give_the_jzs_value():
    result = bayes_factor(JZS, NULL, SLEEP, method=jaxbf.Auto(0.001))
    assert_right(result, np.log(17.2589), 0.001)
    assert_right(jaxbf.savage_dickey(JZS, SLEEP, {"delta": 0.0}), np.log(17.2589))
    assert "up to the constant" in str(result.evidences[0])
    with pytest.raises(ValueError, match="do not cancel"):
        bayes_factor(result.evidences[0], jaxbf.Evidence(-20.0, 0.0))


@pytest.mark.parametrize("scale", [1e-8, 1e9])
def test_the_units_do_not_matter(scale):
    assert_right(bayes_factor(JZS, NULL, {"y": scale * np.array(SLEEP["y"])}), np.log(17.2589))


def test_a_restriction_on_another_parameter():
    sides = [jaxbf.default.ttest(SLEEP["y"], alternative=a) for a in ("greater", "two-sided")]
    assert_right(jaxbf.restriction(JZS, SLEEP, positive), sides[0].log_bf - sides[1].log_bf)
    with pytest.raises(ValueError, match=r"log_sigma.*improper"):
        jaxbf.restriction(JZS, SLEEP, lambda p, d: p["log_sigma"] > 0)


def test_priors_that_do_not_cancel_are_refused():
    def with_prior(prior):
        return Model({**JZS.prior, "log_sigma": prior}, JZS.likelihood)

    halved = dist.TransformedDistribution(FLAT_PRIOR, dist.transforms.AffineTransform(0, 2))
    with pytest.raises(ValueError, match="'log_sigma' is improper"):
        jaxbf.evidence(JZS, SLEEP)
    with pytest.raises(ValueError, match="'log_sigma' is improper, and only some"):
        bayes_factor(JZS, with_prior(dist.Normal()), SLEEP)
    with pytest.raises(ValueError, match="different improper priors on 'log_sigma'"):
        bayes_factor(JZS, with_prior(halved), SLEEP)
    with pytest.raises(ValueError, match="no finite density"):
        bayes_factor(*[with_prior(dist.Normal(0, np.inf))] * 2, SLEEP)


def test_a_posterior_and_dic_need_no_proper_prior():
    prior = {"mu": FLAT_PRIOR, "log_sigma": FLAT_PRIOR}
    model = Model(prior, lambda p, d: {"y": dist.Normal(p["mu"], jnp.exp(p["log_sigma"]))})
    draws, y = jaxbf.posterior(model, SLEEP), np.array(SLEEP["y"])
    exact = stats.t(9, y.mean(), stats.sem(y))
    assert draws.reliable and stats.kstest(draws["mu"], exact.cdf).pvalue > 0.001
    assert jaxbf.dic(model, SLEEP).reliable


def test_a_repeated_measures_model_under_flat_priors_is_proper():
    random, person = np.random.RandomState(0), np.repeat(np.arange(12), 4)
    y = 45 + 2 * random.randn(12)[person] + 1.4 * random.randn(48)

    def likelihood(p, d):
        sigma = jnp.exp(p["log_sigma"])
        return {"y": dist.Normal(p["mu"] + sigma * p["u"][d["person"]], sigma)}

    prior = {"mu": FLAT_PRIOR, "log_sigma": FLAT_PRIOR, "g": dist.InverseGamma(0.5, 0.5)}
    prior["u"] = lambda p, d: dist.Normal(0, jnp.sqrt(p["g"])).expand([12])
    log_g, log_step = midpoints(-12, 14, 2600)
    between, shrink = y.reshape(12, 4).mean(1).var() / y.var(), 1 / (1 + 4 * np.exp(log_g))
    given_g = 5.5 * np.log(shrink) - 23.5 * np.log(1 - between + between * shrink)
    truth = logsumexp(given_g + stats.invgamma(0.5, scale=0.5).logpdf(np.exp(log_g)) + log_g)
    people = Model(prior, likelihood)
    result = bayes_factor(people, people.fix(g=1.0, u=0.0), {"y": y, "person": person})
    assert_right(result, truth + log_step)


def test_data_with_no_spread_leave_the_posterior_improper():
    with pytest.warns(UnreliableWarning, match="posterior is improper"):
        result = bayes_factor(JZS, NULL, {"y": np.zeros(10)})
    assert result.status == Status.UNRELIABLE


HIERARCHY = Model(
    {
        "log_tau": FLAT_PRIOR,
        "theta": lambda p, d: dist.Normal(0, jnp.exp(p["log_tau"])).expand([4]),
    },
    lambda p, d: {"y": dist.Normal(p["theta"], 1)},
)
RIDGE = Model({"a": FLAT_PRIOR, "b": FLAT_PRIOR}, lambda p, d: {"y": dist.Normal(p["a"] + p["b"])})


@pytest.mark.parametrize("model", [HIERARCHY, RIDGE], ids=["low plateau", "ridge"])
def test_an_improper_posterior_is_flagged(model):
    with pytest.warns(UnreliableWarning, match="posterior is improper"):
        assert not bayes_factor(model, model, {"y": [9.0, -12, 7, 15]}).reliable


def test_only_the_separated_data_set_of_a_batch_is_flagged():
    model = Model({"a": FLAT_PRIOR}, lambda p, d: {"k": dist.Binomial(5, logits=p["a"])})
    with pytest.warns(UnreliableWarning, match="1 of 2 data sets"):
        result = jaxbf.compare([model, model], {"k": [5, 2]}, batch="k")
    assert not result[0].reliable.any()
    assert_right(result[1], np.log(5 / (2 * 3)))
