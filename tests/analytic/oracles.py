"""The same quantities in 40-digit arithmetic, from the textbook formulas.

They share neither a rule nor a change of variables with the library.
"""

import itertools

import mpmath
import numpy as np
import scipy.special

mp = mpmath.mp.clone()
mp.dps = 40
SIDES = {"two-sided": (-1, 1), "greater": (0, 1), "less": (-1, 0)}


def log_quad(log_f, low, high, marks=(), finest=1e-7):
    """Adaptive Gauss-Legendre, on panels that widen away from the marks and every peak found."""
    low, high = mp.mpf(low), mp.mpf(high)
    seen = {}

    def at(x):
        if x not in seen:
            seen[x] = log_f(x)
        return seen[x]

    def around(marks):
        steps = [finest * mp.mpf(2) ** k for k in range(int(mp.log((high - low) / finest, 2)) + 1)]
        points = {mark + sign * step for mark in marks for step in steps for sign in (-1, 1)}
        return sorted({low, high, *(x for x in (*points, *marks) if low < x < high)})

    def climb(left, right):
        x = (left + right) / 2
        while right - left > finest:
            x = (left + right) / 2
            left, right = (x, right) if at(x + finest / 100) > at(x) else (left, x)
        return x

    scan = sorted({*around(marks), *mp.linspace(low, high, 30)})
    peaks = [
        climb(a, c)
        for a, b, c in zip(scan, scan[1:], scan[2:], strict=False)
        if at(a) < at(b) > at(c)
    ]
    edges = around([*marks, *peaks])
    top = max(map(at, edges))

    def rule(a, b, order):
        nodes, weights = scipy.special.roots_legendre(order)
        heights = (mp.exp(log_f(a + (b - a) * (1 + x) / 2) - top) for x in nodes.tolist())
        return (b - a) / 2 * mp.fdot(weights.tolist(), heights)

    panels = [
        (a, b, (b - a) * mp.exp(max(at(a), at(b)) - top)) for a, b in itertools.pairwise(edges)
    ]
    rough = sum(bound for _, _, bound in panels)

    def panel(a, b):
        fine = rule(a, b, 9)
        if abs(fine - rule(a, b, 5)) < 1e-8 * rough:
            return fine
        return panel(a, (a + b) / 2) + panel((a + b) / 2, b)

    return top + mp.log(sum(panel(a, b) for a, b, bound in panels if bound > 1e-13 * rough))


def over_g(log_bf, spread):
    """The average of a Bayes factor over g ~ InverseGamma(1/2, spread)."""

    def log_f(x):
        return log_bf(mp.exp(x)) + mp.log(spread / mp.pi) / 2 - x / 2 - spread / mp.exp(x)

    return log_quad(log_f, mp.log(spread) - 25, 150, [mp.log(spread), mp.mpf(0)], finest=1e-4)


def jzs(t, n, scale):
    """Rouder et al. (2009), equation 1."""
    t, n, scale = map(mp.mpf, (t, n, scale))

    def log_bf(g):
        ratio = (1 + t**2 / (1 + n * g) / (n - 1)) / (1 + t**2 / (n - 1))
        return -mp.log(1 + n * g) / 2 - n / 2 * mp.log(ratio)

    return over_g(log_bf, scale**2 / 2)


def informed_t(t, n, scale, location, df, alternative):
    """The noncentral t density, as a parabolic cylinder function, over the prior."""
    t, n, scale, location, df = map(mp.mpf, (t, n, scale, location, df))
    r, null = t / mp.sqrt(n - 1 + t**2), mp.pcfd(-n, 0)

    def log_prior(effect):
        return -(df + 1) / 2 * mp.log(1 + ((effect - location) / scale) ** 2 / df)

    def log_f(effect):
        z = effect * mp.sqrt(n) * r
        return log_prior(effect) + z**2 / 4 - n * effect**2 / 2 + mp.log(mp.pcfd(-n, -z) / null)

    low, high = SIDES[alternative]
    reach, marks = abs(location) + 10 * (1 + abs(t)) / mp.sqrt(n), [mp.mpf(0), location]
    finest = min(scale, 1 / n) / 4
    mass = log_quad(log_prior, low * 1e30, high * 1e30, marks, finest)
    return log_quad(log_f, low * reach, high * reach, marks, finest) - mass


def correlation(r, n, kappa, alternative):
    """Fisher's density of r, over z = atanh ρ."""
    r, n, alpha = mp.mpf(r), mp.mpf(n), 1 / mp.mpf(kappa)

    def hypergeometric(z):
        if n < 30:
            return scipy.special.hyp2f1(0.5, 0.5, float(n) - 0.5, float(z))
        k = np.arange(60)
        return 1 + np.cumprod((k + 0.5) ** 2 / (float(n) - 0.5 + k) / (k + 1) * float(z)).sum()

    def log_f(z):
        product = r * mp.tanh(z)
        powers = -(n - 1 + 2 * alpha) * mp.log(mp.cosh(z)) - (n - 1.5) * mp.log(1 - product)
        return powers + mp.log(hypergeometric((1 + product) / 2) / hypergeometric(0.5))

    low, high = SIDES[alternative]
    mass = mp.beta(0.5, alpha) * (high - low) / 2
    return log_quad(log_f, 40 * low, 40 * high, [mp.mpf(0)], finest=0.1 / n) - mp.log(mass)


