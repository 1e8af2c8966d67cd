"""The known answers to the problems in `accuracy`, none of them found with jaxbf."""

import itertools
from functools import cache

import jax
import numpy as np
from scipy import optimize, special, stats

from benchmarks.cases.accuracy import for_peers, forgetting_pair


def logistic_truth(x, y):
    """Gauss-Hermite quadrature around the mode."""

    def log_density(beta):
        fit = special.log_expit((2 * y - 1) * (beta @ x.T)).sum(-1)
        return fit + stats.norm(0, 10).logpdf(beta).sum(-1)

    mode = optimize.minimize(lambda beta: -log_density(beta), np.zeros(5)).x
    chance = special.expit(x @ mode)
    root = np.linalg.cholesky(np.linalg.inv(x.T * chance * (1 - chance) @ x))
    nodes, weights = np.polynomial.hermite_e.hermegauss(7)
    z, log_weights = (
        np.array(list(itertools.product(v, repeat=5))) for v in (nodes, np.log(weights))
    )
    terms = log_density(mode + z @ root.T) + (log_weights + z**2 / 2).sum(1)
    return special.logsumexp(terms) + np.linalg.slogdet(root)[1]


@cache
def truth(name):
    data = for_peers(name)[2]
    if name == "logistic":
        return logistic_truth(**data)
    if name == "linear_50":
        return stats.multivariate_normal(cov=data["x"] @ data["x"].T + np.eye(150)).logpdf(
            data["y"]
        )
    if name == "unequal_peaks":
        inside = np.diff(stats.norm(2.5, np.array([[0.3], [0.6], [1.0]])).cdf([-6, 6]))[:, 0]
        return np.log(inside**4 @ [0.3, 0.5, 0.2] / 12**4)
    by_quadrature = {
        "forgetting": -26.042286,
        "challenger": -19.980587,
        "eight_schools": -31.311347,
        "eggbox": 235.855940,
        "shells": -1.745642,
    }
    return by_quadrature[name]


def forgetting_log_bf():
    """By the midpoint rule, on a grid far finer than any that is measured."""
    axis = (np.arange(2000) + 0.5) * 1.5 / 2000

    def log_sum(_prior, log_likelihood, data):
        def line(a):
            terms = log_likelihood({"a": a, "b": axis[:, None]}, data)
            return jax.nn.logsumexp(terms.sum(1))

        return float(jax.nn.logsumexp(jax.lax.map(line, axis)))

    first, second = forgetting_pair()
    return log_sum(*first) - log_sum(*second)
