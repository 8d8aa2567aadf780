"""A NumPy loop for one seed of each of the three problems. Each gives its rounds, and its regret or stopping time.

They are written with care: each fit starts from the last, stops at glbjax's tolerance, and uses counts on fixed arms.
"""

import itertools

import numpy as np
from scipy.optimize import brentq
from scipy.special import expit

CORNERS = np.array(list(itertools.product([-1.0, 1.0], repeat=5)))
DUEL_THETA = np.array([0.8, 0.5, 0.3, 0.1, 0.1])
FEW_ARMS = np.array([[1, 0], [0, 1], [0.7, 0.7], [-0.6, 0.3]])
FEW_THETA = np.array([1.5, -0.6])
_SQUARE = np.random.default_rng(0).uniform(-1, 1, (50, 2))
DISC = _SQUARE / np.maximum(1, np.linalg.norm(_SQUARE, axis=1, keepdims=True))


def _hessian(x, counts, theta, ridge):
    means = expit(x @ theta)
    return (x.T * (counts * means * (1 - means))) @ x + ridge * np.eye(len(theta))


def _projected(point, matrix, bound):
    def shrunk(multiplier):
        return np.linalg.solve(matrix + multiplier * np.eye(len(point)), matrix @ point)

    if point @ point <= bound**2:
        return point
    return shrunk(brentq(lambda multiplier: np.linalg.norm(shrunk(multiplier)) - bound, 0, 1e9))


def fit(x, counts, wins, theta, ridge, bound=np.inf):
    for _ in range(100):
        gradient = (counts * expit(x @ theta) - wins) @ x + ridge * theta
        hessian = _hessian(x, counts, theta, ridge)
        step = _projected(theta - np.linalg.solve(hessian, gradient), hessian, bound) - theta
        reach = np.abs(x @ step).max(initial=0)
        theta = theta + step * (1 if reach <= 1 else np.log1p(reach) / reach)
        if step @ hessian @ step < 1e-3:
            break
    return theta


def _draws(rng, theta, hessian, count):
    return theta[:, None] + np.linalg.solve(np.linalg.cholesky(hessian).T, rng.normal(size=(len(theta), count)))


def double_ts(rng, horizon=4000):
    rows, wins, theta, regret = np.zeros((horizon, 5)), np.zeros(horizon), np.zeros(5), 0.0
    scores = CORNERS @ DUEL_THETA
    for t in range(horizon):
        theta = fit(rows[:t], 1, wins[:t], theta, 1.0)
        first, second = (CORNERS @ _draws(rng, theta, _hessian(rows[:t], 1, theta, 1.0), 2)).argmax(axis=0)
        rows[t] = CORNERS[first] - CORNERS[second]
        wins[t] = rng.random() < expit(scores[first] - scores[second])
        regret += scores.max() - (scores[first] + scores[second]) / 2
    return horizon, regret


def _design(directions, theta):
    weights, means = np.full(4, 0.25), expit(FEW_ARMS @ theta)
    for step in range(20):
        inverse = np.linalg.inv(_hessian(FEW_ARMS, weights, theta, 1e-6))
        worst = directions[((directions @ inverse) * directions).sum(axis=1).argmax()]
        weights *= 1 - 2 / (step + 2)
        weights[(means * (1 - means) * (FEW_ARMS @ inverse @ worst) ** 2).argmax()] += 2 / (step + 2)
    return weights


def rets_glb(rng, bound=2.0):
    pulls, wins, owed, theta = np.zeros(4), np.zeros(4), np.zeros(4), np.zeros(2)
    for t in itertools.count():
        if t >= 8:
            theta = fit(FEW_ARMS, pulls, wins, theta, 1e-9, bound)
            leads = FEW_ARMS[(FEW_ARMS @ theta).argmax()] - FEW_ARMS
            square = np.log(20) + 2 * np.log(np.e * bound * (1 + bound / 2) * t)
            inverse = np.linalg.inv(_hessian(FEW_ARMS, pulls, theta, 0) / (2 + 2 * bound) + 1e-6 * np.eye(2))
            if (leads @ theta > np.sqrt(square * ((leads @ inverse) * leads).sum(axis=1))).sum() == 3:
                return t, t
            owed += _design(leads, theta)
        arm = (owed - pulls).argmax()
        pulls[arm] += 1
        wins[arm] += rng.random() < expit(FEW_ARMS[arm] @ FEW_THETA)


def discounted_ts(rng, horizon=6000, discount=0.995):
    pulls, wins, theta, regret = np.zeros(50), np.zeros(50), np.zeros(2), 0.0
    for t in range(horizon):
        theta = fit(DISC, pulls, wins, theta, 1.0)
        arm = (DISC @ _draws(rng, theta, _hessian(DISC, pulls, theta, 1.0), 1)).argmax()
        angle = 2 * np.pi * t / horizon
        means = expit(DISC @ (3 * np.cos(angle), 3 * np.sin(angle)))
        regret += means.max() - means[arm]
        pulls *= discount
        wins *= discount
        pulls[arm] += 1
        wins[arm] += rng.random() < means[arm]
    return horizon, regret
