"""The midpoint rule on an even grid over the parameters."""

import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from numpyro.distributions import Distribution

from jaxbf.compiler import Vectorised
from jaxbf.estimators.method import Estimate, Method, most_points, precision_name, whole_number
from jaxbf.estimators.verdicts import judge, weightiest
from jaxbf.inference.proposal import Integrand
from jaxbf.model.bijectors import Bijector
from jaxbf.model.distributions import (
    MIXTURES,
    element_support,
    fits,
    is_custom,
    layers,
    limits,
    unwrap,
)
from jaxbf.model.families import exact_densities, log_density
from jaxbf.model.model import Arrays
from jaxbf.model.names import unknown_name
from jaxbf.model.tails import log_between
from jaxbf.model.target import Target
from jaxbf.model.validity import nan_if_any_invalid
from jaxbf.numerics.accumulator import Summary
from jaxbf.numerics.arrays import Array, is_traced, namespace
from jaxbf.numerics.points import Lattice
from jaxbf.results.status import Diagnosis, first_diagnosis
from jaxbf.runtime.averaging import Average
from jaxbf.runtime.job import Job
from jaxbf.runtime.problems import TracedProblem
from jaxbf.runtime.resampling import resample
from jaxbf.runtime.runner import Runner

MAX_ERROR = 0.3
MAX_CUT_MASS = 0.01
MIN_CELLS_ACROSS = 2.5


class Axes(NamedTuple):
    """For each axis: the user's bounds, whether they cut the prior, and its integers if any."""

    bounds: np.ndarray
    cut: np.ndarray
    integers: np.ndarray


