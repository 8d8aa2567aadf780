import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import FOR_ARMS, Leaning, compilations, slow

import glbjax as gb

BERNOULLI = gb.families.Bernoulli()
ARMS, THETA = np.array([[0.9, 0.1], [-0.2, 0.8], [0.55, 0.6], [-0.5, 0.35]]), np.array([-1.0, 0.6])
FIXED = gb.envs.FixedArms(ARMS, THETA, BERNOULLI, norm_bound=2.0)
CHANGING = gb.envs.ChangingArms(dim=2, n_arms=4, theta_norm=1.5, family=BERNOULLI)
METRICS = {"error": gb.metrics.EstimationError(), "pulls": gb.metrics.Pulls(), "least": gb.metrics.SmallestEigenvalue()}


@pytest.mark.parametrize(
    ("env", "policy", "horizon"),
    [(gb.envs.Delayed(CHANGING, delay=2), gb.policies.GLMTSL(), 80), slow(FIXED, gb.policies.SGLMPHERS(), 10**9)],
)
@pytest.mark.slow
def test_it_is_a_seed_of_simulate(env, policy, horizon):
    size = {"horizon": horizon, "seed": 4, "metrics": METRICS}
    runs = gb.simulate(env, policy, seeds=3, block_size=3, precision="float64", **size).squeeze()
    with jax.enable_x64(True):
        run = jax.device_get(jax.jit(jax.vmap(lambda i: gb.rollout(env, policy, index=i, **size)))(jnp.arange(3)))
    assert (run.t == runs.t.values).all() and (run.refits == runs.refits).all() and not run.first_failure.any()
    assert run.failed_fits.shape == (3,)
    for name, values in (run.metrics | {"regret": run.regret}).items():
        np.testing.assert_allclose(values, runs[name], rtol=1e-6, atol=1e-6)


def every_policy():
    for kind in FOR_ARMS:
        yield kind if kind in ("OFUL",) else slow(kind)


@pytest.mark.parametrize("kind", list(every_policy()))
def test_every_real_field_of_a_policy_may_be_traced(kind):
    policy = getattr(gb.policies, kind)()
    values = {name: value for name, value in vars(policy).items() if isinstance(value, float)}
    values |= {"ridge": 0.8} if hasattr(policy, "ridge") else {}

    def regret(values):
        return gb.rollout(FIXED, type(policy)(**values), horizon=30).regret

    with jax.enable_x64(True):
        assert jax.eval_shape(regret, values).shape == (30,)
        if kind in ("SGLMPHE", "OFUGLB", "GLOC", "SGLMPHERS"):
            np.testing.assert_allclose(jax.jit(regret)(values), regret(values), atol=1e-9)


def sampler(key, n_arms, dim):
    return jax.random.uniform(key, (n_arms, dim)) / 2


POISSON = gb.families.Poisson()
DRAWN = {"dim": 2, "n_arms": 3, "family": POISSON}
ENVIRONMENTS = {
    "FixedArms": lambda a: gb.envs.FixedArms(a * ARMS, [a, 0.5], gb.families.Gaussian(a), norm_bound=3 * a),
    "ArmSequence": lambda a: gb.envs.ArmSequence(np.tile(ARMS, (20, 1, 1)), a * THETA, POISSON),
    "RandomArms": lambda a: gb.envs.RandomArms(**DRAWN, theta_norm=a, intercept=-a),
    "ChangingArms": lambda a: gb.envs.ChangingArms(**DRAWN, theta=a * THETA, sampler=sampler, arm_bound=a),
    "UnitBall": lambda a: gb.envs.UnitBall(dim=2, theta_norm=a, family=POISSON),
    "GivenMeans": lambda a: gb.envs.Drifting(
        gb.envs.GivenMeans(arms=a * ARMS, means=a * np.arange(1, 5), family=POISSON, overdispersion=1 + a),
        drift_rounds=5 * a,
    ),
    "Classification": lambda a: gb.envs.Classification(features=ARMS, labels=[0, 1, 1, 0], norm_bound=a),
}


@pytest.mark.parametrize("name", ENVIRONMENTS)
@pytest.mark.slow
def test_every_real_field_of_an_environment_may_be_traced(name):
    def run(a):
        found = gb.rollout(ENVIRONMENTS[name](a), gb.policies.Uniform(), horizon=20, metrics={"r": gb.metrics.Reward()})
        return found.regret, found.metrics["r"]

    mapped = jax.jit(jax.vmap(run))(jnp.array([1.0, 2.0]))
    jax.tree.map(lambda values, alone: np.testing.assert_allclose(values[1], alone, atol=1e-3), mapped, run(2.0))
    assert mapped[0][1, -1] > 0


