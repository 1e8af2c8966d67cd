"""Models written for other libraries, as ordinary `Model`s.

Each library has a `Source`, which runs its model and lists the sites. `conversion` does the rest.
"""

from collections.abc import Callable
from typing import Any

from jaxbf.adapters.conversion import convert
from jaxbf.adapters.numpyro_source import NumPyroSource
from jaxbf.model.model import Model
from jaxbf.numerics.arrays import Array
from jaxbf.results.extras import require


def from_numpyro(model: Callable, /, *args: Any, **kwargs: Any) -> tuple[Model, dict[str, Array]]:
    """A NumPyro model and its data, from the function and the arguments that `MCMC.run` takes.

    The data hold the observations by site name, and the array arguments by argument name. Python
    scalars stay inside the model, as do arrays whose values it hands to NumPy or Python. Factors
    count as likelihood, and the model's name says so.

    Raises:
        ValueError: Naming a site that cannot be converted rightly.
    """
    return convert(NumPyroSource(model, args, kwargs))


def from_pymc(model: Any) -> tuple[Model, dict[str, Array]]:
    """A PyMC model and its data.

    The data hold the observations by variable name, and the present values of each `pm.Data`.
    Parameters keep their own names and scales, without PyMC's transforms. Potentials count as
    likelihood, and the model's name says so.

    Raises:
        ValueError: Naming a variable that cannot be converted rightly.
    """
    require("pymc", "pymc")
    from jaxbf.adapters.pymc_source import PyMCSource

    return convert(PyMCSource(model))
