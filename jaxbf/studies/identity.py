"""Whether a folder holds this study. Code cannot be compared, so a few rows are computed again."""

from concurrent.futures import Executor, Future

import numpy as np

from jaxbf.studies.conditions import Condition
from jaxbf.studies.experiment import Experiment
from jaxbf.studies.folder import Folder, Manifest, this_release
from jaxbf.studies.parts import Part
from jaxbf.studies.tables import Table, arrow

RECOMPUTED = 16


class Identity:
    """Checks a folder against an experiment, without writing to it, and each condition once."""

    def __init__(self, folder: Folder, experiment: Experiment, executor: Executor) -> None:
        self._folder, self._experiment, self._executor = folder, experiment, executor
        self._confirmed: set[str] = set()

    def require_same(self, wanted: Condition) -> None:
        """Refuse a folder with rows that this experiment would not give."""
        # The manifest is written before its parts, so read it after them.
        parts, manifest = self._folder.parts(), self._folder.manifest()
        if manifest is None or not parts:
            return
        ours = self._experiment.settings | {"list of conditions": sorted(wanted.values)}
        theirs = manifest.settings | {"list of conditions": sorted(manifest.conditions[0].values)}
        for name, value in ours.items():
            if theirs.get(name) != value:
                raise self._refusal(f"its {name} is {theirs.get(name)}, not {value}")
        known = {each.digest: each for each in manifest.conditions}
        samples: dict[str, Part] = {}
        for part in parts:
            if part.digest not in known:
                raise self._refusal("some of its parts belong to no condition in its manifest")
            if part.digest not in (*self._confirmed, *samples) and self._folder.schema(part):
                samples[part.digest] = part
        futures = {part: self._recompute(known[digest], part) for digest, part in samples.items()}
        try:
            for part, future in futures.items():
                self._compare(known[part.digest], part, future, manifest)
                self._confirmed.add(part.digest)
        finally:
            for future in futures.values():
                future.cancel()

    def _recompute(self, condition: Condition, part: Part) -> Future:
        stop = min(part.stop, part.start + RECOMPUTED)
        return self._executor.submit(Experiment.run, self._experiment, condition, part.start, stop)

    def _compare(self, condition: Condition, part: Part, fresh: Future, manifest: Manifest) -> None:
        where = f" at {condition}" if condition.values else ""
        if error := fresh.exception():
            error.add_note(f"This arose in checking the rows of {self._folder.path}{where}.")
        outcome, count = fresh.result(), min(part.size, RECOMPUTED)
        if list(outcome.names) != manifest.models:
            raise self._refusal(f"its models are {manifest.models}, not {list(outcome.names)}")
        stored = self._folder.read(part)
        stored = stored.slice(0, len(stored) // part.size * count).drop_columns([*condition.values])
        if column := _differing_column(stored, outcome.rows, manifest.release != this_release()):
            raise self._refusal(
                f"its stored {column!r}{where} is not what this call computes, so the models, the "
                "generator or the version of a library have changed"
            )

    def _refusal(self, reason: str) -> ValueError:
        return ValueError(
            f"{self._folder.path} holds another study: {reason}. It is left untouched. Choose "
            "another folder for out, or read this one with Study.open."
        )


def _differing_column(stored: Table, fresh: Table, other_release: bool) -> str | None:
    filled = {name for name in stored.column_names if stored[name].null_count < len(stored)}
    computed = set(fresh.column_names)
    if unshared := (filled - computed) | computed.difference(stored.column_names):
        return min(unshared)
    if len(stored) != len(fresh):
        return "look"
    for name in fresh.column_names:
        if name.startswith(("standard_error", "status")) or name in ("reliable", "best"):
            continue
        if arrow().types.is_string(fresh[name].type):
            same = stored[name] == fresh[name]
        else:
            error = np.maximum(_error_of(name, stored), _error_of(name, fresh))
            same = _agree(np.asarray(stored[name]), np.asarray(fresh[name]), error, other_release)
        if not same:
            return name
    return None


def _error_of(name: str, rows: Table) -> np.ndarray:
    error = "standard_error" if name == "log_bf" else name.replace("log_evidence", "standard_error")
    known = error != name and error in rows.column_names
    return np.nan_to_num(np.asarray(rows[error])) if known else np.zeros(len(rows))


def _agree(stored: np.ndarray, fresh: np.ndarray, error: np.ndarray, other_release: bool) -> bool:
    """Most must match to rounding. Other hardware may tip the odd one onto another random path.

    Another release's estimator may take other paths for all, so there most must match to their
    error, and the differences must not all point one way.
    """
    rounding = 1e-8 if fresh.dtype.itemsize > 4 else 1e-4

    def within(errors: float) -> np.ndarray:
        return np.isclose(stored, fresh, rounding, rounding + errors * error, equal_nan=True)

    same_paths = within(1e-3).mean() >= 0.75
    one_way = len(fresh) >= RECOMPUTED and ((stored > fresh).all() or (stored < fresh).all())
    like_noise = other_release and within(3).mean() >= 0.75 and not one_way
    return bool((same_paths or like_noise) and within(8).all())
