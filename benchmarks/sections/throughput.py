"""Draws, cells and Bayes factors per second, beside the baselines and the machine's limit."""

import math
from functools import cache, partial
from itertools import product

import jax
import numpy as np

import jaxbf
from benchmarks.cases.studies import batch_of, logistic_data, yardstick
from benchmarks.cases.throughput import FORGETTING, prior
from benchmarks.harness.figures import curve, panels, style
from benchmarks.harness.rows import grouped, having
from benchmarks.harness.tasks import Task
from benchmarks.harness.timing import cold_and_warm
from benchmarks.peers import limit, samplers, studies, throughput
from jaxbf.api.posteriors import MAX_DRAWS

DTYPES = ["float64", "float32"]
LIMIT = "machine limit"
OURS = ["jaxbf", "jaxbf Importance"]
STUDY_DRAWS = 256
CHECKED_SETS = 32
# The exponentials and logarithms that one of each needs. A point takes an exp and two logs for
# each of six rows, and an exp for its weight. A data set takes an exp a row for each draw.
ARITHMETIC = {
    "prior draws": (7, 12),
    "grid cells": (7, 12),
    "posterior draws": (7, 12),
    "Bayes factors": (50 * STUDY_DRAWS, 0),
}


def tasks(quick, hardware):
    # A series grows tenfold until a call would take longer than this.
    seconds = 0.7 if quick else 15

    def series(quantity, tool, dtype, build, least=10**3, most=10**9, needs=None, seconds=seconds):
        labels = {"quantity": quantity, "tool": tool, "dtype": dtype}
        return Task(labels, partial(_series, partial(build, dtype), least, most, seconds), needs)

    # The rivals, and whatever must hold all its points in memory, stop sooner.
    brief = partial(series, seconds=0.7 if quick else 3)
    most_in_memory = 10**7 if hardware["backend"] == "cpu" else 10**8
    for dtype in DTYPES:
        yield Task({"tool": LIMIT, "dtype": dtype}, partial(_limits, dtype))
        for quantity, grid in ("prior draws", False), ("grid cells", True):
            yield series(quantity, "jaxbf", dtype, partial(_points, grid))
            for tool in throughput.BASELINES:
                if tool == "Numba" and dtype == "float32":
                    continue
                most = most_in_memory if tool == "jit(vmap)" else 10**9
                needs = "numba" if tool == "Numba" else None
                yield brief(
                    quantity, tool, dtype, partial(_baseline, tool, grid), most=most, needs=needs
                )
        if dtype == "float32" or not quick:
            build = partial(_posterior, "Importance")
            yield brief("posterior draws", "jaxbf Importance", dtype, build, most=MAX_DRAWS)
            build = partial(_factors, "Importance")
            yield brief("Bayes factors", "jaxbf Importance", dtype, build, most=10**7)
    yield brief("posterior draws", "jaxbf", "float64", partial(_posterior, "Auto"), most=MAX_DRAWS)
    yield brief("posterior draws", "NUTS", "float64", _nuts, most=10**4 if quick else 10**6)
    yield series("Bayes factors", "jaxbf", "float64", partial(_factors, "Auto"), most=10**7)
    sets = 8 * hardware["workers"] if hardware["backend"] == "cpu" else 1024
    for tool in ["NUTS+bridge"] if quick else studies.BASELINES:
        needs = None if tool == "prior MC" else "blackjax"
        yield brief(
            "Bayes factors", tool, "float64", partial(_rival_factors, tool), sets, 10 * sets, needs
        )


def _series(build, least, most, seconds):
    """`build(count)` gives the call, the count that it really does, and a check of its outcome."""
    count = least
    while count <= most:
        call, done, check = build(count)
        row, outcome = cold_and_warm(call, warmed=count > least)
        row["compile_seconds"] = max(0.0, row.pop("cold_seconds") - row["seconds"])
        yield {"count": done, "per_second": done / row["seconds"]} | row | check(outcome)
        if 10 * row["seconds"] > seconds:
            return
        count *= 10


def _no_check(_):
    return {}


def _points(grid, dtype, count):
    cells = round(count**0.5)
    method = jaxbf.Grid(cells, dtype=dtype) if grid else jaxbf.MonteCarlo(count, dtype=dtype)
    call = partial(jaxbf.evidence, FORGETTING.model("likelihood"), FORGETTING.data, method=method)
    return call, cells**2 if grid else count, _no_check


