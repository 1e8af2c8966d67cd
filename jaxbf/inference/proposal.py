"""The proposal of importance and bridge sampling: a mixture, passed through a transport map."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np

from jaxbf.inference import policy
from jaxbf.inference.mixture import Mixture
from jaxbf.inference.modes import Modes, calibrated
from jaxbf.inference.problem import Problem, unnormalised
from jaxbf.inference.transport import Transport, axis_probes, with_tails
from jaxbf.inference.transport_fits import GRADIENT_STEPS, fit_to_gradients, gradient_fit_size
from jaxbf.numerics import radial, special
from jaxbf.numerics.arrays import Array, barrier, namespace, shares
from jaxbf.numerics.linear import column_sums
from jaxbf.numerics.points import Points, evenly_spread
from jaxbf.numerics.trees import choose, select


class Proposal(NamedTuple):
    transport: Transport
    mixture: Mixture | None = None
    """None stands for one standard component."""

    def base_draws(self, u: Array) -> tuple[Array, Array]:
        """Draws from the mixture, and their log density."""
        if self.mixture is not None:
            return (y := self.mixture.from_unit_cube(u)), self.mixture.log_density(y)
        z = barrier(special.normal_quantile(u[1:]))
        y, radius_squared = radial.stretch(z, u[0] < radial.DEFENSIVE_SHARE)
        return y, radial.log_density(radius_squared, len(y))

    def from_unit_cube(self, u: Array) -> tuple[Array, Array]:
        """Draws and their log density, from points with one coordinate more than they have."""
        y, log_density = self.base_draws(u)
        x, log_jacobian = self.transport.forward(y)
        return x, log_density - log_jacobian

    def log_density(self, x: Array) -> Array:
        y, log_jacobian = self.transport.inverse(x)
        if self.mixture is None:
            return radial.log_density(column_sums(y**2), len(y)) - log_jacobian
        return self.mixture.log_density(y) - log_jacobian


class Integrand(NamedTuple):
    """A function on the unit cube whose mean is the evidence. Its points are columns."""

    points: Points
    log_weights: Callable[[Array], Array]
    """In the points' precision."""
    coordinates: Callable[[Array], Array]
    """The uncentred coordinates that the points stand for."""


def importance_integrand(
    problem: Problem, seed: Array, lanes: int, proposal: Proposal
) -> Integrand:
    """The posterior's density over the proposal's."""

    def draw(u: Array) -> tuple[Array, Array]:
        return jax.tree.map(lambda leaf: leaf.astype(u.dtype), proposal).from_unit_cube(u)

    def log_weights(u: Array) -> Array:
        x, log_density = draw(u)
        return unnormalised(*problem.log_densities(x)) - barrier(log_density)

    points = evenly_spread(seed, problem.dimension + 1, lanes)
    return Integrand(points, log_weights, lambda u: problem.uncentred(draw(u)[0]))


def probe_count(dimension: int) -> int:
    return axis_probes(dimension).shape[1]


def laplace_proposal(problem: Problem, _seed: Array, mode: Modes) -> Proposal:
    """A phase: the ellipsoid of the curvature at one mode, with tails to match the posterior's."""
    return Proposal(with_tails(problem, Transport(mode.x, mode.scale, mode.log_det)))


def modal_proposal(
    problem: Problem, seed: Array, modes: Modes, order: tuple[int, ...] | None
) -> tuple[Proposal, Array]:
    """A phase: the proposal that adaptation starts from, and the evaluations that it took.

    A lone mode gets a transport map, and several get a component each.

    Args:
        order: If given, the map has a coupling, with the coordinates in this order.
    """
    xp, dimension = problem.xp, problem.dimension
    regular, cost = modes.regular.all(), probe_count(dimension)
    if xp is not np or not regular:
        modes, cost = calibrated(problem, modes)
    weights = xp.nan_to_num(shares(modes.value + modes.log_det))
    # Laplace's mass can be far too low where a mode is not Gaussian.
    matter = modes.found & (weights > policy.NEGLIGIBLE_SHARE * np.exp(-min(dimension, 20)))
    first = xp.argsort(~matter, stable=True)
    mixture = select(Mixture(weights * matter, modes.x, modes.scale), first)
    mixture = mixture._replace(weights=mixture.weights / mixture.weights.sum()).evened(0.1)
    transport = Transport(mixture.centres[0], mixture.scales[0], mixture.log_dets[0])
    if order is not None:
        transport = fit_to_gradients(problem, seed, transport, np.array(order))
        cost += GRADIENT_STEPS * gradient_fit_size(dimension)
    transport = with_tails(problem, transport)
    lone = Proposal(transport, Mixture.standard(dimension).with_places(len(weights)))
    identity = jax.tree.map(xp.zeros_like, transport)._replace(scale=np.eye(dimension))
    is_lone = (mixture.used == 1) & (not any(problem.integers))
    return choose(is_lone, lone, Proposal(identity, mixture)), namespace(weights).asarray(cost)
