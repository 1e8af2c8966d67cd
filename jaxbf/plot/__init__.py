"""Pictures. Each function takes `ax=` and returns the Matplotlib axes."""

from jaxbf.plot.densities import savage_dickey
from jaxbf.plot.factors import convergence, probabilities, sensitivity
from jaxbf.plot.models import fit, predictive
from jaxbf.plot.studies import calibration, design, recovery, sequential

__all__ = [
    "calibration",
    "convergence",
    "design",
    "fit",
    "predictive",
    "probabilities",
    "recovery",
    "savage_dickey",
    "sensitivity",
    "sequential",
]
