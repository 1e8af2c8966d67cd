"""What `Auto` does when a Laplace proposal is not enough: fit a mixture, check it, and sample.

Data sets of a large batch make a first, small attempt together. Any other goes through larger ones
alone, and the later of those bring in SMC.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from jaxbf.estimators.final_run import SAMPLING_TROUBLE, FinalRun
from jaxbf.estimators.importance import coupling_order
from jaxbf.estimators.method import Estimate, Typical
from jaxbf.estimators.mode_search import search_widely
from jaxbf.estimators.smc import temper_to_tolerance
from jaxbf.estimators.tempering import Tempering
from jaxbf.inference import policy
from jaxbf.inference.adaptation import Fit, fit_and_check, fit_at_modes
from jaxbf.inference.mixture import Mixture
from jaxbf.inference.modes import Modes
from jaxbf.inference.particles import Particles
from jaxbf.inference.policy import Level
from jaxbf.inference.problem import Problem
from jaxbf.inference.proposal import Proposal
from jaxbf.inference.search import Search
from jaxbf.inference.transport import Transport
from jaxbf.model.target import Target
from jaxbf.numerics.arrays import Array
from jaxbf.numerics.trees import repeated, select
from jaxbf.results.status import Diagnosis
from jaxbf.runtime.runner import Runner

CURABLE = *SAMPLING_TROUBLE, Diagnosis.SEARCHES_DISAGREE, Diagnosis.OVER_TOLERANCE


def escalate(
    runner: Runner, final_run: FinalRun, search: Search, settled: Array, first: Estimate
) -> Estimate:
    """Better estimates for the data sets whose first one is in doubt."""

    def affordable(last: Estimate) -> Array:
        return final_run.budget - last.n_evaluations > policy.MIN_EVALUATIONS_TO_ADAPT

    def together(runner: Runner, search: Search, last: Estimate, tries: int) -> Estimate:
        found = Attempts(runner, final_run, last.diagnostics["evaluations"]).together(search)
        again = np.isin(found.diagnosis, CURABLE) & (tries > 1) & affordable(found)
        retry = partial(together, tries=tries - 1)
        return runner.reseeded("again").run_where(again, found, retry, search, found)

    def alone(runner: Runner, search: Search, settled: Array, last: Estimate) -> Estimate:
        # Unless an attempt does better, this is why there is no more than the last answer.
        stuck = ~np.isin(last.diagnosis, [Diagnosis.NO_SUPPORT, Diagnosis.OVER_TOLERANCE])
        best = last._replace(diagnosis=np.where(stuck, Diagnosis.OUT_OF_BUDGET, last.diagnosis))
        return Attempts(runner, final_run, last.diagnostics["evaluations"]).alone(
            search, settled, best
        )

    troubled = np.isin(
        first.diagnosis, [*SAMPLING_TROUBLE, Diagnosis.NO_MODE, Diagnosis.SEVERAL_MODES]
    )
    if runner.job.many and not any(runner.target.integers):
        left_out = select(search.modes, np.s_[:, policy.BATCHED_LEVEL.components :]).smooth_log_mass
        few = left_out - search.modes.log_mass[:, 0] < np.log(policy.NEGLIGIBLE_SHARE)
        tried = troubled & settled & few & affordable(first)
        first = runner.run_where(
            tried, first, partial(together, tries=policy.BATCHED_TRIES), search, first
        )
        troubled &= ~tried | np.isin(first.diagnosis, CURABLE)
    # What a batch's short search has settled is not enough for a data set that proved hard.
    each = search, settled & (not runner.job.many), first
    return runner.run_where(troubled, first, lambda some, *own: some.each_alone(alone, *own), *each)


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

    def _charge(self, **evaluations: Array | int) -> None:
        self.spent = {phase: each + evaluations.get(phase, 0) for phase, each in self.spent.items()}

    def _fresh(self) -> Runner:
        """Each phase has random numbers of its own."""
        self.runner = self.runner.reseeded("attempt")
        return self.runner

    def together(self, search: Search) -> Estimate:
        """The first attempt, for settled searches that found few modes."""
        target = self.runner.target
        level = policy.RUGGED_BATCHED_LEVEL if target.cost.is_rugged else policy.BATCHED_LEVEL
        level = level.suited_to(target.dimension)
        modes, budgets = (
            select(search.modes, np.s_[:, : level.components]),
            self.final_run.budget - self.total,
        )
        fit = self._fresh().run(
            _batched_fit, modes, budgets // 2, level=level, order=coupling_order(target)
        )
        self._charge(adaptation=fit.adaptation, mcmc=fit.mcmc)
        doubt = np.where(
            _needs_tempering(target, modes, fit), Diagnosis.SEARCHES_DISAGREE, Diagnosis.NONE
        )
        estimate = self._sample(fit.proposal, fit.particles.log_weights, level, doubt)
        return self.finished(estimate, search, search.modes.x[:, 0])

    def alone(self, search: Search, settled: Array, best: Estimate) -> Estimate:
        """The best estimate within the budget, for one data set."""
        target, fit, starts, typical = self.runner.target, None, None, search.modes.x[0, 0]
        for number, level in enumerate(each.suited_to(target.dimension) for each in policy.LEVELS):
            if self.left < policy.MIN_EVALUATIONS_TO_ADAPT:
                break
            if number or not settled:
                known, (search, settled) = search.modes, self._search_again(search, starts)
                if search.modes.smooth_log_mass > known.smooth_log_mass + 0.01:
                    fit = None
            modes = select(search.modes, 0)
            if fit is not None:
                fit = self._fit(
                    fit_and_check, fit.proposal, fit.particles, level=level._replace(checks=1)
                )
            elif count := min(modes.found.sum(), level.components * 3 // 4):
                fit = self._fit(
                    fit_at_modes,
                    select(modes, np.s_[:count]),
                    level=level,
                    order=coupling_order(target),
                )
            tempered = None
            if (
                fit is None
                or _needs_tempering(target, modes, fit)
                or _is_doubtful(fit, modes, settled, level)
            ):
                tempered = self._checked_by_tempering(fit, modes, level)
            if (fit := tempered or fit) is None or self.left < 2048:
                break
            proposal, held_out = _padded(fit.proposal), fit.particles
            best = self._sample(
                *repeated((proposal, held_out.log_weights), 1), level, np.zeros(1, int)
            )
            lucky = modes.lucky_share(best.log_evidence[0]) > self.final_run.tolerance
            if best.diagnosis == Diagnosis.NONE and (lucky or not (settled or tempered)):
                best = best._replace(diagnosis=np.array([Diagnosis.SEARCHES_DISAGREE]))
            # The highest mode may lie in a funnel's neck, which is no place to measure rounding.
            x, _ = proposal.transport.forward(held_out.y)
            typical = x[:, np.argsort(held_out.log_density)[x.shape[1] // 2]]
            if best.diagnosis[0] not in CURABLE:
                return self.finished(best, search, typical[None])
            # The places that the proposal serves worst may lead to modes that the search missed.
            starts = self.runner.problem().uncentred(x[:, np.argsort(-held_out.log_weights)[:16]])[
                None
            ]
        if starts is not None and best.diagnosis != Diagnosis.OVER_TOLERANCE:
            best = self._fall_back(best, search.modes)
        return self.finished(best, search, typical[None])

    def _checked_by_tempering(self, fit: Fit | None, modes: Modes, level: Level) -> Fit | None:
        """The fit with draws from SMC among its held-out ones; None if SMC fails.

        If the mixture does not cover a first run's draws, it is fitted to them before a second.
        """
        problem = self.runner.problem()
        x, log_evidence = self._tempered(modes, level, policy.FITTED_GENERATIONS)
        if x is None:
            return None
        # A mixture that has found next to none of the mass is no place to start from.
        if fit is None or not fit.log_evidence > log_evidence - 5:
            proposal = Proposal(Transport.identity(len(x)), Mixture.around(x))
            particles = Particles.of(problem, proposal, x)
        else:
            particles = Particles.of(problem, fit.proposal, x[:, -level.chains :])
            if particles.are_covered(fit.log_evidence, level):
                return fit._replace(particles=fit.particles.joined(particles))
            (transport, mixture), particles = fit.proposal, Particles.of(problem, fit.proposal, x)
            assert mixture is not None
            proposal = Proposal(
                transport, mixture.evened(0.5).joined(Mixture.around(particles.y), 0.2)
            )
            particles = particles.joined(fit.particles)
        fit = self._fit(fit_and_check, proposal, particles, level=level._replace(checks=2))
        if (x := self._tempered(modes, level)[0]) is None:
            return fit
        return fit._replace(particles=fit.particles.joined(Particles.of(problem, fit.proposal, x)))

    def _search_again(self, search: Search, starts: Array | None) -> tuple[Search, Array]:
        wider, settled = search_widely(
            self.runner, search, int(search.evaluations[0]) + self.left / 4, starts
        )
        self._charge(search=wider.evaluations - search.evaluations)
        return wider, settled

    def _tempered(
        self, modes: Modes, level: Level, generations: int = 1
    ) -> tuple[Array | None, Array]:
        """A new run's draws, unless it fails or misses the main mode; and its evidence."""
        run = Tempering(self._fresh(), 2, level.chains // 2, level.patience)
        finished = run.temper(self.left / 3)
        least = modes.smooth_log_mass - 10 - modes.x.shape[-1]
        x = run.generations(generations) if finished and run.log_evidence.max() > least else None
        self._charge(smc=run.evaluations)
        return x, run.log_evidence.max()

    def _fit(self, phase: Callable[..., Fit], *arguments: Any, **settings: Any) -> Fit:
        fit = self._fresh().run_alone(phase, *arguments, self.left // 2, **settings)
        self._charge(adaptation=fit.adaptation, mcmc=fit.mcmc)
        return fit

    def _sample(self, proposal: Proposal, held_out: Array, level: Level, doubt: Array) -> Estimate:
        longest = max(level.max_final_draws, 6 / self.final_run.tolerance**2)
        run, total = replace(self.final_run, max_draws=longest), self.total
        draws = np.minimum(level.final_draws, (run.budget - total) // 1024 * 1024)
        estimate = run(self._fresh(), proposal, total, doubt, held_out, draws)
        self._charge(importance=estimate.n_evaluations - total)
        return estimate

    def finished(self, estimate: Estimate, search: Search, typical: Array) -> Estimate:
        seen = {"evaluations": self.spent, "modes": search.modes.found.sum(-1)}
        return estimate._replace(
            n_evaluations=self.total,
            diagnostics=estimate.diagnostics | seen,
            typical=Typical(typical, self.runner.centring, search.nan_seen),
        )

    def _fall_back(self, estimate: Estimate, modes: Modes) -> Estimate:
        """Where no proposal fits, SMC's own estimate may still be valid, if imprecise."""
        run = self.final_run
        tempered = temper_to_tolerance(
            self._fresh(), select(modes, 0), run.tolerance, self.left, run.posterior_draws
        )
        self._charge(smc=tempered.n_evaluations)
        # Importance sampling that misses mass comes out low, so it still bounds the truth.
        margin = 2 * np.hypot(tempered.standard_error, estimate.standard_error)
        valid = tempered.diagnosis[0] in (Diagnosis.NONE, Diagnosis.OVER_TOLERANCE)
        if valid and not tempered.log_evidence < estimate.log_evidence - margin:
            return tempered
        unfitted = np.isin(estimate.diagnosis, [Diagnosis.HEAVY_TAILS, Diagnosis.FEW_DRAWS])
        return estimate._replace(diagnosis=np.where(unfitted, Diagnosis.NO_FIT, estimate.diagnosis))


def _batched_fit(problem: Problem, seed: Array, *arguments: Any, **settings: Any) -> Fit:
    """A phase. Of the particles, only the weights leave the device."""
    fit = fit_at_modes(problem, seed, *arguments, **settings)
    return fit._replace(particles=Particles(np.zeros(0), np.zeros(0), fit.particles.log_weights))


def _needs_tempering(target: Target, modes: Modes, fit: Fit) -> Array:
    """Whether neither Newton's method nor prior draws can be trusted to have found all the mass."""
    blind = ~modes.regular[..., 0] & target.cost.is_rugged
    return any(target.integers) | blind & (fit.prior_ess < policy.MIN_PRIOR_ESS)


def _is_doubtful(fit: Fit, modes: Modes, settled: Array, level: Level) -> bool:
    """Whether SMC should check the fit. A mixture that chains escaped even once, or that took many
    components for each mode, may have branches or ends of a ridge that they never reach."""
    assert fit.proposal.mixture is not None
    dimension = len(fit.particles.y)
    simple = fit.checks <= 1 and fit.proposal.mixture.used <= 2 * modes.found.sum() + 8
    sound = settled and simple and fit.particles.are_covered(fit.log_evidence, level)
    return dimension <= policy.MAX_TEMPERED_DIMENSION and (level.tempers or not sound)


def _padded(proposal: Proposal) -> Proposal:
    """With a power of two for the number of places, so that few programs can serve them all."""
    assert proposal.mixture is not None
    places = 2 ** int(proposal.mixture.used - 1).bit_length()
    return proposal._replace(mixture=proposal.mixture.with_places(places))
