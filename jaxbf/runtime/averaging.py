"""Averaging weights over points in the unit cube: the core of every sampling and grid method."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import reduce
from itertools import pairwise
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from jaxbf.model.bijectors import Centring
from jaxbf.model.model import Arrays
from jaxbf.model.target import Target
from jaxbf.numerics.accumulator import Accumulator, Summary, accumulate, summarise
from jaxbf.numerics.arrays import Array, barrier, in_64_bit_mode, namespace
from jaxbf.numerics.points import REPLICATES, Points
from jaxbf.results.status import Diagnosis
from jaxbf.runtime.job import Job
from jaxbf.runtime.programs import on_cpu, tracing
from jaxbf.runtime.workers import map_tasks, worker_count

CPU_LANES, GPU_LANES = 2**10, 2**24
CPU_TASK_WORK, GPU_TASK_WORK = 4e8, 1e12
"""Operations in one task: enough to hide its overhead, few enough to share out and interrupt."""
NEAR_IN_LOG_DENSITY = 20.0
MAX_ROUNDING = 0.02


class Typical(NamedTuple):
    """A point of high posterior weight, at which the model's arithmetic can be checked."""

    x: Array
    centring: Centring
    nan_seen: Array
    """Whether the estimator met a NaN anywhere."""


class Integrand(NamedTuple):
    """A function on the unit cube whose mean is the evidence, for one data set."""

    points: Points
    log_weights: Callable[[Array], Array]
    """For points shaped (dimension, count), in their precision."""
    coordinates: Callable[[Array], Array]
    """The target's coordinates at one point, with no centring."""


