"""Turns what users pass into float arrays, and tracks which data sets are valid."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxbf.numerics.arrays import Array, in_64_bit_mode

LARGEST_COUNT = 1e15
"""Floats hold every whole number up to here."""


def as_floats(name: str, value: Any) -> Array:
    """A number, list, array or pandas object in float64, with NaN for what is missing."""
    if isinstance(value, int | float):
        return np.float64(value)
    if isinstance(value, jax.core.Tracer):
        return jnp.asarray(value, dtype=float)
    try:
        array = np.asarray(value)
        if array.dtype.kind in "USMmc":
            raise TypeError(f"its type is {array.dtype}")
        if array.dtype.kind == "O" and hasattr(value, "isna"):
            array = np.where(value.isna(), np.nan, array)
        if np.ma.isMaskedArray(value):
            array = np.where(value.mask, np.nan, array)
        return array.astype(float, copy=False)[()]
    except jax.errors.TracerArrayConversionError:
        return jnp.asarray(value, dtype=float)
    except (TypeError, ValueError) as error:
        raise TypeError(
            f"{name} must be a number or a rectangular array of real numbers, but {error}."
        ) from error


def choose(name: str, value: str, choices: tuple[str, ...]) -> None:
    """Refuse a setting that is not one of its choices."""
    if value not in choices:
        raise ValueError(f"{name} must be one of {choices}, but it is {value!r}.")


class Checks:
    """The requirements of one call.

    One that fails for the call as a whole raises. One that fails inside an array or under a trace
    is kept in `failures`, and sets the status of those data sets alone.
    """

    def __init__(self) -> None:
        if not in_64_bit_mode():  # type: ignore[attr-defined]
            raise ValueError(
                "The precision of float32 is too low for closed forms and default tests. "
                "Leave JAX_ENABLE_X64 unset, or set it to 1."
            )
        self.failures: list[Array] = []

    def require(self, holds: Array, message: str, *values: Any) -> None:
        """Record a requirement. The message is a template for the values."""
        if holds is np.True_:
            return
        if holds is np.False_:
            raise ValueError(message.format(*values))
        if isinstance(holds, jax.core.Tracer) or not holds.all():
            self.failures.append(~holds)

    def between(self, name: str, value: Any, low: float, high: float) -> Array:
        """The value as floats, which must lie in a closed range."""
        value = as_floats(name, value)
        self.require(value == value, "{} is missing (NaN). Give it a value.", name)
        message = "{} must be between {:g} and {:g}, but it is {:g}."
        self.require((value >= low) & (value <= high), message, name, low, high, value)
        return value

    def positive(self, name: str, value: Any, low: float = 1e-30, high: float = 1e30) -> Array:
        """A setting of a prior, within a range where the arithmetic cannot overflow."""
        value = as_floats(name, value)
        self.require(value > 0, "{} must be positive, but it is {:g}.", name, value)
        return self.between(name, value, low, high)

    def count(self, name: str, value: Any, least: int = 0) -> Array:
        """A whole number."""
        value = self.between(name, value, -LARGEST_COUNT, LARGEST_COUNT)
        message = "{} is too small: it must be at least {}, but it is {:g}."
        self.require(value >= least, message, name, least, value)
        self.require(_is_whole(value), "{} must be a whole number, but it is {}.", name, value)
        return value

    def counts(self, name: str, values: Any, rank: int = 1) -> Array:
        """Whole numbers, of which the last `rank` axes make one data set."""
        values = as_floats(name, values)
        if values.ndim < rank:
            raise ValueError(f"{name} needs {rank} or more axes, but its shape is {values.shape}.")
        axes = tuple(range(-rank, 0))
        self.require((values == values).all(axes), "{} has missing values (NaN).", name)
        valid = (values >= 0) & (values <= LARGEST_COUNT) & _is_whole(values)
        message = "{} must hold whole numbers from 0 to {:g}, but it holds {}."
        self.require(valid.all(axes), message, name, LARGEST_COUNT, values)
        return values

    def finite(self, name: str, values: Array, rank: int = 1, remedy: str = "") -> None:
        """Require that no data set, of the last `rank` axes, has missing or infinite values."""
        axes = tuple(range(-rank, 0))
        message = "{} has missing values (NaN). Remove those observations{}."
        self.require((values == values).all(axes), message, name, remedy)
        message = "{} has infinite values. Remove those observations."
        self.require((abs(values) != np.inf).all(axes), message, name)

    def successes_in_trials(self, successes: Any, trials: Any) -> tuple[Array, Array]:
        """Binomial data, as the numbers of successes and of failures."""
        successes, trials = self.count("successes", successes), self.count("trials", trials)
        message = "successes cannot exceed trials, but they are {:g} and {:g}."
        self.require(successes <= trials, message, successes, trials)
        with np.errstate(invalid="ignore"):
            return successes, trials - successes


def as_design(x: Any, y: Any, checks: Checks) -> tuple[Array, Array]:
    """Finite predictors, shaped (..., n, p), and outcomes, shaped (..., n)."""
    x, y = as_floats("x", x), as_floats("y", y)
    x = x[:, None] if x.ndim == 1 else x
    if x.ndim == 0 or y.ndim == 0 or x.shape[-2] != y.shape[-1] or 0 in x.shape[-2:]:
        raise ValueError(
            f"x needs a row for each observation in y and a column for each predictor, but their "
            f"shapes are {x.shape} and {y.shape}. Give them the shapes (n, p) and (n,)."
        )
    checks.finite("x", x, rank=2)
    checks.finite("y", y)
    return x, y


def _is_whole(value: Array) -> Array:
    return (jnp if isinstance(value, jax.core.Tracer) else np).floor(value) == value
