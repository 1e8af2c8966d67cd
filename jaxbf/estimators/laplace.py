"""Laplace's approximation."""

from dataclasses import dataclass

import numpy as np

from jaxbf.estimators.method import Estimate, Method
from jaxbf.estimators.mode_search import (
    at_main_mode,
    check_dimension,
    doubt_of_one_mode,
    find_modes,
)
from jaxbf.estimators.verdicts import rounding_error
from jaxbf.inference.policy import MAX_ROUNDING
from jaxbf.results.status import Diagnosis, first_diagnosis
from jaxbf.runtime.job import Job
from jaxbf.runtime.runner import Runner

NEGLIGIBLE_SHARE = 0.01


@dataclass(frozen=True)
class Laplace(Method):
    """A Gaussian approximation at the mode, in unconstrained coordinates. It has no error bar."""

    def check(self, *jobs: Job) -> None:
        check_dimension(*jobs)

    def estimate(self, job: Job, draws: int = 0) -> Estimate:
        if draws:
            raise TypeError("Laplace() gives no posterior draws. Use Importance() or Auto().")
        runner, search, settled = find_modes(Runner.of(job))
        value = search.modes.log_mass[:, 0]
        doubt = doubt_of_one_mode(runner, search, settled, NEGLIGIBLE_SHARE)
        diagnosis = first_diagnosis(
            (rounding_error(job, value) > MAX_ROUNDING, Diagnosis.LOW_PRECISION),
            (doubt != Diagnosis.NONE, doubt),
            (True, Diagnosis.APPROXIMATE),
        )
        typical = at_main_mode(runner, search)
        return Estimate(value, value * np.nan, diagnosis, search.evaluations, {}, None, typical)
