"""A robust regression of any size. jaxbf has no tuned kernel for its Student-t likelihood."""

import numpy as np
import numpyro
import numpyro.distributions as dist

import jaxbf

FREEDOM = 5.0
BOUNDS = {"a": (-1.5, 2.5), "b": (-1.5, 2.5), "s": (0.2, 3)}


def robust(predictors=None, scale=1.0, name="slope"):
    """A new model with new closures. `b` is a scalar unless a number of predictors is given."""

    def likelihood(p, d):
        effect = d["x"] @ p["b"] if predictors else d["x"] * p["b"]
        return {"y": dist.StudentT(FREEDOM, p["a"] + effect, p["s"])}

    slopes = dist.Normal(0.0, scale).expand([predictors] if predictors else [])
    prior = {"a": dist.Normal(0.0, 1.0), "b": slopes, "s": dist.HalfNormal(2.0)}
    return jaxbf.Model(prior, likelihood, name=name)


def robust_data(rows, predictors=None, sets=None):
    generator = np.random.default_rng(rows)
    shape = (sets, rows) if sets else (rows,)
    x = generator.normal(size=(*shape, predictors or 1))
    y = 0.5 + 0.3 * x.sum(-1) / x.shape[-1] ** 0.5 + generator.standard_t(FREEDOM, shape)
    return {"x": x if predictors else x[..., 0], "y": y}


def rival_models(count):
    """Models that differ in structure, each with one more predictor, and their data."""

    def first(columns):
        whole = robust(columns)
        return jaxbf.Model(
            whole.prior,
            lambda p, d: whole.likelihood(p, {"x": d["x"][:, :columns]}),
            name=f"first {columns}",
        )

    return [first(columns) for columns in range(1, count + 1)], robust_data(300, count)


def in_numpyro(x, y):
    a, b = numpyro.sample("a", dist.Normal()), numpyro.sample("b", dist.Normal())
    s = numpyro.sample("s", dist.HalfNormal(2.0))
    numpyro.sample("y", dist.StudentT(FREEDOM, a + b * x, s), obs=y)


def in_pymc(x, y):
    import pymc as pm

    with pm.Model() as model:
        mean = pm.Normal("a") + pm.Normal("b") * x
        pm.StudentT("y", nu=FREEDOM, mu=mean, sigma=pm.HalfNormal("s", 2), observed=y)
    return model
