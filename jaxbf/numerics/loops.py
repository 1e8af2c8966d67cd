"""JAX's loops, which run as plain Python loops when the namespace is NumPy."""

from collections.abc import Callable
from functools import reduce
from types import ModuleType
from typing import Any, TypeVar

import jax
import numpy as np
from jax import lax

from jaxbf.numerics.arrays import Array

State = TypeVar("State")


def while_loop(
    xp: ModuleType, going: Callable[[State], Array], step: Callable[[State], State], state: State
) -> State:
    if xp is not np:
        return lax.while_loop(going, step, state)
    while going(state):
        state = step(state)
    return state


def fori_loop(
    xp: ModuleType, start: Any, stop: Any, step: Callable[[Any, State], State], state: State
) -> State:
    if xp is not np:
        return lax.fori_loop(start, stop, step, state)
    return reduce(lambda state, index: step(index, state), range(start, stop), state)


def map_leading(xp: ModuleType, function: Callable[..., Any], *stacks: Array) -> Any:
    """The function at each place on the arrays' leading axis, with its results stacked."""
    if xp is not np:
        return lax.map(lambda each: function(*each), stacks)
    return jax.tree.map(lambda *leaves: np.stack(leaves), *map(function, *stacks))
