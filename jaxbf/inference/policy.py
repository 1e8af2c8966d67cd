"""How hard the estimators work, and what they accept. Each threshold names what needs it."""

import math
from typing import Any, Final, NamedTuple


class Effort(NamedTuple):
    """One round of the search for modes, and when the rounds may stop."""

    points: int
    """Drawn from the prior and screened."""
    densest: int
    random: int
    weak: int
    """Optimisations from the densest points, from random ones, and under a weakened prior."""
    steps: int
    modes: int
    """How many are remembered."""
    min_starts: int = 0
    """Once a second optimum has been seen, however light."""
    max_starts: int = 0
    max_differenced: int = 12
    """Up to this dimension, derivatives come from values, so that no gradient is compiled."""
    tolerance: float = 1e-4
    """On the squared Newton step, in standard deviations."""
    quorum: int = 0
    """If this many starts have found smooth modes, the hill-valley test judges the slower ones."""
    neighbours: int = 1
    """The modes that a screened point is tested against."""
    crossover: bool = False
    """Whether half the points keep all but a coordinate or so of the best mode."""

    @property
    def starts(self) -> int:
        return self.densest + self.random + self.weak


CONCAVE: Final = Effort(32, 1, 0, 0, steps=30, modes=1, max_differenced=4)
"""In a large batch, for a data set whose log posterior is proved concave."""
SHORT: Final = Effort(
    256, 2, 4, 2, 24, modes=6, quorum=4, min_starts=24, max_starts=192, max_differenced=4
)
"""In a large batch, for a model with no term that could make a narrow basin."""


def dense_effort(work: int, dimension: int, rugged: bool) -> Effort:
    """The first round for one data set. A model's cost may reduce the points, but never the starts.

    In a rugged model they must land on a needle that is a thousandth as wide as the prior.
    """
    budget, most = (6e6, 32768) if rugged else (1e6, 2048)
    points = min(max(2 ** round(math.log2(budget / (work + 50))), 256), most)
    if rugged:
        share = 4 if dimension <= 24 else 2
        return Effort(points, share, 2 * share, share, 50, 8, 128, 256, neighbours=3)
    # Starts cost next to nothing where a step is all overhead.
    share = 8 if work * dimension**2 < 1000 else 2
    return Effort(points, share, 2 * share, share, 50, 8, 32, 256, quorum=2 * share)


def wide_effort(work: int, dimension: int, rugged: bool) -> Effort:
    """Later rounds for one data set. A mixture of five components has 120 modes to find."""
    dense = dense_effort(work, dimension, rugged)
    share = 16 if dimension <= 12 else 4 if dimension <= 100 else 2
    starts = (256, 8192) if dimension <= 24 else (32, 256) if dimension <= 100 else (16, 32)
    # Screening is worth about a tenth of what the optimisations cost.
    points = max(dense.points, 2 ** (128 * min(dimension, 12) ** 2).bit_length())
    if rugged and dimension > 2:
        # A narrow mode's basin may be a five-thousandth of the prior.
        affordable = 2 ** round(math.log2(2e8 / (work + 100 * dimension)))
        points = max(points, 2 * dense.points, min(affordable, 2**17))
    return Effort(
        points,
        *(share, 2 * share, share),
        steps=50,
        neighbours=4,
        modes=min(384, max(8, int(2**11 / dimension**0.8))),
        min_starts=min(starts[0], 64 if not rugged else 128 if dimension <= 2 else 256),
        max_starts=max(starts[0], min(starts[1], int(4e7 / work))),
    )


MAX_LATE_POINTS: Final = 2**14
"""In a round that only counts the modes of a mixture."""
CENTRING: Final = Effort(256, 2, 2, 0, steps=50, modes=1, tolerance=0.01, quorum=2)
"""Coordinates need only the main mode, roughly."""
CENTRING_ROUNDS: Final = 2
WEAK_PRIOR_POWER: Final = 0.01
"""Lets an optimisation reach a mode where the data conflict with the prior."""
STARTS_PER_OPTIMUM: Final = 8
"""Leaves about 2% of the prior in unseen basins (Boender and Rinnooy Kan 1987)."""
MAX_STARTS_FOR_LIGHT_OPTIMA: Final = 1024
"""An orbit's period has thousands of aliases, of which nearly all have no mass."""
MIN_HITS: Final = 3
"""How many starts must reach the best mode, if there are others."""
MAX_LUCKY_SHARE: Final = 1e-3
"""Of the mass, in modes that one start alone has reached (Good 1953)."""
NEGLIGIBLE_SHARE: Final = 1e-4
DISTANT_LOG_WEIGHT: Final = math.log(1e4)
"""Over the mean. No run draws from such places, so prior draws must weigh them: a plateau has no
mode to find."""


