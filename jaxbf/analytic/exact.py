"""Marginal likelihoods of conjugate models, with every constant included.

The count models use Bayes' theorem backwards: evidence = likelihood × prior / posterior, at any
one parameter value. At the posterior mean no two of these are huge and cancel.
"""

import math
from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxbf.analytic.inputs import Checks, as_design, as_floats
from jaxbf.model.row_labels import require_aligned, row_labels
from jaxbf.numerics.arrays import Array, is_traced, namespace
from jaxbf.numerics.quadrature import Integral
from jaxbf.numerics.saddle_point import (
    log_beta,
    log_dirichlet_multinomial,
    log_gamma_density,
    log_poisson,
)
from jaxbf.results.evidence import Evidence
from jaxbf.results.fingerprints import fingerprint
from jaxbf.runtime.batches import to_host
from jaxbf.runtime.kernels import Kernel, evaluate


def binomial(successes: Any, trials: Any, *, a: Any = 1, b: Any = 1) -> Evidence:
    """The evidence for successes ~ Binomial(trials, p), where p ~ Beta(a, b)."""
    checks = Checks()
    counts = checks.successes_in_trials(successes, trials)
    prior = checks.positive("a", a), checks.positive("b", b)
    return _evidence(
        "beta-binomial", ("successes", counts[0][..., None]), _binomial, checks, *counts, *prior
    )


def poisson(counts: Any, *, shape: Any, rate: Any) -> Evidence:
    """The evidence for counts, along the last axis, that share a mean ~ Gamma(shape, rate)."""
    checks = Checks()
    counts = checks.counts("counts", counts if as_floats("counts", counts).ndim else [counts])
    prior = checks.positive("shape", shape), checks.positive("rate", rate)
    return _evidence(
        "gamma-Poisson", ("counts", counts), _poisson, checks, *prior, vectors=(counts,)
    )


def multinomial(counts: Any, *, concentration: Any) -> Evidence:
    """The evidence for counts of categories, along the last axis, under a Dirichlet prior.

    `concentration` is one number for all the categories, or has one for each on its last axis.
    """
    checks = Checks()
    require_aligned(
        {"counts": row_labels(counts, -1), "concentration": row_labels(concentration, -1)}
    )
    counts = checks.counts("counts", counts)
    if not (categories := counts.shape[-1]):
        raise ValueError("counts is empty. Give it a count for each category.")
    concentration = _one_for_each("concentration", concentration, categories, "category")
    checks.positive("concentration", concentration.min(-1))
    checks.positive("concentration", concentration.max(-1))
    vectors = counts, concentration
    return _evidence(
        "Dirichlet-multinomial", ("counts", counts), _multinomial, checks, vectors=vectors
    )


def linear_regression(
    x: Any, y: Any, *, mean: Any, precision: Any, shape: Any, rate: Any
) -> Evidence:
    """The evidence for y ~ Normal(x β, σ²) under the normal-gamma prior.

    β ~ Normal(mean, σ² precision⁻¹) and 1/σ² ~ Gamma(shape, rate). `x` has a row for each
    observation; add a column of ones for an intercept. `precision` is a matrix, its diagonal, or
    one number.
    """
    checks = Checks()
    by_predictor = {"the columns of x": row_labels(x, 1), "mean": row_labels(mean, -1)}
    require_aligned(by_predictor | {"precision": row_labels(precision, -1)})
    x, y = as_design(x, y, checks)
    n, p = x.shape[-2:]
    mean = _one_for_each("mean", mean, p, "column of x")
    checks.require((abs(mean) < np.inf).all(-1), "mean must be finite, but it is {}.", mean)
    prior = checks.positive("shape", shape), checks.positive("rate", rate, 1e-100, 1e100)
    root = _precision_root(precision, p, checks)

    # The prior acts as p more observations. Factoring them with the data, rather than forming
    # x'x, keeps the digits of a nearly perfect fit.
    xp = namespace(x, y, mean, root)
    with np.errstate(all="ignore"):
        centred = y[..., None] - x @ mean[..., None]
        batch = np.broadcast_shapes(centred.shape[:-2], root.shape[:-2])
        blocks = [[x, centred], [root, np.zeros((p, 1))]]
        rows = xp.block([[xp.broadcast_to(b, batch + b.shape[-2:]) for b in r] for r in blocks])
        diagonal = abs(xp.linalg.diagonal(xp.linalg.qr(rows, mode="r")))
        log_shrinkage = xp.log(xp.linalg.diagonal(root) / diagonal[..., :p]).sum(-1)
        summary = log_shrinkage - n / 2 * math.log(2 * math.pi) + math.lgamma(n / 2)
        residual = diagonal[..., p] ** 2
    values = summary, residual, np.float64(n), *prior
    return _evidence("linear regression", ("y", y), _linear_regression, checks, *values)


