"""The multinomial logit and its policies in literal NumPy, and the published instances."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
from scipy.special import logsumexp, softmax

import glbjax as gb
from glbjax.protocol import Environment

BERNOULLI = gb.families.Bernoulli()
DIM = 5
EDGE = DIM**-0.5


def clipped(key, n_arms, dim):
    return jnp.clip(gb.protocol.keys.normal(key, (n_arms, dim)), -EDGE, EDGE)


class ClippedItems(Environment):
    """The items of Lee and Oh (2024). Each seed draws theta* from the cube that they are clipped to."""

    def instance(self, key):
        theta = jax.random.uniform(key, (DIM,), jnp.float32, -EDGE, EDGE).astype(float)
        keywords = {"sampler": clipped, "arm_bound": 1.0, "norm_bound": 1.0}
        return gb.envs.ChangingArms(dim=DIM, n_arms=100, theta=theta, family=BERNOULLI, **keywords).instance(key)


def chances(utilities, outside=1.0):
    """Those of the alternatives on the last axis."""
    none = np.full((*np.shape(utilities)[:-1], 1), np.log(outside))
    return softmax(np.concatenate([none, utilities], axis=-1), axis=-1)[..., 1:]


def loss(x, offered, taken, theta, outside=1.0):
    """x has the shape (rounds, places, dim)."""
    utilities = np.where(offered, x @ theta, -np.inf)
    none = np.full((len(x), 1), np.log(outside))
    return logsumexp(np.hstack([none, utilities]), axis=1).sum() - (taken * (x @ theta)).sum()


def derivatives(x, offered, taken, theta, outside=1.0):
    weights = offered * np.exp(x @ theta)
    p = weights / (outside + weights.sum(axis=1, keepdims=True))
    rows = x.reshape(-1, len(theta))
    weighted = rows * p.reshape(-1, 1)
    means = weighted.reshape(x.shape).sum(axis=1)
    return (p - taken).ravel() @ rows, weighted.T @ rows - means.T @ means


def best_by_trying(utilities, revenues, size, outside=1.0):
    """The greatest mean revenue of any subset."""
    subsets = (list(one) for n in range(1, size + 1) for one in itertools.combinations(range(len(utilities)), n))
    return max(chances(utilities[one], outside) @ revenues[one] for one in subsets)


def best(utilities, revenues, size):
    """The best assortment, by bisection on its revenue."""
    if np.ndim(revenues) == 0:
        return np.argpartition(-utilities, size - 1)[:size]

    def leading(level):
        dearer = np.flatnonzero(revenues > level)
        terms = utilities[dearer] + np.log(revenues[dearer] - level)
        order = np.argsort(-terms)[:size]
        return dearer[order], np.logaddexp.reduce(terms[order])

    low, high = 0.0, revenues.max()
    for _ in range(30):
        level = (low + high) / 2
        low, high = (level, high) if leading(level)[1] >= np.log(level) else (low, level)
    return leading(low)[0]


class LaplaceTS:
    """Newton's method from the last fit, to the same tolerance as glbjax."""

    def __init__(self, size, horizon, rng):
        self.x = np.zeros((horizon, size, DIM))
        self.offered = np.zeros((horizon, size), bool)
        self.taken = np.zeros((horizon, size))
        self.theta = np.zeros(DIM)
        self.t = 0
        self.rng = rng

    def utilities(self, items):
        while True:
            t = self.t
            gradient, hessian = derivatives(self.x[:t], self.offered[:t], self.taken[:t], self.theta)
            gradient, hessian = gradient + self.theta, hessian + np.eye(DIM)
            step = np.linalg.solve(hessian, gradient)
            self.theta = self.theta - step
            if step @ gradient <= 0.032**2:
                break
        return items @ (self.theta + np.linalg.solve(np.linalg.cholesky(hessian).T, self.rng.normal(size=DIM)))

    def learn(self, x, taken):
        self.x[self.t, : len(x)], self.offered[self.t, : len(x)], self.taken[self.t, : len(x)] = x, True, taken
        self.t += 1


