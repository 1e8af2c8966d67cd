"""The two drivers of a phase, and the choice between them.

The host driver runs a phase in NumPy, one data set at a time, and compiles only the model. The
fused driver compiles the phase with the model, for a chunk of data sets. They agree to rounding.
"""

import threading
from collections import Counter
from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from typing import Any, Self, TypeVar

import jax
import numpy as np

from jaxbf.model.bijectors import Centring
from jaxbf.model.model import Arrays
from jaxbf.model.target import Target
from jaxbf.numerics.arrays import Array
from jaxbf.numerics.trees import concatenate, repeated, select
from jaxbf.runtime.devices import tracing
from jaxbf.runtime.job import CPU_GROUP_WORK, Job
from jaxbf.runtime.problems import HostProblem, Objective, TracedProblem
from jaxbf.runtime.workers import map_tasks

State = TypeVar("State")
Phase = Callable[..., Any]
"""A pure function `(problem, seed, *arguments, **settings)` for one data set."""

# In nanoseconds. Work is counted and never timed, so that a program always does the same.
COMPILATION, HOST_PHASE, HOST_CALL, HOST_NUMBER = 2_000_000_000, 5_000_000, 200_000, 40

_counting = threading.Lock()


@dataclass(frozen=True)
class Runner:
    """A job in chosen coordinates. Its phases' results lead with an axis over the data sets."""

    job: Job
    centring: Centring | None
    """None if the model has nothing to centre."""
    objective: Objective
    host_work: Counter
    """What each phase has cost on the host. Data sets in other threads do not add to this copy."""

    @classmethod
    def of(cls, job: Job, objective: Objective = Target.log_densities) -> Self:
        target = job.target
        centring = repeated(target.uncentred(), job.size) if target.children else None
        with _counting:
            # What a large batch or a study gives must not depend on what ran before it.
            return cls(job, centring, objective, Counter({} if job.many else target.host_work))

    @property
    def target(self) -> Target:
        return self.job.target

    @property
    def size(self) -> int:
        return self.job.size

    def centred(self, centring: Centring | None) -> Self:
        return replace(self, centring=centring)

    def reseeded(self, *labels: int | str) -> Self:
        return replace(self, job=self.job.reseeded(*labels))

    def subset(self, indices: Array) -> Self:
        return replace(self, job=self.job.subset(indices), centring=select(self.centring, indices))

    def singly(self) -> list[Self]:
        return [
            replace(
                self, job=job, centring=select(self.centring, [i]), host_work=self.host_work.copy()
            )
            for i, job in enumerate(self.job.singly())
        ]

    def each_alone(self, function: Callable[..., Any], *each: Any) -> Any:
        """`function(runner, *each)` for one data set at a time, on every core."""
        singles = self.singly()
        return self.gathered(lambda i: function(singles[i], *select(each, [i])), self.size)

    @staticmethod
    def gathered(task: Callable[[int], State], count: int) -> State:
        """The results of that many numbered tasks, run on every core and joined."""
        return concatenate(list(map_tasks(task, range(count))))

    def run_where(self, needed: Array, otherwise: Any, function: Callable, *each: Any) -> Any:
        """`function(runner, *each)` for the data sets that need it; `otherwise` for the rest."""

        def on(job: Job, centring: Centring | None, *each: Any) -> Any:
            return function(replace(self, job=job, centring=centring), *each)

        return self.job.run_where(needed, otherwise, on, self.centring, *each)

    def repeat(
        self,
        step: Callable[[Self, State], State],
        state: State,
        going: Callable[[State], Array],
        rounds: int,
    ) -> State:
        """Up to that many steps, each with fresh seeds, and only for the data sets still going."""

        def rest(runner: Self, state: State) -> State:
            runner = runner.reseeded("round")
            return runner.repeat(step, step(runner, state), going, rounds - 1)

        return self.run_where(going(state), state, rest, state) if rounds > 0 else state

    def problem(self) -> HostProblem:
        """For a runner of one data set."""
        return HostProblem(self.job, select(self.centring, 0), self.objective)

    def run(self, phase: Phase, *each: Any, work: int = CPU_GROUP_WORK, **settings: Any) -> Any:
        """`phase(problem, seed, *each, **settings)` for every data set, by the cheaper driver.

        Args:
            each: Arguments with a leading axis over data sets.
            work: As for `Job.run`.
            settings: Hashable constants.
        """
        shapes = (leaf.shape[1:] for leaf in jax.tree.leaves(each))
        account = phase, self.objective, *settings.values(), *shapes
        if self.repays_compiling(account, HOST_PHASE):
            return self.run_fused(phase, *each, work=work, **settings)
        return self.run_on_host(account, phase, *each, **settings)

    def run_alone(self, phase: Phase, *arguments: Any, **settings: Any) -> Any:
        """For one data set, on the host, where shapes may vary. There are no leading axes."""
        with np.errstate(all="ignore"):
            return phase(self.problem(), self.job.seeds[0], *arguments, **settings)

    def run_one(self, phase: Phase, *arguments: Any, **settings: Any) -> Any:
        """The same for a runner of one data set, with no leading axes."""
        return select(self.run(phase, *repeated(arguments, 1), **settings), 0)

    def repays_compiling(self, account: Hashable, host_work: float) -> bool:
        """Once the host has spent as much as compiling would take, it is time to compile. That
        never costs more than twice what foresight would."""
        spent = self.host_work[account] + self.size * host_work
        return tracing() or self.job.many or spent > COMPILATION

    def run_fused(self, phase: Phase, *each: Any, common: tuple = (), **settings: Any) -> Any:
        settings |= {"phase": phase, "objective": self.objective}
        return self.job.run(_fused, self.centring, *each, common=common, **settings)

    def run_on_host(
        self, account: Hashable, phase: Phase, *each: Any, common: tuple = (), **settings: Any
    ) -> Any:
        def one(runner: Runner, *own: Any) -> Any:
            problem = runner.problem()
            with np.errstate(all="ignore"):
                found = phase(problem, runner.job.seeds[0], *select(own, 0), *common, **settings)
            work = HOST_CALL * problem.calls + HOST_NUMBER * problem.points * problem.dimension
            with _counting:
                self.host_work[account] += work
                self.target.host_work[account] += work
            return jax.tree.map(lambda leaf: np.asarray(leaf)[None], found)

        return one(self, *each) if self.job.is_single else self.each_alone(one, *each)

    def compile_ahead(self) -> None:
        """On a model's first call, compile its density while the prior's draws compile."""
        nowhere = np.empty((self.target.dimension, 0))
        self.job.compile_ahead("density", lambda _: self.problem().log_densities(nowhere))


def _fused(
    target: Target,
    data: Arrays,
    seed: Array,
    centring: Centring | None,
    *arguments: Any,
    phase: Phase,
    objective: Objective,
    uses_density: bool = True,
    **settings: Any,
) -> Any:
    problem = TracedProblem(target, data, centring, objective)
    if uses_density:
        problem.vectorised  # noqa: B018
    return phase(problem, seed, *arguments, **settings)
