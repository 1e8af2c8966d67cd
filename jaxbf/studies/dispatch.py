"""Cuts the missing replications into tasks of a few seconds, and hands them to an executor."""

import time
from collections import deque
from collections.abc import Generator, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Executor, Future, wait

from jaxbf.studies.conditions import Condition
from jaxbf.studies.experiment import Experiment, Outcome
from jaxbf.studies.parts import Part

FIRST_TASK, MOST_GROWTH = 256, 16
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
        growth = min(seconds / outcome.seconds, MOST_GROWTH)
        size = min(int(max(part.size, outcome.least) * growth), outcome.most)
        self._latest[part.digest] = size, outcome.least
        self._workers.add(outcome.worker)


def outcomes(
    experiment: Experiment, conditions: Mapping[str, Condition], pace: Pace, executor: Executor
) -> Generator[tuple[Part, Outcome], None, None]:
    """Each task's outcome as it ends. A failure is raised after the outcomes that came with it."""
    running: dict[Future, Part] = {}

    def refill() -> None:
        while pace.wants_more(len(running)):
            part = pace.take()
            task = experiment, conditions[part.digest], part.start, part.stop
            running[executor.submit(Experiment.run, *task)] = part

    try:
        refill()
        while running:
            done, _ = wait(running, return_when=FIRST_COMPLETED)
            for future in sorted(done, key=lambda f: f.cancelled() or f.exception() is not None):
                part, outcome = running.pop(future), future.result()
                pace.note(part, outcome)
                yield part, outcome
            refill()
    finally:
        for future in running:
            future.cancel()
