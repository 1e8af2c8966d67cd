"""Where work runs. Code outside the runtime does not ask."""

import os
import sys

import jax

from jaxbf.forks import refuse_after_fork
from jaxbf.internals import inside_transformation


def on_cpu() -> bool:
    """Whether work runs on the host's cores, and not on an accelerator."""
    return jax.default_backend() == "cpu"


def tracing() -> bool:
    """Whether the caller is inside `jax.jit`, `jax.vmap` or another transformation."""
    refuse_after_fork()  # All compiled work asks this first.
    return inside_transformation()


def worker_count() -> int:
    """The cores that this process may use, or its accelerators."""
    if not on_cpu():
        return jax.local_device_count()
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
