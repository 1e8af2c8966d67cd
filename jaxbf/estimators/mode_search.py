"""Runs rounds of the search for modes until each data set has grounds to stop."""

import math
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

from jaxbf.estimators.method import Typical
from jaxbf.inference import policy
from jaxbf.inference.policy import Effort
from jaxbf.inference.search import Search, search_from, search_round
from jaxbf.model.bijectors import Centring
from jaxbf.model.model import Arrays
from jaxbf.model.target import Target
from jaxbf.numerics.arrays import Array, is_traced
from jaxbf.numerics.linear import triangular_inverse
from jaxbf.numerics.trees import repeated, select
from jaxbf.results.status import Diagnosis, first_diagnosis
from jaxbf.runtime.job import Job
from jaxbf.runtime.runner import Runner

MAX_COORDINATES = 2000


def check_dimension(*jobs: Job) -> None:
    """Refuse models too large for methods that hold a dense covariance."""
    if (dimension := max(job.target.dimension for job in jobs)) > MAX_COORDINATES:
        raise ValueError(
            f"The model has {dimension:,} parameters, and the limit is {MAX_COORDINATES:,}. "
            "Integrate some of them out in the likelihood."
        )


def dense_effort(target: Target) -> Effort:
    effort = policy.dense_effort(target.cost.work, target.dimension, target.cost.is_rugged)
    # No number of points would fill a hierarchy's dimensions.
    hierarchy = target.children and target.dimension > 4
    return effort._replace(points=min(effort.points, 2048)) if hierarchy else effort


def first_effort(job: Job) -> Effort:
    short = job.many and not job.target.cost.is_rugged
    return policy.SHORT if short else dense_effort(job.target)


def one_round(runner: Runner, search: Search | None, effort: Effort) -> Search:
    """It starts a search if there is none."""
    cost, dimension = runner.target.cost, runner.target.dimension
    search = search or repeated(Search.start(dimension, effort), runner.size)
    if runner.job.is_single and not runner.job.is_traced and (cost.work > 2000 or effort.modes > 8):
        # Only the host can skip the starts that have finished, which saves more than compiling.
        return repeated(runner.run_alone(search_round, select(search, 0), effort), 1)
    work = max(effort.points * (cost.work + 20 * dimension**2), 2**17)
    return runner.run(search_round, search, work=work, effort=effort)


def centred(runner: Runner, effort: Effort) -> tuple[Runner, Array]:
    """In coordinates that suit the main mode, and the evaluations that it took."""
    spent = np.zeros(runner.size, int)
    effort = policy.CENTRING._replace(max_differenced=effort.max_differenced)
    for number in range(policy.CENTRING_ROUNDS * (runner.centring is not None)):
        search = one_round(runner.reseeded("centring", number), None, effort)
        mode = select(search.modes, np.s_[:, 0])
        each = mode.x, (triangular_inverse(mode.scale) ** 2).sum(-2), runner.centring
        runner = runner.centred(runner.job.run(_recentre, *each, work=1, brief=True))
        spent = spent + search.evaluations
    return runner, spent


def _recentre(
    target: Target, data: Arrays, _seed: Array, x: Array, curvature: Array, centring: Centring
) -> Centring:
    return target.recentre(x, curvature, data, centring)


