"""More baselines, written from their formulas in the manner of `rivals`."""

import numpy as np
from numpy import log, sqrt
from numpy.linalg import det, inv, norm, solve
from rivals import Normal, fit, gloc, hessian, least, nu, oful, project, ridge_and_gamma, step, widths
from scipy import optimize, stats

RANDOM = None
"""In place of scores: the arm is uniformly random."""


def gram(p, rows, ridge):
    return ridge * p.eye + sum(np.outer(x, x) for x, *_ in rows)


def wide_kappa(p):
    return p._replace(S=p.S + 1).kappa


def ucb_glm(p):
    rows = []
    alpha = p.scale * p.sigma * wide_kappa(p) * sqrt(p.d / 2 * log(1 + 2 * p.T / p.d) + log(1 / p.delta))
    while True:
        arms = yield
        warming = len(rows) < 5 * p.d
        x, r = yield RANDOM if warming else arms @ fit(p, rows, 1e-3) + alpha * widths(arms, gram(p, rows, 1e-3))
        rows = [*rows, (x, r, 1)]


def sup_cb_glm(p):
    shared = []
    while len(shared) < np.ceil(sqrt(p.d * p.T)):
        yield
        shared.append((*(yield RANDOM), 1))
    levels = {j: shared for j in range(1, int(np.log2(p.T)) + 1)}
    while True:
        arms = yield
        alpha = p.scale * 3 * p.sigma * wide_kappa(p) * sqrt(2 * log(p.T * len(arms) / p.delta))
        active = np.ones(len(arms), bool)
        for j, rows in levels.items():
            w = np.where(active, alpha * widths(arms, gram(p, rows, 1e-3)), -np.inf)
            m = np.where(active, arms @ fit(p, rows, 1e-3), -np.inf)
            if (explore := w.max() > 2.0**-j) or w.max() <= p.T**-0.5:
                break
            active = m >= m.max() - 2.0 ** (1 - j)
        x, r = yield w if explore else m
        if explore:
            levels[j] = [*rows, (x, r, 1)]


def qgloc(p):
    inner, v = gloc(p._replace(scale=1), sampling=True), p.eye
    next(inner)
    while True:
        arms = yield
        center, covariance = inner.send(arms)
        beta = max((covariance @ v)[0, 0], 0)
        m = norm(arms, axis=1).min() / sqrt(np.linalg.eigvalsh(v).max())
        c = ((p.L + p.sigma) * p.kappa) ** -0.5
        x, r = yield arms @ center + p.scale * beta**0.25 * widths(arms, v) ** 2 / (4 * c * m)
        inner.send((x, r))
        v = v + np.outer(x, x)


def nearest_in_gradient(p, rows, ridge, free):
    def distance(theta):
        e = ridge * (theta - free) + sum((p.model.mean(x @ theta) - p.model.mean(x @ free)) * x for x, *_ in rows)
        return e @ solve(hessian(p, rows, theta, ridge), e)

    return free if norm(free) <= p.S else least(distance, project(p, free, hessian(p, rows, free, ridge)), p.S)


def log_ucb1(p):
    rows = []
    while True:
        arms, (ridge, gamma) = (yield), ridge_and_gamma(p, len(rows) + 1)
        theta = fit(p, rows, ridge)
        if p.code:
            chances = stats.chi2.cdf([2 * ridge, ridge], p.d)
            q = log(sqrt(det(hessian(p, rows, theta, ridge) / ridge)) * chances[0] / chances[1] / p.delta)
            gamma = min(sqrt(ridge) / 2 + 2 * q / sqrt(ridge), 1 + q)
            rho = sqrt(p.kappa) / 4 * min(sqrt(1 + 2 * p.S) * gamma, gamma + gamma**2 / sqrt(ridge)) + sqrt(ridge) * p.S
            bonus = rho * widths(arms, gram(p, rows, p.d))
        else:
            theta = nearest_in_gradient(p, rows, ridge, theta)
            bonus = p.L * sqrt((4 + 8 * p.S) * p.kappa) * gamma * widths(arms, gram(p, rows, p.kappa * ridge))
        x, r = yield p.model.mean(arms @ theta) + p.scale * bonus
        rows = [*rows, (x, r, 1)]


