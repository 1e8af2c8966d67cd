"""What made a condition's rows. Each part carries its origin in its Parquet metadata."""

import json
from collections.abc import Sequence
from functools import cache
from importlib import metadata
from typing import Any, NamedTuple, Self

import jax

from jaxbf.runtime.settings import arithmetic_settings
from jaxbf.studies.digests import hashed
from jaxbf.studies.tables import Table
from jaxbf.studies.traces import Trace

METADATA_KEY = b"jaxbf.origin"


@cache
def release_of(package: str) -> str:
    """The installed version."""
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return "not installed"


class Origin(NamedTuple):
    """The fields are None for a part of format 1."""

    digest: str | None = None
    """Of the traces and the settings. Rows of one digest are rows of one study."""
    rounded: str | None = None
    """The same, to single precision and whatever JAX's release."""
    opaque: bool | None = None
    """Whether the traces hold callbacks, whose code the digests do not cover."""
    releases: dict[str, str] | None = None
    backend: str | None = None

    @classmethod
    def of(cls, traces: Sequence[Trace], settings: dict[str, Any]) -> Self:
        releases = {name: release_of(name) for name in ("jaxbf", "jax", "numpyro")}
        common = json.dumps([settings, arithmetic_settings()], sort_keys=True, default=str)
        # One jaxpr may stand for other random numbers in another release of JAX.
        digest = hashed(common, releases["jax"], *(each.identity() for each in traces))
        rounded = hashed(common, *(each.identity(rounded=True) for each in traces))
        opaque = any(each.digest.opaque for each in traces)
        return cls(digest, rounded, opaque, releases, jax.default_backend())

    @classmethod
    def read(cls, schema: Any) -> Self:
        stored = json.loads((schema.metadata or {}).get(METADATA_KEY, "{}"))
        return cls(*map(stored.get, cls._fields))

    def attached_to(self, rows: Table) -> Table:
        return rows.replace_schema_metadata({METADATA_KEY: json.dumps(self._asdict())})

    def same_estimator(self, other: "Origin") -> bool:
        """Whether one study would give the same numbers under both, and not just like ones."""
        return (self.releases, self.backend) == (other.releases, other.backend)
