"""Bridge sampling."""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import numpy as np

from jaxbf.estimators.auto import Auto
from jaxbf.estimators.fitted_proposal import BLOCK, FittedProposal
from jaxbf.estimators.method import Estimate, Method, Typical, whole_number
from jaxbf.estimators.mode_search import check_dimension
from jaxbf.estimators.verdicts import judge_nans, rounding_error
from jaxbf.inference.draw_checks import CHECKED_DRAWS, Mixing, discrepancy
from jaxbf.inference.missed_mass import mode_shares, starved_share
from jaxbf.inference.policy import MAX_ROUNDING
from jaxbf.numerics import bridging, chains
from jaxbf.numerics.arrays import Array
from jaxbf.numerics.trees import select
from jaxbf.results.status import Diagnosis, Status, first_diagnosis, status_of
from jaxbf.runtime.job import Job, require_host
from jaxbf.runtime.runner import Runner

OWN_DRAWS = 4096
MAX_FITTED = 2**11, 2**15
"""In few dimensions, and in many."""
MAX_PROPOSED = 2**21
GOOD_ERROR, MAX_ERROR = 0.01, 0.3
MIN_OVERLAP_DRAWS = 25
MAX_R_HAT = 1.05
MAX_DISCREPANCY = 6.0
MAX_UNVISITED = 0.01


@dataclass(frozen=True)
class Bridge(Method):
    """The optimal bridge (Meng and Wong 1996), from `samples` or from the library's own draws.

    The first half of each chain fits a proposal. The second half meets Sobol' draws
    from it, and the error allows for autocorrelation. The draws are tested against the model, and
    a search looks for modes that they missed.

    Args:
        draws: How many draws to take from the proposal. By default twice as many as there are
            posterior draws, or half as many if the proposal fits closely, and up to 16 times that
            if the error is above 0.01.
    """

    draws: int | None = None

    def __post_init__(self) -> None:
        if self.draws is not None:
            vars(self).update(draws=whole_number("draws", self.draws, 1, 2**27))

    def check(self, *jobs: Job) -> None:
        require_host("Bridge")
        check_dimension(*jobs)

    def estimate(self, job: Job, draws: int = 0) -> Estimate:
        own = Auto().estimate(job, max(OWN_DRAWS, 40 * job.target.dimension, draws))
        assert own.draws is not None
        found = self.estimate_from(job.reseeded("bridge"), np.nan_to_num(own.draws[:, None]), draws)
        # Where there was nothing to draw, the reason for that is the one to give.
        failed = status_of(own.diagnosis) >= Status.UNRELIABLE
        diagnostics = found.diagnostics | {
            name: value for name, value in own.diagnostics.items() if name not in found.diagnostics
        }
        if np.any(own.diagnosis == Diagnosis.NAN_LIKELIHOOD):
            diagnostics["nan_at"] = own.diagnostics["nan_at"]
        return found._replace(
            log_evidence=np.where(failed, own.log_evidence, found.log_evidence),
            standard_error=np.where(failed, own.standard_error, found.standard_error),
            diagnosis=np.where(failed, own.diagnosis, found.diagnosis),
            n_evaluations=own.n_evaluations + found.n_evaluations,
            diagnostics=diagnostics,
        )

    def estimate_from(self, job: Job, samples: Array, draws: int = 0) -> Estimate:
        """Like `estimate`, from coordinates shaped (data sets, chains, draws, dimension)."""

        def one(runner: Runner, x: Array) -> Estimate:
            return self._bridge(runner, x[0])._replace(draws=_choose(runner.job, x[0], draws))

        return Runner.of(job).each_alone(one, samples)

    def _bridge(self, runner: Runner, x: Array) -> Estimate:
        job = runner.job
        count, dimension = x[..., 0].size, job.target.dimension
        mixing = Mixing.of(x)
        early, late = np.array_split(x, 2, 1)
        most = np.clip(mixing.effective_draws, 256, np.clip(4 * dimension**2, *MAX_FITTED))
        fitted = FittedProposal.fit(runner, chains.thinned(early, most).reshape(-1, dimension).T)
        problem, modes = fitted.runner.problem(), select(fitted.search.modes, 0)
        given = _Side.given(fitted, late)

        spent = fitted.search.evaluations + given.log_weights.size + int(most)
        wanted: float = self.draws or min(_enough_proposed(fitted, count), MAX_PROPOSED)
        for attempt in range(2):
            proposed = _Side.proposed(fitted, attempt, wanted)
            size, effective = len(proposed.log_weights), max(mixing.effective_draws / 2, 1)
            span = bridging.solve(given.log_weights, proposed.log_weights, effective)
            spent += size
            if self.draws or size >= MAX_PROPOSED or not GOOD_ERROR < span.error < np.inf:
                break
            wanted = min(size * min(3 * (span.error / GOOD_ERROR) ** 2, 16), MAX_PROPOSED)

        rows = given.sample.reshape(-1, dimension + 1)[:, :-1]
        with np.errstate(all="ignore"):
            gap = discrepancy(
                given.sample,
                chains.thinned(span.posterior_terms, CHECKED_DRAWS),
                proposed.sample,
                span.proposal_terms[: len(proposed.sample)],
            )
        unvisited = starved_share(
            *mode_shares(problem, job.seeds[0], modes, rows.T, span.log_evidence)
        )
        best = rows[given.sample[..., -1].argmax()]
        probed = np.vstack([best, proposed.broken]).T
        probed = np.asarray(problem.uncentred(probed)) if proposed.broken.size else probed
        harmful, nan_at = select(judge_nans(runner, probed[:, 0], probed[:, 1:]), 0)
        rounding = rounding_error(job, np.array([span.log_evidence]))[0]
        needed = max(100, 4 * dimension)
        diagnosis = first_diagnosis(
            (count < needed, Diagnosis.FEW_SAMPLES),
            (not np.isfinite(given.log_weights).all(), Diagnosis.IMPOSSIBLE_SAMPLES),
            (harmful, Diagnosis.NAN_LIKELIHOOD),
            (not mixing.r_hat < MAX_R_HAT, Diagnosis.UNCONVERGED),
            (mixing.effective_draws < needed / 2, Diagnosis.FEW_SAMPLES),
            (rounding > MAX_ROUNDING, Diagnosis.LOW_PRECISION),
            (gap > MAX_DISCREPANCY, Diagnosis.FOREIGN_SAMPLES),
            (not span.error < MAX_ERROR, Diagnosis.POOR_OVERLAP),
            (span.overlap * effective < MIN_OVERLAP_DRAWS, Diagnosis.POOR_OVERLAP),
            (unvisited > MAX_UNVISITED, Diagnosis.UNVISITED_MODE),
        )
        diagnostics = {
            "draws": count,
            "dimension": dimension,
            "effective_draws": mixing.effective_draws,
            "r_hat": mixing.r_hat,
            "overlap": span.overlap,
            "discrepancy": gap,
            "unvisited_share": unvisited / (1 + unvisited),
            "nan_at": nan_at,
        }
        error = np.sqrt(span.error**2 + rounding**2 + np.log1p(unvisited) ** 2)
        typical = Typical(best, problem.centring, fitted.search.nan_seen[0])
        estimate = Estimate(
            span.log_evidence, error, diagnosis, spent[0], diagnostics, None, typical
        )
        return select(jax.tree.map(np.asarray, estimate), None)


