import copy
import json
import pickle
import queue
import shutil
from concurrent.futures import ThreadPoolExecutor

import jax.numpy as jnp
import numpy as np
import pytest
from helpers import FOR_ARMS
from pages import ROOT

import glbjax as gb
from glbjax.protocol import Decision, Policy

BERNOULLI = gb.families.Bernoulli()
ARMS = np.array([[1.0, 0.0], [0.0, 1.0], [0.6, 0.6]])
FIXED = gb.envs.FixedArms(ARMS, [1.0, 0.5], BERNOULLI, norm_bound=2.0)
CHANGING = gb.envs.ChangingArms(dim=2, n_arms=4, theta_norm=1.5, norm_bound=2.0, family=BERNOULLI)
# Arms that mirror each other tie within a design, and there rounding would decide.
UNEVEN = gb.envs.FixedArms([[1.0, 0.0], [0.0, 1.0], [0.6, 0.5]], [1.0, 0.5], BERNOULLI, norm_bound=2.0)


def cases():
    usual = [("SGLMPHE", UNEVEN, 0), ("SupLinUCB", CHANGING, 3)]
    for kind, env, delay in usual + [(kind, UNEVEN, 2) for kind in FOR_ARMS]:
        marks = [] if (kind, delay) in {one[::2] for one in usual} else pytest.mark.slow
        yield pytest.param(kind, env, delay, marks=marks, id=f"{kind}-{delay}")


@pytest.mark.parametrize(("kind", "env", "delay"), list(cases()))
def test_by_hand_makes_the_simulators_choices_across_a_restore(kind, env, delay, tmp_path):
    policy, where = getattr(gb.policies, kind)(), {"horizon": 80, "seed": 3, "index": 5}
    if kind == "RAGEGLM":  # its burn-in would stay on one arm
        policy = gb.policies.RAGEGLM(scale=0.05)
    run = gb.trace(gb.envs.Delayed(env, delay=delay), policy, jump=False, block_size=2, **where)

    def new():
        return gb.Agent(
            policy, family=BERNOULLI, norm_bound=2.0, **where, **{"arms": env.arms} if env is UNEVEN else {"dim": 2}
        )

    agent, choices = new(), []
    for t in range(1, 81):
        choices.append(agent.choose(None if env is UNEVEN else run.arms.values[t - 1]).index)
        if t in (2, 41):
            agent.save(tmp_path / "agent.npz")
            agent = new().restore(tmp_path / "agent.npz")
        if t > delay:
            agent.observe(t - delay, run.reward.values[t - delay - 1])
    assert choices == run.choice.values.tolist() and len(set(choices)) > 1 and not agent.failed_fits


def ucb(**keywords):
    return gb.Agent(gb.policies.UCB(), **{"family": BERNOULLI, "arms": ARMS, "horizon": 100} | keywords)


def test_format_1_still_opens():
    """The file has had 30 rounds, in which only arm 2 paid, and awaits the reward of the last."""
    agent = ucb().restore(ROOT / "tests/data/agent-1.npz")
    agent.observe(30, 1)
    assert agent.t == 30 and agent.choose().index == 2


