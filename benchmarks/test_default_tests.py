"""The default tests beside pingouin and R's BayesFactor, on the same cases.

Each group times the peers on its first cases, checks that they agree with jaxbf, and records
`per_second` and, for a peer, `jaxbf_speedup` in the benchmark's `extra_info`. Add -s to see them.
"""

import shutil
import subprocess
import time
from functools import cache
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from jaxbf import default

PEER_CASES = 300
RANDOM = np.random.default_rng(0)
SIZES = RANDOM.integers(10, 300, 1_000_000)
CASES = {
    "t": RANDOM.normal(0, 2, SIZES.size).clip(-4.9, 4.9),
    "r": RANDOM.uniform(-0.9, 0.9, SIZES.size),
    "k": RANDOM.binomial(SIZES, 0.55),
    "n": SIZES,
}


def first(count):
    return SimpleNamespace(**{name: column[:count] for name, column in CASES.items()})


def case(index):
    return SimpleNamespace(**{name: column[index].item() for name, column in CASES.items()})


def tables(d):
    return np.stack(np.broadcast_arrays(d.k, d.n - d.k, 30, 20), axis=-1).reshape(-1, 2, 2)


JAXBF = {
    "ttest": lambda d: default.ttest_from_stats(d.t, d.n),
    "ttest_one_sided": lambda d: default.ttest_from_stats(d.t, d.n, alternative="greater"),
    "correlation": lambda d: default.correlation_from_stats(d.r, d.n),
    "correlation_one_sided": lambda d: default.correlation_from_stats(
        abs(d.r), d.n, alternative="greater"
    ),
    "regression": lambda d: default.regression_from_stats(d.r**2, d.n, 3),
    "anova": lambda d: default.anova_from_stats(d.t**2, d.n, 3),
    "proportion_beta": lambda d: default.proportion(d.k, d.n, beta=(1, 1)),
    "proportion_logistic": lambda d: default.proportion(d.k, d.n),
    "contingency": lambda d: default.contingency(tables(d), fixed="total"),
}
FEWER_CASES = dict.fromkeys(
    ["ttest_one_sided", "correlation_one_sided", "proportion_logistic"], 2**17
)
PINGOUIN = {
    "ttest": lambda pg, d: pg.bayesfactor_ttest(d.t, d.n, r=0.5**0.5),
    "correlation": lambda pg, d: pg.bayesfactor_pearson(d.r, d.n),
    "correlation_one_sided": lambda pg, d: pg.bayesfactor_pearson(abs(d.r), d.n, "greater"),
    "proportion_beta": lambda pg, d: pg.bayesfactor_binom(d.k, d.n),
}
R_TESTS = ["ttest", "ttest_one_sided", "regression", "anova", "proportion_logistic", "contingency"]


@cache
def has_bayesfactor():
    command = ["Rscript", "-e", 'stopifnot(nzchar(system.file(package = "BayesFactor")))']
    return shutil.which("Rscript") and not subprocess.run(command, capture_output=True).returncode


@pytest.fixture(scope="module")
def ours():
    """jaxbf's rate and first few values for each test, as they are measured."""
    return {}


@pytest.fixture
def pingouin():
    return pytest.importorskip("pingouin", reason="pingouin is not installed")


def record_peer(benchmark, ours, name, seconds, log_bfs):
    info = {"per_second": PEER_CASES / seconds}
    if name in ours:
        rate, expected = ours[name]
        assert np.median(abs(np.array(log_bfs) - expected)) < 1e-3
        info["jaxbf_speedup"] = rate / info["per_second"]
    record(benchmark, name, info)


def record(benchmark, group, info):
    benchmark.group = group
    benchmark.extra_info.update(info)
    print(f"\n{benchmark.name}:", *(f"{key} {value:.3g}" for key, value in info.items()))


def fastest(benchmark, function, rounds=3):
    """The least time that a warm call took, and its outcome."""
    seconds = []

    def timed():
        start = time.perf_counter()
        outcome = function()
        seconds.append(time.perf_counter() - start)
        return outcome

    outcome = benchmark.pedantic(timed, rounds=rounds, warmup_rounds=1)
    return min(seconds), outcome


@pytest.mark.parametrize("name", JAXBF)
def test_jaxbf(benchmark, ours, name):
    cases = first(FEWER_CASES.get(name))
    seconds, result = fastest(benchmark, lambda: JAXBF[name](cases))
    assert result.reliable.all()
    ours[name] = len(result) / seconds, result.log_bf[:PEER_CASES]
    record(benchmark, name, {"per_second": ours[name][0]})


@pytest.mark.parametrize("name", PINGOUIN)
def test_pingouin(benchmark, ours, pingouin, name):
    cases = [case(index) for index in range(PEER_CASES)]
    seconds, factors = fastest(benchmark, lambda: [PINGOUIN[name](pingouin, d) for d in cases])
    record_peer(benchmark, ours, name, seconds, np.log(factors))


@pytest.mark.parametrize("name", R_TESTS)
def test_r_bayesfactor(benchmark, ours, tmp_path, name):
    """The rate is from R's own clock. The benchmark's table also counts R's start-up."""
    if not has_bayesfactor():
        pytest.skip("R's BayesFactor is not installed")
    path = tmp_path / "cases.csv"
    rows = np.column_stack(list(vars(first(PEER_CASES)).values()))
    np.savetxt(path, rows, delimiter=",", header=",".join(CASES), comments="")
    command = ["Rscript", Path(__file__).with_name("default_tests.R"), name, path]
    output = benchmark.pedantic(subprocess.check_output, (command,), rounds=1)
    seconds, *log_bfs = map(float, output.split())
    record_peer(benchmark, ours, name, seconds, log_bfs)


@pytest.mark.parametrize("name", PINGOUIN)
@pytest.mark.benchmark(max_time=0.1)
def test_one_call_jaxbf(benchmark, name):
    benchmark.group = f"one call: {name}"
    assert JAXBF[name](case(0)).reliable
    benchmark(JAXBF[name], case(0))


@pytest.mark.parametrize("name", PINGOUIN)
@pytest.mark.benchmark(max_time=0.1)
def test_one_call_pingouin(benchmark, pingouin, name):
    benchmark.group = f"one call: {name}"
    assert benchmark(PINGOUIN[name], pingouin, case(0)) > 0
