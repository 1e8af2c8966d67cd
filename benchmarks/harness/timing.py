"""Time, compilation and memory in this process."""

import resource
import statistics
import sys
import time
from functools import cache

import jax
import jax.extend.backend
import numpy as np

WARM_SECONDS = 0.2
MAX_WARM_CALLS = 200


def timed(function, *arguments):
    """The seconds that a call took, and its outcome."""
    start = time.perf_counter()
    outcome = jax.block_until_ready(function(*arguments))
    return time.perf_counter() - start, outcome


def best_seconds(function, repeats=3):
    """The fastest of a few runs, after one that compiles."""
    function()
    return min(timed(function)[0] for _ in range(repeats))


@cache
def _compilations():
    events = []

    def listen(event, seconds, **_):
        if event.endswith("backend_compile_duration"):
            events.append(seconds)

    jax.monitoring.register_event_duration_secs_listener(listen)
    return events


def compilations():
    """How many programs XLA has compiled since this was first called."""
    return len(_compilations())


def live_programs():
    return len(jax.extend.backend.get_backend().live_executables())


def peak_megabytes():
    """The most memory used so far: on the host, and on the fullest accelerator if there is one."""
    unit = 1 if sys.platform == "darwin" else 1024
    peaks = {"peak_megabytes": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e6}
    if used := [stats for device in jax.local_devices() if (stats := device.memory_stats())]:
        peaks["peak_device_megabytes"] = max(each["peak_bytes_in_use"] for each in used) / 1e6
    return peaks


def cold_and_warm(function, warmed=False):
    """A row for the first call and the median of later ones, and the first call's outcome.

    Args:
        warmed: The function has run at another size, so a long first call that compiles nothing
            need not be repeated.
    """
    # Starting the runtime is no part of any one call.
    jax.local_devices()
    before = compilations()
    first, outcome = timed(function)
    compiled = compilations() - before
    later = [first] if warmed and not compiled and first > WARM_SECONDS else []
    while sum(later) < WARM_SECONDS and len(later) < MAX_WARM_CALLS:
        later.append(timed(function)[0])
    row = {"cold_seconds": first, "seconds": statistics.median(later), "compilations": compiled}
    if hasattr(outcome, "reliable"):
        row["reliable"] = float(np.mean(outcome.reliable))
    return row | peak_megabytes(), outcome