def test_bad_input_changes_nothing(tmp_path):
    agent = ucb()
    choice = agent.choose()
    for call, message in [
        (lambda: agent.observe(choice, 2), "reward must be"),
        (lambda: agent.observe(choice, float("nan")), "finite"),
        (lambda: agent.observe(2, 1), "has not been played"),
        (lambda: agent.choose(ARMS), "if, and only if"),
        (lambda: ucb(dim=2), "exactly one of arms"),
        (lambda: ucb(arms=None, dim=2), "stays the same"),
        (lambda: gb.Agent(gb.policies.OFUL(), family=BERNOULLI, arms=ARMS, horizon=9), "norm_bound"),
        (lambda: ucb(seed=1).restore(ROOT / "tests/data/agent-1.npz"), "other seed settings"),
        (lambda: agent.restore(ROOT / "README.md"), "not a saved agent"),
        (lambda: agent.save(shutil.copy(ROOT / "README.md", tmp_path)), "not a saved agent"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
    agent.observe(choice, True)
    with pytest.raises(ValueError, match="already has its reward"):
        agent.observe(choice, 1)


@pytest.mark.parametrize("where", [{"arms": ARMS / 3}, {"dim": 2}], ids=["fixed", "changing"])
def test_a_pickled_agent_goes_on_to_the_same_bits(where, tmp_path):
    offer = None if "arms" in where else ARMS / 3
    agent = gb.Agent(gb.policies.GLMTSL(warmup=2), family=gb.families.Gaussian(0.3), horizon=50, **where)
    for _ in range(4):
        agent.observe(agent.choose(offer), 0.1)
    owed = agent.choose(offer)
    files = []
    for number, one in enumerate([pickle.loads(pickle.dumps(agent)), agent]):
        one.observe(owed, 0.7)
        one.observe(one.choose(offer), 0.3)
        one.save(tmp_path / f"{number}.npz")
        files.append(dict(np.load(tmp_path / f"{number}.npz")))
    np.testing.assert_equal(*files)


@pytest.mark.parametrize(("version", "message"), [(5, "is damaged"), (99, "by a later version")])
def test_a_header_that_lacks_a_count_is_damaged_unless_its_version_is_later(version, message, tmp_path):
    ucb().save(tmp_path / "agent.npz")
    arrays = dict(np.load(tmp_path / "agent.npz"))
    header = json.loads(arrays["header"].item())
    del header["failed_fits"]
    header["format_version"] = version
    np.savez(tmp_path / "agent.npz", **arrays | {"header": json.dumps(header)})
    with pytest.raises(ValueError, match=message):
        ucb().restore(tmp_path / "agent.npz")


def beta(n_arms=3, policy=None, **keywords):
    policy = policy or gb.policies.BetaTS()
    return gb.Agent(policy, **{"family": BERNOULLI, "arms": np.eye(n_arms), "horizon": 100} | keywords)


def only(index, n_arms=3):
    return {"available": np.arange(n_arms) == index}


class Ledger(Policy):
    """It counts each reward, which is a whole number below 1,000 that names itself, under the arm that it came with."""

    def init(self, problem, key):
        return jnp.zeros((3, 1000))

    def select(self, problem, state, observation, key):
        return state, Decision(arm=observation.arms.random(key))

    def update(self, problem, state, feedback, key):
        return state.at[feedback.arm.index, feedback.reward.astype(int)].add(1)


def ledger_in(path):
    with np.load(path) as file:
        return file["state"]


@pytest.mark.filterwarnings("ignore:.*held what this agent has not seen")
@pytest.mark.parametrize("seed", range(3))
def test_every_reward_is_accounted_for_over_threads_and_two_copies(seed, tmp_path):
    path = tmp_path / "agent.npz"
    copies = [beta(policy=Ledger(), family=gb.families.Gaussian(), seed=seed) for _ in range(2)]
    taken = np.zeros((3, 1000))
    waiting = queue.SimpleQueue()

    def act(reward):
        rng = np.random.default_rng([seed, reward])
        agent = copies[rng.integers(2)]
        action = rng.choice(["observe", "learn", "save", "restore"], p=[0.7, 0.2, 0.06, 0.04])
        waiting.put(agent.choose())
        if action == "observe":
            choice = waiting.get()  # it may be the other copy's
            try:
                agent.observe(choice.id if reward % 2 else choice, reward)
            except gb.errors.InputError:
                agent.learn(choice.index, reward)
            taken[choice.index, reward] = 1
        elif action == "learn":
            agent.learn(reward % 3, reward)
            taken[reward % 3, reward] = 1
        elif action == "save":
            agent.save(path)
        else:
            with agent.lock:
                agent.save(path)
                agent.restore(path)

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(act, range(400)))
    for agent in copies:
        agent.save(path)
    held = np.max([ledger_in(file) for file in tmp_path.iterdir()], axis=0)
    assert taken.sum() > 300
    np.testing.assert_array_equal(held, taken)


def test_two_copies_with_as_many_rewards_do_not_replace_each_other(tmp_path):
    path = tmp_path / "agent.npz"
    first = beta()
    choices = [first.choose(**only(0)), first.choose(**only(1))]
    first.save(path)
    second = copy.deepcopy(first)
    first.observe(choices[0], 1)
    second.observe(choices[1], 1)
    first.save(path)
    with pytest.warns(UserWarning, match="earlier-1"):
        second.save(path)
    assert ledger_sums(tmp_path / "agent.earlier-1.npz") == [1, 0, 0]
    assert ledger_sums(path) == [0, 1, 0]


def ledger_sums(path):
    with np.load(path) as file:
        return file["state.sums"][:, 1].tolist()


def test_files_that_are_used_in_turn_are_simply_replaced(tmp_path):
    beta().save(tmp_path / "0.npz")
    for day in range(1, 6):
        agent = gb.Agent.load(tmp_path / f"{(day - 1) % 2}.npz")
        agent.observe(agent.choose(), 1)
        agent.save(tmp_path / f"{day % 2}.npz")
    assert sorted(file.name for file in tmp_path.iterdir()) == ["0.npz", "1.npz"]
    assert sum(ledger_sums(tmp_path / "1.npz")) == 5
    agent.learn(0, 1)
    with pytest.warns(UserWarning, match="drops 1 rewards"):
        agent.restore(tmp_path / "1.npz")


def test_a_choice_among_other_features_is_refused():
    ours, theirs = (gb.Agent(gb.policies.Uniform(), family=BERNOULLI, dim=2, horizon=9) for _ in range(2))
    own, other = ours.choose(ARMS), theirs.choose(ARMS / 2)
    assert (own.t, own.index) == (other.t, other.index)
    for foreign in (other, other.id):
        with pytest.raises(ValueError, match="chose another arm in round 1"):
            ours.observe(foreign, 1)
    with pytest.raises(ValueError, match="not the id of a choice"):
        ours.observe("1", 1)
    ours.observe(own.id, 1)


def test_the_file_holds_the_direction_and_the_tolerance(tmp_path):
    path = tmp_path / "agent.npz"
    keywords = {"policy": gb.policies.UCB(scale=0.1), "family": gb.families.Gaussian(2.0), "tolerance": 1e-4}
    agent = beta(minimize=True, **keywords)
    agent.learn([0, 1, 2], [9.0, 3.0, 7.0])
    agent.save(path)
    loaded = gb.Agent.load(path)
    choice = loaded.choose()
    assert choice.index == 1
    loaded.observe(choice, 30)
    assert loaded.choose().index == 2
    with pytest.raises(ValueError, match="other minimize settings"):
        beta(**keywords).restore(path)
    with pytest.raises(ValueError, match="other tolerance settings"):
        gb.Agent.load(path, tolerance=0.01)
    with pytest.raises(ValueError, match="cannot be minimized"):
        beta(policy=gb.policies.Uniform(), family=gb.families.Poisson(), minimize=True)


def test_a_class_of_ones_own_is_given_again(tmp_path):
    beta(policy=Ledger()).save(tmp_path / "agent.npz")
    with pytest.raises(ValueError, match="pass it as policy="):
        gb.Agent.load(tmp_path / "agent.npz")
    assert gb.Agent.load(tmp_path / "agent.npz", policy=Ledger()).t == 0


@pytest.mark.parametrize(
    "policy",
    [
        gb.policies.Forgetting(gb.policies.UCB(), discount=0.9),
        gb.policies.Forgetting(gb.policies.UCB(), restart=8),
        gb.policies.SCBWeightUCB(discount=0.9),
    ],
    ids=["discount", "restart", "weighted"],
)
def test_a_past_log_fades(policy, tmp_path):
    rewards = np.random.default_rng(0).integers(2, size=30)
    agent = beta(policy=policy, norm_bound=2.0)
    agent.learn(np.arange(20) % 3, rewards[:20])
    agent.learn(np.arange(20, 30) % 3, rewards[20:])
    agent.save(tmp_path / "agent.npz")
    weights = np.arange(30) >= 24 if policy.discount is None else 0.9 ** np.arange(29, -1, -1)
    with np.load(tmp_path / "agent.npz") as file:
        (sums,) = (file[name] for name in file if name.endswith(".sums"))
    expected = [np.bincount(np.arange(30) % 3, weights * values) for values in (1, rewards)]
    np.testing.assert_allclose(sums[:, :2].T, expected)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["BetaTS", "Greedy"])
