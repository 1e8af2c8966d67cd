"""A JAX model as a `Problem`: inside a compiled program, or called from NumPy on the host."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxbf.compiler import Vectorised
from jaxbf.inference.problem import Problem
from jaxbf.model.bijectors import Centring
from jaxbf.model.model import Arrays
from jaxbf.model.target import Target
from jaxbf.numerics.arrays import Array, barrier
from jaxbf.numerics.linear import in_blocks
from jaxbf.numerics.points import uniforms
from jaxbf.runtime.devices import on_cpu
from jaxbf.runtime.groups import checkpoint
from jaxbf.runtime.job import Job
from jaxbf.runtime.workers import map_tasks

Objective = Callable[[Target, Array, Arrays, Centring | None], tuple[Array, Array]]
"""For one point, what stands for the log prior and for the log likelihood."""

_DENSITIES = "log_densities", "gradients"
SHARED_WORK, CALL_WORK = 2**22, 2**24
"""The operations that are worth sharing among cores, and the most in one call from the host."""


class _ModelProblem(Problem):
    def __init__(self, target: Target, centring: Centring | None, objective: Objective) -> None:
        self.target, self.centring, self.objective = target, centring, objective
        self.dimension, self.integers = target.dimension, target.integers
        self.epsilon = float(np.finfo(target.origin.dtype).eps)
        self.is_centred = centring is not None

    @property
    def uniforms(self) -> int:
        return self.target.uniforms

    @property
    def has_gradient(self) -> bool:
        return self.target.gradients.cost > 0

    def convert(self, x: Array, old: Centring, new: Centring) -> Array:
        raise NotImplementedError

    def centred(self, x: Array) -> Array:
        return (
            x if self.centring is None else self.convert(x, self.target.uncentred(), self.centring)
        )

    def uncentred(self, x: Array) -> Array:
        return (
            x if self.centring is None else self.convert(x, self.centring, self.target.uncentred())
        )


class TracedProblem(_ModelProblem):
    """The model is compiled into whatever calls it."""

    xp = jnp

    def __init__(
        self,
        target: Target,
        data: Arrays,
        centring: Centring | None = None,
        objective: Objective = Target.log_densities,
    ) -> None:
        super().__init__(target, centring, objective)
        self.data = data

    def _at(self, x: Array) -> tuple[Array, Array]:
        return self.objective(self.target, x, self.data, self.centring)

    @cached_property
    def vectorised(self) -> Vectorised:
        """It does the work on the data alone, so it must first be asked for outside any loop."""
        return Vectorised(self._at, self.target.origin)

    def log_densities(self, x: Array) -> tuple[Array, Array]:
        return in_blocks(self.vectorised, jnp.asarray(x), self.target.cost.width)

    def gradients(self, x: Array, prior_power: Array, likelihood_power: Array) -> tuple:
        gradients = self.target.gradients
        densities = self.vectorised if gradients.compiled else self._at
        return gradients.at_columns(densities, x, prior_power, likelihood_power)

    def from_unit_cube(self, u: Array) -> tuple[Array, Array]:
        target = self.target
        return Vectorised(lambda u: target.draw(u, self.data)[::2], target.unit_point)(barrier(u))

    def convert(self, x: Array, old: Centring, new: Centring) -> Array:
        return jax.vmap(lambda point: self.target.convert(point, self.data, old, new), 1, 1)(x)


class HostProblem(_ModelProblem):
    """Only the model is compiled, in one small program for each method, whatever calls it."""

    xp = np

    def __init__(self, job: Job, centring: Centring | None, objective: Objective) -> None:
        super().__init__(job.target, centring, objective)
        self._job, self.calls, self.points = job, 0, 0
        self._programs: dict[str, tuple[Callable, int, int]] = {}

    def log_densities(self, x: Array) -> tuple[Array, Array]:
        return self._call("log_densities", self.target.cost.work, (x,))

    def gradients(self, x: Array, prior_power: Array, likelihood_power: Array) -> tuple:
        return self._call(
            "gradients", self.target.gradients.cost, (x, prior_power, likelihood_power)
        )

    def from_unit_cube(self, u: Array) -> tuple[Array, Array]:
        return self._call("from_unit_cube", 30 * self.dimension, (u,))

    def convert(self, x: Array, old: Centring, new: Centring) -> Array:
        return self._call("convert", 30 * self.dimension, (x,), old, new)[0]

    def _call(self, method: str, work: int, columns: tuple, *constants: Any) -> Any:
        """Every call fills one buffer, of which the program reads only the blocks in use."""
        if method not in self._programs:
            lanes, capacity = _sizes(work, self.target.cost.width, self.dimension)
            objective = self.objective if method in _DENSITIES else Target.log_densities
            settings = {"method": method, "lanes": lanes, "objective": objective}
            brief = work < (500 if method in _DENSITIES else 3000)
            self._programs[method] = (
                self._job.direct(_over_blocks, brief, **settings),
                lanes,
                capacity,
            )
        (program, lanes, capacity), count = self._programs[method], columns[0].shape[-1]
        shared_out = count * work > SHARED_WORK
        size = min(capacity, lanes * -(-count // (2 * lanes))) if shared_out else capacity

        def start(first: int) -> tuple[list, int]:
            checkpoint()
            used = min(size, count - first)
            blocks, buffers = -(-used // lanes), []
            for each in columns:
                buffers.append(buffer := np.empty((*each.shape[:-1], capacity)))
                buffer[..., :used] = each[..., first : first + used]
                # Padding must be harmless to a solver or a callback.
                buffer[..., used : blocks * lanes] = buffer[..., :1]
            return program(self.centring, np.int32(blocks), buffers, constants), used

        def fetched(results: list, used: int) -> list:
            # Waiting raises an error if memory ran out, where reading would abort the process.
            results[0].block_until_ready()
            return [np.asarray(each, float)[..., :used] for each in results]

        firsts = range(0, max(count, 1), size)
        if shared_out:
            parts = list(map_tasks(lambda first: fetched(*start(first)), firsts))
        else:
            parts = [fetched(*started) for started in [*map(start, firsts)]]
        self.calls, self.points = self.calls + 1, self.points + count
        if len(parts) == 1:
            return parts[0]
        return [np.concatenate(each, -1) for each in zip(*parts, strict=True)]


def _sizes(work: int, width: int, dimension: int) -> tuple[int, int]:
    """The points in a block and in a buffer. Both are powers of two."""
    if not on_cpu():
        return (2 ** min(max(2**26 // width, 1), 2**12).bit_length() // 2,) * 2
    lanes = min(max(2**19 // work, 32), max(2**18 // width, 4), 128)
    capacity = max(min(max(2**13 // dimension, 1024), CALL_WORK // work), lanes)
    return 2 ** lanes.bit_length() // 2, 2 ** capacity.bit_length() // 2


def _over_blocks(
    target: Target,
    data: Arrays,
    centring: Centring | None,
    blocks: Array,
    buffers: list[Array],
    constants: tuple,
    *,
    method: str,
    lanes: int,
    objective: Objective,
) -> Any:
    problem = TracedProblem(target, data, centring, objective)
    if method == "log_densities" or (method == "gradients" and target.gradients.compiled):
        problem.vectorised  # noqa: B018

    @jax.jit
    def block(start: Array) -> Any:
        own = (barrier(lax.dynamic_slice_in_dim(each, start, lanes, -1)) for each in buffers)
        return jax.tree.leaves(getattr(problem, method)(*own, *constants))

    def step(index: Array, results: Any) -> Any:
        def put(whole: Array, part: Array) -> Array:
            return lax.dynamic_update_slice_in_dim(whole, part, index * lanes, -1)

        return jax.tree.map(put, results, block(index * lanes))

    capacity, shapes = buffers[0].shape[-1], block.eval_shape(blocks)
    blank = jax.tree.map(lambda part: jnp.zeros((*part.shape[:-1], capacity), part.dtype), shapes)
    return lax.fori_loop(jnp.zeros_like(blocks), blocks, step, blank)


def prior_draws(target: Target, data: Arrays, seed: Array, count: int) -> tuple[Array, Array]:
    """A stage: independent, uncentred draws as rows, and their log weights."""
    x, log_weight = TracedProblem(target, data).from_unit_cube(
        uniforms(seed, target.uniforms, count)
    )
    return x.T, log_weight