@dataclass(frozen=True)
class Grid(Method):
    """The midpoint rule, with even cells along each parameter. It suits up to four of them.

    Its error is the larger change on going to either of two coarser grids, so it is conservative.
    A prior that may have a spike or a pole gives each cell its exact mass.

    Args:
        cells: Cells along each axis. An integer parameter has one cell per value.
        bounds: `{name: (low, high)}`, needed for a parameter whose prior is unbounded. The prior
            is not renormalised, and posterior mass at a cut edge is flagged.
        dtype: "float32" is faster; the error then includes its rounding.
    """

    cells: int = 150
    bounds: Mapping[str, tuple[Any, Any]] | None = None
    dtype: Any = "float64"

    def __post_init__(self) -> None:
        if not isinstance(self.bounds, Mapping | None):
            raise TypeError(f"bounds must be a dict such as {{'a': (0, 1)}}, not {self.bounds!r}.")
        for name, pair in (self.bounds or {}).items():
            ordered = isinstance(pair, tuple | list | np.ndarray) and len(pair) == 2
            if not (
                ordered and all(np.isfinite(end).all() for end in pair) and np.less(*pair).all()
            ):
                raise ValueError(
                    f"The bounds of {name!r} must be finite, with low < high, not {pair}."
                )
        cells = whole_number("cells", self.cells, 1)
        vars(self).update(cells=cells, dtype=precision_name(self.dtype))

    def __hash__(self) -> int:
        return hash((self.cells, self.dtype))

    def check(self, *jobs: Job) -> None:
        known = [name for job in jobs for name in job.target.model.declared]
        if unknown := [name for name in self.bounds or () if name not in known]:
            raise unknown_name("parameter (named by bounds)", unknown[0], dict.fromkeys(known))
        for job in jobs:
            counts = self._cells(self._axes(job.target), self.cells)
            if (total := math.prod(map(int, counts))) > most_points():
                raise ValueError(
                    f"A grid of {self.cells} cells on each of {len(counts)} axes has about "
                    f"10^{math.log10(total):.0f} cells, and the limit is {most_points():.0e}. Use "
                    "Auto(), whose cost grows slowly with the number of parameters, or fewer cells."
                )

    def _axes(self, target: Target) -> Axes:
        rows = [np.zeros((0, 5))]
        for name in target.free:
            shape, support = target.values[name].shape, target.supports[name]
            if support is None:
                raise ValueError(
                    f"Grid cannot lay even cells over {name!r}, whose elements constrain each "
                    "other. Use Auto() or MonteCarlo()."
                )
            if any(target.integers[target.coordinates[name]]) and not support[2]:
                raise ValueError(
                    f"Grid cannot lay cells over {name!r}, which is a transformed integer. Make "
                    "the integer the parameter and transform it in the likelihood, or use Auto()."
                )
            rows.append(_rows(name, shape, *support, (self.bounds or {}).get(name)))
        table = np.concatenate(rows)
        return Axes(table[:, :2], table[:, 2:4] > 0, table[:, 4].astype(int))

    @staticmethod
    def _cells(axes: Axes, cells: int) -> np.ndarray:
        return np.where(axes.integers > 0, axes.integers, min(cells, 2**62))

    def _average(self, job: Job, axes: Axes, cells: np.ndarray, first: np.ndarray) -> Average:
        # An axis with one cell away from its middle takes only the finest cell at an edge.
        widths = 2 * np.minimum(first, 1 - first)
        arguments = axes.bounds, cells, first, 1 / cells, widths
        each = tuple(np.broadcast_to(array, (job.size, *array.shape)) for array in arguments)
        return Average(Runner.of(job), _integrand, each, self.dtype)

    def estimate(self, job: Job, draws: int = 0) -> Estimate:
        axes = self._axes(job.target)
        fine = self._cells(axes, self.cells)
        coarse = [self._cells(axes, cells) for cells in _coarser(self.cells, len(fine))]
        spent = 0

        def mean(cells: np.ndarray, first: np.ndarray) -> Summary:
            nonlocal spent
            spent += int(cells.prod())
            return self._average(job, axes, cells, first).summary(int(cells.prod()))

        summary = mean(fine, 0.5 / fine)
        xp = namespace(summary)
        with np.errstate(all="ignore"):
            changes = [
                abs(mean(cells, 0.5 / cells).log_mean - summary.log_mean) for cells in coarse
            ]
            # The density at an edge, times the axis' length, bounds what even a slow tail loses.
            cut_mass = xp.zeros(job.size)
            for axis, side in np.argwhere(axes.cut):
                on_edge = np.arange(len(fine)) == axis
                cells = np.where(on_edge, 1, coarse[0])
                edge = mean(cells, np.where(on_edge, abs(side - 0.5 / fine), 0.5 / cells))
                cut_mass = cut_mass + xp.exp(edge.log_mean - summary.log_mean)
            change = xp.maximum(*changes)
        average = self._average(job, axes, fine, 0.5 / fine)
        verdict = judge(average, summary)
        fewest = MIN_CELLS_ACROSS ** np.sum(axes.integers == 0)
        too_coarse = (summary.effective_sample_size < fewest * (1 - 1e-9)) | ~(change < MAX_ERROR)
        diagnosis = first_diagnosis(
            *verdict.checks,
            (cut_mass > MAX_CUT_MASS, Diagnosis.CUT_MASS),
            (too_coarse, Diagnosis.COARSE_GRID),
        )
        error = change + cut_mass + verdict.rounding
        diagnostics = verdict.diagnostics | {"cut_mass": cut_mass}
        x = resample(average, int(fine.prod()), summary.log_mean, draws)
        count, typical = xp.full(job.size, spent), weightiest(average, summary)
        return Estimate(summary.log_mean, error, diagnosis, count, diagnostics, x, typical)


def _coarser(cells: int, dimension: int) -> tuple[int, int]:
    """Two smaller counts with no common factor, so that a jump does not align with both."""
    affordable = max(10_000, cells**dimension / 20) ** (1 / dimension)
    first = max(1, round(min(cells * 2 / 3, affordable)))
    second = max(1, round(first * 0.8))
    while math.gcd(second, first * cells) > 1:
        second -= 1
    return first, second


