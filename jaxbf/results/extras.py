"""Optional dependencies, imported on use."""

import importlib
from types import ModuleType


def require(module: str, extra: str) -> ModuleType:
    """Import a module, or say which extra installs it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ImportError(
            f"This needs {module.partition('.')[0]}, which comes with jaxbf's '{extra}' extra. "
            f'In a clone of jaxbf, run: pip install ".[{extra}]"'
        ) from error
