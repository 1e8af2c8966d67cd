"""A checked model and its data, and the way to run a stage on every data set."""

import zlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from jaxbf.execution.batches import chunk_size, map_batch
from jaxbf.execution.programs import Program, on_cpu, tracing
from jaxbf.model import checks
from jaxbf.model.data import Data
from jaxbf.model.keys import as_seed
from jaxbf.model.model import Arrays, Model
from jaxbf.model.target import Target
from jaxbf.numerics.arrays import Array, namespace
from jaxbf.numerics.hashing import derive

Stage = Callable[..., Any]
"""A pure function `(target, data, seed, *arguments, **settings)` for one data set."""


@dataclass(frozen=True)
class Job:
    """One model and any number of data sets. Stages' results lead with an axis over these."""

    target: Target
    shared: Arrays
    batched: Arrays
    seeds: Array
    chunk: int
    """How many data sets go into one call of a program."""
    glance: bool | None = None
    """Whether a brief search for modes will do; None leaves it to an audit of these data sets."""

    @classmethod
    def start(cls, model: Model, data: Data, key: Any, stream: int = 0) -> Self:
        """Check the model against the data's shapes. `stream` tells like-named models apart."""
        target = Target.of(model, data)
        identity = zlib.crc32(repr((model.name, *model.prior)).encode())
        seeds = derive(as_seed(key), np.uint32(identity), stream, np.arange(data.size))
        shared = {name: data[name] for name in target.layout if name not in data.batch}
        batched = {name: data[name] for name in target.layout if name in data.batch}
        return cls(target, shared, batched, seeds, _chunk(target, data.size))

    @property
    def size(self) -> int:
        return len(self.seeds)

    @property
    def data(self) -> Arrays:
        """Every entry with a leading axis, of length 1 if all data sets share it."""
        return {name: value[None] for name, value in self.shared.items()} | dict(self.batched)

    def usage(self) -> dict[str, checks.Usage]:
        """Which observed values count, and which are possible."""
        return {} if self.target.model.likelihood is None else self.run(_usage, together=None)

    def subset(self, indices: Array) -> Self:
        batched, seeds = select((self.batched, self.seeds), indices)
        return replace(self, batched=batched, seeds=seeds)

    def singly(self) -> list[Self]:
        """A job for each data set, which runs the programs that one data set alone would."""
        jobs = (self.subset([index]) for index in range(self.size))
        return [
            replace(job, shared={**job.shared, **select(job.batched, 0)}, batched={}, chunk=1)
            for job in jobs
        ]

    def reseeded(self, *labels: int) -> Self:
        """The same job with fresh randomness."""
        return replace(self, seeds=derive(self.seeds, *labels))

    def run(
        self,
        stage: Stage,
        *each: Any,
        common: tuple = (),
        together: int | None = 1,
        **settings: Any,
    ) -> Any:
        """`stage(target, data, seed, *each, *common, **settings)` for every data set.

        Args:
            each: Arguments with a leading axis over data sets.
            common: Arguments that all data sets share. New values do not recompile.
            together: How many data sets a CPU handles side by side; None for a whole chunk.
            settings: Hashable constants. New values compile a new program.
        """
        together = min(together or self.chunk, self.chunk) if on_cpu() else self.chunk
        bound = partial(_over_data_sets, partial(stage, self.target, **settings), together)
        program = self.target.program((stage, together, *settings.items()), lambda: Program(bound))
        items = self.batched, self.seeds, each
        return map_batch(lambda part: program(self.shared, common, part), items, self.chunk)

    def run_where(
        self, needed: Array, otherwise: Any, run: Callable[..., Any], *each: Any, **same: Any
    ) -> Any:
        """`run(job, *each, **same)` for the data sets that need it, and `otherwise` for the rest."""
        if tracing():
            return choose(needed, run(self, *each, **same), otherwise)
        indices = np.flatnonzero(needed)
        if not indices.size:
            return otherwise
        return update(otherwise, indices, run(self.subset(indices), *select(each, indices), **same))


def run_one(job: Job, stage: Stage, *arguments: Any, **settings: Any) -> Any:
    """Run a stage on a job of one data set."""
    return select(job.run(stage, common=arguments, **settings), 0)


def _chunk(target: Target, size: int) -> int:
    """Enough data sets to hide a call's overhead, and few enough to fit in memory."""
    elements = sum(layout.size for layout in target.layout.values()) + target.dimension**2 + 64
    budget, most = (2**20, 256) if on_cpu() else (2**23, 2**16)
    fitting = min(most, 2 ** (budget // elements).bit_length() // 2)
    # A short batch still goes to several cores.
    return size if tracing() else chunk_size(size if size < 3 else max(size // 8, 2), fitting)


def _over_data_sets(
    stage: Stage, together: int, shared: Arrays, common: tuple, items: tuple
) -> Any:
    def one(item: tuple) -> Any:
        batched, seed, each = item
        return stage({**shared, **batched}, seed, *each, *common)

    count = len(items[1])
    if count == 1:
        return jax.tree.map(lambda leaf: jnp.asarray(leaf)[None], one(select(items, 0)))
    if together >= count:
        return jax.vmap(one)(items)
    return jax.lax.map(one, items, batch_size=together if together > 1 else None)


def _usage(target: Target, data: Arrays, _seed: Array) -> dict[str, checks.Usage]:
    return checks.usage(target, data)


def select(tree: Any, index: Any) -> Any:
    """Index the leading axis of every leaf."""
    index = np.asarray(index) if isinstance(index, list) else index
    return jax.tree.map(lambda leaf: leaf[index], tree)


def concatenate(trees: list[Any]) -> Any:
    """Join trees of NumPy arrays along their leading axis."""
    return jax.tree.map(lambda *leaves: np.concatenate(leaves), *trees)


def update(tree: Any, indices: Array, part: Any) -> Any:
    """A copy of a tree of NumPy arrays, with these places on the leading axis replaced."""

    def replaced(whole: np.ndarray, new: np.ndarray) -> np.ndarray:
        whole = np.array(whole, np.result_type(whole, new))
        whole[indices] = new
        return whole

    return jax.tree.map(replaced, tree, part)


def choose(flags: Array, first: Any, second: Any) -> Any:
    """For each place on the leading axis, the first tree's values if flagged, else the second's."""
    xp = namespace(flags, first, second)
    return jax.tree.map(
        lambda a, b: xp.where(flags.reshape(flags.shape + (1,) * (a.ndim - flags.ndim)), a, b),
        first,
        second,
    )
