"""The ways to play a logistic bandit that the benchmarks time.

Each takes a problem and a number of seeds, and returns a function that plays them and gives their final regrets.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from scipy.optimize import minimize
from scipy.special import expit

import glbjax as gb
from glbjax._backend import machine
from glbjax.engine.block import Block
from glbjax.engine.job import job_of
from glbjax.rounds.spec import prepare
from glbjax.settings import MANY_SEEDS, Settings

NORM_BOUND, DELTA = 4.0, 0.05


class Bandit(NamedTuple):
    """theta* has norm 3. Fixed arms are unit vectors, and changing ones are uniform in the ball."""

    policy: str
    dim: int
    n_arms: int
    horizon: int
    changing: bool = False

    @property
    def theta(self):
        return np.full(self.dim, 3 / np.sqrt(self.dim))

    def arms(self, rng=None):
        white = (rng if self.changing else np.random.default_rng(0)).normal(size=(self.n_arms, self.dim))
        lengths = rng.random((self.n_arms, 1)) ** (1 / self.dim) if self.changing else 1
        return white * lengths / np.linalg.norm(white, axis=1, keepdims=True)

    def env(self):
        shared = {"theta": self.theta, "family": gb.families.Bernoulli(), "norm_bound": NORM_BOUND}
        if self.changing:
            return gb.envs.ChangingArms(dim=self.dim, n_arms=self.n_arms, **shared)
        return gb.envs.FixedArms(arms=self.arms(), **shared)


def _policy(bandit):
    """Like the other ways, sGLM-PHE has no warm-up."""
    return getattr(gb.policies, bandit.policy)(**{"warmup": 0} if bandit.policy == "SGLMPHE" else {})


def compiled_pairing(bandit, policy=None, block_size=None, seeds=MANY_SEEDS):
    """Checks, traces and compiles what `gb.simulate` will run."""
    settings = Settings(horizon=bandit.horizon, seeds=seeds, block_size=block_size, jump=False)
    spec = prepare(bandit.env(), policy or _policy(bandit), {}, settings)
    job = job_of(spec, settings, settings.recorded_rounds())
    for device in machine.devices():
        Block.whole(job).program(device)
    return job


def glbjax(bandit, seeds):
    def play():
        runs = gb.simulate(bandit.env(), _policy(bandit), horizon=bandit.horizon, seeds=seeds, progress=False)
        assert not runs.failed_fits.any() and not runs.compile_seconds.any()
        return runs.regret.values[0, 0, :, -1]

    return play


def _newton_step(xp, mean, x, count, total, theta):
    """With a ridge of 1, and damped where it is long."""
    p = mean(x @ theta)
    step = xp.linalg.solve((x.T * count * p * (1 - p)) @ x + xp.eye(len(theta)), (total - count * p) @ x - theta)
    reach = xp.maximum(xp.abs(x @ step).max(), 1)
    return step * (1 + xp.log(reach)) / reach


def plain_vmap(bandit, seeds):
    """sGLM-PHE in float32, with six Newton steps to a fit. It keeps counts, or each round's row if the arms change."""
    n_rows = bandit.horizon if bandit.changing else bandit.n_arms

    def fit(x, count, total, theta):
        return jax.lax.fori_loop(0, 6, lambda _, v: v + _newton_step(jnp, jax.nn.sigmoid, x, count, total, v), theta)

    def play_round(state, round_):
        (rows, count, total, theta), (t, key) = state, round_
        arms_key, length_key, noise_key, tie_key, reward_key = jax.random.split(key, 5)
        if bandit.changing:
            arms = jax.random.normal(arms_key, (bandit.n_arms, bandit.dim))
            lengths = jax.random.uniform(length_key, (bandit.n_arms, 1)) ** (1 / bandit.dim)
            x, arms = rows, arms * lengths / jnp.linalg.norm(arms, axis=1, keepdims=True)
        else:
            x = arms = jnp.asarray(bandit.arms())
        theta = fit(x, count, total, theta)
        p = jax.nn.sigmoid(x @ theta)
        noisy = total + jnp.sqrt(count * p * (1 - p)) * jax.random.normal(noise_key, (n_rows,))
        first = jax.random.randint(tie_key, (), 0, bandit.n_arms)
        arm = jnp.where(t == 0, first, jnp.argmax(arms @ fit(x, count, noisy, theta)))
        means, row = jax.nn.sigmoid(arms @ bandit.theta), t if bandit.changing else arm
        rows = rows.at[t].set(arms[arm]) if bandit.changing else None
        total = total.at[row].add(jax.random.bernoulli(reward_key, means[arm]))
        return (rows, count.at[row].add(1), total, theta), means.max() - means[arm]

    def one_seed(key):
        rows = jnp.zeros((n_rows, bandit.dim)) if bandit.changing else None
        first = rows, jnp.zeros(n_rows), jnp.zeros(n_rows), jnp.zeros(bandit.dim)
        return jax.lax.scan(play_round, first, (jnp.arange(bandit.horizon), jax.random.split(key, bandit.horizon)))[
            1
        ].sum()

    keys = jax.random.split(jax.random.key(0), seeds)
    with jax.default_matmul_precision("highest"):
        compiled = jax.jit(jax.vmap(one_seed)).lower(keys).compile()
    return lambda: np.asarray(compiled(keys))


