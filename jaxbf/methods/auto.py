"""The default estimator: scout, fit a proposal on one of two rungs, and finish."""

import math
import numbers
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from jaxbf.execution.workers import in_background, map_tasks
from jaxbf.methods.finish import Finish, sampling_trouble
from jaxbf.methods.flaring import can_flare, flared_proposal
from jaxbf.methods.job import Job, concatenate, select, update
from jaxbf.methods.method import Estimate, Method, most_points, whole_number
from jaxbf.methods.modes import laplace_log_mass
from jaxbf.methods.proposal import Proposal
from jaxbf.methods.scout import Peak, check_dimension, climb_from, scout_batch
from jaxbf.methods.smc import require_host
from jaxbf.methods.tempering import convert
from jaxbf.methods.thorough import MOST_TEMPERED, Thorough
from jaxbf.model.model import Arrays
from jaxbf.model.names import unknown_name
from jaxbf.model.parameters import given_parameters
from jaxbf.model.target import Target
from jaxbf.numerics.arrays import Array, log_sum_exp
from jaxbf.numerics.linear import inverse
from jaxbf.results.status import Finding

LEAST_EFFICIENCY = 0.1
"""Below this share of effective draws, one Gaussian is not a fair picture of the posterior."""
LEAST_WIDE_EFFICIENCY = 0.005
FAIR_EFFICIENCY = 0.3
"""Below this, in more than a few dimensions, it is worth flaring, and may hide a funnel."""
THOROUGH_BUDGET = 300_000
DEAR_DRAW = 20_000


@dataclass(frozen=True, eq=False)
class Auto(Method):
    """Works until the standard error is under a tolerance, or says why it is not.

    A posterior with one smooth peak gets importance sampling at that peak. Any other gets a census
    of its modes, SMC, and importance sampling from a mixture fitted to both.

    Args:
        tolerance: The standard error to reach, for each log evidence.
        max_evaluations: The likelihood evaluations to allow for each data set. The first search
            and a pilot run, some tens of thousands together, always happen.
        starts: More places to look for modes: a dict of parameter values, or a list of them.
    """

    tolerance: float = 0.01
    max_evaluations: int = 100_000_000
    starts: Arrays | Sequence[Arrays] | None = None

    def __post_init__(self) -> None:
        if not (isinstance(self.tolerance, numbers.Real) and 0 < self.tolerance < math.inf):
            raise ValueError(f"tolerance must be a positive number, not {self.tolerance!r}.")
        budget = whole_number("max_evaluations", self.max_evaluations, 1, most_points())
        if not all(isinstance(start, Mapping) for start in self._start_list):
            raise TypeError("starts must be a dict of parameter values, or a list of such dicts.")
        vars(self).update(max_evaluations=budget)

    @property
    def _start_list(self) -> list[Arrays]:
        return [self.starts] if isinstance(self.starts, Mapping) else list(self.starts or ())

    def check(self, *jobs: Job) -> None:
        require_host("Auto")
        check_dimension(*jobs)
        known = [name for job in jobs for name in job.target.model.declared]
        for start in self._start_list:
            if unknown := [name for name in start if name not in known]:
                raise unknown_name("parameter (named by starts)", unknown[0], dict.fromkeys(known))

    def estimate(self, job: Job, draws: int = 0) -> Estimate:
        # A looser tolerance saves draws, but must not let a mode go unnoticed.
        negligible = min(self.tolerance, 0.01) / 100
        starts = self._starts(job)
        if job.chunk == 1 and job.target.first_use():
            _compile_ahead(job)
        peak = scout_batch(job, negligible)
        if starts is not None:
            peak = concatenate(
                [
                    _with_rivals(one, select(peak, i), starts[i])
                    for i, one in enumerate(job.singly())
                ]
            )
        finish = Finish(self.tolerance, self.max_evaluations, draws)
        estimate = _quick(job, peak, peak.doubt(negligible), finish)
        affordable = self.max_evaluations - estimate.n_evaluations > THOROUGH_BUDGET
        troubled = sampling_trouble(estimate.finding) | np.isin(estimate.finding, _DOUBTS)
        # Unless the thorough rung does better, this is why the quick rung's answer is all there is.
        stuck = troubled & (estimate.finding != Finding.NO_SUPPORT)
        estimate = estimate._replace(
            finding=np.where(stuck, Finding.OUT_OF_BUDGET, estimate.finding)
        )
        if not (hard := np.flatnonzero(troubled & affordable)).size:
            return estimate

        def go_up(task: tuple[int, Job]) -> Estimate:
            index, single = task
            own_starts = None if starts is None else starts[index]
            spent = int(estimate.n_evaluations[index])
            rung = Thorough(single, select(peak.frame, index), finish, spent, own_starts)
            with np.errstate(all="ignore"):
                found = rung.estimate()
            return found or select(estimate, [index])._replace(n_evaluations=np.array([rung.spent]))

        tasks = list(zip(hard.tolist(), job.subset(hard).singly(), strict=True))
        return update(estimate, hard, concatenate(list(map_tasks(go_up, tasks))))

    def _starts(self, job: Job) -> Array | None:
        """The user's starts as coordinates. A parameter that is left out takes a central value."""
        points = [point for start in self._start_list for point in _points(job.target, start)]
        return (
            np.stack([job.run(_locate, common=(point,)) for point in points], 1) if points else None
        )


