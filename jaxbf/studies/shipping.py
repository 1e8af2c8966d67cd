"""Sends an experiment to other processes, and makes sure that it is the same one there.

Pickle sends an importable function by its name, and a worker may hold an older copy of its module.
The worker then uses a second pickle, which has the user's modules by value. That one is not the
first choice because it loses what importing does, such as registering a pytree.
"""

import sys
import threading
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cached_property, lru_cache
from types import ModuleType
from typing import Any
from uuid import uuid4

from jaxbf.forks import refuse_after_fork
from jaxbf.results.extras import require
from jaxbf.runtime.groups import until
from jaxbf.runtime.settings import arithmetic_settings, using
from jaxbf.studies.conditions import Condition
from jaxbf.studies.experiment import Experiment, Outcome
from jaxbf.studies.origins import Origin

_registry_lock = threading.Lock()


class Shipment:
    """An experiment's `run`, which another process unpickles as a `_Delivery`."""

    def __init__(self, experiment: Experiment) -> None:
        self._experiment = experiment
        # No worker, and no cache of Dask's, may take this call for an earlier one.
        self._call = uuid4().hex, tuple(arithmetic_settings().items())

    def __call__(self, condition: Condition, _: Origin, start: int, stop: int) -> Outcome:
        return self._experiment.run(condition, start, stop)

    @cached_property
    def _pickles(self) -> tuple[bytes, ...]:
        pickles = [self._experiment.dumps()]
        if modules := self._experiment.modules:
            # A module may hold what cannot be pickled, such as a lock or a connection.
            with suppress(Exception):
                pickles.append(_by_value(self._experiment, modules))
        return tuple(pickles)

    def __reduce__(self) -> tuple:
        return _delivery, (*self._call, self._pickles)


def _by_value(experiment: Experiment, modules: Iterable[ModuleType]) -> bytes:
    cloudpickle = require("cloudpickle", "study")
    with _registry_lock:
        registered = cloudpickle.list_registry_pickle_by_value()
        added = [each for each in modules if each.__name__ not in registered]
        try:
            for module in added:
                cloudpickle.register_pickle_by_value(module)
            return experiment.dumps()
        finally:
            for module in added:
                cloudpickle.unregister_pickle_by_value(module)


class _Delivery:
    """It loads its pickles in a task, since an error in unpickling would end a pool's worker."""

    def __init__(self, *call: Any) -> None:
        self._call, (_, self._settings, self._pickles) = call, call
        self._loaded: dict[bytes, Experiment] = {}
        self._chosen: dict[Condition, Experiment] = {}
        self._lock = threading.Lock()

    def __call__(self, condition: Condition, origin: Origin, start: int, stop: int) -> Outcome:
        refuse_after_fork()
        with until(_cancelled_by_dask()), using(dict(self._settings)):
            with self._lock:
                if condition not in self._chosen:
                    self._chosen[condition] = self._matching(condition, origin)
            return self._chosen[condition].run(condition, start, stop)

    def __reduce__(self) -> tuple:
        return _delivery, self._call

    def _matching(self, condition: Condition, wanted: Origin) -> Experiment:
        """The experiment that traces here to what it did where the study was started."""
        fallback, errors = None, []
        # No digest shows that a callback is out of date, so there the pickle by value goes first.
        for pickled in self._pickles[:: -1 if wanted.opaque else 1]:
            try:
                if pickled not in self._loaded:
                    self._loaded[pickled] = Experiment.loads(pickled)
                found = self._loaded[pickled].origin(condition)
            except Exception as error:
                errors.append(error)
                continue
            if found.digest == wanted.digest:
                return self._loaded[pickled]
            # Other hardware rounds constants otherwise, and has other forms of some operations.
            if found.rounded == wanted.rounded or found.backend != wanted.backend:
                fallback = self._loaded[pickled]
        if fallback is not None:
            return fallback
        if len(errors) == len(self._pickles):
            raise errors[0]
        raise RuntimeError(
            "The generator or the analysis does not compute the same on a worker as where the "
            "study was started. Give the workers the same packages and files, and restart them."
        )


def _cancelled_by_dask() -> Callable[[], bool]:
    """Dask cannot stop a running task, but marks it when its future is cancelled."""
    try:
        worker = sys.modules["distributed"].get_worker()
        task = worker.state.tasks[worker.get_current_task()]
    except (KeyError, ValueError, AttributeError):
        return lambda: False
    return lambda: task.state == "cancelled"


@lru_cache(2)
def _delivery(*call: Any) -> _Delivery:
    """Every task of a study finds the same object here, with the programs that it has compiled."""
    return _Delivery(*call)
