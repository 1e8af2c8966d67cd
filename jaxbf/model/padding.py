"""Keeps unused rows, whether masked by the model or padded by us, out of densities and gradients.

A mask alone is not enough: the gradient of a masked term is zero times whatever the row gives, and
that may be NaN. So each unused row is overwritten with one in use before the model sees it.
"""

import copy
import warnings
from collections import defaultdict
from collections.abc import Mapping
from functools import partial, reduce
from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxbf.model.checks import gaps
from jaxbf.model.data import Data, length_entry
from jaxbf.model.distributions import unwrap
from jaxbf.model.likelihood import Observation, PaddedTerms, with_rank
from jaxbf.model.meaning import require_as_meant
from jaxbf.model.model import Arrays, Model
from jaxbf.model.rows import Groups, Rows, separate_rows
from jaxbf.model.signature import outline
from jaxbf.model.target import Target
from jaxbf.numerics.arrays import Array, is_traced
from jaxbf.results.result import user_stack_level

FEW_LENGTHS = 4


def target_for(model: Model, data: Data) -> tuple[Target, bool]:
    """The model's target, and whether it must be given each data set without its padding."""
    longest = data.alone(int(np.argmax(sum(data.lengths.values())))) if data.lengths else data
    target = Target.of(model, longest)
    require_as_meant(target, data)
    ragged = _groups({k: v.tobytes() for k, v in data.lengths.items() if k in target.layout})
    if not (groups := ragged or _groups_with_gaps(target, data)):
        return target, False
    shapes = tuple(
        (name, each.shape[any(name in group for group in groups) :], each.dtype)
        for name, each in target.layout.items()
    )
    key = "rows", tuple(data), shapes, groups
    guarded = model.remember(key, partial(_guarded, target, groups, bool(ragged)))
    if guarded is not None and _treats_lengths_alike(target, data):
        return Target.of(guarded, data), False
    if ragged:
        _check_each_length(target, data)
    return target, bool(ragged)


def _groups(kinds: Mapping[str, Any]) -> Groups:
    groups = defaultdict(list)
    for name, kind in kinds.items():
        groups[kind].append(name)
    return tuple(map(tuple, groups.values()))


def _groups_with_gaps(target: Target, data: Data) -> Groups:
    """The entries as long as a covariate that has, or under a trace may have, missing values."""
    if target.model.likelihood is None:
        return ()
    rows = {name: each.shape[0] for name, each in target.layout.items() if each.shape}
    covariates = (name for name in rows if name not in (target.observed or ()))
    gappy = {rows[k] for k in covariates if _may_have_gaps(data[k])}
    return _groups({name: count for name, count in rows.items() if count in gappy})


def _may_have_gaps(value: Array) -> bool:
    return is_traced(value) or bool((gaps(value) | np.isinf(value)).any())


def _one_of_each_length(target: Target, data: Data) -> Array:
    lengths = [each for name, each in data.lengths.items() if name in target.layout]
    return np.unique(lengths, axis=1, return_index=True)[1] if lengths else np.zeros(0, int)


def _treats_lengths_alike(target: Target, data: Data) -> bool:
    """A symbol for the length cannot show a Python test for one exact length, so try each."""
    known = target.program("outlines", dict)

    def at(data: Data) -> list:
        layout = {name: data.layout(name) for name in target.layout}
        if (key := tuple(layout.values())) not in known:
            known[key] = outline(target, layout)  # type: ignore[arg-type]
        return known[key]

    return all(at(data.alone(index)) == at(data) for index in _one_of_each_length(target, data))


def _check_each_length(target: Target, data: Data) -> None:
    for index in (examples := _one_of_each_length(target, data)):
        if Target.of(target.model, data.alone(index)).values != target.values:
            raise ValueError(
                "The shapes of the parameters depend on the length of the data, so these data "
                "sets cannot share a batch. Make one call for each length."
            )
    if len(examples) > FEW_LENGTHS:
        warnings.warn(
            f"{target.model.name or 'The model'} uses the number of rows, or combines rows, so "
            f"padding would change it and each of {len(examples)} lengths is compiled apart. To "
            "compile once, return a term for each row, and pass summaries such as a mean as data.",
            stacklevel=user_stack_level(),
        )


def _guarded(target: Target, groups: Groups, padded: bool) -> Model | None:
    """The model, blind to unused rows; None if it has none, or if they could affect the others."""
    model, rows = target.model, separate_rows(target, groups)
    if rows is None or not (padded or rows.masked):
        return None
    guarded = copy.copy(model)
    if model.likelihood is None:
        terms: Any = partial(_terms, model.log_likelihood, groups)
        if None in rows.group_of:
            terms = PaddedTerms(terms, length_entry(groups[rows.group_of[None]][0]))
        vars(guarded).update(log_likelihood=terms)
    else:
        vars(guarded).update(likelihood=partial(_distributions, model.likelihood, groups, rows))
    return guarded


def _real_rows(name: str, data: Arrays) -> Array:
    count = len(data[name])
    return jnp.arange(count) < data.get(length_entry(name), count)


def _overwritten(data: Any, groups: Groups, used: list[Array]) -> Arrays:
    """The data, with the first row in use standing in for each that is not."""

    def overwrite(value: Array, used: Array) -> Array:
        substitute = jnp.nan_to_num(jnp.asarray(value)[used.argmax()], nan=1.0)
        return jnp.where(with_rank(used, value.ndim), value, substitute)

    pairs = zip(groups, used, strict=True)
    return data | {k: overwrite(data[k], rows) for names, rows in pairs for k in names}


def _terms(log_likelihood: Any, groups: Groups, p: Arrays, d: Arrays) -> Array:
    return log_likelihood(p, _overwritten(d, groups, [_real_rows(each[0], d) for each in groups]))


def _distributions(likelihood: Any, groups: Groups, rows: Rows, p: Arrays, d: Arrays) -> dict:
    # The masks come from the data as given, since one may be made from the NaNs themselves.
    real, found = [_real_rows(names[0], d) for names in groups], dict(likelihood(p, d))
    masks, used = {}, [[jnp.zeros_like(each)] for each in real]
    for name, group in rows.group_of.items():
        kept = Observation(d[str(name)], *unwrap(found[name])).kept
        masks[name] = kept & with_rank(real[group], kept.ndim)
        used[group].append(jnp.any(masks[name], tuple(range(1, kept.ndim))))
    clean = likelihood(p, _overwritten(d, groups, [reduce(jnp.logical_or, each) for each in used]))
    return found | {name: unwrap(clean[name])[0].mask(mask) for name, mask in masks.items()}
