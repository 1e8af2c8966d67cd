"""Programs that share their compiled code, and their work on long data, with others.

A model that is built again, perhaps around other arrays, has new Python functions, so JAX would
compile it anew. What the functions trace to is the same, and tracing is the small part of the cost.
"""

import threading
from collections.abc import Callable, Hashable
from functools import lru_cache, partial
from typing import Any, NamedTuple

import jax

from jaxbf.compiler.jaxpr_key import JaxprKey, contents
from jaxbf.runtime.devices import tracing
from jaxbf.runtime.programs import Program
from jaxbf.runtime.settings import arithmetic_settings

MAX_SHARED = 128
"""How many compiled programs outlive their models."""
LONG_ARRAY = 2**16
"""From this many elements, work that follows from the data alone is worth doing just once."""

# Threads that trace at once only take turns, and leave the other cores with nothing to compile.
_one_at_a_time = threading.RLock()


class _Preparation(NamedTuple):
    """Work that follows from the data and the constants alone."""

    program: Program
    constants: list
    entries: list[int]
    """The leaves of the data that it reads."""
    identity: Hashable

    def outputs(self, kept: dict, leaves: list) -> list:
        data = [leaves[index] for index in self.entries]
        if (key := (self.identity, *map(id, data))) not in kept:
            # Keeping the data too stops other arrays from taking their ids.
            kept[key] = self.program(*self.constants, *data), data
        return kept[key][0]


class _Traced(NamedTuple):
    preparation: _Preparation | None
    constants: list
    program: Program
    structure: Any


class SharedProgram:
    """A jitted `function(data, *arguments)`. The arrays that it closes over count as arguments."""

    def __init__(self, function: Callable, brief: bool = False, long: int = LONG_ARRAY) -> None:
        self._function, self._brief, self._long = function, brief, long
        self._nested = jax.jit(function)
        self._by_shapes: dict[Hashable, _Traced] = {}

    def __call__(self, kept: dict, data: Any, *arguments: Any) -> Any:
        """`kept` holds work on the data between calls, so the data must not change meanwhile."""
        if tracing():
            return self._nested(data, *arguments)
        leaves, given = jax.tree.flatten((data, *arguments))
        shapes = given, *arithmetic_settings().values(), *map(_shape_and_type, leaves)
        if shapes not in self._by_shapes:
            with _one_at_a_time:
                if shapes not in self._by_shapes:
                    self._by_shapes[shapes] = self._trace(data, arguments)
        preparation, constants, program, structure = self._by_shapes[shapes]
        prepared = preparation.outputs(kept, leaves) if preparation else ()
        return structure.unflatten(program(*prepared, *constants, *leaves))

    def _trace(self, data: Any, arguments: tuple) -> _Traced:
        traced, outputs = jax.make_jaxpr(self._function, return_shape=True)(data, *arguments)
        whole, count = JaxprKey.of(traced), len(traced.consts)
        constants = jax.device_put(list(traced.consts), may_alias=False)
        first, rest = whole.split(count + len(jax.tree.leaves(data)), self._long)
        preparation = None
        if first.outputs:
            places = [whole.inputs.index(each) for each in first.inputs]
            program, used = _compiled(first, False), [constants[i] for i in places if i < count]
            entries = [i - count for i in places if i >= count]
            preparation = _Preparation(program, used, entries, (program, *map(contents, used)))
        program = _compiled(rest, self._brief)
        prepared = [each.aval for each in first.outputs]
        program.lower(*prepared, *constants, *jax.tree.leaves((data, arguments)))
        return _Traced(preparation, constants, program, jax.tree.structure(outputs))


def shared(function: Callable) -> Callable:
    """A `SharedProgram` for a function that is given no data to keep."""
    return partial(SharedProgram(lambda _, *arguments: function(*arguments)), {}, ())


def _shape_and_type(leaf: Any) -> Any:
    """Ten times quicker than `jax.typeof`."""
    return type(leaf) if isinstance(leaf, int | float) else (leaf.shape, leaf.dtype)


@lru_cache(MAX_SHARED)
def _compiled(arithmetic: JaxprKey, brief: bool) -> Program:
    return Program(lambda *arrays: arithmetic(*arrays), brief=brief)
