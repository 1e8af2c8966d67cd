"""One code path for NumPy values on the host and for values inside a JAX trace."""

from types import ModuleType
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

from jaxbf.internals import Tracer

Array: TypeAlias = np.ndarray | jax.Array | Any
"""A NumPy array, or a JAX array or tracer. Its uses are checked against both; `Any` lets a Python
or NumPy scalar stand for one."""


def is_traced(*trees: Any) -> bool:
    """Whether any leaf is abstract, as under `jax.jit` or `jax.vmap`."""
    for tree in trees:
        if type(tree) is not np.ndarray:
            for leaf in jax.tree_util.tree_leaves(tree):
                if type(leaf) is not np.ndarray and isinstance(leaf, Tracer):
                    return True
    return False


def namespace(*trees: Any) -> ModuleType:
    """NumPy for concrete values, which need no compilation, and `jax.numpy` for traced ones."""
    return jnp if is_traced(*trees) else np


def log_sum_exp(values: Array, axis: int = -1) -> Array:
    """log(sum(exp(values))), which is -inf for an empty or all -inf sum."""
    xp = namespace(values)
    peak = xp.max(values, axis=axis, keepdims=True, initial=-np.inf)
    peak = xp.where(xp.isfinite(peak), peak, 0)
    with np.errstate(divide="ignore", over="ignore"):
        return xp.log(xp.sum(xp.exp(values - peak), axis=axis)) + xp.squeeze(peak, axis)


def shares(log_weights: Array, axis: int = -1) -> Array:
    """Weights that sum to 1 along an axis; NaN where all are zero."""
    xp = namespace(log_weights)
    with np.errstate(invalid="ignore"):
        weights = xp.exp(log_weights - xp.max(log_weights, axis=axis, keepdims=True))
        return weights / xp.sum(weights, axis=axis, keepdims=True)


def barrier(array: Array) -> Array:
    """Have XLA compute an array once. It would repeat the work inside each of its readers."""
    return jax.lax.optimization_barrier(array) if is_traced(array) else array


def needed(flags: Array) -> Any:
    """An index that keeps at least the flagged places. Only the host can skip the others."""
    return np.s_[:] if is_traced(flags) else np.flatnonzero(flags)


def assigned(array: Array, index: Any, values: Array) -> Array:
    """A copy, with these values at that index."""
    if is_traced(array, index, values):
        return jnp.asarray(array).at[index].set(values)
    array = array.copy()
    array[index] = values
    return array


def effective_size(log_weights: Array) -> Array:
    """Kish's effective sample size, over the last axis; 0 if there is no weight."""
    return namespace(log_weights).nan_to_num(1 / (shares(log_weights) ** 2).sum(-1))


def systematic(weights: Array, count: int, offset: Array) -> Array:
    """Rising indices, drawn in proportion to the weights, from one offset between 0 and 1."""
    xp = namespace(weights, offset)
    totals = xp.cumsum(weights)
    marks = (np.arange(count) + offset) / count * totals[-1]
    return xp.minimum(xp.searchsorted(totals, marks), len(weights) - 1)


def in_64_bit_mode() -> bool:
    """Whether JAX computes in float64, as it does unless the user has turned that off."""
    return jax.dtypes.canonicalize_dtype(float) == np.float64
