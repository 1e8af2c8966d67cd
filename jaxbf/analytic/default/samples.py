"""Raw observations, reduced to the moments that the tests need."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Any, Literal, TypeAlias

import numpy as np

from jaxbf.analytic.inputs import Checks, choose, read
from jaxbf.model.row_labels import require_aligned, row_labels
from jaxbf.numerics.arrays import Array, namespace

NanPolicy: TypeAlias = Literal["raise", "omit"]

EPSILON = float(np.finfo(float).eps)

_SPLIT = (
    "To compare groups, split the response by the factor and pass each group as its own argument, "
    "as in anova(*(y[factor == level] for level in levels)) or ttest(y[first], y[~first]). "
)


def observations(
    samples: Mapping[str, Any], nan_policy: NanPolicy, checks: Checks
) -> tuple[list[Array], list[np.dtype]]:
    """Samples of one quantity, and the types that held them.

    Values lie along the last axis, in which a NaN that is let through marks one to leave out.
    """
    choose("nan_policy", nan_policy, ("raise", "omit"))
    arrays, types = [], []
    for name, given in samples.items():
        checks.in_batch(name, given, rank=1)
        values, stored = read(name, given, _SPLIT)
        arrays.append(_checked(name, values, nan_policy, checks))
        types.append(stored)
    return arrays, types


def groups_of(samples: Mapping[str, Any], nan_policy: NanPolicy, checks: Checks) -> list[Array]:
    """Independent samples."""
    arrays, types = observations(samples, nan_policy, checks)
    if len({each.shape[-1] for each in arrays}) == 1:
        refuse_boolean_factor(list(samples), types)
    refuse_columns(*arrays)
    return arrays


def refuse_boolean_factor(names: list[str], types: list[np.dtype]) -> None:
    """Booleans beside as many measurements say which group each is in, and are no sample."""
    boolean = [each.kind == "b" for each in types]
    if any(boolean) and not all(boolean):
        raise TypeError(
            f"{names[boolean.index(True)]} holds booleans, beside as many numbers, so it looks "
            f"like a factor. {_SPLIT}If it is a sample of 0 and 1, convert it with .astype(float)."
        )


def _checked(name: str, values: Array, nan_policy: NanPolicy, checks: Checks) -> Array:
    if values.ndim == 0 or values.shape[-1] < 1:
        raise ValueError(
            f"{name} is too small: it needs observations along its last axis, but its shape is "
            f"{values.shape}."
        )
    kept = _zero_if_missing(values) if nan_policy == "omit" else values
    checks.finite(name, kept, remedy=', or pass nan_policy="omit"')
    return values


def pairs(
    x: Any, y: Any, nan_policy: NanPolicy, checks: Checks
) -> tuple[list[Array], list[np.dtype]]:
    """Paired observations, each missing wherever its partner is, and the types that held them."""
    require_aligned({"x": row_labels(x, -1), "y": row_labels(y, -1)})
    (x, y), types = observations({"x": x, "y": y}, nan_policy, checks)
    if x.shape[-1] != y.shape[-1]:
        raise ValueError(
            f"x and y must hold pairs, but their last axes have {x.shape[-1]} and {y.shape[-1]} "
            "observations."
        )
    refuse_columns(x, y)
    xp, complete = namespace(x, y), (x == x) & (y == y)
    return [xp.where(complete, each, np.nan) for each in (x, y)], types


def refuse_columns(*samples: Array) -> None:
    """Refuse columns, such as `frame[["x"]]`, which would be many data sets too small to test."""
    if all(each.ndim > 1 and each.shape[-1] == 1 for each in samples):
        raise ValueError(
            f"The samples are too small: observations lie along the last axis, and the shape is "
            f"{samples[0].shape}. If that is one column of observations, flatten it."
        )


def in_common_units(*samples: Array) -> list[Array]:
    """The samples over a power of two, which is exact, so that none exceeds 1 in size.

    No test depends on the units, and in these no square overflows or vanishes.
    """
    xp = namespace(samples)
    largest = reduce(xp.maximum, (xp.abs(_zero_if_missing(each)).max(-1) for each in samples))
    exponent = xp.clip(xp.frexp(largest)[1], -1021, 1021)
    factor = xp.ldexp(1.0, -exponent)[..., None]
    return [each * factor for each in samples]


@dataclass(frozen=True)
class Sample:
    """Observations along the last axis, less any NaN."""

    values: Array

    @cached_property
    def n(self) -> Array:
        return (self.values == self.values).sum(-1).astype(float)

    @cached_property
    def mean(self) -> Array:
        return _zero_if_missing(self.values).sum(-1) / self.n

    @cached_property
    def deviations(self) -> Array:
        # The second pass removes the rounding of the mean, which matters under a large offset.
        first = Sample(self.values - self.mean[..., None])
        return _zero_if_missing(first.values - first.mean[..., None])

    @cached_property
    def sum_of_squares(self) -> Array:
        return (self.deviations**2).sum(-1)

    @property
    def rounding(self) -> Array:
        """The sum of squares that rounding alone can leave in constant data."""
        return self.n * (2 * EPSILON * self.mean) ** 2


def require_variance(name: str, sum_of_squares: Array, rounding: Array, checks: Checks) -> None:
    """Refuse data that are constant, or vary by no more than their rounding."""
    message = "There is zero variance in {}, so the test is undefined. Check the data."
    checks.require(sum_of_squares > rounding, message, name)


def _zero_if_missing(values: Array) -> Array:
    return namespace(values).where(values == values, values, 0)
