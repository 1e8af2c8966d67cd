"""Lays a function over a long leading axis, in chunks of one fixed size."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jaxbf.runtime.devices import tracing
from jaxbf.runtime.groups import checkpoint
from jaxbf.runtime.workers import map_tasks


def to_host(tree: Any) -> Any:
    """Wait for results, as NumPy arrays. Inside a trace they stay as they are."""
    # Waiting raises an error if memory ran out, where reading the arrays would abort the process.
    return tree if tracing() else jax.tree.map(np.asarray, jax.block_until_ready(tree))


def chunk_size(length: int, most: int) -> int:
    """The smallest power of 16 that holds the length, or `most`: few sizes, few compilations."""
    return max(1, min(most, 16 ** -(-(length - 1).bit_length() // 4)))


def map_batch(function: Callable[[Any], Any], items: Any, chunk: int, rows: int = 0) -> Any:
    """`function(items)`, for a function that treats each index of the leading axis alone.

    Items and outcome are pytrees. Every call sees exactly `chunk` items, the last call repeating
    its final one, so a compiled function serves any length. Inside a trace there is one call.
    A function that skips those repeats can be given fewer new `rows` in each call.
    """
    if tracing():
        return function(items)
    checkpoint()
    length, rows = len(jax.tree.leaves(items)[0]), rows or chunk
    if length == chunk == rows:
        return to_host(function(items))

    def run(start: int) -> Any:
        checkpoint()
        stop = min(start + rows, length)
        index = (
            np.s_[start:stop]
            if stop - start == chunk
            else np.arange(start, start + chunk).clip(0, stop - 1)
        )
        found = to_host(function(jax.tree.map(lambda leaf: leaf[index], items)))
        return jax.tree.map(lambda leaf: leaf[: stop - start], found)

    if length <= rows:
        return run(0)
    starts = range(0, length, rows)
    whole = None
    for start, part in zip(starts, map_tasks(run, starts), strict=True):
        if whole is None:
            whole = jax.tree.map(lambda leaf: np.empty((length, *leaf.shape[1:]), leaf.dtype), part)
        for into, leaf in zip(jax.tree.leaves(whole), jax.tree.leaves(part), strict=True):
            into[start : start + rows] = leaf
    return whole
