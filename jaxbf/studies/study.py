"""A study's results. Summaries read them one part at a time, so their memory stays flat."""

import os
import warnings
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, Self

import numpy as np

from jaxbf.api.factors import distinct_names
from jaxbf.estimators.method import whole_number
from jaxbf.model.names import unknown_name
from jaxbf.results.extras import require
from jaxbf.results.result import user_stack_level
from jaxbf.results.status import Status, UnreliableWarning
from jaxbf.studies import design
from jaxbf.studies.conditions import Condition, condition_columns
from jaxbf.studies.experiment import Experiment
from jaxbf.studies.folder import Folder
from jaxbf.studies.parts import Part, Store
from jaxbf.studies.tables import Labels, Table, joined, log_scores, score_columns


class Study:
    """The rows of a simulation study, in memory or in a folder. `jaxbf.study` returns one."""

    def __init__(
        self,
        store: Store,
        names: Sequence[str],
        conditions: Sequence[Condition],
        experiment: Experiment | None = None,
    ) -> None:
        self.names = tuple(names)
        """The models, in order."""
        self.outcomes = distinct_names([*names, *design.OTHER_OUTCOMES])
        """The ways in which a replication can end."""
        self._store, self._experiment = store, experiment
        self._limit = experiment.replications if experiment else 2**32
        self._parts: dict[str, list[Part]] = defaultdict(list)
        for part in store.parts():
            self._parts[part.digest].append(part)
        self.conditions = tuple(each for each in conditions if each.digest in self._parts)

    @classmethod
    def open(cls, out: str | os.PathLike) -> Self:
        """All that a folder holds now, even while a run is adding to it."""
        folder = Folder(out)
        if (manifest := folder.manifest()) is None or not folder.parts():
            raise FileNotFoundError(
                f"There are no results in {folder.path}. Give the folder that was the study's out."
            )
        return cls(folder, manifest.models, manifest.conditions)

    def _spans(self, condition: Condition) -> Iterator[tuple[Part, int, int]]:
        """Each part with the replications to take from it: those asked for, and each only once."""
        covered = 0
        for part in self._parts[condition.digest]:
            start, stop = max(part.start, covered), min(part.stop, self._limit)
            if start < stop:
                yield part, start, stop
                covered = stop

    def blocks(
        self, condition: Condition, columns: Sequence[str] | None = None
    ) -> Iterator[tuple[Table, int]]:
        """A condition's rows in order, as Arrow tables of whole replications, with their looks."""
        for part, start, stop in self._spans(condition):
            rows = self._store.read(part, columns)
            yield part.cut(rows, start, stop), len(rows) // part.size

    def scores(self, condition: Condition) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """In blocks: `log_scores` shaped (models, replications, looks), and `reliable`."""
        for rows, looks in self.blocks(condition, [*score_columns(self.names), "reliable"]):
            scores = log_scores(rows, self.names).reshape(len(self.names), -1, looks)
            yield scores, np.asarray(rows["reliable"]).reshape(-1, looks)

    def condition(self, /, **values: Any) -> Condition:
        """The one condition that has these values. Names with only one value may be left out."""
        known = self.conditions[0].values
        if unknown := [name for name in values if name not in known]:
            raise unknown_name("condition", unknown[0], known)
        found = [
            each for each in self.conditions if Condition.of({**each.values, **values}) == each
        ]
        if len(found) != 1:
            raise ValueError(
                f"{len(found)} of the study's conditions match {values}. Name one of them: "
                f"{'; '.join(map(str, self.conditions[:12]))}."
            )
        return found[0]

    def to_pandas(self) -> Any:
        """A DataFrame with a row for each condition, replication and look."""
        require("pandas", "study")
        labels = Labels(self.conditions)
        tables = [labels(rows, c.digest) for c in self.conditions for rows, _ in self.blocks(c)]
        return joined(tables).to_pandas()

    def data(self, /, replication: int, **condition: Any) -> Any:
        """One replication's data set, generated again; an error if `generate` no longer can."""
        if self._experiment is None:
            raise ValueError(
                "A folder holds results but no code, so this study cannot generate data. Repeat "
                "the call to jaxbf.study, which reuses the stored rows, and ask its result."
            )
        replication = whole_number("replication", replication, 0, self._limit - 1)
        cell = self.condition(**condition)

        def stored() -> Table:
            part = next(part for part, _, stop in self._spans(cell) if replication < stop)
            rows = part.cut(self._store.read(part), replication, replication + 1)
            return rows.select([name for name in rows.column_names if name not in cell.values])

        return self._experiment.data(cell, replication, stored)

    def design_analysis(
        self, threshold: design.Threshold = 10, *, at: Any = None, look: int | None = None
    ) -> Any:
        """How often each model beats its best rival by the threshold, with 95% intervals.

        The DataFrame has a row for each condition and `outcome`: a model, "inconclusive" or
        "unreliable". With several looks, a run stops at the first that crosses a bound or is not
        reliable, and further columns say when.

        Args:
            threshold: A Bayes factor, or a pair such as (1/6, 30): the first model then needs 30,
                and any other needs 6. At 1 the best model always wins, which is model recovery.
            at: The sample size at each look, as the unit for stopping times; by default 0, 1, ...
            look: Use this look alone, as for a fixed sample size or one prior of several.
        """
        pandas = require("pandas", "study")
        bounds, frames = design.log_bounds(threshold, len(self.names)), []
        labels = pandas.DataFrame(condition_columns(self.conditions), range(len(self.conditions)))
        for condition in self.conditions:
            counts = sum(design.count_stops(*each, bounds, look) for each in self.scores(condition))
            frames.append(pandas.DataFrame(design.summarise(counts, self.outcomes, at, look)))
        summary = pandas.concat(frames, keys=labels.index).droplevel(1)
        labels = labels.rename(columns={name: f"condition_{name}" for name in summary})
        return labels.join(summary).reset_index(drop=True)

    def warned(self) -> Self:
        """This study, after one `UnreliableWarning` if any row is imprecise or worse."""
        blocks = (rows for each in self.conditions for rows, _ in self.blocks(each, ["status"]))
        counts = np.sum([np.bincount(rows["status"], minlength=len(Status)) for rows in blocks], 0)
        lines = [
            f"{counts[status]:,} of {counts.sum():,} rows are {status.name}. {status.message}"
            for status in reversed(Status)
            if status >= Status.IMPRECISE and counts[status]
        ]
        if lines:
            lines.append("The status column says which, and Study.data gives their data.")
            warnings.warn("\n".join(lines), UnreliableWarning, stacklevel=user_stack_level())
        return self

    def __repr__(self) -> str:
        total = sum(stop - start for c in self.conditions for _, start, stop in self._spans(c))
        where = f", in {self._store.path}" if isinstance(self._store, Folder) else ""
        return (
            f"Study of {' against '.join(self.names)}: {total:,} replications over "
            f"{len(self.conditions):,} condition{'s' * (len(self.conditions) > 1)}{where}"
        )
