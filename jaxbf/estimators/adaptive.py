"""What `Auto` does when a Laplace proposal is not enough: fit a mixture, check it, and sample.

Data sets of a large batch make a first, small attempt together. Any other goes through larger ones
alone, and the later of those bring in SMC.
"""

from dataclasses import dataclass, replace

import jax
import numpy as np

from jaxbf.estimators.final_run import SAMPLING_TROUBLE, FinalRun
from jaxbf.estimators.method import Estimate, Typical
from jaxbf.estimators.mode_search import search_widely
from jaxbf.estimators.smc import MAX_PARTICLES, temper_islands
from jaxbf.estimators.tempering import Tempering
from jaxbf.inference import adaptation, policy
from jaxbf.inference.adaptation import Adaptation, Particles
from jaxbf.inference.mixture import Mixture
from jaxbf.inference.modes import Modes
from jaxbf.inference.policy import Level
from jaxbf.inference.proposal import Proposal, modal_proposal
from jaxbf.inference.search import Search
from jaxbf.inference.transport import Transport
from jaxbf.model.target import Target
from jaxbf.numerics.arrays import Array, log_sum_exp
from jaxbf.numerics.trees import concatenate, repeated, select
from jaxbf.results.status import Diagnosis
from jaxbf.runtime.runner import Runner

CURABLE = *SAMPLING_TROUBLE, Diagnosis.SEARCHES_DISAGREE, Diagnosis.OVER_TOLERANCE


