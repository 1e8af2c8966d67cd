"""A checked model and its data, and the way to run a stage on every data set."""

import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxbf.model import checks
from jaxbf.model.data import Data
from jaxbf.model.indices import stray_index
from jaxbf.model.keys import as_seed
from jaxbf.model.likelihood import with_rank
from jaxbf.model.model import Arrays, Model
from jaxbf.model.padding import target_for
from jaxbf.model.target import Target
from jaxbf.numerics.arrays import Array, namespace
from jaxbf.numerics.hashing import derive
from jaxbf.numerics.trees import choose, concatenate, select, update
from jaxbf.runtime.batches import chunk_size, map_batch
from jaxbf.runtime.devices import on_cpu, tracing, worker_count
from jaxbf.runtime.sharing import SharedProgram
from jaxbf.runtime.workers import in_background, side_by_side

FEW = 128
CPU_GROUP_WORK, GPU_GROUP_WORK = 2**21, 2**33
"""The operations of the data sets that run side by side: within the cache, or the memory."""
CHUNKS_IN_A_SLAB = 16
PREPARED_ONCE = 256
"""From this many elements, a program that is called often has its work on the data done once."""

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
    many: bool
    """Whether the data sets are enough to repay compiling every phase."""
    lengths: Arrays = field(default_factory=dict)
    """The true lengths of the batched entries that are padded."""
    by_length: bool = False
    """Whether the model would see the padding, so that each length must run apart, without it."""
    prepared: dict = field(default_factory=dict)
    """What the stages have worked out from long data."""

    @classmethod
    def start(cls, model: Model, data: Data, key: Any, stream: int = 0) -> Self:
        """Check the model against the data's shapes. `stream` tells like-named models apart."""
        target, by_length = target_for(model, data)
        identity = zlib.crc32(repr((model.name, *model.prior)).encode())
        seeds = derive(as_seed(key), np.uint32(identity), stream, np.arange(data.size))
        shared = {name: data[name] for name in target.layout if name not in data.batch}
        batched = {name: data[name] for name in target.layout if name in data.batch}
        lengths = {name: data.lengths[name] for name in batched if name in data.lengths}
        chunk = chunk_for(target, data.size)
        return cls(target, shared, batched, seeds, chunk, data.size > FEW, lengths, by_length)

    @property
    def size(self) -> int:
        return len(self.seeds)

    @property
    def is_single(self) -> bool:
        """Whether it is one data set with programs of its own, and not what is left of a batch."""
        return self.size == 1 and not (self.batched or self.many)

    @property
    def is_traced(self) -> bool:
        """Whether it runs inside the user's own `jax.jit`, where no value can steer the work."""
        return tracing()

    @property
    def rows_per_call(self) -> int:
        """A CPU skips the padding of a chunk, so few data sets can still go to every core."""
        return (
            min(self.chunk, max(-(-self.size // worker_count()), self.chunk // 128, 1))
            if on_cpu()
            else self.chunk
        )

    @property
    def data(self) -> Arrays:
        """Every entry with a leading axis, of length 1 if all data sets share it."""
        return {name: value[None] for name, value in self.shared.items()} | dict(self.batched)

    def usage(self) -> dict[str, checks.Usage]:
        """Which observed values count, and which are possible."""
        if self.target.model.likelihood is None:
            return {name: self._real_rows(name) for name in self.lengths}
        if not self.by_length:
            return self.run(_usage, work=1, brief=True)

        def padded(job: Job, _indices: Array) -> dict[str, checks.Usage]:
            shapes = {name: value.shape[1:] for name, value in self.data.items()}
            used = job.usage().items()
            return {k: checks.Usage(*(_widen(f, shapes[k]) for f in each)) for k, each in used}

        return self._each_length(padded)

    def strays(self) -> Array:
        """For each data set, an index that runs past its array and that length; or zeros."""
        if not self.target.looks_up:
            return np.zeros((self.size, 2), int)
        return self.run(_stray_index, work=1, brief=True)

    def _real_rows(self, name: str) -> checks.Usage:
        value = self.batched[name]
        real = with_rank(np.arange(value.shape[1]) < self.lengths[name][:, None], value.ndim)
        return checks.Usage(*(np.broadcast_to(flags, value.shape) for flags in (real, True)))

    def _unpadded(self) -> Self:
        """A job of data sets that all have one length, as its model must see them."""
        if not self.by_length:
            return self
        cut = {name: self.batched[name][:, : each[0]] for name, each in self.lengths.items()}
        batched, chunk = {**self.batched, **cut}, min(self.chunk, 16)
        return replace(self, batched=batched, chunk=chunk, lengths={}, by_length=False)

    def _each_length(self, run: Callable[["Job", Array], Any]) -> Any:
        """`run(job, indices)` for the data sets of each length, put back in their order."""
        _, kinds = np.unique([*self.lengths.values()], axis=1, return_inverse=True)
        groups = [np.flatnonzero(kinds == kind) for kind in range(kinds.max() + 1)]
        parts = [run(self.subset(indices)._unpadded(), indices) for indices in groups]
        return select(concatenate(parts), np.argsort(np.concatenate(groups)))

    def subset(self, indices: Array) -> Self:
        batched, seeds, lengths = select((self.batched, self.seeds, self.lengths), indices)
        return replace(self, batched=batched, seeds=seeds, lengths=lengths)

    def singly(self) -> list[Self]:
        """A job for each data set, which runs the programs that one data set alone would."""
        jobs = (replace(self.subset([index])._unpadded(), lengths={}) for index in range(self.size))
        return [job._alone() for job in jobs]

    def _alone(self) -> Self:
        shared = {**self.shared, **select(self.batched, 0)}
        prepared = {} if self.batched else self.prepared
        return replace(self, shared=shared, batched={}, chunk=1, many=False, prepared=prepared)

    def reseeded(self, *labels: int | str) -> Self:
        """The same job with fresh randomness."""
        return replace(self, seeds=derive(self.seeds, *labels))

    def run(
        self,
        stage: Stage,
        *each: Any,
        common: tuple = (),
        work: int = CPU_GROUP_WORK,
        brief: bool = False,
        **settings: Any,
    ) -> Any:
        """`stage(target, data, seed, *each, *common, **settings)` for every data set.

        Args:
            each: Arguments with a leading axis over data sets.
            common: Arguments that all data sets share. New values do not recompile.
            work: Roughly the operations for one data set. Cheap ones run side by side.
            brief: Whether to compile quickly, at some cost in speed.
            settings: Hashable constants. New values compile a new program.
        """
        if self.by_length:
            given = {"common": common, "work": work, "brief": brief, **settings}
            return self._each_length(lambda job, at: job.run(stage, *select(each, at), **given))
        # An accelerator runs a chunk's padding too, so what is left of a batch gets a smaller one.
        chunk = self.chunk if on_cpu() else chunk_size(max(self.size, 256), self.chunk)
        room = (CPU_GROUP_WORK if on_cpu() else GPU_GROUP_WORK) // max(work, 1)
        together = min(2 ** max(room, 1).bit_length() // 2, chunk)
        bound = partial(_over_data_sets, partial(stage, self.target, **settings), together)
        key = stage, together, *settings.items()
        program = self.target.program(key, lambda: SharedProgram(bound, brief))
        items = self.batched, self.seeds, each, np.arange(self.size)
        rows = min(self.rows_per_call, chunk) if together < chunk else chunk
        return map_batch(partial(program, self.prepared, self.shared, common), items, chunk, rows)

    def direct(self, function: Callable, brief: bool, **settings: Any) -> Callable:
        """For one data set: `function(target, data, *arguments)`, compiled and quick to call."""

        def make() -> SharedProgram:
            return SharedProgram(partial(function, self.target, **settings), brief, PREPARED_ONCE)

        return partial(
            self.target.program((function, *settings.values()), make), self.prepared, self.shared
        )

    def in_slabs(self, run: Callable[..., Any], *each: Any) -> Any:
        """`run(job, *each)` on a part of a long batch at a time, so that memory stays flat."""
        if tracing() or self.size <= (slab := max(CHUNKS_IN_A_SLAB * self.chunk, 2**12)):
            return run(self, *each)
        parts = np.split(np.arange(self.size), range(slab, self.size, slab))
        return concatenate([run(self.subset(at), *select(each, at)) for at in parts])

    def compile_ahead(self, name: str, run: Callable[["Job"], Any]) -> None:
        """On a model's first call for one data set, have another core compile what `run` needs."""
        if self.is_single and not tracing() and self.target.first_use(name):
            in_background(partial(run, self))

    def run_where(
        self, needed: Array, otherwise: Any, run: Callable[..., Any], *each: Any, **same: Any
    ) -> Any:
        """`run(job, *each, **same)` for the data sets that need it; `otherwise` for the rest."""
        if tracing():
            return choose(needed, run(self, *each, **same), otherwise)
        indices = np.flatnonzero(needed)
        if indices.size == self.size:
            return run(self, *each, **same)
        if not indices.size:
            return otherwise
        return update(otherwise, indices, run(self.subset(indices), *select(each, indices), **same))


def each_job(function: Callable[[Any], Any], jobs: Sequence[Any]) -> list:
    """For the jobs of several models on one data set, each of which would leave cores idle."""
    return side_by_side(function, jobs)


def run_one(job: Job, stage: Stage, *arguments: Any, **settings: Any) -> Any:
    """Run a stage on a job of one data set."""
    return select(job.run(stage, common=arguments, **settings), 0)


def chunk_for(target: Target, size: int) -> int:
    """Enough data sets to hide a call's overhead, and few enough to fit in memory."""
    elements = target.data_size + target.dimension**2 + 64
    budget, most = (2**22, 256) if on_cpu() else (2**23, 2**16)
    if on_cpu() and target.dimension and target.cost.work < 2000:
        most = 8192
    fitting = min(most, 2 ** (budget // elements).bit_length() // 2)
    # A short batch still goes to several cores.
    return size if tracing() else chunk_size(size if size < 3 else max(size // 8, 2), fitting)


def _over_data_sets(
    stage: Stage, together: int, shared: Arrays, common: tuple, items: tuple
) -> Any:
    def one(item: tuple) -> Any:
        batched, seed, each, _ = item
        return stage({**shared, **batched}, seed, *each, *common)

    count = len(items[1])
    if count == 1:
        return jax.tree.map(lambda leaf: jnp.asarray(leaf)[None], one(select(items, 0)))
    if together >= count:
        return jax.vmap(one)(items)
    if count % together:
        return jax.lax.map(one, items, batch_size=together)

    @jax.jit
    def group(start: Array) -> Any:
        own = jax.tree.map(lambda leaf: lax.dynamic_slice_in_dim(leaf, start, together), items)
        return _over_data_sets(stage, together, shared, common, own)

    def step(index: Array, results: Any) -> Any:
        put = partial(lax.dynamic_update_slice_in_dim, start_index=index * together, axis=0)
        return jax.tree.map(put, results, group(index * together))

    # A short chunk repeats its last data set, which need not be run again.
    groups = (items[-1][-1] - items[-1][0]) // together + 1
    shapes = group.eval_shape(groups)
    blank = jax.tree.map(lambda leaf: jnp.zeros((count, *leaf.shape[1:]), leaf.dtype), shapes)
    return lax.fori_loop(0 * groups, groups, step, blank)


def _usage(target: Target, data: Arrays, _seed: Array) -> dict[str, checks.Usage]:
    return checks.usage(target, data)


def _stray_index(target: Target, data: Arrays, _seed: Array) -> Array:
    return stray_index(target, data)


def _widen(flags: Array, shape: tuple[int, ...]) -> Array:
    """Each data set's flags, with False added up to this shape."""
    extra = [(0, full - length) for full, length in zip(shape, flags.shape[1:], strict=True)]
    return namespace(flags).pad(flags, [(0, 0), *extra])


def require_host(name: str) -> None:
    """Refuse to run a method that decides as it goes inside a JAX transformation."""
    if tracing():
        raise TypeError(
            f"{name} adapts as it runs, so it cannot work inside jax.jit or jax.vmap. Use batch= "
            "for many data sets, or method=Importance(), Laplace(), Grid() or MonteCarlo()."
        )
