"""A digest of what a jaxpr computes, which is the same in every process.

It is a Merkle tree: each value is hashed from its operation and its operands. So the names of
variables, the order of independent steps and unused results do not count.
"""

import hashlib
import re
from collections.abc import Mapping
from types import FunctionType
from typing import Any, TypeAlias
from weakref import WeakKeyDictionary

import jax
import numpy as np

from jaxbf.compiler.jaxpr_key import contents
from jaxbf.internals import Literal, callee, is_jaxpr, opened, source_file

_ADDRESS = re.compile(r"0x[0-9a-fA-F]{6,}")

Known: TypeAlias = WeakKeyDictionary[Any, "Digest"]
_KNOWN: dict[bool, Known] = {False: WeakKeyDictionary(), True: WeakKeyDictionary()}
"""JAX reuses inner jaxprs, such as a default test's long kernel, so their digests are kept."""


def hashed(*parts: Any) -> str:
    """A digest of values whose `repr` says all about them."""
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:32]


class Digest:
    """With `rounded`, constants count to single precision, in which all processors agree."""

    def __init__(self, traced: Any, rounded: bool = False, known: Known | None = None) -> None:
        self.opaque = False
        """Whether it holds Python code or objects that a digest cannot cover, as a callback."""
        self.operations: set[str] = set()
        self.files: set[str | None] = set()
        """Where the functions behind it and its inner jaxprs were written, if JAX knows."""
        self._rounded = rounded
        self._known = _KNOWN[rounded] if known is None else known
        self.value = self._jaxpr(traced)

    def _jaxpr(self, traced: Any) -> str:
        jaxpr, arrays = opened(traced)
        self.files.add(source_file(jaxpr))
        effects: list[str] = []
        constants = zip(jaxpr.constvars, arrays, strict=False)
        given = enumerate([*jaxpr.invars, *jaxpr.constvars])
        values = {each: hashed(place, str(each.aval)) for place, each in given}
        values |= {each: self._array(constant) for each, constant in constants}

        def read(atom: Any) -> str:
            return self._array(atom.val) if isinstance(atom, Literal) else values[atom]

        for equation in jaxpr.eqns:
            name = equation.primitive.name
            if name.startswith("debug_"):
                continue
            self.operations.add(name)
            self.opaque |= "callback" in name
            described = self._described(callee(equation) or equation.params)
            step = hashed(name, described, *map(read, equation.invars))
            if equation.effects:
                effects.append(step := hashed(step, effects[-1:]))
            values |= {v: hashed(step, i, str(v.aval)) for i, v in enumerate(equation.outvars)}
        return hashed(effects[-1:], *map(read, jaxpr.outvars))

    def _inner(self, traced: Any) -> str:
        if (inner := self._known.get(traced)) is None:
            inner = self._known[traced] = Digest(traced, self._rounded, self._known)
        self.opaque |= inner.opaque
        self.operations |= inner.operations
        self.files |= inner.files
        return inner.value

    def _described(self, setting: Any) -> Any:
        if is_jaxpr(setting):
            return self._inner(setting)
        if isinstance(setting, Mapping):
            return sorted((str(key), self._described(value)) for key, value in setting.items())
        if isinstance(setting, tuple | list):
            return [self._described(each) for each in setting]
        if isinstance(setting, set | frozenset):
            return sorted(map(repr, setting))
        if isinstance(setting, np.ndarray | jax.Array):
            return self._array(setting)
        if isinstance(setting, FunctionType) and _is_jaxs_own(setting):
            return setting.__qualname__
        text, addresses = _ADDRESS.subn("", repr(setting))
        self.opaque |= bool(addresses) or "..." in text
        return text

    def _array(self, array: Any) -> str:
        if self._rounded and not _is_key(array) and np.asarray(array).dtype.kind == "f":
            with np.errstate(all="ignore"):
                array = np.asarray(array).astype(np.float32)
        return hashed(*contents(array))


def uses_key(traced: Any) -> bool:
    """Whether any operation takes a key that follows from the arguments."""
    jaxpr, _ = opened(traced)
    reached = set(map(id, jaxpr.invars))
    for equation in jaxpr.eqns:
        if operands := [each for each in equation.invars if id(each) in reached]:
            if any(_is_key(each.aval) for each in operands):
                return True
            reached.update(map(id, equation.outvars))
    return False


def _is_jaxs_own(function: FunctionType) -> bool:
    return str(function.__module__).startswith("jax.") and not function.__closure__


def _is_key(value: Any) -> bool:
    return hasattr(value, "dtype") and jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key)
