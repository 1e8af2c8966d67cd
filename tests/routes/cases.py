"""Models that the tests of the routes share, so that each compiles once."""

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from scipy import stats

from jaxbf import Model

# A conjugate regression, in which the slope's prior depends on the precision.
REGRESSION = Model(
    {
        "tau": dist.Gamma(3.0, 2.0),
        "a": lambda p, d: dist.Normal(0, 2 * p["tau"] ** -0.5),
        "b": lambda p, d: dist.Normal(0, p["tau"] ** -0.5),
    },
    lambda p, d: {"y": dist.Normal(p["a"] + p["b"] * d["x"], p["tau"] ** -0.5)},
    name="slope",
)
FLAT = REGRESSION.fix(b=0.0)
X = np.linspace(-1, 2, 14)
LINE = {"x": X, "y": 0.5 + 0.6 * X + 2 * np.sin(7.0 * np.arange(14) ** 2)}


class Conjugate:
    """The normal-gamma posterior of `REGRESSION`, or of `FLAT`."""

    def __init__(self, y=LINE["y"], slope=True):
        self.x = np.column_stack([np.ones(14), X])[:, : 1 + slope]
        variances = np.array([4.0, 1.0])[: 1 + slope]
        self.covariance = np.linalg.inv(np.diag(1 / variances) + self.x.T @ self.x)
        self.mean = self.covariance @ self.x.T @ y
        self.shape, self.rate = 3 + 7, 2 + (y @ y - y @ self.x @ self.mean) / 2
        scatter = 2 / 3 * (np.eye(14) + self.x * variances @ self.x.T)
        self.log_evidence = stats.multivariate_t(shape=scatter, df=6).logpdf(y)

    @property
    def slope(self):
        scale = np.sqrt(self.covariance[1, 1] * self.rate / self.shape)
        return stats.t(2 * self.shape, self.mean[1], scale)

    def draws(self, *shape, seed=0, correlation=0.0):
        """Exact draws, which follow an autoregression along the last axis."""
        z = np.random.default_rng(seed).normal(size=(*shape, 1 + len(self.mean)))
        for step in range(1, shape[-1] if correlation else 0):
            z[..., step, :] *= np.sqrt(1 - correlation**2)
            z[..., step, :] += correlation * z[..., step - 1, :]
        tau = stats.gamma(self.shape, scale=1 / self.rate).ppf(stats.norm.cdf(z[..., 0]))
        offsets = z[..., 1:] @ np.linalg.cholesky(self.covariance).T
        beta = np.moveaxis(self.mean + offsets / np.sqrt(tau)[..., None], -1, 0)
        return {"tau": tau} | dict(zip("ab", beta, strict=False))


def measured(prior):
    """One measurement, of known error, of each element of theta."""
    return Model({"theta": prior}, lambda p, d: {"y": dist.Normal(p["theta"], d["error"])})


NORMAL = measured(dist.Normal())

# Cushny and Peebles (1905), as tabulated by Student (1908): the second drug less the first.
SLEEP = {"y": [1.2, 2.4, 1.3, 1.3, 0.0, 1.0, 1.8, 0.8, 4.6, 1.4]}
FLAT_PRIOR = dist.ImproperUniform(dist.constraints.real, (), ())
JZS = Model(
    {"log_sigma": FLAT_PRIOR, "delta": dist.Cauchy(0, 0.5**0.5)},
    lambda p, d: {"y": dist.Normal(p["delta"] * jnp.exp(p["log_sigma"]), jnp.exp(p["log_sigma"]))},
    name="effect",
)


def assert_covers(errors, standard_errors):
    """The error bars are neither too narrow nor uselessly wide."""
    z = np.asarray(errors) / standard_errors
    assert np.mean(abs(z) < 2) >= 0.88
    assert 0.4 < np.sqrt(np.mean(z**2)) < 1.25
