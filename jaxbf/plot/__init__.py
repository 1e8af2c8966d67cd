"""Pictures."""

from jaxbf.plot.factors import convergence, probabilities, sensitivity
from jaxbf.plot.models import fit, predictive
from jaxbf.plot.ordinates import savage_dickey
