"""The fastest that this machine does exponentials and logarithms, which bounds a likelihood."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks.harness.timing import best_seconds
from jaxbf.numerics import special
from jaxbf.runtime.devices import on_cpu, worker_count
from jaxbf.runtime.programs import Program
from jaxbf.runtime.workers import map_tasks

TERMS = 6


def _repeat(function, x, rounds):
    """Independent terms keep the arithmetic units full, and the lanes never leave the cache."""

    def step(_, x):
        return 1 + sum(function(x * (1 + term / 8)) for term in range(TERMS)) / 256

    return jax.lax.fori_loop(0, rounds, step, x)[0]


def per_second(function, dtype):
    lanes, rounds = (2**11, 2000) if on_cpu() else (2**22, 200)
    program, workers = Program(partial(_repeat, function)), range(worker_count())

    def work(_):
        return float(program(jnp.linspace(1, 2, lanes, dtype=dtype), np.int32(rounds)))

    seconds = best_seconds(lambda: list(map_tasks(work, workers)))
    return len(workers) * lanes * rounds * TERMS / seconds


def rates(dtype):
    """Exponentials and logarithms a second, the latter by the faster of XLA's and jaxbf's."""
    logs = max(per_second(log, dtype) for log in (jnp.log, special.log))
    return per_second(jnp.exp, dtype), logs
