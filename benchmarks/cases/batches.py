"""The models of the batch benchmark. Each data set is drawn from the model's own prior."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist

import jaxbf

DELAYS = np.array([1.0, 3, 6, 9, 12, 18])
DOSES = np.array([0.25, 0.5, 1, 2, 4, 8, 16, 32])


class Case(NamedTuple):
    prior: dict
    response: Callable
    """The distribution of y, given the parameters and the predictors."""
    null: dict
    """The values at which the nested model fixes its parameters."""
    predictors: Any = None
    """Their shape, if there are any. They are standard normal."""

    def model(self):
        return jaxbf.Model(self.prior, lambda p, d: {"y": self.response(p, d)}, name="full")

    def log_likelihood(self, p, d):
        return self.response(p, d).log_prob(d["y"])

    def generate(self, key):
        x_key, y_key, *keys = jax.random.split(key, 2 + len(self.prior))
        parameters = {k: self.prior[k].sample(own) for k, own in zip(self.prior, keys, strict=True)}
        data = {"x": jax.random.normal(x_key, self.predictors)} if self.predictors else {}
        return data | {"y": self.response(parameters, data).sample(y_key)}


CASES = {
    "logistic": Case(
        {"a": dist.Normal(0, 2.5), "b": dist.Normal(0, 2.5)},
        lambda p, d: dist.Bernoulli(logits=p["a"] + p["b"] * d["x"]),
        {"b": 0.0},
        (50,),
    ),
    "saturation": Case(
        {"top": dist.LogNormal(3, 1), "half": dist.LogNormal(1, 1)},
        lambda p, d: dist.Poisson(p["top"] * DOSES / (p["half"] + DOSES)),
        {"half": 2.0},
    ),
    "forgetting": Case(
        {"a": dist.Uniform(0, 1.5), "b": dist.Uniform(0, 1.5)},
        lambda p, d: dist.Binomial(
            100, jnp.clip(p["a"] * jnp.exp(-p["b"] * DELAYS), 1e-5, 1 - 1e-5)
        ),
        {"a": 1.0},
    ),
    "cauchy": Case(
        {"mu": dist.Normal(0, 10)},
        lambda p, d: dist.Cauchy(p["mu"], 1).expand([10]),
        {"mu": 0.0},
    ),
    "regression": Case(
        {"a": dist.Normal(), "b": dist.Normal().expand([8]), "s": dist.LogNormal(0, 0.5)},
        lambda p, d: dist.Normal(p["a"] + d["x"] @ p["b"], p["s"]),
        {"b": 0.0},
        (100, 8),
    ),
}
