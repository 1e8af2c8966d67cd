"""Did cold launches damage the space shuttle's O-rings?

The data are the 23 flights before the Challenger accident, from Dalal, Fowlkes and Hoadley (1989),
Journal of the American Statistical Association 84. Temperatures are in °F.
"""

from typing import Any

import numpy as np
import numpyro.distributions as dist

import jaxbf
from jaxbf.examples.routes import other_routes, print_routes

# fmt: off
DATA = {
    "temperature": [66, 70, 69, 68, 67, 72, 73, 70, 57, 63, 70, 78, 67, 53, 67, 75, 70, 81, 76, 79,
                    75, 76, 58],
    "damage": [0, 1, 0, 0, 0, 0, 0, 0, 1, 1, 1, 0, 0, 1, 0, 0, 0, 0, 0, 0, 1, 0, 1],
    "width": 0.001**-0.5,
}
# fmt: on
WIDTHS = np.geomspace(0.1, 1000, 25)


def vague(p: Any, d: Any) -> dist.Normal:
    return dist.Normal(0, d["width"])


def likelihood(p: Any, d: Any) -> dict:
    return {"damage": dist.Bernoulli(logits=-(p["beta"] * d["temperature"] + p["alpha"]))}


temperature = jaxbf.Model({"alpha": vague, "beta": vague}, likelihood, name="temperature")
constant = temperature.fix(beta=0.0)

EXPLANATION = """
The first two score each model at parameters fitted to these very data, so they use the data twice
and never charge for the extra parameter. The Bayes factor averages over the prior. Nearly all of
this one lies on slopes so steep that one degree decides a flight, and the data rule those out."""


def sensitivity() -> jaxbf.BayesFactor:
    return jaxbf.bayes_factor(temperature, constant, DATA | {"width": WIDTHS}, batch="width")


def report() -> None:
    print("Challenger O-rings: P(damage) = 1 / (1 + exp(beta t + alpha)) against beta = 0\n")
    aitkin = jaxbf.posterior_likelihood_ratio(temperature, constant, DATA)
    low, high = np.exp(np.quantile(aitkin.log_ratios, [0.05, 0.95]))
    print(f"The likelihood ratio at one posterior draw: {low:.0f} to {high:.0f}, 9 times in 10\n")
    print(aitkin, jaxbf.bayes_factor(temperature, constant, DATA), sep="\n\n")
    print(EXPLANATION, "Other routes to the same Bayes factor:", sep="\n\n")
    routes = other_routes(temperature, constant, DATA)
    routes["Savage-Dickey ratio"] = jaxbf.savage_dickey(temperature, DATA, null={"beta": 0.0})
    print_routes(routes)
    print("\nprior sd   Bayes factor")
    for width, factor in zip(WIDTHS[::3], sensitivity().bf[::3], strict=True):
        print(f"{width:8.4g}   {factor:.3g}")


def draw(left: Any, right: Any) -> None:
    jaxbf.plot.predictive(temperature, DATA, x="temperature", ax=left)
    left.set(title="Real and artificial flights", xlabel="temperature (°F)", yticks=[0, 1])
    left.legend(loc="center right")
    jaxbf.plot.sensitivity(sensitivity(), WIDTHS, label="prior standard deviation", ax=right)
    right.axvline(DATA["width"], color="black", linestyle=":")
    right.set_title("The prior's width (dotted: precision 0.001)")