def regression(r_squared, n, p, scale):
    """Liang et al. (2008), equation 6."""
    r_squared, n, p, scale = map(mp.mpf, (r_squared, n, p, scale))

    def log_bf(g):
        return ((n - 1 - p) * mp.log(1 + g) - (n - 1) * mp.log(1 + g * (1 - r_squared))) / 2

    return over_g(log_bf, n * scale**2 / 2)


def anova(groups, scale):
    """Rouder et al. (2012), with explicit orthonormal contrasts and a flat intercept."""
    k = len(groups)
    helmert = [[1] * j + [-j] + [0] * (k - j - 1) for j in range(1, k)]
    contrasts = [[value / mp.norm(row) for value in row] for row in helmert]
    x = mp.matrix([[row[j] for row in contrasts] for j in range(k) for _ in groups[j]])
    y = mp.matrix(np.concatenate(groups).tolist())
    n = len(y)
    x, y = (each - mp.ones(n, 1) * (mp.ones(1, n) * each) / n for each in (x, y))
    values, vectors = mp.eigsy(x.T * x)
    projections = vectors.T * (x.T * y) / mp.norm(y)

    def log_bf(g):
        explained = mp.fsum(p**2 / (v + 1 / g) for p, v in zip(projections, values, strict=True))
        return -mp.fsum(mp.log(1 + g * v) for v in values) / 2 - (n - 1) / 2 * mp.log(1 - explained)

    return over_g(log_bf, mp.mpf(scale) ** 2 / 2)


def proportion(successes, trials, p0, alternative, scale=None, beta=None):
    k, n, p0 = map(mp.mpf, (successes, trials, p0))
    centre = mp.log(p0 / (1 - p0))

    def log_powers(x, a, b):
        return -a * mp.log(1 + mp.exp(-x)) - b * mp.log(1 + mp.exp(x))

    def log_prior(x):
        return log_powers(x, *beta) if beta else log_powers((x - centre) / scale, 1, 1)

    def log_f(x):
        return log_prior(x) + log_powers(x, k, n - k) - log_powers(centre, k, n - k)

    reach = 100 + 40 * (1 / min(beta) if beta else scale)
    low, high = (centre + side * reach for side in SIDES[alternative])
    finest = 0.1 / (1 + n + (sum(beta) if beta else 1 / scale))
    marks = [centre]
    return log_quad(log_f, low, high, marks, finest) - log_quad(log_prior, low, high, marks, finest)


def log_dirichlet_ratio(counts, prior):
    """log D(counts + prior) / D(prior), where D is the Dirichlet constant."""
    prior = [mp.mpf(a) for a in np.broadcast_to(prior, len(counts)).tolist()]
    rising = [mp.loggamma(a + int(y)) - mp.loggamma(a) for y, a in zip(counts, prior, strict=True)]
    return mp.fsum(rising) - mp.loggamma(sum(prior) + int(sum(counts))) + mp.loggamma(sum(prior))


def log_factorials(counts):
    return mp.fsum(mp.loggamma(int(y) + 1) for y in counts)


def multinomial(counts, prior):
    return (
        log_factorials([sum(counts)]) - log_factorials(counts) + log_dirichlet_ratio(counts, prior)
    )


def poisson(counts, shape, rate):
    shape, rate, total = mp.mpf(shape), mp.mpf(rate), int(sum(counts))
    prior = shape * mp.log(rate) - mp.loggamma(shape)
    posterior = (shape + total) * mp.log(rate + len(counts)) - mp.loggamma(shape + total)
    return prior - posterior - log_factorials(counts)


def contingency(table, fixed, a):
    """Gunel and Dickey (1974)."""
    (r, c), total, a = table.shape, int(table.sum()), mp.mpf(a)
    rows, columns, cells = table.sum(1), table.sum(0), table.ravel()
    if fixed == "both":
        margins = log_factorials([*rows, *columns]) - log_factorials([total])
        move = np.array([1, -1, -1, 1])
        moves = range(-min(cells[0], cells[3]), min(cells[1], cells[2]) + 1)
        everything = mp.fsum(mp.exp(multinomial(cells + k * move, a)) for k in moves)
        return multinomial(cells, a) - mp.log(everything) - margins + log_factorials(cells)
    log_bf = (
        log_dirichlet_ratio(cells, a)
        - log_dirichlet_ratio(rows, c * a - (0 if fixed == "rows" else c - 1))
        - log_dirichlet_ratio(columns, r * a - (r - 1))
    )
    if fixed != "nothing":
        return log_bf
    shape, freedom = r * c * a, (r - 1) * (c - 1)
    totals = mp.log(mp.rf(shape, total) / mp.rf(shape - freedom, total))
    return log_bf + totals - freedom * mp.log(1 + total / shape)


def linear_regression(x, y, mean, precision, shape, rate):
    """The density of y under its multivariate Student-t marginal."""
    x, y, mean, precision = (mp.matrix(each.tolist()) for each in (x, y, mean, precision))
    n, shape, rate = mp.mpf(len(y)), mp.mpf(shape), mp.mpf(rate)
    spread = (mp.eye(len(y)) + x * precision**-1 * x.T) * (2 * rate)
    distance = ((y - x * mean).T * mp.lu_solve(spread, y - x * mean))[0]
    constant = mp.loggamma(shape + n / 2) - mp.loggamma(shape) - n / 2 * mp.log(mp.pi)
    return constant - mp.log(mp.det(spread)) / 2 - (shape + n / 2) * mp.log(1 + distance)
