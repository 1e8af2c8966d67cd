"""The bridge against R's bridgesampling on the same draws, and the cost of each other route."""

import shutil
import subprocess
import time
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from scipy import stats

import jaxbf
from benchmarks.conftest import best_seconds

DRAWS, SETS = 20_000, 12


def forgetting():
    """Myung (2003), Journal of Mathematical Psychology 47."""

    def likelihood(p, d):
        rate = p["a"] * jnp.exp(-p["b"] * d["x"])
        return {"y": dist.Binomial(100, jnp.where(rate >= 1, 1 - 1e-5, rate))}

    model = jaxbf.Model({"a": dist.Uniform(0, 1.5), "b": dist.Uniform(0, 1.5)}, likelihood)
    return model, {"x": [1, 3, 6, 9, 12, 18], "y": [94, 77, 40, 26, 24, 16]}


def design(rows, columns):
    generator = np.random.default_rng(rows)
    x = np.column_stack([np.ones(rows), generator.normal(size=(rows, columns - 1))])
    return generator, x, x @ generator.normal(0, 0.7, columns)


def logistic(rows, columns):
    generator, x, score = design(rows, columns)
    model = jaxbf.Model(
        {"beta": dist.Normal(0, 10).expand([columns])},
        lambda p, d: {"y": dist.Bernoulli(logits=d["x"] @ p["beta"])},
    )
    return model, {"x": x, "y": 1 * (generator.logistic(size=rows) < score)}


def regression(rows, columns):
    generator, x, mean = design(rows, columns)
    prior = {
        "tau": dist.Gamma(3, 3),
        "beta": lambda p, d: dist.Normal(0, 2 * p["tau"] ** -0.5).expand([columns]),
    }
    model = jaxbf.Model(
        prior, lambda p, d: {"y": dist.Normal(d["x"] @ p["beta"], p["tau"] ** -0.5)}
    )
    return model, {"x": x, "y": generator.normal(mean)}


CASES = [
    (forgetting, ()),
    (logistic, (23, 2)),
    (logistic, (532, 5)),
    (regression, (42, 2)),
    (regression, (150, 30)),
]


def true_log_evidence(build, model, data):
    if build is not regression:
        return jaxbf.evidence(model, data, method=jaxbf.Importance(2**22)).log_evidence
    x = data["x"]
    return stats.multivariate_t(shape=np.eye(len(x)) + 4 * x @ x.T, df=6).logpdf(data["y"])


def in_r(name, data, draws, folder):
    """Seconds for one set of draws, and the estimate from each."""
    probe = ["Rscript", "-e", "library(bridgesampling)"]
    if not shutil.which("Rscript") or subprocess.run(probe, capture_output=True).returncode:
        pytest.skip("needs R and its bridgesampling package")
    np.savetxt(folder / "data.csv", np.column_stack([data["y"], data["x"]]), delimiter=",")
    table = np.column_stack(list(draws.values()))
    table.tofile(folder / "draws.bin")
    script = Path(__file__).with_name("bridge.R")
    command = ["Rscript", script, name, folder, str(SETS), str(table.shape[1])]
    seconds, *values = subprocess.run(command, capture_output=True, check=True).stdout.split()
    return float(seconds), np.array(values, float)


@pytest.mark.parametrize(("build", "size"), CASES, ids=[f"{b.__name__}{s}" for b, s in CASES])
def test_bridge(benchmark, report, tmp_path, build, size):
    model, data = build(*size)
    truth = true_log_evidence(build, model, data)
    draws = jaxbf.posterior(model, data, draws=DRAWS * SETS)
    r_seconds, r_values = in_r(build.__name__, data, draws, tmp_path)

    def bridge(index):
        own = {name: each[index * DRAWS :][:DRAWS] for name, each in draws.items()}
        start = time.perf_counter()
        found = jaxbf.evidence(model, data, samples=own, key=index)
        seconds = time.perf_counter() - start
        assert found.reliable
        return seconds, found.log_evidence

    benchmark.pedantic(bridge, (0,), rounds=3, warmup_rounds=1)
    seconds, values = np.transpose([bridge(index) for index in range(SETS)])
    ours, theirs = (np.sqrt(np.mean((each - truth) ** 2)) for each in (values, r_values))
    label = f"{build.__name__} {size or ''}"
    report(f"Bridge from {DRAWS:,} draws: RMSE", label, ours, {"R RMSE": theirs})
    report(f"Bridge from {DRAWS:,} draws: seconds", label, np.median(seconds), {"R": r_seconds})


def below_limit(p, d):
    return p["a"] < 0.99


NULL = {"b": 0.13}
ROUTES = {
    "bridge from its own draws": lambda model, data: jaxbf.bayes_factor(
        model, model.fix(**NULL), data, method=jaxbf.Bridge()
    ),
    "savage_dickey": lambda model, data: jaxbf.savage_dickey(model, data, NULL),
    "restriction": lambda model, data: jaxbf.restriction(model, data, below_limit),
    "product_space": lambda model, data: jaxbf.product_space([model, model.fix(**NULL)], data),
    "dic": jaxbf.dic,
    "criteria": lambda model, data: jaxbf.criteria([model, model.fix(**NULL)], data),
    "averaged posterior": lambda model, data: jaxbf.posterior([model, model.fix(**NULL)], data),
}
"""For any model of the forgetting curve."""


@pytest.fixture(scope="module")
def curve():
    return forgetting()


@pytest.mark.parametrize("route", ROUTES)
def test_route(benchmark, report, curve, route):
    model, data = curve
    benchmark.pedantic(ROUTES[route], curve, rounds=3, warmup_rounds=1)
    ours = best_seconds(lambda: ROUTES[route](model, data))
    plain = best_seconds(lambda: jaxbf.bayes_factor(model, model.fix(**NULL), data))
    report("Other routes on the forgetting curve: seconds", route, ours, {"bayes_factor": plain})
