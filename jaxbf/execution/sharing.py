"""Programs that share their compiled code with any other that does the same arithmetic.

A model that is built again, perhaps around other arrays, has new Python functions, so JAX would
compile it anew. What the functions trace to is the same, and tracing is the small part of the cost.
"""

import threading
from collections.abc import Callable, Hashable
from functools import cached_property, lru_cache, partial
from typing import Any

import jax
import numpy as np
from jax.extend.core import ClosedJaxpr, Jaxpr, Literal

from jaxbf.execution.programs import Program, tracing
from jaxbf.numerics.arrays import in_64_bit_mode

MOST_SHARED = 128
"""How many compiled programs outlive their models."""

# Threads that trace at once only take turns, and leave the other cores with nothing to compile.
_one_at_a_time = threading.RLock()


class SharedProgram:
    """A `Program` whose arguments are all arrays. So are the arrays that it closes over."""

    def __init__(self, function: Callable, brief: bool = False) -> None:
        self._function, self._brief = function, brief
        self._nested = jax.jit(function)
        self._by_shapes: dict[Hashable, tuple[Program, list, Any]] = {}

    def __call__(self, *arguments: Any) -> Any:
        if tracing():
            return self._nested(*arguments)
        leaves, structure = jax.tree.flatten(arguments)
        shapes = structure, in_64_bit_mode(), *map(_shape_and_type, leaves)
        if shapes not in self._by_shapes:
            with _one_at_a_time:
                if shapes not in self._by_shapes:
                    self._by_shapes[shapes] = self._trace(arguments)
        program, constants, outputs = self._by_shapes[shapes]
        return outputs.unflatten(program(constants, *leaves))

    def _trace(self, arguments: tuple) -> tuple[Program, list, Any]:
        traced, outputs = jax.make_jaxpr(self._function, return_shape=True)(*arguments)
        constants = jax.device_put(list(traced.consts), may_alias=False)
        program = _compiled(_Arithmetic(traced.jaxpr), self._brief)
        return program, constants, jax.tree.structure(outputs)


def _shape_and_type(leaf: Any) -> Hashable:
    """Ten times quicker than `jax.typeof`."""
    return type(leaf) if isinstance(leaf, int | float) else (leaf.shape, leaf.dtype)


class _Arithmetic:
    """A jaxpr, equal to any that has the same operations. They are read only if it may be."""

    def __init__(self, jaxpr: Any) -> None:
        self.jaxpr = jaxpr

    def __hash__(self) -> int:
        return hash((len(self.jaxpr.eqns), *(each.aval for each in self.jaxpr.invars)))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Arithmetic) and self._operations == other._operations

    @cached_property
    def _operations(self) -> list:
        return _operations(self.jaxpr)


@lru_cache(MOST_SHARED)
def _compiled(arithmetic: _Arithmetic, brief: bool) -> Program:
    return Program(partial(jax.core.eval_jaxpr, arithmetic.jaxpr), brief=brief)


def _operations(jaxpr: Any) -> list:
    """All that decides the results, with each variable as the number of its definition."""
    numbers = {each: i for i, each in enumerate([*jaxpr.constvars, *jaxpr.invars])}
    found: list = [len(jaxpr.constvars), [each.aval for each in numbers]]

    def name(atom: Any) -> Any:
        return (atom.aval, _bytes(atom.val)) if isinstance(atom, Literal) else numbers[atom]

    for equation in jaxpr.eqns:
        settings = equation.params
        # The rest of a custom derivative is new at each trace, and no one differentiates these.
        if equation.primitive.name in ("custom_jvp_call", "custom_vjp_call"):
            settings = {"call_jaxpr": settings["call_jaxpr"]}
        described = {key: _described(value) for key, value in settings.items()}
        found.append((equation.primitive, described, [name(each) for each in equation.invars]))
        numbers.update((each, (len(found), i)) for i, each in enumerate(equation.outvars))
    return [*found, [name(each) for each in jaxpr.outvars]]


def _described(setting: Any) -> Any:
    if isinstance(setting, ClosedJaxpr):
        return _operations(setting.jaxpr), [_bytes(each) for each in setting.consts]
    if isinstance(setting, Jaxpr):
        return _operations(setting)
    if isinstance(setting, tuple | list):
        return [_described(each) for each in setting]
    return _bytes(setting) if isinstance(setting, float | np.ndarray) else setting


def _bytes(array: Any) -> tuple:
    if isinstance(array, jax.Array) and jax.dtypes.issubdtype(array.dtype, jax.dtypes.prng_key):
        array = jax.random.key_data(array)
    array = np.asarray(array)
    return array.shape, array.dtype, array.tobytes()
