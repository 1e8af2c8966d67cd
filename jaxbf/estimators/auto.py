"""The default estimator: search for modes, fit a proposal, check it, and sample from it."""

import math
import numbers
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from jaxbf.estimators.adaptive import Attempts, escalate
from jaxbf.estimators.final_run import FinalRun
from jaxbf.estimators.importance import proposal_at_mode
from jaxbf.estimators.method import Estimate, Method, most_points, whole_number
from jaxbf.estimators.mode_search import (
    check_dimension,
    doubt_of_one_mode,
    find_modes,
)
from jaxbf.inference import policy
from jaxbf.model.model import Arrays
from jaxbf.model.names import unknown_name
from jaxbf.model.parameters import given_parameters
from jaxbf.model.target import Target
from jaxbf.numerics.arrays import Array
from jaxbf.numerics.trees import select
from jaxbf.results.path import PHASES, Path
from jaxbf.runtime.job import Job, require_host
from jaxbf.runtime.runner import Runner


@dataclass(frozen=True, eq=False)
class Auto(Method):
    """Works until the standard error is under a tolerance, or says why it is not.

    A posterior with one smooth peak gets importance sampling at that peak. Any other gets a
    mixture that is adapted to it, and checked against draws from Markov chains or SMC.

    Args:
        tolerance: The standard error to reach, for each log evidence.
        max_evaluations: The likelihood evaluations to allow for each data set. The first search
            and a pilot run, thousands together, always happen.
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
        """Importance sampling at the main mode, which is only a first guess if it is in doubt."""
        runner, search, settled = find_modes(Runner.of(job), starts, self.max_evaluations / 4)
        # A looser tolerance saves draws, but must not let a mode go unnoticed.
        negligible = policy.NEGLIGIBLE_SHARE * min(self.tolerance / 0.01, 1)
        doubt = doubt_of_one_mode(runner, search, settled, negligible)
        proposal, cost = proposal_at_mode(runner, search)
        final_run = FinalRun(self.tolerance, self.max_evaluations, draws)
        pilot = np.full(
            job.size, policy.pilot_draws(job.target.dimension, self.tolerance, job.many)
        )
        first = final_run(runner, proposal, search.evaluations + cost, doubt, None, pilot)
        spent = {"search": search.evaluations, "laplace": first.n_evaluations - search.evaluations}
        attempts = Attempts(runner, final_run, dict.fromkeys(PHASES, 0 * pilot) | spent)
        first = attempts.finished(first, search, search.modes.x[:, 0])
        return escalate(runner, final_run, search, settled, first)

    def _starts(self, job: Job) -> Array | None:
        """The user's starts as columns. A parameter that is left out takes a central value."""
        points = [point for start in self._start_list for point in _points(job.target, start)]
        columns = [job.run(_unconstrain, common=(point,)) for point in points]
        return np.stack(columns, -1) if columns else None


def _points(target: Target, start: Arrays) -> list[Arrays]:
    """One start, or several if the values have leading axes."""
    own = {name: value for name, value in start.items() if name in target.free}
    values, shape = given_parameters(target, own, "starts")
    return [select(values, index) for index in range(math.prod(shape) if values else 0)]


def _unconstrain(target: Target, data: Arrays, _seed: Array, point: Arrays) -> Array:
    _, central, _ = target.draw(np.full(target.uniforms, 0.5), data)
    return target.unconstrain({**central, **point}, data)
