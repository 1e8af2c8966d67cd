"""Two-parameter models, each written for jaxbf, plain JAX, NumPy and Numba.

Both priors are uniform on (0, 1.5), which is the cheapest for the baselines to draw. `term` is one
row's log likelihood without its constant, for any array module; the baselines skip the constant.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist

import jaxbf


def prior():
    return {"a": dist.Uniform(0, 1.5), "b": dist.Uniform(0, 1.5)}


@dataclass(frozen=True)
class Case:
    kind: str
    rows: int
    distribution: Callable
    term: Callable

    @property
    def name(self):
        return f"{self.kind}-{self.rows}"

    @cached_property
    def data(self):
        x = np.linspace(0.2, 3, self.rows)
        y = self.distribution(0.7, 0.4, x).sample(jax.random.key(self.rows))
        return {"x": x, "y": np.asarray(y, float)}

    @cache  # noqa: B019
    def model(self, form):
        def likelihood(p, d):
            return {"y": self.distribution(p["a"], p["b"], d["x"])}

        def by_hand(p, d):
            return self.term(jnp)(p["a"], p["b"], d["x"], d["y"])

        if form == "likelihood":
            return jaxbf.Model(prior(), likelihood)
        return jaxbf.Model(prior(), log_likelihood=by_hand)


def _binomial(xp):
    def term(a, b, x, y):
        rate = xp.minimum(xp.maximum(a * xp.exp(-b * x), 1e-5), 1 - 1e-5)
        return y * xp.log(rate) + (100 - y) * xp.log(1 - rate)

    return term


def _logistic(xp):
    def term(a, b, x, y):
        score = a + b * x
        return y * score - xp.maximum(score, 0) - xp.log1p(xp.exp(-xp.abs(score)))

    return term


def _line(xp):
    return lambda a, b, x, y: -0.5 * (y - a - b * x) ** 2


def _saturation(xp):
    return lambda a, b, x, y: -0.5 * ((y - a * x / (b + x)) / 0.3) ** 2


def _log_linear(xp):
    return lambda a, b, x, y: y * (a + b * x) - xp.exp(a + b * x)


def _decay(xp):
    def term(a, b, x, y):
        rate = 5 * a * x**-b + 1
        return y * xp.log(rate) - rate

    return term


_KINDS = {
    "binomial_decay": (
        lambda a, b, x: dist.Binomial(100, jnp.clip(a * jnp.exp(-b * x), 1e-5, 1 - 1e-5)),
        _binomial,
    ),
    "bernoulli_logit": (lambda a, b, x: dist.Bernoulli(logits=a + b * x), _logistic),
    "normal_line": (lambda a, b, x: dist.Normal(a + b * x, 1.0), _line),
    "normal_saturation": (lambda a, b, x: dist.Normal(a * x / (b + x), 0.3), _saturation),
    "poisson_log_linear": (lambda a, b, x: dist.Poisson(jnp.exp(a + b * x)), _log_linear),
    "poisson_power": (lambda a, b, x: dist.Poisson(5 * a * x**-b + 1), _decay),
}


CASES = [Case(kind, rows, *_KINDS[kind]) for kind in _KINDS for rows in (6, 50, 1000)]
FORGETTING = Case("binomial_decay", 6, *_KINDS["binomial_decay"])
