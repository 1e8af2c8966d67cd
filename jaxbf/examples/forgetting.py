"""Does memory fade exponentially, or by a power law?

The data are the items recalled out of 100 after each delay, from Myung (2003), Journal of
Mathematical Psychology 47, after Murdock (1961).
"""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist

import jaxbf
from jaxbf.examples.routes import other_routes, print_routes

DATA = {"t": np.array([1, 3, 6, 9, 12, 18]), "recalled": np.array([94, 77, 40, 26, 24, 16])}
CURVES: dict[str, Callable] = {
    "exponential": lambda a, b, t: a * jnp.exp(-b * t),
    "power": lambda a, b, t: a * t**-b,
}


def forgetting(name: str) -> jaxbf.Model:
    def likelihood(p: Any, d: Any) -> dict:
        rate = CURVES[name](p["a"], p["b"], d["t"])
        rate = jnp.where(rate <= 0, 1e-5, jnp.where(rate >= 1, 1 - 1e-5, rate))
        return {"recalled": dist.Binomial(100, rate)}

    prior = {"a": dist.Uniform(0, 1.5), "b": dist.Uniform(0, 1.5)}
    return jaxbf.Model(prior, likelihood, name=name)


exponential, power = map(forgetting, CURVES)


def fit_statistics(model: jaxbf.Model) -> dict[str, float]:
    best = jaxbf.maximum_likelihood(model, DATA)
    fitted = np.asarray(CURVES[str(model.name)](**best.parameters, t=DATA["t"]))
    observed = DATA["recalled"] / 100
    return {
        "-log likelihood at (1, 1)": -jaxbf.log_likelihood(model, DATA, {"a": 1, "b": 1}),
        "best a": best.parameters["a"],
        "best b": best.parameters["b"],
        "maximum log likelihood": best.log_likelihood,
        "correlation with the data": np.corrcoef(fitted, observed)[0, 1],
        "squared error": np.sum((fitted - observed) ** 2),
        "AIC": best.aic,
        "BIC": best.bic,
    }


def factors() -> dict[str, jaxbf.BayesFactor]:
    methods = {
        "A 150 x 150 grid": jaxbf.Grid(150),
        "A million random prior draws": jaxbf.MonteCarlo(1_000_000, sequence="random"),
        "The default method": jaxbf.Auto(),
    }
    return {
        label: jaxbf.bayes_factor(exponential, power, DATA, method=method)
        for label, method in methods.items()
    }


def report() -> None:
    print("Forgetting curves: a exp(-bt) against a t^(-b)\n")
    print(f"{'':28}{'exponential':>13}{'power':>13}")
    first, second = map(fit_statistics, (exponential, power))
    for label in first:
        print(f"{label:28}{first[label]:13.5f}{second[label]:13.5f}")
    for label, factor in factors().items():
        print(f"\n{label}: {factor.bf:.2f}\n{factor}")
    print("\nOther routes to the same Bayes factor:")
    print_routes(other_routes(exponential, power, DATA))


def draw(left: Any, right: Any) -> None:
    jaxbf.plot.fit([exponential, power], DATA, x="t", ax=left)
    left.set(title="Best fits", xlabel="delay (seconds)", ylabel="items recalled out of 100")
    left.set(xticks=DATA["t"], ylim=(0, 100))
    method = jaxbf.MonteCarlo(1_000_000, sequence="random")
    running = jaxbf.convergence(exponential, power, DATA, method=method)
    truth = jaxbf.bayes_factor(exponential, power, DATA, method=jaxbf.Grid(1000)).log_bf
    jaxbf.plot.convergence(running, truth=float(truth), ax=right).set_title("Random prior draws")
