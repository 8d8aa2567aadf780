"""Arms that come and go, items with a context, and an agent in live use."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from helpers import FOR_ARMS, Leaning, many_keys, slow
from scipy import integrate, stats
from scipy.special import expit

import glbjax as gb
from glbjax.protocol import FiniteArms, Wrapper

BERNOULLI = gb.families.Bernoulli()
ARMS = np.array([[1.0, 0.0], [0.0, 1.0], [0.6, 0.6], [-0.5, 0.2]])
MASK = np.array([False, True, False, True])


def new(policy, **keywords):
    where = {} if "dim" in keywords else {"arms": ARMS}
    return gb.Agent(policy, **{"family": BERNOULLI, "horizon": 60, "norm_bound": 2.0} | where | keywords)


def test_every_way_of_choosing_respects_the_mask():
    arms = FiniteArms(ARMS, available=MASK)
    theta = jnp.array([1.0, 0.5])

    def counts(choose):
        chosen = jax.vmap(choose)(many_keys(2000))
        assert chosen.valid.all()
        return np.bincount(chosen.index, minlength=4)

    assert counts(lambda key: arms.best(theta, key)).tolist() == [0, 2000, 0, 0]
    for choose in (arms.random, lambda key: arms.argmax(jnp.array([jnp.nan, -jnp.inf, 9, -jnp.inf]), key)):
        found = counts(choose)
        assert not found[~MASK].any() and stats.chisquare(found[MASK]).pvalue > 1e-3
    np.testing.assert_allclose(arms.values(theta, arms.take(3)), [0.5, -0.4], rtol=1e-6)
    assert np.isnan(arms.values(theta, arms.take(0))[1])
    for wrong in ([0, 1, 0, 1], [True], [False] * 4):
        with pytest.raises(ValueError, match="available"):
            FiniteArms(ARMS, available=wrong)


class Rota(Wrapper):
    """The best arm is away in even rounds."""

    def problem(self, horizon):
        return self.base.problem(horizon)

    def arms(self, state, t, key):
        return FiniteArms(self.base.arms(state, t, key).rows, available=(jnp.arange(4) > 0) | (t % 2 == 1))


def test_the_regret_is_against_the_best_arm_on_offer():
    means = expit(ARMS @ [1.0, 0.5])
    for env in (
        gb.envs.FixedArms(ARMS, [1.0, 0.5], BERNOULLI),
        gb.envs.GivenMeans(arms=ARMS, means=means, family=BERNOULLI),
    ):
        run = gb.rollout(Rota(env.instance(jax.random.key(0))), Leaning(best=1), horizon=10)
        assert run.regret[-1] == pytest.approx(5 * (means[0] + means[2] - 2 * means[1]), rel=1e-5)


QUICK = ("SGLMPHERS",)


@pytest.mark.parametrize("kind", [kind if kind in QUICK else slow(kind) for kind in FOR_ARMS])
def test_every_policy_respects_the_mask(kind):
    rng = np.random.default_rng(0)
    agent = new(getattr(gb.policies, kind)())
    for _ in range(40):
        mask = rng.permutation([True, True, False, False])
        choice = agent.choose(available=mask)
        assert mask[choice.index]
        agent.observe(choice, int(rng.random() < expit(choice.features @ [1.5, 0.5])))
    assert not agent.failed_fits


@pytest.mark.parametrize(
    "policy",
    [
        gb.policies.SupLinUCB(scale=0.1, ridge=1.0),
        slow(gb.policies.OFUGLB(scale=0.3)),
        slow(gb.policies.RSGLinCB(variant="code", scale=0.1)),
    ],
)
def test_an_absent_arm_has_no_say_in_the_choice(policy):
    rng = np.random.default_rng(0)
    agents = [new(policy, dim=2, arm_bound=9), new(policy, dim=2, arm_bound=9)]
    for _ in range(50):
        rows = rng.normal(size=(4, 2)) / 2
        choices = [
            agent.choose(np.where(MASK[:, None], rows, size * rows), available=MASK)
            for agent, size in zip(agents, (0, 4), strict=True)
        ]
        assert choices[0].index == choices[1].index
        reward = int(rng.random() < expit(choices[0].features @ [1.5, 0.5]))
        for agent, choice in zip(agents, choices, strict=True):
            agent.observe(choice, reward)


def test_a_policy_that_ignores_the_mask_is_refused_by_name():
    agent = new(Leaning())
    with pytest.raises(ValueError, match="Leaning chose an arm that is not available"):
        agent.choose(available=MASK)
    assert agent.t == 0


@pytest.mark.slow
def test_items_with_a_context():
    contexts = np.array([[1.0, 1.0], [1.0, -1.0]])
    coefficients = np.array([[0.0, 1.0], [0.5, 0.0], [0.0, -1.0]])
    env = gb.envs.Contextual(contexts=contexts, coefficients=coefficients, family=BERNOULLI)
    runs = gb.simulate(env, {"second": Leaning(best=1), "ucb": gb.policies.UCB()}, horizon=100, seeds=4)
    np.testing.assert_allclose(runs.regret[0, 0, :, -1], 100 * (expit(1) - expit(0.5)), rtol=1e-4)
    assert not runs.failed_fits.any()
    rows = env.instance(jax.random.key(0)).arms(None, 1, jax.random.key(1)).rows
    np.testing.assert_allclose(rows @ rows.T, 2 * (np.eye(3) + 1), atol=1e-5)
    unsure = gb.envs.Contextual(contexts=contexts, coefficients=coefficients, family=BERNOULLI, uncertainty=np.tri(6))
    naturals = jax.vmap(lambda key: rows @ unsure.instance(key).truth)(many_keys(4000))
    by_item = np.kron(np.eye(3), rows[0, :2] / rows[0, 0]) @ np.tri(6)
    np.testing.assert_allclose(np.cov(naturals.T), by_item @ by_item.T, rtol=0.1, atol=0.1)


@pytest.mark.parametrize("changing", [False, slow(True)])
def test_learning_a_log_gives_its_fit_and_leaves_the_clock(changing, tmp_path):
    rng = np.random.default_rng(0)
    index = rng.integers(4, size=1500)
    rewards = 1 * (rng.random(1500) < expit(ARMS[index] @ [1.0, 0.5]))
    keywords = {"dim": 2, "capacity": 1560} if changing else {}
    agent = new(gb.policies.Greedy(), **keywords)
    agent.learn(ARMS[index[0]], rewards[0])
    agent.learn(ARMS[index[1:]] if changing else index[1:], rewards[1:])
    agent.save(tmp_path / "agent.npz")
    agent = new(gb.policies.Greedy(), **keywords).restore(tmp_path / "agent.npz")
    assert agent.t == 0 and agent.choose(ARMS if changing else None).t == 1
    expected = gb.fit(BERNOULLI, ARMS[index], rewards, ridge=1.0).theta
    np.testing.assert_allclose(agent._state.fits[0].theta, expected, atol=1e-4)
    if changing:
        with pytest.raises(ValueError, match="room for 1,560 observations"):
            agent.learn(ARMS[index[:60]], rewards[:60])


@pytest.mark.parametrize(
    ("arm", "reward", "message"),
    [
        (4, 1, "from 0 to 3"),
        ([0, 1], [1], "2 arms and 1 rewards"),
        (0, 2, r"Bernoulli rewards lie in \[0, 1\]"),
        ([9.0, 9.0], 1, "none of"),
    ],
)
def test_what_cannot_be_learned_is_refused(arm, reward, message):
    with pytest.raises(ValueError, match=message):
        new(Leaning()).learn(arm, reward)


def test_a_policy_that_needs_its_memo_cannot_learn():
    with pytest.raises(ValueError, match="SupLinUCB cannot learn"):
        new(gb.policies.SupLinUCB()).learn(0, 1)


def test_the_chances_are_thompsons_and_change_nothing():
    agent, twin = (new(gb.policies.BetaTS()) for _ in range(2))
    for one in (agent, twin):
        one.learn([1] * 10 + [3] * 6, [1] * 6 + [0] * 4 + [1] * 3 + [0] * 3)
    expected = integrate.quad(lambda x: stats.beta.pdf(x, 7, 5) * stats.beta.cdf(x, 4, 4), 0, 1)[0]
    np.testing.assert_allclose(agent.chances(draws=4001, available=MASK), [0, expected, 0, 1 - expected], atol=0.025)
    for _ in range(20):
        coming = agent.chances(draws=1, available=MASK).argmax()
        assert coming == agent.choose(available=MASK).index == twin.choose(available=MASK).index


@pytest.mark.slow
def test_an_agents_own_log_goes_back_into_replay():
    rng = np.random.default_rng(0)
    agent = new(gb.policies.EpsilonGreedy(scale=0.5))
    means = expit(ARMS @ [1.5, -0.5])
    rows = []
    for _ in range(3000):
        chances = agent.chances(draws=100)
        choice = agent.choose()
        rows.append((choice.index, int(rng.random() < means[choice.index]), chances[choice.index]))
        agent.observe(choice, rows[-1][1])
    log = pd.DataFrame(rows, columns=["item", "click", "p"])
    row = gb.replay(log, gb.policies.Uniform(), item="item", reward="click", propensity="p").estimates.iloc[0]
    assert row.ci_low < means.mean() < row.ci_high < log.click.mean()


def test_saving_onto_another_agent_keeps_it(tmp_path):
    trained = new(Leaning())
    trained.choose()
    trained.save(path := tmp_path / "agent.npz")
    trained.choose()
    trained.save(path)
    for number, other in enumerate([new(Leaning()), new(Leaning(best=1))], 1):
        before = path.read_bytes()
        with pytest.warns(UserWarning, match=f"earlier-{number}"):
            other.save(path)
        assert (tmp_path / f"agent.earlier-{number}.npz").read_bytes() == before
    assert new(Leaning()).restore(tmp_path / "agent.earlier-1.npz").t == 2
