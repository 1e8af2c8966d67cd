"""Parameter values that the user gives."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpyro.distributions import Distribution

from jaxbf.model.bijectors import Bijector, Point
from jaxbf.model.data import as_array
from jaxbf.model.frames import as_columns
from jaxbf.model.model import Arrays
from jaxbf.model.names import unknown_name
from jaxbf.model.row_labels import require_aligned, row_labels
from jaxbf.model.sizes import require_feasible
from jaxbf.model.target import Target
from jaxbf.numerics.arrays import Array, is_traced, namespace


def given_parameters(
    target: Target,
    parameters: Any,
    label: str = "parameters",
    size: tuple[int, ...] = (),
    values_each: int = 0,
) -> tuple[dict[str, Array], tuple[int, ...]]:
    """The values with one leading axis, and the shape that their own and `size` broadcast to.

    `values_each` is how many values the caller will make for each place in that shape.
    """
    if (columns := as_columns(parameters)) is None:
        raise TypeError(f"{label} must be a dict of values, not {type(parameters).__name__}.")
    values, leading = {}, {}
    for name in columns:
        if name not in target.values:
            raise unknown_name(f"free parameter (named by {label})", name, target.values)
        value = as_array(columns[name], f"The value of {name!r}")
        values[name], leading[name] = _shaped(name, value, target.values[name])
    require_aligned({repr(name): row_labels(columns[name]) for name in columns if leading[name]})
    each = max(values_each, sum(target.values[name].size for name in values))
    require_feasible("With that size, the draws", size, each)
    try:
        shape = np.broadcast_shapes(size, *leading.values())
    except ValueError as error:
        raise ValueError(
            f"The leading axes of {label} do not broadcast: {leading}, with size {size}."
        ) from error
    require_feasible(f"The leading axes of {label}, broadcast together,", shape, each)
    for name, value in values.items():
        own = target.values[name]
        full = namespace(value).broadcast_to(value.astype(own.dtype), shape + own.shape)
        values[name] = full.reshape(math.prod(shape), *own.shape)
    return values, shape


def complete(
    target: Target, data: Arrays, given: Arrays, draw: Callable[[Distribution], Array] | None = None
) -> Arrays:
    """One draw of all the parameters: those given, fixed or determined, and the rest by `draw`."""

    def choose(name: str, prior: Distribution, bijector: Bijector) -> Array:
        if name in given:
            return jnp.reshape(given[name], bijector.value_shape).astype(target.values[name].dtype)
        return (
            bijector.constrain(None)[0]
            if draw is None or isinstance(bijector, Point)
            else draw(prior)
        )

    return target.walk(data, choose)


def _shaped(name: str, value: Array, layout: jax.ShapeDtypeStruct) -> tuple[Array, tuple[int, ...]]:
    if not value.ndim:
        value = value * np.ones(layout.shape, value.dtype)
    extra = value.ndim - layout.ndim
    if extra < 0 or value.shape[extra:] != layout.shape:
        raise ValueError(
            f"{name!r} has shape {layout.shape}, but its value has shape {value.shape}. Axes over "
            "draws go first."
        )
    if layout.dtype.kind == "i" and not is_traced(value) and np.any(value % 1):
        raise ValueError(f"{name!r} is an integer parameter, but its value is {value}.")
    return value, value.shape[:extra]
