"""Seconds to a given RMSE, warm and cold, beside the peers in the same run.

A peer is run at several sizes. One that misses the RMSE is credited with reaching it at the usual
square-root rate, and the peer's time is the best over its sizes.
"""

import itertools
import subprocess
import sys
import time
import timeit
from functools import cache

import numpy as np
import pytest
from scipy import optimize, special, stats

import jaxbf
from benchmarks import accuracy_peers as peers
from benchmarks.accuracy_cases import MULTIMODAL, REGULAR, for_peers

SECONDS_PER_SETTING = 2


def logistic_truth(x, y):
    """Gauss-Hermite quadrature around the mode."""

    def log_density(beta):
        fit = special.log_expit((2 * y - 1) * (beta @ x.T)).sum(-1)
        return fit + stats.norm(0, 10).logpdf(beta).sum(-1)

    mode = optimize.minimize(lambda beta: -log_density(beta), np.zeros(5)).x
    chance = special.expit(x @ mode)
    root = np.linalg.cholesky(np.linalg.inv(x.T * chance * (1 - chance) @ x))
    nodes, weights = np.polynomial.hermite_e.hermegauss(7)
    z, log_weights = (
        np.array(list(itertools.product(v, repeat=5))) for v in (nodes, np.log(weights))
    )
    terms = log_density(mode + z @ root.T) + (log_weights + z**2 / 2).sum(1)
    return special.logsumexp(terms) + np.linalg.slogdet(root)[1]


@cache
def truth(name):
    data = for_peers(name)[2]
    if name == "logistic":
        return logistic_truth(**data)
    if name == "linear_50":
        return stats.multivariate_normal(cov=data["x"] @ data["x"].T + np.eye(150)).logpdf(
            data["y"]
        )
    if name == "unequal_peaks":
        inside = np.diff(stats.norm(2.5, np.array([[0.3], [0.6], [1.0]])).cdf([-6, 6]))[:, 0]
        return np.log(inside**4 @ [0.3, 0.5, 0.2] / 12**4)
    by_quadrature = {
        "forgetting": -26.042286,
        "challenger": -19.980587,
        "eight_schools": -31.311347,
        "eggbox": 235.855940,
        "shells": -1.745642,
    }
    return by_quadrature[name]


def measure(estimate, name):
    """The median seconds and the RMSE over keys, after a run that compiles."""
    estimate(0)
    seconds, errors = [], []
    while len(errors) < 4 or (len(errors) < 40 and sum(seconds) < SECONDS_PER_SETTING):
        start = time.perf_counter()
        errors.append(estimate(len(errors) + 1) - truth(name))
        seconds.append(time.perf_counter() - start)
    return np.median(seconds), np.sqrt(np.mean(np.square(errors)))


@cache
def ladder(build, name, sizes):
    return [measure(build(for_peers(name), size), name) for size in sizes]


def seconds_to(target, runs):
    return np.nanmin([seconds * max(1, (rmse / target) ** 2) for seconds, rmse in runs])


@cache
def model_of(name):
    prior, log_likelihood, data = (REGULAR | MULTIMODAL)[name]()
    return jaxbf.Model(prior, log_likelihood=log_likelihood), data


def ours(benchmark, name, target):
    def estimate(key):
        return jaxbf.evidence(*model_of(name), method=jaxbf.Auto(target), key=key).log_evidence

    seconds, rmse = measure(estimate, name)
    benchmark.pedantic(estimate, (0,), rounds=3)
    benchmark.extra_info["rmse"] = rmse
    assert rmse < 1.2 * target
    return seconds


@pytest.mark.parametrize("target", [0.01, 0.001])
@pytest.mark.parametrize("name", REGULAR)
def test_against_nuts_and_a_bridge(benchmark, report, name, target):
    runs = ladder(
        peers.nuts_and_bridge, name, (500, 2000, 8000, 32000)[: 3 if name == "linear_50" else 4]
    )
    rivals = {"NUTS and bridge": seconds_to(target, runs)}
    report(f"Seconds to RMSE {target}", name, ours(benchmark, name, target), rivals)


@pytest.mark.parametrize("name", REGULAR | MULTIMODAL)
def test_against_packaged_tools(benchmark, report, name):
    pytest.importorskip("blackjax")
    pytest.importorskip("nautilus")
    sizes = {"linear_50": (200,), "logistic": (500,), "eight_schools": (4000,)}.get(name, (8000,))
    rivals = {"BlackJAX": seconds_to(0.01, ladder(peers.blackjax_smc, name, sizes))}
    if name in MULTIMODAL:
        # Its 10,000 effective draws are meant to give 0.01, and we take its word for it.
        start = time.perf_counter()
        assert peers.nautilus_sampler(for_peers(name), 10_000)(0) == pytest.approx(
            truth(name), abs=1
        )
        rivals["nautilus"] = time.perf_counter() - start
    report("Seconds to RMSE 0.01, packaged tools", name, ours(benchmark, name, 0.01), rivals)


@pytest.mark.parametrize("name", REGULAR)
def test_first_answer_in_a_fresh_process(benchmark, report, name):
    def run(tool):
        command = [sys.executable, "-m", "benchmarks.first_answer", tool, name]
        subprocess.run(command, check=True, capture_output=True)

    benchmark.pedantic(run, ("jaxbf",), rounds=2)
    rivals = {"NUTS and bridge": min(timeit.repeat(lambda: run("pipeline"), number=1, repeat=2))}
    report("Seconds to a first answer", name, benchmark.stats["min"], rivals)


def test_the_default_forgetting_bayes_factor(benchmark):
    from jaxbf.examples.forgetting import DATA, exponential, power

    arguments = exponential, power, DATA
    factor = benchmark.pedantic(jaxbf.bayes_factor, arguments, rounds=100, warmup_rounds=2)
    assert factor.bf == pytest.approx(1221.419, rel=0.003)
