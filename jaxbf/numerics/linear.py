"""Small matrices against many draws. XLA's own routines do not vectorise across the draws."""

from collections.abc import Callable
from functools import reduce
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxbf.numerics.arrays import Array, barrier, is_traced, namespace
from jaxbf.numerics.lapack import unbatched

MAX_UNROLLED = 8


def matmul(matrix: Array, lanes: Array) -> Array:
    """matrix @ lanes. In a trace a small one is written out, which beats a library call."""
    if not is_traced(matrix, lanes):
        return matrix @ lanes
    if len(lanes) > MAX_UNROLLED:
        return jnp.matmul(matrix, lanes, precision="highest")
    product = reduce(jnp.add, (matrix[:, i, None] * lanes[i] for i in range(len(lanes))))
    return _barrier_lanes(product)


def column_sums(lanes: Array) -> Array:
    """As a product, which is quicker than a reduction."""
    return matmul(np.ones((1, len(lanes)), lanes.dtype), _barrier_lanes(lanes))[0]


def lane_products(first: Array, second: Array) -> Array:
    """The product of matrices shaped (i, j, lanes) and (j, k, lanes), in each lane."""
    xp = namespace(first, second)
    if xp is np or len(second) > 2 * MAX_UNROLLED:
        return (first.transpose(2, 0, 1) @ second.transpose(2, 0, 1)).transpose(1, 2, 0)
    first, second = barrier((first, second))
    return barrier(reduce(xp.add, (first[:, j, None] * second[j] for j in range(len(second)))))


def _barrier_lanes(lanes: Array) -> Array:
    # XLA compiles a loop over very few numbers as one kernel, and fails if that holds a barrier.
    return barrier(lanes) if lanes.shape[-1] > 1 else lanes


def in_blocks(function: Callable[[Array], Any], lanes: Array, width: int) -> Any:
    """`function(lanes)`, a block of columns at a time, if it makes `width` numbers for each."""
    count, room = lanes.shape[1], min(max(8, 2 ** (2**20 // width).bit_length() // 2), 1024)
    if count <= room:
        return function(lanes)
    blocks = -(-count // room)
    block = -(-count // blocks)
    lanes = jnp.pad(lanes, ((0, 0), (0, blocks * block - count)), "edge")

    def one(start: Array) -> Any:
        # Fused with the slicing, the function's kernels would not vectorise.
        return function(barrier(jax.lax.dynamic_slice_in_dim(lanes, start, block, 1)))

    found = jax.lax.map(one, block * jnp.arange(blocks))
    return jax.tree.map(lambda each: each.ravel()[:count], found)


def inverse(matrices: Array) -> Array:
    """Inverses that never raise: on the host, that of a singular matrix is the identity."""
    if is_traced(matrices):
        return jnp.vectorize(unbatched(jnp.linalg.inv), signature="(n,n)->(n,n)")(matrices)
    with np.errstate(all="ignore"):
        usable = np.isfinite(np.linalg.slogdet(matrices)[1])[..., None, None]
    return np.linalg.inv(np.where(usable, matrices, np.eye(matrices.shape[-1])))


def triangular_inverse(matrices: Array) -> Array:
    """Of lower triangular matrices, by forward substitution if they are small."""
    size = matrices.shape[-1]
    if not is_traced(matrices) or size > 2 * MAX_UNROLLED:
        return inverse(matrices)
    rows: list[Array] = []
    for i, unit in enumerate(np.eye(size, dtype=matrices.dtype)):
        known = sum(matrices[..., i, j, None] * row for j, row in enumerate(rows))
        rows.append(barrier((unit - known) / matrices[..., i, i, None]))
    return jnp.stack(rows, -2)


def eigh(matrices: Array) -> tuple[Array, Array]:
    """Eigenvalues and eigenvectors of the symmetric part. NaN counts as 0, so it never raises."""
    xp = namespace(matrices)
    symmetric = xp.nan_to_num(matrices + matrices.mT, posinf=0, neginf=0) / 2
    if xp is np:
        return np.linalg.eigh(symmetric)
    one = unbatched(lambda matrix: tuple(jnp.linalg.eigh(matrix)))
    return jnp.vectorize(one, signature="(n,n)->(n),(n,n)")(symmetric)


def lower_root(roots: Array) -> Array:
    """The Cholesky factor of roots @ roots.T, found without forming that product."""
    xp = namespace(roots)
    upper: Callable = lambda matrix: xp.linalg.qr(matrix, mode="r")  # noqa: E731
    if xp is not np:
        upper = jnp.vectorize(unbatched(upper), signature="(n,n)->(n,n)")
    lower = upper(roots.mT).mT
    return lower * xp.where(xp.diagonal(lower, 0, -2, -1) < 0, -1, 1)[..., None, :]