def beta(t, size, dim, ridge, bound=1.0, delta=0.05):
    eta = bound + 1 + np.log(size + 1) / 2
    c = np.log(2 * np.sqrt(1 + 2 * t) / delta)
    first = (3 * np.log(1 + (size + 1) * t) + 2 + bound) * (17 * ridge / 16 + 2 * np.sqrt(ridge) * c + 16 * c**2)
    second = 7 * np.sqrt(6) / 6 * eta * dim * np.log(1 + (t + 1) / (2 * ridge))
    return np.sqrt(2 * eta * (first + 2 + second) + 4 * ridge * bound**2)


def projected(point, matrix, bound):
    """The point of the ball that is nearest in the matrix's norm."""
    if np.linalg.norm(point) <= bound:
        return point
    values, vectors = np.linalg.eigh(matrix)
    pull = values * (vectors.T @ point)
    low, high = 0.0, np.linalg.norm(pull) / bound
    for _ in range(60):
        middle = (low + high) / 2
        low, high = (middle, high) if np.linalg.norm(pull / (values + middle)) > bound else (low, middle)
    return vectors @ (pull / (values + high))


class OFUMNLPlus:
    def __init__(self, size, horizon=None, rng=None, dim=DIM, bound=1.0, ridge=None, outside=1.0):
        self.size, self.dim, self.bound, self.outside = size, dim, bound, outside
        self.eta = bound + 1 + np.log(size + 1) / 2
        self.ridge = ridge or 84 * np.sqrt(2) * self.eta * dim
        self.theta = np.zeros(dim)
        self.matrix = self.ridge * np.eye(dim)
        self.t = 1

    @property
    def radius(self):
        return beta(self.t, self.size, self.dim, self.ridge, self.bound)

    def utilities(self, items):
        widths = np.sqrt(((items @ np.linalg.inv(self.matrix)) * items).sum(axis=1))
        return items @ self.theta + self.radius * widths

    def learn(self, x, taken):
        gradient, hessian = derivatives(x[None], True, taken[None], self.theta, self.outside)
        ahead = self.matrix + self.eta * hessian
        self.theta = projected(self.theta - self.eta * np.linalg.solve(ahead, gradient), ahead, self.bound)
        self.matrix = self.matrix + derivatives(x[None], True, taken[None], self.theta, self.outside)[1]
        self.t += 1


def play(kind, size, revenues, horizon, seed):
    """The regret of one seed on the instance of `ClippedItems`."""
    rng = np.random.default_rng(seed)
    theta = rng.uniform(-EDGE, EDGE, DIM)
    policy = kind(size, horizon, rng)
    regret = 0.0
    for _ in range(horizon):
        items = rng.normal(size=(100, DIM)).clip(-EDGE, EDGE)
        prices = rng.uniform(size=100) if revenues == "uniform" else revenues
        offered = best(policy.utilities(items), prices, size)
        weights = np.exp(items @ theta)
        earnings = weights * prices
        top = best(items @ theta, prices, size)
        total = 1 + weights[offered].sum()
        regret += earnings[top].sum() / (1 + weights[top].sum()) - earnings[offered].sum() / total
        place = np.searchsorted(weights[offered].cumsum(), total * rng.uniform())
        policy.learn(items[offered], (np.arange(len(offered)) == place).astype(float))
    return regret


OUTCOME_THETA = np.array([[0.2970, -0.4992, -0.9954], [-1.0484, 0.6793, 0.8950], [0.2312, 0.4977, 0.0946]])
SLATE_THETA = [
    [0.365, -0.892, -0.559, -0.631, -0.648],
    [0.624, 0.847, -0.447, 0.640, 0.780],
    [0.026, -0.510, 0.648, -0.572, 0.483],
]
SLATES = gb.envs.Slates(slots=3, n_items=5, dim=5, theta=SLATE_THETA, norm_bound=3, family=BERNOULLI)
"""The instance of Goyal and Sinha (2025)."""
LIST_ITEMS = gb.envs.RandomArms(dim=4, n_arms=50, theta_norm=1, intercept=-2, sampler="sphere", family=BERNOULLI)


def cube_directions(key, n_arms, dim):
    points = jax.random.uniform(key, (n_arms, dim), minval=-1, maxval=1)
    return points / jnp.linalg.norm(points, axis=1, keepdims=True)


