"""Duels: the environment, and each policy against a literal version."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import reference
import rivals
from helpers import final, many_keys, slow
from numpy import log, sqrt
from numpy.linalg import det, inv
from reference import MODELS
from scipy.special import expit

import glbjax as gb
from glbjax.protocol import Decision, Feedback, FiniteArms, Observation, Pairs, Policy, Problem
from glbjax.protocol.pairs import Duel

BERNOULLI = gb.families.Bernoulli()
ITEMS = np.array([[0.9, 0.1], [-0.2, 0.8], [0.55, 0.6], [-0.5, 0.3], [0.1, -0.7]])
THETA = np.array([1.2, -0.8])
FIXED = gb.envs.FixedArms(ITEMS, THETA, BERNOULLI, norm_bound=1.5)
CHANGING = gb.envs.ChangingArms(dim=2, n_arms=5, theta=THETA, norm_bound=1.5, family=BERNOULLI)
SETTING = rivals.Setting(MODELS["Bernoulli"], 0.5, 1.0)
T = 40
KINDS = ["CoLSTIM", "DoubleTS", "DuelingOFUGLB", "DuelingPHE", "MaxInP", "MaxPairUCB", "RCDB"]


def pairs_in(run):
    return np.divmod(run.choice.values, 5)


@pytest.mark.slow
@pytest.mark.parametrize("regret", ["average", "weak"])
def test_the_labels_and_the_regret_follow_the_model(regret):
    run = gb.trace(gb.envs.Dueling(CHANGING, regret=regret), gb.policies.Uniform(), horizon=4000, block_size=1)
    rows, rounds = run.arms.values, np.arange(4000)
    first, second = pairs_in(run)
    np.testing.assert_allclose(run.features, rows[rounds, first] - rows[rounds, second], atol=1e-6)
    scores = rows @ THETA
    gaps = scores.max(axis=1) - np.stack([scores[rounds, first], scores[rounds, second]])
    np.testing.assert_allclose(run.regret, (gaps.mean(0) if regret == "average" else gaps.min(0)).cumsum(), rtol=1e-4)
    fit = gb.fit(BERNOULLI, run.features.values, run.reward.values)
    np.testing.assert_allclose(fit.theta, THETA, atol=0.2)
    assert len(set(run.choice.values)) == 25 and not run.failed_fits.any()


@pytest.mark.parametrize("flip", ["favouring", slow("any")])
def test_an_adversary_flips_its_budget_and_no_more(flip):
    def play(**keywords):
        return gb.trace(gb.envs.Dueling(FIXED, flip=flip, **keywords), gb.policies.Uniform(), horizon=200, block_size=1)

    clean, flipped, thinned = play(), play(flips=20), play(flips=20, flip_chance=0.3)
    open_to_it = (2 * clean.reward.values - 1) * (clean.features.values @ THETA) > 0 if flip == "favouring" else True
    candidates = np.flatnonzero(np.broadcast_to(open_to_it, 200))
    assert np.flatnonzero(clean.reward != flipped.reward).tolist() == candidates[:20].tolist()
    some = np.flatnonzero(clean.reward != thinned.reward)
    assert len(some) == 20 and set(some) <= set(candidates) and some[-1] > candidates[30]
    assert (clean.regret == flipped.regret).all()


def pair_widths(rows, matrix):
    differences = rows[:, None] - rows
    return sqrt(np.einsum("ijk,kl,ijl->ij", differences, inv(matrix), differences))


def usual(rows, past, scale):
    theta = rivals.fit(SETTING, past, 2e-4 * max(len(past), 1))
    matrix = 1e-3 * np.eye(2) + sum(np.outer(z, z) for z, *_ in past)
    return rows @ theta, pair_widths(rows, matrix), scale * 2 * sqrt(2 * log(T)), matrix


def max_in_p(rows, past, scale):
    u, w, beta, _ = usual(rows, past, scale)
    kept = (u[:, None] - u + beta * w >= 0).all(axis=1)
    return np.where(np.outer(kept, kept), w, -np.inf)


def max_pair_ucb(rows, past, scale):
    u, w, beta, _ = usual(rows, past, scale)
    return u[:, None] + u + beta * w


def rcdb(rows, past, scale):
    kappa, matrix, weighted = 2 + np.exp(3) + np.exp(-3), np.eye(2) / 1.5**2, []
    for z, r, _ in past:
        weight = min(1, sqrt(2 * kappa) / 12 / max(sqrt(z @ inv(matrix) @ z), 1e-30))
        matrix, weighted = matrix + weight * np.outer(z, z), [*weighted, (z, r, weight)]
    u = rows @ rivals.fit(SETTING, weighted, 1 / 1.5**2 / kappa, 1.5)
    beta = 1 + kappa * (sqrt(2 * kappa) + sqrt(2 * log(20) + log(det(matrix * 1.5**2))) / 2)
    return u[:, None] + u + scale * beta * pair_widths(rows, matrix)


def dueling_ofuglb(rows, past, scale):
    center = rivals.fit(SETTING, past, 0.0, 1.5)
    beta = log(20) + 2 * log(max(np.e, 2 * np.e * 1.5 * 2 * (1 + 1.5) * len(past) / 2))
    u = rows @ center
    scores = np.full((5, 5), -np.inf)
    for first in np.flatnonzero(u >= u.max() - 1e-6):
        level = rivals.loss(SETTING, past, center) + scale**2 * beta
        scores[first] = rivals.plan(
            SETTING, rows - rows[first], lambda v: rivals.loss(SETTING, past, v), center, level
        )()
    return scores


@pytest.mark.slow
@pytest.mark.parametrize(
    ("policy", "literal"),
    [
        slow(gb.policies.MaxInP(scale=0.8, variant="code"), max_in_p),
        (gb.policies.MaxPairUCB(scale=0.8, variant="code"), max_pair_ucb),
        slow(gb.policies.RCDB(scale=0.01, flips=12), rcdb),
        slow(gb.policies.DuelingOFUGLB(scale=0.4), dueling_ofuglb),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
def test_each_pair_has_the_greatest_literal_score(policy, literal):
    run = gb.trace(gb.envs.Dueling(CHANGING), policy, horizon=T, tolerance=1e-5, block_size=1)
    past = [(z, r, 1) for z, r in zip(run.features.values, run.reward.values, strict=True)]
    for t, pair in list(enumerate(zip(*pairs_in(run), strict=True)))[4:]:
        scores = literal(run.arms.values[t], past[:t], policy.scale)
        assert scores[pair] >= scores.max() - 1e-3, t
    assert np.count_nonzero(np.subtract(*pairs_in(run))) > 10 and not run.failed_fits.any()


def literal_pairs(kind, past, t, rng, count):
    z, r = (np.array([row[place] for row in past]) for place in (0, 1))
    model = MODELS["Bernoulli"]
    if kind == "CoLSTIM":
        u, w, beta, matrix = usual(ITEMS, past, 8.0)
        noise = np.clip(rng.gumbel(size=(count, 5)), -sqrt(2 * log(T)), sqrt(2 * log(T)))
        noise = np.where(rng.random((count, 1)) < 2 * log(2 * T) / sqrt(t), noise[:, :1], noise)
        first = (u + 8 * noise * rivals.widths(ITEMS, matrix)).argmax(axis=1)
        return first, (u + beta * w[first]).argmax(axis=1)
    fit = reference.fit(model, z, r[None], 1.0)[0]
    if kind == "DoubleTS":
        draws = rng.multivariate_normal(fit, 4 * inv(rivals.hessian(SETTING, past, fit, 1.0)), 2 * count)
    else:
        draws = reference.fit(model, z, r + 2 * sqrt(model.slope(z @ fit)) * rng.normal(size=(2 * count, len(r))), 1.0)
    return (draws @ ITEMS.T).argmax(axis=1).reshape(2, count)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["CoLSTIM", "DoubleTS", "DuelingPHE"])
def test_a_random_pair_has_the_literal_chances(kind):
    rng = np.random.default_rng(0)
    policy = (
        gb.policies.CoLSTIM(scale=8.0, variant="code") if kind == "CoLSTIM" else getattr(gb.policies, kind)(scale=2.0)
    )
    differences = ITEMS[rng.integers(5, size=12)] - ITEMS[rng.integers(5, size=12)]
    past = [(z, float(rng.random() < expit(z @ THETA / 4)), 1) for z in differences]
    problem = Problem(family=BERNOULLI, dim=2, horizon=T, norm_bound=1.5, arm_bound=1.0, arms=FiniteArms(ITEMS))
    problem = Duel().posed(problem)
    state = policy.init(problem, jax.random.key(0))
    for z, r, _ in past:
        arm = gb.protocol.Arm(features=jnp.asarray(z, float), index=0)
        state = policy.update(problem, state, Feedback(arm=arm, reward=jnp.asarray(r), count=jnp.ones(()), t=1), None)
    observation = Observation(t=jnp.int32(400), arms=problem.arms)
    choose = jax.vmap(lambda key: policy.select(problem, state, observation, key)[1].arm.index)
    ours = jax.jit(lambda keys: jax.lax.map(choose, keys))(many_keys(10_000).reshape(-1, 100))
    first, second = literal_pairs(kind, past, 400, rng, 10_000)
    shares = [np.bincount(np.ravel(pairs), minlength=25) / 10_000 for pairs in (ours, 5 * first + second)]
    np.testing.assert_allclose(*shares, atol=0.025)
    assert np.sort(shares[1])[-3] > 0.04


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_a_policy_keeps_the_contract_and_a_mask_and_never_builds_the_differences(kind, monkeypatch):
    monkeypatch.setattr(Pairs, "rows", property(lambda _: pytest.fail("the differences were built")))
    policy = getattr(gb.policies, kind)()
    assert gb.testing.check_policy(policy) == {}
    agent, rng = (
        gb.Agent(policy, family=BERNOULLI, arms=ITEMS, norm_bound=1.5, horizon=T, dueling=True),
        np.random.default_rng(0),
    )
    for _ in range(T):
        mask = rng.permutation([True, True, True, False, False])
        choice = agent.choose(available=mask)
        assert mask[list(choice.pair)].all()
        agent.observe(choice, int(rng.random() < expit(choice.features @ THETA)))
    assert not agent.failed_fits


@pytest.mark.slow
def test_an_agent_duels_as_the_simulator_does(tmp_path):
    policy = gb.policies.DoubleTS()
    run = gb.trace(gb.envs.Dueling(FIXED), policy, horizon=T, tolerance=1e-5, block_size=1)

    def new():
        return gb.Agent(policy, family=BERNOULLI, arms=ITEMS, horizon=T, dueling=True)

    agent = new()
    for t, (first, second) in enumerate(zip(*pairs_in(run), strict=True)):
        if t == 20:
            agent.save(tmp_path / "agent.npz")
            agent = new().restore(tmp_path / "agent.npz")
            assert agent.chances(draws=50)[first, second] > 0
            with pytest.raises(ValueError, match="not from indices"):
                agent.learn((0, 1), 1)
        assert agent.choose().pair == (first, second)
        agent.observe(t + 1, run.reward.values[t])


@pytest.mark.slow
def test_every_policy_learns_with_an_intercept_a_delay_and_a_turning_theta():
    items = gb.envs.RandomArms(dim=2, n_arms=6, theta_norm=2.0, intercept=1.0, family=BERNOULLI)
    env = gb.envs.Delayed(gb.envs.Dueling(gb.envs.Rotating(items, turns=0.02)), delay=2)
    policies = {kind: getattr(gb.policies, kind)(scale=0.002 if kind == "RCDB" else 0.5) for kind in KINDS}
    runs = gb.simulate(env, policies | {"Uniform": gb.policies.Uniform()}, horizon=400, seeds=4, block_size=4)
    means = final(runs).mean(axis=1)
    assert (means[:-1] < 0.5 * means[-1]).all()


@pytest.mark.slow
def test_colstim_settles_on_items_that_share_a_direction():
    env = gb.envs.Dueling(gb.envs.FixedArms(np.eye(3), [1.0, 0.0, -0.5], BERNOULLI))
    regret = gb.simulate(env, gb.policies.CoLSTIM(), horizon=4000, seeds=16, record=[2000, 4000]).regret.mean("seed")
    assert regret[..., 1] < 1.5 * regret[..., 0]


class Lazy(Policy):
    def init(self, problem, key):
        return None

    def select(self, problem, state, observation, key):
        return None, Decision(arm=observation.arms.take(0))

    def update(self, problem, state, feedback, key):
        return None


@pytest.mark.usefixtures("no_compiling")
@pytest.mark.parametrize(
    ("env", "policy", "message"),
    [
        (gb.envs.Dueling(FIXED), gb.policies.GLMTSL(), r"GLMTSL is not for pairs.*would work: CoLSTIM, DoubleTS"),
        (gb.envs.Dueling(FIXED), Lazy(), 'as in plays = \\("pairs",\\)'),
        (FIXED, gb.policies.MaxInP(), "plays pairs .gb.envs.Dueling"),
        (gb.envs.Dueling(gb.envs.Dueling(FIXED)), gb.policies.Uniform(), "do not follow|single arms"),
        (gb.envs.Dueling(gb.envs.FixedArms(ITEMS, THETA, gb.families.Poisson())), Lazy(), "needs Bernoulli"),
        (gb.envs.Dueling(gb.envs.UnitBall(dim=2, theta=THETA, family=BERNOULLI)), Lazy(), "finite set"),
        (gb.envs.Dueling(gb.envs.GivenMeans(arms=ITEMS, means=[0.5] * 5, family=BERNOULLI)), Lazy(), "do not follow"),
    ],
)
def test_what_makes_no_sense_is_refused(env, policy, message):
    with pytest.raises(ValueError, match=message):
        gb.simulate(env, policy, horizon=10, seeds=1)