def _looped(learner):
    """From a generator, which is sent the arms and yields their scores, and is then sent the choice and its reward."""

    def regret(bandit, rng):
        steps, arms, total = learner(bandit, rng), bandit.arms(rng), 0.0
        next(steps)
        for _ in range(bandit.horizon):
            arms = bandit.arms(rng) if bandit.changing else arms
            scores, means = steps.send(arms), expit(arms @ bandit.theta)
            best = np.flatnonzero(scores >= scores.max() - 1e-4 * (bandit.policy == "OFUGLB"))
            arm = best[rng.integers(len(best))]
            steps.send((arm, float(rng.random() < means[arm])))
            total += means.max() - means[arm]
        return total

    return lambda bandit, seeds: lambda: np.array([regret(bandit, np.random.default_rng(i + 1)) for i in range(seeds)])


@_looped
def numpy_loop(bandit, rng):
    """sGLM-PHE on counts, with warm starts."""

    def fit(total, theta):
        while abs(step := _newton_step(np, expit, arms, count, total, theta)).max() > 1e-2:
            theta = theta + step
        return theta + step

    count, total, theta = np.zeros(bandit.n_arms), np.zeros(bandit.n_arms), np.zeros(bandit.dim)
    while True:
        arms = yield
        p = expit(arms @ (theta := fit(total, theta)))
        arm, reward = yield arms @ fit(total + np.sqrt(count * p * (1 - p)) * rng.normal(size=len(p)), theta)
        count[arm], total[arm] = count[arm] + 1, total[arm] + reward


@_looped
def bayesianbandits(bandit, rng):
    """Its Thompson sampling from a Laplace approximation, which it updates online instead of fitting again."""
    from bayesianbandits import BayesianGLM

    model = BayesianGLM(alpha=1.0, link="logit", random_state=rng)
    while True:
        arms = yield
        arm, reward = yield model.sample(arms).ravel()
        model.partial_fit(arms[[arm]], np.array([reward]))


@_looped
def scipy_solves(bandit, rng):
    """OFUGLB, with SLSQP for the fit and for each arm, over the whole history."""
    d, x, y, center = bandit.dim, np.zeros((0, bandit.dim)), np.zeros(0), np.zeros(bandit.dim)

    def loss(v):
        return np.logaddexp(0, x @ v).sum() - y @ x @ v

    def slope(v):
        return (expit(x @ v) - y) @ x

    def least(fn, jac, *constraints):
        ball = {"type": "ineq", "fun": lambda v: NORM_BOUND**2 - v @ v, "jac": lambda v: -2 * v}
        return minimize(fn, center, jac=jac, method="SLSQP", constraints=[ball, *constraints], tol=1e-5)

    while True:
        arms = yield
        center, lipschitz = least(loss, slope).x, (1 + NORM_BOUND / 2) * len(y)
        level = loss(center) - np.log(DELTA) + d * np.log(max(np.e, 2 * np.e * NORM_BOUND * lipschitz / d))
        likely = {"type": "ineq", "fun": lambda v, level=level: level - loss(v), "jac": lambda v: -slope(v)}
        arm, reward = yield np.array([-least(lambda v, a=a: -a @ v, lambda v, a=a: -a, likely).fun for a in arms])
        x, y = np.r_[x, arms[[arm]]], np.r_[y, reward]
