"""Posterior draws that are independent of a mixture's fit, and so can check it."""

from typing import NamedTuple

import numpy as np

from jaxbf.inference import moves, policy
from jaxbf.inference.missed_mass import missed_share
from jaxbf.inference.mixture import Mixture
from jaxbf.inference.policy import Level
from jaxbf.inference.problem import Problem, possible, unnormalised
from jaxbf.inference.proposal import Proposal
from jaxbf.numerics.arrays import Array, effective_size, log_sum_exp, shares, systematic
from jaxbf.numerics.hashing import derive
from jaxbf.numerics.loops import fori_loop
from jaxbf.numerics.points import evenly_spread, uniforms

_POWERS = np.array([1, 0.5, 0.2, 0.05, 0.01, 1e-3, 1e-5, 1e-8])


class Particles(NamedTuple):
    """Equally weighted columns, in the coordinates that a transport map starts from."""

    y: Array
    log_density: Array
    log_weights: Array
    """Under the mixture that they check."""

    @staticmethod
    def of(problem: Problem, proposal: Proposal, x: Array) -> "Particles":
        """From draws in the problem's own coordinates."""
        assert proposal.mixture is not None
        y, log_jacobian = proposal.transport.inverse(x)
        density = possible(problem.log_posterior(x) + log_jacobian)
        return Particles(y, density, density - proposal.mixture.log_density(y))

    def joined(self, other: "Particles") -> "Particles":
        return Particles(*(np.concatenate(both, -1) for both in zip(self, other, strict=True)))

    def are_covered(self, log_evidence: Array, level: Level) -> Array:
        """Whether next to none of them lies where the mixture draws too seldom."""
        dimension, count = self.y.shape
        reach = log_evidence + level.max_log_weight(dimension)
        return missed_share(-np.log(count), self.log_weights, reach) <= policy.MAX_UNFITTED_SHARE


def weighted_draws(problem: Problem, seed: Array, mixture: Mixture, count: int) -> tuple:
    """Draws from a mixture, with their log posterior densities and their log weights."""
    u = evenly_spread(seed, problem.dimension + 1, count).block(0, problem.xp.result_type(float))
    density = problem.log_posterior(y := mixture.from_unit_cube(u))
    return y, density, possible(density - mixture.log_density(y))


def posterior_draws(
    problem: Problem, seed: Array, mixture: Mixture, level: Level
) -> tuple[Particles, Array]:
    """Particles, and the effective number of prior draws behind them.

    They are resampled from the mixture, and from the prior where the mixture does not go. Markov
    moves then carry them into any tail that neither has drawn.
    """
    xp, count = problem.xp, level.chains
    y, _, log_weights = weighted_draws(problem, derive(seed, "mixture"), mixture, count)
    log_mean = log_sum_exp(log_weights) - np.log(count)
    # Chains that all began at one point could not move, so very uneven weights are tempered.
    enough = effective_size(_POWERS[:, None] * log_weights) > count / 32
    power = xp.where(enough, _POWERS, _POWERS[-1]).max()

    u = uniforms(derive(seed, "prior"), problem.uniforms, 2 * count)
    x, log_masses = problem.from_unit_cube(u)
    log_prior, log_likelihood = problem.log_densities(drawn := problem.centred(x))
    density = possible(unnormalised(log_prior, log_likelihood))
    log_masses = xp.where(density > -np.inf, possible(log_masses + log_likelihood), -np.inf)
    distant = density - mixture.log_density(drawn) - log_mean > np.log(count)
    pooled = [
        xp.log(xp.nan_to_num(shares(power * log_weights))) + log_mean,
        xp.where(distant, log_masses - np.log(2 * count), -np.inf),
    ]
    chosen = systematic(xp.nan_to_num(shares(xp.concatenate(pooled))), count, 0.5)
    # Both halves of the population get a like share of each source.
    chains = moves.Chains.at(xp.hstack([y, drawn])[:, chosen.reshape(-1, 2).T.ravel()])

    # Without HMC, only a local scale can follow a ridge.
    few = problem.dimension < policy.MIN_HMC_DIMENSION
    scales = mixture.serving(chains.x).scales.transpose(1, 2, 0) if few else None

    def move(index: Array, chains: moves.Chains) -> moves.Chains:
        return moves.sweep(problem, derive(seed, "moves", index), chains, 1.0, scales)

    chains = fori_loop(xp, 0, level.sweeps, move, chains)
    density = possible(chains.log_prior + chains.log_likelihood)
    particles = Particles(chains.x, density, density - mixture.log_density(chains.x))
    return particles, effective_size(log_masses)


def posterior_draws_cost(problem: Problem, level: Level) -> int:
    return level.chains * (3 + level.sweeps * moves.sweep_size(problem))
