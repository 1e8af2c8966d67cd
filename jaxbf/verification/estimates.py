"""The checks of the model's arithmetic that follow every estimator."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from jaxbf.estimators.method import Estimate
from jaxbf.estimators.verdicts import nowhere
from jaxbf.inference.policy import MAX_ROUNDING
from jaxbf.numerics.arrays import namespace
from jaxbf.numerics.trees import choose
from jaxbf.results.status import Diagnosis, Status, first_diagnosis, status_of
from jaxbf.runtime.job import Job
from jaxbf.runtime.runner import Runner
from jaxbf.verification.nans import NanReport, screen_prior
from jaxbf.verification.rounding import Rounding, measure_rounding


def verified(estimator: Callable[..., Estimate], job: Job, *each: Any) -> Estimate:
    """`estimator(job, *each)`, with its rounding in its error and its NaNs accounted for.

    A data set whose compiled likelihood is less accurate than the written one is run again as
    written.
    """

    def measured(job: Job, *each: Any) -> tuple[Estimate, Rounding]:
        with np.errstate(all="ignore"):
            estimate = estimator(job, *each)
        assert estimate.typical is not None
        return estimate, measure_rounding(job, estimate.typical.x, estimate.typical.centring)

    origin = np.zeros((1, job.target.dimension))
    job.compile_ahead(
        "rounding", lambda job: measure_rounding(job, origin, Runner.of(job).centring)
    )
    estimate, rounding = measured(job, *each)
    if not job.is_traced and rounding.compiling_hurts.any():
        plain = replace(job, target=job.target.as_written)
        estimate, rounding = plain.run_where(
            rounding.compiling_hurts, (estimate, rounding), measured, *each
        )
    return with_checks(estimate, rounding, screen_nans(job, estimate))


def screen_nans(job: Job, estimate: Estimate) -> NanReport:
    assert estimate.typical is not None
    x, centring, nan_seen = estimate.typical
    return job.run_where(
        nan_seen & (status_of(estimate.diagnosis) < Status.NAN_LIKELIHOOD),
        NanReport(np.zeros(job.size, bool), np.zeros(job.size), nowhere(job)),
        lambda job, *point: job.reseeded("NaNs").run(screen_prior, *point),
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
