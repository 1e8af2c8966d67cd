"""Worker threads act for their caller: under its settings, and only while it wants them to."""

import _thread
import multiprocessing
import os
import subprocess
import sys
import threading
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxbf
from jaxbf.runtime import workers
from jaxbf.runtime.batches import map_batch
from jaxbf.runtime.sharing import SharedProgram
from tests.studies.cases import normal_data, null, quick_study, running_ratio, shift

DATA = {"y": np.array([0.3, 1.0]), "scale": 1.0}
forks = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
ignore_fork_warnings = pytest.mark.filterwarnings("ignore:.*fork")


@pytest.fixture(autouse=True)
def several_cores(monkeypatch):
    count = max(workers.worker_count(), 2)
    monkeypatch.setattr(workers, "worker_count", lambda: count)


def in_background(function, _):
    done, found = threading.Event(), []
    workers.in_background(lambda: (found.append(function(0)), done.set()))
    assert done.wait(30)
    return found


def nested(function, tasks):
    found = workers.side_by_side(lambda _: list(workers.map_tasks(function, tasks)), tasks)
    return found[0]


def seen_settings(_):
    names = "enable_x64", "default_matmul_precision", "numpy_rank_promotion", "disable_jit"
    values = [getattr(jax.config, f"jax_{name}") for name in (*names, "default_device")]
    return *values, np.geterr()["over"]


@pytest.mark.parametrize("run", [workers.map_tasks, workers.side_by_side, in_background, nested])
def test_threads_see_their_callers_settings_and_then_forget_them(run):
    before = seen_settings(0)
    with (
        jax.enable_x64(False),
        jax.default_matmul_precision("highest"),
        jax.numpy_rank_promotion("warn"),
        jax.disable_jit(),
        jax.default_device(jax.devices()[0]),
        np.errstate(over="ignore"),
    ):
        assert set(run(seen_settings, range(4))) == {seen_settings(0)} != {before}
    assert set(run(seen_settings, range(4))) == {before}


def test_a_study_computes_in_its_callers_precision():
    with jax.enable_x64(False), ThreadPoolExecutor(1) as pool:
        studies = [quick_study(replications=2, executor=each) for each in (None, pool)]
    for study in studies:
        rows = study.to_pandas()
        assert rows.log_bf.dtype == np.float32
        assert study.data(0, effect=0)["mean"] == pytest.approx(rows["mean"][0], rel=1e-5)


def settles(calls):
    """Whether a list stops growing."""
    deadline = time.monotonic() + 10
    while time.monotonic() < deadline:
        count = len(calls)
        time.sleep(0.5)
        if len(calls) == count:
            return True
    return False


def test_a_failure_stops_the_jobs_beside_it_and_is_the_error_raised():
    calls = []

    def job(fails):
        for _ in range(3000):
            map_batch(lambda items: calls.append(time.sleep(0.005)), np.zeros(2), 1)
            if fails:
                raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError):
        workers.side_by_side(job, [False, True])
    assert settles(calls) and len(calls) < 1000


ENDLESS = jaxbf.Auto(tolerance=1e-12, max_evaluations=1e11)
VERBS = {
    "bayes_factor": lambda: jaxbf.bayes_factor(shift, null, DATA, method=ENDLESS),
    "study": lambda: jaxbf.study([shift, null], normal_data, replications=99, method=ENDLESS),
    "evidence": lambda: jaxbf.evidence(shift, DATA, method=jaxbf.MonteCarlo(1e11)),
    "posterior": lambda: jaxbf.posterior(shift, DATA, method=ENDLESS),
    "batch": lambda: jaxbf.compare(
        [shift, null], DATA | {"scale": np.ones(40)}, batch="scale", method=ENDLESS
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("verb", VERBS)
def test_ctrl_c_stops_the_work(verb, monkeypatch):
    calls, call = [], SharedProgram.__call__

    def count_and_interrupt(*arguments):
        calls.append(mine := object())
        if calls[39:40] == [mine]:
            _thread.interrupt_main()
        return call(*arguments)

    monkeypatch.setattr(SharedProgram, "__call__", count_and_interrupt)
    # Like a notebook, this keeps the traceback.
    with pytest.raises(KeyboardInterrupt) as kept:
        VERBS[verb]()
    assert settles(calls) and len(calls) < 100 and kept.traceback


def test_a_failure_in_the_background_is_logged(caplog):
    workers.in_background(lambda: 1 / 0)
    deadline = time.monotonic() + 30
    while "ZeroDivisionError" not in caplog.text:
        assert time.monotonic() < deadline
        time.sleep(0.01)


@pytest.mark.slow
def test_work_in_the_background_does_not_delay_the_exit():
    program = """
import time
from jaxbf.runtime.workers import in_background
in_background(*[lambda: time.sleep(1)] * 10_000)
"""
    subprocess.run([sys.executable, "-c", program], check=True, timeout=60)


def in_a_forked_process(call):
    reader, writer = multiprocessing.Pipe(duplex=False)

    def report():
        try:
            writer.send(repr(call()))
        except RuntimeError as error:
            writer.send(str(error))

    child = multiprocessing.get_context("fork").Process(target=report)
    child.start()
    try:
        return reader.recv() if reader.poll(10) else "a hang"
    finally:
        child.kill()
        child.join()


@forks
@ignore_fork_warnings
@pytest.mark.parametrize(
    "call",
    [
        lambda: jaxbf.evidence(shift.fix(mu=0.25), DATA),
        lambda: jaxbf.bayes_factor(shift, null, DATA),
        lambda: jaxbf.simulate(shift, DATA),
        lambda: jaxbf.default.ttest_from_stats(2.0, 20),
        lambda: jaxbf.default.ttest(np.arange(5.0)),
        quick_study,
    ],
    ids=["evidence", "bayes_factor", "simulate", "statistic", "sample", "study"],
)
def test_a_forked_process_is_told_what_to_do(call):
    jnp.ones(2).block_until_ready()
    assert '"spawn" or "forkserver"' in in_a_forked_process(call)


@forks
@ignore_fork_warnings
def test_a_study_on_a_forking_pool_is_told_what_to_do():
    pool = ProcessPoolExecutor(1, multiprocessing.get_context("fork"))
    with pool, pytest.raises(RuntimeError, match="spawn"):
        jaxbf.study(running_ratio, normal_data, replications=2, executor=pool)
