"""Adaptive mixture importance sampling (Cappé et al. 2008), and the draws that check it."""

from typing import NamedTuple

import numpy as np

from jaxbf.inference import moves, policy
from jaxbf.inference.mixture import Mixture
from jaxbf.inference.problem import Problem, possible, unnormalised
from jaxbf.inference.proposal import Proposal
from jaxbf.inference.transport import Transport, Transported
from jaxbf.numerics.arrays import Array, effective_size, log_sum_exp, needed, shares, systematic
from jaxbf.numerics.hashing import derive
from jaxbf.numerics.loops import fori_loop
from jaxbf.numerics.points import evenly_spread, uniforms
from jaxbf.numerics.trees import choose

EM_STEPS = 3
MAX_NEW_COMPONENTS = 24
_POWERS = np.array([1, 0.5, 0.2, 0.05, 0.01, 1e-3, 1e-5, 1e-8])


class Particles(NamedTuple):
    """Equally weighted posterior draws, as columns, in the coordinates of a transport map."""

    y: Array
    log_density: Array
    log_weights: Array
    """Under the mixture that they were made to check."""


class Adaptation(NamedTuple):
    """The state of one data set's fit."""

    mixture: Mixture
    best: Mixture
    cost: Array
    """The best mixture's draws for each effective draw."""
    stalled: Array
    """For how many rounds that has hardly fallen; infinite once it is good enough."""
    log_evidence: Array
    """A rough one, from the last round."""

    @property
    def going(self) -> Array:
        return self.stalled < 2


def _weighted_draws(problem: Problem, seed: Array, mixture: Mixture, count: int) -> tuple:
    u = evenly_spread(seed, problem.dimension + 1, count).block(0, problem.xp.result_type(float))
    y = mixture.from_unit_cube(u)
    density = problem.log_posterior(y)
    return y, density, possible(density - mixture.log_density(y))


def posterior_draws(
    problem: Problem, seed: Array, proposal: Proposal, sweeps: Array, count: int
) -> tuple[Particles, Array, Array]:
    """A phase: draws, the effective number of prior draws behind them, and the evaluations.

    They are resampled from the proposal, and from the prior where the proposal does not go. Markov
    moves then carry them into any tail that neither has drawn.
    """
    assert proposal.mixture is not None
    xp, mixture, problem = problem.xp, proposal.mixture, Transported(problem, proposal.transport)
    y, heights, log_weights = _weighted_draws(problem, derive(seed, "proposal"), mixture, 2 * count)
    log_mean = log_sum_exp(log_weights) - np.log(2 * count)
    # Chains that all began at one point could not move, so very uneven weights are tempered.
    enough = effective_size(_POWERS[:, None] * log_weights) > count / 16
    power = xp.where(enough, _POWERS, _POWERS[-1]).max()

    x, log_masses = problem.from_unit_cube(
        uniforms(derive(seed, "prior"), problem.uniforms, 2 * count)
    )
    drawn = problem.centred(x)
    log_prior, log_likelihood = problem.log_densities(drawn)
    density = possible(unnormalised(log_prior, log_likelihood))
    log_masses = xp.where(density > -np.inf, possible(log_masses + log_likelihood), -np.inf)
    distant = density - mixture.log_density(drawn) - log_mean > np.log(count)
    pooled = [
        xp.log(xp.nan_to_num(shares(power * log_weights))) + log_mean,
        xp.where(distant, log_masses - np.log(2 * count), -np.inf),
    ]
    chosen = systematic(xp.nan_to_num(shares(xp.concatenate(pooled))), count, 0.5)
    # Both halves of the population get a like share of each source.
    chosen = chosen.reshape(-1, 2).T.ravel()
    chains = moves.Chains.at(xp.hstack([y, drawn])[:, chosen])
    chains = chains._replace(log_prior=xp.concatenate([heights, density])[chosen])

    def move(index: Array, chains: moves.Chains) -> moves.Chains:
        return moves.sweep(problem, derive(seed, "moves", index), chains, 1.0)

    chains = fori_loop(xp, 0, sweeps, move, chains)
    density = possible(chains.log_prior + chains.log_likelihood)
    particles = Particles(chains.x, density, density - mixture.log_density(chains.x))
    return particles, effective_size(log_masses), count * (4 + sweeps * moves.sweep_size(problem))


def transported(problem: Problem, _seed: Array, proposal: Proposal, x: Array) -> Particles:
    """A phase: draws from elsewhere, in the proposal's coordinates."""
    assert proposal.mixture is not None
    y, log_jacobian = proposal.transport.inverse(x)
    density = possible(problem.log_posterior(x) + log_jacobian)
    return Particles(y, density, density - proposal.mixture.log_density(y))


def adapt(
    problem: Problem,
    seed: Array,
    state: Adaptation,
    transport: Transport,
    particles: Particles,
    level: policy.Level,
) -> Adaptation:
    """A phase: score the mixture, add components where the weights are largest, and refit it."""
    xp, dimension, count = problem.xp, problem.dimension, level.draws
    problem, mixture = Transported(problem, transport), state.mixture.evened(0.1)
    drawn, _, log_weights = _weighted_draws(problem, seed, mixture, count)
    at_particles = particles.log_density - mixture.log_density(particles.y)
    # Its weight, over the mean, is what a point of the posterior costs in draws.
    log_mean = log_sum_exp(log_weights) - np.log(count)
    log_costs = xp.concatenate([at_particles, log_weights]) - log_mean
    truncated = xp.minimum(shares(log_weights) * effective_size(log_weights), 3)
    weights = xp.nan_to_num(xp.concatenate([xp.isfinite(at_particles), truncated]))
    weights, log_costs = (
        weights * (weights > 1e-3),
        xp.nan_to_num(log_costs).clip(-30, np.log(count)),
    )
    cost = (weights * xp.exp(log_costs)).sum() / weights.sum()
    # In many dimensions, small misfits add up to log-normal weights that no mixture improves on.
    good = cost < level.good_cost * np.exp(dimension / 40)
    good &= (
        xp.where(weights > 0, log_costs, 0).max()
        < level.max_log_weight(dimension)
    )
    stalled = xp.where(good, np.inf, xp.where(cost < 0.8 * state.cost, 0, state.stalled + 1))
    best = choose(good | (cost < state.cost), mixture, state.best)

    at = needed(weights > 0)
    y = xp.nan_to_num(xp.hstack([particles.y, drawn])[:, at])
    weights, urgency = weights[at], (weights * xp.exp(xp.minimum(log_costs, 5)))[at]
    if xp is not np or (stalled < 2 and len(weights)):
        affordable = weights.sum() / (4 * dimension + 8) - mixture.used
        added = xp.minimum(affordable, xp.clip(mixture.used, 3, MAX_NEW_COMPONENTS)).astype(int)
        offsets = uniforms(derive(seed, "split"), 1, len(mixture.weights))[0]
        totals = xp.cumsum(urgency)
        mixture = mixture.split(y[:, xp.searchsorted(totals, offsets * totals[-1])], added)
        mixture = mixture.refitted(y, weights, EM_STEPS * (stalled < 2))
    return Adaptation(mixture, best, xp.fmin(cost, state.cost), stalled, log_mean)
