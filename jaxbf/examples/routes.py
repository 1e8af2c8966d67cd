"""The routes that start from posterior draws or from Markov chains, for both case studies."""

from typing import Any

import jaxbf


def other_routes(
    first: jaxbf.Model, second: jaxbf.Model, data: Any
) -> dict[str, jaxbf.BayesFactor]:
    samples = [jaxbf.posterior(model, data, key=1) for model in (first, second)]
    jumps = jaxbf.product_space([first, second], data)
    return {
        "Bridge sampling": jaxbf.bayes_factor(first, second, data, samples=samples),
        "Product-space MCMC": jumps.inclusion([jumps.names[0]]),
    }


def print_routes(routes: dict[str, jaxbf.BayesFactor]) -> None:
    for label, factor in routes.items():
        error = factor.bf * factor.standard_error
        print(f"  {label:22}{factor.bf:10.5g} ± {error:.2g} {factor.message}".rstrip())
