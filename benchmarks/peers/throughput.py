"""What a careful user would write for prior Monte Carlo or a grid, using every core.

Each builder returns a function of no arguments that gives the log of the mean likelihood. It takes
the number of points, and the cells per axis of a grid, which is 0 for random draws.
"""

import math
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import jax
import jax.numpy as jnp
import numpy as np
from scipy.special import logsumexp

from jaxbf.runtime.devices import worker_count


def _cell(index, cells):
    return (index // cells + 0.5) * (1.5 / cells), (index % cells + 0.5) * (1.5 / cells)


def plain_jax(case, count, cells, dtype="float64"):
    term, data = case.term(jnp), [jnp.asarray(case.data[name], dtype) for name in "xy"]

    @jax.jit
    def estimate(key, x, y):
        if cells:
            a, b = (each.astype(dtype) for each in _cell(jnp.arange(count), cells))
        else:
            a, b = 1.5 * jax.random.uniform(key, (2, count), dtype)
        values = jax.vmap(lambda a, b: term(a, b, x, y).sum())(a, b)
        return jax.nn.logsumexp(values) - math.log(count)

    return lambda: float(estimate(jax.random.key(0), *data))


def chunked_numpy(case, count, cells, dtype="float64"):
    term, workers = case.term(np), worker_count()
    x, y = (case.data[name][:, None].astype(dtype) for name in "xy")
    chunk = max(64, 2**15 // case.rows)

    def share(worker):
        generator, sums = np.random.default_rng(worker), []
        for start in range(worker * chunk, count, workers * chunk):
            index = np.arange(start, min(start + chunk, count))
            if cells:
                a, b = (each.astype(dtype, copy=False) for each in _cell(index, cells))
            else:
                a, b = 1.5 * generator.random((2, len(index)), dtype)
            values = term(a, b, x, y).sum(0)
            peak = values.max()
            sums.append(peak + np.log(np.exp(values - peak).sum()))
        return logsumexp(sums or -np.inf)

    def estimate():
        with ThreadPoolExecutor(workers) as pool:
            return logsumexp(list(pool.map(share, range(workers)))) - math.log(count)

    return estimate


@cache
def _numba_kernel(case, grid):
    import numba

    term, cell, tasks = numba.njit(case.term(np), fastmath=True), numba.njit(_cell), 64

    @numba.njit(parallel=True, fastmath=True)
    def shares(x, y, count, cells):
        sums = np.empty(tasks)
        for task in numba.prange(tasks):
            peak, total = -1e300, 0.0
            for index in range(count * task // tasks, count * (task + 1) // tasks):
                if grid:
                    a, b = cell(index, max(cells, 1))
                else:
                    a, b = 1.5 * np.random.random(), 1.5 * np.random.random()
                value = 0.0
                for row in range(len(x)):
                    value += term(a, b, x[row], y[row])
                if value > peak:
                    peak, total = value, total * np.exp(peak - value) + 1
                else:
                    total += np.exp(value - peak)
            sums[task] = peak + np.log(total)
        return sums

    return shares


def parallel_numba(case, count, cells, dtype="float64"):
    if dtype != "float64":
        raise ValueError("Numba would promote these expressions to float64.")
    shares, x, y = _numba_kernel(case, cells > 0), case.data["x"], case.data["y"]
    return lambda: logsumexp(shares(x, y, count, cells)) - math.log(count)


BASELINES = {"jit(vmap)": plain_jax, "NumPy": chunked_numpy, "Numba": parallel_numba}
