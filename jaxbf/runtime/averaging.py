"""Averaging weights over points in the unit cube: the core of every sampling and grid method."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from functools import reduce
from itertools import pairwise
from typing import Any, Self

import jax
import numpy as np

from jaxbf.inference.problem import Problem
from jaxbf.inference.proposal import Integrand, Proposal, importance_integrand
from jaxbf.numerics.accumulator import TAIL_GROUPS, Accumulator, Summary, accumulate, summarise
from jaxbf.numerics.arrays import Array, barrier
from jaxbf.numerics.points import REPLICATES
from jaxbf.numerics.trees import concatenate, select
from jaxbf.runtime.devices import on_cpu, tracing, worker_count
from jaxbf.runtime.job import CPU_GROUP_WORK
from jaxbf.runtime.runner import HOST_NUMBER, Runner
from jaxbf.runtime.workers import map_tasks

CPU_LANES, GPU_LANES = 2**10, 2**24
CPU_TASK_WORK, GPU_TASK_WORK = 4e8, 1e12
"""Operations in one task: enough to hide its overhead, few enough to share out and interrupt."""


@dataclass(frozen=True)
class Average:
    """An integrand on a job. `build(problem, seed, lanes, *arguments)` makes it."""

    runner: Runner
    build: Callable[..., Integrand]
    arguments: tuple = ()
    """Each with a leading axis over data sets."""
    dtype: str = "float64"
    host_account: Hashable = None
    """If the host driver runs it, the name under which that work is counted."""

    @classmethod
    def over_proposal(
        cls, runner: Runner, proposal: Proposal, draws: int, dtype: str = "float64"
    ) -> Self:
        """Importance sampling, by the driver that suits about that many draws."""
        mixture = proposal.mixture
        places = 0 if mixture is None else mixture.weights.shape[-1]
        account = importance_integrand, places, proposal.transport.coupling is None
        work = draws * HOST_NUMBER * (2 * runner.target.dimension + places)
        fused = dtype != "float64" or runner.repays_compiling(account, work)
        return cls(runner, importance_integrand, (proposal,), dtype, None if fused else account)

    @property
    def lanes(self) -> int:
        """Points per block: a CPU's should stay in cache, and a GPU's must fill the device."""
        target, chunk = self.runner.target, self.runner.job.chunk
        width, least, most = target.cost.width, REPLICATES, GPU_LANES // chunk
        if self.build is importance_integrand:
            least, most = TAIL_GROUPS, min(most, 2**16 if chunk == 1 else 2**9)
        room = min(CPU_LANES, 2**21 // width) if on_cpu() else 2**27 // (width * chunk)
        if self.host_account is not None:
            room = most = min(2**12, 2**16 // target.dimension)
        return max(least, 2 ** min(room, most).bit_length() // 2)

    def run(self, use: Callable, *each: Any, common: tuple = (), **settings: Any) -> Any:
        """Run `use(problem, integrand, *each, *common, dtype=, **settings)` for every data set."""
        dtype = jax.dtypes.canonicalize_dtype(self.dtype)
        settings |= {"use": use, "build": self.build, "lanes": self.lanes, "dtype": dtype}
        given: tuple = _with_integrand, self.arguments, *each
        if self.host_account is not None:
            return self.runner.run_on_host(self.host_account, *given, common=common, **settings)
        # `lanes` already allows for a whole chunk on an accelerator.
        work = CPU_GROUP_WORK if on_cpu() else 1
        uses_density = self.build is importance_integrand
        return self.runner.run_fused(
            *given, common=common, work=work, uses_density=uses_density, **settings
        )

    def on(self, runner: Runner, arguments: tuple) -> Self:
        return replace(self, runner=runner, arguments=arguments)

    def accumulate(self, start: int, stop: int) -> Accumulator:
        """Sum the weights of these points, sharing them out if the data sets alone are too few."""
        tasks = list(pairwise(self._task_edges(start, stop)))
        parts = map_tasks(lambda task: self.run(_accumulate, common=task), tasks)
        return reduce(Accumulator.merge, parts)

    def summary(self, count: Array | int, independent: bool = False) -> Summary:
        """The mean weight of the first points, with its error and diagnostics.

        Each data set may have its own count.
        """
        counts, longest = np.broadcast_to(count, self.runner.size), int(np.max(count))
        # On an accelerator, short runs would wait for the longest.
        if on_cpu() or counts.min() == longest:
            if self.runner.job.chunk > 1 and len(self._task_edges(0, int(counts.mean()))) == 2:
                return self.run(_summary, counts, independent=independent)
            if counts.min() == longest:
                return summarise(self.accumulate(0, longest), longest, independent)

        def part(at: Array) -> Summary:
            return self.on(self.runner.subset(at), select(self.arguments, at)).summary(
                counts[at], independent
            )

        groups = [np.flatnonzero(counts == each) for each in np.unique(counts)]
        return select(concatenate(list(map(part, groups))), np.argsort(np.concatenate(groups)))

    def coordinates(self, indices: Array) -> Array:
        """Of the points with these indices, shaped (data sets, dimension, points) and uncentred."""
        return self.run(_coordinates, indices)

    def _task_edges(self, start: int, stop: int) -> list[int]:
        workers, job = worker_count(), self.runner.job
        rows = job.rows_per_call
        work = (stop - start) * (job.target.cost.work + 20) * min(job.size, rows)
        share = work / (CPU_TASK_WORK if on_cpu() else GPU_TASK_WORK)
        if tracing() or share < 0.01 or ((job.many or job.size >= 4 * workers) and share < 20):
            return [start, stop]
        # In float32 a lane's sum must stay short enough not to round.
        share *= 1 if self.host_account is None else 8
        tasks = max(share, (stop - start) / self.lanes / 2**12)
        tasks = min(workers * int(np.ceil(tasks / workers)), 1 + (stop - start) // self.lanes)
        inner = (start + (stop - start) * i // tasks for i in range(1, tasks))
        return [start, *(max(start, edge // self.lanes * self.lanes) for edge in inner), stop]


def _with_integrand(
    problem: Problem,
    seed: Array,
    arguments: tuple,
    *rest: Any,
    use: Callable,
    build: Callable[..., Integrand],
    lanes: int,
    **settings: Any,
) -> Any:
    return use(problem, build(problem, seed, lanes, *arguments), *rest, **settings)


def _accumulate(
    problem: Problem, of: Integrand, start: Array, stop: Array, dtype: Any
) -> Accumulator:
    def terms(step: Array) -> tuple[Array, Array | None]:
        u = barrier(of.points.block(step, dtype))
        return of.with_control(u) if of.with_control else (of.log_weights(u), None)

    return accumulate(problem.xp, terms, start, stop, of.points.lanes, dtype)


def _summary(
    problem: Problem, of: Integrand, count: Array, dtype: Any, independent: bool
) -> Summary:
    return summarise(_accumulate(problem, of, 0 * count, count, dtype), count, independent)


def _coordinates(_problem: Problem, of: Integrand, indices: Array, dtype: Any) -> Array:
    return of.coordinates(of.points.at(indices, dtype).astype(float))
