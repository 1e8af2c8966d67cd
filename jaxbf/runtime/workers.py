"""Runs independent tasks on every core or device, with a progress bar when they take long."""

import logging
import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextlib import closing
from functools import cache
from itertools import count
from typing import Any, TypeVar
from weakref import WeakSet

import jax

from jaxbf.runtime.devices import on_cpu, tracing, worker_count
from jaxbf.runtime.groups import TaskGroup

Task = TypeVar("Task")
Outcome = TypeVar("Outcome")

QUIET_SECONDS = 2.0
_thread = threading.local()
_speculative: WeakSet[TaskGroup] = WeakSet()


@cache
def _pool(workers: int) -> ThreadPoolExecutor:
    numbers = count()

    def start() -> None:
        _thread.device = None if on_cpu() else jax.local_devices()[next(numbers)]

    return ThreadPoolExecutor(workers, "jaxbf", initializer=start)


def _run(function: Callable[[Any], Outcome], task: Any) -> Outcome:
    if _thread.device is None or jax.default_device.value is not None:
        return function(task)
    with jax.default_device(_thread.device):
        return function(task)


def _in_order(
    function: Callable[[Task], Outcome], tasks: Iterable[Task]
) -> Generator[Outcome, None, None]:
    """Keeps only a few tasks in flight, so that memory is flat."""
    if (workers := worker_count()) == 1:
        yield from map(function, tasks)
        return
    pending: deque[Future] = deque()
    with TaskGroup(_pool(workers)) as group:
        for task in tasks:
            pending.append(group.submit(_run, function, task))
            if len(pending) > 4 * workers:
                yield group.result(pending.popleft())
        while pending:
            yield group.result(pending.popleft())


def with_progress(outcomes: Generator[Outcome, None, None], total: int) -> Iterator[Outcome]:
    """Pass the outcomes on, showing a bar on a terminal once they have taken a while."""
    start = 0.0
    # A notebook keeps the traceback of an interrupt, which would keep the tasks going.
    with closing(outcomes):
        for done, outcome in enumerate(outcomes, 1):
            yield outcome
            # The first task includes compilation, which says nothing of the rest.
            start = start or time.monotonic()
            if done < total and time.monotonic() - start > QUIET_SECONDS:
                from tqdm import tqdm

                yield from tqdm(outcomes, "jaxbf", total, initial=done, leave=False, disable=None)


@cache
def _overseers() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(worker_count(), "jaxbf-overseer")


def side_by_side(function: Callable[[Task], Outcome], jobs: Sequence[Task]) -> list[Outcome]:
    """For jobs that mostly use one core. Unlike tasks, they can still share out their own work."""
    if len(jobs) < 2 or not _has_spare_cores():
        return list(map(function, jobs))
    with TaskGroup(_overseers()) as group:
        return list(map(group.result, [group.submit(function, job) for job in jobs]))


def _has_spare_cores() -> bool:
    return on_cpu() and worker_count() > 1 and not (tracing() or hasattr(_thread, "device"))


def in_background(*functions: Callable[[], Any]) -> None:
    """Start work whose only use is what it compiles, if another core is free to do it."""
    if _has_spare_cores():
        for function in functions:
            _speculative.add(group := TaskGroup(_pool(worker_count())))
            group.submit(function).add_done_callback(_log_failure)


def _log_failure(future: Future) -> None:
    """The caller does not wait for this work, so there is no one to raise its error to."""
    if not isinstance(error := future.exception(), CancelledError | None):
        logging.getLogger("jaxbf").warning("Compiling ahead failed: %r", error)


def _stop_speculative() -> None:
    for group in list(_speculative):
        group.stopped = True


# Python waits for the pools before it calls the functions of `atexit`.
threading._register_atexit(_stop_speculative)  # type: ignore[attr-defined]


def map_tasks(function: Callable[[Task], Outcome], tasks: Sequence[Task]) -> Iterator[Outcome]:
    """The function's outcomes, in order. Tasks that are started by a task run in its thread."""
    if len(tasks) < 2 or tracing() or hasattr(_thread, "device"):
        return map(function, tasks)
    return with_progress(_in_order(function, tasks), len(tasks))
