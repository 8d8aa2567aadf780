"""Calls with default settings that could give a plausible wrong curve. Each is right, or is refused."""

import json
import os
import subprocess
import sys

import cvxpy as cp
import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import FOR_ARMS, Leaning, final, problem_of, slow
from scipy.special import expit

import glbjax as gb
from glbjax._backend import faulty_sums
from glbjax._backend.digests import digest
from glbjax.errors import Refusal
from glbjax.policies.parts.allocation import design_for
from glbjax.protocol import Arm, ArmSet, Decision, Failure, Instance, Problem

BERNOULLI = gb.families.Bernoulli()
TWO_ARMS = gb.envs.FixedArms([[1.0], [0.0]], [1.0], gb.families.Gaussian())
UNIFORM = gb.policies.Uniform()


def test_a_constant_feature_of_a_users_sampler_keeps_its_coefficient():
    def sampler(key, n_arms, dim):
        rare = jax.random.bernoulli(key, 0.005, (n_arms,))
        return jax.random.uniform(key, (n_arms, dim)).at[:, 1].set(2.0).at[:, 2].set(rare)

    arms = gb.envs.ChangingArms(dim=3, n_arms=4, family=BERNOULLI, theta=[1, -1.5, 0], sampler=sampler, arm_bound=3)
    theta = gb.trace(gb.envs.Rotating(arms), UNIFORM, horizon=8, block_size=2).theta
    np.testing.assert_allclose(theta[:, 1], -1.5)
    np.testing.assert_allclose(theta[2], [0, -1.5, 1], atol=1e-12)


def test_no_block_is_reused_if_a_callback_made_it(tmp_path):
    def priced(step):
        shape = jax.ShapeDtypeStruct((), jnp.float32)
        return jax.pure_callback(ask, shape, step.t, vmap_method="expand_dims")

    def run(**keywords):
        size = {"horizon": 2, "seeds": 2, "block_size": 2, "out": tmp_path}
        return gb.simulate(TWO_ARMS, Leaning(), metrics={"price": priced}, **size, **keywords).price.max()

    def asking(price):
        return lambda t: np.full(np.shape(t), price, np.float32)

    ask = asking(3)
    assert run() == 3
    ask = asking(7)
    with pytest.raises(ValueError, match="calls back into Python"):
        run()
    assert run(supersede=True) == 7


ROW = [0]


@jax.jit
def jitted_row():
    return jnp.int32(ROW[0])


class AsksAHelper(Leaning):
    def select(self, problem, state, observation, key):
        return None, Decision(arm=observation.arms.take(jitted_row()))


def test_a_global_that_a_jitted_helper_reads_is_not_stale():
    for ROW[0] in (0, 1):
        assert final(gb.simulate(TWO_ARMS, AsksAHelper(), horizon=4, seeds=1, block_size=1)) == 4 * ROW[0]
    for ROW[0] in (0, 1):
        assert gb.rollout(TWO_ARMS, AsksAHelper(), horizon=4).regret[-1] == 4 * ROW[0]


def test_a_users_large_sum_is_right_under_their_own_jit():
    env = gb.envs.RandomArms(dim=3, n_arms=2, theta_norm=1.0, family=BERNOULLI)
    metrics = {"x": lambda step: step.arm.features, "sum": lambda step: ((jnp.eye(3) @ step.arm.features) ** 2).sum()}
    found = jax.jit(jax.vmap(lambda index: gb.rollout(env, UNIFORM, horizon=2, index=index, metrics=metrics).metrics))(
        jnp.arange(50_003)
    )
    np.testing.assert_allclose(found["sum"], (np.asarray(found["x"]) ** 2).sum(axis=-1), atol=1e-5)


@pytest.mark.skipif(jax.__version__ != "0.10.2", reason="later versions have no such fault")
def test_if_jax_has_started_first_a_users_code_is_refused_under_their_jit(monkeypatch):
    script = "import jax; jax.devices(); from glbjax._backend import faulty_sums; print(faulty_sums.ARE_RIGHT)"
    done = subprocess.run([sys.executable, "-c", script], env=os.environ | {"XLA_FLAGS": ""}, capture_output=True)
    assert done.stdout.strip() == b"False"
    monkeypatch.setattr(faulty_sums, "ARE_RIGHT", False)
    with jax.default_device(jax.devices("cpu")[0]), pytest.raises(ValueError, match="Import glbjax before JAX"):
        jax.jit(lambda index: gb.rollout(TWO_ARMS, Leaning(), horizon=2, index=index))(0)


