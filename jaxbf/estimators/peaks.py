"""The heaviest mode of each data set, and how long the search for it must go on."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from jaxbf.estimators.method import Typical
from jaxbf.estimators.modes import laplace_log_mass
from jaxbf.estimators.scout import GLANCE, Effort, scout
from jaxbf.model.bijectors import Centring
from jaxbf.model.model import Arrays
from jaxbf.model.target import Target
from jaxbf.numerics.arrays import Array
from jaxbf.numerics.linear import inverse
from jaxbf.numerics.newton import Summit
from jaxbf.results.status import Diagnosis, first_diagnosis
from jaxbf.runtime.job import Job, choose, select
from jaxbf.runtime.programs import tracing

DENSE_SEARCH = 8192
"""A search of fewer points a round is repeated, if it shows that there are several optima."""
CONFIRMATIONS, MAX_SEARCHES = 4, 12


class Peak(NamedTuple):
    """The heaviest mode of each data set."""

    centring: Centring
    mode: Summit
    regular: Array
    """Whether it is a smooth peak."""
    rival_share: Array
    evaluations: Array
    nan_seen: Array
    optima: Array
    """How many local maxima were seen, however light."""
    concave: Array
    """Whether the log posterior was proved concave."""

    @property
    def typical(self) -> Typical:
        return Typical(self.mode.x, self.centring, self.nan_seen)

    def doubt(self, negligible: float) -> Array:
        """The diagnosis, if the posterior is anything but this one smooth peak."""
        return first_diagnosis(
            (~self.regular, Diagnosis.NO_MODE),
            (self.rival_share > negligible, Diagnosis.SEVERAL_MODES),
        )


def _search(job: Job, effort: Effort | None = None, centring: Centring | None = None) -> Peak:
    found = scout(job, effort, centring=centring)
    mode = select(found.modes, np.s_[:, 0])
    regular = mode.converged & mode.curved & (not any(job.target.integers))
    optima = ((found.log_mass > -np.inf) & found.modes.converged).sum(-1)
    seen = found.rival_share, found.evaluations, found.nan_seen, optima
    return Peak(found.centring, mode, regular, *seen, concave=np.zeros(job.size, bool))


def _confirmed(job: Job, peak: Peak, negligible: float) -> Peak:
    """Search again until the heaviest mode has been reached several times, or has a rival."""
    hits = np.ones(job.size, int)
    for number in range(1, MAX_SEARCHES):
        going = (hits < CONFIRMATIONS) & (peak.doubt(negligible) == Diagnosis.NONE)
        if not going.any():
            return peak
        again = job.reseeded(16, number)
        new = again.run_where(
            going, peak, lambda job, centring: _search(job, centring=centring), peak.centring
        )
        with np.errstate(all="ignore"):
            offsets = inverse(peak.mode.basis) @ (new.mode.x - peak.mode.x)[..., None]
            same = (offsets**2).sum((1, 2)) < 1
            gain = laplace_log_mass(new.mode) - laplace_log_mass(peak.mode)
        heavier = ~same & (gain > 0)
        best, other = choose(heavier, (new, peak), (peak, new))
        lighter_share = np.where(same, other.rival_share, np.exp(-abs(gain)))
        hits = np.where(heavier, 1, hits + (going & same))
        peak = best._replace(
            rival_share=np.fmax(best.rival_share, lighter_share),
            evaluations=peak.evaluations + going * new.evaluations,
            nan_seen=peak.nan_seen | new.nan_seen,
        )
    # A mode that most searches miss suggests others that all of them have missed.
    return peak._replace(rival_share=np.where(hits < CONFIRMATIONS, 1, peak.rival_share))


def concave_data_sets(job: Job) -> Array:
    """Which data sets of a large batch provably have a single mode, and no other mass."""
    if tracing() or not (job.many and job.target.may_be_concave):
        return np.zeros(job.size, bool)
    return job.run(_is_concave, together=None, brief=True)


def _is_concave(target: Target, data: Arrays, _seed: Array) -> Array:
    return jnp.asarray(target.is_concave(data))


def scout_batch(job: Job, negligible: float) -> Peak:
    """Each data set's heaviest mode. Only a proof of concavity spares it the search that it would
    get alone."""

    def full_search(job: Job) -> Peak:
        peak = _search(job)
        if tracing() or Effort.full(job.target).points >= DENSE_SEARCH:
            return peak
        return job.run_where(peak.optima > 1, peak, _confirmed, peak, negligible=negligible)

    if not (concave := concave_data_sets(job)).any():
        return full_search(job)
    found = _search(job, GLANCE)._replace(concave=concave)
    return job.run_where(~concave | (found.doubt(negligible) != Diagnosis.NONE), found, full_search)
