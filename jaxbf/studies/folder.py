"""A study on disk: a manifest, and Parquet parts that appear whole or not at all.

Readers of Parquet folders skip names that start with "_" or ".", so all but the parts have one.
"""

import json
import os
import re
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from importlib import metadata
from pathlib import Path
from typing import IO, Any, NamedTuple

from jaxbf.results.extras import require
from jaxbf.results.result import user_stack_level
from jaxbf.studies.conditions import Condition
from jaxbf.studies.parts import Part
from jaxbf.studies.tables import Labels, Table, arrow, joined

FORMAT_VERSION = 1
MANIFEST, LOCK, UNFINISHED = "_study.json", "_study.lock", ".unfinished"
_PART_NAME = re.compile(r"part-([0-9a-f]{16})-(\d{10})-(\d{10})\.parquet")


class Manifest(NamedTuple):
    """What a folder says of its study."""

    models: list[str]
    settings: dict[str, Any]
    conditions: list[Condition]
    release: str | None
    """The version of jaxbf that began it; None if that did not say."""


def this_release() -> str:
    """The installed version of jaxbf."""
    try:
        return metadata.version("jaxbf")
    except metadata.PackageNotFoundError:
        return "not installed"


class Folder:
    """Anyone may read it at any time. Only the holder of its lock writes."""

    def __init__(self, path: str | os.PathLike) -> None:
        self.path = Path(path).expanduser().absolute()
        if self.path.is_file():
            raise NotADirectoryError(f"{self.path} is a file, but a study is kept in a folder.")
        self._parquet = require("pyarrow.parquet", "study")

    def _file(self, part: Part) -> Path:
        return self.path / f"part-{part.digest}-{part.start:010}-{part.stop:010}.parquet"

    def _names(self) -> list[str]:
        return sorted(os.listdir(self.path)) if self.path.exists() else []

    def manifest(self) -> Manifest | None:
        """None for a folder that is free to use; an error for one that holds something else."""
        names = self._names()
        if MANIFEST not in names:
            if visible := [name for name in names if not name.startswith(".") and name != LOCK]:
                raise ValueError(
                    f"{self.path} holds files, such as {visible[0]!r}, but no {MANIFEST}, so it "
                    "is not a study's folder. Choose an empty or a new one."
                )
            return None
        try:
            stored = json.loads((self.path / MANIFEST).read_bytes())
            if (version := stored["format_version"]) == FORMAT_VERSION:
                conditions = [Condition.of(values) for values in stored["conditions"]]
                release = stored.get("release")
                return Manifest(stored["models"], stored["settings"], conditions, release)
        except (ValueError, KeyError, TypeError) as error:
            raise ValueError(
                f"{self.path / MANIFEST} is damaged. Restore it from a copy, or choose a new "
                "folder; pandas.read_parquet still reads the rows."
            ) from error
        raise ValueError(
            f"{self.path} has format version {version}, and this jaxbf knows only version "
            f"{FORMAT_VERSION}. Upgrade jaxbf."
        )

    def parts(self) -> list[Part]:
        matches = filter(None, map(_PART_NAME.fullmatch, self._names()))
        return [Part(match[1], int(match[2]), int(match[3])) for match in matches]

    def read(self, part: Part, columns: Sequence[str] | None = None) -> Table:
        try:
            with self._parquet.ParquetFile(self._file(part), page_checksum_verification=True) as f:
                return f.read(columns)
        except (arrow().ArrowInvalid, OSError) as error:
            raise OSError(
                f"Cannot read {self._file(part)}: {error}. If it is damaged, delete it, and the "
                "call that made the study computes its rows again."
            ) from error

    def schema(self, part: Part) -> Any:
        """A part's columns, or None if it is not a whole Parquet file, as after a broken copy."""
        try:
            return self._parquet.read_schema(self._file(part))
        except arrow().ArrowInvalid:
            return None

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Wait for any other run to end. The system frees the lock of a run that is killed."""
        import fcntl

        self.path.mkdir(parents=True, exist_ok=True)
        with open(self.path / LOCK, "ab") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                message = f"Another run is writing to {self.path}; waiting for it to end."
                warnings.warn(message, stacklevel=user_stack_level())
                fcntl.flock(lock, fcntl.LOCK_EX)
            yield

    def describe(self, manifest: Manifest) -> None:
        conditions = [dict(each.values) for each in manifest.conditions]
        stored = {"format_version": FORMAT_VERSION, **manifest._asdict(), "conditions": conditions}
        text = json.dumps(stored, indent=1).encode()
        self._replace(self.path / MANIFEST, lambda file: file.write(text))

    def write(self, part: Part, rows: Table) -> None:
        rows = rows.replace_schema_metadata({"jaxbf.format_version": str(FORMAT_VERSION)})
        # Looking for repeats among computed reals would take most of the time, and find none.
        repeating = [each.name for each in rows.schema if not arrow().types.is_floating(each.type)]
        options = {"use_dictionary": repeating, "write_page_checksum": True}
        self._replace(self._file(part), lambda f: self._parquet.write_table(rows, f, **options))

    def discard_broken(self) -> None:
        """Hide the parts that are not whole, so that their rows count as missing."""
        for file in (self._file(part) for part in self.parts() if self.schema(part) is None):
            message = f"{file} is not a whole Parquet file, so it is set aside and computed again."
            warnings.warn(message, stacklevel=user_stack_level())
            file.rename(file.with_name(f".broken-{file.name}"))

    def harmonise(self, labels: Labels) -> None:
        """Give all parts the same columns, since readers take the first part's for granted.

        They differ when a new condition widens a type, or its generator returns other scalars.
        """
        schemas = {part: self.schema(part) for part in self.parts()}
        kinds = {(part.digest, tuple(schema)): schema for part, schema in schemas.items()}
        common = joined([labels(each.empty_table(), digest) for (digest, _), each in kinds.items()])
        for part in (part for part, schema in schemas.items() if schema != common.schema):
            self.write(part, joined([common, labels(self.read(part), part.digest)]))

    def _replace(self, file: Path, write: Callable[[IO[bytes]], Any]) -> None:
        unfinished = self.path / UNFINISHED
        try:
            with open(unfinished, "wb") as stream:
                write(stream)
                stream.flush()
                os.fsync(stream.fileno())
            os.replace(unfinished, file)
            # Without this, a power cut could keep a part and lose the manifest written before it.
            directory = os.open(self.path, os.O_RDONLY)
            try:
                os.fsync(directory)
            finally:
                os.close(directory)
        except OSError as error:
            unfinished.unlink(missing_ok=True)
            raise OSError(
                error.errno,
                f"Cannot write {file}: {error.strerror or error}. What is stored is intact; "
                "make room or mend the fault, and the same call resumes.",
            ) from error
