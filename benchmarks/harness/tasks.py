"""Runs each measurement in a process of its own.

So a first call is truly cold, peak memory is the task's own, and a slow task can be stopped.
"""

import multiprocessing
import traceback
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from importlib.util import find_spec

# Importing these starts no JAX runtime, so processes can be forked with the imports paid for.
_processes = multiprocessing.get_context("forkserver")
_processes.set_forkserver_preload(["jax", "numpyro.distributions", "scipy.special"])


@dataclass(frozen=True)
class Task:
    labels: dict
    measure: Callable[[], Iterator[dict]]
    """Yields rows of results. It must pickle."""
    needs: str | None = None
    """A module without which the task is skipped."""

    @property
    def name(self):
        return ", ".join(map(str, self.labels.values()))

    def rows(self, patience):
        """The labelled rows. The task is stopped after `patience` seconds without one."""
        if self.needs and not find_spec(self.needs):
            yield self.labels | {"skipped": f"{self.needs} is not installed"}
            return
        for row in isolated(self.measure, patience):
            yield self.labels | row


def isolated(measure, patience):
    receiver, sender = _processes.Pipe(duplex=False)
    process = _processes.Process(target=_send_rows, args=(measure, sender))
    process.start()
    sender.close()
    try:
        while receiver.poll(patience):
            if (row := receiver.recv()) is None:
                process.join(2)
                return
            yield row
        yield {"stopped_after_seconds": patience}
    except EOFError:
        process.join()
        yield {"failed": f"the process ended with code {process.exitcode}"}
    finally:
        process.kill()
        process.join()
        receiver.close()


def _send_rows(measure, sender):
    import jaxbf

    # Rows record reliability themselves.
    warnings.simplefilter("ignore", jaxbf.UnreliableWarning)
    try:
        for row in measure():
            sender.send(row)
    except Exception as error:
        traceback.print_exc()
        sender.send({"failed": type(error).__name__})
    sender.send(None)
