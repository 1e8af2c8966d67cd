"""The rounding of log factorials of large counts.

They are huge, nearly cancel, and do not depend on the parameters. So their rounding is the same at
every point, and no comparison of points can reveal it.
"""

from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxbf.internals import Equation, Literal, bind, callee, inner_equations, interpret, opened
from jaxbf.model.model import Arrays
from jaxbf.model.target import Target
from jaxbf.numerics.arrays import Array, in_64_bit_mode, is_traced
from jaxbf.runtime.job import Job

HARMLESS = 1e8
"""Counts that add up to less than this leave an error below 1e-6."""


def factorial_rounding(job: Job) -> Array:
    """For each data set, a bound on what log factorials add to the error."""
    target = job.target
    [written] = target.program("counts", lambda: [target.measure(partial(_written, target))])
    if written is None or not in_64_bit_mode():
        return np.zeros(job.size)
    if not job.is_traced:
        largest = np.max([written, *(np.abs(v).max(initial=0) for v in job.data.values())])
        if largest * max([1, *(v[0].size for v in job.data.values())]) < HARMLESS:
            return np.zeros(job.size)
    return job.run(_bound, work=1, brief=True)


def _trace(target: Target, data: Arrays) -> Any:
    return jax.make_jaxpr(lambda x: target.log_densities(x, data, None))(target.origin)


def _with_inner(equations: Iterable[Equation]) -> Iterator[Equation]:
    for equation in equations:
        yield equation
        yield from _with_inner(inner_equations(equation))


def _written(target: Target, data: Arrays) -> float | None:
    """The largest count written into the model itself; None if it has no log factorials."""
    closed = _trace(target, data)
    equations = list(_with_inner(closed.eqns))
    if not any(each.primitive.name == "lgamma" for each in equations):
        return None
    literals = [atom.val for each in equations for atom in each.invars if isinstance(atom, Literal)]
    known = [
        np.asarray(each, float) for each in (*literals, *opened(closed)[1]) if not is_traced(each)
    ]
    return max((each[each < 2.0**63].max(initial=0) for each in known), default=0)


def _bound(target: Target, data: Arrays, _seed: Array) -> Array:
    sizes: list[Array] = []

    def apply(equation: Equation, inputs: list[Array]) -> list[Array]:
        """None stands for whatever depends on the parameters."""
        if (called := callee(equation)) is not None:
            return interpret(called, inputs, apply)
        if equation.effects or any(each is None for each in inputs):
            return [None] * len(equation.outvars)
        outputs = bind(equation, *inputs)
        if equation.primitive.name == "lgamma":
            sizes.append(jnp.where(jnp.isfinite(outputs[0]), jnp.abs(outputs[0]), 0).sum())
        return outputs

    interpret(_trace(target, data), [None], apply)
    return 2 * np.finfo(float).eps * sum(sizes, jnp.zeros(()))
