"""Large batches and studies of five models, beside jitted NUTS with a bridge on every core.

The rival is vmapped over whichever number of data sets suits it best. Its chain length is fixed,
and its error is printed: where that is above 0.01, its time flatters it.
"""

from functools import cache, partial

import numpy as np
import pytest

import jaxbf
from benchmarks.cases.batches import CASES
from benchmarks.cases.studies import batch_of
from benchmarks.harness.timing import best_seconds
from benchmarks.peers.samplers import unconstrained
from benchmarks.peers.studies import bridged_nuts, on_every_core
from jaxbf.internals import BATCHED_LAPACK_CAN_DEADLOCK
from jaxbf.runtime.devices import on_cpu, worker_count

pytestmark = pytest.mark.filterwarnings("ignore::jaxbf.UnreliableWarning")

MANY, FEW = (2**13 * worker_count(), 2**6 * worker_count()) if on_cpu() else (2**21, 2**14)


@cache
def models_of(name):
    model = CASES[name].model()
    return model, model.fix(**CASES[name].null)


@cache
def rival(name, nested=False):
    """Its microseconds for each data set, and its log evidences for the first few."""
    case = CASES[name]
    fixed = {k: np.full(case.prior[k].shape(), v) for k, v in case.null.items()} if nested else {}
    prior = {k: each for k, each in case.prior.items() if k not in fixed}
    if not prior:
        return 0.0, None

    def estimate(key, data):
        log_prior, likelihood, _, zero = unconstrained(
            prior, lambda p, d: case.log_likelihood(p | fixed, d), data
        )
        return bridged_nuts(key, lambda x: log_prior(x) + likelihood(x), zero)

    data = batch_of(case.generate, FEW)
    # Its batched factorisations would deadlock.
    widths = (1,) if BATCHED_LAPACK_CAN_DEADLOCK and name == "regression" else (1, 8)
    runs = [partial(on_every_core(estimate, together), data) for together in widths]
    return 1e6 * min(best_seconds(run, 1) for run in runs) / FEW, runs[0]()


@pytest.mark.parametrize("name", CASES)
def test_batch(benchmark, report, name):
    data = batch_of(CASES[name].generate, MANY)
    run = partial(jaxbf.evidence, models_of(name)[0], data, batch=list(data))
    result = benchmark.pedantic(run, warmup_rounds=1, rounds=2)
    theirs, values = rival(name)
    gaps = values - result.log_evidence[:FEW]
    print(f"\n{name}: {result.reliable.mean():.2%} reliable; the rival's RMSE is {gaps.std():.3f}")
    assert result.reliable.mean() >= 0.999
    ours = 1e6 * benchmark.stats["min"] / MANY
    report("Batches: µs per evidence", name, ours, {"NUTS and bridge": theirs})


@pytest.mark.parametrize("name", CASES)
def test_study(benchmark, report, name):
    """Our time includes generating the data, and the rival's does not."""
    run = partial(jaxbf.study, models_of(name), CASES[name].generate, replications=2 * MANY)
    assert benchmark.pedantic(run, warmup_rounds=1).to_pandas().reliable.mean() >= 0.999
    ours, theirs = 1e6 * benchmark.stats["min"] / (2 * MANY), rival(name)[0] + rival(name, True)[0]
    report("Studies: µs per Bayes factor", name, ours, {"NUTS and bridge": theirs})
