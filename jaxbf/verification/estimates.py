"""The checks of the model's arithmetic that follow every estimator."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from jaxbf.estimators.method import Estimate
from jaxbf.numerics.arrays import namespace
from jaxbf.results.status import Diagnosis, Status, first_diagnosis, status_of
from jaxbf.runtime.averaging import MAX_ROUNDING
from jaxbf.runtime.job import Job, choose
from jaxbf.runtime.programs import tracing
from jaxbf.verification.nans import NanReport, screen_prior
from jaxbf.verification.rounding import Rounding, measure_rounding


def verified(estimator: Callable[..., Estimate], job: Job, *each: Any) -> Estimate:
    """`estimator(job, *each)`, with its rounding in its error and its NaNs accounted for.

    A data set whose compiled likelihood is less accurate than the written one is run again as
    written.
    """

    def measured(job: Job, *each: Any) -> tuple[Estimate, Rounding]:
        estimate = estimator(job, *each)
        assert estimate.typical is not None
        return estimate, measure_rounding(job, estimate.typical.x, estimate.typical.centring)

    estimate, rounding = measured(job, *each)
    if not tracing() and rounding.compiling_hurts.any():
        plain = replace(job, target=job.target.as_written)
        estimate, rounding = plain.run_where(
            rounding.compiling_hurts, (estimate, rounding), measured, *each
        )
    return with_checks(estimate, rounding, screen_nans(job, estimate))


def screen_nans(job: Job, estimate: Estimate) -> NanReport:
    assert estimate.typical is not None
    x, centring, nan_seen = estimate.typical
    nowhere = {k: np.full((job.size, *v.shape), np.nan) for k, v in job.target.values.items()}
    return job.run_where(
        nan_seen & (status_of(estimate.diagnosis) < Status.NAN_LIKELIHOOD),
        NanReport(np.zeros(job.size, bool), np.zeros(job.size), nowhere),
        lambda job, *point: job.reseeded(14).run(screen_prior, *point),
        x,
        centring,
    )


def with_checks(estimate: Estimate, rounding: Rounding, nans: NanReport) -> Estimate:
    xp = namespace(estimate, rounding)
    trusted = status_of(estimate.diagnosis) < Status.UNRELIABLE
    diagnosis = first_diagnosis(
        (nans.harmful, Diagnosis.NAN_IN_PRIOR),
        (trusted & (rounding.total > MAX_ROUNDING), Diagnosis.LOW_PRECISION),
        (True, estimate.diagnosis),
    )
    nan_at = estimate.diagnostics.get("nan_at", nans.parameters)
    return estimate._replace(
        standard_error=xp.hypot(estimate.standard_error, rounding.total),
        diagnosis=diagnosis,
        diagnostics=estimate.diagnostics
        | {"nan_at": choose(nans.harmful, nans.parameters, nan_at), "nan_share": nans.share},
    )
