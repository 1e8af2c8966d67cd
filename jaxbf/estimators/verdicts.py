"""The checks that every estimate needs: NaNs near the mass, support and rounding."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxbf.estimators.method import Typical
from jaxbf.inference.policy import MAX_ROUNDING
from jaxbf.inference.problem import Problem
from jaxbf.inference.proposal import Integrand
from jaxbf.model.model import Arrays
from jaxbf.model.target import Target
from jaxbf.numerics.accumulator import Summary
from jaxbf.numerics.arrays import Array, in_64_bit_mode, namespace
from jaxbf.results.status import Diagnosis
from jaxbf.runtime.averaging import Average
from jaxbf.runtime.job import Job
from jaxbf.runtime.runner import Runner

NEAR_IN_LOG_DENSITY = 20.0
PROBED_NANS = 8


class Verdict(NamedTuple):
    error: Array
    """The sampling error and the rounding together."""
    rounding: Array
    checks: list[tuple[Array, Diagnosis]]
    diagnostics: dict[str, Any]


def judge(average: Average, summary: Summary) -> Verdict:
    xp, job = namespace(summary), average.runner.job

    def probe(runner: Runner, arguments: tuple, best: Array, broken: Array) -> tuple:
        broken = xp.where(broken < 0, broken.max(-1, keepdims=True), broken).clip(0)
        x = average.on(runner, arguments).coordinates(xp.concatenate([best[:, :1], broken], 1))
        return runner.job.run(_probe_nans, x)

    each = average.arguments, summary.peak_at, summary.nan_at
    seen, none = summary.nan_at.max(-1) >= 0, (np.zeros(job.size, bool), nowhere(job))
    harmful, nan_at = average.runner.run_where(seen, none, probe, *each)
    rounding = rounding_error(job, summary.log_mean)
    if average.dtype == "float32" and in_64_bit_mode():
        rounding = rounding + average.run(_float32_error, summary.peak_at)
    checks = [
        (harmful, Diagnosis.NAN_LIKELIHOOD),
        (~(summary.log_mean > -np.inf), Diagnosis.NO_SUPPORT),
        (~(rounding < MAX_ROUNDING), Diagnosis.LOW_PRECISION),
    ]
    diagnostics = {"effective_sample_size": summary.effective_sample_size, "nan_at": nan_at}
    return Verdict(xp.hypot(summary.error, rounding), rounding, checks, diagnostics)


def weightiest(average: Average, summary: Summary) -> Typical:
    x = average.coordinates(summary.peak_at[:, :1])[..., 0]
    return Typical(x, Runner.of(average.runner.job).centring, summary.nan_at.max(-1) >= 0)


def nowhere(job: Job) -> Arrays:
    """Parameters of NaN, for each data set."""
    return {k: np.full((job.size, *v.shape), np.nan) for k, v in job.target.values.items()}


def judge_nans(runner: Runner, best: Array, broken: Array) -> tuple[Array, Arrays]:
    """For one data set: whether any of these uncentred columns is NaN by a fault in the model, and
    where. Both have a leading axis."""
    if not broken.size:
        return np.zeros(1, bool), nowhere(runner.job)
    x = np.hstack([best[:, None], broken[:, np.arange(PROBED_NANS) % broken.shape[1]]])
    return runner.job.run(_probe_nans, x[None])


def rounding_error(job: Job, log_evidence: Array) -> Array:
    """What the working precision alone does to a log likelihood of this size."""
    xp = namespace(log_evidence, job.data)
    size = xp.where(xp.isfinite(log_evidence), abs(log_evidence), 0)
    if not in_64_bit_mode():
        # Log factorials of large counts cancel, so the total hides their rounding.
        for value in job.data.values():
            largest = xp.where(value % 1 == 0, abs(value * 1.0), 0).reshape(len(value), -1)
            size = size + largest.max(1, initial=0) * xp.log1p(largest.max(1, initial=0))
    return 2 * np.finfo(jnp.result_type(float)).eps * size


def _float32_error(_problem: Problem, of: Integrand, best: Array, dtype: Any) -> Array:
    """Twice the largest change in the weightiest points' log weights on redoing them in float64."""
    points = of.points.at(best, dtype)
    narrow, wide = of.log_weights(points), of.log_weights(points.astype(float))
    change = jnp.where(wide > wide.max() - 5, jnp.abs(narrow - wide), 0).max()
    return 2 * change + np.finfo(dtype).eps * (16 + jnp.abs(jnp.nan_to_num(wide.max(), neginf=0)))


def _probe_nans(target: Target, data: Arrays, _seed: Array, x: Array) -> tuple[Array, Arrays]:
    """Whether any NaN, at the columns after the first, begins near the posterior's mass at the
    first; and the nearest one's parameters."""
    rows = jnp.nan_to_num(x.T, posinf=750, neginf=-750)
    _, gaps = nan_edges(target.vectorised(data, None), rows[0], rows[1:])
    parameters, _ = target.constrain(rows[1:][jnp.argmin(gaps)], data)
    return gaps.min() < NEAR_IN_LOG_DENSITY, {k: parameters[k] * 1.0 for k in target.values}


def nan_edges(densities: Callable, best: Array, broken: Array) -> tuple[Array, Array]:
    """On the line from the best point to each broken one: the last point before the NaN, and how
    far the log density has fallen there."""
    fractions = np.linspace(0, 1, 32)

    def close_in(ends: tuple[Array, Array], _: None) -> tuple[tuple[Array, Array], tuple]:
        x = ends[0][:, None] + fractions[:, None] * (ends[1] - ends[0])[:, None]
        values = jnp.add(*densities(x.reshape(-1, len(best)).T)).reshape(len(x), -1)
        last = jnp.where(values < np.inf, np.arange(len(fractions)), 0).max(1)
        lines = np.arange(len(x))
        ends = x[lines, last], x[lines, jnp.minimum(last + 1, len(fractions) - 1)]
        return ends, (values[0, 0], values[lines, last])

    start: tuple[Array, Array] = jnp.broadcast_to(best, broken.shape), broken
    (edges, _), (peak, edge) = jax.lax.scan(close_in, start, length=3)
    return edges, jnp.nan_to_num(peak[0] - edge[-1], nan=-np.inf)