class _Side(NamedTuple):
    """One side of the bridge."""

    log_weights: Array
    sample: Array
    """Some of its points, each followed by its log posterior density."""
    broken: Array = None
    """A few points where that density is NaN."""

    @staticmethod
    def given(fitted: FittedProposal, uncentred: Array) -> "_Side":
        columns = fitted.centred(uncentred.reshape(-1, uncentred.shape[-1]).T)
        x = columns.T.reshape(uncentred.shape)
        density = fitted.runner.problem().log_posterior(columns).reshape(x.shape[:2])
        sample = [chains.thinned(each, CHECKED_DRAWS) for each in (x, density[..., None])]
        log_weights = density - fitted.log_density(columns).reshape(density.shape)
        return _Side(log_weights, np.concatenate(sample, -1))

    @staticmethod
    def proposed(fitted: FittedProposal, attempt: int, count: float) -> "_Side":
        """Only the weights of most draws are kept, so memory does not grow with the dimension."""
        (seed,) = fitted.runner.job.reseeded("proposal", attempt).seeds

        def block(index: int) -> _Side:
            x, log_proposal = fitted.draw(seed, index)
            log_prior, log_likelihood = fitted.runner.problem().log_densities(x)
            broken = np.isfinite(log_prior) & ~(log_likelihood < np.inf)
            usable = np.isfinite(log_prior) & np.isfinite(log_likelihood)
            density = np.add(log_prior, log_likelihood, np.full(BLOCK, -np.inf), where=usable)
            kept = np.s_[: BLOCK * (index * BLOCK < CHECKED_DRAWS)]
            sample = np.column_stack([x.T[kept], density[kept]])
            return _Side(density - log_proposal, sample, x.T[broken][:4])

        return fitted.runner.gathered(block, int(np.ceil(count / BLOCK)))


def _enough_proposed(fitted: FittedProposal, given: int) -> int:
    """For a cheap model, more draws cost little beside the checks."""
    if fitted.close:
        return max(given // 2, CHECKED_DRAWS)
    target = fitted.runner.target
    cheap = target.cost.work + 50 * target.dimension <= 1000
    return max(2 * given, CHECKED_DRAWS * (3 if cheap else 2))


def _choose(job: Job, x: Array, draws: int) -> Array | None:
    """That many of the given draws in random order, none repeated until all have been used."""
    if not draws:
        return None
    rows = x.reshape(-1, x.shape[-1])
    order = np.random.default_rng(int(job.seeds[0])).permutation(len(rows))
    return rows[np.resize(order, draws)][None]