def log_ucb2(p):
    rows = []
    while True:
        arms, (ridge, gamma) = (yield), ridge_and_gamma(p, len(rows) + 1)
        theta, gamma = fit(p, rows, ridge, p.S), p.scale * gamma
        first = (2 + 4 * p.S) * p.model.slope(arms @ theta) * gamma * widths(arms, hessian(p, rows, theta, ridge))
        second = (1 + 2 * p.S) * p.kappa * gamma**2 * widths(arms, gram(p, rows, p.kappa * ridge)) ** 2
        x, r = yield p.model.mean(arms @ theta) + first + second
        rows = [*rows, (x, r, 1)]


def mixture(p, powers):
    """It forms the sum of the squared rewards, which the package avoids."""
    v, b, q, ridge = np.zeros((p.d, p.d)), np.zeros(p.d), 0.0, p.sigma**2
    while True:
        arms, center = (yield), solve(v + ridge * p.eye, b)
        allowed = q - b @ center + p.sigma**2 * (log(det(v / ridge + p.eye)) + 2 * log(1 / p.delta))
        bounds = []
        for alpha in ridge * 2.0 ** np.array(powers):
            a = v + alpha * p.eye
            radius = sqrt(max(allowed + alpha * p.S**2 - q + b @ solve(a, b), 0))
            bounds.append(arms @ solve(a, b) + radius * widths(arms, a))
        x, r = yield arms @ center + p.scale * (np.min(bounds, axis=0) - arms @ center)
        v, b, q = v + np.outer(x, x), b + r * x, q + r**2


def ofu_ecolog(p):
    t = 3 * p.d
    ridge, rows = p.d * log((4 + t / 4) / p.delta), []
    a, beta = ridge * p.eye, (2.5 + (p.S + 1.5) ** 2 + p.S) ** 2 * (p.S + 1.5) ** 2 * ridge
    for _ in range(t):
        x, r = yield widths((yield), a) ** 2
        a, rows = a + np.outer(x, x) / p.kappa, [*rows, (x, r, 1)]
    theta, w = (rough := fit(p, rows, ridge)), p.eye
    while True:
        arms, t = (yield), t + 1
        sigma = 8 * p.S**2 + 6 + 4 * log(t) + 9 * nu(p, t) + 18 * np.e * p.d * log(1 + t / (4 * p.d))
        x, r = yield arms @ theta + p.scale * sqrt(sigma) * widths(arms, w)
        theta = step(p, theta, w, 1 / 3, x, [r], lambda v: beta - (v - rough) @ a @ (v - rough))
        w = w + p.model.slope(x @ theta) * np.outer(x, x)


class Kept(Normal):
    """A law that is drawn from only when it changes."""


def rarely_switching(p, sampling=False):
    inner, v, frozen = oful(p, sampling=True), p.sigma**2 / p.S**2 * p.eye, 0.0
    next(inner)
    while True:
        arms = yield
        present = inner.send(arms)
        if det(v) > 1.5 * frozen:
            frozen, law = det(v), Kept(*present)
        x, r = yield law if sampling else arms @ law.mean + widths(arms, inv(law.covariance))
        inner.send((x, r))
        v = v + np.outer(x, x)


def least_ratio(regret, variance):
    """The least (pi·regret)²/(pi·variance) over all mixtures pi."""
    found = optimize.minimize(
        lambda pi: (pi @ regret) ** 2 / (pi @ variance),
        np.full(len(regret), 1 / len(regret)),
        bounds=[(0, 1)] * len(regret),
        constraints={"type": "eq", "fun": lambda pi: pi.sum() - 1},
        tol=1e-13,
    )
    return found.fun, found.x
