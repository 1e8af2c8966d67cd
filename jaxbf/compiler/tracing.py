"""Reads a function's jaxpr into a graph."""

import math
import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxbf.compiler import curvature, graph, identities, sums
from jaxbf.compiler.graph import Node, Value, expand, fill, is_float, is_number, varies
from jaxbf.internals import Equation, bind, callee, function_name, inner_equations, interpret
from jaxbf.numerics.arrays import Array, is_traced
from jaxbf.numerics.lapack import calls_lapack, unbatched

POINTWISE = frozenset(
    """abs acos acosh add and asin asinh atan atan2 atanh bessel_i0e bessel_i1e cbrt ceil clamp
    convert_element_type cos cosh digamma div eq erf erf_inv erfc exp exp2 expm1 floor ge gt
    integer_pow is_finite le lgamma log log1p logistic lt max min mul ne neg not or rem round rsqrt
    select_n sign sin sinh sqrt square sub tan tanh xor""".split()  # noqa: SIM905
)
_KEPT_WHOLE = frozenset({"remat2", "custom_vmap_call"})
"""Calls that are not rearranged. So `jax.checkpoint` keeps a function as it was written."""
_REDUCTIONS: dict[str, Callable] = {
    "reduce_sum": lax.add,
    "reduce_prod": lax.mul,
    "reduce_max": lax.max,
    "reduce_min": lax.min,
    "reduce_and": lax.bitwise_and,
    "reduce_or": lax.bitwise_or,
}
_MOVES = frozenset({"slice", "concatenate", "stack", "transpose", "rev"})
"""Primitives that only move elements, so they work in any precision."""
_TAKE = lax.GatherDimensionNumbers((), (0,), (0,))


class Vectorised:
    """A function of one draw, made to take and return arrays with draws on a last axis.

    Whatever does not depend on the arguments is computed here, once, so build this outside the
    loop that calls it. The precision of a call is that of its first argument.
    """

    def __init__(self, function: Callable, *examples: Any) -> None:
        traced, shapes = jax.make_jaxpr(function, return_shape=True)(*examples)
        self._structure: Any = jax.tree.structure(shapes)
        self._arguments = [
            Node("argument", np.asarray, (), a.shape, a.dtype) for a in traced.in_avals
        ]
        self._shapes = [aval.shape for aval in traced.out_avals]
        self._outputs: list[Value] = interpret(traced, self._arguments, _read)

    @property
    def constants(self) -> Any:
        """The outputs that are the same for all draws, with None in place of the others."""
        pairs = zip(self._outputs, self._shapes, strict=True)
        return self._structure.unflatten([None if varies(v) else expand(v, s) for v, s in pairs])

    @property
    def work(self) -> int:
        """Roughly the arithmetic operations for each draw."""
        return 1 + sum(max(node.size, node.work) for node in graph.ancestors(self._outputs))

    @property
    def width(self) -> int:
        """The most elements that one value holds for each draw."""
        return max([1, *(node.size for node in graph.ancestors(self._outputs))])

    def uses(self, operation: str) -> bool:
        """Whether an operation of this name is done for each draw."""
        return operation in graph.operations(self._outputs)

    @property
    def is_rugged(self) -> bool:
        """Whether it has a term that could give a mode a narrow basin."""
        return curvature.is_rugged(self._outputs)

    def is_concave(self) -> Array:
        """Whether every output is provably concave, for these data. It is plain False if no data
        could make it so."""
        return curvature.all_concave(self._outputs)

    def at_one(self, x: Array) -> Any:
        """The function at a single draw, like the one that was given."""
        return jax.tree.map(lambda leaf: leaf[..., 0], self(x[..., None]))

    def __call__(self, *arguments: Any) -> Any:
        arrays = jax.tree.leaves(arguments)
        dtype = next((a.dtype for a in arrays if is_float(a.dtype)), jnp.result_type(float))
        known = dict(zip(self._arguments, arrays, strict=True))
        pairs = zip(graph.evaluate(self._outputs, known, dtype), self._shapes, strict=True)
        lanes = arrays[0].shape[-1]
        return self._structure.unflatten([graph.broadcast(a, (*s, lanes)) for a, s in pairs])


