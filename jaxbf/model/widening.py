"""Distributions that hold float32 arrays, as those made before `import jaxbf` do."""

import copy
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpyro.distributions import Distribution, constraints, transforms

from jaxbf.internals import CACHED_INVERSE
from jaxbf.model.distributions import layers, steps_of
from jaxbf.numerics.arrays import Array, in_64_bit_mode, is_traced

MAX_SHIFT = 2e-3
"""How far rounding may have moved a prior, as a share of its scale."""


def _is_narrow(value: Any) -> bool:
    dtype = getattr(value, "dtype", None)
    return getattr(dtype, "name", "") in ("float32", "float16", "bfloat16") and in_64_bit_mode()


def widened(part: Any) -> Any:
    """A distribution, or a part of one, in float64. It is copied only if it must change."""
    if _is_narrow(part):
        return part.astype(float) if is_traced(part) else np.asarray(part, float)
    if type(part) in (list, tuple):
        items = [widened(each) for each in part]
        same = all(new is old for new, old in zip(items, part, strict=True))
        return part if same else type(part)(items)
    if not isinstance(part, Distribution | transforms.Transform | constraints.Constraint):
        return part
    fields = {name: value for name, value in vars(part).items() if name != CACHED_INVERSE}
    changed = {name: new for name, old in fields.items() if (new := widened(old)) is not old}
    if changed:
        part = copy.copy(part)
        vars(part).update(changed)
    return part


def check_rounding(name: str, prior: Distribution) -> None:
    """Refuse a prior whose position has been rounded by a noticeable part of its scale."""
    for position, scale in _positions(prior):
        shift = np.abs(np.spacing(np.asarray(position))).astype(float) / 2
        if np.any((shift > MAX_SHIFT * np.abs(scale)) & (scale != 0) & (position != 0)):
            raise ValueError(
                f"The prior of {name!r} holds {position.dtype} numbers, whose rounding may have "
                f"moved it by {np.nanmax(shift):.2g}, which matters on its scale of "
                f"{np.min(scale):.2g}. Build it from Python numbers or float64 arrays, and import "
                "jaxbf before making any JAX array."
            )


def _positions(prior: Distribution) -> Iterator[tuple[Array, Array]]:
    """Each narrow array that places a prior, with the length against which to judge it."""
    for layer in layers(prior):
        for part in (layer, *steps_of(layer)):
            fields = vars(part)
            for position in map(fields.get, ("loc", "low", "high")):
                if _is_narrow(position) and not is_traced(position):
                    yield from ((np.asarray(position), each) for each in _lengths(fields))


def _lengths(fields: dict[str, Any]) -> Iterator[Array]:
    known = {name: value for name, value in fields.items() if not is_traced(value)}
    if "scale" in known:
        yield np.asarray(known["scale"], float)
    if "scale_tril" in known:
        yield np.diagonal(np.asarray(known["scale_tril"], float), 0, -2, -1)
    if "low" in known and "high" in known:
        yield np.asarray(known["high"], float) - np.asarray(known["low"], float)