class Level(NamedTuple):
    """One attempt to adapt a mixture, check it and sample from it."""

    components: int
    rounds: int
    """Of the fit, before each check."""
    checks: int
    draws: int
    """For each round of the fit."""
    chains: int
    sweeps: int
    final_draws: int
    max_final_draws: float
    """Beyond them, a better fit is cheaper than a longer run."""
    good_cost: float
    """The draws for each effective draw at which the fit may stop."""
    tempers: bool = False
    """Whether the chains come from the prior by SMC, whatever the search found."""
    patience: int = 1
    """Multiplies the moves of SMC at each temperature."""

    def max_log_weight(self, dimension: int) -> float:
        """Over the mean, in a mixture that fits. In many dimensions, small misfits add up."""
        return min(
            math.log(max_benign_weight(self.final_draws)) + dimension / 8,
            math.log(self.final_draws / 30),
        )

    def suited_to(self, dimension: int) -> "Level":
        """A covariance in many dimensions takes more draws to learn, and more memory to hold."""
        draws = self.draws * 2 ** min(2, (4 * dimension**2 // self.draws).bit_length())
        return self._replace(
            draws=draws, components=min(self.components, max(4, 2**19 // dimension**2))
        )


BATCHED_LEVEL: Final = Level(4, 6, 4, 512, 256, 1, 2048, 2**18, good_cost=1.3)
RUGGED_BATCHED_LEVEL: Final = Level(4, 6, 4, 2048, 1024, 2, 2**14, 2**18, good_cost=1.3)
"""A peak can have a shoulder with no mode of its own, which fewer chains and draws would miss."""
LEVELS: Final = (
    Level(256, 12, 5, 4096, 1024, 2, 2**14, 2**20, good_cost=2.0),
    Level(256, 24, 3, 8192, 2048, 3, 2**16, 2**21, good_cost=1.5, tempers=True),
    Level(256, 24, 3, 16384, 2048, 4, 2**16, math.inf, good_cost=1.33, tempers=True, patience=2),
)
MIN_COUPLED_DIMENSION: Final = 5
"""From here, a funnel or a lopsided peak needs a transport map: a mixture would need too many."""
COUPLING_STEPS: Final = 8
BATCHED_COUPLING_STEPS: Final = 2
"""In a large batch, even the first proposal has these: they save more draws than they cost."""
MIN_HMC_DIMENSION: Final = 6
MAX_TEMPERED_DIMENSION: Final = 40
"""Beyond it, tempering is slow, and finds no smooth mode that the search has missed."""
FITTED_GENERATIONS: Final = 4
"""Of SMC's particles. A branch with 1% of the mass needs more points than one holds."""
MIN_PRIOR_ESS: Final = 10
"""With that many effective prior draws, a rugged posterior with no smooth mode needs no SMC."""
MIN_EVALUATIONS_TO_ADAPT: Final = 100_000


BATCHED_TRIES: Final = 8
"""A data set that leaves its batch costs a hundred dispatches, and another try about five."""


def pilot_draws(dimension: int, tolerance: float, many: bool) -> int:
    """The first run from a Laplace proposal, which is usually enough."""
    if many:
        return 2 ** min(max(6 + dimension.bit_length(), 10), 13)
    return 2 ** (12 + (dimension <= 4 or dimension > 20) + (tolerance < 0.003))


def error_power(dimension: int) -> float:
    """Draws grow as this power of the precision. Sobol' points beat 2 in few dimensions."""
    return 1.4 if dimension <= 3 else 2.0


def max_benign_weight(draws: Any) -> Any:
    """Over the mean. A larger one may be the near end of a curved ridge that is never drawn."""
    return 4 + draws**0.25


MAX_UNFITTED_SHARE: Final = 0.001
"""Of the chains, with larger weights. Short chains only begin to enter what a mixture misses: on
Rosenbrock's ridge, 0.3% of them stood for 5% of the mass."""
ERROR_MARGIN: Final = 0.6
"""Runs are sized to reach this share of the tolerance, so that few stop on a lucky error."""
MAX_GROWTH: Final = 16
MIN_EFFECTIVE_DRAWS: Final = 50
MAX_UNSEEN_SHARE: Final = 0.01
"""Of the mass, beyond the largest weight, by the Pareto fit."""
MAX_MISSED_SHARE: Final = 0.05
"""Of the mass, by independent points. Less than this is added to the error."""
MAX_ROUNDING: Final = 0.02
