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
from jaxbf.inference.transport_fits import fit_to_gradients, gradient_fit_size
from jaxbf.numerics import radial, special
from jaxbf.numerics.arrays import Array, barrier, namespace, shares
from jaxbf.numerics.linear import column_sums
from jaxbf.numerics.points import Points, evenly_spread
from jaxbf.numerics.trees import choose, select


class Proposal(NamedTuple):
    transport: Transport
    mixture: Mixture | None = None
    """None stands for one standard component."""

    def base_draws(self, u: Array) -> tuple[Array, Array, Array]:
        """Draws from the mixture, from points with one more coordinate; their log density; and the
        density that normal components would give, over that."""
        if self.mixture is not None:
            return (y := self.mixture.from_unit_cube(u)), *self.mixture.log_density_and_control(y)
        z = barrier(special.normal_quantile(u[:-1]))
        y, squared = radial.stretch(z, u[-1] < radial.DEFENSIVE_SHARE)
        log_density = barrier(radial.log_density(squared, len(y)))
        return y, log_density, namespace(y).exp(radial.log_normal(squared, len(y)) - log_density)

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
    with_control: Callable[[Array], tuple[Array, Array | None]] | None = None
    """The log weights again, and a control variate whose mean is 0."""


def importance_integrand(
    problem: Problem, seed: Array, lanes: int, proposal: Proposal
) -> Integrand:
    """The posterior's density over the proposal's.

    Heavy tails make the weights vary even for a Gaussian posterior. The weights of a Gaussian,
    whose mean is known, take most of that noise out again (Owen and Zhou 2000).
    """

    def draw(u: Array) -> tuple[Array, Array, Array]:
        own = jax.tree.map(lambda leaf: leaf.astype(u.dtype), proposal)
        y, log_density, ratio = own.base_draws(u)
        x, log_jacobian = own.transport.forward(y)
        return x, barrier(log_density - log_jacobian), ratio - 1

    def with_control(u: Array) -> tuple[Array, Array | None]:
        x, log_density, control = draw(u)
        return unnormalised(*problem.log_densities(x)) - log_density, control

    points = evenly_spread(seed, problem.dimension + 1, lanes)
    return Integrand(
        points, lambda u: with_control(u)[0], lambda u: problem.uncentred(draw(u)[0]), with_control
    )


def laplace_proposal(
    problem: Problem, seed: Array, mode: Modes, order: tuple[int, ...] | None = None, steps: int = 0
) -> tuple[Proposal, Array]:
    """A phase: the ellipsoid of the curvature at one mode, with tails to match the posterior's, and
    the evaluations that it took. Given an order of the coordinates, gradients then couple them."""
    transport, cost = Transport(mode.x, mode.scale, mode.log_det), axis_probes(len(mode.x)).shape[1]
    if order is not None:
        transport = fit_to_gradients(problem, seed, transport, np.array(order), steps)
        cost += steps * gradient_fit_size(problem.dimension)
    return Proposal(with_tails(problem, transport)), problem.xp.asarray(cost)


def modal_proposal(
    problem: Problem, seed: Array, modes: Modes, order: tuple[int, ...] | None
) -> tuple[Proposal, Array]:
    """The proposal that adaptation starts from, and the evaluations that it took.

    Each mode gets a component. Given an order of the coordinates, a lone, smooth mode gets a
    coupled transport map instead.
    """
    xp, dimension = problem.xp, problem.dimension
    modes, cost = (
        calibrated(problem, modes) if xp is not np or not modes.regular.all() else (modes, 0)
    )
    weights = xp.nan_to_num(shares(modes.value + modes.log_det))
    # Laplace's mass can be far too low where a mode is not Gaussian.
    matter = modes.found & (weights > policy.NEGLIGIBLE_SHARE * np.exp(-min(dimension, 20)))
    first = xp.argsort(~matter, stable=True)
    mixture = select(Mixture(weights * matter, modes.x, modes.scale), first)
    mixture = mixture._replace(weights=mixture.weights / mixture.weights.sum()).evened(0.1)
    identity = Transport.identity(dimension)
    is_lone = (mixture.used == 1) & modes.regular[first[0]]
    if order is None or (xp is np and not is_lone):
        return Proposal(identity, mixture), xp.asarray(cost)
    (transport, _), fitting = laplace_proposal(
        problem, seed, select(modes, first[0]), order, policy.COUPLING_STEPS
    )
    lone = Proposal(transport, Mixture.standard(dimension).with_places(len(weights)))
    several = Proposal(
        jax.tree.map(xp.zeros_like, transport)._replace(scale=identity.scale), mixture
    )
    return choose(is_lone, lone, several), cost + fitting
