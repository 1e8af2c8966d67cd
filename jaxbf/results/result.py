"""What every result shares: it is a pytree, can be indexed and printed, and warns once."""

import dataclasses
import html
import inspect
import warnings
from collections.abc import Iterator
from typing import Any, Self

import jax
import numpy as np

from jaxbf.numerics.arrays import Array, is_traced
from jaxbf.results import formatting
from jaxbf.results.extras import require
from jaxbf.results.status import Status, UnreliableWarning

STATIC = {"static": True}
"""Field metadata for what is the same for every data set, and is not an array."""


class Result:
    """Base of the frozen result dataclasses. Every array field leads with the batch axes."""

    status: Array

    def __init_subclass__(cls) -> None:
        jax.tree_util.register_pytree_node(cls, cls._flatten, cls._unflatten)

    def _flatten(self) -> tuple[tuple, tuple]:
        fields = dataclasses.fields(self)  # type: ignore[arg-type]
        names = tuple(field.name for field in fields if not field.metadata)
        static = tuple((f.name, getattr(self, f.name)) for f in fields if f.metadata)
        return tuple(getattr(self, name) for name in names), (names, static)

    @classmethod
    def _unflatten(cls, structure: tuple, arrays: tuple) -> Self:
        # JAX rebuilds trees around placeholder leaves, which __post_init__ would refuse.
        result = object.__new__(cls)
        names, static = structure
        vars(result).update(zip(names, arrays, strict=True), **dict(static))
        return result

    @property
    def shape(self) -> tuple[int, ...]:
        """The batch axes; empty for one data set."""
        return np.shape(self.status)

    @property
    def reliable(self) -> Array:
        """Whether the status is `Status.OK`."""
        return self.status == int(Status.OK)

    @property
    def message(self) -> str:
        """What went wrong and what to do next; empty if nothing did."""
        if not self.shape:
            return self._explain() if np.any(self.status) else ""
        within = tuple(range(len(self.shape), np.ndim(self.status)))
        statuses = np.asarray(self.status).max(within, initial=0).ravel()
        lines = []
        for status in np.unique(statuses[statuses > 0])[::-1]:
            affected = np.flatnonzero(statuses == status)
            first = tuple(map(int, np.unravel_index(affected[0], self.shape)))
            lines.append(
                f"{affected.size:,} of {statuses.size:,} data sets, the first at {list(first)}: "
                f"{self[first].message}"
            )
        return "\n".join(lines)

    def _explain(self) -> str:
        status = Status(int(np.max(self.status)))
        return f"{status.name}. {status.message}"

    def warned(self) -> Self:
        """This result, after one `UnreliableWarning` if any of it is imprecise or worse."""
        if not is_traced(self.status) and (np.asarray(self.status) >= int(Status.IMPRECISE)).any():
            warnings.warn(self.message, UnreliableWarning, stacklevel=user_stack_level())
        return self

    def __getitem__(self, index: Any) -> Self:
        if not self.shape:
            raise TypeError("This result is for one data set; only a batch can be indexed.")
        index, rank = np.index_exp[index], len(self.shape)
        if any(isinstance(each, str) for each in index):
            raise TypeError("A batch is indexed by data set. For named columns, use to_pandas().")
        # The slices keep an ellipsis, or one index too many, off the axes of models and draws.
        return jax.tree.map(lambda leaf: leaf[index + (slice(None),) * (leaf.ndim - rank)], self)

    def __iter__(self) -> Iterator[Self]:
        return (self[index] for index in range(len(self)))

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("This result is for one data set; only a batch has a length.")
        return self.shape[0]

    def __bool__(self) -> bool:
        return True

    def _title(self) -> str:
        raise NotImplementedError

    def _columns(self) -> dict[str, Array]:
        """The fields of a table, broadcastable to one shape."""
        raise NotImplementedError

    def _named(self, *names: str) -> dict[str, Array]:
        return {name: getattr(self, name) for name in names}

    def _describe(self) -> str:
        """The text for one data set."""
        return self._tabulate()

    def _data_set_column(self) -> dict[str, Array]:
        """For results with several rows to a data set."""
        index = np.arange(np.prod(self.shape, dtype=int)).reshape(*self.shape, 1)
        return {"data_set": index} if self.shape else {}

    def _flat_columns(self) -> dict[str, np.ndarray]:
        columns = self._columns()
        arrays = np.broadcast_arrays(*map(np.asarray, columns.values()))
        return {name: array.ravel() for name, array in zip(columns, arrays, strict=True)}

    def _tabulate(self) -> str:
        columns: dict[str, Any] = self._flat_columns()
        rows = len(columns.pop("reliable"))
        shown = self._shown_rows(rows)
        columns = {name: column[shown] for name, column in columns.items()}
        columns["status"] = [Status(code).name for code in columns["status"]]
        return f"{self._title()}\n{formatting.table(columns, rows)}"

    def _shown_rows(self, rows: int) -> Array:
        """Which rows of a long table to print."""
        return np.arange(min(rows, formatting.MAX_ROWS))

    def to_pandas(self) -> Any:
        """A DataFrame with a row for each value."""
        return require("pandas", "study").DataFrame(self._flat_columns())

    def __repr__(self) -> str:
        if is_traced(self):
            return f"{self._title()} (traced)"
        return f"{self._tabulate() if self.shape else self._describe()}\n{self.message}".rstrip()

    def _repr_html_(self) -> str:
        title, _, body = html.escape(repr(self)).partition("\n")
        return f'<pre style="white-space: pre-wrap"><b>{title}</b>\n{body}</pre>'


def user_stack_level() -> int:
    """The `stacklevel` at which a warning points at the user's own call."""
    frame, level = inspect.currentframe(), 0
    while frame and frame.f_globals.get("__name__", "").startswith("jaxbf."):
        frame, level = frame.f_back, level + 1
    return level
