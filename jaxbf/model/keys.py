"""The `key=` argument: an integer or a JAX key. `jax.random.key(n)` gives the same as n."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxbf.numerics.arrays import Array, is_traced
from jaxbf.numerics.hashing import derive


def _words(key: Any) -> Array:
    if isinstance(key, int | np.integer) and not isinstance(key, bool):
        return np.array(divmod(int(key) % 2**64, 2**32), np.uint32)
    if isinstance(key, jax.Array | np.ndarray):
        if jax.dtypes.issubdtype(key.dtype, jax.dtypes.prng_key):
            key = jax.random.key_data(key)
        elif not key.shape and jnp.issubdtype(key.dtype, jnp.integer):
            key = jax.random.key_data(jax.random.key(key))
        if key.shape == (2,) and key.dtype == np.uint32:
            return key if is_traced(key) else np.asarray(key)
    raise TypeError(f"key must be an integer or one JAX key, not {key!r}.")


def as_key(key: Any) -> Array:
    """A key for `jax.random`."""
    return jax.random.wrap_key_data(jnp.asarray(_words(key)), impl="threefry2x32")


def as_seed(key: Any) -> Array:
    """A seed for `derive`."""
    return derive(np.uint32(0), *_words(key))