def find_modes(
    runner: Runner, starts: Array | None = None, budget: float = np.inf, centre: bool = True
) -> tuple[Runner, Search, Array]:
    """The runner in the coordinates that were searched, the search, and whether it is settled.

    Args:
        starts: More of them, in uncentred columns for each data set.
        budget: The evaluations after which no further round begins.
    """
    runner.compile_ahead()
    effort = first_effort(runner.job)
    runner, spent = centred(runner, effort) if centre else (runner, np.zeros(runner.size, int))
    concave = _concave_data_sets(runner.job)

    def searched(runner: Runner, starts: Array | None) -> tuple[Search, Array]:
        search = one_round(runner.reseeded("search"), None, effort)
        if starts is not None:
            search = runner.run(search_from, search, starts, effort=effort)
        if is_traced(search):
            # A trace cannot stop early, so it follows up the first round and goes no further.
            search = one_round(runner.reseeded("follow-up"), search, effort)
            return search, np.ones(runner.size, bool)
        if runner.job.is_single:
            # One more round is often enough, if the first saw only one optimum.
            search = search_on(runner, search, effort, budget, rounds=int(search.optima[0] <= 1))
            settled = search.is_settled(effort)
            return (search, settled) if settled else search_widely(runner, search, budget)
        search = search_on(runner, search, effort, budget, effort.max_starts // effort.starts)
        return search, search.is_settled(effort)

    if concave.any():
        search = one_round(runner.reseeded("concave"), None, policy.CONCAVE)
        proved = concave & search.modes.regular[:, 0]
        found = _with_shapes_of(effort, search), proved
        search, settled = runner.run_where(~proved, found, searched, starts)
    else:
        search, settled = searched(runner, starts)
    return runner, search._replace(evaluations=search.evaluations + spent), settled


def search_on(runner: Runner, search: Search, effort: Effort, budget: float, rounds: int) -> Search:
    def going(search: Search) -> Array:
        return ~search.is_settled(effort) & (search.evaluations < budget)

    return runner.repeat(partial(one_round, effort=effort), search, going, rounds)


def search_widely(
    runner: Runner, search: Search, budget: float, starts: Array | None = None
) -> tuple[Search, Array]:
    """For one data set: at least one more round, with many starts. Also whether it is settled."""
    target, runner = runner.target, runner.reseeded("wide", int(search.starts[0]))
    effort = policy.wide_effort(target.cost.work, target.dimension, target.cost.is_rugged)
    search = _with_shapes_of(effort, search)
    if starts is not None:
        search = runner.run(search_from, search, starts, effort=effort)
    if search.evaluations < budget:
        search = one_round(runner, search, effort)
    # By the least number of starts, any narrow basin has been screened for.
    later = effort._replace(points=min(effort.points, policy.MAX_LATE_POINTS))
    for stage, (each, until) in enumerate(
        [(effort, effort.min_starts), (later, effort.max_starts)]
    ):
        rounds = math.ceil((until - search.starts[0]) / effort.starts)
        search = search_on(runner.reseeded("stage", stage), search, each, budget, rounds)
    # Light optima may never run out. What must not be in doubt is where the mass is.
    modes = search.modes
    confirmed = (modes.hits[:, 0] > 1) & (search.starts >= effort.min_starts)
    confirmed &= modes.lucky_share() < policy.MAX_LUCKY_SHARE
    return search, search.is_settled(effort) | confirmed


def _with_shapes_of(effort: Effort, search: Search) -> Search:
    """The same searches, with as many places for modes and pending starts as this effort has."""

    def resized(old: Array, blank: Array) -> Array:
        new = np.array(np.broadcast_to(blank, (len(old), *blank.shape)))
        shared = tuple(map(slice, np.minimum(old.shape, new.shape)))
        new[shared] = old[shared]
        return new

    return jax.tree.map(resized, search, Search.start(search.pending.shape[1], effort))


def _concave_data_sets(job: Job) -> Array:
    """Which data sets of a large batch provably have a single mode, and no other mass."""
    if not (job.many and job.target.may_be_concave and not job.is_traced):
        return np.zeros(job.size, bool)
    return job.run(_is_concave, work=1, brief=True)


def _is_concave(target: Target, data: Arrays, _seed: Array) -> Array:
    return jnp.asarray(target.is_concave(data))


def doubt_of_one_mode(runner: Runner, search: Search, settled: Array, negligible: float) -> Array:
    """The diagnosis, if the posterior is anything but one smooth peak."""
    return first_diagnosis(
        (~search.modes.regular[:, 0] | any(runner.target.integers), Diagnosis.NO_MODE),
        (~settled | ~(search.rival_share < negligible), Diagnosis.SEVERAL_MODES),
    )


def at_main_mode(runner: Runner, search: Search) -> Typical:
    return Typical(search.modes.x[:, 0], runner.centring, search.nan_seen)