def _evidence(
    name: str,
    observed: tuple[str, Array],
    kernel: Kernel,
    checks: Checks,
    *values: Array,
    vectors: tuple[Array, ...] = (),
) -> Evidence:
    """`observed` is the name of the observations, and their values along a last axis."""
    log_evidence, error, status = evaluate(kernel, checks, *values, vectors=vectors)
    (entry, data), fingerprints = observed, dict[str, Array]()
    if not is_traced(data, log_evidence) and data.size:
        checksums = fingerprint(np.reshape(data, (-1, data.shape[-1]))).reshape(data.shape[:-1])
        fingerprints[entry] = np.broadcast_to(checksums, np.shape(log_evidence))
    return Evidence(
        log_evidence,
        error,
        name,
        status=status,
        method="closed form",
        observed=(entry,),
        fingerprints=fingerprints,
    ).warned()


def _one_for_each(name: str, value: Any, size: int, item: str) -> Array:
    value = as_floats(name, value)
    if value.shape[-1:] not in ((), (1,), (size,)):
        raise ValueError(
            f"{name} needs one number, or one for each {item} ({size}), but its shape is "
            f"{value.shape}."
        )
    return value * np.ones(size)


def _precision_root(precision: Any, p: int, checks: Checks) -> Array:
    """The upper Cholesky factor."""
    precision = as_floats("precision", precision)
    xp = namespace(precision)
    if precision.ndim < 2:
        precision = xp.diag(_one_for_each("precision", precision, p, "column of x"))
    if precision.shape[-2:] != (p, p):
        raise ValueError(f"precision must be {p} × {p}, but its shape is {precision.shape}.")
    # JAX's factorisation gives NaN for one bad matrix, where NumPy's would stop the batch.
    root = to_host(jnp.linalg.cholesky(precision)).mT
    with np.errstate(invalid="ignore"):
        scales = xp.sqrt(xp.linalg.diagonal(precision))
        symmetric = abs(precision - precision.mT) <= 1e-6 * scales[..., None] * scales[..., None, :]
    holds = (symmetric & (abs(root) < np.inf)).all((-2, -1))
    checks.require(holds, "precision must be finite, symmetric and positive definite.")
    return root


def _binomial(successes: Array, failures: Array, a: Array, b: Array) -> Integral:
    return _multinomial(jnp.stack([successes, failures]), jnp.stack([a, b]))


def _multinomial(counts: Array, concentration: Array) -> Integral:
    return Integral.exactly(log_dirichlet_multinomial(counts, concentration))


def _poisson(shape: Array, rate: Array, counts: Array) -> Integral:
    posterior = shape + counts.sum(0)
    mean = posterior / (rate + len(counts))
    update = log_gamma_density(rate * mean, shape) - log_gamma_density(posterior, posterior)
    return Integral.exactly(log_poisson(counts, mean).sum(0) + update)


def _linear_regression(
    log_constant: Array, residual: Array, n: Array, shape: Array, rate: Array
) -> Integral:
    misfit = shape * jnp.log1p(residual / (2 * rate)) + n / 2 * jnp.log(rate + residual / 2)
    return Integral.exactly(log_constant - log_beta(shape, n / 2) - misfit)