def test_an_agent_with_one_more_item_is_one_that_had_it_all_along(kind, tmp_path):
    policy = gb.policies.Greedy(warmup=3) if kind == "Greedy" else gb.policies.BetaTS()
    small, large = beta(3, policy), beta(4, policy, horizon=500)
    for agent, n_arms in [(small, 3), (large, 4)]:
        for t in range(12):
            agent.observe(agent.choose(**only(t % 3, n_arms)), int(t % 5 == 1))
        late = agent.choose(**only(2, n_arms))
    small.save(tmp_path / "agent.npz")
    grown = gb.Agent.load(tmp_path / "agent.npz", arms=np.eye(4), horizon=500)
    choices = []
    for agent in (grown, large):
        agent.observe(late, 1)
        choices.append([])
        for t in range(20):
            choice = agent.choose()
            agent.observe(choice, int(t % 4 < choice.index))
            choices[-1].append(choice.index)
    assert choices[0] == choices[1]
    assert 3 in choices[0]


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:the agent now has room")
def test_changing_arms_go_on_past_their_horizon(tmp_path):
    rng = np.random.default_rng(0)
    past = rng.uniform(-0.7, 0.7, (1000, 2))
    clicks = 1 * (rng.random(1000) < 0.5 + 0.5 * past[:, 0])
    short, long = (
        gb.Agent(gb.policies.GLMTSL(warmup=0), family=BERNOULLI, dim=2, horizon=horizon, capacity=horizon + 1000)
        for horizon in (1, 3000)
    )
    for agent in (short, long):
        agent.learn(past, clicks)
        agent.observe(agent.choose(ARMS), 1)
    short.save(tmp_path / "agent.npz")
    grown = gb.Agent.load(tmp_path / "agent.npz", horizon=3000)
    for agent in (grown, long):
        agent.learn(-past, clicks)
    np.testing.assert_array_equal(grown.chances(ARMS), long.chances(ARMS))
    assert grown.chances(ARMS).max() < 0.9


def test_format_1_takes_one_more_item():
    agent = ucb(arms=[*ARMS, [-1.0, 0.0]], horizon=200).restore(ROOT / "tests/data/agent-1.npz")
    agent.observe(30, 1)
    assert [agent.choose().index, agent.choose(available=[True, True, True, False]).index] == [3, 2]


@pytest.mark.parametrize("kind", ["SupLinUCB", "SupCBGLM"])
def test_growth_that_would_change_what_was_learned_is_refused(kind, tmp_path):
    path = tmp_path / "agent.npz"
    beta(policy=getattr(gb.policies, kind)(), norm_bound=2.0).save(path)
    for changes, message in [
        ({"horizon": 10_000}, f"{kind} built its state"),
        ({"horizon": 50}, "horizon 100, which cannot fall"),
        ({"arms": np.eye(4)[::-1]}, "New arms must follow the saved ones"),
    ]:
        with pytest.raises(ValueError, match=message):
            gb.Agent.load(path, **changes)
