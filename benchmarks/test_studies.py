"""Bayes factors per second in simulation studies, at the default method with its diagnostics."""

import itertools
import os
import time
from functools import cache

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxbf
from benchmarks.cases.studies import batch_of, logistic_data, yardstick
from benchmarks.harness.timing import best_seconds
from jaxbf.runtime.devices import on_cpu, worker_count

pytestmark = pytest.mark.filterwarnings("ignore::jaxbf.UnreliableWarning")

# Enough for a few seconds' work on any machine.
MANY = 2**14 * worker_count() if on_cpu() else 2**22

YARDSTICK = yardstick()


def microseconds_each(function, count):
    return 1e6 * best_seconds(function, 1) / count


@cache
def bare_microseconds():
    data = batch_of(logistic_data, MANY)
    return microseconds_each(lambda: jaxbf.bayes_factor(*YARDSTICK, data, batch=["x", "y"]), MANY)


def test_study_with_a_folder(benchmark, report, tmp_path):
    """Generation, its compilation and storage are all on the clock."""
    folders, count = (tmp_path / str(index) for index in itertools.count()), 3 * MANY

    def run(replications=count):
        return jaxbf.study(YARDSTICK, logistic_data, replications=replications, out=next(folders))

    run(MANY // 8)
    benchmark.pedantic(run)
    ours, bare = 1e6 * benchmark.stats["min"] / count, bare_microseconds()
    report("Studies: µs per stored Bayes factor", "study(out=...)", ours, {"bare batch": bare})


@pytest.mark.skipif(not on_cpu() or worker_count() < 2, reason="needs two cores")
def test_two_dask_workers(benchmark, report):
    """Each worker is pinned to a core, and has compiled before the clock starts."""
    from distributed import Client, LocalCluster

    count = 40_000
    settings = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "threads_per_worker": 1}
    with LocalCluster(n_workers=2, **settings) as cluster, Client(cluster) as client:
        workers = list(client.nthreads())
        for worker, core in zip(workers, sorted(os.sched_getaffinity(0)), strict=False):
            client.run(pin, core, workers=[worker])

        def run(workers):
            executor = client.get_executor(workers=workers)
            return jaxbf.study(YARDSTICK, logistic_data, replications=count, executor=executor)

        run(workers)
        start = time.perf_counter()
        run(workers[:1])
        seconds = time.perf_counter() - start
        benchmark.pedantic(run, (workers,))
    ours, one = 1e6 * benchmark.stats["min"] / count, 1e6 * seconds / count
    report("Studies: µs per Bayes factor on Dask", "two workers", ours, {"one worker": one})


def pin(core):
    for thread in os.listdir("/proc/self/task"):
        os.sched_setaffinity(int(thread), {core})


def test_sequential_t_tests(benchmark, report):
    """10,000 runs at each of three effects, looking after every pair; compilation included."""
    sizes = np.arange(20, 301)

    def generate(key, effect):
        return jax.random.normal(key, (2, 300)) + np.array([[effect], [0]])

    def t_tests(groups):
        means = groups.cumsum(1)[:, sizes - 1] / sizes
        squares = (groups**2).cumsum(1)[:, sizes - 1] - sizes * means**2
        t = (means[0] - means[1]) / jnp.sqrt(squares.sum(0) / (sizes - 1) / sizes)
        return jaxbf.default.ttest_from_stats(t, sizes, sizes)

    def run():
        conditions = {"effect": [0.0, 0.2, 0.5]}
        runs = jaxbf.study(t_tests, generate, conditions=conditions, replications=10_000)
        return runs.design_analysis((1 / 6, 30), at=sizes)

    assert benchmark.pedantic(run).query("outcome == 'unreliable'")["count"].sum() == 0
    label = "8.4 million t tests"
    report("Studies: seconds for a sequential design", label, benchmark.stats["min"], {"aim": 60})