_DOUBTS = [Finding.NO_MODE, Finding.SEVERAL_MODES]


def _compile_ahead(job: Job) -> None:
    """Compile the later stages beside the survey, by running them on nothing."""
    target = job.target
    nowhere = np.full((1, target.dimension), np.nan)
    bases = np.eye(target.dimension)[None, None]
    proposal = Proposal(target.no_frame(1), np.ones((1, 1)), nowhere[None], bases, np.zeros((1, 1)))
    in_background(
        lambda: proposal.average(job).tally(0, 0),
        lambda: climb_from(job.singly()[0], target.no_frame(), nowhere),
    )


def _with_rivals(job: Job, peak: Peak, starts: Array) -> Peak:
    """Count against one data set's peak the mass of any other modes above the starts."""
    found = climb_from(job, peak.frame, convert(job, starts, job.target.no_frame(), peak.frame))
    elsewhere = ((inverse(peak.mode.basis) @ (found.x - peak.mode.x).T) ** 2).sum(0) > 1
    with np.errstate(invalid="ignore", over="ignore"):
        share = np.exp(
            log_sum_exp(laplace_log_mass(found)[elsewhere]) - laplace_log_mass(peak.mode)
        )
    spent = peak.evaluations + found.evaluations.sum()
    return select(peak._replace(rival_share=peak.rival_share + share, evaluations=spent), None)


def _quick(job: Job, peak: Peak, doubt: Array, finish: Finish) -> Estimate:
    """Sample at the mode. If that is the only peak but the fit is poor, flare the proposal."""
    target, pilot = job.target, _pilot_draws(job)
    flares = can_flare(target)
    # Where draws are dear, a better proposal costs less than more of them.
    dear = flares and target.cost.work + target.dimension**2 > DEAR_DRAW
    least = FAIR_EFFICIENCY if dear or (flares and target.dimension > 4) else LEAST_EFFICIENCY
    first = replace(finish, least_efficiency=least, retry_below=0 if dear else 2**15)
    estimate = first(job, Proposal.at(peak.mode, peak.frame), peak.evaluations, pilot, doubt=doubt)

    def flared(job: Job, peak: Peak, spent: Array) -> Estimate:
        proposal, reaches, cost = flared_proposal(job, peak.mode, peak.frame)
        second = replace(finish, least_efficiency=LEAST_EFFICIENCY, retry_below=2**16)
        if target.dimension > MOST_TEMPERED:
            # Many small misfits add up to log-normal weights, which no mixture would improve on.
            second = replace(finish, least_efficiency=LEAST_WIDE_EFFICIENCY, retry_below=2**20)
        doubt = np.where(reaches, Finding.NONE, Finding.HEAVY_TAILS)
        return second(job.reseeded(9), proposal, spent + cost, 2 * pilot, doubt=doubt)

    poor = np.isin(estimate.finding, [Finding.HEAVY_TAILS, Finding.FEW_DRAWS]) & flares
    poor &= finish.budget - estimate.n_evaluations > THOROUGH_BUDGET
    return job.run_where(poor, estimate, flared, peak, estimate.n_evaluations)


def _pilot_draws(job: Job) -> int:
    """In a batch, what usually suffices. Alone, a generous run costs little more than a call."""
    if job.chunk > 1:
        return 2 ** int(np.clip(8 + job.target.dimension.bit_length(), 10, 13))
    return 2 ** int(np.clip(np.log2(2e7 / job.target.cost.work), 12, 14))


def _points(target: Target, start: Arrays) -> list[Arrays]:
    """One start, or several if the values have leading axes."""
    own = {name: value for name, value in start.items() if name in target.free}
    values, shape = given_parameters(target, own, "starts")
    return [select(values, index) for index in range(math.prod(shape) if values else 0)]


def _locate(target: Target, data: Arrays, _seed: Array, point: Arrays) -> Array:
    _, central, _ = target.draw(np.full(target.uniforms, 0.5), data)
    return target.locate({**central, **point}, data)