@pytest.mark.optimised
@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "env", "horizon"),
    [
        ("EnsembleSampling", gb.envs.FixedArms([[1, 30], [1, 60], [1, 90]], [0.5, 0.015], gb.families.Poisson()), 300),
        ("AdaOFUECOLog", gb.envs.RandomArms(dim=2, n_arms=6, theta_norm=4.5, family=BERNOULLI), 6000),
    ],
)
def test_a_default_learns(kind, env, horizon):
    policies = {kind: getattr(gb.policies, kind)(), "Uniform": UNIFORM}
    runs = gb.simulate(env, policies, horizon=horizon, seeds=8, block_size=8, record=[horizon // 2])
    own, uniform = runs.regret.diff("t").mean("seed").values.ravel()
    assert own < uniform / 2
    assert not runs.failed_fits.any()


@pytest.mark.slow
def test_lin_phe_learns_without_a_constant_feature():
    env = gb.envs.FixedArms([[1, 0], [0, 1], [3, 3]], [2.0, -3.0], BERNOULLI)
    run = gb.trace(env, gb.policies.LinPHE(variant="code"), horizon=400, block_size=2)
    assert (run.choice[200:] == 0).mean() > 0.8


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["LinTSRS", "SGLMPHERS"])
def test_rare_switching_leaves_an_arm_of_zeros(kind):
    runs = gb.simulate(TWO_ARMS, getattr(gb.policies, kind)(), horizon=10**6, seeds=16, block_size=16)
    assert final(runs).max() < 10**5


@pytest.mark.parametrize(("dim", "n_arms"), [(5, 5), (24, 24), slow(5, 12)])
def test_the_design_for_the_best_arm_is_within_a_factor_of_two(dim, n_arms):
    arms = np.eye(dim) if n_arms == dim else np.random.default_rng(0).normal(size=(n_arms, dim)) / dim**0.5
    theta = np.linspace(1.5, -1, dim)
    curvatures = expit(arms @ theta) * expit(-arms @ theta)
    leads = arms[(arms @ theta).argmax()] - arms
    with jax.enable_x64(True):
        problem = problem_of(BERNOULLI, arms, 10, fixed=True)
        weights = np.asarray(design_for(problem, jnp.asarray(arms), jnp.asarray(theta), jnp.asarray(leads), 20))
    found = np.diag(leads @ np.linalg.solve((arms.T * weights * curvatures) @ arms, leads.T)).max()

    shares = cp.Variable(n_arms, nonneg=True)
    if n_arms == dim:
        variances = leads**2 @ cp.inv_pos(cp.multiply(shares, curvatures))
    else:
        hessian = arms.T @ cp.diag(cp.multiply(shares, curvatures)) @ arms
        variances = cp.hstack([cp.matrix_frac(lead, hessian) for lead in leads])
    assert found < 2 * cp.Problem(cp.Minimize(cp.max(variances)), [cp.sum(shares) == 1]).solve()


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "variant"), [("MaxInP", "paper"), ("CoLSTIM", "code"), slow("MaxPairUCB", "paper")])
def test_the_ridge_of_a_duels_fit_is_the_keyword_unless_the_codes_is_asked_for(kind, variant):
    items = gb.envs.FixedArms(0.05 * np.array([[1, 0], [0, 1], [-1, -1]]), [30.0, 0.0], BERNOULLI, norm_bound=1000)
    policy = getattr(gb.policies, kind)(ridge=2e-5, variant=variant)
    run = gb.trace(gb.envs.Dueling(items), policy, horizon=101, block_size=2, tolerance=1e-6)
    x, y, theta = run.features.values[:-1], run.reward.values[:-1], run.estimate.values[-1]
    ridge = 2e-5 if variant == "paper" else 2e-4 * 100
    np.testing.assert_allclose(x.T @ (expit(x @ theta) - y) + ridge * theta, 0, atol=1e-6)


@pytest.mark.optimised
@pytest.mark.slow
def test_no_seed_of_a_duel_settles_on_a_poor_item():
    env = gb.envs.Dueling(gb.envs.RandomArms(dim=3, n_arms=8, theta_norm=2.5, family=BERNOULLI))
    runs = gb.simulate(env, gb.policies.MaxPairUCB(), horizon=1500, seeds=32, record=[1000])
    assert runs.regret.diff("t").max() < 150


class Corners(ArmSet):
    """Every vector of signs, which cannot be listed in many dimensions."""

    finite = False
    dim: int = eqx.field(static=True)

    def best(self, theta, key):
        return Arm(features=jnp.where(theta >= 0, 0.5, -0.5), index=jnp.int32(-1))

    def random(self, key):
        return self.best(jax.random.normal(key, (self.dim,)), key)

    def offers(self, arm):
        return (jnp.abs(arm.features) == 0.5).all()

    def values(self, theta, arm):
        return jnp.abs(theta).sum() / 2, jnp.where(self.offers(arm), arm.features @ theta, jnp.nan)


