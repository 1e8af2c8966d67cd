"""Data as users hold them, turned into clean arrays."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxbf.model.names import unknown_name
from jaxbf.numerics.arrays import Array, is_traced

_WIDEST = {"b": bool, "i": int, "u": int, "f": float}


def as_array(value: Any, label: str) -> Array:
    """Booleans, 64-bit integers or 64-bit floats: narrower types overflow or round in a model."""
    if is_traced(value):
        traced = jnp.asarray(value)
        return traced.astype(_WIDEST.get(traced.dtype.kind, float))
    if isinstance(value, np.ma.MaskedArray) and np.ma.is_masked(value):
        value = np.ma.filled(value.astype(float), np.nan)
    try:
        array = np.asarray(value)
    except ValueError as error:
        raise ValueError(
            f"{label} has rows of unequal length. Pad them to one length and mask the padding, "
            "or, if each is a data set, name the entry in batch=."
        ) from error
    if array.dtype == object:
        missing = ("None", "<NA>")
        items = [np.nan if repr(item) in missing else item for item in array.ravel()]
        inferred = np.array(items)
        array = inferred.reshape(array.shape + inferred.shape[1:])
    if array.dtype.kind not in _WIDEST:
        raise TypeError(
            f"{label} must hold real numbers or booleans, but holds {array.ravel()[:3].tolist()}. "
            "Convert it to numbers, coding categories as integers."
        )
    return array.astype(_WIDEST[array.dtype.kind], copy=False)


def length_entry(name: str) -> str:
    """The entry that holds the true lengths of one that is padded."""
    return f"length of {name}"


def _unequal_lengths(value: Any) -> np.ndarray | None:
    """The lengths of a list of arrays, or of a column of them, unless they are all the same."""
    if not (isinstance(value, list | tuple) or getattr(value, "dtype", None) == np.dtype(object)):
        return None
    try:
        lengths = np.array([len(each) for each in value])
    except TypeError:
        return None
    return lengths if len(set(lengths.tolist())) > 1 else None


def _padded(value: Any, lengths: np.ndarray, label: str) -> Array:
    """One array, of a width that is rounded up so that like batches share their programs."""
    arrays = [as_array(each, label) for each in value if len(each)]
    if is_traced(arrays) or len({each.shape[1:] for each in arrays}) > 1:
        raise ValueError(
            f"{label} has data sets of unequal shape. They may differ only in the length of their "
            "first axis, and not under jit; otherwise pad them yourself and mask the padding."
        )
    rows, longest = np.concatenate(arrays), int(lengths.max())
    step = max(8, 2 ** longest.bit_length() // 8)
    width = -(-longest // step) * step
    padded = np.ones((len(lengths), width, *rows.shape[1:]), rows.dtype)
    padded[np.arange(width) < lengths[:, None]] = rows
    return padded


class Data(Mapping[str, Array]):
    """The user's data. An entry is converted when it is first read, so the others can be anything.

    Entries named by `batch` have a first axis that runs over data sets. Where these differ in
    length they are padded, and `lengths` says by how much.
    """

    def __init__(self, given: Any, batch: str | Sequence[str] | None = None) -> None:
        if not (hasattr(given, "keys") and hasattr(given, "__getitem__")):
            raise TypeError(
                "data must be a dict of arrays, such as {'y': [1.2, 0.4]}, or a DataFrame, not "
                f"{type(given).__name__}."
            )
        self._given, self._names = given, tuple(given.keys())
        self._arrays: dict[str, Array] = {}
        self.batch = (batch,) if isinstance(batch, str) else tuple(batch or ())
        self.lengths: dict[str, np.ndarray] = {}
        for name in self.batch:
            if name not in self._names:
                raise unknown_name("data entry (named by batch)", name, self._names)
            if (lengths := _unequal_lengths(given[name])) is not None:
                self.lengths[name] = self._arrays[length_entry(name)] = lengths
                self._arrays[name] = _padded(given[name], lengths, f"Data entry {name!r}")
        added = tuple(map(length_entry, self.lengths))
        self._names, self.batch = self._names + added, self.batch + added
        self.size = self._count_data_sets()

    def alone(self, index: int) -> "Data":
        """One data set of the batch, without its padding."""
        own = {name: self[name][index] for name in self.batch}
        own |= {name: own[name][: lengths[index]] for name, lengths in self.lengths.items()}
        return Data({name: own[name] if name in own else self._given[name] for name in self})

    def _count_data_sets(self) -> int:
        lengths = {name: self[name].shape[0] if self[name].ndim else 0 for name in self.batch}
        if 0 in lengths.values() or len(set(lengths.values())) > 1:
            raise ValueError(
                "The entries named by batch need a first axis that runs over the same, non-zero "
                f"number of data sets, but its lengths are {lengths}."
            )
        return max(lengths.values(), default=1)

    def __getitem__(self, name: str) -> Array:
        if name not in self._arrays:
            if name not in self._names:
                raise unknown_name("data entry", name, self._names)
            self._arrays[name] = as_array(self._given[name], f"Data entry {name!r}")
        return self._arrays[name]

    def __contains__(self, name: object) -> bool:
        return name in self._names

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)

    def layout(self, name: str) -> jax.ShapeDtypeStruct | Exception:
        """An entry's shape and type in one data set, or the reason why it cannot be used."""
        try:
            array = self[name]
        except (TypeError, ValueError) as error:
            return error
        shape = array.shape[name in self.batch :]
        return jax.ShapeDtypeStruct(shape, jax.dtypes.canonicalize_dtype(array.dtype))
