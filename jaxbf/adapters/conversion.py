"""From a `Source` to a `Model` and its data."""

from collections.abc import Iterable, Mapping
from functools import cached_property, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from numpyro.distributions import Distribution, constraints

from jaxbf.adapters.density import Density
from jaxbf.adapters.recording import Part, Recording
from jaxbf.adapters.source import Sites, Source
from jaxbf.forks import refuse_after_fork
from jaxbf.model.data import Data, as_array
from jaxbf.model.distributions import element_support, limits
from jaxbf.model.families import building_prior
from jaxbf.model.likelihood import total_log_likelihood
from jaxbf.model.meaning import require_paired_rightly
from jaxbf.model.model import Arrays, Model
from jaxbf.model.signature import Computation, signature_of
from jaxbf.model.target import MAX_SHAPES
from jaxbf.model.walking import explaining_trace_errors
from jaxbf.numerics.arrays import Array, is_traced
from jaxbf.results.fingerprints import checksum


class Wiring(NamedTuple):
    """How the data's entries reach the source."""

    arguments: dict[str, str]
    """The entry that feeds each argument."""
    observed: tuple[str, ...] = ()
    """The sites that observe the entry of their own name."""
    computed: tuple[str, ...] = ()
    """The sites whose observations follow from the arguments. Their entries must agree."""

    @property
    def entries(self) -> tuple[str, ...]:
        return *self.observed, *self.computed, *self.arguments.values()


def convert(source: Source) -> tuple[Model, dict[str, Array]]:
    """The model and its data, checked as any other model would be."""
    refuse_after_fork()
    with building_prior():
        recording = _first_recording(source)
    sites: Sites = recording.result
    if not (sites.likelihoods or sites.factors):
        raise ValueError(
            "The model observes nothing, so it has no marginal likelihood. Give it its data."
        )
    data, wiring = _arrange_data(source, recording)
    functions = Functions(source, wiring, data)
    prior = {name: partial(functions.prior, name) for name in sites.priors}
    name = _noting_factors(source, list(sites.factors))
    if sites.factors or wiring.computed:
        # A factor may stand for any data, so with one the observations cannot be listed.
        observed = None if sites.factors else list(sites.likelihoods)
        model = Model(prior, log_likelihood=functions.log_likelihood, observed=observed, name=name)
    else:
        model = Model(prior, likelihood=functions.likelihood, name=name)
    labels = {wiring.arguments[k]: v for k, v in source.row_labels.items() if k in wiring.arguments}
    for site in wiring.observed:
        labels.setdefault(site, _inherited_labels(site, source, recording, data[site]))
    require_paired_rightly(model, Data(data), labels)
    return model, data


def _inherited_labels(site: str, source: Source, recording: Recording, value: Array) -> Any:
    """The index of the argument that a site's observations come from, if it is as long."""
    origins = (
        Part(recording, recording.result.observations[site]).entries if source.row_labels else ()
    )
    known = (source.row_labels[name] for name in origins if name in source.row_labels)
    return next((each for each in known if each.shape == value.shape[:1]), None)


def _noting_factors(source: Source, factors: list[str]) -> str | None:
    if not factors:
        return source.name
    listed = ", ".join(factors[:3] + ["..."] * (len(factors) > 3))
    word = source.factor_word + "s" * (len(factors) > 1)
    return f"{source.name or 'model'} ({word} {listed} counted as likelihood)"


def _arguments(wiring: Wiring, d: Arrays) -> Arrays:
    return {argument: d[entry] for argument, entry in wiring.arguments.items()}


def _run_source(source: Source, wiring: Wiring, p: Arrays, d: Arrays) -> Sites:
    return source.run({**p, **{site: d[site] for site in wiring.observed}}, _arguments(wiring, d))


def _record(source: Source, wiring: Wiring, d: Arrays) -> Recording:
    """One run of the source, for data shaped like these."""
    layout = {name: jax.ShapeDtypeStruct(np.shape(d[name]), jnp.result_type(d[name])) for name in d}
    parameters = source.parameters(_arguments(wiring, layout))
    return Recording(partial(_run_source, source, wiring), parameters, layout)


def _first_recording(source: Source) -> Recording:
    """A run that traces every argument it can. The model needs the others' actual values."""

    def tracing(names: Iterable[str]) -> Recording:
        arguments = {name: source.arguments[name] for name in names}
        return _record(source, Wiring({name: name for name in arguments}), arguments)

    def attempt(names: Iterable[str]) -> Recording | None:
        try:
            return tracing(names)
        except Exception:  # The model's own faults come up again when nothing is traced.
            return None

    if recording := attempt(source.arguments):
        return recording
    with explaining_trace_errors():
        recording = tracing(())
    for name in source.arguments:
        recording = attempt([*recording.entries, name]) or recording
    return recording


def _arrange_data(source: Source, recording: Recording) -> tuple[dict[str, Array], Wiring]:
    """The data, arranged so that changing one entry cannot silently leave another stale.

    An argument that is observed as it stands goes by its site's name. One that only serves to
    compute observations gives way to them. If the densities read it too, as in an autoregression,
    both are kept, and checked against each other.
    """
    sites: Sites = recording.result
    data, origins, entry_of = {}, {}, {}
    for site in sites.observations:
        data[site], origins[site] = _observation(site, source, recording)
        if len(origins[site]) == 1 and (argument := min(origins[site])) not in entry_of:
            given = source.arguments[argument]
            if np.array_equal(given, data[site], equal_nan=True):
                data[site], origins[site], entry_of[argument] = given.copy(), set(), site
    needed = {*Part(recording, sites._replace(observations={})).entries, *entry_of}
    # A site that is computed from one needed argument needs its others too.
    while more := {a for each in origins.values() if each & needed for a in each} - needed:
        needed |= more
    observed = tuple(site for site in origins if not origins[site] & needed)
    replaced = {argument for site in observed for argument in origins[site]}
    for argument in recording.entries:
        if argument not in (*entry_of, *replaced):
            entry_of[argument] = f"{argument}.argument" if argument in origins else argument
            data[entry_of[argument]] = source.arguments[argument].copy()
    return data, Wiring(entry_of, observed, tuple(s for s in origins if s not in observed))


