"""Turns what users pass into float arrays, and tracks which data sets are valid."""

from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxbf.internals import Tracer
from jaxbf.model.columns import read_column
from jaxbf.model.data import holds_tracer
from jaxbf.model.row_labels import require_aligned, row_labels
from jaxbf.numerics.arrays import Array, in_64_bit_mode

LARGEST_COUNT = 1e15
"""Floats hold every whole number up to here."""

_TALLY = "Count the observations first, as with pandas.crosstab(a, b) or a.value_counts(). "
_COUNT = (
    "Give the number of successes and the number of trials; to compare groups, pass "
    "pandas.crosstab(group, outcome) to default.contingency. "
)
_INDICATORS = (
    "For a factor among the predictors, give x a column of 0 and 1 for each level but one, as "
    "pandas.get_dummies(x, drop_first=True) does, or compare its groups with default.anova. "
)


def as_floats(name: str, value: Any) -> Array:
    """A number, list, array, series or data frame in float64, with NaN for what is missing."""
    return read(name, value)[0]


def read(name: str, value: Any, remedy: str = "") -> tuple[Array, np.dtype]:
    """The floats, and the type that held them. The remedy is for a factor given in their place."""
    if isinstance(value, int | float):
        return np.float64(value), np.dtype(bool if isinstance(value, bool) else float)
    if holds_tracer(value):
        traced = jnp.asarray(value)
        return traced.astype(float), traced.dtype
    requirement = f"{name} must be a number or a rectangular array of real numbers, but it"
    try:
        column = read_column(value, requirement)
    except ValueError as error:
        raise TypeError(f"{requirement} has rows of unequal length.") from error
    if column.kind == "labels":
        raise TypeError(
            f"{requirement} holds text or categories. {remedy}If the labels are themselves the "
            "quantities, convert them, as with .astype(float)."
        )
    stored = np.dtype(bool) if column.kind == "booleans" else column.values.dtype
    return column.values.astype(float, copy=False)[()], stored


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
        self._labels: dict[str, Any] = {}

    def in_batch(self, name: str, value: Any, rank: int = 0) -> None:
        """Note an argument whose axes, but for the last `rank`, broadcast with the others'."""
        if (labels := row_labels(value, -1 - rank)) is not None:
            self._labels[name] = labels
            require_aligned(self._labels)

    def require(self, holds: Array, message: str, *values: Any) -> None:
        """Record a requirement. The message is a template for the values."""
        if holds is np.True_:
            return
        if holds is np.False_:
            raise ValueError(message.format(*values))
        if isinstance(holds, Tracer) or not holds.all():
            self.failures.append(~holds)

    def between(self, name: str, value: Any, low: float, high: float) -> Array:
        """The value as floats, which must lie in a closed range."""
        self.in_batch(name, value)
        value = as_floats(name, value)
        self.require(value == value, "{} is missing (NaN). Give it a value.", name)
        message = "{} must be between {:g} and {:g}, but it is {:g}."
        self.require((value >= low) & (value <= high), message, name, low, high, value)
        return value

    def positive(self, name: str, value: Any, low: float = 1e-30, high: float = 1e30) -> Array:
        """A setting of a prior, within a range where the arithmetic cannot overflow."""
        self.in_batch(name, value)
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
        self.in_batch(name, values, rank)
        values, stored = read(name, values, _TALLY)
        if stored.kind == "b" and rank > 1:
            raise TypeError(f"{name} must hold counts, but it holds booleans. {_TALLY}")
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
        self.require(((values != np.inf) & (values != -np.inf)).all(axes), message, name)

    def successes_in_trials(self, successes: Any, trials: Any) -> tuple[Array, Array]:
        """Binomial data, as the numbers of successes and of failures."""
        read("successes", successes, _COUNT)
        if read("trials", trials, _COUNT)[1].kind == "b":
            raise TypeError(f"trials must be a count, but it holds booleans. {_COUNT}")
        successes, trials = self.count("successes", successes), self.count("trials", trials)
        message = "successes cannot exceed trials, but they are {:g} and {:g}."
        self.require(successes <= trials, message, successes, trials)
        with np.errstate(invalid="ignore"):
            return successes, trials - successes


def as_design(x: Any, y: Any, checks: Checks) -> tuple[Array, Array]:
    """Finite predictors, shaped (..., n, p), and outcomes, shaped (..., n)."""
    require_aligned({"x": row_labels(x), "y": row_labels(y, -1)})
    checks.in_batch("y", y, rank=1)
    x, y = read("x", x, _INDICATORS)[0], read("y", y, f"The outcome comes second. {_INDICATORS}")[0]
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
    return (jnp if isinstance(value, Tracer) else np).floor(value) == value
