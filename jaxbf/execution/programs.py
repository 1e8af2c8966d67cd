"""Compiled programs, with the compiler settings that suit streamed work."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import jax
from jax.extend.core import get_opaque_trace_state

CPU_OPTIONS: dict[str, Any] = {
    # XLA stops at 256-bit vectors unless asked; narrower processors ignore the wish.
    "xla_cpu_prefer_vector_width": 512,
    # We run a thread per core, and XLA splitting each small loop again only adds waiting.
    # JAX 0.10 would drop optimisation barriers before fusion, which is when we need them.
    "xla_disable_hlo_passes": "cpu-parallel-task-assigner,cse_barrier_expander",
}

BRIEF_OPTIONS = {"xla_cpu_use_fusion_emitters": False} if jax.__version_info__ < (0, 11) else {}
"""For programs whose compilation outlasts their runs. JAX 0.10's older emitters halve it."""

with jax.core.eval_context():
    _NO_TRACE = get_opaque_trace_state()


def on_cpu() -> bool:
    """Whether work runs on the host's cores, and not on an accelerator."""
    return jax.default_backend() == "cpu"


def tracing() -> bool:
    """Whether the caller is inside `jax.jit`, `jax.vmap` or another transformation."""
    return get_opaque_trace_state() != _NO_TRACE


class Program:
    """A jitted function. Inside a trace it joins the caller's program, under their settings."""

    def __init__(
        self, function: Callable, static_argnames: Sequence[str] = (), brief: bool = False
    ) -> None:
        self.function, self.static_argnames = function, static_argnames
        self._options = CPU_OPTIONS | (BRIEF_OPTIONS if brief else {})
        self._nested = jax.jit(function, static_argnames=static_argnames)

    @cached_property
    def _compiled(self) -> Any:
        options = self._options if on_cpu() else None
        return jax.jit(
            self.function, static_argnames=self.static_argnames, compiler_options=options
        )

    def lower(self, *args: Any) -> None:
        """Do the part of compiling that runs in Python, and so cannot share the cores."""
        self._compiled.lower(*args)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return (self._nested if tracing() else self._compiled)(*args, **kwargs)
