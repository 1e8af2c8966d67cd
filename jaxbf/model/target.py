"""A model as the estimators see it: densities on a flat vector of real coordinates."""

import copy
import math
from collections import Counter
from collections.abc import Callable, Hashable
from contextlib import nullcontext
from functools import cached_property
from itertools import compress
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from numpyro.distributions import Distribution

from jaxbf.compiler import Vectorised
from jaxbf.compiler.lookups import Lookup, lookups
from jaxbf.internals import pruned, solver_errors_as_nan
from jaxbf.model import bijectors
from jaxbf.model.bijectors import Bijector, Centring
from jaxbf.model.data import Data
from jaxbf.model.distributions import check_fixed_value, check_prior, is_improper, known_box
from jaxbf.model.gradients import Gradients
from jaxbf.model.likelihood import observations, total_log_likelihood
from jaxbf.model.model import Arrays, Kept, Model, check_model
from jaxbf.model.names import Named, Reads
from jaxbf.model.signature import signature
from jaxbf.model.variates import Uniforms
from jaxbf.model.walking import explaining_trace_errors, fixed_value, prior_of, walk
from jaxbf.numerics.arrays import Array, is_traced

MAX_SHAPES = 32


class Cost(NamedTuple):
    """What one draw takes."""

    work: int
    """Roughly, the arithmetic operations."""
    width: int
    """The most elements in one intermediate array."""
    calls_lapack: bool
    is_rugged: bool
    """Whether it has a term that could give a mode a narrow basin."""


