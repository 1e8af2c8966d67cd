"""Every public call, cold and warm; very large calls; and long Python loops."""

import gc
from functools import partial

import numpy as np

from benchmarks.cases.public_calls import CALLS, NEEDS, PICTURES, SIZES, Inputs
from benchmarks.cases.regressions import robust
from benchmarks.cases.workloads import LOOPS, WORKLOADS
from benchmarks.harness import timing
from benchmarks.harness.figures import panels, style
from benchmarks.harness.rows import grouped, having
from benchmarks.harness.tasks import Task

EXTREMES = {"rows": 10**6, "parameters": 300, "models": 50}
# Each of these mostly repeats another call's compilation, which the quick form has no time for.
FULL_ONLY = {
    *PICTURES,
    "evidence(Bridge)",
    "evidence(batch=)",
    "compare",
    "criteria",
    "dic",
    "maximum_posterior",
    "posterior_likelihood_ratio",
    "calibration",
    "Study.to_pandas",
}
# For the quick form and for the full one.
LOOP_LENGTHS = {
    "new data": (200, 1000),
    "model rebuilt": (4, 12),
    "model rebuilt with a new prior": (0, 12),
    "new number of rows": (0, 12),
    "t test": (1000, 10_000),
}


def tasks(quick, hardware):
    for name in CALLS:
        if quick and name in FULL_ONLY:
            continue
        for size in ["small"] if quick or name in PICTURES else SIZES:
            yield Task({"call": name, "size": size}, partial(call, name, size), NEEDS.get(name))
    for axis, count in () if quick else EXTREMES.items():
        labels = {"call": f"{count:,} {axis}", "size": "extreme"}
        yield Task(labels, partial(workload, axis, count))
    for name, lengths in LOOP_LENGTHS.items():
        labels = {"call": f"loop: {name}", "size": "loop"}
        if length := lengths[not quick]:
            yield Task(labels, partial(loop, name, length))


def call(name, size):
    yield timing.cold_and_warm(CALLS[name](Inputs(**SIZES[size])))[0]


def workload(axis, count):
    yield timing.cold_and_warm(WORKLOADS[axis](count))[0]


def loop(name, length):
    """Growth is counted over the second half of the loop, once caches have had time to fill."""
    body = partial(LOOPS[name], robust())

    def run(indices):
        seconds = [timing.timed(body, index)[0] for index in indices]
        gc.collect()
        memory = timing.peak_megabytes()["peak_megabytes"]
        return seconds, np.array([timing.compilations(), timing.live_programs(), memory])

    timing.compilations()
    (first, *early), halfway = run(range(length // 2))
    late, end = run(range(length // 2, length))
    growth = map(float, (end - halfway) / len(late))
    fields = "compilations_per_call", "programs_kept_per_call", "megabytes_kept_per_call"
    row = {"calls": length, "cold_seconds": first, "seconds": float(np.mean(early + late))}
    yield row | dict(zip(fields, growth, strict=True)) | timing.peak_megabytes()


def summary(rows):
    """The slowest calls, warm and cold."""
    for field in ("seconds", "cold_seconds"):
        for row in sorted(having(rows, field), key=lambda row: -row[field])[:8]:
            yield {name: row[name] for name in ("call", "size", field)}


def draw(rows):
    rows = having(rows, "seconds")
    names = list(grouped(rows, "call"))
    figure, (warm, cold) = panels(2, 2, (5.5, 1.6 + 0.19 * len(names)))
    for ax, field, title in (warm, "seconds", "Warm"), (cold, "cold_seconds", "First call"):
        for index, (size, own) in enumerate(grouped(rows, "size").items()):
            places = [names.index(row["call"]) for row in own]
            looks = style(index, ours=size != "small") | {"linestyle": "none"}
            ax.semilogx([row[field] for row in own], places, label=size, **looks)
        ax.set_yticks(range(len(names)), names if ax is warm else [], fontsize=8)
        ax.set(title=title, xlabel="seconds a call", ylim=(len(names), -1))
        ax.grid(alpha=0.3)
    figure.legend(*warm.get_legend_handles_labels(), loc="outside lower center", ncols=4)
    return figure
