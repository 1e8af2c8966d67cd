"""Whether a model treats the rows of its data one by one, so that unused rows cannot matter.

The model is traced with a symbol for the number of rows. Every array then shows which of its axes
runs over rows, and every operation shows whether it keeps them apart. Doubt counts as "no".
"""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.export import is_symbolic_dim, symbolic_shape

from jaxbf.compiler.tracing import POINTWISE
from jaxbf.internals import inner_equations
from jaxbf.model.likelihood import observations, user_terms
from jaxbf.model.model import Arrays
from jaxbf.model.target import Target
from jaxbf.numerics.arrays import Array

Groups = tuple[tuple[str, ...], ...]
"""The names of data entries, in sets whose first axes run over the same rows."""

# These keep rows apart whenever the axis of rows comes through them whole.
_HARMLESS = POINTWISE | frozenset(
    """argmax argmin broadcast_in_dim concatenate copy dot_general
    igamma igammac iota polygamma pow reduce_and reduce_max reduce_min reduce_or reduce_prod
    reduce_sum regularized_incomplete_beta slice split squeeze stack stop_gradient transpose
    unstack""".split()  # noqa: SIM905
)


class Rows(NamedTuple):
    """How a model that treats rows one by one uses them."""

    group_of: Mapping[str | None, int]
    """For each observed entry with a term for each row, their group. None: `log_likelihood`."""
    masked: bool


def separate_rows(target: Target, groups: Groups) -> Rows | None:
    """None unless each row reaches only its own terms of the likelihood, and no prior."""
    lengths = symbolic_shape(", ".join(f"rows{index}" for index in range(len(groups))))
    layout = dict(target.layout)
    for length, names in zip(lengths, groups, strict=True):
        for name in names:
            layout[name] = jax.ShapeDtypeStruct(
                (length, *layout[name].shape[1:]), layout[name].dtype
            )
    masks: list[bool] = []

    def densities(values: Arrays, data: Arrays) -> tuple[list, list]:
        log_priors = []

        def choose(name: str, prior: Any, _bijector: Any) -> Array:
            log_priors.append(prior.log_prob(values[name]))
            return values[name]

        parameters, entries = target.walk(data, choose), target.entries(data)
        if target.model.likelihood is None:
            return log_priors, [user_terms(target.model, parameters, entries)]
        found = observations(target.model, parameters, entries).values()
        masks.extend(each.mask is not None for each in found)
        return log_priors, [jnp.broadcast_to(each.terms(), each.shape) for each in found]

    try:
        traced, (priors, terms) = jax.make_jaxpr(densities, return_shape=True)(
            target.values, layout
        )
    except Exception:
        # The model is known to trace at a fixed length, so it needs that number, as len() does.
        return None
    if any(map(_row_axes, priors)) or any(_row_axes(each) not in ([], [0]) for each in terms):
        return None
    if not all(map(_keeps_rows_apart, traced.eqns)):
        return None
    observed = [None] if target.model.likelihood is None else target.observed or ()
    pairs = ((name, each) for name, each in zip(observed, terms, strict=True) if _row_axes(each))
    return Rows({name: lengths.index(each.shape[0]) for name, each in pairs}, any(masks))


def _row_axes(array: Any) -> list[int]:
    return [axis for axis, size in enumerate(getattr(array, "shape", ())) if is_symbolic_dim(size)]


def _keeps_rows_apart(equation: Any) -> bool:
    return _is_row_by_row(equation) and all(map(_keeps_rows_apart, inner_equations(equation)))


def _is_row_by_row(equation: Any) -> bool:
    name, params = equation.primitive.name, equation.params
    inputs, outputs = ([v.aval for v in side] for side in (equation.invars, equation.outvars))
    if name == "dim_as_value":
        return False
    sizes = {str(each.shape[axis]) for each in inputs + outputs for axis in _row_axes(each)}
    if not sizes or name in ("jit", "custom_jvp_call", "custom_vjp_call"):
        return True
    whole = len(sizes) == 1 and sizes.pop().isidentifier() and all(map(_row_axes, outputs))
    if not whole or any(len(_row_axes(each)) > 1 for each in inputs + outputs):
        return False
    axes = _row_axes(inputs[0]) if inputs else []
    if name == "reshape":
        before = {math.prod(each.shape[: _row_axes(each)[0]]) for each in (inputs[0], outputs[0])}
        return len(before) == 1 and params["dimensions"] is None
    if name == "gather":
        return not set(axes) & set(params["dimension_numbers"].start_index_map)
    if name in ("cumsum", "cumprod", "cummax", "cummin", "cumlogsumexp"):
        return params["axis"] not in axes
    return name in _HARMLESS
