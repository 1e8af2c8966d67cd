"""Compiled programs, with the compiler settings that suit streamed work."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import jax

from jaxbf.internals import BRIEF_OPTIONS, CPU_OPTIONS
from jaxbf.runtime.devices import on_cpu, tracing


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
