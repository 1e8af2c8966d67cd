"""The yardstick of simulation studies: logistic regression against an intercept, on 50 rows."""

from functools import cache

import jax
import numpy as np
import numpyro.distributions as dist

import jaxbf


@cache
def yardstick():
    slope = jaxbf.Model(
        prior={"a": dist.Normal(0, 2.5), "b": dist.Normal(0, 2.5)},
        likelihood=lambda p, d: {"y": dist.Bernoulli(logits=p["a"] + p["b"] * d["x"])},
        name="slope",
    )
    return slope, slope.fix(b=0.0)


def logistic_data(key):
    x_key, y_key = jax.random.split(key)
    x = jax.random.normal(x_key, (50,))
    return {"x": x, "y": jax.random.bernoulli(y_key, jax.nn.sigmoid(0.5 * x))}


def batch_of(generate, count):
    keys = jax.random.split(jax.random.key(1), count)
    return jax.tree.map(np.asarray, jax.jit(jax.vmap(generate))(keys))
