"""All that fixes a study's numbers."""

import copy
import inspect
import os
import pickle
import socket
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields
from functools import cached_property, lru_cache, partial
from types import ModuleType
from typing import Any, NamedTuple, Self
from weakref import WeakSet

import jax
import numpy as np

from jaxbf.estimators.auto import Auto
from jaxbf.estimators.method import Method
from jaxbf.model.data import Data
from jaxbf.model.model import Model, check_model
from jaxbf.model.target import Target
from jaxbf.results.bayes_factor import BayesFactor
from jaxbf.results.extras import require
from jaxbf.runtime.devices import on_cpu, worker_count
from jaxbf.runtime.job import select
from jaxbf.runtime.settings import arithmetic_settings, using
from jaxbf.studies.agreement import Agreement
from jaxbf.studies.analyses import Analysis, ByFunction, ByModels
from jaxbf.studies.conditions import Condition
from jaxbf.studies.method_records import record
from jaxbf.studies.origins import Origin
from jaxbf.studies.sources import Source
from jaxbf.studies.tables import MODEL_FIELDS, RESULT_COLUMNS, Table, joined, model_column, tabulate
from jaxbf.studies.traces import Trace, UserCode

CPU_TASK_ELEMENTS, GPU_TASK_ELEMENTS = 2**22, 2**28
MAX_CONDITIONS_KEPT = 16
REPEATED = 16
"""The replications that run twice where there are callbacks."""


class Outcome(NamedTuple):
    """Some replications' rows, and what the worker learnt about how many to take at once."""

    rows: Table
    names: Sequence[str]
    seconds: float
    least: int
    """Fewer replications would leave some of its cores idle."""
    most: int
    """More would take too much memory."""
    worker: tuple


class _Traced(NamedTuple):
    """What is kept of a condition's traces, which may themselves be large."""

    origin: Origin
    generator: str
    analysis: list[str]


