"""Converted models against the same models written for jaxbf: they should cost the same."""

from functools import partial

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pymc as pm
import pytest

import jaxbf
from benchmarks.conftest import best_seconds
from benchmarks.test_routes import ROUTES

MAX_SLOWDOWN = 1.5
RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(500, 5))
OUTCOME = RANDOM.binomial(1, 1 / (1 + np.exp(-X @ np.linspace(-1, 1, 5))))
GROUPS = 28
GROUP = np.arange(280) % GROUPS
SCORE = RANDOM.normal(RANDOM.normal(size=GROUPS)[GROUP])
# Myung (2003), Journal of Mathematical Psychology 47.
DELAY, RECALLED = np.array([1.0, 3, 6, 9, 12, 18]), np.array([94, 77, 40, 26, 24, 16])


def forgetting():
    def likelihood(p, d):
        return {"k": dist.Binomial(100, p["a"] * jnp.exp(-p["b"] * d["t"]))}

    def in_numpyro(t, k):
        a, b = numpyro.sample("a", dist.Uniform(0, 1)), numpyro.sample("b", dist.Uniform(0, 1))
        with numpyro.plate("delays", len(t)):
            numpyro.sample("k", dist.Binomial(100, a * jnp.exp(-b * t)), obs=k)

    with pm.Model() as in_pymc:
        a, b = pm.Uniform("a", 0, 1), pm.Uniform("b", 0, 1)
        pm.Binomial("k", 100, a * pm.math.exp(-b * DELAY), observed=RECALLED)
    native = jaxbf.Model({"a": dist.Uniform(0, 1), "b": dist.Uniform(0, 1)}, likelihood)
    return native, {"t": DELAY, "k": RECALLED}, in_numpyro, in_pymc


def logistic():
    def likelihood(p, d):
        return {"y": dist.Bernoulli(logits=d["x"] @ p["beta"])}

    def in_numpyro(x, y):
        beta = numpyro.sample("beta", dist.Normal(jnp.zeros(5), 10))
        numpyro.sample("y", dist.Bernoulli(logits=x @ beta), obs=y)

    with pm.Model() as in_pymc:
        beta = pm.Normal("beta", 0, 10, shape=5)
        pm.Bernoulli("y", logit_p=pm.Data("x", X) @ beta, observed=OUTCOME)
    native = jaxbf.Model({"beta": dist.Normal(0, 10).expand([5])}, likelihood)
    return native, {"x": X, "y": OUTCOME}, in_numpyro, in_pymc


def hierarchy():
    def likelihood(p, d):
        return {"y": dist.Normal(p["level"][d["group"]], p["sigma"])}

    def in_numpyro(group, y):
        sigma = numpyro.sample("sigma", dist.HalfNormal(2))
        tau = numpyro.sample("tau", dist.HalfNormal(2))
        with numpyro.plate("groups", GROUPS):
            level = numpyro.sample("level", dist.Normal(0, tau))
        numpyro.sample("y", dist.Normal(level[group], sigma), obs=y)

    with pm.Model() as in_pymc:
        sigma, tau = pm.HalfNormal("sigma", 2), pm.HalfNormal("tau", 2)
        pm.Normal("y", pm.Normal("level", 0, tau, shape=GROUPS)[GROUP], sigma, observed=SCORE)
    prior = {
        "sigma": dist.HalfNormal(2),
        "tau": dist.HalfNormal(2),
        "level": lambda p, d: dist.Normal(0, p["tau"]).expand([GROUPS]),
    }
    return jaxbf.Model(prior, likelihood), {"group": GROUP, "y": SCORE}, in_numpyro, in_pymc


@pytest.mark.parametrize(
    ("case", "draws"), [(forgetting, 2**22), (logistic, 2**17), (hierarchy, 2**18)]
)
def test_converted_against_native(benchmark, report, case, draws):
    native, data, in_numpyro, in_pymc = case()
    method = jaxbf.Importance(draws=draws)

    def seconds(model, data):
        return best_seconds(lambda: jaxbf.evidence(model, data, method=method), repeats=5)

    def convert():
        return {
            "NumPyro": jaxbf.from_numpyro(in_numpyro, **data),
            "PyMC": jaxbf.from_pymc(in_pymc),
        }

    expected, baseline = jaxbf.evidence(native, data, method=method), seconds(native, data)
    slowdowns = {}
    for library, converted in benchmark.pedantic(convert, rounds=1).items():
        found, taken = jaxbf.evidence(*converted, method=method), seconds(*converted)
        error = np.hypot(found.standard_error, expected.standard_error)
        assert abs(found.log_evidence - expected.log_evidence) < 5 * error
        report("Converted models", f"{case.__name__}, {library}", taken, {"native": baseline})
        slowdowns[library] = taken / baseline
    assert max(slowdowns.values()) < MAX_SLOWDOWN, slowdowns


@pytest.fixture(scope="module")
def curves():
    native, data, in_numpyro, in_pymc = forgetting()
    return {
        "native": (native, data),
        "NumPyro": jaxbf.from_numpyro(in_numpyro, **data),
        "PyMC": jaxbf.from_pymc(in_pymc),
    }


@pytest.mark.parametrize("route", ROUTES)
def test_routes_on_converted_models(benchmark, report, curves, route):
    seconds = {name: best_seconds(partial(ROUTES[route], *each)) for name, each in curves.items()}
    benchmark.pedantic(ROUTES[route], curves["NumPyro"], rounds=1)
    native = seconds.pop("native")
    for library, taken in seconds.items():
        report("Routes on converted models", f"{route}, {library}", taken, {"native": native})
