"""Draws and cells per second through `jaxbf.evidence`, beside three baselines on every core."""

import math
import warnings
from functools import cache

import pytest

import jaxbf
from benchmarks.cases.throughput import CASES
from benchmarks.harness.timing import best_seconds
from benchmarks.peers.throughput import BASELINES


def side(case):
    """Cells per axis, so that every case is about the same work and plain JAX fits in memory."""
    return math.isqrt(100_000_000 // (case.rows + 14))


@cache
def baselines(case, method):
    cells = side(case) if method == "Grid" else 0
    runs = {name: build(case, side(case) ** 2, cells) for name, build in BASELINES.items()}
    return {name: best_seconds(run, 2) for name, run in runs.items()}, runs["Numba"]()


@pytest.mark.parametrize("form", ["likelihood", "by_hand"])
@pytest.mark.parametrize("method", ["MonteCarlo", "Grid"])
@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_throughput(benchmark, report, case, method, form):
    count, model = side(case) ** 2, case.model(form)
    settings = jaxbf.Grid(side(case)) if method == "Grid" else jaxbf.MonteCarlo(count)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", jaxbf.UnreliableWarning)
        result = benchmark.pedantic(
            lambda: jaxbf.evidence(model, case.data, method=settings), rounds=3, warmup_rounds=1
        )
    rivals, their_value = baselines(case, method)
    if (form, method) == ("by_hand", "Grid"):
        assert result.log_evidence == pytest.approx(their_value, abs=1e-6)
    nanoseconds = {name: 1e9 * seconds / count for name, seconds in rivals.items()}
    ours = 1e9 * benchmark.stats["min"] / count
    report(f"{method}: ns per point", f"{case.name} {form}", ours, nanoseconds)
