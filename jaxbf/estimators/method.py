"""What an estimator is: frozen settings with an `estimate` function."""

import numbers
from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import numpy as np

from jaxbf.model.bijectors import Centring
from jaxbf.numerics.arrays import Array, in_64_bit_mode
from jaxbf.runtime.job import Job


class Typical(NamedTuple):
    """A point of high posterior weight, at which the model's arithmetic can be checked."""

    x: Array
    centring: Centring | None
    nan_seen: Array
    """Whether the estimator met a NaN anywhere."""


class Estimate(NamedTuple):
    """An estimator's answer. Every array leads with an axis over the job's data sets."""

    log_evidence: Array
    standard_error: Array
    diagnosis: Array
    n_evaluations: Array
    diagnostics: dict[str, Any]
    draws: Array | None = None
    """Equally weighted posterior draws, if asked for: (data sets, draws, uncentred coordinates)."""
    typical: Typical | None = None
    """Every method gives one with its final answer."""


class Method(ABC):
    """Base of the estimators. A subclass is a frozen dataclass of its settings."""

    def check(self, *jobs: Job) -> None:  # noqa: B027
        """Refuse what this method cannot do for the models of one call, before any heavy work."""

    @abstractmethod
    def estimate(self, job: Job, draws: int = 0) -> Estimate:
        """The evidence of each data set, and that many posterior draws.

        The model has at least one coordinate.
        """


def whole_number(name: str, value: Any, least: int, most: float = np.inf) -> int:
    """A count, which may be written as a float such as 1e6."""
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be a whole number, not {value!r}.")
    if not (least <= float(value) <= most and float(value).is_integer()):
        limit = f"from {least:,} to {most:,}" if most < np.inf else f"of at least {least:,}"
        raise ValueError(f"{name} must be a whole number {limit}, not {value!r}.")
    return int(value)  # type: ignore[call-overload]


def precision_name(dtype: Any) -> str:
    """The name of a dtype that the methods take."""
    names = {"float32": np.float32, "float64": np.float64}
    for name, known in names.items():
        if dtype in (name, known) or (dtype is float and name == "float64"):
            return name
    raise ValueError(f"dtype must be 'float64' or 'float32', not {dtype!r}.")


def most_points() -> int:
    """The most draws or cells for one data set: hours of work, or all that 32 bits can count."""
    return 10**11 if in_64_bit_mode() else 2 * 10**9
