"""`study`: compute the rows that are missing, and keep them."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import ExitStack, closing
from typing import Any

import jax
import numpy as np

from jaxbf.api.evidence import Batch
from jaxbf.estimators.method import Method, whole_number
from jaxbf.forks import refuse_after_fork
from jaxbf.model.keys import as_key
from jaxbf.model.model import Model
from jaxbf.studies.conditions import Condition, crossed
from jaxbf.studies.dispatch import Dispatcher
from jaxbf.studies.experiment import Experiment, Outcome
from jaxbf.studies.folder import Folder, Manifest
from jaxbf.studies.identity import Identity
from jaxbf.studies.origins import release_of
from jaxbf.studies.parts import Memory, Part, gaps
from jaxbf.studies.study import Study
from jaxbf.studies.tables import Labels

MAX_REPLICATIONS = 2**32 - 1


def study(
    analysis: Sequence[Model] | Callable,
    generate: Callable,
    *,
    replications: int,
    conditions: Mapping[str, Iterable] | None = None,
    out: str | os.PathLike | None = None,
    executor: Executor | None = None,
    method: Method | None = None,
    key: Any = 0,
    batch: Batch = None,
) -> Study:
    """Simulate many data sets at every combination of the conditions, and analyse each.

    A replication's numbers depend on the key, its condition's values and its index, and on nothing
    else beyond rounding.

    Args:
        analysis: A list of models, or a traceable function from one data set to a `BayesFactor`.
            A function that returns a vector takes several looks at each replication.
        generate: `generate(key, **condition)` returns one data set. It is traced, and must draw
            from the key.
        replications: How many data sets for each condition.
        conditions: For each of the generator's keywords, a list of values.
        out: A folder for the results. The same call resumes it, and a call with more replications
            or conditions computes only the new ones.
        executor: Where to compute, such as Dask's `client.get_executor()`. By default, on all the
            cores or devices of this process.
        method: The estimator for a list of models; `Auto()` by default.
        key: An integer or a JAX key.
        batch: The name, or names, of generated entries whose first axis runs over looks.
    """
    refuse_after_fork()
    replications = whole_number("replications", replications, 1, MAX_REPLICATIONS)
    if not isinstance(executor, Executor | None):
        raise TypeError(
            f"executor must be a concurrent.futures.Executor, not {type(executor).__name__}. With "
            "Dask, pass client.get_executor()."
        )
    cells, words = crossed(conditions), np.asarray(jax.random.key_data(as_key(key)))
    looks = (batch,) if isinstance(batch, str) else tuple(batch or ())
    experiment = Experiment(analysis, generate, method, words, looks, replications)
    experiment.check(cells[0])
    with ExitStack() as stack:
        shared = executor is not None
        if executor is None:
            # Each task uses every core, but a second fills those that hard data sets leave idle.
            executor = ThreadPoolExecutor(2, "jaxbf-study")
            stack.callback(executor.shutdown, wait=False)
        run = _Run(experiment, cells, Dispatcher(experiment, executor, shared))
        result = run.in_memory() if out is None else run.into(Folder(out))
    return result.warned()


class _Run:
    def __init__(
        self, experiment: Experiment, conditions: list[Condition], dispatcher: Dispatcher
    ) -> None:
        self.experiment, self.conditions, self.dispatcher = experiment, conditions, dispatcher
        self.models: list[str] = []

    def in_memory(self) -> Study:
        memory = Memory()
        self._compute([], lambda part, outcome: memory.write(part, outcome.rows))
        return Study(memory, self.models, self.conditions, self.experiment)

    def into(self, folder: Folder) -> Study:
        identity = Identity(folder, self.experiment, self.dispatcher)
        identity.require_same(self.conditions[0])
        with folder.locked():
            # Another run may have written while this one waited.
            identity.require_same(self.conditions[0])
            folder.discard_broken()
            stored = folder.manifest() if folder.parts() else None
            self.models, earlier = (stored.models, stored.conditions) if stored else ([], [])
            everything = list(dict.fromkeys([*earlier, *self.conditions]))
            labels, settings = Labels(everything), self.experiment.settings
            by_digest = {each.digest: each for each in everything}
            if stored and identity.confirmed:
                confirmed = stored.confirmed | identity.confirmed
                folder.describe(stored := stored._replace(settings=settings, confirmed=confirmed))

            def keep(part: Part, outcome: Outcome) -> None:
                nonlocal stored
                if stored is None or stored.conditions != everything:
                    begun = stored or Manifest(self.models, settings, [], release_of("jaxbf"), {})
                    folder.describe(stored := begun._replace(conditions=everything))
                origin = self.experiment.origin(by_digest[part.digest])
                folder.write(part, origin.attached_to(labels(outcome.rows, part.digest)))

            self._compute(folder.parts(), keep)
            folder.harmonise(labels)
        return Study(folder, self.models, self.conditions, self.experiment)

    def _compute(self, stored: list[Part], keep: Callable[[Part, Outcome], None]) -> None:
        each, conditions = self.experiment.replications, {c.digest: c for c in self.conditions}
        work = [gap for digest in conditions for gap in gaps(stored, digest, each)]
        done = each * len(conditions) - sum(part.size for part in work)
        with closing(self.dispatcher.outcomes(work, conditions, "jaxbf", done)) as finished:
            for part, outcome in finished:
                self.models = self.models or list(outcome.names)
                if list(outcome.names) != self.models:
                    raise ValueError(
                        f"The analysis compares {self.models} at one condition, and "
                        f"{list(outcome.names)} at another. Run these as separate studies."
                    )
                keep(part, outcome)
