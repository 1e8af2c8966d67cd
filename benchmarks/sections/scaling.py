"""Seconds against parameters, rows, data sets, models, cores and devices."""

import os
from functools import partial

import jaxbf
from benchmarks.cases.studies import batch_of, logistic_data, yardstick
from benchmarks.cases.throughput import FORGETTING
from benchmarks.cases.workloads import WORKLOADS
from benchmarks.harness.figures import curve, panels, style
from benchmarks.harness.rows import grouped, having, slope
from benchmarks.harness.tasks import Task
from benchmarks.harness.timing import cold_and_warm
from jaxbf.runtime.devices import on_cpu, worker_count

# For the quick form and for the full one. The largest sizes of all are in the calls section.
COUNTS = {
    "parameters": ([3, 10, 30], [3, 10, 30, 100]),
    "rows": ([100, 1000, 10_000], [100, 1000, 10_000, 100_000]),
    "data sets": ([16, 160, 1600], [16, 160, 1600, 16_000]),
    "models": ([2, 4], [2, 4, 8, 16]),
}


def _prior_draws(workers):
    method = jaxbf.MonteCarlo(workers * (2 * 10**7 if on_cpu() else 10**9))
    return partial(jaxbf.evidence, FORGETTING.model("likelihood"), FORGETTING.data, method=method)


def _bayes_factors(workers):
    data = batch_of(logistic_data, workers * (2**11 if on_cpu() else 2**17))
    return partial(jaxbf.bayes_factor, *yardstick(), data, batch=["x", "y"])


SHARED_WORK = {"prior draws": _prior_draws, "Bayes factors": _bayes_factors}


def tasks(quick, hardware):
    for axis, counts in COUNTS.items():
        yield Task(
            {"axis": axis, "work": "default method"}, partial(_grow, axis, counts[not quick])
        )
    used, unused = ("cores", "devices") if hardware["backend"] == "cpu" else ("devices", "cores")
    workers = hardware["workers"]
    counts = sorted({workers, *(2**power for power in range(workers.bit_length()))})
    for work in ["prior draws"] if quick else SHARED_WORK:
        for count in counts:
            labels = {"axis": used, "work": work, "count": count}
            yield Task(labels, partial(_share, used, count, work, workers))
    yield Task({"axis": unused}, partial(_skip, f"the work runs on {used} here"))


def _grow(axis, counts):
    for count in counts:
        yield {"count": count} | cold_and_warm(WORKLOADS[axis](count))[0]


def _skip(reason):
    yield {"skipped": reason}


def _share(axis, count, work, workers):
    """The same work on fewer workers. JAX has not started in this process, so it sees only them."""
    if axis == "devices":
        visible = os.environ.get("CUDA_VISIBLE_DEVICES", ",".join(map(str, range(workers))))
        os.environ["CUDA_VISIBLE_DEVICES"] = ",".join(visible.split(",")[:count])
    elif hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:count])
    if worker_count() == count:
        yield cold_and_warm(SHARED_WORK[work](workers))[0]
    else:
        yield {"skipped": f"this system's {axis} could not be limited"}


def summary(rows):
    for axis, own in grouped(having(rows, "seconds"), "axis").items():
        for work, series in grouped(own, "work").items():
            yield {
                "axis": axis,
                "work": work,
                "slope": slope(series, "count", "seconds"),
                "last_slope": slope(series[-2:], "count", "seconds"),
            }


def draw(rows):
    by_axis = grouped(having(rows, "seconds"), "axis")
    figure, axes = panels(len(by_axis), 3)
    for ax, (axis, own) in zip(axes, by_axis.items(), strict=True):
        for index, (work, series) in enumerate(grouped(own, "work").items()):
            power = slope(series, "count", "seconds")
            label = work if power is None else f"{work} (slope {power:.2f})"
            curve(ax, series, "count", "seconds", label=label, **style(index))
            if axis in COUNTS:
                curve(ax, series, "count", "cold_seconds", label="first call", **style(1, False))
            anchor, power = (series[-1], 1) if axis in COUNTS else (series[0], -1)
            counts = [row["count"] for row in series]
            ideal = [anchor["seconds"] * (count / anchor["count"]) ** power for count in counts]
            ax.plot(counts, ideal, ":", color="black", label=None if index else f"slope {power}")
        ax.set_xticks(counts, [f"{count:,}" for count in counts])
        ax.set_xticks([], minor=True)
        ax.set(xlabel=axis, ylabel="seconds")
        ax.legend(fontsize=8)
    return figure
