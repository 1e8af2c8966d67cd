"""Which phases of `Auto` ran."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from jaxbf.numerics.arrays import Array

PHASES = "search", "laplace", "smc", "mcmc", "adaptation", "importance"


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Path:
    """Reads as text such as "search > laplace", or for a batch as an array of such texts.

    It holds numbers, so that a result can still pass through `jax.jit`.
    """

    code: Array
    """A bit for each phase."""

    @classmethod
    def of(cls, evaluations: Mapping[str, Array]) -> "Path":
        return cls(sum((evaluations[name] > 0) * 2**i for i, name in enumerate(PHASES)))

    @property
    def shape(self) -> tuple[int, ...]:
        return np.shape(self.code)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        codes = range(2 ** len(PHASES))
        texts = [" > ".join(n for i, n in enumerate(PHASES) if code >> i & 1) for code in codes]
        return np.asarray(np.array(texts)[np.asarray(self.code)], dtype)

    def __getitem__(self, index: Any) -> "Path":
        return Path(self.code[index])

    def __len__(self) -> int:
        return len(self.code)

    def __iter__(self) -> Iterator[str]:
        return iter(np.asarray(self).tolist() if self.shape else str(self).split(" > "))

    def __eq__(self, other: Any) -> Any:
        return np.asarray(self) == np.asarray(other)

    def __str__(self) -> str:
        return str(np.asarray(self))

    def __repr__(self) -> str:
        return repr(np.asarray(self)[()] if self.shape else str(self))
