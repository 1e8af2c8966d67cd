"""Proves that a graph is concave, by the rules of disciplined convex programming.

See Grant, Boyd and Ye (2006). The rules are sufficient and not necessary. Signs of the data enter
the proof, so its verdict is for one data set; it is a Python bool wherever the data do not matter.
"""

from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from jaxbf.compiler.graph import Node, Value, ancestors, is_op, operations, varies
from jaxbf.numerics.arrays import Array

_KEEP_CURVATURE = frozenset(
    """add argument concatenate cumsum expand output reduce_sum reshape rev slice split stack sum
    take transpose unstack""".split()  # noqa: SIM905
)
_RISING_AND_CONVEX = frozenset({"exp", "softplus", "lax.max", "lax.expm1"})


_RUGGED = frozenset(
    """bump cond custom_vmap_call lapack lax.atan2 lax.ceil lax.cos lax.floor lax.rem lax.round
    lax.sin lax.tan pure_callback reduce_max reduce_min remat2 scan sort step while""".split()  # noqa: SIM905
)


class _Curvature(NamedTuple):
    """What holds for every element of a value. If both do, it is affine."""

    convex: Array
    concave: Array


def all_concave(outputs: Sequence[Value]) -> Array:
    known: dict[Node, _Curvature] = {}
    for node in ancestors(outputs, lambda node: _definition(node)[1]):
        name, inputs = _definition(node)
        known[node] = _curvature(name, inputs, [known[each] for each in inputs if varies(each)])
    return _all(*(known[each].concave for each in outputs if varies(each)))


def _definition(node: Node) -> tuple[str, tuple[Value, ...]]:
    return (node.equals[0], node.equals[1:]) if node.equals else (node.name, node.inputs)


def _curvature(name: str, inputs: tuple[Value, ...], varying: list[_Curvature]) -> _Curvature:
    convex, concave = (_all(*(each[side] for each in varying)) for side in (0, 1))
    affine = _all(convex, concave)
    if name in _KEEP_CURVATURE or (name == "where" and not varies(inputs[0])):
        return _Curvature(convex, concave)
    if name == "neg":
        return _Curvature(concave, convex)
    if name in _RISING_AND_CONVEX:
        return _Curvature(convex, False)
    if name in ("square", "abs"):
        return _Curvature(convex if is_op(inputs[0], "exp") else affine, False)
    if name in ("gather", "dynamic_slice") and len(varying) == 1:
        # Only their varying inputs are listed, and an index is never affine.
        return _Curvature(convex, concave)
    if name in ("mul", "product", "div") and len(varying) == 1:
        (factor,) = (each for each in inputs if not varies(each))
        if name != "div" or factor is inputs[1]:
            rising, falling = _signs(factor)
            return _Curvature(
                _any(affine, _all(convex, rising), _all(concave, falling)),
                _any(affine, _all(concave, rising), _all(convex, falling)),
            )
    return _Curvature(False, False)


def _signs(factor: Array) -> tuple[Array, Array]:
    """Whether no element is negative, and whether none is positive."""
    if isinstance(factor, np.ndarray | np.generic):
        return not np.less(factor, 0).any(), not np.greater(factor, 0).any()
    return ~jnp.any(factor < 0), ~jnp.any(factor > 0)


def _all(*flags: Array) -> Array:
    if any(each is False for each in flags):
        return False
    open_flags = [each for each in flags if each is not True]
    return reduce(jnp.logical_and, open_flags) if open_flags else True


def _any(*flags: Array) -> Array:
    if any(each is True for each in flags):
        return True
    open_flags = [each for each in flags if each is not False]
    return reduce(jnp.logical_or, open_flags) if open_flags else False


def is_rugged(outputs: Sequence[Value]) -> bool:
    """Whether the graph oscillates, mixes, steps, has a localised bump, or has an opaque part."""
    return bool(operations(outputs) & _RUGGED)
