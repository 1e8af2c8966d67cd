"""The loop over the data's rows, a few at a time, so that what it makes stays in cache."""

import math
from collections.abc import Callable, Sequence

import jax.numpy as jnp
from jax import lax

from jaxbf.compiler.graph import (
    MOST_UNROLLED,
    Node,
    Shape,
    Value,
    ancestors,
    expand,
    fill,
    fold,
    in_precision,
    varies,
)
from jaxbf.numerics import special
from jaxbf.numerics.arrays import Array, stored


def _is_local(value: Value) -> bool:
    return varies(value) and value.by_row is not None


def sum_rows(elements: Value, fractions: Sequence[tuple[Value, Value]], shape: Shape) -> Node:
    """sum(elements) + sum(scale * sum(log1p(fraction))) for each (scale, fraction).

    Fractions lie in [0, 1], so a block's factors can be multiplied before taking one log.
    """
    rows = shape[0]
    steps = -(-rows // MOST_UNROLLED)
    block = -(-rows // steps)
    scales = [scale for scale, _ in fractions]
    roots = [expand(value, shape) for value in (elements, *(each for _, each in fractions))]
    local = ancestors(
        filter(_is_local, roots),
        lambda node: (
            v for v, cut in zip(node.inputs, node.by_row, strict=True) if cut * _is_local(v)
        ),
    )
    # What the loop reads: the inputs that it does not compute itself, some cut into rows.
    edges = [(root, True) for root in roots] + [(scale, False) for scale in scales]
    edges += [edge for node in local for edge in zip(node.inputs, node.by_row or (), strict=True)]
    outside = {id(value): value for value, cut in edges if not (cut and _is_local(value))}

    def apply(*arrays: Array) -> Array:
        whole = dict(zip(outside, map(stored, arrays), strict=True))
        dtype = next(a.dtype for a in (*arrays, elements) if jnp.issubdtype(a.dtype, jnp.floating))

        def sum_block(start: Array, repeated: Array | None) -> Array:
            known: dict[Node, Array] = {}

            def read(value: Value, cut: bool) -> Array:
                if cut and _is_local(value):
                    return known[value]
                array = whole[id(value)]
                if cut and steps > 1 and array.ndim > len(value.shape) and len(array) == rows:
                    return lax.dynamic_slice_in_dim(array, start, block)
                return array

            for node in local:
                array = node.apply(*map(read, node.inputs, node.by_row or ()))
                known[node] = in_precision(array, dtype)
            terms, *small = (fill(read(root, True), (block, *shape[1:])) for root in roots)
            if repeated is not None:
                repeated = repeated.reshape(block, *[1] * len(shape))
                terms, *small = (jnp.where(repeated, 0, each) for each in (terms, *small))
            terms, *small = map(stored, (terms, *small))
            result = fold(jnp.add, terms)
            for scale, fraction in zip(scales, small, strict=True):
                result += read(scale, False) * special.log(stored(fold(jnp.multiply, 1 + fraction)))
            return fold(jnp.add, result.reshape(-1, result.shape[-1]))

        lanes = max(array.shape[-1] for array in arrays)
        return _over_blocks(sum_block, rows, block, jnp.zeros(lanes, dtype))

    work = sum(max(node.size, node.work) for node in local) + math.prod(shape)
    return Node(
        "sum_rows",
        apply,
        tuple(outside.values()),
        (),
        elements.dtype,
        work=work,
        inner=frozenset(node.name for node in local),
    )


def _over_blocks(sum_block: Callable, rows: int, block: int, zero: Array) -> Array:
    """The last block steps back to fit, and is told which of its rows were already counted."""
    if rows == block:
        return sum_block(0, None)

    def step(index: Array, total: Array) -> Array:
        start = jnp.minimum(index * block, rows - block)
        repeated = start + jnp.arange(block) < index * block if rows % block else None
        return total + sum_block(start, repeated)

    return lax.fori_loop(0, -(-rows // block), step, zero)
