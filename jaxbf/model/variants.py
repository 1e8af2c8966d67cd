"""Models that keep another's prior and change its likelihood."""

import copy
from collections.abc import Callable, Hashable

from jaxbf.model.model import Arrays, Model
from jaxbf.numerics.arrays import Array


def variant(
    model: Model, label: str, log_likelihood: Callable[[Arrays, Arrays], Array], *key: Hashable
) -> Model:
    """Made once for each label and key, so that its programs compile once."""

    def make() -> Model:
        changed = copy.copy(model)
        name = f"{model.name or 'model'}, {label}"
        vars(changed).update(likelihood=None, log_likelihood=log_likelihood, name=name)
        return changed

    return model.remember((label, *key), make)
