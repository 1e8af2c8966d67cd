"""Order and interval hypotheses (Klugkist and Hoijtink 2007)."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxbf.api.evidence import Batch, Checked, prepare
from jaxbf.api.savage_dickey import parents
from jaxbf.estimators.auto import Auto
from jaxbf.estimators.bridge import Bridge
from jaxbf.estimators.laplace import Laplace
from jaxbf.estimators.method import Method
from jaxbf.estimators.monte_carlo import MonteCarlo
from jaxbf.model.data import Data
from jaxbf.model.likelihood import total_log_likelihood
from jaxbf.model.model import Arrays, Model
from jaxbf.model.names import Named, Reads, with_parameters
from jaxbf.model.samples import for_first_of_two
from jaxbf.model.target import Target
from jaxbf.model.variants import variant
from jaxbf.numerics.arrays import Array
from jaxbf.numerics.violation import violation
from jaxbf.results.evidence import Evidence
from jaxbf.results.routes import Restriction
from jaxbf.results.status import Diagnosis, Status
from jaxbf.runtime.job import Job, require_host

Condition = Callable[[Arrays, Arrays], Array]

# Outside the region the log density falls off a cliff, onto a slope that points the way back in.
# Both dwarf any likelihood, yet leave a float64 a few decimals.
CLIFF, SLOPE = 1e7, 1e11
COUNTED_DRAWS = 2**18


def restriction(
    model: Model,
    data: Any,
    where: Condition,
    *,
    method: Method | None = None,
    key: Any = 0,
    batch: Batch = None,
    samples: Any = None,
) -> Restriction:
    """The Bayes factor for the model with its prior confined to a region, over the free model.

    That is the region's posterior mass over its prior mass. Both are integrals over the region and
    not counts of draws, so they can be tiny.

    Args:
        where: A function (p, d) that returns one Boolean. Write it with comparisons, `&`, `|`,
            `~`, `jnp.all` and `jnp.any`, which also tell the search which way the region lies.
        samples: Draws from the free model. The other keywords are those of `evidence`.
    """
    if not callable(where):
        raise TypeError("where must be a function, such as lambda p, d: p['a'] > p['b'].")
    if isinstance(method, Laplace):
        raise TypeError("Laplace() cannot see the edge of a region. Leave out method.")
    given = for_first_of_two(samples)
    require_host("restriction")
    method, (free, _) = prepare([model, model], data, method, key, batch, given)
    table = Data(data, batch)
    confined = variant(
        model,
        "restricted",
        lambda p, d: total_log_likelihood(model, p, d) + _wall(where, p, d),
        where,
    )
    proper = _proper_part(free.job, where)
    region = variant(proper, "prior mass of the region", partial(_wall, where), where)
    inside, prior = (
        free.for_variant(confined, table, "inside"),
        free.for_variant(region, table, "region"),
    )
    own = method if isinstance(method, Auto) else Auto()

    mass, whole = _prior_mass(prior, own), free.evidence(method)
    part = inside.evidence(own if isinstance(method, Bridge) else method)
    mass, part = _unless_empty(mass, 0.0), _unless_empty(part, whole.log_evidence)
    parts = part, mass, whole
    with np.errstate(invalid="ignore"):
        log_posterior_mass = part.log_evidence - whole.log_evidence
        log_bf = log_posterior_mass - np.nan_to_num(mass.log_evidence, nan=np.nan, neginf=np.nan)
    name = model.name or "model"
    return Restriction(
        log_bf,
        np.sqrt(sum(each.standard_error**2 for each in parts)),
        np.max([each.status for each in parts], 0),
        names=(f"restricted {name}", f"free {name}"),
        evidences=parts,
        log_prior_mass=mass.log_evidence,
        log_posterior_mass=log_posterior_mass,
    ).warned()


def _proper_part(job: Job, where: Condition) -> Model:
    """The model with its improper parameters fixed, which the region must not depend on."""
    target = job.target
    if not target.improper:
        return target.model

    def undefined(data: Arrays) -> set[str]:
        parameters, _ = target.constrain(jnp.zeros(target.dimension), data)
        names = set(target.improper)
        for name in target.values:
            if names & parents(target, data, name):
                names.add(name)
        reads = Reads()
        where(Named("parameter", parameters, reads), target.entries(data))
        return reads.among(names)

    if names := target.measure(undefined):
        raise ValueError(
            f"where reads {sorted(names)}, whose prior is improper or depends on an improper one, "
            "so the region has no prior mass. Use proper priors."
        )
    values = job.singly()[0].run(_anywhere)
    return target.model.fix(**{name: values[name][0] for name in target.improper})


def _anywhere(target: Target, data: Arrays, _seed: Array) -> Arrays:
    return target.constrain(jnp.zeros(target.dimension), data)[0]


def _wall(where: Condition, parameters: Arrays, data: Arrays) -> Array:
    def condition() -> Array:
        holds = jnp.asarray(with_parameters(where, parameters, data))
        if holds.dtype != bool or holds.size != 1:
            raise ValueError(
                f"where must return one Boolean, but returned {holds.dtype} of shape "
                f"{holds.shape}. Compare with < or >, and combine conditions with & or jnp.all."
            )
        return holds.reshape(())

    holds, shortfall = violation(condition)
    distance = jnp.log1p(jnp.where(shortfall < np.inf, shortfall, 1.0))
    return jnp.where(holds, 0.0, -CLIFF - SLOPE * distance)


def _prior_mass(region: Checked, method: Auto) -> Evidence:
    """By counting Sobol' points, which is quick, unless too few of them land in the region."""
    if region.is_batch and not region.job.batched:
        once = replace(region, job=region.job.singly()[0], is_batch=False, fingerprints={})
        mass = _prior_mass(replace(once, invalid=np.zeros(1, bool)), method)
        return mass.broadcast_to((region.job.size,))
    counted = region.evidence(MonteCarlo(draws=COUNTED_DRAWS))
    precise = counted.reliable & (counted.standard_error < method.tolerance / 2)
    enough = precise | (counted.status == Status.INVALID_INPUT)
    return counted if np.all(enough) else region.evidence(method)


def _unless_empty(integral: Evidence, whole: Array) -> Evidence:
    """An integral that never got past the cliff is over nothing."""
    empty = integral.log_evidence < whole - CLIFF / 2
    return replace(
        integral,
        log_evidence=np.where(empty, -np.inf, integral.log_evidence),
        status=np.where(empty, Diagnosis.EMPTY_REGION.status, integral.status),
        diagnosis=np.where(empty, Diagnosis.EMPTY_REGION, integral.diagnosis),
    )
