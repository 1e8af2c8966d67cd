"""Runs a kernel over broadcast inputs, and gives each element its status.

However a call is shaped or vmapped, its inputs become one table with a column for each data set.
A kernel therefore always sees a flat block that fits the cache, and refines only that block when
one of its elements is hard.
"""

import math
from collections.abc import Callable
from functools import cache, partial, reduce
from itertools import accumulate
from operator import or_
from typing import Protocol, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxbf.model.sizes import require_feasible
from jaxbf.numerics.arrays import Array
from jaxbf.numerics.quadrature import TOLERANCE, Integral
from jaxbf.results.status import Status
from jaxbf.runtime.batches import chunk_size, map_batch
from jaxbf.runtime.devices import on_cpu, tracing
from jaxbf.runtime.programs import Program

Kernel: TypeAlias = Callable[..., Integral]
"""Takes values, then vectors, then settings. Data sets lie on the last axis of every array."""

_CPU_BLOCK = 512
_CPU_CHUNK, _ACCELERATOR_CHUNK = 2**15, 2**20
_LARGEST_ERROR = 0.01
"""Above this, two quadrature rules differ too much for their difference to measure the error."""


class Checks(Protocol):
    failures: list[Array]
    """For each check of the inputs, the data sets that fail it."""


def evaluate(
    kernel: Kernel,
    checks: Checks,
    *values: Array,
    vectors: tuple[Array, ...] = (),
    settings: tuple = (),
) -> tuple[Array, Array, Array]:
    """The log value, error and status of each data set.

    The values, and all but the last axis of each vector, broadcast to the batch's shape.
    """
    program = _program(kernel, len(values), tuple(each.shape[-1] for each in vectors), settings)
    if tracing():
        fields = _evaluate_traced(program, checks, values, vectors)
    elif vectors or checks.failures or any(each.ndim for each in values):
        fields = _evaluate_in_chunks(program, checks, values, vectors)
    else:
        value, error, status = np.asarray(program(np.array([False, *values])[:, None]))[:, 0]
        return value, error, np.int64(status)
    return fields[0], fields[1], fields[2].astype(int)


def _evaluate_traced(program: Program, checks: Checks, values: tuple, vectors: tuple) -> Array:
    shape, parts = _parts(checks, values, vectors)
    rows = [jnp.broadcast_to(part, shape + part.shape[-1:]) for part in parts]
    table = jnp.concatenate([row.reshape(-1, row.shape[-1]).T for row in rows], dtype=float)
    return program(table).reshape(3, *shape)


def _evaluate_in_chunks(program: Program, checks: Checks, values: tuple, vectors: tuple) -> list:
    shape, parts = _parts(checks, values, vectors)
    if not (length := math.prod(shape)):
        return [np.zeros(shape)] * 3
    rows = [np.broadcast_to(part, shape + part.shape[-1:]).reshape(length, -1) for part in parts]
    width = sum(row.shape[1] for row in rows)
    most = (_CPU_CHUNK if on_cpu() else _ACCELERATOR_CHUNK) // -(-width // 16)

    def run(chunk: list[np.ndarray]) -> tuple[np.ndarray, ...]:
        table = np.empty((width, len(chunk[0])))
        np.concatenate([row.T for row in chunk], out=table)
        return tuple(np.asarray(program(table)))

    return [field.reshape(shape)[()] for field in map_batch(run, rows, chunk_size(length, most))]


def _parts(checks: Checks, values: tuple, vectors: tuple) -> tuple[tuple[int, ...], list[Array]]:
    """The batch's shape, and the table's rows, starting with whether the data set is invalid."""
    shapes = [each.shape for each in (*checks.failures, *values)]
    shapes += [each.shape[:-1] for each in vectors]
    try:
        shape = np.broadcast_shapes(*shapes)
    except ValueError:
        raise ValueError(
            f"The arguments hold batches of shapes {sorted(set(shapes) - {()})}, which do not "
            "broadcast together. Give them one length, or add an axis to cross them."
        ) from None
    require_feasible(
        "The arguments, broadcast together,", shape, 1 + sum(v.shape[-1] for v in vectors)
    )
    invalid: Array = reduce(or_, checks.failures, np.False_)
    return shape, [*(each[..., None] for each in (invalid, *values)), *vectors]


@cache
def _program(kernel: Kernel, values: int, widths: tuple[int, ...], settings: tuple) -> Program:
    def run_block(block: Array) -> Integral:
        # Loops treat NaN as finished, so an impossible value costs no time.
        rows = jnp.where(block[0] != 0, jnp.nan, block[1:])
        scalars, *vectors = jnp.split(rows, list(accumulate((values, *widths)))[:-1])
        return kernel(*scalars, *vectors, *settings)

    @jax.custom_batching.custom_vmap
    def run(table: Array) -> Array:
        return _judge(_in_blocks(run_block, table), invalid=table[0] != 0)

    @run.def_vmap
    def fold_into_columns(size: int, _: list[bool], tables: Array) -> tuple[Array, bool]:
        width, length = tables.shape[1:]
        fields = run(tables.swapaxes(0, 1).reshape(width, size * length))
        return fields.reshape(3, size, length).swapaxes(0, 1), True

    return Program(run)


def _in_blocks(run_block: Callable[[Array], Integral], table: Array) -> Integral:
    width, length = table.shape
    empty = Integral.exactly(jnp.zeros(length))
    if length <= _CPU_BLOCK or not on_cpu():
        return run_block(table) if length else empty

    def fill(index: Array, whole: Integral) -> Integral:
        # A slice that would overrun is moved back, so the last block overlaps the one before.
        start = index * _CPU_BLOCK
        part = run_block(lax.dynamic_slice(table, (0, start), (width, _CPU_BLOCK)))
        return jax.tree.map(partial(lax.dynamic_update_slice, start_indices=[start]), whole, part)

    return lax.fori_loop(0, -(-length // _CPU_BLOCK), fill, empty)


def _judge(integral: Integral, invalid: Array) -> Array:
    value, error = (jnp.where(invalid, jnp.nan, field) for field in integral)
    status = jnp.where(error < _LARGEST_ERROR, float(Status.IMPRECISE), float(Status.UNRELIABLE))
    status = jnp.where(error <= TOLERANCE * jnp.maximum(abs(value), 1), float(Status.OK), status)
    status = jnp.where(jnp.isfinite(value), status, float(Status.UNRELIABLE))
    return jnp.stack([value, error, jnp.where(invalid, float(Status.INVALID_INPUT), status)])
