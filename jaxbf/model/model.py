"""A prior and a likelihood."""

import copy
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import Any, Self, TypeAlias, TypeVar

import numpy as np
from numpyro.distributions import Distribution

from jaxbf.model.data import as_array
from jaxbf.model.distributions import check_fixed_value
from jaxbf.model.names import unknown_name
from jaxbf.numerics.arrays import Array, is_traced

Arrays: TypeAlias = Mapping[str, Array]
Prior: TypeAlias = Distribution | Callable[[Arrays, Arrays], Distribution]
Kept = TypeVar("Kept")

MAX_REMEMBERED = 64


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    """A Bayesian model. Every callable takes `(p, d)`: the parameters and the data, as dicts.

    The callables are traced and compiled once for each shape of the data, so they must be
    written with `jax.numpy`. If anything else that they read changes, the next call sees it.

    Args:
        prior: For each parameter in order, a NumPyro distribution, or a callable that returns one
            from the earlier parameters and the data.
        likelihood: Returns a dict from data entries to their distributions.
        log_likelihood: Instead of `likelihood`: returns a scalar, or one term per observation.
        observed: With `log_likelihood`, the names of the data entries that it explains.
        name: What results call the model.
    """

    prior: Mapping[str, Prior]
    likelihood: Callable[[Arrays, Arrays], Mapping[str, Distribution]] | None = None
    log_likelihood: Callable[[Arrays, Arrays], Array] | None = None
    observed: Sequence[str] | None = None
    name: str | None = None
    fixed: Mapping[str, Array] = field(init=False)
    """The values given to `fix`."""
    declared: Mapping[str, Prior] = field(init=False)
    """The priors before `fix`, which still give the fixed parameters their shapes."""
    _memory: dict[Hashable, Any] = field(init=False)

    def __post_init__(self) -> None:
        self._check_prior()
        self._check_likelihood()
        if not isinstance(self.name, str | None):
            raise TypeError(f"A model's name must be a string, not {self.name!r}.")
        observed = [self.observed] if isinstance(self.observed, str) else self.observed
        prior = MappingProxyType(dict(self.prior))
        vars(self).update(prior=prior, declared=prior, fixed=MappingProxyType({}), _memory={})
        vars(self).update(observed=observed if observed is None else tuple(observed))

    def _check_prior(self) -> None:
        if not isinstance(self.prior, Mapping):
            raise TypeError(
                f"prior must be a dict from names to distributions, not {self.prior!r}."
            )
        for name, prior in self.prior.items():
            if not isinstance(name, str) or not callable(prior) or isinstance(prior, type):
                raise TypeError(
                    f"The prior of {name!r} is {prior!r}. Give a name and a NumPyro distribution, "
                    "such as {'a': dist.Normal(0, 1)}, or a function (p, d) that returns one. To "
                    "hold a parameter at one value, use model.fix."
                )

    def _check_likelihood(self) -> None:
        given = [each for each in (self.likelihood, self.log_likelihood) if each is not None]
        if len(given) != 1 or not callable(given[0]) or isinstance(given[0], Distribution):
            raise TypeError(
                "Give a model exactly one of likelihood and log_likelihood, as a function (p, d)."
            )
        if self.likelihood is not None and self.observed is not None:
            raise TypeError(
                "observed goes with log_likelihood. A likelihood names its data entries itself."
            )

    def fix(self, **values: Array) -> Self:
        """The nested model in which these parameters have these values and no prior."""
        arrays = {}
        for name, value in values.items():
            if name not in self.prior:
                raise unknown_name("free parameter", name, self.prior)
            array = as_array(value, f"The value for {name!r}")
            arrays[name] = array if is_traced(array) else np.array(array)
            if isinstance(self.prior[name], Distribution):
                check_fixed_value(name, self.prior[name], arrays[name])
        if is_traced(arrays):
            return self._nested(arrays)
        key = tuple((name, a.shape, a.dtype, a.tobytes()) for name, a in arrays.items())
        return self.remember(("fix", key), lambda: self._nested(arrays))

    def _nested(self, values: Arrays) -> Self:
        label = ", ".join(f"{name}={_short(value)}" for name, value in values.items())
        nested = copy.copy(self)
        vars(nested).update(
            prior=MappingProxyType({k: v for k, v in self.prior.items() if k not in values}),
            fixed=MappingProxyType({**self.fixed, **values}),
            name=f"{self.name or 'model'}[{label}]" if values else self.name,
        )
        return nested

    @property
    def _owner(self) -> Any:
        """The object whose method is the likelihood, as in a converted model; or None."""
        return getattr(self.likelihood or self.log_likelihood, "__self__", None)

    def remember(self, key: Hashable, make: Callable[[], Kept]) -> Kept:
        """Keep what is costly to rebuild, such as compiled code, for as long as the model lives."""
        kept = self._memory.pop(key, None)
        kept = self._memory.setdefault(key, make() if kept is None else kept)
        for oldest in list(self._memory)[:-MAX_REMEMBERED]:
            self._memory.pop(oldest, None)
        return kept

    def forget(self) -> None:
        """Drop all that was remembered, as when the model's functions no longer do the same."""
        self._memory.clear()

    def __getstate__(self) -> dict[str, Any]:
        state = vars(self) | {"_memory": None}
        return {k: dict(v) if isinstance(v, MappingProxyType) else v for k, v in state.items()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        frozen = {k: MappingProxyType(v) if isinstance(v, dict) else v for k, v in state.items()}
        vars(self).update(frozen, _memory={})

    def __repr__(self) -> str:
        return f"Model({self.name or 'unnamed'}: {', '.join(self.prior) or 'no parameters'})"


def _short(value: Array) -> str:
    if is_traced(value) or value.size > 6:
        return "..."
    numbers = [f"{each:.12g}" for each in value.ravel()]
    return f"[{', '.join(numbers)}]" if value.ndim else numbers[0]


def check_model(model: Any) -> None:
    """Refuse anything but a `Model`."""
    if not isinstance(model, Model):
        raise TypeError(f"Expected a jaxbf.Model, but got {type(model).__name__}.")
