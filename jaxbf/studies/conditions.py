"""The cells of a study's design. Each is known by its values, and never by its position."""

import hashlib
import itertools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np


@dataclass(frozen=True)
class Condition:
    """One value for each of the generator's keywords. Equal numbers, as 1 and 1.0, are the same."""

    values: Mapping[str, Any] = field(compare=False)
    digest: str
    """Sixteen hexadecimal digits, which name its files and seed its data."""

    @classmethod
    def of(cls, values: Mapping[str, Any]) -> Self:
        plain = {name: _plain(name, value) for name, value in values.items()}
        text = ascii(sorted((name, _canonical(value)) for name, value in plain.items()))
        return cls(plain, hashlib.sha256(text.encode()).hexdigest()[:16])

    @property
    def words(self) -> np.ndarray:
        """The digest as two 32-bit integers."""
        return np.array(divmod(int(self.digest, 16), 2**32), np.uint32)

    def __str__(self) -> str:
        return ", ".join(f"{name}={value}" for name, value in self.values.items())


def _plain(name: str, value: Any) -> Any:
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, list | tuple):
        return tuple(_plain(name, each) for each in value)
    if not isinstance(value, bool | int | float | str | None) or value != value:
        raise TypeError(
            f"Condition {name!r} has the value {value!r}, but values must be numbers other than "
            "NaN, text, None, or tuples of these. For anything else, give it a name and look that "
            "up in generate."
        )
    return value


def _canonical(value: Any) -> Any:
    if isinstance(value, tuple):
        return tuple(map(_canonical, value))
    return int(value) if isinstance(value, float) and value.is_integer() else value


def crossed(conditions: Mapping[str, Iterable] | None) -> list[Condition]:
    """Every combination of the values, the last name varying fastest."""
    conditions = {} if conditions is None else conditions
    if not isinstance(conditions, Mapping) or not all(isinstance(k, str) for k in conditions):
        raise TypeError("conditions must be a dict from names to lists, such as {'n': [50, 100]}.")
    levels = [_levels(name, values) for name, values in conditions.items()]
    combinations = itertools.product(*levels)
    return [Condition.of(dict(zip(conditions, each, strict=True))) for each in combinations]


def _levels(name: str, values: Any) -> list:
    if isinstance(values, str) or not np.iterable(values):
        raise TypeError(f"Condition {name!r} needs a list of values, such as [{values!r}].")
    levels = list(values)
    if not levels or len({Condition.of({name: each}) for each in levels}) < len(levels):
        raise ValueError(
            f"Condition {name!r} needs at least one value, and each only once, but has {levels}."
        )
    return levels


def condition_columns(conditions: Sequence[Condition]) -> dict[str, list]:
    """For each name, the conditions' values in one type: as text, if no number type holds all."""
    columns = {}
    for name in conditions[0].values:
        values = [each.values[name] for each in conditions]
        kinds = {type(each) for each in values if each is not None}
        uniform = kinds in ({bool}, {int}, {float})
        convert = kinds.pop() if uniform else float if kinds == {int, float} else str
        columns[name] = [None if each is None else convert(each) for each in values]
    return columns
