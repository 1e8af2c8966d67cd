"""The modules, names and random generators that a user's functions refer to."""

import dis
import gc
import os
import random
import site
import sys
import sysconfig
from collections import deque
from collections.abc import Iterator
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

MAX_OBJECTS = 20_000
_LIBRARIES = (
    sysconfig.get_path("stdlib"),
    site.getusersitepackages(),
    # On Windows this list includes the whole of an environment, which may be in a project.
    *(each for each in site.getsitepackages() if each.endswith("-packages")),
    str(Path(__file__).parents[1]),
)
_GENERATORS = np.random.Generator, np.random.RandomState, np.random.BitGenerator, random.Random


class References:
    """Follows closures, globals and attributes, but not into the modules of installed packages."""

    def __init__(self, *roots: Any) -> None:
        self.modules: set[ModuleType] = set()
        """The user's own, which may have been edited since another process imported them."""
        self.names: set[str] = set()
        """The globals and attributes that the user's code mentions."""
        # SciPy and pandas draw from NumPy's global generator too.
        self.generators: list[Any] = [np.random.random.__self__]  # type: ignore[attr-defined]
        seen: dict[int, Any] = {}
        queue = deque(roots)
        while queue and len(seen) < MAX_OBJECTS:
            if id(each := queue.popleft()) not in seen and not isinstance(each, str | int | float):
                seen[id(each)] = each
                queue.extend(self._follow(each))

    def _follow(self, value: Any) -> Any:
        if isinstance(value, _GENERATORS):
            self.generators += [value] * (not isinstance(value, random.SystemRandom))
            return ()
        if isinstance(value, FunctionType):
            own = self._globals(value) if self._is_users(value.__module__) else ()
            return [*own, value.__closure__, value.__defaults__, value.__kwdefaults__, vars(value)]
        if isinstance(value, type):
            return [*vars(value).values(), value.__mro__] * self._is_users(value.__module__)
        if value is random:
            return [random.random]
        if isinstance(value, ModuleType):
            named = [each for name, each in vars(value).items() if name in self.names]
            return named * self._is_users(value.__name__)
        return gc.get_referents(value)

    def _globals(self, function: FunctionType) -> Iterator[Any]:
        for code in _nested(function.__code__):
            self.names.update(code.co_names)
            yield from map(function.__globals__.get, code.co_names)
            imports = (each for each in dis.get_instructions(code) if each.opname == "IMPORT_NAME")
            yield from (sys.modules.get(each.argval) for each in imports)

    def _is_users(self, name: Any) -> bool:
        if name == "__main__" or (module := sys.modules.get(str(name))) is None:
            return True
        if (file := getattr(module, "__file__", None)) and not in_library(file):
            self.modules.add(module)
        return module in self.modules


def in_library(file: str) -> bool:
    """Whether a file belongs to Python, an installed package or jaxbf."""
    return file.startswith(tuple(each + os.sep for each in _LIBRARIES))


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)
