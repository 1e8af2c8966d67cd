"""The two ways to analyse a condition's data sets: by models, or by a traceable function."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Protocol

import jax
import numpy as np

from jaxbf.api.evidence import Checked, prepare
from jaxbf.api.factors import distinct_names
from jaxbf.estimators.grid import Grid
from jaxbf.estimators.method import Method
from jaxbf.model.checks import faulty_data_sets
from jaxbf.model.model import Arrays, Model
from jaxbf.numerics.arrays import Array
from jaxbf.numerics.hashing import derive
from jaxbf.results.bayes_factor import BayesFactor
from jaxbf.results.status import Status
from jaxbf.runtime.batches import map_batch
from jaxbf.runtime.job import chunk_for
from jaxbf.runtime.sharing import shared
from jaxbf.studies.sources import Source
from jaxbf.studies.tables import MODEL_FIELDS, Estimates
from jaxbf.verification.prior_mass import unnormalised_data_sets

CHECKED = 16


class Analysis(Protocol):
    """Compiled for one condition. No replication's results depend on those that run beside it."""

    names: Sequence[str]
    looks: int
    chunk: int
    """The replications in one call of a program; fewer take as long."""
    elements: int
    """Roughly the numbers that the host holds for each replication in progress."""

    def __call__(self, replications: np.ndarray) -> Estimates: ...


class ByModels:
    """Every model's evidence, with each look at each replication as one data set of a batch."""

    def __init__(
        self, models: Sequence[Model], source: Source, method: Method | None, key: Any, total: int
    ) -> None:
        if not isinstance(source.layout, Mapping):
            raise TypeError("generate must return a dict of arrays: the data for the models.")
        self.names: Sequence[str] = distinct_names([model.name for model in models])
        self.looks = source.layout[source.batch[0]].shape[0] if source.batch else 1
        self.elements = 100 * self.looks + source.elements * self.looks
        self._source, self._draw_chunk = source, source.chunk(total)
        # A few replications stand for all in the checks that can raise.
        pilot = self._by_look(source.draw(np.arange(CHECKED), self._draw_chunk), source.layout)
        self._method, inputs = prepare(models, pilot, method, key, tuple(pilot))
        self._pilots = [self._sized(each, max(total * self.looks, CHECKED)) for each in inputs]
        self.chunk = -(-max(each.job.chunk for each in self._pilots) // self.looks)

    def _sized(self, pilot: Checked, size: int) -> Checked:
        job = replace(pilot.job, chunk=max(2, chunk_for(pilot.job.target, size)), many=True)
        return replace(pilot, job=job, fingerprints={})

    def _by_look(self, data: Arrays, names: Mapping[str, Any]) -> dict[str, Array]:
        def spread(name: str, value: Array) -> Array:
            if name in self._source.batch:
                return value.reshape(len(value) * self.looks, *value.shape[2:])
            return np.repeat(value, self.looks, 0) if self.looks > 1 else value

        return {name: spread(name, data[name]) for name in names}

    def __call__(self, replications: np.ndarray) -> Estimates:
        data = self._source.draw(replications, self._draw_chunk)
        models = [self._evidence(pilot, data, replications) for pilot in self._pilots]
        (first, first_error, _), (second, second_error, _) = models[:2]
        with np.errstate(invalid="ignore"):
            log_bf = first - second
        status = np.max([status for _, _, status in models], 0)
        scalars = self._source.scalars(data) | self._source.labels
        return Estimates(log_bf, np.hypot(first_error, second_error), status, models, scalars)

    def _evidence(self, pilot: Checked, data: Arrays, replications: np.ndarray) -> tuple:
        # The pilot's first seed already stands for the key and the model.
        words, looks = self._source.condition.words, np.arange(self.looks)
        seeds = derive(pilot.job.seeds[0], *words, replications[:, None], looks)
        entries = self._by_look(data, pilot.job.batched)
        job = replace(pilot.job, batched=entries, seeds=seeds.ravel())
        invalid = faulty_data_sets(job.data, job.usage(), job.size) | job.strays().any(1)
        invalid = invalid | unnormalised_data_sets(job, isinstance(self._method, Grid))
        if invalid.all():
            blanks = np.nan, np.nan, int(Status.INVALID_INPUT)
            return tuple(np.full(seeds.shape, blank) for blank in blanks)
        found = replace(pilot, job=job, invalid=invalid).evidence(self._method)
        return tuple(getattr(found, field).reshape(seeds.shape) for field in MODEL_FIELDS)


class ByFunction:
    """A function of one data set, compiled with the generator so that no data reach the host."""

    def __init__(self, function: Callable, source: Source, total: int) -> None:
        def at_looks(data: Any) -> Any:
            if not source.batch:
                return function(data)
            return jax.vmap(lambda look: function(data | look))({k: data[k] for k in source.batch})

        def analyse(data: Any) -> BayesFactor:
            result = at_looks(data)
            if not isinstance(result, BayesFactor) or len(result.shape) > 1:
                shape = f" of shape {result.shape}" if hasattr(result, "shape") else ""
                raise TypeError(
                    "The analysis must return a BayesFactor, for one look or a vector of them, but "
                    f"returned a {type(result).__name__}{shape}."
                )
            return result

        def run(replications: Array) -> tuple[BayesFactor, Arrays]:
            data = jax.vmap(source.data_set)(replications)
            return jax.vmap(traced_once)(data), source.scalars(data)

        traced_once = jax.jit(analyse)
        result = jax.eval_shape(traced_once, source.layout)
        self.names: Sequence[str] = distinct_names(result.names)
        self.looks = math.prod(result.status.shape)
        self.elements, self.chunk = 50 * self.looks, source.chunk(total, 8 * self.looks)
        self._program, self._labels = shared(run), source.labels

    def __call__(self, replications: np.ndarray) -> Estimates:
        result, scalars = map_batch(self._program, replications.astype(np.uint32), self.chunk)

        def fields(of: Any, *names: str) -> tuple:
            return tuple(getattr(of, name).reshape(len(replications), -1) for name in names)

        # A ratio may rest on other evidences than its own two, as an inclusion factor does.
        own = [each.name for each in result.evidences] == list(self.names)
        models = [fields(each, *MODEL_FIELDS) for each in result.evidences if own]
        log_bf, error, status = fields(result, "log_bf", "standard_error", "status")
        return Estimates(log_bf, error, status, models, scalars | self._labels)
