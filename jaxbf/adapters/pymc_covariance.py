"""The prior of `pm.LKJCholeskyCov`: a Cholesky factor, packed row by row into a vector.

The density is written here because its constant differs between releases of PyMC.
"""

import math

import jax.numpy as jnp
import numpy as np
import pymc as pm
import pytensor.tensor as pt
from numpyro.distributions import constraints
from numpyro.distributions.transforms import Transform
from pytensor.graph import Variable

from jaxbf.numerics.arrays import Array


def _rows_and_diagonal(length: int) -> tuple[np.ndarray, np.ndarray]:
    """Each packed element's row, and the places of the diagonal."""
    rows, columns = np.tril_indices(math.isqrt(2 * length))
    return rows, np.flatnonzero(rows == columns)


class ExpDiagonal(Transform):
    """From real coordinates to a packed factor, whose diagonal is positive."""

    domain = codomain = constraints.real_vector

    def __call__(self, x: Array) -> Array:
        _, diagonal = _rows_and_diagonal(x.shape[-1])
        return jnp.asarray(x).at[..., diagonal].set(jnp.exp(x[..., diagonal]))

    def _inverse(self, y: Array) -> Array:
        _, diagonal = _rows_and_diagonal(y.shape[-1])
        return jnp.asarray(y).at[..., diagonal].set(jnp.log(y[..., diagonal]))

    def log_abs_det_jacobian(self, x: Array, y: Array, intermediates: None = None) -> Array:
        return x[..., _rows_and_diagonal(x.shape[-1])[1]].sum(-1)

    def tree_flatten(self) -> tuple:
        return (), ((), {})


def log_density(variable: Variable, x: Variable) -> Variable:
    """The log density of the coordinates that `ExpDiagonal` takes.

    Row i of the factor is a standard deviation times row i of a correlation matrix's factor, whose
    density is that of Lewandowski, Kurowicka and Joe (2009).
    """
    eta, deviations = variable.owner.inputs[-2:]
    eta = pt.cast(eta, "float64")
    rows, diagonal = _rows_and_diagonal(x.type.shape[0])
    size, row = len(diagonal), np.arange(len(diagonal))
    packed = pt.set_subtensor(x[diagonal], pt.exp(x[diagonal]))
    log_deviation = pt.log(pt.dot((row[:, None] == rows) * 1.0, packed**2)) / 2
    log_cosine = x[diagonal] - log_deviation
    volume = row * np.log(np.pi) / 2 + pt.gammaln(eta + (size - 1 - row) / 2)
    correlation = (
        (2 * eta + size - row - 3) * log_cosine - volume + pt.gammaln(eta + (size - 1) / 2)
    )
    jacobian = log_cosine - row * log_deviation + x[diagonal]
    return pt.sum(pm.logp(deviations, pt.exp(log_deviation)) + correlation + jacobian)