def _baseline(tool, grid, dtype, count):
    cells = round(count**0.5) if grid else 0
    count = cells**2 or count
    return throughput.BASELINES[tool](FORGETTING, count, cells, dtype), count, _no_check


def _posterior(method, dtype, count):
    method = jaxbf.Auto() if method == "Auto" else jaxbf.Importance(2 * count, dtype)
    model = FORGETTING.model("likelihood")
    call = partial(jaxbf.posterior, model, FORGETTING.data, draws=count, method=method)
    return call, count, _no_check


def _nuts(_dtype, count):
    """One chain, whose draws all count although they are correlated."""
    problem = prior(), FORGETTING.model("by_hand").log_likelihood, FORGETTING.data
    log_prior, likelihood, _, zero = samplers.unconstrained(*problem)
    chain = partial(samplers.nuts_chain, lambda x: log_prior(x) + likelihood(x), zero, count)
    return partial(jax.jit(chain), jax.random.key(0)), count, _no_check


def _study_error(data, log_bf):
    checked = min(CHECKED_SETS, len(log_bf))
    truth = _quadrature()({name: value[:checked] for name, value in data.items()})
    return {"rmse": math.sqrt(np.mean((log_bf[:checked] - truth) ** 2))}


@cache
def _quadrature():
    return studies.log_factors(studies.quadrature)


def _factors(method, dtype, count):
    method = jaxbf.Auto() if method == "Auto" else jaxbf.Importance(STUDY_DRAWS, dtype)
    data = batch_of(logistic_data, count)
    call = partial(jaxbf.bayes_factor, *yardstick(), data, batch=["x", "y"], method=method)
    return call, count, lambda found: _study_error(data, found.log_bf)


def _rival_factors(tool, _dtype, count):
    data = batch_of(logistic_data, count)
    return partial(_rival(tool), data), count, partial(_study_error, data)


@cache
def _rival(tool):
    return studies.log_factors(studies.BASELINES[tool])


def _limits(dtype):
    exp_rate, log_rate = limit.rates(dtype)
    for quantity, (exps, logs) in ARITHMETIC.items():
        yield {"quantity": quantity, "per_second": 1 / (exps / exp_rate + logs / log_rate)}


def summary(rows):
    """Each tool at its best size, and the compile time and memory of its whole series."""
    for quantity, own in grouped(having(rows, "per_second"), "quantity").items():
        for dtype in DTYPES:
            limits = having(own, tool=LIMIT, dtype=dtype)
            for tool, series in grouped(having(own, "count", dtype=dtype), "tool").items():
                best = max(row["per_second"] for row in series)
                yield {
                    "quantity": quantity,
                    "dtype": dtype,
                    "tool": tool,
                    "per_second": best,
                    "share_of_limit": best / limits[0]["per_second"] if limits else None,
                    "first_compile_seconds": series[0]["compile_seconds"],
                    "largest_count": series[-1]["count"],
                    "peak_megabytes": series[-1]["peak_megabytes"],
                    "rmse": series[-1].get("rmse"),
                }


def draw(rows):
    """A column for each quantity: its rate in each precision, then compile time and memory."""
    series = having(rows, "count")
    quantities, tools = grouped(series, "quantity"), list(grouped(series, "tool"))
    memory = "peak_device_megabytes" if having(rows, "peak_device_megabytes") else "peak_megabytes"
    views = [
        ("float64", "per_second", "per second"),
        ("float32", "per_second", "per second"),
        ("float64", "compile_seconds", "extra seconds in the first call"),
        ("float64", memory, memory.replace("_", " ")),
    ]
    figure, axes = panels(len(views) * len(quantities), len(quantities), (4.2, 3.1))
    for ax, ((dtype, field, label), quantity) in zip(axes, product(views, quantities), strict=True):
        for tool, own in grouped(having(quantities[quantity], dtype=dtype), "tool").items():
            curve(ax, own, "count", field, label=tool, **style(tools.index(tool), tool in OURS))
        for row in having(rows, field, tool=LIMIT, dtype=dtype, quantity=quantity):
            ax.axhline(row[field], color="black", linestyle=":", label=LIMIT)
        if field != "per_second":
            ax.set_yscale("linear")
            ax.set_ylim(0, 1.1 * ax.get_ylim()[1])
        elif ax.lines:
            ax.autoscale()
            ax.legend(fontsize=7)
        ax.tick_params("x", which="minor", labelbottom=False)
        ax.set(title=f"{quantity}, {dtype}", xlabel=f"{quantity} in one call", ylabel=label)
    return figure
