"""Seconds to a given RMSE, warm and cold, beside the peers in the same run.

A peer is run at rising sizes until it reaches the RMSE, and its time is the best over them. A size
that misses the RMSE is credited with reaching it at the usual square-root rate. A run is stopped
after `CAP_SECONDS`, and a peer that finishes none is given the cap, marked as a lower bound.
"""

import math
import subprocess
import sys
import timeit
from functools import cache, partial

import pytest

import jaxbf
from benchmarks.cases.accuracy import MULTIMODAL, REGULAR, for_peers
from benchmarks.cases.truths import truth
from benchmarks.harness.accuracy import from_evidence, runs, summarise
from benchmarks.harness.rows import having, line
from benchmarks.harness.tasks import isolated
from benchmarks.peers import samplers

CAP_SECONDS = 30
KEYS = 4, 40, 2
"""The fewest, the most, and the seconds in which to go from one to the other."""

MOVES = {
    "forgetting": ["independent", "HMC"],
    "challenger": ["independent"],
    "logistic": ["independent", "HMC"],
    "eight_schools": ["independent", "HMC"],
    "linear_50": ["HMC"],
    "eggbox": ["walk"],
    "shells": ["independent", "walk"],
    "unequal_peaks": ["walk"],
}
"""The kinds of move that serve BlackJAX best on each problem. The rest take longer to the RMSE."""


def peer_runs(build, name, keys):
    estimate = build(for_peers(name))
    # This row restarts the clock, so that the cap leaves compilation out.
    yield {"compiled": True}
    yield from runs(estimate, truth(name), *keys)


@cache
def measure(build, name, keys=KEYS, **settings):
    """A summary of a peer's runs, or None if the first one outlasted the cap."""
    rows = list(isolated(partial(peer_runs, partial(build, **settings), name, keys), CAP_SECONDS))
    assert having(rows, "compiled") and not having(rows, "failed"), rows
    finished = having(rows, "seconds")
    summary = summarise(finished) if finished else None
    print(f"\n{build.__name__}, {name}, {settings}: {line(summary) if summary else 'stopped'}")
    return summary


def best_time(tool, target, ladder):
    """The peer's entry among the rivals, from summaries at rising sizes."""
    times = []
    for summary in ladder:
        if summary is None:
            break
        if math.isfinite(summary["rmse"]):
            times.append(summary["seconds"] * max(1, (summary["rmse"] / target) ** 2))
        if summary["rmse"] <= target:
            return {tool: min(times)}
    return {f"{tool} (extrapolated)": min(times)} if times else {f"{tool} (at least)": CAP_SECONDS}


@cache
def model_of(name):
    prior, log_likelihood, data = (REGULAR | MULTIMODAL)[name]()
    return jaxbf.Model(prior, log_likelihood=log_likelihood), data


def ours(benchmark, name, target):
    def estimate(key):
        return from_evidence(jaxbf.evidence(*model_of(name), method=jaxbf.Auto(target), key=key))

    benchmark.pedantic(estimate, (0,), rounds=3, warmup_rounds=1)
    summary = summarise(list(runs(estimate, truth(name), *KEYS)))
    benchmark.extra_info["rmse"] = summary["rmse"]
    assert summary["rmse"] < 1.2 * target
    return summary["seconds"]


@pytest.mark.parametrize("target", [0.01, 0.001])
@pytest.mark.parametrize("name", REGULAR)
def test_against_nuts_and_a_bridge(benchmark, report, name, target):
    sizes = (500, 2000, 8000, 32000)[: 3 if name == "linear_50" else 4]
    ladder = (measure(samplers.nuts_and_bridge, name, draws=size) for size in sizes)
    rivals = best_time("NUTS and bridge", target, ladder)
    report(f"Seconds to RMSE {target}", name, ours(benchmark, name, target), rivals)


@pytest.mark.parametrize("name", REGULAR | MULTIMODAL)
def test_against_blackjax(benchmark, report, name):
    pytest.importorskip("blackjax")
    sizes, rivals = (2000, 8000, 32000)[: 2 if name in ("logistic", "linear_50") else 3], {}
    for moves in MOVES[name]:
        ladder = (measure(samplers.blackjax_smc, name, particles=n, moves=moves) for n in sizes)
        rivals |= best_time(f"BlackJAX, {moves}", 0.01, ladder)
    if name in MULTIMODAL:
        ladder = (measure(samplers.blackjax_nss, name, particles=n) for n in (2000, 16000))
        rivals |= best_time("BlackJAX, nested", 0.01, ladder)
    report("Seconds to RMSE 0.01, BlackJAX", name, ours(benchmark, name, 0.01), rivals)


@pytest.mark.parametrize("name", REGULAR | MULTIMODAL)
def test_against_nautilus(benchmark, report, name):
    """Its 10,000 effective draws are meant to give 0.01, and we take its word for it."""
    pytest.importorskip("nautilus")
    summaries = [
        measure(samplers.nautilus_sampler, name, (1, 4, 5), effective_draws=10_000, networks=count)
        for count in (0, 1)
    ]
    times = [summary["seconds"] for summary in summaries if summary]
    rivals = {"nautilus": min(times)} if times else {"nautilus (at least)": CAP_SECONDS}
    report("Seconds to RMSE 0.01, nautilus", name, ours(benchmark, name, 0.01), rivals)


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