def test_new_values_neither_trace_nor_compile_again():
    @jax.jit
    def regret(scale, seed):
        return gb.rollout(FIXED, Leaning(scale=scale), horizon=50, seed=seed).regret[-1]

    assert regret(1.0, 0) != regret(0.3, 1)
    eager = gb.rollout(FIXED, Leaning(scale=0.3), horizon=50, seed=1).regret[-1]
    np.testing.assert_allclose(eager, regret(0.3, 1), rtol=1e-6)
    with compilations() as compiled:
        assert eager != gb.rollout(FIXED, Leaning(scale=0.1), horizon=50).regret[-1]
        regret(0.2, 2)
    assert not compiled


def test_a_metric_may_hold_a_traced_value_or_a_changing_global():
    def last(factor):
        return gb.rollout(FIXED, Leaning(), horizon=5, metrics={"a": lambda step: factor * step.t}).metrics["a"][-1]

    assert jax.vmap(last)(jnp.array([1.0, 2.0])).tolist() == [5, 10]
    factor = [1.0]
    metrics = {"a": lambda step: factor[0] * step.t}
    for factor[0] in (1.0, 3.0):
        assert gb.rollout(FIXED, Leaning(), horizon=5, metrics=metrics).metrics["a"][-1] == 5 * factor[0]


class Talkative(Leaning):
    def select(self, problem, state, observation, key):
        jax.debug.print("round {}", observation.t)
        return super().select(problem, state, observation, key)


def test_it_prints_once_a_round(capsys):
    gb.rollout(FIXED, Talkative(), horizon=3)
    jax.effects_barrier()
    assert capsys.readouterr().out.splitlines() == ["round 1", "round 2", "round 3"]


def test_refusals_also_under_jit():
    def traced(fn):
        return lambda: jax.jit(fn)(1.0)

    wide = gb.envs.FixedArms(ARMS, THETA, BERNOULLI, norm_bound=40)
    for call, message in [
        (lambda: gb.rollout(FIXED, {"a": Leaning()}, horizon=5), "one policy"),
        (lambda: gb.rollout(FIXED, Leaning(), horizon=5, index=-1), "index must be between"),
        (lambda: gb.rollout(FIXED, gb.policies.SGLMPHERS(), horizon=10**9), "jumps need float64"),
        (lambda: gb.rollout(CHANGING, gb.policies.Greedy(), horizon=2 * 10**7), "keeps a row for every one"),
        (lambda: gb.rollout(CHANGING, gb.policies.OFUGLB(radius="curvature"), horizon=10**8), "keeps a row"),
        (traced(lambda a: gb.rollout(FIXED, Leaning(), horizon=a)), "cannot be traced"),
        (traced(lambda a: gb.rollout(FIXED, Leaning(), horizon=5, seed=a)), "one whole number"),
        (traced(lambda a: gb.rollout(CHANGING, gb.policies.UCB(scale=a), horizon=5)), "stays the same"),
        (traced(lambda a: gb.rollout(wide, gb.policies.GLOC(scale=a), horizon=5)), "kappa to be at most"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


LARGE = """
import jax, numpy as np, glbjax as gb
env = gb.envs.{}(dim=5, n_arms=20, theta_norm=2.0, family=gb.families.Bernoulli())
policy, seeds, size = gb.policies.{}(), {}, dict(horizon={}, metrics=dict(error=gb.metrics.EstimationError()))
if isinstance(policy, gb.policies.OFUGLB):  # on so few rows its estimate is not unique, but its indices are
    size["metrics"] = dict(error=lambda step: step.confidence_set.upper(step.arms.rows).mean())
with jax.enable_x64(True):
    play = jax.jit(jax.vmap(lambda index: gb.rollout(env, policy, index=index, **size))).trace(np.arange(seeds))
    ours = play.lower().compile()(np.arange(seeds))
runs = gb.simulate(env, policy, seeds=seeds, precision="float64", **size)
agree = np.isclose(ours.metrics["error"], runs.error[0, 0], atol=1e-5).all(axis=1).mean()
print(agree)
"""


@pytest.mark.optimised
@pytest.mark.parametrize(
    "case",
    [
        slow(("RandomArms", "OFUGLB", 4096, 20)),
        slow(("ChangingArms", "SGLMPHE", 512, 300)),
    ],
)
def test_large_sums_are_right_with_none_of_our_options(case, tmp_path):
    only_the_cache = {"XDG_CACHE_HOME": str(tmp_path)}
    printed = subprocess.check_output([sys.executable, "-c", LARGE.format(*case)], text=True, env=only_the_cache)
    assert float(printed) > 0.99
