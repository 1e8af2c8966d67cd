"""What a model's functions compute, as a value that tells whether they have changed.

They may read globals, closures, attributes or files, so the only sure way is to trace them again.
NumPyro's densities are most of a full trace and do not change, so their arguments stand for them.
"""

import dataclasses
import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from enum import Enum
from functools import partial
from types import FunctionType
from typing import Any

import jax
import numpy as np
from numpyro.distributions import Distribution

from jaxbf.compiler.jaxpr_key import described
from jaxbf.internals import (
    Equation,
    Literal,
    inner_equations,
    inner_jaxprs,
    opened,
    solver_errors_as_nan,
    source_file,
    without_cached_traces,
)
from jaxbf.model.families import log_density
from jaxbf.model.likelihood import distributions, user_terms
from jaxbf.model.model import Arrays
from jaxbf.model.walking import walk
from jaxbf.numerics.arrays import Array

_LIBRARIES = {"builtins", "jax", "jaxbf", "numpyro"}
_FOLDERS = tuple(sys.modules[name].__path__[0] + os.sep for name in _LIBRARIES - {"builtins"})
_NUMBERS = (jax.Array, np.ndarray, np.generic, int, float)
_ADDRESS = re.compile("0x[0-9a-fA-F]+")
_RESHAPING = {"broadcast_in_dim", "convert_element_type", "reshape", "squeeze"}

Computation = tuple[list[tuple[str, Distribution, Array]], list[Array]]
"""Named distributions with a value for each, and any other arrays."""


def signature(target: Any) -> Any:
    """It is equal for two calls only if the model computes the same on the target's layout."""
    # A converted model keeps a recording of its source, which must be checked first.
    if refresh := getattr(target.model._owner, "refresh_recordings", None):
        refresh(target.layout)
    return signature_of(partial(_computation, target), target.values, target.layout)


def signature_of(function: Callable[..., Computation], *examples: Any) -> Any:
    def trace() -> tuple[Any, Any]:
        traced, structures = _traced(function, *examples)
        texts = [_ADDRESS.sub("", str(each)) for each in structures]
        return traced, (texts, described(traced, _setting))

    traced, cached = trace()
    if not any(map(_runs_other_code, traced.eqns)):
        return cached
    # JAX remembers what a jitted function or a loop's body traced to, whatever it reads.
    with without_cached_traces():
        _, fresh = trace()
    if fresh != cached:
        jax.clear_caches()
    return fresh


def _runs_other_code(equation: Equation) -> bool:
    """Whether it holds a function from anywhere but JAX, NumPyro and jaxbf."""
    files = (source_file(each) or "" for each in inner_jaxprs(equation))
    elsewhere = any(file and not file.startswith(_FOLDERS) for file in files)
    return elsewhere or any(map(_runs_other_code, inner_equations(equation)))


def outline(target: Any, layout: Arrays) -> list:
    """The model's operations and numbers, apart from the shapes and contents of its arrays."""
    traced, structures = _traced(partial(_computation, target), target.values, layout)
    kinds = [each if isinstance(each, str) else _classes(each) for each in structures]
    return [kinds, _numbers(opened(traced)[0].outvars), *_operations(traced.eqns)]


def _operations(equations: Iterable[Equation]) -> Iterator[tuple]:
    for equation in equations:
        if equation.primitive.name not in _RESHAPING:
            yield equation.primitive.name, _numbers(equation.invars)
        elif numbers := _numbers(equation.invars):
            yield "", numbers
        yield from _operations(inner_equations(equation))


def _numbers(atoms: Iterable[Any]) -> list[str]:
    return [str(atom.val) for atom in atoms if isinstance(atom, Literal)]


def _computation(target: Any, values: Arrays, data: Arrays) -> Computation:
    model, entries, found = target.model, target.entries(data), []

    def given(name: str, prior: Distribution) -> Array:
        found.append((name, prior, values[name]))
        return values[name]

    parameters = walk(model, entries, given)
    if model.likelihood is None:
        return found, [user_terms(model, parameters, entries)]
    observed = distributions(model, parameters, entries).items()
    return [*found, *((name, each, entries[name]) for name, each in observed)], []


def _traced(function: Callable[..., Computation], *examples: Any) -> tuple[Any, list]:
    """The jaxpr of all its arrays, and the names and structures of its distributions."""
    structures: list[Any] = []

    def run(*arguments: Any) -> list[Array]:
        found, arrays = function(*arguments)
        for name, distribution, value in found:
            leaves, structure = jax.tree.flatten(distribution)
            structures.extend([name, structure])
            arrays += [each for each in leaves if isinstance(each, _NUMBERS)]
            if {kind.__module__.partition(".")[0] for kind in _classes(structure)} - _LIBRARIES:
                arrays.append(log_density(distribution, value))
        return arrays

    with solver_errors_as_nan():
        return jax.make_jaxpr(run)(*examples), structures


def _classes(structure: Any) -> list[type]:
    """Those of a distribution, and of the transforms and distributions inside it."""
    kind, _ = structure.node_data() or (object, None)
    return [kind, *(each for child in structure.children() for each in _classes(child))]


def _setting(value: Any, depth: int = 4) -> Any:
    """An equation's setting. A callback is new at each trace, so it goes by what it is made of."""
    if isinstance(value, int | float | str | Enum | np.dtype | np.generic):
        return repr(value)
    if isinstance(value, np.ndarray):
        return described(value, _setting)
    parts: list[Any] = []
    if isinstance(value, FunctionType):
        parts += value.__defaults__ or ()
        for cell in value.__closure__ or ():
            with suppress(ValueError):  # The cell is empty.
                parts.append(cell.cell_contents)
    elif isinstance(value, partial):
        parts += [value.func, *value.args, *value.keywords.values()]
    elif dataclasses.is_dataclass(value) and not isinstance(value, type):
        parts += [getattr(value, field.name, None) for field in dataclasses.fields(value)]
    kind = getattr(value, "__code__", type(value).__qualname__)
    return kind, [_setting(each, depth - 1) for each in parts if depth]
