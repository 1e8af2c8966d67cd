"""The loop over the data's rows, a few at a time, so that what it makes stays in cache."""

import math
from collections.abc import Iterator, Sequence

import jax
import jax.numpy as jnp
from jax import lax

from jaxbf.compiler.graph import (
    MAX_UNROLLED,
    Node,
    Shape,
    Value,
    ancestors,
    expand,
    fill,
    fold,
    in_precision,
    is_float,
    varies,
)
from jaxbf.numerics import special
from jaxbf.numerics.arrays import Array, barrier

_SLOW = frozenset({"exp", "logistic", "log", "log1p", "log1p_of_fraction", "lgamma"})


def sum_rows(elements: Value, fractions: Sequence[tuple[Value, Value]], shape: Shape) -> Node:
    """sum(elements) + sum(scale * sum(log1p(fraction))) for each (scale, fraction).

    Fractions lie in [0, 1], so a block's factors can be multiplied before taking one log.
    """
    loop = _Loop(elements, fractions, shape)
    work = sum(max(node.size, node.work) for node in loop.local) + math.prod(shape)
    inner = frozenset(name for node in loop.local for name in (node.name, *node.inner))
    inputs = tuple(loop.outside.values())
    return Node("sum_rows", loop.apply, inputs, (), elements.dtype, work=work, inner=inner)


def _edges(node: Node) -> Iterator[tuple[Value, bool]]:
    """Each input, and whether it is cut into rows."""
    return zip(node.inputs, node.by_row or (), strict=True)


def _is_local(value: Value, cut: bool) -> bool:
    """Whether the loop computes this value itself, a block at a time."""
    return cut and varies(value) and value.by_row is not None


class _Loop:
    def __init__(
        self, elements: Value, fractions: Sequence[tuple[Value, Value]], shape: Shape
    ) -> None:
        self.shape, self.rows = shape, shape[0]
        self.steps = -(-self.rows // MAX_UNROLLED)
        self.block = -(-self.rows // self.steps)
        self.scales = [scale for scale, _ in fractions]
        self.roots = [expand(value, shape) for value in (elements, *(f for _, f in fractions))]
        self.local = ancestors(
            (root for root in self.roots if _is_local(root, True)),
            lambda node: (value for value, cut in _edges(node) if _is_local(value, cut)),
        )
        self.staged = [node for node in self.local if node.name in _SLOW][:-1]
        edges = [(root, True) for root in self.roots] + [(scale, False) for scale in self.scales]
        edges += [edge for node in self.local for edge in _edges(node)]
        self.outside = {id(value): value for value, cut in edges if not _is_local(value, cut)}

    def apply(self, *arrays: Array) -> Array:
        whole = dict(zip(self.outside, map(barrier, arrays), strict=True))
        dtype = next(each.dtype for each in (*arrays, self.roots[0]) if is_float(each.dtype))
        lanes = max(array.shape[-1] for array in arrays)

        def step(index: Array, sums: list[Array]) -> list[Array]:
            terms, *small = self._block(whole, index, dtype)
            logs = sums[1]
            for scale, fraction in zip(self.scales, small, strict=True):
                factor = barrier(fold(jnp.multiply, 1 + barrier(fraction)))
                logs += whole[id(scale)] * special.log(factor)
            return [sums[0] + terms, logs]

        zeros: list[Array] = [
            jnp.zeros((*rows, *self.shape[1:], lanes), dtype) for rows in ([self.block], [])
        ]
        terms, logs = (
            step(0, zeros) if self.steps == 1 else lax.fori_loop(0, self.steps, step, zeros)
        )
        return fold(jnp.add, (fold(jnp.add, barrier(terms)) + logs).reshape(-1, lanes))

    def _block(
        self, whole: dict[int, Array], index: Array, dtype: jax.typing.DTypeLike
    ) -> list[Array]:
        """The roots' values. The last block steps back to fit, and zeroes the rows it repeats."""
        start = jnp.minimum(index * self.block, self.rows - self.block)
        known: dict[Node, Array] = {}

        def read(value: Value, cut: bool) -> Array:
            if _is_local(value, cut):
                return known[value]
            array = whole[id(value)]
            has_rows = array.ndim > len(value.shape) and len(array) == self.rows
            if cut and has_rows and self.steps > 1:
                return lax.dynamic_slice_in_dim(array, start, self.block)
            return array

        for node in self.local:
            known[node] = in_precision(node.apply(*(read(*edge) for edge in _edges(node))), dtype)
            # One kernel with a chain of these waits on each in turn; separate kernels stream.
            known[node] = barrier(known[node]) if node in self.staged else known[node]
        values = [fill(read(root, True), (self.block, *self.shape[1:])) for root in self.roots]
        if not self.rows % self.block:
            return values
        repeated = start + jnp.arange(self.block) < index * self.block
        return [jnp.where(repeated.reshape(-1, *[1] * len(self.shape)), 0, each) for each in values]
