"""The seam between a model and the estimators."""

from abc import ABC, abstractmethod
from types import ModuleType

import numpy as np

from jaxbf.numerics.arrays import Array, namespace


class Problem(ABC):
    """One data set's unnormalised posterior, in unconstrained coordinates. Points are columns.

    A phase is a pure function of a problem, a seed and arrays of fixed shape. It computes with
    `xp`, so that one driver can run it in NumPy and another can compile it with the model.
    """

    xp: ModuleType
    dimension: int
    integers: list[bool]
    """For each coordinate, whether it stands for an integer."""
    epsilon: float
    """The relative rounding of the model's arithmetic."""
    is_centred: bool
    """Whether the coordinates have been partly centred, so that prior draws need converting."""

    @property
    @abstractmethod
    def uniforms(self) -> int:
        """How many uniform numbers a prior draw takes."""

    @property
    @abstractmethod
    def has_gradient(self) -> bool: ...

    @abstractmethod
    def log_densities(self, x: Array) -> tuple[Array, Array]:
        """The log prior density and the log likelihood."""

    @abstractmethod
    def gradients(self, x: Array, prior_power: Array, likelihood_power: Array) -> tuple:
        """The weighted sum of the log densities, and its gradient, with powers for each point."""

    @abstractmethod
    def from_unit_cube(self, u: Array) -> tuple[Array, Array]:
        """Prior draws in uncentred coordinates, and their log weights."""

    @abstractmethod
    def centred(self, x: Array) -> Array:
        """Points of the uncentred coordinates, in this problem's own."""

    @abstractmethod
    def uncentred(self, x: Array) -> Array: ...

    def log_posterior(self, x: Array) -> Array:
        """With -inf for NaN."""
        return possible(unnormalised(*self.log_densities(x)))


def unnormalised(log_prior: Array, log_likelihood: Array) -> Array:
    """The log posterior. Where the prior is zero the likelihood does not matter."""
    xp = namespace(log_prior, log_likelihood)
    return xp.where(log_prior == -np.inf, log_prior, log_prior + log_likelihood)


def possible(log_density: Array) -> Array:
    """NaN and +inf count as zero density. The checks of an estimate look into them."""
    return namespace(log_density).where(log_density < np.inf, log_density, -np.inf)
