"""The default estimator: scout, fit a proposal on one of two rungs, and finish."""

import math
import numbers
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from jaxbf.estimators.finish import Finish, sampling_trouble
from jaxbf.estimators.method import Estimate, Method, most_points, require_host, whole_number
from jaxbf.estimators.modes import laplace_log_mass
from jaxbf.estimators.peaks import Peak, scout_batch
from jaxbf.estimators.quick import MIN_TO_GO_ON, compile_ahead, quick_estimate
from jaxbf.estimators.scout import check_dimension, climb_from
from jaxbf.estimators.thorough import Thorough
from jaxbf.model.model import Arrays
from jaxbf.model.names import unknown_name
from jaxbf.model.parameters import given_parameters
from jaxbf.model.target import Target
from jaxbf.numerics.arrays import Array, log_sum_exp
from jaxbf.numerics.linear import inverse
from jaxbf.results.status import Diagnosis
from jaxbf.runtime.densities import convert
from jaxbf.runtime.job import Job, concatenate, select, update
from jaxbf.runtime.workers import map_tasks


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
            compile_ahead(job)
        peak = scout_batch(job, negligible)
        if starts is not None:
            peak = concatenate(
                [
                    _with_rivals(one, select(peak, i), starts[i])
                    for i, one in enumerate(job.singly())
                ]
            )
        finish = Finish(self.tolerance, self.max_evaluations, draws)
        estimate = quick_estimate(job, peak, peak.doubt(negligible), finish)
        affordable = self.max_evaluations - estimate.n_evaluations > MIN_TO_GO_ON
        troubled = sampling_trouble(estimate.diagnosis) | np.isin(estimate.diagnosis, _DOUBTS)
        # Unless the thorough rung does better, this is why the quick rung's answer is all there is.
        stuck = troubled & (estimate.diagnosis != Diagnosis.NO_SUPPORT)
        estimate = estimate._replace(
            diagnosis=np.where(stuck, Diagnosis.OUT_OF_BUDGET, estimate.diagnosis),
            typical=peak.typical,
        )
        if not (hard := np.flatnonzero(troubled & affordable)).size:
            return estimate

        def go_up(task: tuple[int, Job]) -> Estimate:
            index, single = task
            own_starts = None if starts is None else starts[index]
            spent = int(estimate.n_evaluations[index])
            rung = Thorough(single, select(peak.centring, index), finish, spent, own_starts)
            with np.errstate(all="ignore"):
                found = rung.estimate()
            if found is None:
                return select(estimate, [index])._replace(n_evaluations=np.array([rung.spent]))
            typical = select(peak.typical, [index])
            return found._replace(typical=typical._replace(x=rung.typical[None]))

        tasks = list(zip(hard.tolist(), job.subset(hard).singly(), strict=True))
        return update(estimate, hard, concatenate(list(map_tasks(go_up, tasks))))

    def _starts(self, job: Job) -> Array | None:
        """The user's starts as coordinates. A parameter that is left out takes a central value."""
        points = [point for start in self._start_list for point in _points(job.target, start)]
        return (
            np.stack([job.run(_unconstrain, common=(point,)) for point in points], 1)
            if points
            else None
        )


_DOUBTS = [Diagnosis.NO_MODE, Diagnosis.SEVERAL_MODES]


def _with_rivals(job: Job, peak: Peak, starts: Array) -> Peak:
    """Count against one data set's peak the mass of any other modes above the starts."""
    found = climb_from(
        job, peak.centring, convert(job, starts, job.target.uncentred(), peak.centring)
    )
    elsewhere = ((inverse(peak.mode.basis) @ (found.x - peak.mode.x).T) ** 2).sum(0) > 1
    with np.errstate(invalid="ignore", over="ignore"):
        share = np.exp(
            log_sum_exp(laplace_log_mass(found)[elsewhere]) - laplace_log_mass(peak.mode)
        )
    spent = peak.evaluations + found.evaluations.sum()
    return select(peak._replace(rival_share=peak.rival_share + share, evaluations=spent), None)


def _points(target: Target, start: Arrays) -> list[Arrays]:
    """One start, or several if the values have leading axes."""
    own = {name: value for name, value in start.items() if name in target.free}
    values, shape = given_parameters(target, own, "starts")
    return [select(values, index) for index in range(math.prod(shape) if values else 0)]


def _unconstrain(target: Target, data: Arrays, _seed: Array, point: Arrays) -> Array:
    _, central, _ = target.draw(np.full(target.uniforms, 0.5), data)
    return target.unconstrain({**central, **point}, data)
