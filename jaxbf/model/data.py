"""Data as users hold them, turned into clean arrays."""

import copy
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxbf.forks import refuse_after_fork
from jaxbf.model.columns import UNEQUAL_DATA_SETS, read_column
from jaxbf.model.frames import as_columns
from jaxbf.model.names import unknown_name
from jaxbf.model.row_labels import row_labels
from jaxbf.model.sizes import require_feasible
from jaxbf.numerics.arrays import Array, is_traced

_WIDEST = {"b": bool, "i": int, "u": int, "f": float}


def as_array(value: Any, label: str) -> Array:
    """Booleans, 64-bit integers or 64-bit floats: narrower types overflow or round in a model."""
    if holds_tracer(value):
        return _widened(jnp.asarray(value))
    column = read_column(value, label)
    if column.categories is not None:  # Outside the data, a categorical stands for its labels.
        column = read_column(column.values, label)
    if column.kind == "labels":
        raise TypeError(
            f"{label} must hold real numbers or booleans, but holds "
            f"{column.values.ravel()[:3].tolist()}. Convert it to numbers."
        )
    return _widened(column.values)


def holds_tracer(value: Any) -> bool:
    """Whether a value is abstract, or is a list with an abstract item."""
    try:
        return is_traced(value) and not isinstance(value, Mapping)
    except (TypeError, ValueError, RecursionError):  # Nothing that JAX cannot flatten is an array.
        return False


def _widened(array: Array) -> Array:
    if isinstance(array, np.ndarray) and array.dtype == np.uint64 and (array >= 2**63).any():
        return array.astype(float)
    return array.astype(_WIDEST.get(array.dtype.kind, float), copy=False)


def length_entry(name: str) -> str:
    """The entry that holds the true lengths of one that is padded."""
    return f"length of {name}"


def _padded(rows: Array, lengths: np.ndarray, label: str, filler: int) -> Array:
    """One array, of a width that is rounded up so that like batches share their programs."""
    longest = int(lengths.max())
    step = max(8, 2 ** longest.bit_length() // 8)
    width = -(-longest // step) * step
    require_feasible(f"{label}, padded to one length,", (len(lengths), width), rows[0].size)
    padded = np.full((len(lengths), width, *rows.shape[1:]), filler, rows.dtype)
    padded[np.arange(width) < lengths[:, None]] = rows
    return padded


class Data(Mapping[str, Array]):
    """The user's data. An entry is converted when it is first read, so the others can be anything.

    Entries named by `batch` have a first axis that runs over data sets. Where these differ in
    length they are padded, and `lengths` says by how much. Text and categories become codes.
    """

    def __init__(self, given: Any, batch: str | Sequence[str] | None = None) -> None:
        refuse_after_fork()
        if (columns := as_columns(given)) is None:
            raise TypeError(
                "data must be a dict of arrays, such as {'y': [1.2, 0.4]}, or a DataFrame, not "
                f"{type(given).__name__}."
            )
        self.given, self._names = columns, tuple(columns)
        self._arrays: dict[str, Array] = {}
        self._levels: dict[str, tuple] = {}
        self.batch = (batch,) if isinstance(batch, str) else tuple(batch or ())
        self.lengths: dict[str, np.ndarray] = {}
        self.converted_checksums: dict[str, int] = {}
        """What each entry held when the first model to read it here was converted."""
        for name in self.batch:
            if name not in self._names:
                raise unknown_name("data entry (named by batch)", name, self._names)
            self._arrays[name] = self._convert(name)
        self._arrays |= {length_entry(name): each for name, each in self.lengths.items()}
        added = tuple(map(length_entry, self.lengths))
        self._names, self.batch = self._names + added, self.batch + added
        self.size = self._count_data_sets()

    def _convert(self, name: str) -> Array:
        value, label = self.given[name], f"Data entry {name!r}"
        if holds_tracer(value):
            try:
                return as_array(value, label)
            except (TypeError, ValueError) as error:
                raise ValueError(f"{label} {UNEQUAL_DATA_SETS}") from error
        column = read_column(value, label, ragged=name in self.batch)
        array: Array
        if column.kind == "labels":
            array, self._levels[name] = column.coded()
        else:
            array = _widened(column.values)
        if column.lengths is None:
            return array
        self.lengths[name] = column.lengths
        return _padded(array, column.lengths, label, filler=int(column.kind != "labels"))

    def alone(self, index: int) -> "Data":
        """One data set of the batch, without its padding."""
        own = {name: self[name][index] for name in self.batch}
        own |= {name: own[name][: lengths[index]] for name, lengths in self.lengths.items()}
        single = copy.copy(self)
        single._arrays, single.batch, single.lengths, single.size = self._arrays | own, (), {}, 1
        return single

    def levels(self, name: str) -> tuple | None:
        """What the codes of a text or categorical entry stand for. None if it holds numbers."""
        self[name]
        return self._levels.get(name)

    def row_labels(self, name: str) -> Any:
        """The index that an entry was given with, or None."""
        return row_labels(self.given[name]) if name in self.given else None

    def row_labels_by_data_set(self, names: list[str]) -> list[dict[str, Any]]:
        """The index of these entries in each data set, or in just one if it cannot differ."""
        shared = {name: self.row_labels(name) for name in names if name not in self.batch}
        own = {}
        for name in (name for name in names if name in self.batch and name in self.given):
            value = self.given[name]
            if getattr(value, "ndim", 1) > 1:
                shared[name] = row_labels(value, 1)
            elif isinstance(value, list | tuple) or getattr(value, "dtype", None) is np.dtype("O"):
                own[name] = [row_labels(each) for each in value]
        own = {name: each for name, each in own.items() if any(i is not None for i in each)}
        sets = range(self.size if own else 1)
        return [shared | {name: each[index] for name, each in own.items()} for index in sets]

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
            self._arrays[name] = self._convert(name)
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