class Target:
    """A model for data of one layout. Every method is for one draw and one data set."""

    def __init__(self, model: Model, data: Data) -> None:
        self.model, self._compiles = model, True
        self._used: set[str] = set()
        self.host_work: Counter = Counter()
        """What each phase has cost on the host, which decides when it is compiled."""
        self._programs: dict[Hashable, Any] = {}
        self.coordinates: dict[str, slice] = {}
        self.values: dict[str, jax.ShapeDtypeStruct] = {}
        self.supports: dict[str, tuple[Array, Array, bool] | None] = {}
        self.improper: list[str] = []
        self.collapsed: set[str] = set()
        self.children: set[str] = set()
        """What follows the centring: location-scale parameters with parents, and circular ones."""
        self.circular: set[str] = set()
        self.integers: list[bool] = []
        """For each coordinate, whether it stands for an integer."""
        self.dimension, self.observed = 0, model.observed
        layouts = {name: data.layout(name) for name in data}
        self._unread = {name: ValueError(f"Cannot read {name!r} here.") for name in data}
        usable = {k: v for k, v in layouts.items() if not isinstance(v, Exception)}

        reads = Reads()

        def inspect(arrays: list[Array], zero: Array) -> Any:
            given = dict(zip(usable, arrays, strict=True))
            return self._inspect(Named("data entry", layouts | given, reads), zero)

        with explaining_trace_errors(), solver_errors_as_nan():
            traced = jax.make_jaxpr(inspect)(list(usable.values()), 0.0)
        names = [name for name in reads.names if name in usable]
        if reads.flattened:
            _, used = pruned(traced, [True] * len(traced.out_avals))
            names += compress(usable, used)
        self.layout = {name: usable[name] for name in names}
        self._signature = signature(self)
        if self._is_outdated():
            raise ValueError(
                "The model computes something different each time that it runs, as it does if it "
                "uses np.random or changes a variable. Draw any random numbers once, outside the "
                "model, or make them parameters with a prior."
            )

    def _inspect(self, data: Named, zero: Array) -> Any:
        """Check the model, and note its layout. Returns all that it computes."""
        parameters: dict[str, Array] = {}
        densities = []
        for name in self.model.declared:
            earlier = Named("earlier parameter", parameters, reads := Reads())
            # What follows from fixed values alone stays concrete, so that a zero scale shows.
            with jax.ensure_compile_time_eval() if self.model.fixed else nullcontext():
                prior = prior_of(self.model, name, earlier, data)
                if name in self.model.fixed:
                    check_fixed_value(name, prior, self.model.fixed[name])
                    parameters[name] = fixed_value(self.model, name, prior)
                    continue
            bijector = self._add(name, prior, bool(reads.among(self.coordinates)))
            parameters[name], log_prior = bijector.constrain(jnp.zeros(bijector.shape) + zero)
            densities.append(log_prior)
            self.values[name] = jax.ShapeDtypeStruct(bijector.value_shape, parameters[name].dtype)
        if self.model.likelihood is not None:
            self.observed = tuple(observations(self.model, parameters, data))
        for name in self.observed or ():
            data[name]
        return parameters, densities, total_log_likelihood(self.model, parameters, data)

    def _add(self, name: str, prior: Distribution, dependent: bool) -> Bijector:
        check_prior(name, prior)
        try:
            bijector = bijectors.bijector_of(prior)
            size = math.prod(bijector.shape)
        except NotImplementedError as error:
            raise ValueError(
                f"The prior of {name!r} has support {prior.support}, which jaxbf cannot "
                "integrate over. Build the parameter from real, bounded, integer, simplex or "
                "matrix parameters."
            ) from error
        inner = bijectors.innermost(bijector)
        if (
            isinstance(bijector, bijectors.LocationScale)
            and not is_traced(bijector.scale)
            and not np.asarray(bijector.scale).any()
        ):
            self.collapsed.add(name)
            bijector, size = self._bijector(name, prior), 0
        elif bijectors.follows_centring(bijector, dependent):
            self.children.add(name)
        if isinstance(inner, bijectors.Circular):
            self.circular.add(name)
        self.supports[name] = known_box(prior)
        self.improper += [name] * is_improper(prior)
        self.integers += [isinstance(inner, bijectors.Integer)] * size
        self.coordinates[name] = slice(self.dimension, self.dimension + size)
        self.dimension += size
        return bijector

    @staticmethod
    def of(model: Model, data: Data) -> "Target":
        """The target for the model as it is now, kept so that its programs compile once."""
        check_model(model)
        known: list[Target] = model.remember(("targets", tuple(data)), list)
        found = next((each for each in known if each._suits(data)), None)
        if known and (found or known[0])._is_outdated():
            model.forget()
            return Target.of(model, data)
        if found is None:
            known.insert(0, found := Target(model, data))
            del known[MAX_SHAPES:]
        return found

    def _suits(self, data: Data) -> bool:
        return all(data.layout(name) == layout for name, layout in self.layout.items())

    def _is_outdated(self) -> bool:
        """Whether something that the model reads, such as a global variable, has changed."""
        try:
            return signature(self) != self._signature
        except Exception:
            # It may now read another entry. A fault of its own comes up again in a new target.
            return True

    @cached_property
    def as_written(self) -> "Target":
        """The same target, with a likelihood that the compiler does not rearrange."""
        plain = copy.copy(self)
        plain._programs, plain._compiles = {}, False
        for measured in ("cost", "gradients"):
            vars(plain).pop(measured, None)
        return plain

    def first_use(self, name: str) -> bool:
        """True the first time that it is asked about this name."""
        first = name not in self._used
        self._used.add(name)
        return first

    def program(self, key: Hashable, make: Callable[[], Kept]) -> Kept:
        """A program for this target, made once."""
        return self._programs.get(key) or self._programs.setdefault(key, make())

    def require_proper(self) -> None:
        """Refuse priors with no normalising constant."""
        if self.improper:
            raise ValueError(
                f"The prior of {self.improper[0]!r} is improper, so the marginal likelihood is "
                "defined only up to an arbitrary constant. Give it a proper prior, such as a "
                "Normal with a width that you can defend."
            )

    @property
    def free(self) -> tuple[str, ...]:
        """The parameters that have coordinates."""
        return tuple(name for name, at in self.coordinates.items() if at.stop > at.start)

    @property
    def data_size(self) -> int:
        """The numbers in one data set."""
        return sum(each.size for each in self.layout.values())

    def entries(self, data: Arrays) -> Arrays:
        """The data as the model's functions first saw them, names that they never read included."""
        return Named("data entry", self._unread | dict(data))

    def _bijector(self, name: str, prior: Distribution) -> Bijector:
        bijector = bijectors.bijector_of(prior)
        return (
            bijectors.Point(bijector.prior, bijector.value_shape)
            if name in self.collapsed
            else bijector
        )

    def walk(self, data: Arrays, choose: Callable[[str, Distribution, Bijector], Array]) -> Arrays:
        """All the parameters in order, each chosen from its prior and its bijector."""
        with solver_errors_as_nan():
            return walk(
                self.model,
                self.entries(data),
                lambda name, prior: choose(name, prior, self._bijector(name, prior)),
            )

    def _part(self, name: str, bijector: Bijector, flat: Any) -> Any:
        """A parameter's share of a vector or a centring."""
        return jax.tree.map(lambda v: v[self.coordinates[name]].reshape(bijector.shape), flat)

    def _centring(
        self, name: str, bijector: Bijector, centring: Centring | None
    ) -> Centring | None:
        return self._part(name, bijector, centring) if name in self.children else None

    def constrain(
        self, x: Array, data: Arrays, centring: Centring | None = None
    ) -> tuple[Arrays, Array]:
        """The parameters at these coordinates, and the log prior density of the coordinates."""
        log_priors = []

        def choose(name: str, _: Distribution, bijector: Bijector) -> Array:
            value, log_prior = bijector.constrain(
                self._part(name, bijector, x), self._centring(name, bijector, centring)
            )
            log_priors.append(log_prior)
            return value

        return self.walk(data, choose), sum(log_priors, jnp.zeros(()))

    def unconstrain(
        self, parameters: Arrays, data: Arrays, centring: Centring | None = None
    ) -> Array:
        """The coordinates of these parameters."""
        parts = []

        def choose(name: str, _: Distribution, bijector: Bijector) -> Array:
            parts.append(
                bijector.unconstrain(parameters[name], self._centring(name, bijector, centring))
            )
            return parameters[name]

        self.walk(data, choose)
        return _join(parts)

    def draw(self, u: Array, data: Arrays) -> tuple[Array, Arrays, Array]:
        """The prior draw at a point of the unit cube: coordinates, parameters and log weight."""
        return self._draw(Uniforms(lambda start, stop: u[start:stop]), data)

    def _draw(self, uniforms: Uniforms, data: Arrays) -> tuple[Array, Arrays, Array]:
        parts = []

        def choose(name: str, _: Distribution, bijector: Bijector) -> Array:
            x, value = bijector.draw(uniforms)
            parts.append(x)
            return value

        parameters = self.walk(data, choose)
        return _join(parts), parameters, jnp.asarray(uniforms.log_weight, float)

    def map_children(
        self, function: Callable[..., Any], x: Array, data: Arrays, centring: Centring, *more: Any
    ) -> Any:
        """`function(bijector, x, centring, *more)` on each child's share; others keep `more[0]`."""
        parts = []

        def choose(name: str, _: Distribution, bijector: Bijector) -> Array:
            own = self._part(name, bijector, (x, centring, *more))
            parts.append(
                function(bijectors.innermost(bijector), *own) if name in self.children else own[2]
            )
            return bijector.constrain(own[0], self._centring(name, bijector, centring))[0]

        self.walk(data, choose)
        return jax.tree.map(lambda *each: _join(each), *parts)

    def recentre(self, x: Array, curvature: Array, data: Arrays, centring: Centring) -> Centring:
        """A better centring, from the posterior's curvature in each coordinate at its mode."""

        def improve(
            bijector: Any, x: Array, centring: Centring, _: Centring, curvature: Array
        ) -> Centring:
            return bijector.recentre(x, curvature, centring)

        return self.map_children(improve, x, data, centring, centring, curvature)

    def convert(self, x: Array, data: Arrays, old: Any, new: Centring) -> Array:
        """The same point, in another centring's coordinates."""

        def move(bijector: Any, x: Array, old: Centring, _: Array, new: Centring) -> Array:
            return bijector.coordinates(bijector.standardised(x, old)[0], new)

        return self.map_children(move, x, data, old, x, new) if self.children else x

    def uncentred(self, *batch: int) -> Centring:
        """The centring that leaves every hierarchy non-centred."""
        zeros = np.zeros((*batch, self.dimension))
        return Centring(zeros, zeros)

    def log_likelihood(self, parameters: Arrays, data: Arrays) -> Array:
        def total() -> Array:
            with solver_errors_as_nan():
                return total_log_likelihood(self.model, parameters, self.entries(data))

        return total() if self._compiles else jax.checkpoint(total, prevent_cse=False)()

    def log_densities(
        self, x: Array, data: Arrays, centring: Centring | None
    ) -> tuple[Array, Array]:
        """The log prior density of the coordinates, and the log likelihood there."""
        parameters, log_prior = self.constrain(x, data, centring)
        return log_prior, self.log_likelihood(parameters, data)

    def vectorised(self, data: Arrays, centring: Centring | None) -> Vectorised:
        """`log_densities`, for coordinates of shape (dimension, draws)."""
        return Vectorised(lambda x: self.log_densities(x, data, centring), self.origin)

    @property
    def origin(self) -> jax.ShapeDtypeStruct:
        """The shape and type of the coordinates."""
        return jax.ShapeDtypeStruct((self.dimension,), jnp.result_type(float))

    @property
    def unit_point(self) -> jax.ShapeDtypeStruct:
        """The shape and type of the uniform numbers behind a prior draw."""
        return jax.ShapeDtypeStruct((self.uniforms,), self.origin.dtype)

    def measure(self, function: Callable[[Arrays], Any]) -> Any:
        """What a function finds out about the model from abstract data, without computing."""
        found = []
        jax.eval_shape(lambda data: found.append(function(data)), self.layout)
        return found[0]

    @cached_property
    def uniforms(self) -> int:
        """How many uniform numbers a prior draw takes."""
        counter = Uniforms(lambda start, stop: jnp.full(stop - start, 0.5))
        self.measure(lambda data: self._draw(counter, data))
        return counter.used

    @cached_property
    def cost(self) -> Cost:
        def find(data: Arrays) -> Cost:
            densities = self.vectorised(data, None)
            lapack = densities.uses("lapack")
            return Cost(densities.work, densities.width, lapack, densities.is_rugged)

        return self.measure(find)

    def lookups(self, data: Arrays) -> list[Lookup]:
        """The indices that the model looks up, wherever they follow from the data."""
        return lookups(lambda x, data: self.log_densities(x, data, None), self.origin, data)

    @cached_property
    def looks_up(self) -> bool:
        return bool(self.measure(self.lookups))

    def is_concave(self, data: Arrays) -> Array:
        """Whether the log posterior is provably concave, so that it has one mode."""
        return self.vectorised(data, None).is_concave()

    @cached_property
    def may_be_concave(self) -> bool:
        return self.measure(self.is_concave) is not False

    @cached_property
    def gradients(self) -> Gradients:
        return Gradients.of(self)


def _join(parts: Any) -> Array:
    return jnp.concatenate([jnp.zeros(0), *(part.ravel() for part in parts)][bool(parts) :])
