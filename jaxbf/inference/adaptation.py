"""Adaptive mixture importance sampling (Cappé et al. 2008): fit, check, and enrich where it fails.

On the host a mixture gains places as it needs them. In a trace it has them all from the start.
"""

from typing import NamedTuple

import numpy as np

from jaxbf.inference.mixture import Mixture
from jaxbf.inference.modes import Modes
from jaxbf.inference.particles import (
    Particles,
    posterior_draws,
    posterior_draws_cost,
    weighted_draws,
)
from jaxbf.inference.policy import Level
from jaxbf.inference.problem import Problem
from jaxbf.inference.proposal import Proposal, modal_proposal
from jaxbf.inference.transport import Transported
from jaxbf.numerics.arrays import Array, effective_size, log_sum_exp, namespace, needed, shares
from jaxbf.numerics.hashing import derive
from jaxbf.numerics.loops import while_loop
from jaxbf.numerics.points import uniforms
from jaxbf.numerics.trees import choose

EM_STEPS = 3
MAX_NEW_COMPONENTS = 24


class Fit(NamedTuple):
    proposal: Proposal
    particles: Particles
    """They took no part in the proposal's fit."""
    log_evidence: Array
    """A rough one."""
    prior_ess: Array
    checks: Array
    """How many times the mixture had to be fitted."""
    adaptation: Array
    mcmc: Array
    """The evaluations in each of these phases."""


class _Rounds(NamedTuple):
    mixture: Mixture
    best: Mixture
    cost: Array
    """The best mixture's draws for each effective draw."""
    stalled: Array
    """For how many rounds that has hardly fallen; infinite once it is good enough."""
    log_evidence: Array
    rounds: Array


def fit_at_modes(
    problem: Problem, seed: Array, modes: Modes, budget: Array, level: Level, order: tuple | None
) -> Fit:
    """A phase: a mixture that starts from the modes. `order` is that of `modal_proposal`."""
    proposal, cost = modal_proposal(problem, derive(seed, "map"), modes, order)
    fit = fit_and_check(problem, seed, proposal, None, budget, level)
    return fit._replace(adaptation=fit.adaptation + cost)


def fit_and_check(
    problem: Problem,
    seed: Array,
    proposal: Proposal,
    known: Particles | None,
    budget: Array,
    level: Level,
) -> Fit:
    """A phase. Chains that fail a check show where the mixture is wanting, so the next fit uses
    them. A first fit uses the known particles, if there are any."""
    assert proposal.mixture is not None
    xp, mixture, problem = problem.xp, proposal.mixture, Transported(problem, proposal.transport)
    zero = spent = xp.zeros((), int)
    log_evidence, checks = xp.zeros(()), zero
    if known is not None:
        mixture = mixture.refitted(known.y, np.isfinite(known.log_density) * 1.0, EM_STEPS)
        found = _adapt(problem, derive(seed, "known"), mixture, known, level.rounds, level)
        mixture, log_evidence, checks, spent = (
            found.best,
            found.log_evidence,
            zero + 1,
            found.rounds * level.draws,
        )

    def step(state: tuple[Fit, Array]) -> tuple[Fit, Array]:
        fit, _ = state
        mixture, own = fit.proposal.mixture, derive(seed, fit.checks)
        assert mixture is not None
        particles, prior_ess = posterior_draws(problem, own, mixture, level)
        passes = particles.are_covered(fit.log_evidence, level) & (fit.checks > 0)
        going = ~passes & (fit.checks < level.checks) & (fit.adaptation + fit.mcmc < budget)
        found = _adapt(problem, derive(own, "fit"), mixture, particles, level.rounds * going, level)
        # A mixture that was good as it stood has not been fitted to these particles.
        changed = going & ~((found.rounds == 1) & (found.stalled == np.inf) & (fit.checks == 0))
        return Fit(
            Proposal(proposal.transport, _either(changed, found.best, mixture)),
            particles,
            xp.where(going, found.log_evidence, fit.log_evidence),
            prior_ess,
            fit.checks + changed,
            fit.adaptation + found.rounds * level.draws,
            fit.mcmc + posterior_draws_cost(problem, level),
        ), changed

    blank = Particles(xp.zeros((problem.dimension, level.chains)), *xp.zeros((2, level.chains)))
    start = Fit(
        Proposal(proposal.transport, mixture),
        blank,
        log_evidence,
        xp.zeros(()),
        checks,
        zero + spent,
        zero,
    )
    return while_loop(xp, lambda state: state[1], step, (start, xp.ones((), bool)))[0]


