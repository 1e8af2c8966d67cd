"""Laplace's approximation."""

from dataclasses import dataclass

import numpy as np

from jaxbf.estimators.method import Estimate, Method
from jaxbf.estimators.modes import laplace_log_mass
from jaxbf.estimators.peaks import scout_batch
from jaxbf.estimators.scout import check_dimension
from jaxbf.results.status import Diagnosis, first_diagnosis
from jaxbf.runtime.averaging import MAX_ROUNDING, rounding_error
from jaxbf.runtime.job import Job

NEGLIGIBLE_SHARE = 0.01


@dataclass(frozen=True)
class Laplace(Method):
    """A Gaussian approximation at the mode, in unconstrained coordinates. It has no error bar."""

    def check(self, *jobs: Job) -> None:
        check_dimension(*jobs)

    def estimate(self, job: Job, draws: int = 0) -> Estimate:
        if draws:
            raise TypeError("Laplace() gives no posterior draws. Use Importance() or Auto().")
        found = scout_batch(job, NEGLIGIBLE_SHARE)
        value, doubt = laplace_log_mass(found.mode), found.doubt(NEGLIGIBLE_SHARE)
        diagnosis = first_diagnosis(
            (rounding_error(job, value) > MAX_ROUNDING, Diagnosis.LOW_PRECISION),
            (doubt != Diagnosis.NONE, doubt),
            (True, Diagnosis.APPROXIMATE),
        )
        return Estimate(
            value, value * np.nan, diagnosis, found.evaluations, {}, None, found.typical
        )
