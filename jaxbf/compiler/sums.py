"""Sums over the data's rows, with as little as possible left to do for each draw.

A sum is split into terms. A term that is linear in a few varying coefficients, or the square of
one, reduces to sufficient statistics of the data. The rest are added up in one loop over rows.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import reduce

import jax
import jax.numpy as jnp
import numpy as np

from jaxbf.compiler.graph import Node, Shape, Value, is_op, product, varies
from jaxbf.compiler.identities import add, div, mul, neg, number, square, where
from jaxbf.compiler.rows import sum_rows
from jaxbf.numerics.arrays import Array
from jaxbf.numerics.lapack import unbatched

MAX_PARTS = 200
"""Bounds each walk over the graph: a recurrence can share terms exponentially often."""
LARGEST_BASIS = 2**25


@dataclass(frozen=True)
class Term:
    """scale * sum(weight * value) over the elements that are kept."""

    value: Value
    scale: Value
    weight: Array | None = None
    keep: Array | None = None

    def times(self, factor: Value) -> "Term":
        """Multiplied by a scalar or by constants."""
        if not factor.shape:
            return replace(self, scale=mul(self.scale, factor))
        return replace(self, weight=factor if self.weight is None else self.weight * factor)

    def kept(self, array: Value) -> Value:
        return array if self.keep is None else where(self.keep, array, number(0, array))

    def weighted(self, array: Value) -> Value:
        return self.kept(array if self.weight is None else mul(self.weight, array))


def _is_factor(value: Value) -> bool:
    return not (varies(value) and value.shape)


def _parts(term: Term) -> list[Term] | None:
    """Terms that add up to this one, if its last operation is linear."""
    if _is_factor(term.value):
        return None
    name, inputs = term.value.name, term.value.inputs
    if name == "add":
        return [replace(term, value=each) for each in inputs]
    if name == "neg":
        return [replace(term, value=inputs[0], scale=neg(term.scale))]
    if name == "mul" and any(map(_is_factor, inputs)):
        factor, other = inputs if _is_factor(inputs[0]) else inputs[::-1]
        return [replace(term.times(factor), value=other)]
    if name == "div" and _is_factor(inputs[1]):
        return [replace(term.times(div(number(1, inputs[1]), inputs[1])), value=inputs[0])]
    if name == "where" and not varies(inputs[0]):
        keep = True if term.keep is None else term.keep
        sides = zip(inputs[1:], (inputs[0], ~inputs[0]), strict=True)
        return [replace(term, value=each, keep=keep & side) for each, side in sides]
    return None


def _terms(value: Value) -> Iterator[Term]:
    waiting, splits = [Term(value, number(1, value))], 0
    while waiting:
        term = waiting.pop()
        if splits < MAX_PARTS and (parts := _parts(term)):
            waiting += parts
            splits += 1
        else:
            yield term


def _as_linear(term: Term, shape: Shape) -> tuple[Array, Value] | None:
    """The term's elements as basis @ coefficients: one constant column for each coefficient."""
    value, size = term.value, math.prod(shape)
    if not varies(value):
        return jnp.broadcast_to(term.weighted(value), shape).reshape(size, 1), term.scale
    if not value.shape:
        column = jnp.broadcast_to(term.weighted(number(1, value)), shape)
        return column.reshape(size, 1), mul(term.scale, value)
    if not is_op(value, "product", "take"):
        return None
    table, vector = value.inputs if value.name == "product" else value.inputs[::-1]
    if vector.size >= size or vector.size * size > LARGEST_BASIS:
        return None
    if value.name == "take":
        table = jax.nn.one_hot(table.clip(0, vector.size - 1), vector.size, dtype=value.dtype)
    columns = jax.vmap(lambda column: jnp.broadcast_to(term.weighted(column), shape), -1, -1)(table)
    return columns.reshape(size, -1), mul(term.scale, vector)


def _times(matrix: Array, coefficients: Value) -> Value:
    return (
        product(matrix, coefficients) if coefficients.shape else mul(matrix[..., 0], coefficients)
    )


def _sum_of_squares(term: Term, shape: Shape) -> Value | None:
    """|X c|² as |R c|², where X = QR. Expanding the square would cancel catastrophically."""
    size = math.prod(shape)
    terms = list(_terms(term.value.inputs[0]))
    found = [_as_linear(part, shape) for part in terms]
    parts = [part for part in found if part is not None]
    widths = [columns.shape[1] for columns, _ in parts]
    if len(parts) < len(found) or sum(widths) + 1 >= size:
        return None
    # Looking up a row's group is cheaper than a dense factor over very many groups.
    if any(is_op(part.value, "take") for part in terms) and sum(widths) ** 2 > 16 * size:
        return None
    # Weights go in before the factorisation, whose rounding follows the largest rows.
    weight = jnp.broadcast_to(term.weighted(number(1, term.value)), shape).reshape(size, 1)
    root, basis = jnp.sqrt(jnp.abs(weight)), jnp.hstack([columns for columns, _ in parts])
    if term.keep is not None:
        basis = jnp.where(jnp.broadcast_to(term.keep, shape).reshape(size, 1), basis, 0)
    # Centring keeps a large common offset out of that rounding.
    centre = (root**2 * basis).sum(0) / jnp.where(root.any(), (root**2).sum(), 1)
    q, r = unbatched(lambda rows: tuple(jnp.linalg.qr(rows)))(
        jnp.hstack([root, root * (basis - centre)])
    )
    blocks = jnp.split(r[:, 1:] + r[:, :1] * centre, np.cumsum(widths)[:-1], axis=1)
    reduced = reduce(add, map(_times, blocks, (coefficients for _, coefficients in parts)))
    if not varies(reduced):
        return None
    if term.weight is None:
        squares = square(reduced)
    else:
        squares = mul(reduced, product(q.T @ (jnp.sign(weight) * q), reduced))
    return mul(term.scale, sum_rows(squares, [], squares.shape))


def _closed_form(term: Term, shape: Shape) -> Value | None:
    if is_op(term.value, "square") and term.value.shape:
        return _sum_of_squares(term, shape)
    if (linear := _as_linear(term, shape)) is None:
        return None
    columns, coefficients = linear
    totals = columns.sum(0)
    if is_op(term.value, "take"):
        # An element that no row looks up may be infinite or NaN, and must not count.
        coefficients = where(columns.any(0), coefficients, number(0, coefficients))
    result = _times(totals, coefficients)
    # With no element kept, the coefficient may be NaN or infinite and must not count.
    return result if term.keep is None else where(jnp.any(term.keep), result, number(0, result))


def total(value: Node, shape: Shape) -> Value:
    """The sum of all the elements of a real value of that shape."""
    closed = elements = number(0, value)
    fractions = []
    for term in _terms(value) if math.prod(shape) else ():
        if (known := _closed_form(term, shape)) is not None:
            closed = add(closed, known)
        elif is_op(term.value, "log1p_of_fraction") and term.weight is None:
            fractions.append((term.scale, term.kept(term.value.inputs[0])))
        else:
            elements = add(elements, term.kept(mul(term.scale, term.weighted(term.value))))
    if varies(elements) or fractions:
        closed = add(closed, sum_rows(elements, fractions, shape))
    if not varies(closed) or closed.order <= value.order:
        return closed
    return replace(closed, equals=("sum", value))
