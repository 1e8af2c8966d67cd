"""Checks of the data's values: none is missing, and each is possible."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxbf.compiler import Vectorised
from jaxbf.model.columns import MISSING_CODE
from jaxbf.model.likelihood import observations, with_rank
from jaxbf.model.model import Arrays
from jaxbf.model.target import Target
from jaxbf.model.validity import is_possible
from jaxbf.numerics.arrays import Array, is_traced, namespace


class Usage(NamedTuple):
    """For each element of an observed entry: whether it counts, and whether it is possible."""

    kept: Array
    possible: Array


def usage(target: Target, data: Arrays) -> dict[str, Usage]:
    """How a `likelihood` uses its entries. What depends on the parameters is given the benefit."""

    def at(x: Array) -> dict[str, Usage]:
        parameters, _ = target.constrain(x, data)
        return {
            name: Usage(each.kept, is_possible(each.distribution, each.value * 1))
            for name, each in observations(target.model, parameters, target.entries(data)).items()
        }

    def spread(flags: Array | None, value: Array) -> Array:
        if flags is None:
            return jnp.ones(value.shape, bool)
        flags = jnp.asarray(flags)
        return jnp.broadcast_to(with_rank(flags, value.ndim), value.shape)

    found = Vectorised(at, target.origin).constants
    return {name: Usage(*(spread(f, data[name]) for f in each)) for name, each in found.items()}


def gaps(value: Array) -> Array:
    """Where numbers are NaN, or codes have no level."""
    return value == MISSING_CODE if value.dtype.kind == "i" else namespace(value).isnan(value)


def missing(name: str, value: Array, used: dict[str, Usage]) -> Array:
    """Where an entry is missing and not masked. All arrays lead with an axis of data sets."""
    if value.dtype.kind == "b":
        return np.zeros((1,) * value.ndim, bool)
    absent = gaps(value)
    if name in used:
        return absent & used[name].kept
    return unless_masked(absent, used)


def unless_masked(faults: Array, used: dict[str, Usage]) -> Array:
    """A covariate's row is excused when every observation of that length masks it."""
    rows = [
        each.kept.any(tuple(range(2, each.kept.ndim)))
        for each in used.values()
        if faults.ndim > 1 and each.kept.shape[1:2] == faults.shape[1:2]
    ]
    return faults & with_rank(sum(rows) > 0, faults.ndim) if rows else faults


def _faults(data: Arrays, used: dict[str, Usage]) -> list[tuple[str, str, Array]]:
    faults = [
        (name, _NO_LEVEL if value.dtype.kind == "i" else _MISSING, missing(name, value, used))
        for name, value in data.items()
    ]
    return faults + [(name, _IMPOSSIBLE, each.kept & ~each.possible) for name, each in used.items()]


def faulty_data_sets(data: Arrays, used: dict[str, Usage], size: int) -> Array:
    """Which data sets have missing or impossible values."""
    faulty = namespace(data, used).zeros(size, bool)
    for _, _, flags in _faults(data, used):
        faulty |= flags.any(tuple(range(1, flags.ndim)))
    return faulty


def invalid_data_sets(data: Arrays, used: dict[str, Usage], size: int) -> Array:
    """The faulty data sets, or an error that names a fault if all of them are."""
    invalid = faulty_data_sets(data, used, size)
    if namespace(invalid) is np and invalid.all():
        name, message, flags = next(fault for fault in _faults(data, used) if fault[2].any())
        where = np.unravel_index(np.argmax(flags), flags.shape)
        value = np.broadcast_to(data[name], flags.shape)[where]
        index = [int(each) for each in where[len(data[name]) == 1 :]]
        raise ValueError(message.format(entry=f"{name!r}{index or ''}", value=value))
    return invalid


def require_covariates(target: Target, data: Arrays) -> None:
    """Refuse a missing value that is not masked, in any entry but the observed ones."""
    covariates = {name: data[name] for name in data if name not in (target.observed or ())}
    if is_traced(data) or not any(gaps(each).any() for each in covariates.values()):
        return
    with jax.ensure_compile_time_eval():
        kept = {name: np.asarray(each.kept)[None] for name, each in usage(target, data).items()}
    used = {name: Usage(each, each) for name, each in kept.items()}
    invalid_data_sets({name: each[None] for name, each in covariates.items()}, used, 1)


_MISSING = (
    "Data entry {entry} is missing (NaN). Drop that row, or leave it out with .mask(...) in the "
    "likelihood."
)
_NO_LEVEL = (
    "Data entry {entry} is missing: it has no level. Drop that row, give it a level of its own, or "
    "leave it out with .mask(...) in the likelihood, where a missing level's code is negative."
)
_IMPOSSIBLE = (
    "Data entry {entry} is {value}, which is outside the support of its distribution. Correct "
    "the value, mask it, or choose a distribution that allows it."
)
