"""The error of the log Bayes factor for the forgetting curves, against evaluations and seconds."""

import math
from functools import cache, partial

import jaxbf
from benchmarks.cases.accuracy import forgetting_pair
from benchmarks.cases.truths import forgetting_log_bf
from benchmarks.harness.accuracy import Estimate, pooled_coverage, runs, summarise
from benchmarks.harness.figures import curve, panels, style
from benchmarks.harness.rows import grouped, having, slope
from benchmarks.harness.tasks import Task
from benchmarks.peers import samplers

# Each has its settings in rising cost. The quick form takes the first two or three.
METHODS = {
    "Auto": (jaxbf.Auto, [1e-2, 1e-4, 3e-5, 1e-5]),
    "Importance": (jaxbf.Importance, [2**8, 2**11, 2**14, 2**17, 2**20]),
    "MonteCarlo, Sobol'": (jaxbf.MonteCarlo, [2**14, 2**16, 2**18, 2**20, 2**22]),
    "MonteCarlo, random": (
        partial(jaxbf.MonteCarlo, sequence="random"),
        [2**14, 2**16, 2**18, 2**20, 2**22],
    ),
    "Grid": (jaxbf.Grid, [40, 80, 150, 300]),
    "SMC": (jaxbf.SMC, [512, 2048, 8192, 32768]),
    "Bridge": (jaxbf.Bridge, [2**10, 2**13, 2**16, 2**19]),
    "Laplace": (lambda _: jaxbf.Laplace(), [None]),
}
PEERS = {
    "NUTS and bridge": (samplers.nuts_and_bridge, [500, 4000, 32000], None),
    "BlackJAX SMC": (
        partial(samplers.blackjax_smc, moves="independent"),
        [1000, 8000, 64000],
        "blackjax",
    ),
    "nautilus": (samplers.nautilus_sampler, [1000, 10_000, 100_000], "nautilus"),
}
DETERMINISTIC = ["Grid", "Laplace"]


def tasks(quick, hardware):
    # The fewest keys, the most, and the seconds in which to go from one to the other.
    effort = (4, 30, 0.3) if quick else (8, 200, 1.5)
    for tool, (_, settings) in METHODS.items():
        keys = (3, 3, 0) if tool in DETERMINISTIC else effort
        measure = partial(_ladder, _ours, tool, settings[: 3 if quick else None], keys)
        yield Task({"tool": tool}, measure)
    for tool, (_, settings, needs) in PEERS.items():
        keys, count = (effort, 2) if quick else (effort, None)
        if tool == "nautilus":
            keys, count = ((2, 2, 0), 1) if quick else ((4, 4, 0), None)
        yield Task({"tool": tool}, partial(_ladder, _peer, tool, settings[:count], keys), needs)


def _ladder(build, tool, settings, keys):
    truth = forgetting_log_bf()
    for setting in settings:
        yield {"setting": setting} | summarise(list(runs(build(tool, setting), truth, *keys)))


@cache
def _models():
    pair = forgetting_pair()
    return *(jaxbf.Model(prior, log_likelihood=terms) for prior, terms, _ in pair), pair[0][2]


def _ours(tool, setting):
    method = METHODS[tool][0](setting)

    def estimate(key):
        found = jaxbf.bayes_factor(*_models(), method=method, key=key)
        spent = sum(each.n_evaluations for each in found.evidences)
        return Estimate(found.log_bf, spent, found.standard_error, found.reliable)

    estimate(0)
    return estimate


def _peer(tool, setting):
    first, second = (PEERS[tool][0](problem, setting) for problem in forgetting_pair())

    def estimate(key):
        top, bottom = first(2 * key), second(2 * key + 1)
        error = math.hypot(top.standard_error, bottom.standard_error)
        value = float(top.value) - float(bottom.value)
        return Estimate(value, int(top.evaluations) + int(bottom.evaluations), error)

    return estimate


def summary(rows):
    for tool, own in grouped(having(rows, "rmse"), "tool").items():
        slopes = {f"slope_in_{x}": slope(own, x, "rmse") for x in ("evaluations", "seconds")}
        # Every key repeats a deterministic method's one answer.
        distinct = [row | {"keys": 1} for row in own] if tool in DETERMINISTIC else own
        yield {"tool": tool} | slopes | pooled_coverage(distinct)


def draw(rows):
    figure, (*error_axes, coverage_ax) = panels(3, 3, (5.4, 5.6))
    tools = grouped(having(rows, "rmse"), "tool")
    for ax, x in zip(error_axes, ("evaluations", "seconds"), strict=True):
        for index, (tool, own) in enumerate(tools.items()):
            power = slope(own, x, "rmse")
            label = tool if power is None else f"{tool} ({power:.2f})"
            curve(ax, own, x, "rmse", label=label, **style(index, tool in METHODS))
        name = "likelihood evaluations" if x == "evaluations" else "seconds, warm"
        ax.set(xlabel=name, ylabel="RMSE of the log Bayes factor")
        place = {"loc": "upper center", "bbox_to_anchor": (0.5, -0.14)}
        ax.legend(title="Method (fitted slope)", fontsize=8, ncols=2, **place)
    covered = having(summary(rows), "coverage")
    names = [f"{row['tool']}\n{row['reliable_runs']} runs" for row in covered]
    bars = coverage_ax.barh(names, [100 * row["coverage"] for row in covered], color="0.75")
    coverage_ax.bar_label(bars, fmt="%.0f%%", label_type="center")
    coverage_ax.axvline(95, color="black", linestyle=":")
    coverage_ax.set(xlabel="% of reliable runs within two errors (dotted: 95)", xlim=(0, 102))
    coverage_ax.tick_params("y", labelsize=8)
    coverage_ax.invert_yaxis()
    return figure
