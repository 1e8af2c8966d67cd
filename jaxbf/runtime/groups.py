"""Tasks that run in other threads as if in their caller's, and stop when the caller does."""

from collections.abc import Callable, Collection, Iterator
from concurrent.futures import FIRST_COMPLETED, CancelledError, Executor, Future, wait
from contextlib import contextmanager, suppress
from contextvars import ContextVar, copy_context
from functools import partial
from typing import Any, Self

from jaxbf.forks import refuse_after_fork
from jaxbf.runtime.settings import current_settings, using

WAKE_SECONDS = 0.1
"""On Windows and in some notebooks, Ctrl-C does not end a wait that has no limit."""

_stops: ContextVar[tuple[Callable[[], bool], ...]] = ContextVar("stops", default=())


def checkpoint() -> None:
    """Raise if the work of this thread is no longer wanted, or cannot be done."""
    refuse_after_fork()
    if any(stopped() for stopped in _stops.get()):
        raise CancelledError


@contextmanager
def until(stopped: Callable[[], bool]) -> Iterator[None]:
    """The work within, in whichever threads, ends at the first `checkpoint` after this is true."""
    token = _stops.set((*_stops.get(), stopped))
    try:
        checkpoint()
        yield
    finally:
        _stops.reset(token)


class TaskGroup:
    """When it is left, or a task fails, its tasks and theirs stop at their next `checkpoint`."""

    def __init__(self, executor: Executor) -> None:
        checkpoint()
        self.stopped = False
        self._executor, self._settings = executor, current_settings()
        self._unfinished: set[Future] = set()
        self._failures: list[BaseException] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stopped = True
        for future in self._unfinished.copy():
            future.cancel()

    def submit(self, function: Callable, *arguments: Any) -> Future:
        future = self._executor.submit(_Task(self, function), *arguments)
        self._unfinished.add(future)
        future.add_done_callback(self._unfinished.discard)
        return future

    def result(self, future: Future) -> Any:
        """A task's outcome. If another's failure stopped it, that failure is raised."""
        while not future.done():
            with suppress(TimeoutError, CancelledError):
                future.exception(WAKE_SECONDS)
            if self._failures:
                break
        if self._failures and not succeeded(future):
            raise self._failures[0]
        return future.result()

    def run(self, function: Callable, *arguments: Any) -> Any:
        try:
            with until(lambda: self.stopped), using(self._settings):
                return function(*arguments)
        except BaseException as error:
            self._failures.append(error)
            self.stopped = True
            raise


class _Task:
    """A function with its caller's context variables, among which is NumPy's `errstate`."""

    def __init__(self, group: TaskGroup, function: Callable) -> None:
        self._group, self._function, self._context = group, function, copy_context()

    def __call__(self, *arguments: Any) -> Any:
        return self._context.run(self._group.run, self._function, *arguments)

    def __reduce__(self) -> tuple:
        # Another process can share neither the group nor the context.
        return partial, (self._function,)


def succeeded(future: Future) -> bool:
    return future.done() and not future.cancelled() and future.exception() is None


def first_completed(futures: Collection[Future]) -> set[Future]:
    """Wait until some of the futures are done, and return those."""
    while not (done := wait(futures, WAKE_SECONDS, FIRST_COMPLETED).done):
        checkpoint()
    return done
