"""The loop that fits a mixture, checks it against Markov chains, and enriches it where it fails."""

from typing import NamedTuple

import numpy as np

from jaxbf.inference import adaptation, policy
from jaxbf.inference.adaptation import Adaptation, Particles
from jaxbf.inference.missed_mass import missed_share
from jaxbf.inference.mixture import Mixture
from jaxbf.inference.modes import Modes
from jaxbf.inference.policy import Level
from jaxbf.inference.proposal import Proposal, modal_proposal
from jaxbf.inference.transport import Transport
from jaxbf.model.target import Target
from jaxbf.numerics.arrays import Array
from jaxbf.numerics.trees import concatenate, repeated, select
from jaxbf.runtime.runner import Runner


class Fit(NamedTuple):
    proposal: Proposal
    particles: Particles
    """They took no part in the proposal's fit."""
    log_evidence: Array
    """A rough one."""
    adaptation: Array
    mcmc: Array
    """The evaluations in each of these phases."""
    budget: Array


def covers(particles: Particles, log_evidence: Array, level: Level) -> Array:
    """Whether next to none of the particles lies where the mixture draws too seldom."""
    _, dimension, count = particles.y.shape
    reach = log_evidence[:, None] + level.max_log_weight(dimension)
    return missed_share(-np.log(count), particles.log_weights, reach) <= policy.MAX_UNFITTED_SHARE


def at_modes(runner: Runner, modes: Modes) -> tuple[Proposal, Array]:
    """The proposal to start from, and the evaluations that it took."""
    target = runner.target
    coupled = target.dimension >= policy.MIN_COUPLED_DIMENSION and not any(target.integers)
    order = _scales_first(target) if coupled and target.gradients.cost else None
    return runner.run(modal_proposal, modes, order=order)


def posterior_draws(runner: Runner, proposal: Proposal, level: Level) -> tuple[Particles, Array, Array]:
    sweeps = np.full(runner.size, level.sweeps)
    return runner.run(adaptation.posterior_draws, proposal, sweeps, count=level.chains)


def fit_and_check(
    runner: Runner, proposal: Proposal, particles: Particles, level: Level, budget: Array
) -> Fit:
    """Chains that fail a check show where the mixture is wanting, so the next fit uses them."""

    def step(runner: Runner, fit: Fit) -> Fit:
        adapted, rounds = _adapted(runner.reseeded("fit"), fit, level)
        proposal = fit.proposal._replace(mixture=adapted.best)
        particles, _, cost = posterior_draws(runner.reseeded("check"), proposal, level)
        return Fit(proposal, particles, adapted.log_evidence, fit.adaptation + rounds * level.draws, fit.mcmc + cost, fit.budget)

    def going(fit: Fit) -> Array:
        return ~covers(fit.particles, fit.log_evidence, level) & (fit.adaptation + fit.mcmc < fit.budget)

    zeros = np.zeros(runner.size, int)
    first = step(runner, Fit(proposal, particles, zeros * 1.0, zeros, zeros, budget))
    return runner.repeat(step, first, going, level.checks - 1)


def _adapted(runner: Runner, fit: Fit, level: Level) -> tuple[Adaptation, Array]:
    """The state after the last round, and the number of rounds. Alone, a mixture can grow."""
    alone, mixture = runner.job.is_single, fit.proposal.mixture
    assert mixture is not None

    def step(runner: Runner, state: tuple[Adaptation, Array, Fit]) -> tuple:
        now, rounds, fit = state
        if alone:
            used = now.mixture.used[0]
            wanted = min(used + np.clip(used, 3, adaptation.MAX_NEW_COMPONENTS), level.components)
            mixture, best = (_with_places(each, max(wanted, used)) for each in now[:2])
            now = now._replace(mixture=mixture, best=best)
        now = runner.run(adaptation.adapt, now, fit.proposal.transport, fit.particles, level=level)
        return now, rounds + 1, fit

    def going(state: tuple[Adaptation, Array, Fit]) -> Array:
        now, rounds, fit = state
        return now.going & (fit.adaptation + fit.mcmc + rounds * level.draws < fit.budget)

    zeros = np.zeros(runner.size)
    start = Adaptation(mixture, mixture, zeros + np.inf, zeros, zeros), zeros.astype(int), fit
    found, rounds, _ = runner.repeat(step, start, going, level.rounds)
    return found._replace(best=_with_places(found.best, found.best.used[0])) if alone else found, rounds


def _with_places(mixture: Mixture, count: int) -> Mixture:
    """For one data set. Sizes are powers of two, so that few programs can serve them all."""
    return repeated(select(mixture, 0).with_places(2 ** int(count - 1).bit_length()), 1)


def broadened(proposal: Proposal | None, x: Array, level: Level) -> Proposal:
    """For one data set: with a component around all of these draws."""
    if proposal is None:
        return repeated(Proposal(Transport.identity(x.shape[1]), Mixture.around(x[0])), 1)
    transport, mixture = select(proposal, 0)
    assert mixture is not None
    broad = Mixture.around(transport.inverse(x[0])[0])
    known = mixture.with_places(min(mixture.used, level.components - 1)).evened(0.5)
    both = concatenate([known, broad._replace(weights=broad.weights / 4)])
    return repeated(Proposal(transport, both._replace(weights=both.weights / both.weights.sum())), 1)


def _scales_first(target: Target) -> tuple[int, ...]:
    """The coordinates: first those of single parameters, and of them first the bounded ones."""

    def precedence(name: str) -> tuple:
        box, at = target.supports[name], target.coordinates[name]
        unbounded = box is not None and bool(np.isinf(box[0]).all())
        return at.stop - at.start > 4, unbounded, at.stop - at.start

    every, names = range(target.dimension), sorted(target.free, key=precedence)
    return tuple(index for name in names for index in every[target.coordinates[name]])
