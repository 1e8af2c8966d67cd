"""What `Auto` does when a Laplace proposal is not enough: fit a mixture, check it, and sample.

Data sets of a large batch make a first, small attempt together. Any other goes through larger ones
alone, and the later of those bring in SMC.
"""

from dataclasses import dataclass, replace

import jax
import numpy as np

from jaxbf.estimators import fitting
from jaxbf.estimators.final_run import SAMPLING_TROUBLE, FinalRun
from jaxbf.estimators.fitting import Fit
from jaxbf.estimators.method import Estimate, Typical
from jaxbf.estimators.mode_search import search_widely
from jaxbf.estimators.smc import temper_to_tolerance
from jaxbf.estimators.tempering import Tempering
from jaxbf.inference import adaptation, policy
from jaxbf.inference.adaptation import Particles
from jaxbf.inference.modes import Modes
from jaxbf.inference.policy import Level
from jaxbf.inference.proposal import Proposal
from jaxbf.inference.search import Search
from jaxbf.numerics.arrays import Array, log_sum_exp
from jaxbf.numerics.trees import select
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

    def _charge(self, **evaluations: Array | int) -> None:
        self.spent = {phase: each + evaluations.get(phase, 0) for phase, each in self.spent.items()}

    def _fresh(self) -> Runner:
        """Each phase has random numbers of its own."""
        self.runner = self.runner.reseeded("attempt")
        return self.runner

    def together(self, search: Search) -> Estimate:
        """The first attempt, for settled searches that found few modes."""
        level = policy.BATCHED_LEVEL.suited_to(self.runner.target.dimension)
        proposal = self._at_modes(select(search.modes, np.s_[:, : level.components]))
        particles, needs_tempering = self._first_draws(proposal, search.modes, level)
        fit = self._fit(proposal, particles, level)
        needs_tempering |= ~fitting.covers(fit.particles, fit.log_evidence, level)
        doubt = np.where(needs_tempering, Diagnosis.SEARCHES_DISAGREE, Diagnosis.NONE)
        estimate = self._sample(fit.proposal, fit.particles, level, doubt)
        return self._finished(estimate, search, search.modes.x[:, 0])

    def alone(self, search: Search, settled: Array, best: Estimate) -> Estimate:
        """The best estimate within the budget, for one data set."""
        runner, dimension = self.runner, self.runner.target.dimension
        fit, starts, typical = None, None, search.modes.x[:, 0]
        tempers, small = any(runner.target.integers), dimension <= policy.MAX_TEMPERED_DIMENSION
        for number, level in enumerate(each.suited_to(dimension) for each in policy.LEVELS):
            if self.left < policy.MIN_EVALUATIONS_TO_ADAPT:
                break
            if number or not settled:
                known, (search, settled) = search.modes, self._search_again(search, starts)
                if log_sum_exp(search.modes.log_mass) > log_sum_exp(known.log_mass) + 0.01:
                    fit = None
            modes = search.modes
            if fit is not None:
                fit = self._fit(fit.proposal, fit.particles, level._replace(checks=1))
            elif modes.found.any():
                count = min(modes.found.sum(), level.components * 3 // 4)
                proposal = self._at_modes(select(modes, np.s_[:, :count]))
                particles, needs_tempering = self._first_draws(proposal, modes, level)
                fit, tempers = self._fit(proposal, particles, level), tempers or needs_tempering[0]
            doubtful = fit is None or not (settled and fitting.covers(fit.particles, fit.log_evidence, level))
            tempered = None
            if tempers or fit is None or (small and (doubtful or level.tempers)):
                tempered = self._checked_by_tempering(fit, modes, level)
            if (fit := tempered or fit) is None or self.left < 2048:
                break
            proposal, held_out = fit[:2]
            best = self._sample(proposal, held_out, level, np.zeros(1, int))
            lucky = modes.lucky_share(best.log_evidence) > self.final_run.tolerance
            if best.diagnosis == Diagnosis.NONE and (lucky or not (settled or tempered)):
                best = best._replace(diagnosis=np.array([Diagnosis.SEARCHES_DISAGREE]))
            # The highest mode may lie in a funnel's neck, which is no place to measure rounding.
            points, _ = select(proposal, 0).transport.forward(held_out.y[0])
            typical = points[None, :, np.argsort(held_out.log_density[0])[points.shape[1] // 2]]
            if best.diagnosis[0] not in CURABLE:
                return self._finished(best, search, typical)
            # The places that the proposal serves worst may lead to modes that the search missed.
            worst = np.argsort(-held_out.log_weights[0])[:16]
            starts = runner.problem().uncentred(points[:, worst])[None]
        if starts is not None and best.diagnosis != Diagnosis.OVER_TOLERANCE:
            best = self._fall_back(best, search.modes)
        return self._finished(best, search, typical)

    def _checked_by_tempering(self, fit: Fit | None, modes: Modes, level: Level) -> Fit | None:
        """The fit with draws from SMC among its held-out ones; None if SMC fails.

        If the mixture does not cover a first run's draws, it is fitted to them before a second.
        """
        if (x := self._tempered(modes, level)) is None:
            return None
        if fit is not None:
            particles = self.runner.run(adaptation.transported, fit.proposal, x)
            if fitting.covers(particles, fit.log_evidence, level):
                return fit._replace(particles=_joined(fit.particles, particles))
        proposal = fitting.broadened(fit and fit.proposal, x, level)
        particles = self.runner.run(adaptation.transported, proposal, x)
        fit = self._fit(proposal, _joined(fit and fit.particles, particles), level._replace(checks=2))
        if (x := self._tempered(modes, level)) is None:
            return fit
        return fit._replace(particles=_joined(fit.particles, self.runner.run(adaptation.transported, fit.proposal, x)))

    def _search_again(self, search: Search, starts: Array | None) -> tuple[Search, Array]:
        wider, settled = search_widely(self.runner, search, search.evaluations + self.left / 4, starts)
        self._charge(search=wider.evaluations - search.evaluations)
        return wider, settled

    def _at_modes(self, modes: Modes) -> Proposal:
        proposal, cost = fitting.at_modes(self._fresh(), modes)
        self._charge(adaptation=cost)
        return proposal

    def _first_draws(self, proposal: Proposal, modes: Modes, level: Level) -> tuple[Particles, Array]:
        """Posterior draws, and whether only tempering could be trusted to find all the mass."""
        particles, prior_ess, cost = fitting.posterior_draws(self._fresh(), proposal, level)
        self._charge(mcmc=cost)
        flat = abs(modes.scale[:, 0]).max((1, 2)) > policy.FLAT_SCALE
        blind = ~modes.regular[:, 0] & (flat | self.runner.target.cost.is_rugged)
        return particles, blind & (prior_ess < policy.MIN_PRIOR_ESS)

    def _tempered(self, modes: Modes, level: Level) -> Array | None:
        """Draws from an independent run of SMC, unless it fails or clearly misses the main mode."""
        run = Tempering(self._fresh(), 2, level.chains // 2, level.patience)
        finished = run.temper(self.left / 3)
        self._charge(smc=run.evaluations)
        least = modes.log_mass[modes.regular].max(initial=-np.inf) - 10 - modes.x.shape[-1]
        return run.chains.x[None] if finished and run.log_evidence.max() > least else None

    def _fit(self, proposal: Proposal, particles: Particles, level: Level) -> Fit:
        budgets = (self.final_run.budget - self.total) // 2
        fit = fitting.fit_and_check(self._fresh(), proposal, particles, level, budgets)
        self._charge(adaptation=fit.adaptation, mcmc=fit.mcmc)
        return fit

    def _sample(self, proposal: Proposal, held_out: Particles, level: Level, doubt: Array) -> Estimate:
        longest = max(level.max_final_draws, 6 / self.final_run.tolerance**2)
        run, total = replace(self.final_run, max_draws=longest), self.total
        draws = min(level.final_draws, self.left // 1024 * 1024)
        estimate = run(self._fresh(), proposal, total, doubt, held_out.log_weights, draws)
        self._charge(importance=estimate.n_evaluations - total)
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
        run = self.final_run
        tempered = temper_to_tolerance(self._fresh(), select(modes, 0), run.tolerance, self.left, run.posterior_draws)
        self._charge(smc=tempered.n_evaluations)
        # Importance sampling that misses mass comes out low, so it still bounds the truth.
        margin = 2 * np.hypot(tempered.standard_error, estimate.standard_error)
        valid = tempered.diagnosis[0] in (Diagnosis.NONE, Diagnosis.OVER_TOLERANCE)
        if valid and not tempered.log_evidence < estimate.log_evidence - margin:
            return tempered
        unfitted = np.isin(estimate.diagnosis, [Diagnosis.HEAVY_TAILS, Diagnosis.FEW_DRAWS])
        return estimate._replace(diagnosis=np.where(unfitted, Diagnosis.NO_FIT, estimate.diagnosis))


def _joined(first: Particles | None, second: Particles) -> Particles:
    return second if first is None else jax.tree.map(lambda *both: np.concatenate(both, -1), first, second)
