"""The dicts that a model's functions receive, and errors for names that are not in them."""

import difflib
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from jaxbf.numerics.arrays import Array


def unknown_name(kind: str, name: Any, known: Iterable[Any]) -> ValueError:
    """An error that lists the known names, and suggests the closest."""
    names = [str(each) for each in known]
    close = difflib.get_close_matches(str(name), names, n=1)
    hint = f"Did you mean {close[0]!r}?" if close else "Check the spelling, or add it."
    return ValueError(f"There is no {kind} {name!r} among {names[:30]}. {hint}")


class Named(Mapping[str, Array]):
    """A read-only dict that notes what is read. Reading an entry that is an error raises it."""

    def __init__(self, kind: str, values: Mapping[str, Any]) -> None:
        self._kind, self._values = kind, values
        self.read: dict[str, None] = {}

    def __getitem__(self, name: str) -> Array:
        if name not in self._values:
            raise unknown_name(self._kind, name, self._values)
        if isinstance(value := self._values[name], Exception):
            raise value
        self.read[name] = None
        return value

    def __contains__(self, name: object) -> bool:
        return name in self._values

    def get(self, name: str, default: Any = None) -> Any:
        return self[name] if name in self._values else default

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)