def _read(equation: Equation, inputs: list[Value]) -> list[Value]:
    pairs = zip(_translate(equation, inputs), equation.outvars, strict=True)
    return [expand(value, out.aval.shape) if value.shape else value for value, out in pairs]


def _translate(equation: Equation, inputs: list[Value]) -> list[Value]:
    if equation.primitive.name not in _KEPT_WHOLE and (called := callee(equation)) is not None:
        if function_name(called) == "logaddexp" and is_number(inputs[-1], 0):
            return [identities.softplus(inputs[0])]
        return interpret(called, inputs, _read)
    if not equation.outvars:
        return []  # Such as jax.debug.print, which would print for millions of draws.
    if (value := _simple(equation, inputs)) is not None:
        return [value]
    pairs = zip(inputs, equation.invars, strict=True)
    inputs = [expand(value, atom.aval.shape) for value, atom in pairs]
    if not any(map(varies, inputs)):
        return unbatched(partial(bind, equation), calls_lapack(equation) and is_traced(inputs))(
            *inputs
        )
    value = _with_lanes(equation, inputs)
    return _opaque(equation, inputs) if value is None else [value]


def _simple(equation: Any, inputs: list[Value]) -> Value | None:
    """Operations that can leave a scalar standing for an array."""
    name, params = equation.primitive.name, equation.params
    if not inputs:
        return None
    first, result = inputs[0], equation.outvars[0].aval
    if name in ("copy", "stop_gradient"):
        return first
    if name == "convert_element_type" and not varies(first) and isinstance(first, np.ndarray):
        return first.astype(result.dtype)
    if name == "convert_element_type" and first.dtype == result.dtype:
        return first
    if name in ("reshape", "squeeze") and not first.shape:
        return first
    if name == "broadcast_in_dim":
        return expand(first, result.shape, params["broadcast_dimensions"]) if first.shape else first
    if name == "select_n" and first.dtype == bool and len(inputs) == 3:
        return identities.where(first, inputs[2], inputs[1])
    if name == "or" and first.dtype == bool and any(is_number(each, False) for each in inputs):
        return inputs[1] if is_number(first, False) else first
    if name == "mul" and not any(map(varies, inputs)) and any(is_number(v, 0) for v in inputs):
        return np.zeros((), result.dtype)  # A coefficient fixed at zero takes its covariate along.
    if varies(first) or varies(inputs[-1]):
        if is_float(first.dtype) and name in identities.FLOAT_RULES:
            return identities.FLOAT_RULES[name](*inputs)
        if name == "integer_pow" and params["y"] == 2:
            return identities.square(first)
        if name == "reduce_sum" and is_float(first.dtype) and params["axes"] and not result.shape:
            return sums.total(first, equation.invars[0].aval.shape)
    if name in POINTWISE:
        function = lambda *arrays: bind(equation, *arrays)[0]  # noqa: E731
        return graph.pointwise(f"lax.{name}", function, *inputs, dtype=result.dtype)
    return None


def _with_lanes(equation: Any, inputs: list[Value]) -> Value | None:
    """Common array operations, which `vmap` would do with the lanes in the wrong place."""
    name, params, result = equation.primitive.name, equation.params, equation.outvars[0].aval
    first = inputs[0]
    if name in ("reshape", "squeeze") and (name == "squeeze" or params["dimensions"] is None):
        return _reshaped(first, result.shape)
    if name in _REDUCTIONS and first.size:
        axes = sorted(params["axes"], reverse=True)

        def reduce(array: Array) -> Array:
            rows = first.shape[:1] if 0 in axes or array.ndim == 1 else array.shape[:1]
            array = fill(array, (*rows, *first.shape[1:]))
            for axis in axes:
                array = graph.fold(_REDUCTIONS[name], array, axis)
            return array

        by_row = None if 0 in axes else (True,)
        return Node(name, reduce, (first,), result.shape, result.dtype, by_row, first.size)
    if name == "dot_general" and is_float(result.dtype):
        return _dot(inputs, params["dimension_numbers"], result)
    if name == "gather" and params["dimension_numbers"] == _TAKE and not varies(inputs[1]):
        fills = params["mode"] == lax.GatherScatterMode.FILL_OR_DROP
        if len(first.shape) == 1 and result.shape and not fills:
            return graph.take(first, inputs[1][..., 0])
    return None


