"""From models and data to `Evidence`."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import jax
import numpy as np

from jaxbf.api.given_draws import unconstrain_samples
from jaxbf.estimators.auto import Auto
from jaxbf.estimators.bridge import Bridge
from jaxbf.estimators.grid import Grid
from jaxbf.estimators.method import Estimate, Method
from jaxbf.estimators.verdicts import rounding_error
from jaxbf.inference.policy import MAX_ROUNDING
from jaxbf.model import checks
from jaxbf.model.data import Data
from jaxbf.model.indices import misindexed_data_sets
from jaxbf.model.model import Arrays, Model
from jaxbf.model.samples import one_for_each
from jaxbf.model.target import Target
from jaxbf.numerics.arrays import Array, in_64_bit_mode, namespace
from jaxbf.numerics.trees import choose, select, update
from jaxbf.results.evidence import Evidence
from jaxbf.results.fingerprints import Observations, fingerprint, require_same_observations
from jaxbf.results.status import Diagnosis, first_diagnosis, status_of
from jaxbf.runtime.job import Job, each_job
from jaxbf.verification.estimates import verified
from jaxbf.verification.improper import diverges, require_shared
from jaxbf.verification.log_factorials import factorial_rounding
from jaxbf.verification.prior_mass import unnormalised_data_sets

Batch = str | Sequence[str] | None


def evidence(
    model: Model,
    data: Any,
    *,
    method: Method | None = None,
    key: Any = 0,
    batch: Batch = None,
    samples: Any = None,
) -> Evidence:
    """The marginal likelihood of a model, with its error and status.

    Args:
        model: A `Model`.
        data: A dict of array-likes, or a DataFrame.
        method: The estimator; `Auto()` by default, or `Bridge()` if there are samples.
        key: An integer or a JAX key.
        batch: The name, or names, of data entries whose first axis runs over data sets.
        samples: Posterior draws: a dict of arrays shaped (draws, ...) or (chains, draws, ...),
            after any batch axis, a NumPyro `MCMC`, or an ArviZ object.
    """
    (result,) = evidences([model], data, method, key, batch, samples)
    return result.warned()


def evidences(
    models: Sequence[Model],
    data: Any,
    method: Method | None,
    key: Any,
    batch: Batch,
    samples: Any = None,
) -> list[Evidence]:
    """Each model's evidence, after checking all of them. It does not warn."""
    method, inputs = prepare(models, data, method, key, batch, samples)
    if isinstance(method, Auto) and not inputs[0].is_batch:
        return each_job(lambda each: each.evidence(method), inputs)
    return [each.evidence(method) for each in inputs]


def prepare(
    models: Sequence[Model],
    data: Any,
    method: Method | None,
    key: Any,
    batch: Batch,
    samples: Any = None,
    draws_only: bool = False,
) -> tuple[Method, list["Checked"]]:
    """The method to use, and each model's job, after every check that can raise.

    With `draws_only`, a single model may have improper priors, since its evidence is not reported.
    """
    method = (Auto() if samples is None else Bridge()) if method is None else method
    if not isinstance(method, Method):
        raise TypeError(
            f"method must be a method object, such as jaxbf.Auto() or jaxbf.Grid(), not {method!r}."
        )
    if samples is not None and not isinstance(method, Bridge):
        raise TypeError(f"Only Bridge() uses samples, so leave out either them or {method!r}.")
    given = one_for_each(samples, len(models))
    inputs = check_inputs(models, data, key, batch)
    if len(inputs) == 1 and not draws_only:
        inputs[0].job.target.require_proper()
    require_shared([each.job for each in inputs])
    method.check(*(each.job for each in inputs))
    return method, [
        each.with_priors_checked(isinstance(method, Grid) or draws is not None).with_samples(draws)
        for each, draws in zip(inputs, given, strict=True)
    ]


