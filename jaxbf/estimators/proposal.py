"""The importance sampler's proposal: a mixture of ellipsoidal, heavy-tailed components."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxbf.model.bijectors import Centring
from jaxbf.model.model import Arrays
from jaxbf.model.target import Target
from jaxbf.numerics import radial, special
from jaxbf.numerics.arrays import Array, barrier, log_sum_exp, namespace
from jaxbf.numerics.flare import Flare
from jaxbf.numerics.linear import column_sums, inverse, matmul
from jaxbf.numerics.mixture import Mixture
from jaxbf.numerics.newton import Summit
from jaxbf.numerics.points import evenly_spread
from jaxbf.numerics.radial import DEFENSIVE_SHARE
from jaxbf.runtime.averaging import Average, Integrand
from jaxbf.runtime.job import Job, select


class Proposal(NamedTuple):
    """Components run along the axis after any batch axis. Those of weight 0 come last."""

    centring: Centring
    weights: Array
    means: Array
    bases: Array
    log_volumes: Array
    flare: Flare | None = None
    """Applied before the basis, if there is a single component."""

    @staticmethod
    def at(mode: Summit, centring: Centring) -> "Proposal":
        """One component for each data set, matched to the curvature at its mode."""
        fields = namespace(mode).ones_like(mode.value), mode.x, mode.basis, mode.log_volume
        return Proposal(centring, *(each[:, None] for each in fields))

    @staticmethod
    def of(mixture: Mixture, centring: Centring, capacity: int) -> "Proposal":
        """For one data set. Padding to a fixed capacity lets one program serve any mixture."""
        count = len(mixture.weights)
        index = np.arange(capacity if count > 1 else 1)
        means, bases, log_volumes = select((*mixture[1:], mixture.log_volumes), index % count)
        weights = np.pad(mixture.weights, (0, len(index) - count))
        return select(Proposal(centring, weights, means, bases, log_volumes), None)

    def place(self, z: Array) -> tuple[Array, Array]:
        """The first component's image of these points, and the log of the Jacobian."""
        z, log_jacobian = (z, 0.0) if self.flare is None else self.flare(z)
        x = self.means[0, :, None] + matmul(self.bases[0], z)
        return barrier(x), self.log_volumes[0] + log_jacobian

    def average(self, job: Job, dtype: str = "float64") -> Average:
        lanes = 2**16 if job.chunk == 1 else 2**10
        return Average(job, integrand, (self,), dtype, lanes)


def log_density_at(mixture: Mixture, x: Array) -> Array:
    """The density of the proposal made from a mixture, at points on the host."""
    if not len(x):
        return np.empty(0)
    terms = radial.log_density(mixture.distances(x), x.shape[1])
    return log_sum_exp(terms + (np.log(mixture.weights) - mixture.log_volumes)[:, None], 0)


def _skews(log_posterior: Callable[[Array], Array], proposal: Proposal) -> Array:
    """For each side of each axis, the κ with which y + κ y|y| reaches as far as the posterior.

    Scale parameters have an exponential tail on one side, which no ellipsoid fits. As in Geweke
    (1989), the tail is measured by how far the density has fallen at a few distances.
    """
    distances = np.array([3.0, 6, 12])[:, None, None]
    steps = (distances * np.array([-1, 1])[:, None]).ravel()
    axes = jnp.eye(proposal.means.shape[1])
    z = (axes[:, None, :] * steps[:, None]).reshape(len(axes), -1)
    x, log_jacobian = proposal.place(barrier(jnp.pad(z, ((0, 0), (1, 0)))))
    values = barrier(log_posterior(x) + log_jacobian)
    squared = 2 * (values[0] - values[1:]).reshape(3, 2, -1)
    skews = (distances - jnp.sqrt(squared)) / squared
    return jnp.where(squared < 40, jnp.nan_to_num(skews, nan=1.0), 0).max(0).clip(0, 1)


def transform(proposal: Proposal, skews: Array | None, u: Array) -> tuple[Array, Array]:
    """Draws and their log density, from points with one coordinate more than the target has."""
    proposal = jax.tree.map(lambda a: a.astype(u.dtype), proposal)
    _, weights, means, bases, log_volumes, _ = proposal
    dimension = len(u) - 1
    wide = u[0] < DEFENSIVE_SHARE
    z, radius_squared = radial.stretch(barrier(special.normal_quantile(u[1:])), wide)
    if skews is not None:
        bend = jnp.where(z < 0, skews[0, :, None], skews[1, :, None]).astype(u.dtype) * jnp.abs(z)
        x, log_jacobian = proposal.place(barrier(z * (1 + bend)))
        log_jacobian += column_sums(special.log(1 + 2 * bend))
        return x, radial.log_density(radius_squared, dimension) - log_jacobian

    position = jnp.where(
        wide, u[0] / DEFENSIVE_SHARE, (u[0] - DEFENSIVE_SHARE) / (1 - DEFENSIVE_SHARE)
    )
    starts, inverses = jnp.cumsum(weights) - weights, inverse(bases)

    def place(k: Array, x: Array) -> Array:
        return jnp.where(position >= starts[k], means[k, :, None] + matmul(bases[k], z), x)

    def add_density(k: Array, total: Array) -> Array:
        distance = column_sums(matmul(inverses[k], x - means[k, :, None]) ** 2)
        return special.log_add(
            total, jnp.log(weights[k]) - log_volumes[k] + radial.log_density(distance, dimension)
        )

    used = jnp.sum(weights > 0)
    x = lax.fori_loop(0, used, place, z)
    return x, lax.fori_loop(0, used, add_density, jnp.full_like(radius_squared, -np.inf))


def integrand(
    target: Target, data: Arrays, seed: Array, lanes: int, proposal: Proposal
) -> Integrand:
    """The posterior's density over the proposal's, as a function on the unit cube."""
    densities = target.vectorised(data, proposal.centring)
    skews = None
    if len(proposal.weights) == 1:
        if proposal.flare is None and target.dimension > 1:
            # A triangular basis keeps each axis with one parameter.
            proposal = proposal._replace(bases=jnp.linalg.qr(proposal.bases[0].T, mode="r").T[None])
        skews = _skews(lambda x: unnormalised(*densities(x)), proposal)

    def log_weights(u: Array) -> Array:
        x, log_density = transform(proposal, skews, u)
        return unnormalised(*densities(x)) - barrier(log_density)

    def coordinates(u: Array) -> Array:
        x, _ = transform(proposal, skews, u[:, None])
        return target.convert(x[:, 0], data, proposal.centring, target.uncentred())

    return Integrand(evenly_spread(seed, target.dimension + 1, lanes), log_weights, coordinates)


def unnormalised(log_prior: Array, log_likelihood: Any) -> Array:
    """The log posterior. Where the prior is zero the likelihood does not matter."""
    return jnp.where(log_prior == -np.inf, log_prior, log_prior + log_likelihood)