def _reshaped(value: Node, shape: graph.Shape) -> Value:
    if value.name == "reshape":
        return _reshaped(value.inputs[0], shape)

    def reshape(array: Array) -> Array:
        return fill(array, value.shape).reshape(*shape, array.shape[-1])

    return value if value.shape == shape else Node("reshape", reshape, (value,), shape, value.dtype)


def _dot(inputs: list[Value], dimensions: Any, result: Any) -> Value | None:
    (contracted, batched), dtype = dimensions, result.dtype
    if batched[0] or len(contracted[0]) != 1 or 0 in inputs[0].shape:
        return None
    if all(len(each.shape) == 1 and each.dtype == dtype for each in inputs):
        return sums.total(identities.mul(*inputs), inputs[0].shape)
    for side in (0, 1):
        matrix, vector = inputs[side], inputs[1 - side]
        # PyTensor writes a vector as a matrix of one column.
        length = matrix.shape[contracted[side][0]]
        if not varies(matrix) and vector.size == length and vector.dtype == dtype:
            rows = jnp.moveaxis(matrix, contracted[side][0], -1).astype(dtype)
            product = graph.product(rows, _reshaped(vector, (length,)))
            return _reshaped(product, result.shape)
    return None


def _opaque(equation: Any, inputs: list[Value]) -> list[Value]:
    """Anything else goes through `vmap`, in the precision that it was traced in."""
    name, lapack = equation.primitive.name, calls_lapack(equation)
    varying = [value for value in inputs if varies(value)]

    def one_draw(*arrays: Array) -> list[Array]:
        given = iter(arrays)
        arguments = [next(given) if varies(value) else value for value in inputs]
        dtypes = [arrays[0].dtype if name in _MOVES else value.dtype for value in inputs]
        return bind(equation, *map(graph.in_precision, arguments, dtypes))

    def apply(*arrays: Array) -> list[Array]:
        lanes = max(array.shape[-1] for array in arrays)
        full = [graph.broadcast(a, (*v.shape, lanes)) for a, v in zip(arrays, varying, strict=True)]
        return jax.vmap(unbatched(one_draw, lapack), -1, -1)(*full)

    results = [variable.aval for variable in equation.outvars]
    work, width = _cost(equation)
    shared = Node(
        name, apply, tuple(varying), (width,), None, work=work, inner=frozenset(["lapack"] * lapack)
    )
    pick = partial(Node, "output", inputs=(shared,))
    return [
        pick(apply=operator.itemgetter(index), shape=result.shape, dtype=result.dtype)
        for index, result in enumerate(results)
    ]


def _cost(equation: Any) -> tuple[int, int]:
    """An equation's operations, and its largest array, with all that it calls."""
    sizes = [math.prod(getattr(variable.aval, "shape", ())) for variable in equation.outvars]
    inner = list(map(_cost, inner_equations(equation)))
    repeats = equation.params.get("length", 20 if equation.primitive.name == "while" else 1)
    work = sum(sizes) + repeats * sum(work for work, _ in inner)
    return work, max([1, *sizes, *(width for _, width in inner)])


def plain_cost(function: Callable, *examples: Any) -> int:
    """Roughly the arithmetic operations in a function as it was written."""
    return sum(_cost(equation)[0] for equation in jax.make_jaxpr(function)(*examples).eqns)