def _rows(name: str, shape: tuple, low: Any, high: Any, discrete: bool, bounds: Any) -> np.ndarray:
    """A parameter's rows of `Axes`. A limit is NaN where it depends on data or parameters."""
    if bounds is None and (np.isinf(low).any() or np.isinf(high).any()):
        raise ValueError(
            f"The prior of {name!r} is unbounded, so a grid needs its limits: "
            f"Grid(bounds={{{name!r}: (low, high)}}). Auto() needs none."
        )
    first, last = (-np.inf, np.inf) if bounds is None else bounds
    if not (fits(np.shape(first), shape) and fits(np.shape(last), shape)):
        raise ValueError(f"The bounds of {name!r} do not fit its shape, {shape}.")
    if np.any(np.greater(first, high) | np.less(last, low)):
        raise ValueError(f"The bounds of {name!r}, {bounds}, lie outside its prior's support.")
    cut = [
        np.isfinite(first) & ~np.less_equal(first, low),
        np.isfinite(last) & ~np.greater_equal(last, high),
    ]
    integers = 0
    if discrete:
        first, last = np.fmax(np.ceil(first), low), np.fmin(np.floor(last), high)
        integers = last - first + 1
        if not np.isfinite(integers).all():
            raise ValueError(f"The integer parameter {name!r} needs Grid(bounds=...) or Auto().")
    columns = first, last, *cut, integers
    return np.column_stack([np.broadcast_to(column, shape).ravel() for column in columns])


def _is_rough(layer: Distribution) -> bool:
    """Whether a density may have a spike or a pole, whose mass the midpoints would miss."""
    if not isinstance(layer, dist.Beta | dist.Gamma | dist.Weibull):
        return isinstance(layer, MIXTURES)
    powers = [value for key, value in vars(layer).items() if key.startswith("concentration")]
    return is_traced(powers) or any(np.any(np.less(each, 1)) for each in powers)


def _cell_density(prior: Distribution, middle: Array, width: Array) -> Array:
    """The log prior density at a cell's middle, or its mean over the cell if it is rough."""
    inner, _ = unwrap(prior)
    base = unwrap(inner.base_dist)[0] if hasattr(inner, "base_dist") else inner
    if _is_rough(base) and not inner.event_shape and not any(map(is_custom, layers(inner))):
        with suppress(NotImplementedError), exact_densities():
            log_mass = log_between(inner, middle - width / 2, middle + width / 2)
            return jnp.where(width > 0, log_mass - jnp.log(width), -np.inf)
    return log_density(prior, middle)


def _integrand(
    problem: TracedProblem,
    _seed: Array,
    lanes: int,
    bounds: Array,
    cells: Array,
    first: Array,
    spacing: Array,
    widths: Array,
) -> Integrand:
    target, data = problem.target, problem.data

    def place(u: Array) -> tuple[Arrays, Array]:
        log_priors = []

        def choose(name: str, prior: Distribution, bijector: Bijector) -> Array:
            if name not in target.free:
                value, log_prior = bijector.constrain(jnp.zeros(bijector.shape))
                log_priors.append(log_prior)
                return value
            part = target.coordinates[name]
            own = (each[part].reshape(prior.shape()) for each in (u, widths, *bounds.T))
            fraction, width, low, high = own
            if element_support(prior).is_discrete:
                length = high - low + 1
                value = (low + jnp.floor(fraction * length)).astype(int)
                log_prior = log_density(prior, value)
            else:
                least, most = limits(prior)
                low = low if least is None else jnp.maximum(low, least)
                length = jnp.maximum((high if most is None else jnp.minimum(high, most)) - low, 0)
                value = low + fraction * length
                log_prior = _cell_density(prior, value, width * length)
            log_cell = jnp.sum(log_prior) + jnp.sum(jnp.log(length))
            log_priors.append(log_cell + nan_if_any_invalid(prior))
            return value

        return target.walk(data, choose), sum(log_priors)

    def log_weight(u: Array) -> Array:
        parameters, log_prior = place(u)
        weighted = log_prior + target.log_likelihood(parameters, data)
        return jnp.where(log_prior == -np.inf, log_prior, weighted)

    return Integrand(
        Lattice(cells, first, spacing, lanes),
        Vectorised(log_weight, target.origin),
        jax.vmap(lambda u: target.unconstrain(place(u)[0], data), 1, 1),
    )
