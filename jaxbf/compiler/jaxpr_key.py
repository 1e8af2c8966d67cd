"""What a function traces to, as a value that can be compared, cut in two and run."""

import hashlib
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import jax
import numpy as np

from jaxbf.internals import Literal, Tracer, bind, is_batching_rule, is_jaxpr, opened


@dataclass(frozen=True, eq=False)
class JaxprKey:
    """The equations of a jaxpr. It equals any other that does the same to the same shapes."""

    inputs: Sequence[Any]
    equations: Sequence[Any]
    outputs: Sequence[Any]

    @classmethod
    def of(cls, jaxpr: Any) -> Self:
        """Its inputs are the jaxpr's constants, and then its arguments."""
        bare, _ = opened(jaxpr)
        return cls([*bare.constvars, *bare.invars], bare.eqns, bare.outvars)

    def __call__(self, *arrays: Any) -> list:
        # Where a variable is given twice, the first is the copy that is already on the device.
        known = dict(reversed(list(zip(self.inputs, arrays, strict=True))))

        def read(atom: Any) -> Any:
            return atom.val if isinstance(atom, Literal) else known[atom]

        for equation in self.equations:
            results = bind(equation, *map(read, equation.invars))
            known.update(zip(equation.outvars, results, strict=True))
        return [read(each) for each in self.outputs]

    def split(self, fixed: int, long: int) -> tuple["JaxprKey", "JaxprKey"]:
        """The work on long arrays that follows from that many first inputs alone, and the rest.

        The first part takes the inputs that it needs. The rest takes its outputs, then every input.
        """

        def is_long(variable: Any) -> bool:
            return getattr(variable.aval, "size", 0) >= long

        early, stored = set(self.inputs[:fixed]), list(filter(is_long, self.inputs[:fixed]))
        for equation in self.equations:
            if early.issuperset(given := _variables(equation.invars)) and not equation.effects:
                early.update(equation.outvars)
                # A broadcast costs nothing unless it is stored.
                if any(map(is_long, given)) and equation.primitive.name != "broadcast_in_dim":
                    stored += equation.outvars
        effects = [each for each in self.equations if each.effects]
        rest, read = self._leading_to(self.outputs, {*stored}, effects)
        passed = [each for each in stored if each in read]
        first, read = self._leading_to(passed)
        return (
            JaxprKey([each for each in self.inputs if each in read], first, passed),
            JaxprKey([*passed, *self.inputs], rest, self.outputs),
        )

    def _leading_to(
        self, outputs: Sequence[Any], given: Collection[Any] = (), also: Collection[Any] = ()
    ) -> tuple[list, set]:
        """The equations behind these outputs, and all the variables that are read on the way."""
        read, kept = set(_variables(outputs)), []
        for equation in reversed(self.equations):
            if equation in also or any(v in read and v not in given for v in equation.outvars):
                kept.append(equation)
                read.update(_variables(equation.invars))
        return kept[::-1], read

    def __hash__(self) -> int:
        # Reading every equation takes a while, so that waits until there is a likely match.
        return hash((len(self.equations), *(each.aval for each in self.inputs)))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, JaxprKey) and self._exact == other._exact

    @cached_property
    def _exact(self) -> list:
        # A custom batching rule is new at each trace, and no one batches these.
        return self.description(lambda setting: None if is_batching_rule(setting) else setting)

    def description(self, other: Callable[[Any], Any]) -> list:
        """All that decides the results, with each variable as the place of its definition.

        `other` describes the settings that are neither arrays nor jaxprs, such as callbacks.
        """
        places: dict[Any, Any] = {each: i for i, each in enumerate(self.inputs)}
        found: list = [[each.aval for each in self.inputs]]

        def name(atom: Any) -> Any:
            return (atom.aval, contents(atom.val)) if isinstance(atom, Literal) else places[atom]

        for equation in self.equations:
            settings = equation.params
            # The rest of a custom derivative is new at each trace, and no one differentiates these.
            if equation.primitive.name in ("custom_jvp_call", "custom_vjp_call"):
                settings = {"call_jaxpr": settings["call_jaxpr"]}
            found_settings = {key: described(value, other) for key, value in settings.items()}
            found.append((equation.primitive, found_settings, [*map(name, equation.invars)]))
            places.update((each, (len(found), i)) for i, each in enumerate(equation.outvars))
        return [*found, [name(each) for each in self.outputs]]


def _variables(atoms: Sequence[Any]) -> list:
    return [each for each in atoms if not isinstance(each, Literal)]


def described(setting: Any, other: Callable[[Any], Any]) -> Any:
    """A jaxpr with its constants, or any setting of an equation, as a value to compare."""
    if is_jaxpr(setting):
        return JaxprKey.of(setting).description(other), [*map(contents, opened(setting)[1])]
    if isinstance(setting, tuple | list):
        return [described(each, other) for each in setting]
    return contents(setting) if isinstance(setting, float | np.ndarray) else other(setting)


def contents(array: Any) -> tuple:
    """An array as a value that can be hashed and compared."""
    if isinstance(array, Tracer):
        return (id(array),)
    if isinstance(array, jax.Array) and jax.dtypes.issubdtype(array.dtype, jax.dtypes.prng_key):
        array = jax.random.key_data(array)
    array = np.asarray(array)
    raw = array.tobytes()
    return array.shape, array.dtype, raw if len(raw) < 32 else hashlib.sha256(raw).digest()
