"""Cuts the missing replications into tasks of a few seconds, and hands them to an executor."""

import time
from collections import deque
from collections.abc import Generator, Mapping, Sequence
from concurrent.futures import Executor, Future

from tqdm import tqdm

from jaxbf.runtime.groups import TaskGroup, first_completed, succeeded
from jaxbf.runtime.workers import QUIET_SECONDS
from jaxbf.studies.conditions import Condition
from jaxbf.studies.experiment import Experiment, Outcome
from jaxbf.studies.parts import Part
from jaxbf.studies.shipping import Shipment

FIRST_TASK, MAX_GROWTH = 256, 16
SHORTEST_SECONDS, LONGEST_SECONDS = 2.0, 60.0
SPARE_TASKS = 8


class Pace:
    """Sizes each task from those before it. An interruption loses only the tasks in progress."""

    def __init__(self, work: Sequence[Part], shared: bool) -> None:
        self._work, self._shared = deque(work), shared
        self._remaining = sum(part.size for part in work)
        self._first = min(FIRST_TASK, max(self._remaining // (2 * SPARE_TASKS), 16))
        self._latest: dict[str, tuple[int, int]] = {}
        self._workers: set[tuple] = set()
        self._began = time.monotonic()

    def wants_more(self, in_flight: int) -> bool:
        """An executor does not say how many workers it has, so stay ahead of those seen so far."""
        room = SPARE_TASKS + 2 * len(self._workers) if self._shared else 3
        return bool(self._work) and in_flight < room

    def take(self) -> Part:
        whole = self._work.popleft()
        size, step = self._latest.get(whole.digest, (self._first, self._first))
        if self._shared:
            # Tasks shrink towards the end, so that the workers finish together.
            size = min(size, self._remaining // (2 * max(len(self._workers), 2)))
        part = whole._replace(stop=min(whole.start + max(size // step, 1) * step, whole.stop))
        if part != whole:
            self._work.appendleft(whole._replace(start=part.stop))
        self._remaining -= part.size
        return part

    def note(self, part: Part, outcome: Outcome) -> None:
        # Tasks lengthen as a study goes on, which keeps a long one to few files.
        seconds = min(SHORTEST_SECONDS + (time.monotonic() - self._began) / 50, LONGEST_SECONDS)
        growth = min(seconds / outcome.seconds, MAX_GROWTH)
        size = min(int(max(part.size, outcome.least) * growth), outcome.most)
        self._latest[part.digest] = size, outcome.least
        self._workers.add(outcome.worker)


class Dispatcher:
    """Runs an experiment's tasks on an executor, which is `shared` if the user gave it."""

    def __init__(self, experiment: Experiment, executor: Executor, shared: bool) -> None:
        self._experiment, self._executor, self._shared = experiment, executor, shared
        self._shipment = Shipment(experiment)

    def outcomes(
        self, work: Sequence[Part], conditions: Mapping[str, Condition], label: str, done: int = 0
    ) -> Generator[tuple[Part, Outcome], None, None]:
        """Each task's outcome as it ends. A failure is raised after the outcomes beside it."""
        pace, total = Pace(work, self._shared), done + sum(part.size for part in work)
        bar = tqdm(None, label, total, initial=done, leave=False, disable=None, delay=QUIET_SECONDS)
        running: dict[Future, Part] = {}

        def refill() -> None:
            while pace.wants_more(len(running)):
                part = pace.take()
                condition = conditions[part.digest]
                task = condition, self._experiment.origin(condition), part.start, part.stop
                running[group.submit(self._shipment, *task)] = part

        with bar, TaskGroup(self._executor) as group:
            refill()
            while running:
                for future in sorted(first_completed(running), key=succeeded, reverse=True):
                    part, outcome = running.pop(future), group.result(future)
                    pace.note(part, outcome)
                    yield part, outcome
                    bar.update(part.size)
                refill()
