"""A forked process has none of XLA's threads, and would wait for them for ever."""

import os

from jaxbf.internals import has_started

_forked = False


def _note_fork() -> None:
    global _forked
    _forked = has_started()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_note_fork)


def refuse_after_fork() -> None:
    """Refuse to compute in a process that was forked after JAX had started."""
    if _forked:
        raise RuntimeError(
            "This process was forked from one that had used JAX, which does not survive a fork. "
            'Start processes with "spawn" or "forkserver", as in '
            'ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")).'
        )