@dataclass(frozen=True)
class Checked:
    """A job whose data have been checked."""

    job: Job
    is_batch: bool
    invalid: Array
    fingerprints: dict[str, Array]
    samples: Array | None = None
    """The user's posterior draws, as (data sets, chains, draws, coordinates)."""

    @cached_property
    def endless(self) -> Array:
        """Whether each data set's posterior is improper."""
        return diverges(self.job) if self.job.target.improper else np.zeros(self.job.size, bool)

    def with_priors_checked(self, by_value: bool) -> "Checked":
        failed = unnormalised_data_sets(self.job, by_value, self.invalid)
        return replace(self, invalid=self.invalid | failed)

    def with_samples(self, samples: Any) -> "Checked":
        if samples is None or not self.job.target.dimension:
            return self
        x, invalid = unconstrain_samples(self.job, samples, self.is_batch, self.invalid)
        return replace(self, invalid=invalid, samples=x)

    def for_variant(self, model: Model, data: Data, label: str) -> "Checked":
        """The same data under a variant of the model, with a random stream of its own."""
        job = replace(Job.start(model, data, 0), seeds=self.job.reseeded(label).seeds)
        return replace(self, job=job, samples=None)

    def on_valid(self, run: Any) -> Any:
        """`run(job)`, with NaN in the real-valued results of data sets that are invalid."""
        if not self.job.is_traced and not self.invalid.any():
            return run(self.job)

        def blank(leaf: Array) -> Array:
            shape = (self.job.size, *leaf.shape[1:])
            return np.full(shape, np.nan if leaf.dtype.kind == "f" else 0, leaf.dtype)

        if self.job.is_traced:
            found = run(self.job)
            return choose(self.invalid, jax.tree.map(blank, found), found)
        valid = np.flatnonzero(~self.invalid)
        found = run(self.job.subset(valid))
        return update(jax.tree.map(blank, found), valid, found)

    def diagnosis(self, diagnosis: Array) -> Array:
        xp = namespace(diagnosis, self.invalid)
        return xp.where(self.invalid, int(Diagnosis.INVALID_INPUT), diagnosis)

    def shaped(self, tree: Any) -> Any:
        """Results as the user expects them: with no leading axis unless they gave a batch."""
        return tree if self.is_batch else select(tree, 0)

    def evidence(self, method: Method) -> Evidence:
        return self.evidence_and_draws(method, 0)[0]

    def evidence_and_draws(self, method: Method, draws: int) -> tuple[Evidence, Array]:
        """The evidence, and posterior draws shaped (data sets, draws, coordinates)."""
        if not self.job.target.dimension:
            exact = self.wrap(self.on_valid(exact_estimate), "exact")
            return exact, np.zeros((self.job.size, draws, 0))
        # An estimator would spend its whole budget on an improper posterior.
        rest = replace(self, invalid=self.invalid | self.endless)
        hopeless = not self.job.is_traced and rest.invalid.all()
        estimate = _nothing(self.job, draws) if hopeless else rest._estimate(method, draws)
        return self.wrap(estimate, type(method).__name__), estimate.draws

    def _estimate(self, method: Method, draws: int) -> Estimate:
        if self.samples is None or not isinstance(method, Bridge):
            return self.on_valid(partial(verified, partial(method.estimate, draws=draws)))
        x = self.samples[~self.invalid] if self.invalid.any() else self.samples
        return self.on_valid(
            lambda job: verified(partial(method.estimate_from, draws=draws), job, x)
        )

    def wrap(self, estimate: Estimate, method: str) -> Evidence:
        rounding = factorial_rounding(self.job)
        diagnosis = first_diagnosis(
            (self.endless, Diagnosis.IMPROPER_POSTERIOR),
            (rounding > MAX_ROUNDING, Diagnosis.LOW_PRECISION),
            (True, estimate.diagnosis),
        )
        target, diagnosis = self.job.target, self.diagnosis(diagnosis)
        result = Evidence(
            estimate.log_evidence,
            namespace(rounding, estimate).hypot(estimate.standard_error, rounding),
            target.model.name,
            status=status_of(diagnosis),
            diagnosis=diagnosis,
            n_evaluations=estimate.n_evaluations,
            method=method,
            diagnostics=estimate.diagnostics,
            parameters=target.free,
            observed=_observations(self).observed,
            improper=tuple(target.improper),
            fingerprints=self.fingerprints,
        )
        return self.shaped(result)


def check_inputs(models: Sequence[Model], data: Any, key: Any, batch: Batch) -> list[Checked]:
    """Check that every model fits the data, and that all explain the same observations."""
    table = Data(data, batch)
    identities = [(getattr(model, "name", None), *getattr(model, "prior", ())) for model in models]
    jobs = [
        Job.start(model, table, key, identities[:index].count(identities[index]))
        for index, model in enumerate(models)
    ]
    inputs = [_check_values(job, bool(table.batch)) for job in jobs]
    for other in inputs[1:]:
        require_same_observations(_observations(inputs[0]), _observations(other))
    return inputs


def _observations(checked: Checked) -> Observations:
    target = checked.job.target
    observed = None if target.observed is None else tuple(target.observed)
    return Observations(target.model.name, observed, checked.fingerprints)


def _check_values(job: Job, is_batch: bool) -> Checked:
    data, used = job.data, job.usage()
    invalid = checks.invalid_data_sets(data, used, job.size)
    invalid = invalid | misindexed_data_sets(job.strays())
    fingerprints: dict[str, Array] = {}
    if not job.is_traced:
        for name in data if job.target.observed is None else job.target.observed:
            found = fingerprint(data[name], used[name].kept if name in used else None)
            fingerprints[name] = np.broadcast_to(found, job.size)
    return Checked(job, is_batch, invalid, fingerprints)


def _nothing(job: Job, draws: int) -> Estimate:
    nan, zero = np.full(job.size, np.nan), np.zeros(job.size, int)
    x = np.full((job.size, draws, job.target.dimension), np.nan)
    return Estimate(nan, nan, zero, zero, {}, x)


def exact_estimate(job: Job) -> Estimate:
    """With nothing to integrate over, the evidence is the likelihood."""
    value = job.run(_likelihood, work=1)
    xp, rounding = namespace(value), rounding_error(job, value)
    diagnosis = first_diagnosis(
        (~(value < np.inf), Diagnosis.NAN_LIKELIHOOD),
        (value == -np.inf, Diagnosis.NO_SUPPORT),
        (rounding > MAX_ROUNDING, Diagnosis.LOW_PRECISION),
    )
    error = xp.zeros_like(value) if in_64_bit_mode() else rounding
    return Estimate(value, error, diagnosis, xp.ones(job.size, int), {"nan_at": {}})


def _likelihood(target: Target, data: Arrays, _seed: Array) -> Array:
    # A Delta prior may carry a log density of its own.
    return sum(target.log_densities(np.zeros(0), data, None))
