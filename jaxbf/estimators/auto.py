"""The default estimator: search for modes, fit a proposal, check it, and sample from it."""

import math
import numbers
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from jaxbf.estimators.adaptive import CURABLE, Attempts
from jaxbf.estimators.final_run import SAMPLING_TROUBLE, FinalRun
from jaxbf.estimators.importance import proposal_at_mode
from jaxbf.estimators.method import Estimate, Method, most_points, whole_number
from jaxbf.estimators.mode_search import (
    at_main_mode,
    check_dimension,
    doubt_of_one_mode,
    find_modes,
)
from jaxbf.inference import policy
from jaxbf.inference.search import Search
from jaxbf.model.model import Arrays
from jaxbf.model.names import unknown_name
from jaxbf.model.parameters import given_parameters
from jaxbf.model.target import Target
from jaxbf.numerics.arrays import Array
from jaxbf.numerics.trees import select
from jaxbf.results.path import PHASES, Path
from jaxbf.results.status import Diagnosis
from jaxbf.runtime.job import Job, require_host
from jaxbf.runtime.runner import Runner

_TROUBLE = *SAMPLING_TROUBLE, Diagnosis.NO_MODE, Diagnosis.SEVERAL_MODES


@dataclass(frozen=True, eq=False)
class Auto(Method):
    """Works until the standard error is under a tolerance, or says why it is not.

    A posterior with one smooth peak gets importance sampling at that peak. Any other gets a
    mixture that is adapted to it, and checked against draws from Markov chains or SMC.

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
        estimate = job.in_slabs(partial(self._estimate, draws=draws), self._starts(job))
        path = Path.of(estimate.diagnostics["evaluations"])
        return estimate._replace(diagnostics=estimate.diagnostics | {"path": path})

    def _estimate(self, job: Job, starts: Array | None, draws: int) -> Estimate:
        final_run = FinalRun(self.tolerance, self.max_evaluations, draws)
        runner, search, settled = find_modes(Runner.of(job), starts, self.max_evaluations / 4)
        estimate = self._laplace_sampling(runner, search, settled, final_run)

        def affordable(estimate: Estimate) -> Array:
            return self.max_evaluations - estimate.n_evaluations > policy.MIN_EVALUATIONS_TO_ADAPT

        def attempts(runner: Runner, earlier: Estimate) -> Attempts:
            return Attempts(runner, final_run, earlier.diagnostics["evaluations"])

        def together(runner: Runner, search: Search, earlier: Estimate, tries: int) -> Estimate:
            estimate = attempts(runner, earlier).together(search)
            again = np.isin(estimate.diagnosis, CURABLE) & (tries > 1) & affordable(estimate)
            retry = partial(together, tries=tries - 1)
            return runner.reseeded("again").run_where(again, estimate, retry, search, estimate)

        def alone(runner: Runner, search: Search, settled: Array, earlier: Estimate) -> Estimate:
            # Unless an attempt does better, this is why there is no more than the last answer.
            stuck = ~np.isin(earlier.diagnosis, [Diagnosis.NO_SUPPORT, Diagnosis.OVER_TOLERANCE])
            best = earlier._replace(
                diagnosis=np.where(stuck, Diagnosis.OUT_OF_BUDGET, earlier.diagnosis)
            )
            return attempts(runner, earlier).alone(search, settled & (not job.many), best)

        troubled = np.isin(estimate.diagnosis, _TROUBLE)
        if job.many and not any(job.target.integers):
            left_out = select(
                search.modes, np.s_[:, policy.BATCHED_LEVEL.components :]
            ).smooth_log_mass
            few = left_out - search.modes.log_mass[:, 0] < np.log(policy.NEGLIGIBLE_SHARE)
            tried = troubled & settled & few & affordable(estimate)
            first = partial(together, tries=policy.BATCHED_TRIES)
            estimate = runner.run_where(tried, estimate, first, search, estimate)
            troubled &= ~tried | np.isin(estimate.diagnosis, CURABLE)
        each_alone = partial(_each_alone, alone)
        return runner.run_where(troubled, estimate, each_alone, search, settled, estimate)

    def _laplace_sampling(
        self, runner: Runner, search: Search, settled: Array, final_run: FinalRun
    ) -> Estimate:
        """Importance sampling at the main mode. It is only a first guess if there is other mass."""
        # A looser tolerance saves draws, but must not let a mode go unnoticed.
        negligible = policy.NEGLIGIBLE_SHARE * min(self.tolerance / 0.01, 1)
        doubt = doubt_of_one_mode(runner, search, settled, negligible)
        target = runner.target
        draws = policy.pilot_draws(target.dimension, self.tolerance, runner.job.many)
        proposal, cost = proposal_at_mode(runner, search)
        spent = search.evaluations + cost
        estimate = final_run(
            runner,
            proposal,
            spent,
            doubt,
            None,
            np.full(runner.size, draws),
        )
        evaluations = dict.fromkeys(PHASES, 0 * spent) | {
            "search": search.evaluations,
            "laplace": estimate.n_evaluations - search.evaluations,
        }
        seen = {"evaluations": evaluations, "modes": search.modes.found.sum(-1)}
        return estimate._replace(
            diagnostics=estimate.diagnostics | seen, typical=at_main_mode(runner, search)
        )

    def _starts(self, job: Job) -> Array | None:
        """The user's starts as columns. A parameter that is left out takes a central value."""
        points = [point for start in self._start_list for point in _points(job.target, start)]
        columns = [job.run(_unconstrain, common=(point,)) for point in points]
        return np.stack(columns, -1) if columns else None


def _each_alone(function: Callable, runner: Runner, *each: Any) -> Estimate:
    return runner.each_alone(function, *each)


def _points(target: Target, start: Arrays) -> list[Arrays]:
    """One start, or several if the values have leading axes."""
    own = {name: value for name, value in start.items() if name in target.free}
    values, shape = given_parameters(target, own, "starts")
    return [select(values, index) for index in range(math.prod(shape) if values else 0)]


def _unconstrain(target: Target, data: Arrays, _seed: Array, point: Arrays) -> Array:
    _, central, _ = target.draw(np.full(target.uniforms, 0.5), data)
    return target.unconstrain({**central, **point}, data)