class OnCorners(Instance):
    is_constant: bool = eqx.field(static=True)

    def problem(self, horizon):
        arms = Corners(2) if self.is_constant else None
        return Problem(family=BERNOULLI, dim=2, horizon=horizon, norm_bound=1.5, arm_bound=1.0, arms=arms)

    def theta(self, state, t):
        return jnp.array([1.0, -1.0])

    def arms(self, state, t, key):
        return Corners(2)


QUICK = [("OFUGLB", False)]
EVERY = [(kind, is_constant) for kind in FOR_ARMS for is_constant in (True, False)]


@pytest.mark.parametrize(
    ("kind", "is_constant"),
    [case if case in QUICK else slow(*case) for case in EVERY],
)
def test_on_arms_that_cannot_be_listed_a_policy_plays_what_is_on_offer_or_is_refused(kind, is_constant):
    try:
        runs = gb.simulate(OnCorners(is_constant), getattr(gb.policies, kind)(), horizon=12, seeds=2, block_size=2)
    except Refusal as refusal:
        assert f"{kind} is not for" in str(refusal) or "needs a finite set" in str(refusal)
        assert kind not in ("SGLMPHE", "TSECOLog", "GLMTSL", "Uniform")
    else:
        assert not runs.failed_fits.any()


class Overpaying(gb.protocol.Wrapper):
    def pull(self, problem, state, observation, arm, key):
        return jnp.where(observation.t == 3, -1.0, self.base.pull(problem, state, observation, arm, key))


def test_a_reward_that_the_family_cannot_give_is_a_failure():
    counts = gb.envs.FixedArms([[1.0], [0.0]], [1.0], gb.families.Poisson()).instance(jax.random.key(0))
    with pytest.warns(gb.FailedFitWarning, match="round 3, where the reward .* not one that the family can give"):
        runs = gb.simulate(Overpaying(counts), Leaning(), horizon=5, seeds=1, block_size=1)
    assert runs.failure_cause.item() == Failure.REWARD


def test_each_of_several_policies_is_tuned():
    class Doubled(Leaning):
        def select(self, problem, state, observation, key):
            return Leaning.select(
                eqx.tree_at(lambda one: one.scale, self, 2 * self.scale), problem, state, observation, key
            )

    policies = {"plain": Leaning(), "doubled": Doubled()}
    size = {"horizon": 40, "seeds": 8, "block_size": 8}
    tuned = gb.tune(TWO_ARMS, policies, scale=[0.25, 0.5, 1, 2], keep_default=True, **size)
    assert {label: policy.scale for label, policy in tuned.items()} == {"plain": 1, "doubled": 0.5}
    assert not final(gb.simulate(TWO_ARMS, tuned, **size)).any()


def as_format_2(path):
    """Rewrites a saved agent as format 2 has it."""
    with np.load(path) as saved:
        arrays = {name: saved[name] for name in saved}
    header = json.loads(arrays["header"].item()) | {"format_version": 2}
    arms = [2, False, digest([arrays.pop("arms").astype(np.float32)])]
    header["identity"] |= {"arms": arms, "horizon": 50, "bounds": [2.0, None], "seed": [0, 0]}
    del header["settings"], header["ancestors"]
    np.savez(path, **arrays | {"header": json.dumps(header)})


def taught(policy, rounds=10):
    agent = gb.Agent(policy, family=BERNOULLI, horizon=50, arms=[[1, 0], [0, 1], [-1, 0]], norm_bound=2.0)
    for _ in range(rounds):
        choice = agent.choose()
        agent.observe(choice, float(choice.features[0] > 0))
    return agent


@pytest.mark.slow
def test_an_agent_of_the_old_default_opens_with_its_estimate_and_its_matrix(tmp_path):
    path = tmp_path / "agent.npz"
    old = taught(gb.policies.AdaOFUECOLog(variant="paper"))
    old.save(path)
    new = taught(gb.policies.AdaOFUECOLog(), rounds=0)
    with pytest.raises(ValueError, match="other policy settings"):
        new.restore(path)
    as_format_2(path)
    new.restore(path)
    np.testing.assert_array_equal(new._state.theta, old._state.theta)
    np.testing.assert_array_equal(new._state.gram.matrix(), old._state.gram.matrix())
    new.observe(new.choose(), 1.0)
    new.save(path)
    assert [one.name for one in tmp_path.iterdir()] == ["agent.npz"]
    assert new.t == 11
