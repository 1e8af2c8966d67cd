"""One condition's data sets, each a function of the key and its replication's number."""

from collections.abc import Callable, Mapping
from typing import Any
from weakref import WeakKeyDictionary

import jax
import jax.numpy as jnp
import numpy as np

from jaxbf.internals import as_function
from jaxbf.model.data import Data
from jaxbf.model.keys import as_key
from jaxbf.model.row_labels import require_aligned
from jaxbf.numerics.arrays import Array
from jaxbf.runtime.batches import chunk_size, map_batch
from jaxbf.runtime.devices import on_cpu
from jaxbf.runtime.sharing import shared
from jaxbf.studies.conditions import Condition
from jaxbf.studies.digests import Digest
from jaxbf.studies.traces import UserCode


class Source:
    """The user's generator at one condition. All that is built on it uses one trace."""

    def __init__(
        self,
        generate: Callable,
        code: UserCode,
        condition: Condition,
        key: np.ndarray,
        batch: tuple[str, ...],
    ) -> None:
        self.condition, self.batch = condition, batch
        self._labels: dict[str, str] = {}
        stream = np.random.SeedSequence([*key.tolist(), *condition.words.tolist()])
        high, low = stream.generate_state(2)

        def data_set(replication: Array) -> Any:
            # Threefry is made for consecutive keys, and fold_in would double the time to compile.
            own_key = as_key(jnp.stack([high, low + replication]))
            return self._numbers(generate(own_key, **condition.values))

        try:
            trace = code.trace(data_set, np.uint32(0))
        except (jax.errors.JAXTypeError, jax.errors.NonConcreteBooleanIndexError) as error:
            raise TypeError(
                "generate uses a random value where Python or NumPy needs a concrete one. It is "
                "traced, so write it with jax.random and jax.numpy, and take sizes from the "
                "conditions. For a random sample size, return the largest and a mask."
            ) from error
        self.trace = trace._replace(description=f"{trace.description} {self._labels}")
        self.layout, evaluate = trace.outputs, as_function(trace.jaxpr)
        structure = jax.tree.structure(self.layout)
        self.data_set = jax.jit(lambda at: jax.tree.unflatten(structure, evaluate(at)))
        self.elements = sum(leaf.size for leaf in jax.tree.leaves(self.layout))
        self._many = shared(jax.vmap(self.data_set))

    def identity(self) -> str:
        """A digest of the trace as it stands, since its constants may be the user's own arrays."""
        return self.trace._replace(
            digest=Digest(self.trace.jaxpr, known=WeakKeyDictionary())
        ).identity()

    def _numbers(self, returned: Any) -> Any:
        """Text is set aside, since it cannot pass through a trace and cannot be random."""
        if not (self.batch or isinstance(returned, Mapping)):
            return returned
        data = Data(returned, self.batch)
        self._labels = {name: returned[name] for name in data if isinstance(returned[name], str)}
        usable = [name for name in data if not isinstance(data.layout(name), Exception)]
        require_aligned({repr(name): data.row_labels(name) for name in usable})
        return {name: jnp.asarray(data[name]) for name in usable}

    def draw(self, replications: np.ndarray, chunk: int) -> Any:
        """These data sets, along a first axis."""
        return map_batch(self._many, replications.astype(np.uint32), chunk)

    def scalars(self, data: Any) -> dict[str, Array]:
        """The entries of many data sets that are one number, or one for each look."""
        if not isinstance(data, Mapping):
            return {}
        single = (name for name in data if data[name].ndim == 1 + (name in self.batch))
        return {name: data[name].reshape(len(data[name]), -1) for name in single}

    @property
    def look_layout(self) -> Any:
        """The shapes and types of one look at a data set."""
        cut = {name: self.layout[name] for name in self.batch}
        cut = {name: jax.ShapeDtypeStruct(each.shape[1:], each.dtype) for name, each in cut.items()}
        return self.layout | cut if cut else self.layout

    @property
    def labels(self) -> dict[str, np.ndarray]:
        """The entries that are text."""
        return {name: np.array(text) for name, text in self._labels.items()}

    def chunk(self, replications: int, more_elements: int = 0) -> int:
        """How many replications go into one call of a program."""
        budget, most = (2**18, 2**10) if on_cpu() else (2**25, 2**16)
        fitting = 2 ** (budget // (self.elements + more_elements + 1)).bit_length() // 2
        return chunk_size(max(replications // 8, 2), min(most, fitting))
