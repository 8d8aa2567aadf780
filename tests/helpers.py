import contextlib

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import xarray as xr
from jax import lax

import glbjax as gb
from glbjax._backend import compiling
from glbjax.engine import job, program
from glbjax.protocol import Arm, Decision, Feedback, FiniteArms, Policy, Problem
from glbjax.rounds.spec import prepare
from glbjax.settings import Settings

FOR_ARMS = [kind for kind in gb.policies.__all__ if "arms" in getattr(gb.policies, kind)().plays]
"""The policies that choose single arms. Those for pairs are in test_duels."""


def problem_of(family, arms, horizon, fixed, norm_bound=5.0, arm_bound=2.0):
    return Problem(
        family=family,
        dim=arms.shape[1],
        horizon=horizon,
        norm_bound=norm_bound,
        arm_bound=arm_bound,
        arms=FiniteArms(arms) if fixed else None,
    )


def feed(add, state, arms, played, rewards):
    """The state after `add(state, feedback)` for each pull."""

    def step(state, pull):
        arm = Arm(features=jnp.asarray(arms, float)[pull[0]], index=pull[0])
        return add(state, Feedback(arm=arm, reward=pull[1], count=jnp.ones(()), t=jnp.int32(1))), None

    return lax.scan(step, state, (jnp.asarray(played), jnp.asarray(rewards, float)))[0]


def job_of(env, policy, horizon, **keywords):
    """What the engine makes of a pairing, recorded in every round if there are few. Nothing is compiled."""
    settings = Settings(horizon=horizon, **keywords)
    rounds = np.arange(1, horizon + 1) if horizon <= 1000 else np.array([horizon])
    return job.job_of(prepare(env, policy, {}, settings), settings, rounds)


def forget_code():
    """For a test that changes what tracing or compiling does."""
    jax.clear_caches()
    program._OUTLINES.clear()
    compiling._COMPILED.clear()


@contextlib.contextmanager
def compilations():
    """A list that gets an entry for each program that XLA compiles."""
    found = []

    def listen(name, seconds, **_):
        if name.endswith("backend_compile_duration"):
            found.append(seconds)

    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        yield found
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)


def many_keys(n, seed=0):
    return jax.random.split(jax.random.key(seed), n)


def final(runs):
    return runs.regret.isel(t=-1).squeeze().values


def z_score(a, b):
    """The difference of two independent means, in standard errors."""
    return abs(a.mean() - b.mean()) / np.sqrt(a.var() / len(a) + b.var() / len(b))


class Leaning(Policy):
    """Quick to compile. Of two arms it plays `best`, always if scale is 1, and less often the farther it is from 1."""

    scale: float = 1.0
    best: int = 0

    def init(self, problem, key):
        return None

    def select(self, problem, state, observation, key):
        stray = jax.random.uniform(key, dtype=jnp.float32) > jnp.minimum(self.scale, 1 / self.scale)
        return None, Decision(arm=observation.arms.take(self.best ^ stray))

    def update(self, problem, state, feedback, key):
        return None


def slow(*values):
    """A case that only `make test-all` runs."""
    return pytest.param(*values, marks=pytest.mark.slow)


def synthetic(regret, t=(10,), share=1.0):
    """Runs from an array of shape (environments, policies, seeds, rounds)."""
    dims, zeros = ("environment", "policy", "seed", "t"), np.zeros(regret.shape[:3], int)
    coords = {name: np.arange(size).astype(str) for name, size in zip(dims[:2], regret.shape, strict=False)}
    variables = {
        "regret": (dims, regret),
        "failed_fits": (dims[:3], zeros),
        "best_arm_share": (dims[:3], zeros + share),
    }
    return xr.Dataset(variables, coords | {"seed": np.arange(regret.shape[2]), "t": list(t)})
