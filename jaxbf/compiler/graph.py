"""The graph of everything that varies from draw to draw.

A value is a `Node`, or a plain array if it depends on the data alone. A scalar may stand for an
array of any shape that is filled with it. When evaluated, every value gains a last axis of lanes,
one per draw, and any axis may have length 1 in place of its full length.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import reduce
from itertools import count
from typing import Any, TypeAlias

import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxbf.numerics.arrays import Array

Shape: TypeAlias = tuple[int, ...]
Value: TypeAlias = Any

MAX_UNROLLED = 16


@dataclass(eq=False)
class Node:
    """One operation on values."""

    name: str
    apply: Callable[..., Array]
    """Computes the node from its inputs, all with lanes."""
    inputs: tuple[Value, ...]
    shape: Shape
    dtype: Any
    by_row: tuple[bool, ...] | None = None
    """If each row needs only the same row of some inputs and the whole of the others: which."""
    work: int = 0
    """Rough arithmetic operations per draw, where that is more than one per element."""
    inner: frozenset[str] = frozenset()
    """The names of the operations inside it."""
    equals: tuple[str, Value] | None = None
    """The simpler function of one value that it was expanded from, such as a softplus or a sum."""
    order: int = field(default_factory=count().__next__)

    @property
    def size(self) -> int:
        return math.prod(self.shape)


def varies(value: Value) -> bool:
    """Whether a value depends on the draw."""
    return isinstance(value, Node)


def is_op(value: Value, *names: str) -> bool:
    """Whether a value is a node with one of these names."""
    return varies(value) and value.name in names


def is_number(value: Value, number: float) -> bool:
    """Whether a value is this scalar, whatever the data."""
    return isinstance(value, np.ndarray | np.generic) and not value.shape and bool(value == number)


def is_float(dtype: Any) -> bool:
    return jnp.issubdtype(dtype, jnp.floating)


def broadcast(array: Array, shape: Shape) -> Array:
    """`jnp.broadcast_to`, which is several times cheaper to trace."""
    if array.shape == shape:
        return array
    return lax.broadcast_in_dim(array, shape, range(len(shape) - array.ndim, len(shape)))


def pointwise(name: str, function: Callable, *inputs: Value, dtype: Any = None) -> Value:
    """Apply an element-by-element function. The dtype defaults to that of the last input."""

    def apply(*arrays: Array) -> Array:
        shape = np.broadcast_shapes(*(array.shape for array in arrays))
        return function(*(broadcast(array, shape) for array in arrays))

    if not any(map(varies, inputs)):
        return apply(*inputs)
    shape = np.broadcast_shapes(*(each.shape for each in inputs))
    by_row = tuple(len(each.shape) == len(shape) and each.shape[:1] == shape[:1] for each in inputs)
    return Node(name, apply, inputs, shape, dtype or inputs[-1].dtype, by_row)


def expand(value: Value, shape: Shape, axes: Sequence[int] | None = None) -> Value:
    """Broadcast a value, whose axes become `axes` of the result; by default the last ones."""
    if value.shape == shape:
        return value
    kept = tuple(range(len(shape) - len(value.shape), len(shape)) if axes is None else axes)
    if not varies(value):
        return lax.broadcast_in_dim(value, shape, kept)

    def apply(array: Array) -> Array:
        lengths = dict(zip(kept, np.shape(array)[-1 - len(kept) : -1], strict=True))
        return array.reshape(*(lengths.get(axis, 1) for axis in range(len(shape))), -1)

    by_row = kept[:1] == (0,) and value.shape[0] == shape[0]
    return Node("expand", apply, (value,), shape, value.dtype, (by_row,))


def fill(array: Array, shape: Shape) -> Array:
    """An evaluated value at its full shape."""
    return broadcast(array, (*shape, array.shape[-1]))


def fold(combine: Callable, array: Array, axis: int = 0) -> Array:
    """Reduce a non-empty axis, other than the lanes, by operations on whole lanes.

    XLA's CPU reductions do not vectorise across the lanes.
    """
    length = array.shape[axis]
    if length <= MAX_UNROLLED:
        return reduce(combine, (lax.index_in_dim(array, i, axis, False) for i in range(length)))
    step = -(-length // MAX_UNROLLED)
    whole = length // step * step
    blocks = (lax.slice_in_dim(array, i, i + step, axis=axis) for i in range(0, whole, step))
    rest = lax.slice_in_dim(array, whole, length, axis=axis)
    return fold(combine, lax.concatenate([reduce(combine, blocks), rest], axis), axis)


def product(matrix: Array, vector: Node) -> Node:
    """A constant matrix, or vector, times a varying vector."""
    (length,) = vector.shape

    def apply(rows: Array, lanes: Array) -> Array:
        lanes = fill(lanes, vector.shape)
        if length > MAX_UNROLLED:
            # Left to itself, a GPU would round float32 factors to ten bits.
            return jnp.matmul(rows[..., 0], lanes, precision="highest")
        return reduce(jnp.add, (rows[..., i, :] * lanes[i] for i in range(length)))

    shape, by_row = matrix.shape[:-1], (matrix.ndim > 1, False)
    work = matrix.size // 4
    return Node("product", apply, (matrix, vector), shape, vector.dtype, by_row, work)


def take(vector: Node, indices: Array) -> Node:
    """The elements of a varying vector at constant indices, which are clipped to its length."""

    def apply(lanes: Array, rows: Array) -> Array:
        return jnp.take(fill(lanes, vector.shape), rows[..., 0], axis=0, mode="clip")

    return Node("take", apply, (vector, indices), indices.shape, vector.dtype, (False, True))


def ancestors(values: Iterable[Value], inputs: Callable = lambda node: node.inputs) -> list[Node]:
    """The nodes that these values are made from, each after its inputs."""
    found: set[Node] = set()
    waiting = list(values)
    while waiting:
        if varies(node := waiting.pop()) and node not in found:
            found.add(node)
            waiting.extend(inputs(node))
    return sorted(found, key=lambda node: node.order)


def operations(values: Iterable[Value]) -> set[str]:
    """The names of all the operations behind these values."""
    return {name for node in ancestors(values) for name in (node.name, *node.inner)}


def in_precision(array: Any, dtype: Any) -> Any:
    """Floating arrays in the working precision; anything else as it is."""
    if isinstance(array, list) or array.dtype == dtype or not is_float(array.dtype):
        return array
    return array.astype(dtype)


def evaluate(outputs: Sequence[Value], known: dict[Node, Array], dtype: Any) -> list[Array]:
    """The outputs for a block of draws, from the lanes of the graph's arguments."""

    def read(value: Value) -> Array:
        return known[value] if varies(value) else in_precision(value[..., None], dtype)

    for node in ancestors(outputs):
        if node not in known:
            known[node] = in_precision(node.apply(*map(read, node.inputs)), dtype)
    return [read(output) for output in outputs]
