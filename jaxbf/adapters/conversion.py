"""From a `Source` to a `Model` and its data."""

from collections.abc import Iterable, Mapping
from functools import cached_property, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpyro.distributions import Distribution, constraints

from jaxbf.adapters.density import Density
from jaxbf.adapters.recording import Part, Recording, slots
from jaxbf.adapters.source import Sites, Source
from jaxbf.model.data import Data, as_array
from jaxbf.model.distributions import element_support
from jaxbf.model.families import building_prior
from jaxbf.model.likelihood import total_log_likelihood
from jaxbf.model.model import Arrays, Model
from jaxbf.model.target import MOST_SHAPES, Target, explaining_trace_errors
from jaxbf.numerics.arrays import Array


def convert(source: Source) -> tuple[Model, dict[str, Array]]:
    """The model and its data, checked as any other model would be."""
    with building_prior():
        survey = _survey(source)
    sites: Sites = survey.result
    if not (sites.likelihoods or sites.factors):
        raise ValueError(
            "The model observes nothing, so it has no marginal likelihood. Give it its observations."
        )
    data, entry_of, observed = _arrange_data(source, survey)
    functions = Functions(source, entry_of, observed)
    prior = {name: partial(functions.prior, name) for name in sites.priors}
    if sites.factors or len(observed) < len(sites.likelihoods):
        name = _noting_factors(source, list(sites.factors))
        model = Model(prior, log_likelihood=functions.log_likelihood, name=name)
    else:
        model = Model(prior, likelihood=functions.likelihood, name=source.name)
    Target.of(model, Data(data))
    return model, data


def _noting_factors(source: Source, factors: list[str]) -> str | None:
    if not factors:
        return source.name
    listed = ", ".join(factors[:3] + ["..."] * (len(factors) > 3))
    word = source.factor_word + "s" * (len(factors) > 1)
    return f"{source.name or 'model'} ({word} {listed} counted as likelihood)"


def _record(
    source: Source, entry_of: Mapping[str, str], observed: Iterable[str], d: Arrays
) -> Recording:
    """One run, in which these arguments and observed sites take their values from the data."""

    def arguments(d: Arrays) -> Arrays:
        return {argument: d[entry] for argument, entry in entry_of.items()}

    def run(p: Arrays, d: Arrays) -> Sites:
        return source.run({**p, **{site: d[site] for site in observed}}, arguments(d))

    layout = {name: jax.ShapeDtypeStruct(np.shape(d[name]), jnp.result_type(d[name])) for name in d}
    return Recording(run, source.parameters(arguments(layout)), layout)


def _survey(source: Source) -> Recording:
    """A run that traces every argument it can. The model needs the others' actual values."""

    def tracing(names: Iterable[str]) -> Recording:
        arguments = {name: source.arguments[name] for name in names}
        return _record(source, {name: name for name in arguments}, (), arguments)

    def attempt(names: Iterable[str]) -> Recording | None:
        try:
            return tracing(names)
        except Exception:  # The model's own faults come up again when nothing is traced.
            return None

    if survey := attempt(source.arguments):
        return survey
    with explaining_trace_errors():
        survey = tracing(())
    for name in source.arguments:
        survey = attempt([*survey.entries, name]) or survey
    return survey


def _arrange_data(
    source: Source, survey: Recording
) -> tuple[dict[str, Array], dict[str, str], list[str]]:
    """The data, the entry that feeds each argument, and the observed sites that are entries.

    No two entries may hold the same information, or changing one would leave the other stale. So
    an argument that is observed as it stands goes by its site's name, and one that only serves to
    compute observations gives way to them. If the densities read it too, as in an autoregression,
    it stays, and those observations are computed from it each time.
    """
    sites: Sites = survey.result
    values, origins, entry_of = {}, {}, {}
    for site, template in sites.observations.items():
        part = Part(survey, template)
        if part.parameters:
            raise ValueError(
                f"The observed value of {site!r} depends on the parameter "
                f"{next(iter(part.parameters))!r}, so its density is not that of the data. Observe "
                "the data themselves, and move the parameter into their distribution."
            )
        values[site] = np.array(as_array(part({}, source.arguments), f"The value of {site!r}"))
        origins[site] = set(part.entries)
        for argument in origins[site] - entry_of.keys():
            given = source.arguments[argument]
            if len(origins[site]) == 1 and np.array_equal(given, values[site], equal_nan=True):
                values[site], entry_of[argument] = given, site
                origins[site] = set()
    needed = {*Part(survey, sites._replace(observations={})).entries, *entry_of}
    while more := {a for each in origins.values() if each & needed for a in each} - needed:
        needed |= more
    data = {site: value for site, value in values.items() if not origins[site] & needed}
    observed = list(data)
    replaced = {argument for site in observed for argument in origins[site]}
    for argument in survey.entries:
        if argument not in (*entry_of, *replaced, *observed):
            data[argument], entry_of[argument] = source.arguments[argument], argument
    return data, entry_of, observed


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
    """The functions of a converted `Model`. The source runs only when the data change shape."""

    def __init__(self, source: Source, entry_of: dict[str, str], observed: list[str]) -> None:
        self.source, self.entry_of, self.observed = source, entry_of, observed
        self._runs: dict[tuple, Run] = {}

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_runs": {}}

    def _run(self, purpose: str, d: Arrays) -> Run:
        """Priors and likelihoods are built under different settings, so each has its own run."""
        entries = {name: d[name] for name in (*self.observed, *self.entry_of.values())}
        key = purpose, *((each.shape, each.dtype) for each in entries.values())
        if key not in self._runs:
            if len(self._runs) >= 2 * MOST_SHAPES:
                del self._runs[next(iter(self._runs))]
            self._runs[key] = Run(_record(self.source, self.entry_of, self.observed, entries))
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
        factors = (jnp.sum(each) for each in sites.factors.values())
        return sum(factors, total_log_likelihood(observing, {}, values))


def _sequence_prior(name: str, part: Part, p: Arrays, d: Arrays) -> Distribution:
    """The joint prior of a site in a loop, each step of which depends on the steps before."""
    support, shape = element_support(part.template), part.parameters[name].shape
    if support.is_discrete or support.event_dim or slots(support):
        raise ValueError(
            f"Each step of {name!r} depends on the last, which jaxbf can follow only for real "
            "values within fixed limits. Draw its innovations before the loop, or sum it out."
        )
    earlier = {other: p[other] for other in part.parameters if other != name}

    def log_density(value: Array) -> Array:
        return jnp.sum(part(earlier | {name: value}, d).log_prob(value))

    return Density(name, log_density, (), shape, constraints.independent(support, len(shape)))