class ThreeOutcomes(Environment):
    """The instance of Midigeshi, Goyal and Sinha (2025). Each seed draws its revenues."""

    def instance(self, key):
        revenues = jax.random.uniform(key, (3,), jnp.float32).astype(float)
        arms = gb.envs.ChangingArms(
            dim=3, n_arms=10, theta_norm=1, family=BERNOULLI, sampler=cube_directions, arm_bound=1
        )
        revenues *= 2 / jnp.linalg.norm(revenues)
        return gb.envs.Outcomes(arms, theta=OUTCOME_THETA, revenues=revenues, norm_bound=2.0001).instance(key)


class UnitWidth(gb.policies.GLMTSL):
    """The index x·fit + ‖x‖ in the norm of the inverse Hessian."""

    def select(self, problem, state, observation, key):
        fit = state.history.fit(problem, state.fits[0], ridge=1.0)
        ellipsoid = gb.protocol.Ellipsoid(fit.theta, state.history.hessian(problem, fit.theta, ridge=1.0), 1.0)
        return state._replace(fits=(fit,)), gb.protocol.Decision(arm=ellipsoid.best(observation.arms, key))


def reference_figures():
    """For each problem, its environment, its horizon, and each policy with a mean final regret and its standard error.

    The figures are from separate NumPy versions of the rules, over 16 to 32 seeds.
    """
    kinds = gb.policies
    on_assortments = {
        "Uniform": (kinds.Uniform(), (48.2, 1.6), (1201, 3)),
        "UCBMNL": (kinds.UCBMNL(), (45.9, 1.4), (969, 2)),
        "TSMNL": (kinds.TSMNL(), (51.7, 1.9), (628, 3)),
        "OFUMNLPlus": (kinds.OFUMNLPlus(), (43.3, 1.3), (968, 2)),
        "OFUMNLPlus, code": (kinds.OFUMNLPlus(variant="code"), (36.1, 0.8), None),
        "OFUMNLPlus, narrow": (kinds.OFUMNLPlus(ridge=1, radius=1), (5.3, 0.4), (4.5, 0.2)),
        "OFUGLBe": (kinds.OFUGLBe(), (4.9, 0.7), (75.7, 1.1)),
        "GLMTSL": (kinds.GLMTSL(), (5.9, 0.3), (6.8, 0.6)),
        "Greedy": (kinds.Greedy(), (3.6, 0.4), (3.5, 0.3)),
    }
    on_outcomes = {
        "Uniform": (kinds.Uniform(), (1188, 147)),
        "RSMNL": (kinds.RSMNL(), (596, 47)),
        "OFULMLogB": (kinds.OFULMLogB(), (638, 58)),
        "OFULMLogB, narrow": (kinds.OFULMLogB(ridge=1, radius=1), (118, 6)),
        "GLMTSL": (kinds.GLMTSL(), (54, 4)),
        "Greedy": (kinds.Greedy(), (32, 4)),
    }
    on_slates = {"SlateGLMOFU": (kinds.SlateGLMOFU(), (115, 7)), "SlateGLMTS": (kinds.SlateGLMTS(), (1557, 13))}
    on_lists = {
        "Uniform": (kinds.Uniform(), (1320, 27), (724, 13)),
        "GLMTSL": (kinds.GLMTSL(), (98.8, 4.9), (55.6, 3.4)),
        "unit width": (UnitWidth(), (62, 10), (29.7, 2.6)),
        "Greedy": (kinds.Greedy(), (131, 36), (41.5, 6.7)),
    }

    def column(table, number):
        return {label: (row[0], *row[number]) for label, row in table.items() if row[number]}

    return {
        "equal revenues": (gb.envs.Assortments(ClippedItems(), size=15), 3000, column(on_assortments, 1)),
        "fresh revenues": (
            gb.envs.Assortments(ClippedItems(), size=5, revenues="uniform"),
            3000,
            column(on_assortments, 2),
        ),
        "outcomes": (ThreeOutcomes(), 5000, column(on_outcomes, 1)),
        "slates": (SLATES, 10_000, column(on_slates, 1)),
        "semi-bandit": (gb.envs.Lists(LIST_ITEMS, size=4), 3000, column(on_lists, 1)),
        "cascade": (gb.envs.Lists(LIST_ITEMS, size=4, feedback="cascade"), 3000, column(on_lists, 2)),
    }


def agrees(regrets, mean, error):
    """To 15%, or to three standard errors if that is more."""
    return abs(regrets.mean() - mean) <= max(0.15 * mean, 3 * np.hypot(error, regrets.std() / len(regrets) ** 0.5))
