"""What a run says when something goes wrong."""

import warnings

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import glbjax as gb
from glbjax.protocol import Decision, Estimate, Failure, Policy

FIXED = gb.envs.FixedArms(np.eye(3), [0.5, 0.0, -0.5], gb.families.Gaussian())


class Faulty(Policy):
    """From round 31 on, half of the seeds have the fault."""

    fault: str = eqx.field(static=True)
    size: int = eqx.field(static=True, default=3)

    def init(self, problem, key):
        harmless = jnp.array([jnp.nan, 0.0]), jnp.array([jnp.inf, 0.0]), jnp.zeros(2)
        return ~jax.random.bernoulli(key, np.float32(0.5)), jnp.ones(self.size), Estimate.zeros(3), harmless

    def select(self, problem, state, observation, key):
        unlucky, theta, fit, harmless = state
        now, arms = unlucky & (observation.t >= 31), observation.arms
        if self.fault == "diverging":
            theta = jnp.where(now, theta * 1e200, theta)
        if self.fault == "silent":
            theta = jnp.where(now, jnp.nan, theta)
        if self.fault == "fit":
            fit = Estimate(theta=fit.theta, status=jnp.where(now, 1, 0))
        arm = {
            "score": lambda: arms.argmax(jnp.where(now, jnp.nan, theta), key),
            "arm": lambda: arms.take(jnp.where(now, 6, 0)),
            "silent": lambda: arms.take(jnp.argmax(theta[:3])),
        }.get(self.fault, lambda: arms.best(theta, key))()
        return (unlucky, theta, fit, (*harmless[:2], harmless[2] - jnp.inf)), Decision(arm=arm)

    def update(self, problem, state, feedback, key):
        return state

    def diagnostics(self, state):
        return {"unlucky": state[0]}


@pytest.mark.parametrize(
    ("policy", "round_", "cause", "words"),
    [
        (Faulty("fit"), 31, Failure.FIT, "a fit did not converge.* larger ridge"),
        (Faulty("score"), 31, Failure.SCORE, "a score was NaN.* 0/0"),
        (Faulty("arm"), 31, Failure.ARM, "not on offer.* index"),
        (Faulty("diverging"), 32, Failure.STATE, "no longer finite.* step size"),
        (Faulty("silent"), 31, Failure.STATE, "no longer finite"),
        (Faulty("silent", size=2000), 40, Failure.STATE, "no longer finite"),
    ],
)
def test_the_warning_gives_the_first_seed_and_round_and_the_cause(policy, round_, cause, words):
    size = {"horizon": 40, "seed": 1, "metrics": {"unlucky": lambda step: step.diagnostics["unlucky"]}}
    with pytest.warns(gb.FailedFitWarning, match=words) as caught:
        runs = gb.simulate(FIXED, policy, seeds=8, block_size=8, **size).squeeze()
    unlucky, message = runs.unlucky.values[:, 0], str(caught[0].message)
    assert unlucky.argmax() > 0 and f"first in seed {unlucky.argmax()}, round {round_}," in message
    assert ("ridge" in message) == (cause == Failure.FIT)
    assert (runs.first_failure == round_ * unlucky).all() and (runs.failure_cause == cause * unlucky).all()
    assert ((runs.failed_fits > 0) == unlucky).all()


def test_rollout_and_trace_give_the_same_round_and_cause():
    with warnings.catch_warnings(action="error"):
        found = [gb.rollout(FIXED, Faulty("score"), horizon=40, seed=1, index=index) for index in range(4)]
    assert {(int(run.first_failure), int(run.failure_cause), int(run.failed_fits)) for run in found} == {
        (0, Failure.NONE, 0),
        (31, Failure.SCORE, 10),
    }
    for index, run in enumerate(found):
        assert (
            gb.trace(FIXED, Faulty("score"), horizon=40, seed=1, index=index, block_size=4).first_failure
            == run.first_failure
        )
