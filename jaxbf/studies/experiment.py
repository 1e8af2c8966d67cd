"""All that fixes a study's numbers, in a form that can be sent to other processes."""

import inspect
import os
import socket
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from functools import cached_property, lru_cache
from typing import Any, NamedTuple
from weakref import WeakSet

import jax
import numpy as np

from jaxbf.execution.programs import on_cpu
from jaxbf.execution.workers import worker_count
from jaxbf.methods.auto import Auto
from jaxbf.methods.job import select
from jaxbf.methods.method import Method
from jaxbf.model.model import Model, check_model
from jaxbf.results.extras import require
from jaxbf.studies.analyses import Analysis, ByFunction, ByModels
from jaxbf.studies.conditions import Condition
from jaxbf.studies.sources import Source
from jaxbf.studies.tables import MODEL_FIELDS, RESULT_COLUMNS, Table, joined, model_column, tabulate

CPU_TASK_ELEMENTS, GPU_TASK_ELEMENTS = 2**22, 2**28
MOST_CONDITIONS_KEPT = 16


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
        kept = lru_cache(MOST_CONDITIONS_KEPT)
        self._source, self._analysis = kept(self._new_source), kept(self._new_analysis)
        self._lock, self._compiled = threading.Lock(), WeakSet[Analysis]()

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
    def settings(self) -> dict[str, Any]:
        """What can be compared with a stored study's without computing anything."""
        return {
            "key": self.key.tolist(),
            "method": None if callable(self.analysis) else repr(self.method or Auto()),
            "batch": sorted(self.batch),
            "precision": jax.dtypes.canonicalize_dtype(float).name,
        }

    def _new_source(self, condition: Condition) -> Source:
        return Source(self.generate, condition, self.key, self.batch)

    def _new_analysis(self, condition: Condition) -> Analysis:
        source = self._source(condition)
        if callable(self.analysis):
            return ByFunction(self.analysis, source, self.replications)
        return ByModels(self.analysis, source, self.method, self.key, self.replications)

    def data(self, condition: Condition, replication: int) -> Any:
        """One replication's data set."""
        source = self._source(condition)
        data = select(source.draw(np.array([replication]), source.chunk(self.replications)), 0)
        return data | {k: str(v) for k, v in source.labels.items()} if source.labels else data

    def run(self, condition: Condition, start: int, stop: int) -> Outcome:
        """The rows of these replications."""
        # Threads that met a new condition together would each compile it.
        with self._lock:
            analysis = self._analysis(condition)
            if analysis not in self._compiled:
                self._compiled.add(analysis)
                return self._outcome(analysis, condition, start, stop)
        return self._outcome(analysis, condition, start, stop)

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

    @cached_property
    def _pickled(self) -> bytes:
        # Unlike pickle, cloudpickle takes the lambdas and closures that models are made of.
        values = [getattr(self, each.name) for each in fields(self)]
        return require("cloudpickle", "study").dumps(values)

    def __reduce__(self) -> tuple:
        return _restore, (self._pickled, self.settings["precision"] == "float64")


@lru_cache(2)
def _restore(pickled: bytes, x64: bool) -> Experiment:
    """Every task of a study finds the same object here, with the programs that it has compiled."""
    jax.config.update("jax_enable_x64", x64)
    return Experiment(*require("cloudpickle", "study").loads(pickled))