@dataclass(frozen=True)
class Average:
    """An integrand on a job. `build(target, data, seed, lanes, *arguments)` makes it."""

    job: Job
    build: Callable[..., Integrand]
    arguments: tuple = ()
    """Each with a leading axis over data sets."""
    dtype: str = "float64"
    most_lanes: int = GPU_LANES

    @property
    def lanes(self) -> int:
        """Points per block: a CPU's should stay in cache, and a GPU's must fill the device."""
        width = self.job.target.cost.width
        room = min(CPU_LANES, 2**21 // width) if on_cpu() else 2**27 // (width * self.job.chunk)
        most = min(room, self.most_lanes, GPU_LANES // self.job.chunk)
        return max(REPLICATES, 2 ** most.bit_length() // 2)

    def run(self, stage: Callable, *each: Any, common: tuple = (), **settings: Any) -> Any:
        """Run a stage that takes `(target, data, integrand, *each, *common, **settings)`."""
        dtype = jax.dtypes.canonicalize_dtype(self.dtype)
        settings |= {"use": stage, "build": self.build, "lanes": self.lanes, "dtype": dtype}
        return self.job.run(_with_integrand, self.arguments, *each, common=common, **settings)

    def on(self, job: Job, *arguments: Any) -> Self:
        return replace(self, job=job, arguments=arguments)

    def accumulate(self, start: int, stop: int) -> Accumulator:
        """Sum the weights of these points, sharing them out if the data sets alone are too few."""
        edges = self._task_edges(start, stop)
        tasks = list(pairwise(edges))
        return reduce(
            Accumulator.merge, map_tasks(lambda task: self.run(_accumulate, common=task), tasks)
        )

    def summary(self, count: int, independent: bool = False) -> Summary:
        """The mean weight of the first points, with its error and diagnostics."""
        if self.job.chunk > 1 and len(self._task_edges(0, count)) == 2:
            return self.run(_summary, common=(count,), independent=independent)
        return summarise(self.accumulate(0, count), count, independent)

    def _task_edges(self, start: int, stop: int) -> list[int]:
        workers, job = worker_count(), self.job
        work = (stop - start) * (job.target.cost.work + 20) * min(job.size, job.chunk)
        share = work / (CPU_TASK_WORK if on_cpu() else GPU_TASK_WORK)
        if tracing() or share < 0.01 or (job.size >= 4 * workers * job.chunk and share < 20):
            return [start, stop]
        # In float32 a lane's sum must stay short enough not to round.
        tasks = max(share, (stop - start) / self.lanes / 2**12)
        tasks = min(workers * int(np.ceil(tasks / workers)), 1 + (stop - start) // self.lanes)
        inner = (start + (stop - start) * i // tasks for i in range(1, tasks))
        return [start, *(max(start, edge // self.lanes * self.lanes) for edge in inner), stop]

    def typical(self, summary: Summary) -> Typical:
        """The weightiest point."""
        x = self.run(_weightiest, summary.peak_at)
        return Typical(x, self.job.target.uncentred(self.job.size), summary.nan_at.max(-1) >= 0)

    def judge(self, summary: Summary) -> "Verdict":
        """The checks that every average needs: NaNs, support and rounding."""
        xp, job = namespace(summary), self.job
        none = {k: xp.full((job.size, *v.shape), np.nan) for k, v in job.target.values.items()}
        harmful, nan_at = job.run_where(
            summary.nan_at.max(-1) >= 0,
            (xp.zeros(job.size, bool), none),
            lambda job, arguments, *each: self.on(job, *arguments).run(_probe_nans, *each),
            self.arguments,
            summary.peak_at,
            summary.nan_at,
        )
        rounding = rounding_error(job, summary.log_mean)
        if self.dtype == "float32" and in_64_bit_mode():
            rounding = rounding + self.run(_float32_error, summary.peak_at)
        checks = [
            (harmful, Diagnosis.NAN_LIKELIHOOD),
            (~(summary.log_mean > -np.inf), Diagnosis.NO_SUPPORT),
            (~(rounding < MAX_ROUNDING), Diagnosis.LOW_PRECISION),
        ]
        diagnostics = {"effective_sample_size": summary.effective_sample_size, "nan_at": nan_at}
        return Verdict(xp.hypot(summary.error, rounding), rounding, checks, diagnostics)


class Verdict(NamedTuple):
    error: Array
    """The sampling error and the rounding together."""
    rounding: Array
    checks: list[tuple[Array, Diagnosis]]
    diagnostics: dict[str, Any]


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


def _with_integrand(
    target: Target,
    data: Arrays,
    seed: Array,
    arguments: tuple,
    *rest: Any,
    use: Callable,
    build: Callable[..., Integrand],
    lanes: int,
    **settings: Any,
) -> Any:
    return use(target, data, build(target, data, seed, lanes, *arguments), *rest, **settings)


def _accumulate(
    _target: Target, _data: Arrays, of: Integrand, start: Array, stop: Array, dtype: Any
) -> Accumulator:
    def log_weights(step: Array) -> Array:
        return of.log_weights(barrier(of.points.block(step, dtype)))

    return accumulate(log_weights, start, stop, of.points.lanes, dtype)


def _summary(
    target: Target, data: Arrays, of: Integrand, count: Array, dtype: Any, independent: bool
) -> Summary:
    return summarise(_accumulate(target, data, of, 0 * count, count, dtype), count, independent)


def _weightiest(_target: Target, _data: Arrays, of: Integrand, best: Array, dtype: Any) -> Array:
    return of.coordinates(of.points.at(best[:1], dtype).astype(float)[:, 0])


def _float32_error(_target: Target, _data: Arrays, of: Integrand, best: Array, dtype: Any) -> Array:
    """Twice the largest change in the weightiest points' log weights on redoing them in float64."""
    points = of.points.at(best, dtype)
    narrow, wide = of.log_weights(points), of.log_weights(points.astype(float))
    change = jnp.where(wide > wide.max() - 5, jnp.abs(narrow - wide), 0).max()
    return 2 * change + np.finfo(dtype).eps * (16 + jnp.abs(jnp.nan_to_num(wide.max(), neginf=0)))


def _probe_nans(
    target: Target, data: Arrays, of: Integrand, best: Array, broken: Array, dtype: Any
) -> tuple[Array, Arrays]:
    indices = jnp.concatenate([best[:1], jnp.where(broken < 0, broken.max(), broken).clip(0)])
    x = jax.vmap(of.coordinates, 1)(of.points.at(indices, dtype).astype(float))
    return probe_nans(target, data, x[0], x[1:])


def probe_nans(target: Target, data: Arrays, best: Array, broken: Array) -> tuple[Array, Arrays]:
    """Whether any of these NaNs begins near the posterior's mass, and the nearest's parameters."""
    best, broken = (jnp.nan_to_num(x, posinf=750, neginf=-750) for x in (best, broken))
    _, gaps = nan_edges(target.vectorised(data, None), best, broken)
    parameters, _ = target.constrain(broken[jnp.argmin(gaps)], data)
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

    start = jnp.broadcast_to(best, broken.shape), broken
    (edges, _), (peak, edge) = jax.lax.scan(close_in, start, length=3)
    return edges, jnp.nan_to_num(peak[0] - edge[-1], nan=-np.inf)