@dataclass
class Attempts:
    """On some data sets, with the evaluations that each has spent in each phase."""

    runner: Runner
    final_run: FinalRun
    spent: dict[str, Array]

    @property
    def total(self) -> Array:
        return sum(self.spent.values())

    @property
    def left(self) -> int:
        return int(self.final_run.budget - self.total.max())

    def _charge(self, phase: str, evaluations: Array | int) -> None:
        self.spent = self.spent | {phase: self.spent[phase] + evaluations}

    def _fresh(self) -> Runner:
        """Each phase has random numbers of its own."""
        self.runner = self.runner.reseeded("attempt")
        return self.runner

    def together(self, search: Search) -> Estimate:
        """The first attempt, for settled searches that found few modes."""
        level = _suited(policy.BATCHED_LEVEL, self.runner.target)
        proposal = self._at_modes(select(search.modes, np.s_[:, : level.components]))
        particles, prior_ess = self._chains(proposal, level._replace(sweeps=0))
        proposal = self._adapted(proposal, particles, level)
        unsure = ~search.modes.regular[:, 0] & (prior_ess < policy.MIN_PRIOR_ESS)
        doubt = np.where(unsure, Diagnosis.SEARCHES_DISAGREE, Diagnosis.NONE)
        estimate = self._sample(proposal, self._chains(proposal, level)[0], level, doubt)
        return self._finished(estimate, search, search.modes.x[:, 0])

    def alone(self, search: Search, settled: Array, best: Estimate) -> Estimate:
        """The best estimate within the budget, for one data set."""
        runner, target = self.runner, self.runner.target
        starts, proposal, tempers = None, None, any(target.integers)
        typical, kept = search.modes.x[:, 0], list[Particles]()
        for number, level in enumerate(_suited(each, target) for each in policy.LEVELS):
            if self.left < policy.MIN_EVALUATIONS_TO_ADAPT:
                break
            if number or not settled or search.modes.x.shape[1] == policy.SHORT.modes:
                before = search
                search, settled = search_widely(
                    runner, search, search.evaluations + self.left / 4, starts
                )
                self._charge("search", search.evaluations - before.evaluations)
                if log_sum_exp(search.modes.log_mass) > log_sum_exp(before.modes.log_mass) + 0.01:
                    proposal = None
            modes, sources = search.modes, list[Particles]()
            if proposal is None and modes.found.any():
                count = min(modes.found.sum(), level.components * 3 // 4)
                proposal, kept = self._at_modes(select(modes, np.s_[:, :count])), []
            if proposal is not None:
                particles, prior_ess = self._chains(proposal, level)
                tempers |= not modes.regular[0, 0] and prior_ess[0] < policy.MIN_PRIOR_ESS
                sources.append(particles)
            small = target.dimension <= policy.MAX_TEMPERED_DIMENSION
            tempering = tempers or proposal is None or (small and (level.tempers or not settled))
            if tempering and (x := self._tempered(modes, level, number)) is not None:
                proposal = _broadened(proposal, x, level)
                sources.append(runner.run(adaptation.transported, proposal, x))
            tempering = tempering and x is not None
            if proposal is None:
                break
            fitted = self._adapted(proposal, _joined(kept + sources), level)
            held_out = [self._chains(fitted, level)[0]]
            if tempering and (x := self._tempered(modes, level, number)) is not None:
                held_out.append(runner.run(adaptation.transported, fitted, x))
            if self.left < 2048:
                break
            proposal, particles, kept = fitted, _joined(held_out), held_out
            best = self._sample(proposal, particles, level, np.zeros(1, int))
            # The highest mode may lie in a funnel's neck, which is no place to measure rounding.
            x = select(proposal, 0).transport.forward(particles.y[0])[0]
            typical = x[None, :, np.argsort(particles.log_density[0])[x.shape[1] // 2]]
            lucky = modes.lucky_share(best.log_evidence) > self.final_run.tolerance
            if best.diagnosis == Diagnosis.NONE and (
                lucky or not (settled or tempering or not small)
            ):
                best = best._replace(diagnosis=np.array([Diagnosis.SEARCHES_DISAGREE]))
            if best.diagnosis[0] not in CURABLE:
                return self._finished(best, search, typical)
            # The places that the proposal serves worst may lead to modes that the search missed.
            worst = np.argsort(-self._log_weights(proposal, particles)[0])[:16]
            starts = runner.problem().uncentred(x[:, worst])[None]
        if kept and best.diagnosis != Diagnosis.OVER_TOLERANCE:
            best = self._fall_back(best, search.modes)
        return self._finished(best, search, typical)

    def _at_modes(self, modes: Modes) -> Proposal:
        target = self.runner.target
        coupled = target.dimension >= policy.MIN_COUPLED_DIMENSION and not any(target.integers)
        coupled &= self.runner.job.many or bool(modes.regular[0, 0] and modes.x.shape[1] <= 4)
        order = _scales_first(target) if coupled and target.gradients.cost else None
        proposal, cost = self._fresh().run(modal_proposal, modes, order=order)
        self._charge("adaptation", cost)
        return proposal

    def _chains(self, proposal: Proposal, level: Level) -> tuple[Particles, Array]:
        """Posterior draws, and the effective number of prior draws behind them."""
        sweeps = np.full(self.runner.size, level.sweeps)
        found = self._fresh().run(adaptation.posterior_draws, proposal, sweeps, count=level.chains)
        self._charge("mcmc", found[2])
        return found[:2]

    def _tempered(self, modes: Modes, level: Level, number: int) -> Array | None:
        """Draws from an independent run of SMC, unless it fails or clearly misses the main mode."""
        run = Tempering(self._fresh(), 2, level.chains // 2, patience=max(number, 1))
        finished = run.temper(self.left / 3)
        self._charge("smc", run.evaluations)
        least = modes.log_mass[modes.regular].max(initial=-np.inf) - 10 - modes.x.shape[-1]
        return run.chains.x[None] if finished and run.log_evidence.max() > least else None

    def _adapted(self, proposal: Proposal, particles: Particles, level: Level) -> Proposal:
        assert proposal.mixture is not None
        runner, size = self._fresh(), self.runner.size

        def step(runner: Runner, state: tuple) -> tuple:
            fit, proposal, particles, rounds = state
            if runner.job.is_single:
                fit = _with_room(fit, level)
            fit = runner.run(adaptation.adapt, fit, proposal, particles, level=level)
            return fit, proposal, particles, rounds + 1

        fit = Adaptation(proposal.mixture, proposal.mixture, np.full(size, np.inf), np.zeros(size))
        state = fit, Proposal(proposal.transport), particles, np.zeros(size, int)
        rounds = (
            min(level.rounds, max(1, self.left // (4 * level.draws)))
            if runner.job.is_single
            else level.rounds
        )
        fit, _, _, rounds = runner.repeat(step, state, lambda state: state[0].going, rounds)
        self._charge("adaptation", rounds * level.draws)
        best = _with_places(fit.best, fit.best.used[0]) if runner.job.is_single else fit.best
        return proposal._replace(mixture=best)

    def _log_weights(self, proposal: Proposal, particles: Particles) -> Array:
        return self.runner.run(adaptation.log_weights_at, proposal.mixture, particles)

    def _sample(
        self, proposal: Proposal, held_out: Particles, level: Level, doubt: Array
    ) -> Estimate:
        longest = max(
            level.max_final_draws, 50 / self.final_run.tolerance**2 * self.runner.job.is_single
        )
        run, total = replace(self.final_run, max_draws=longest), self.total
        draws = (
            min(level.final_draws, self.left // 1024 * 1024)
            if self.runner.job.is_single
            else level.final_draws
        )
        estimate = run(
            self._fresh(), proposal, total, doubt, self._log_weights(proposal, held_out), draws
        )
        self._charge("importance", estimate.n_evaluations - total)
        return estimate

    def _finished(self, estimate: Estimate, search: Search, typical: Array) -> Estimate:
        seen = {"evaluations": self.spent, "modes": search.modes.found.sum(-1)}
        return estimate._replace(
            n_evaluations=self.total,
            diagnostics=estimate.diagnostics | seen,
            typical=Typical(typical, self.runner.centring, search.nan_seen),
        )

    def _fall_back(self, estimate: Estimate, modes: Modes) -> Estimate:
        """Where no proposal fits, SMC's own estimate may still be valid, if imprecise."""
        tempered, needed = self._temper_to_tolerance(select(modes, 0))
        # Importance sampling that misses mass comes out low, so it still bounds the truth.
        margin = 2 * np.hypot(tempered.standard_error, estimate.standard_error)
        if (
            tempered.diagnosis != Diagnosis.NONE
            or tempered.log_evidence < estimate.log_evidence - margin
        ):
            unfitted = np.isin(estimate.diagnosis, [Diagnosis.HEAVY_TAILS, Diagnosis.FEW_DRAWS])
            return estimate._replace(
                diagnosis=np.where(unfitted, Diagnosis.NO_FIT, estimate.diagnosis)
            )
        return tempered._replace(
            diagnosis=np.where(needed > 0, Diagnosis.OVER_TOLERANCE, Diagnosis.NONE),
            diagnostics=tempered.diagnostics | {"evaluations_needed": needed},
        )

    def _temper_to_tolerance(self, modes: Modes) -> tuple[Estimate, Array]:
        """Runs that each size the next, and what the budget lacks for one that would do."""
        particles, tolerance = 8192, self.final_run.tolerance
        while True:
            draws = self.final_run.posterior_draws
            tempered = temper_islands(self._fresh(), modes, particles, draws, self.left)
            (cost,), (error,) = tempered.n_evaluations, tempered.standard_error
            self._charge("smc", cost)
            if tempered.diagnosis != Diagnosis.NONE or error <= tolerance:
                return tempered, np.zeros(1)
            growth = 2 ** np.ceil(np.log2((error / (0.8 * tolerance)) ** 2))
            if 1.2 * cost * growth > self.left or particles * growth > MAX_PARTICLES:
                return tempered, np.array([max(1.2 * cost * growth - self.left, cost)])
            particles *= int(growth)


def _suited(level: Level, target: Target) -> Level:
    """A covariance in many dimensions takes more draws to learn, and more memory to hold."""
    squared = target.dimension**2
    draws = level.draws * 2 ** min(2, (4 * squared // level.draws).bit_length())
    return level._replace(draws=draws, components=min(level.components, max(4, 2**19 // squared)))


def _joined(sources: list[Particles]) -> Particles:
    return jax.tree.map(lambda *leaves: np.concatenate(leaves, -1), *sources)


def _with_places(mixture: Mixture, count: int) -> Mixture:
    """For one data set. Sizes are powers of two, so that few programs can serve them all."""
    return repeated(select(mixture, 0).with_places(2 ** int(count - 1).bit_length()), 1)


def _with_room(fit: Adaptation, level: Level) -> Adaptation:
    used = fit.mixture.used[0]
    places = min(
        used + np.clip(used, 3, adaptation.MAX_NEW_COMPONENTS), max(level.components, used)
    )
    return fit._replace(
        mixture=_with_places(fit.mixture, places), best=_with_places(fit.best, places)
    )


def _broadened(proposal: Proposal | None, x: Array, level: Level) -> Proposal:
    """For one data set: with a component around all of these draws."""
    dimension = x.shape[1]
    if proposal is None:
        identity = Transport(np.zeros(dimension), np.eye(dimension), np.zeros(()))
        return repeated(Proposal(identity, Mixture.around(x[0])), 1)
    transport, mixture = select(proposal, 0)
    assert mixture is not None
    broad = Mixture.around(transport.inverse(x[0])[0])
    known = mixture.with_places(min(mixture.used, level.components - 1)).evened(0.5)
    both = concatenate([known, broad._replace(weights=broad.weights / 4)])
    return repeated(
        Proposal(transport, both._replace(weights=both.weights / both.weights.sum())), 1
    )


def _scales_first(target: Target) -> tuple[int, ...]:
    """The coordinates: first those of single parameters, and of them first the bounded ones."""

    def precedence(name: str) -> tuple:
        box, at = target.supports[name], target.coordinates[name]
        unbounded = box is not None and bool(np.isinf(box[0]).all())
        return at.stop - at.start > 4, unbounded, at.stop - at.start

    every = range(target.dimension)
    return tuple(
        i for name in sorted(target.free, key=precedence) for i in every[target.coordinates[name]]
    )
