"""Trees of arrays that share a leading axis."""

from typing import Any, TypeVar

import jax
import numpy as np

from jaxbf.numerics.arrays import Array, namespace

Tree = TypeVar("Tree")


def select(tree: Tree, index: Any) -> Tree:
    """Index the leading axis of every leaf."""
    index = np.asarray(index) if isinstance(index, list) else index
    return jax.tree.map(lambda leaf: leaf[index], tree)


def concatenate(trees: list[Tree]) -> Tree:
    """Join trees of arrays along their leading axis."""
    return jax.tree.map(lambda *leaves: namespace(leaves).concatenate(leaves), *trees)


def repeated(tree: Tree, count: int) -> Tree:
    """With a new leading axis of that length, and no copying."""
    return jax.tree.map(lambda leaf: np.broadcast_to(leaf, (count, *np.shape(leaf))), tree)


def update(tree: Tree, indices: Array, part: Tree) -> Tree:
    """A copy of a tree of NumPy arrays, with these places on the leading axis replaced."""

    def replaced(whole: np.ndarray, new: np.ndarray) -> np.ndarray:
        whole = np.array(whole, np.result_type(whole, new))
        whole[indices] = new
        return whole

    return jax.tree.map(replaced, tree, part)


def choose(flags: Array, first: Tree, second: Tree) -> Tree:
    """For each place on the leading axis, the first tree's values if flagged, else the second's."""
    xp = namespace(flags, first, second)
    return jax.tree.map(
        lambda a, b: xp.where(flags.reshape(flags.shape + (1,) * (a.ndim - flags.ndim)), a, b),
        first,
        second,
    )
