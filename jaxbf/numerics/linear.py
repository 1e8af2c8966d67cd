"""Small matrices against many draws."""

import math
from collections.abc import Callable
from functools import reduce
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxbf.numerics.arrays import Array, barrier, is_traced
from jaxbf.numerics.lapack import unbatched

MAX_UNROLLED = 8


def matmul(matrix: Array, lanes: Array) -> Array:
    """matrix @ lanes. A small one is written out, which beats a library call."""
    if len(lanes) > MAX_UNROLLED:
        return jnp.matmul(matrix, lanes, precision="highest")
    product = reduce(jnp.add, (matrix[:, i, None] * lanes[i] for i in range(len(lanes))))
    return _barrier_lanes(product)


def column_sums(lanes: Array) -> Array:
    """As a product, since XLA's reductions do not vectorise across the columns."""
    return matmul(jnp.ones((1, len(lanes)), lanes.dtype), _barrier_lanes(lanes))[0]


def _barrier_lanes(lanes: Array) -> Array:
    # XLA compiles a loop over very few numbers as one kernel, and fails if that holds a barrier.
    return barrier(lanes) if lanes.shape[-1] > 1 else lanes


def in_blocks(function: Callable[[Array], Any], lanes: Array, width: int) -> Any:
    """`function(lanes)`, a block of columns at a time, if it makes `width` numbers for each."""
    count, room = lanes.shape[1], min(max(8, 2 ** (2**20 // width).bit_length() // 2), 1024)
    block = math.gcd(count, room)
    if count <= room:
        return function(lanes)

    def one(start: Array) -> Any:
        # Fused with the slicing, the function's kernels would not vectorise.
        return function(barrier(jax.lax.dynamic_slice_in_dim(lanes, start, block, 1)))

    return jax.tree.map(jnp.ravel, jax.lax.map(one, jnp.arange(0, count, block)))


def inverse(matrices: Array) -> Array:
    """Inverses that never raise: that of a singular or overflowed matrix is the identity."""
    if is_traced(matrices):
        return jnp.vectorize(unbatched(lambda m: jnp.linalg.inv(m)), signature="(n,n)->(n,n)")(
            matrices
        )
    with np.errstate(all="ignore"):
        usable = np.isfinite(np.linalg.slogdet(matrices)[1])[..., None, None]
    return np.linalg.inv(np.where(usable, matrices, np.eye(matrices.shape[-1])))
