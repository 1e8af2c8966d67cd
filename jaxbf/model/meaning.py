"""Checks that a model reads its data as their owner meant them, which the values cannot show."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxbf.model.data import Data
from jaxbf.model.labels import require_labels_are_classes
from jaxbf.model.model import Arrays, Model
from jaxbf.model.row_labels import misaligned, misalignment, require_aligned, row_labels
from jaxbf.model.target import Target
from jaxbf.numerics.arrays import Array, is_traced
from jaxbf.results.fingerprints import checksum

SHUFFLES = 4


def require_as_meant(target: Target, data: Data) -> None:
    """Refuse rows paired against their indexes, labels as quantities, and overwritten entries."""
    require_labels_are_classes(target, data)
    _require_one_origin(target.model, data)
    require_aligned({repr(k): data.row_labels(k) for k in target.layout if k in data.batch})
    _require_aligned_columns({k: data.given[k] for k in target.layout if k in data.given})
    harmless = set()
    for index, labels in enumerate(data.row_labels_by_data_set(list(target.layout))):
        if (pairs := tuple(misaligned(labels))) and pairs not in harmless:
            require_paired_rightly(target.model, data.alone(index), labels)
            harmless.add(pairs)


def _require_aligned_columns(given: Mapping[str, Any]) -> None:
    """Entries that are frames meet each other, and any series of that length, column by column."""
    labels = {name: row_labels(value, -1) for name, value in given.items()}
    frames = {k: given[k].shape for k in labels if labels[k] is not None and given[k].ndim > 1}
    for pair in misaligned(labels) if frames else ():
        shapes = [frames[name] for name in pair if name in frames]
        # Beside a square frame, a series may as well belong to the rows.
        if len(shapes) == 2 or any(shape[0] != shape[-1] for shape in shapes):
            raise misalignment(*map(repr, pair))


def require_paired_rightly(model: Model, data: Data, labels: Mapping[str, Any]) -> None:
    """Indexes may disagree if the order of one's rows is immaterial, as in independent groups."""

    def sharing_index(name: str) -> list[str]:
        return [other for other, index in labels.items() if index.equals(labels[name])]

    target = Target.of(model, data)
    labels = {name: labels[name] for name in target.layout if labels.get(name) is not None}
    entries = {name: data[name] for name in target.layout}
    for pair in misaligned(labels):
        if not any(_exchangeable(target, entries, sharing_index(name)) for name in pair):
            raise misalignment(*map(repr, pair))


def _exchangeable(target: Target, entries: Arrays, names: list[str]) -> bool:
    """Whether shuffling these entries' rows together leaves the joint density as it was."""
    if is_traced(entries):
        return False
    program = target.program("joint density", lambda: jax.jit(partial(_log_joint, target)))
    generator, compared = np.random.default_rng(0), False
    for _ in range(SHUFFLES):
        x = generator.normal(size=target.dimension)
        order = generator.permutation(len(entries[names[0]]))
        shuffled = {**entries, **{name: entries[name][order] for name in names}}
        with jax.ensure_compile_time_eval():
            before, after = (np.asarray(program(x, each)) for each in (entries, shuffled))
        rounding = 256 * np.finfo(before.dtype).eps
        if not np.isclose(before, after, rtol=rounding, atol=rounding, equal_nan=True):
            return False
        compared |= bool(np.isfinite(before)) and bool((np.diff(order) != 1).any())
    return compared


def _log_joint(target: Target, x: Array, data: Arrays) -> Array:
    return jnp.add(*target.log_densities(x, data, None))


def _require_one_origin(model: Model, data: Data) -> None:
    """Two converted models may call different arrays by one name, and a dict holds only one."""
    for name, own in getattr(model._owner, "converted_checksums", {}).items():
        other = data.converted_checksums.setdefault(name, own)
        if other != own and not is_traced(data[name]) and checksum(data[name]) in (own, other):
            raise ValueError(
                f"These models were converted with different values of {name!r}, but the data "
                "hold only one model's. Give the two arrays different names in the original "
                "models, or compare their evidences: bayes_factor(evidence(*first), "
                "evidence(*second))."
            )
