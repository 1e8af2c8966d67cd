"""A study's rows: what the columns are called, and how they become Arrow tables."""

from collections.abc import Mapping, Sequence
from types import ModuleType
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from jaxbf.results.extras import require
from jaxbf.studies.conditions import Condition, condition_columns

Table: TypeAlias = Any
"""A `pyarrow.Table`. PyArrow is imported only when a study runs."""

RESULT_COLUMNS = "replication", "look", "log_bf", "standard_error", "status", "reliable", "best"
MODEL_FIELDS = "log_evidence", "standard_error", "status"


def arrow() -> ModuleType:
    return require("pyarrow", "study")


def model_column(field: str, model: str) -> str:
    return f"{field}_{model}"


class Estimates(NamedTuple):
    """What an analysis found for some replications. Arrays are shaped (replications, looks)."""

    log_bf: np.ndarray
    standard_error: np.ndarray
    status: np.ndarray
    models: Sequence[tuple[np.ndarray, ...]]
    """Each model's `MODEL_FIELDS`; empty if the analysis gives only their ratio."""
    scalars: Mapping[str, Any]
    """From the generator. These may have one look, which stands for all."""


def tabulate(
    found: Estimates, names: Sequence[str], replications: np.ndarray, condition: Condition
) -> Table:
    """A row for each replication and look, without the condition's own columns."""
    shape = found.log_bf.shape
    columns = {
        "replication": replications[:, None],
        "look": np.arange(shape[1]),
        "log_bf": found.log_bf,
        "standard_error": found.standard_error,
        "status": found.status,
        "reliable": found.status == 0,
        "best": 0,
    }
    for name, fields in zip(names, found.models, strict=False):
        columns |= {model_column(f, name): v for f, v in zip(MODEL_FIELDS, fields, strict=True)}
    for name, value in found.scalars.items():
        while name in columns or name in condition.values:
            name = f"generated_{name}"
        columns[name] = value
    flat = {name: np.broadcast_to(value, shape).ravel() for name, value in columns.items()}
    scores = log_scores(flat, names)
    best = arrow().array(scores.argmax(0), mask=~(scores.max(0) > -np.inf))
    return arrow().table(flat | {"best": arrow().array(names).take(best)})


def score_columns(names: Sequence[str]) -> list[str]:
    """The columns that rank the models."""
    return ["log_bf"] if len(names) == 2 else [model_column("log_evidence", n) for n in names]


def log_scores(rows: Table | Mapping[str, np.ndarray], names: Sequence[str]) -> np.ndarray:
    """Each model's log evidence up to a constant for each row, shaped (models, rows)."""
    scores = [np.asarray(rows[column]) for column in score_columns(names)]
    return np.stack([*scores, np.zeros_like(scores[0])][: len(names)])


class Labels:
    """Puts a condition's values in front of its rows, in types that suit all the conditions."""

    def __init__(self, conditions: Sequence[Condition]) -> None:
        self._places = {each.digest: place for place, each in enumerate(conditions)}
        self._columns = {k: arrow().array(v) for k, v in condition_columns(conditions).items()}

    def __call__(self, rows: Table, digest: str) -> Table:
        rows = rows.select([name for name in rows.column_names if name not in self._columns])
        for position, (name, values) in enumerate(self._columns.items()):
            column = arrow().repeat(values[self._places[digest]], len(rows))
            rows = rows.add_column(position, name, column)
        return rows


def joined(tables: Sequence[Table]) -> Table:
    """One table. A column that only some have is null in the others."""
    try:
        return arrow().concat_tables(tables, promote_options="permissive")
    except arrow().ArrowTypeError as error:
        raise TypeError(
            f"generate returns a scalar whose type depends on the condition ({error}). Return "
            "numbers at all conditions, or booleans at all, or text at all."
        ) from error
