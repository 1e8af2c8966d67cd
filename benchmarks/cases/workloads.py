"""Calls that grow along one axis. Each takes the count and returns the call to time."""

from functools import partial

import jaxbf
from benchmarks.cases.regressions import rival_models, robust, robust_data


def parameters(count):
    data = robust_data(1000, count - 2)
    return partial(jaxbf.evidence, robust(count - 2), data)


def rows(count):
    return partial(jaxbf.evidence, robust(), robust_data(count))


def data_sets(count):
    return partial(jaxbf.evidence, robust(), robust_data(30, sets=count), batch=["x", "y"])


def models(count):
    return partial(jaxbf.compare, *rival_models(count))


WORKLOADS = {"parameters": parameters, "rows": rows, "data sets": data_sets, "models": models}


def _new_data(model, index):
    data = robust_data(30)
    return jaxbf.evidence(model, data | {"y": data["y"] + index / 1000}, key=index)


LOOPS = {
    "new data": _new_data,
    "model rebuilt": lambda model, index: _new_data(robust(), index),
    "model rebuilt with a new prior": lambda model, index: _new_data(
        robust(scale=1 + index / 100), index
    ),
    "new number of rows": lambda model, index: jaxbf.evidence(model, robust_data(30 + index)),
    "t test": lambda model, index: jaxbf.default.ttest_from_stats(index / 500, 20 + index),
}
"""The bodies of Python loops, which take a model built once and the loop's index."""
