"""The problems of the time-to-accuracy benchmark, as priors and a log likelihood.

This module does not import jaxbf, so that a peer's cold start does not pay for it.
"""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist

jax.config.update("jax_enable_x64", True)


def forgetting(curve=lambda b, t: jnp.exp(-b * t)):
    """Myung (2003), after Murdock (1961)."""

    def log_likelihood(p, d):
        rate = jnp.clip(p["a"] * curve(p["b"], d["t"]), 1e-5, 1 - 1e-5)
        return dist.Binomial(100, rate).log_prob(d["k"])

    data = {"t": np.array([1.0, 3, 6, 9, 12, 18]), "k": np.array([94, 77, 40, 26, 24, 16])}
    return {"a": dist.Uniform(0.0, 1.5), "b": dist.Uniform(0.0, 1.5)}, log_likelihood, data


def forgetting_pair():
    return forgetting(), forgetting(lambda b, t: t**-b)


def challenger():
    """Dalal, Fowlkes and Hoadley (1989)."""

    def log_likelihood(p, d):
        return dist.Bernoulli(logits=-(p["beta"] * d["t"] + p["alpha"])).log_prob(d["y"])

    damaged = [53, 57, 58, 63, 70, 70, 75]
    intact = [66, 67, 67, 67, 68, 69, 70, 70, 72, 73, 75, 76, 76, 78, 79, 81]
    data = {"t": np.array(damaged + intact, float), "y": np.repeat([1, 0], [7, 16])}
    vague = dist.Normal(0.0, 0.001**-0.5)
    return {"alpha": vague, "beta": vague}, log_likelihood, data


def logistic():
    """A synthetic stand-in for the Pima data: 532 rows and five coefficients."""
    generator = np.random.default_rng(0)
    x = np.column_stack([np.ones(532), generator.normal(size=(532, 4))])
    y = (generator.logistic(size=532) < x @ [-1, 0.6, 1.1, 0.6, 0.5]).astype(int)

    def log_likelihood(p, d):
        return dist.Bernoulli(logits=d["x"] @ p["beta"]).log_prob(d["y"])

    return {"beta": dist.Normal(0.0, 10.0).expand([5])}, log_likelihood, {"x": x, "y": y}


def eight_schools(centred=True):
    """Rubin (1981). An expert would hand the peers the non-centred form."""

    def log_likelihood(p, d):
        theta = p["theta"] if centred else p["mu"] + p["tau"] * p["theta"]
        return dist.Normal(theta, d["errors"]).log_prob(d["y"])

    def groups(p, d):
        return dist.Normal(p["mu"], p["tau"]).expand([8])

    theta = groups if centred else dist.Normal(0.0, 1.0).expand([8])
    prior = {"mu": dist.Normal(0.0, 5.0), "tau": dist.HalfCauchy(5.0), "theta": theta}
    y, errors = np.array([[28.0, 8, -3, 7, -1, 1, 18, 12], [15, 10, 16, 11, 9, 11, 10, 18]])
    return prior, log_likelihood, {"y": y, "errors": errors}


def linear_50():
    generator = np.random.default_rng(1)
    correlation = 0.9 ** abs(np.subtract.outer(range(50), range(50)))
    x = generator.normal(size=(150, 50)) @ np.linalg.cholesky(correlation).T
    y = x @ generator.normal(size=50) + generator.normal(size=150)

    def log_likelihood(p, d):
        return dist.Normal(d["x"] @ p["beta"], 1.0).log_prob(d["y"])

    return {"beta": dist.Normal(0.0, 1.0).expand([50])}, log_likelihood, {"x": x, "y": y}


def eggbox():
    """Feroz, Hobson and Bridges (2009)."""
    prior = {"x": dist.Uniform(0.0, 10 * np.pi).expand([2])}
    return prior, lambda p, d: (2 + jnp.prod(jnp.cos(p["x"] / 2))) ** 5, {}


def shells():
    """Two thin rings, from the same paper."""

    def log_likelihood(p, d):
        radii = jnp.linalg.norm(p["x"] - np.array([[-3.5, 0], [3.5, 0]]), axis=1)
        return jax.nn.logsumexp(dist.Normal(2.0, 0.1).log_prob(radii))

    return {"x": dist.Uniform(-6.0, 6.0).expand([2])}, log_likelihood, {}


def unequal_peaks():
    centres = 2.5 * np.array([[1, 1, 1, 1], [-1, -1, -1, -1], [1, -1, 1, -1]])
    widths = np.array([[0.3], [0.6], [1.0]])

    def log_likelihood(p, d):
        terms = dist.Normal(centres, widths).log_prob(p["x"]).sum(1)
        return jax.nn.logsumexp(np.log([0.3, 0.5, 0.2]) + terms)

    return {"x": dist.Uniform(-6.0, 6.0).expand([4])}, log_likelihood, {}


REGULAR = {f.__name__: f for f in (forgetting, challenger, logistic, eight_schools, linear_50)}
MULTIMODAL = {f.__name__: f for f in (eggbox, shells, unequal_peaks)}


def for_peers(name):
    return (
        eight_schools(centred=False) if name == "eight_schools" else (REGULAR | MULTIMODAL)[name]()
    )
