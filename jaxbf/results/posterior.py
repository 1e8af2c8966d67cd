"""Equally weighted posterior draws."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxbf.numerics.arrays import Array
from jaxbf.results import formatting
from jaxbf.results.evidence import Evidence, explain
from jaxbf.results.extras import require
from jaxbf.results.fits import parameter_columns
from jaxbf.results.result import Result


@dataclass(frozen=True, eq=False, repr=False)
class Posterior(Result, Mapping[str, Array]):
    """A mapping from each parameter to its draws, shaped (data sets if a batch, draws, ...)."""

    draws: dict[str, Array]
    status: Array
    evidences: tuple[Evidence, ...]
    """The runs that the draws came from, with their diagnostics."""

    def __getitem__(self, name: Any) -> Any:
        return self.draws[name] if isinstance(name, str) else super().__getitem__(name)

    def __iter__(self) -> Iterator[str]:  # type: ignore[override]
        return iter(self.draws)

    def __len__(self) -> int:
        return len(self.draws)

    def __contains__(self, name: object) -> bool:
        return name in self.draws

    def _explain(self) -> str:
        return explain(self.evidences)

    def _title(self) -> str:
        return f"Posterior of {' or '.join(each.name or 'the model' for each in self.evidences)}"

    def to_pandas(self) -> Any:
        """A DataFrame with a row for each draw and a column for each element of a parameter."""
        columns = self._data_set_column() | parameter_columns(self.draws, len(self.shape) + 1)
        flat = (each.ravel() for each in np.broadcast_arrays(*columns.values()))
        return require("pandas", "study").DataFrame(dict(zip(columns, flat, strict=True)))

    def _tabulate(self) -> str:
        if self.shape:
            return f"{self._title()}, for {self.shape[0]:,} data sets: {', '.join(self.draws)}"
        columns = parameter_columns(self.draws, 1)
        shown = [each * 1.0 for each in list(columns.values())[: formatting.MAX_ROWS]]
        summary: dict[str, Any] = {"parameter": list(columns)}
        summary["mean"], summary["sd"] = [each.mean() for each in shown], [e.std() for e in shown]
        for percent in (2.5, 97.5):
            summary[f"{percent}%"] = [np.percentile(each, percent) for each in shown]
        return f"{self._title()}\n{formatting.table(summary, len(columns))}"