def _either(flag: Array, first: Mixture, second: Mixture) -> Mixture:
    """On the host, their sizes may differ."""
    return (
        (first if flag else second) if isinstance(flag, np.bool_) else choose(flag, first, second)
    )


def _adapt(
    problem: Problem,
    seed: Array,
    mixture: Mixture,
    particles: Particles,
    rounds: Array,
    level: Level,
) -> _Rounds:
    """Each round scores the mixture, adds components where the weights are largest, and refits."""
    xp, dimension, count = problem.xp, problem.dimension, level.draws

    # Many components could fit a few particles far better than the posterior, so some only score.
    held_out = np.arange(particles.y.shape[1]) % 4 == 0
    scored, fitted = np.append(held_out, np.ones(count)), np.append(~held_out, np.ones(count))

    def step(now: _Rounds) -> _Rounds:
        mixture, own = now.mixture.evened(0.2), derive(seed, now.rounds)
        drawn, _, log_weights = weighted_draws(problem, own, mixture, count)
        at_particles = particles.log_density - mixture.log_density(particles.y)
        log_mean = log_sum_exp(log_weights) - np.log(count)
        # Its weight, over the mean, is what a point of the posterior costs in draws.
        log_costs = xp.nan_to_num(xp.concatenate([at_particles, log_weights]) - log_mean)
        log_costs = log_costs.clip(-30, np.log(count))
        truncated = xp.minimum(shares(log_weights) * effective_size(log_weights), 3)
        weights = xp.nan_to_num(xp.concatenate([xp.isfinite(at_particles), truncated]))
        weights *= weights > 1e-3
        cost = (weights * scored * xp.exp(log_costs)).sum() / (weights * scored).sum()
        # In many dimensions, small misfits add up to log-normal weights that no mixture cures.
        good = cost < level.good_cost * np.exp(dimension / 40)
        good &= xp.where(weights > 0, log_costs, 0).max() < level.max_log_weight(dimension)
        stalled = xp.where(good, np.inf, xp.where(cost < 0.8 * now.cost, 0, now.stalled + 1))
        best = _either(good | (cost < now.cost), mixture, now.best)
        if xp is not np or (stalled < 2 and weights.any()):
            at = needed(weights > 0)
            y = xp.nan_to_num(xp.hstack([particles.y, drawn])[:, at])
            mixture = _enriched(own, mixture, y, weights[at], log_costs[at], level)
            mixture = mixture.refitted(y, (weights * fitted)[at], EM_STEPS * (stalled < 2))
        return _Rounds(mixture, best, xp.fmin(cost, now.cost), stalled, log_mean, now.rounds + 1)

    zero = xp.zeros(())
    start = _Rounds(mixture, mixture, zero + np.inf, zero, zero, xp.zeros((), int))
    return while_loop(xp, lambda now: (now.stalled < 2) & (now.rounds < rounds), step, start)


def _enriched(
    seed: Array, mixture: Mixture, y: Array, weights: Array, log_costs: Array, level: Level
) -> Mixture:
    """With new components at points that cost many draws, as far as the points can inform them."""
    xp = namespace(mixture, y)
    informed = weights.sum() / (8 * len(y) + 16) - mixture.used
    added = xp.minimum(informed, xp.clip(mixture.used, 3, MAX_NEW_COMPONENTS)).astype(int)
    if xp is np:
        mixture = mixture.with_places(
            int(np.clip(level.components, mixture.used, mixture.used + max(added, 0)))
        )
    totals = xp.cumsum(weights * xp.exp(xp.minimum(log_costs, 5)))
    offsets = uniforms(derive(seed, "split"), 1, len(mixture.weights))[0]
    return mixture.split(y[:, xp.searchsorted(totals, offsets * totals[-1])], added)
