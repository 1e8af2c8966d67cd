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
        array = jnp.asarray(value)
        return array.astype(_WIDEST.get(array.dtype.kind, float))
    if isinstance(value, np.ma.MaskedArray) and np.ma.is_masked(value):
        value = value.astype(float).filled(np.nan)
    try:
        array = np.asarray(value)
    except ValueError as error:
        raise ValueError(
            f"{label} has rows of unequal length. Pad them to one length and mask the padding."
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


class Data(Mapping[str, Array]):
    """The user's data. An entry is converted when it is first read, so the others can be anything.

    Entries named by `batch` have a first axis that runs over data sets.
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
        self.size = self._count_data_sets()

    def _count_data_sets(self) -> int:
        for name in self.batch:
            if name not in self._names:
                raise unknown_name("data entry (named by batch)", name, self._names)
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
