"""The forgetting model at scale, on whatever device is present: draws per second, and memory."""

import resource
import time

import pytest

import jaxbf
from jaxbf.examples.forgetting import DATA, exponential


def peak_megabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize("method", ["MonteCarlo", "Grid"])
def test_a_billion_points(benchmark, method, dtype):
    def run(side):
        size = side if method == "Grid" else side**2
        return jaxbf.evidence(exponential, DATA, method=getattr(jaxbf, method)(size, dtype=dtype))

    start = time.perf_counter()
    run(1000)
    first_call, before = time.perf_counter() - start, peak_megabytes()
    result = benchmark.pedantic(run, (31_623,), rounds=1)
    growth, rate = peak_megabytes() - before, 31_623**2 / benchmark.stats["min"]
    benchmark.extra_info.update(first_call=first_call, per_second=rate, megabytes_grown=growth)
    print(f"\n{method} {dtype}: {rate:.2g}/s, first call {first_call:.1f} s, grew {growth:.0f} MB")
    assert abs(result.log_evidence + 26.042286) < 4 * result.standard_error + 1e-6
    assert growth < 20
