"""Checks that a model uses the codes of text and categories only to tell their levels apart."""

from functools import partial
from typing import Any, NamedTuple

import jax
import numpyro.distributions as dist

from jaxbf.compiler.sensitivity import used_as_quantities
from jaxbf.internals import noting_comparisons_with_text, without_cached_traces
from jaxbf.model.data import Data
from jaxbf.model.distributions import element_support
from jaxbf.model.families import building_prior
from jaxbf.model.likelihood import observations
from jaxbf.model.model import Arrays
from jaxbf.model.target import Target
from jaxbf.numerics.arrays import Array

_OF_CLASSES = (
    dist.BernoulliLogits,
    dist.BernoulliProbs,
    dist.CategoricalLogits,
    dist.CategoricalProbs,
)


class _Uses(NamedTuple):
    texts: list[str]
    """The strings that the model compares an entry with."""
    quantities: frozenset[str]
    """The entries that it does arithmetic with."""
    measurements: set[str]
    """Those that it observes under a distribution with no end to its values."""


def require_labels_are_classes(target: Target, data: Data) -> None:
    """Refuse a model that would take a code for its label."""
    coded = {name: levels for name in target.layout if (levels := data.levels(name)) is not None}
    if not coded:
        return
    uses = target.program("uses of labels", partial(_uses, target))
    for text in uses.texts:
        codes = [f" In {k!r} its code is {v.index(text)}." for k, v in coded.items() if text in v]
        raise TypeError(
            f"The model compares an entry with {text!r}, but text and categories arrive as the "
            f"codes 0, 1, 2 and so on.{''.join(codes[:1])} Compare with the code, or make the "
            "comparison beforehand and pass the result as data."
        )
    for name, levels in coded.items():
        if name in uses.measurements or (name in uses.quantities and _are_other_numbers(levels)):
            raise TypeError(
                f"Data entry {name!r} must hold real numbers for what the model does with it, but "
                f"holds text or categories, such as {list(levels[:3])}, which arrive as the codes "
                "0, 1, 2 and so on. Convert it to numbers, as with .astype(float); or, if you mean "
                "the codes, pass those."
            )


def _are_other_numbers(levels: tuple) -> bool:
    """Whether the labels are numbers, and not the same ones as their codes."""
    try:
        return [float(each) for each in levels] != list(range(len(levels)))
    except (TypeError, ValueError):
        return False


def _uses(target: Target) -> _Uses:
    observed: dict[str, Any] = {}

    def densities(x: Array, arrays: list[Array]) -> tuple[Array, Array]:
        data: Arrays = dict(zip(target.layout, arrays, strict=True))
        if target.model.likelihood is not None:
            found = observations(target.model, target.constrain(x, data)[0], target.entries(data))
            observed.update({name: each.distribution for name, each in found.items()})
        return target.log_densities(x, data, None)

    # The lock of `building_prior` keeps two threads from noting comparisons at once.
    with building_prior(), without_cached_traces(), noting_comparisons_with_text() as texts:
        traced = jax.make_jaxpr(densities)(target.origin, list(target.layout.values()))
    others = [None if isinstance(observed.get(k), _OF_CLASSES) else k for k in target.layout]
    endless = {name for name, each in observed.items() if not _is_finite(element_support(each))}
    return _Uses(texts, used_as_quantities(traced, [None, *others]), endless)


def _is_finite(support: Any) -> bool:
    unbounded = hasattr(support, "lower_bound") and not hasattr(support, "upper_bound")
    return support.is_discrete and not unbounded