def _observation(site: str, source: Source, recording: Recording) -> tuple[Array, set[str]]:
    """A site's observed value, and the arguments that it comes from."""
    part = Part(recording, recording.result.observations[site])
    if part.parameters:
        raise ValueError(
            f"The observed value of {site!r} depends on the parameter {min(part.parameters)!r}, "
            "so its density is not that of the data. Observe the data themselves, and move the "
            "parameter into their distribution."
        )
    value = as_array(part({}, source.arguments), f"The observed value of {site!r}")
    return np.array(value), set(part.entries)


class Run:
    """A recorded run, cut into the parts that a `Model` asks for."""

    def __init__(self, recording: Recording) -> None:
        self.recording, self.sites = recording, recording.result

    @cached_property
    def priors(self) -> dict[str, Part]:
        parts: dict[str, Part] = {}
        for name, template in self.sites.priors.items():
            parts[name] = Part(self.recording, template)
            if later := [each for each in parts[name].parameters if each not in parts]:
                raise ValueError(
                    f"The priors of {name!r} and {later[0]!r} depend on each other, step by step. "
                    "Draw their innovations before the loop, and accumulate them inside it."
                )
        return parts

    @cached_property
    def likelihood(self) -> Part:
        return Part(self.recording, self.sites._replace(priors={}))


class Functions:
    """The functions of a converted `Model`. They replay a recorded run of the source."""

    def __init__(self, source: Source, wiring: Wiring, data: Arrays) -> None:
        self.source, self.wiring = source, wiring
        self.converted_checksums = {name: checksum(value) for name, value in data.items()}
        self._runs: dict[tuple, Run] = {}
        self._checked: tuple | None = None
        """The layouts of one run of the source, and its signature."""

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_runs": {}, "_checked": None}

    def refresh_recordings(self, layout: Arrays) -> None:
        """Drop them if the source has changed, as when it reads a global variable."""
        if not self.source.can_change:
            return
        if self._checked is None:
            with building_prior():
                recording = self._run("prior", layout).recording
            examples, before = (recording.parameters, recording.entries), None
        else:
            examples, before = self._checked
        with building_prior():
            now = signature_of(self._computation, *examples)
        if before is not None and now != before:
            self._runs, self._checked = {}, None
            return self.refresh_recordings(layout)
        self._checked = examples, now

    def _computation(self, p: Arrays, d: Arrays) -> Computation:
        sites = _run_source(self.source, self.wiring, p, d)
        found = [(name, each, p[name]) for name, each in sites.priors.items()]
        found += [(k, each, sites.observations[k]) for k, each in sites.likelihoods.items()]
        return found, list(sites.factors.values())

    def _run(self, purpose: str, d: Arrays) -> Run:
        """Priors and likelihoods are built under different settings, so each has its own run."""
        entries = {name: d[name] for name in self.wiring.entries}
        key = purpose, *((each.shape, each.dtype) for each in entries.values())
        if key not in self._runs:
            if len(self._runs) >= 2 * MAX_SHAPES:
                del self._runs[next(iter(self._runs))]
            self._runs[key] = Run(_record(self.source, self.wiring, entries))
        return self._runs[key]

    def prior(self, name: str, p: Arrays, d: Arrays) -> Distribution:
        part = self._run("prior", d).priors[name]
        return _sequence_prior(name, part, p, d) if name in part.parameters else part(p, d)

    def likelihood(self, p: Arrays, d: Arrays) -> Mapping[str, Distribution]:
        return self._run("likelihood", d).likelihood(p, d).likelihoods

    def log_likelihood(self, p: Arrays, d: Arrays) -> Array:
        sites: Sites = self._run("likelihood", d).likelihood(p, d)
        values = {site: jnp.asarray(value) for site, value in sites.observations.items()}
        observing = Model({}, likelihood=lambda p, d: sites.likelihoods)
        total = total_log_likelihood(observing, {}, values)
        for site in self.wiring.computed:
            total += _nan_unless_equal(site, values[site], d[site])
        return sum((jnp.sum(each) for each in sites.factors.values()), total)


def _nan_unless_equal(site: str, computed: Array, given: Array) -> Array:
    if computed.shape != given.shape:
        raise ValueError(
            f"Data entry {site!r} has shape {given.shape}, but from its arguments the model "
            f"computes observations of shape {computed.shape}. Change them together."
        )
    return jnp.where(jnp.allclose(computed, given), 0.0, np.nan)


def _sequence_prior(name: str, part: Part, p: Arrays, d: Arrays) -> Distribution:
    """The joint prior of a site in a loop, each step of which depends on the steps before."""
    earlier = {other: p[other] for other in part.parameters if other != name}
    shape = part.parameters[name].shape

    def steps(value: Array) -> Distribution:
        return part(earlier | {name: value}, d)

    def log_density(value: Array) -> Array:
        return jnp.sum(steps(value).log_prob(value))

    support = element_support(example := steps(jnp.zeros(shape)))
    if support.is_discrete or support.event_dim or is_traced(limits(example)):
        raise ValueError(
            f"Each step of {name!r} depends on the last, which jaxbf can follow only for real "
            "values within fixed limits. Draw its innovations before the loop, or sum it out."
        )
    return Density(name, log_density, (), shape, constraints.independent(support, len(shape)))