@dataclass(eq=False)
class Experiment:
    """An analysis and a generator. Each process compiles it once for a condition."""

    analysis: Sequence[Model] | Callable
    generate: Callable
    method: Method | None
    key: np.ndarray
    batch: tuple[str, ...]
    replications: int
    """Sets the size of a chunk, and so changes the numbers by no more than rounding."""

    def __post_init__(self) -> None:
        if not callable(self.generate):
            raise TypeError("generate must be a function (key, **condition) that returns data.")
        if callable(self.analysis):
            if self.method is not None:
                raise TypeError("method goes with a list of models; a function chooses its own.")
        elif isinstance(self.analysis, Sequence) and len(self.analysis) > 1:
            for model in self.analysis:
                check_model(model)
        else:
            raise TypeError(
                "analysis must be a list of at least two models, or a function from one data set "
                "to a BayesFactor."
            )
        kept = lru_cache(MAX_CONDITIONS_KEPT)
        self._source, self._analysis = kept(self._new_source), kept(self._new_analysis)
        self._lock, self._compiled = threading.Lock(), WeakSet[Analysis]()
        self._generator = UserCode("generate", self.generate)
        self._analyser = UserCode("The analysis", self.analysis)
        self._traced: dict[Condition, _Traced] = {}
        self._arithmetic = arithmetic_settings()

    def check(self, condition: Condition) -> None:
        """Refuse names that the generator does not take, or that the table needs for itself."""
        try:
            inspect.signature(self.generate).bind(self.key, **condition.values)
        except TypeError as error:
            raise TypeError(
                f"generate must take a key and then the conditions {list(condition.values)} by "
                f"name, but: {error}."
            ) from None
        models = () if callable(self.analysis) else self.analysis
        own = [model_column(field, str(model.name)) for field in MODEL_FIELDS for model in models]
        if taken := [name for name in condition.values if name in (*RESULT_COLUMNS, *own)]:
            raise ValueError(
                f"Rename the condition {taken[0]!r}: a column of results has its name."
            )

    @property
    def modules(self) -> set[ModuleType]:
        """The user's own modules that its code refers to."""
        return self._generator.references.modules | self._analyser.references.modules

    @property
    def estimator(self) -> Method | None:
        return None if callable(self.analysis) else self.method or Auto()

    @cached_property
    def settings(self) -> dict[str, Any]:
        """What can be compared with a stored study's without computing anything."""
        return {
            "key": self.key.tolist(),
            "method": record(self.estimator),
            "batch": sorted(self.batch),
            "precision": jax.dtypes.canonicalize_dtype(float).name,
        }

    def origin(self, condition: Condition) -> Origin:
        """What makes this condition's rows. The first call traces the user's code."""
        if condition not in self._traced:
            source = self._source(condition)
            if self.replications > 1:
                self._generator.require_key_used(source.trace)
            traces = self._analysis_traces(source)
            origin = Origin.of([source.trace, *traces], self.settings)
            identities = [each.identity() for each in traces]
            self._traced[condition] = _Traced(origin, source.trace.identity(), identities)
        return self._traced[condition].origin

    def _analysis_traces(self, source: Source) -> list[Trace]:
        look, analysis = source.look_layout, self.analysis
        if callable(analysis):
            return [self._analyser.trace(lambda data: _if_result(analysis(data)), look)]
        if not isinstance(look, Mapping):
            return []
        data = Data({name: np.ones(each.shape, each.dtype) for name, each in look.items()})
        return [self._model_trace(Target.of(model, data)) for model in analysis]

    def _model_trace(self, target: Target) -> Trace:
        densities = partial(target.log_densities, centring=None)
        trace = self._analyser.trace(densities, target.origin, target.layout)
        return trace._replace(description=f"{trace.description} {target.model.name!r}")

    def _new_source(self, condition: Condition) -> Source:
        return Source(self.generate, self._generator, condition, self.key, self.batch)

    def _new_analysis(self, condition: Condition) -> Analysis:
        source = self._source(condition)
        if callable(self.analysis):
            return ByFunction(self.analysis, source, self.replications)
        # A copy has no programs, so all that it comes to hold belong to this trace.
        traced = zip(self.analysis, self._traced[condition].analysis, strict=False)
        models = [model.remember(digest, partial(copy.copy, model)) for model, digest in traced]
        return ByModels(models, source, self.method, self.key, self.replications)

    def data(self, condition: Condition, replication: int, stored: Callable[[], Table]) -> Any:
        """One replication's data set, if it is still the one behind its stored rows."""
        with using(self._arithmetic):
            source = self._source(condition)
            same = source.identity() == self._traced[condition].generator
            if same and source.trace.digest.opaque:
                fresh = self.run(condition, replication, replication + 1).rows
                same = not Agreement().differing_column(stored(), fresh, same_estimator=False)
            if not same:
                raise ValueError(
                    "generate, or a variable or array that it reads, has changed since the study "
                    "ran, so it no longer gives the data that were analysed. Restore it, or run "
                    "the study again."
                )
            data = select(source.draw(np.array([replication]), source.chunk(self.replications)), 0)
        return data | {k: str(v) for k, v in source.labels.items()} if source.labels else data

    def run(self, condition: Condition, start: int, stop: int) -> Outcome:
        """The rows of these replications, at a condition whose `origin` is known."""
        # Threads that met a new condition together would each compile it.
        with self._lock:
            analysis = self._analysis(condition)
            if analysis not in self._compiled:
                if self._traced[condition].origin.opaque:
                    self._require_repeatable(analysis, condition, start, stop)
                self._compiled.add(analysis)
                return self._outcome(analysis, condition, start, stop)
        return self._outcome(analysis, condition, start, stop)

    def _require_repeatable(
        self, analysis: Analysis, condition: Condition, start: int, stop: int
    ) -> None:
        code = UserCode("A callback", (self.generate, self.analysis))
        code.require_repeatable(
            lambda: self._outcome(analysis, condition, start, min(stop, start + REPEATED)).rows,
            lambda one, other: not Agreement().differing_column(one, other, same_estimator=True),
        )

    def _outcome(self, analysis: Analysis, condition: Condition, start: int, stop: int) -> Outcome:
        began, replications = time.perf_counter(), np.arange(start, stop)
        least = analysis.chunk * worker_count()
        most = (CPU_TASK_ELEMENTS if on_cpu() else GPU_TASK_ELEMENTS) // analysis.elements
        most = max(most, least)
        # A condition's first tasks are sized before anyone knows how large its data sets are.
        pieces = np.split(replications, range(most, len(replications), most))
        rows = joined([tabulate(analysis(p), analysis.names, p, condition) for p in pieces])
        worker = socket.gethostname(), os.getpid(), threading.get_ident()
        seconds = time.perf_counter() - began
        return Outcome(rows, analysis.names, seconds, least, most, worker)

    def dumps(self) -> bytes:
        # Unlike pickle, cloudpickle takes the lambdas and closures that models are made of.
        values = [getattr(self, each.name) for each in fields(self)]
        return require("cloudpickle", "study").dumps(values)

    @classmethod
    def loads(cls, pickled: bytes) -> Self:
        return cls(*pickle.loads(pickled))

    def __reduce__(self) -> tuple:
        known = {name: getattr(self, name) for name in ("_traced", "_arithmetic", "settings")}
        return self.loads, (self.dumps(),), known


def _if_result(returned: Any) -> Any:
    """Anything else is refused when the analysis is built, with a better message than JAX's."""
    return returned if isinstance(returned, BayesFactor) else None
