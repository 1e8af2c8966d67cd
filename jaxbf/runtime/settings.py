"""JAX's configuration, which `with jax.enable_x64(...)` and the like set for one thread only."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any

from jaxbf import internals

ARITHMETIC = (
    "jax_enable_x64",
    "jax_default_matmul_precision",
    "jax_numpy_dtype_promotion",
    "jax_numpy_rank_promotion",
    "jax_default_prng_impl",
    "jax_threefry_partitionable",
    "jax_random_seed_offset",
    "jax_high_dynamic_range_gumbel",
)
"""The settings that decide numbers. Unlike devices and caches, they hold on any machine."""


def current_settings() -> dict[str, Any]:
    """Every setting, as this thread sees it."""
    # JAX lets only one thread hold the thread guard.
    options = internals.settings.items()
    return {name: each.value for name, each in options if name != "jax_thread_guard"}


def arithmetic_settings() -> dict[str, Any]:
    return {name: internals.settings[name].value for name in ARITHMETIC}


@contextmanager
def using(settings: Mapping[str, Any]) -> Iterator[None]:
    """Give this thread these settings for a while."""
    with ExitStack() as stack:
        for name, value in settings.items():
            if internals.settings[name].value != value:
                stack.enter_context(internals.settings[name](value))
        yield
