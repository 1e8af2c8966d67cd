"""Batches of unequal length, and masked rows: what is not a real row changes nothing."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from scipy import stats

import jaxbf
from jaxbf.model.data import Data
from jaxbf.runtime.job import Job

RANDOM = np.random.default_rng(0)
PRIOR = {"b": dist.Normal(0, 1)}
BOTH = ["x", "y"]


def data_of(lengths):
    x = [RANDOM.uniform(0.5, 2, n) for n in lengths]
    return {"x": x, "y": [RANDOM.normal(each) for each in x]}


def exact(x, y):
    """The evidence of y ~ Normal(b x, 1)."""
    return stats.multivariate_normal.logpdf(y, cov=np.eye(len(x)) + np.outer(x, x)) if len(x) else 0


def regression(covariate):
    return jaxbf.Model(PRIOR, lambda p, d: {"y": dist.Normal(p["b"] * covariate(d["x"]), 1)})


def test_many_lengths_share_one_program(compilations):
    model = regression(lambda x: jnp.log(x - 0.4))
    for lengths in (range(24), range(3, 22)):
        compilations.clear()
        data = data_of(lengths)
        found = jaxbf.evidence(model, data, batch=BOTH)
        truth = [exact(np.log(x - 0.4), y) for x, y in zip(*data.values(), strict=True)]
        assert found.reliable.all()
        assert (abs(found.log_evidence - truth) < 5 * found.standard_error + 1e-9).all()
    assert not compilations


ROW_BY_ROW = {
    "arithmetic": lambda x: jnp.exp(x) ** 1.5,
    "matrix": lambda x: jnp.stack([x, x * x], 1) @ jnp.array([1.0, -1.0]),
    "lookup": lambda x: jnp.array([3.0, 4.0])[(x > 1).astype(int)],
    "position": lambda x: x * jnp.arange(x.shape[0]),
}
ACROSS_ROWS = {
    "mean": lambda x: x - x.mean(),
    "max": lambda x: x / x.max(),
    "len": lambda x: x / len(x),
    "shape": lambda x: x / x.shape[0],
    "branch on shape": lambda x: x if x.shape[0] > 4 else -x,
    "cumulative": lambda x: jax.lax.cumsum(x, reverse=True),
    "last": lambda x: x - x[-1],
    "reversed": lambda x: x[::-1],
    "sorted": jnp.sort,
    "rolled": lambda x: jnp.roll(x, 1),
    "indexed": lambda x: x[-(x > 1).astype(int)],
    "outer": lambda x: jnp.outer(x, x) @ x,
    "inside jit": jax.jit(lambda x: x / x.size),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", ROW_BY_ROW | ACROSS_ROWS)
def test_padding_never_changes_the_likelihood(name):
    covariate, data = (ROW_BY_ROW | ACROSS_ROWS)[name], data_of([5, 3, 5])
    model = regression(covariate).fix(b=0.7)
    pairs = zip(*data.values(), strict=True)
    truth = [stats.norm.logpdf(y, 0.7 * np.asarray(covariate(x))).sum() for x, y in pairs]
    np.testing.assert_allclose(jaxbf.evidence(model, data, batch=BOTH).log_evidence, truth)
    assert Job.start(model, Data(data, BOTH), 0).by_length == (name in ACROSS_ROWS)


@pytest.mark.slow
def test_a_model_that_sees_all_rows_is_integrated_at_each_length():
    data = data_of([4, 6, 4])
    found = jaxbf.evidence(
        regression(ACROSS_ROWS["mean"]), data, batch=BOTH, method=jaxbf.Grid(400, {"b": (-8, 8)})
    )
    truth = [exact(x - x.mean(), y) for x, y in zip(*data.values(), strict=True)]
    np.testing.assert_allclose(found.log_evidence, truth, atol=1e-6)


def test_every_form_of_one_model_explains_the_same_observations():
    def terms(p, d):
        return dist.Normal(d["x"], 1).log_prob(d["y"])

    def joint(p, d):
        return {"y": dist.MultivariateNormal(d["x"], jnp.eye(len(d["x"])))}

    models = [
        jaxbf.Model({}, lambda p, d: {"y": dist.Normal(d["x"], 1)}),
        jaxbf.Model({}, joint),
        jaxbf.Model({}, log_likelihood=terms, observed="y"),
        jaxbf.Model({}, log_likelihood=lambda p, d: terms(p, d).sum()),
    ]
    data = data_of([2, 7])
    truth = [[stats.norm.logpdf(y, x).sum()] * 4 for x, y in zip(*data.values(), strict=True)]
    found = jaxbf.compare(models, pd.DataFrame(data), batch=BOTH)
    np.testing.assert_allclose(found.log_evidence, truth)


def test_bic_counts_only_real_rows():
    model = jaxbf.Model(PRIOR, log_likelihood=lambda p, d: -((d["y"] - p["b"]) ** 2) / 2)
    y = data_of([3, 9])["y"]
    found = jaxbf.maximum_likelihood(model, {"y": y}, batch="y")
    np.testing.assert_allclose(found.bic, [np.log(len(v)) + len(v) * v.var() for v in y])


def test_two_samples_have_their_own_lengths_and_only_real_rows_are_checked():
    model = jaxbf.Model({}, lambda p, d: {"u": dist.Uniform(2, 4), "k": dist.Poisson(3.0)})
    data = {"u": [[3.0], [2.5, 3.5], [9.0]], "k": [[1, 2, 0], [], [4]]}
    with pytest.warns(jaxbf.UnreliableWarning):
        found = jaxbf.evidence(model, data, batch=["u", "k"])
    truth = [stats.poisson.logpmf([1, 2, 0], 3).sum() - np.log(2), -np.log(4), np.nan]
    np.testing.assert_allclose(found.log_evidence, truth)
    assert list(found.status) == [0, 0, jaxbf.Status.INVALID_INPUT]


def test_missing_covariates_in_masked_rows_do_not_reach_the_gradient():
    def likelihood(p, d):
        return {"y": dist.Normal(p["b"] * d["x"], 1).mask(~jnp.isnan(d["x"]))}

    x, y = np.array([np.nan, 1, 2, np.nan, 0.5]), np.array([np.nan, 1, 3, 7, 0])
    found = jaxbf.evidence(jaxbf.Model(PRIOR, likelihood), {"x": x, "y": y}, method=jaxbf.Laplace())
    assert found.status == jaxbf.Status.APPROXIMATE
    assert found.log_evidence == pytest.approx(exact(x[[1, 2, 4]], y[[1, 2, 4]]), abs=1e-6)


def test_a_model_that_handles_missing_values_itself_still_sees_them():
    def likelihood(p, d):
        return {"y": dist.Normal(jnp.nanmean(d["x"]), 1).mask(~jnp.isnan(d["x"]))}

    found = jaxbf.evidence(jaxbf.Model({}, likelihood), {"x": [1, np.nan, 3], "y": [0, 9, 1]})
    assert found.log_evidence == pytest.approx(stats.norm.logpdf([0, 1], 2).sum())


def test_what_cannot_be_padded_is_refused_or_announced():
    model = regression(lambda x: x).fix(b=1.0)
    uneven = {"x": [np.ones(3), np.ones(4)], "y": [np.ones(4), np.ones(3)]}
    with pytest.raises(ValueError, match="has shape"):
        jaxbf.evidence(model, uneven, batch=BOTH)
    with pytest.raises(ValueError, match="name the entry in batch="):
        jaxbf.evidence(model, uneven)
    latent = jaxbf.Model(
        {"z": lambda p, d: dist.Normal(d["x"], 1)}, lambda p, d: {"y": dist.Normal(p["z"], 1)}
    )
    with pytest.raises(ValueError, match="one call for each length"):
        jaxbf.evidence(latent, data_of([2, 3]), batch=BOTH)
    with pytest.warns(UserWarning, match="each of 6 lengths is compiled apart"):
        Job.start(regression(ACROSS_ROWS["len"]), Data(data_of(range(1, 7)), BOTH), 0)
