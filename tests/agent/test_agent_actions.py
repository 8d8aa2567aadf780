"""Agents that choose assortments, outcomes, lists and slates."""

import numpy as np
import pytest
from helpers import slow

import glbjax as gb
from glbjax.protocol import Assortment, MultiOutcome, RankedList, Slate

BERNOULLI = gb.families.Bernoulli()
ITEMS = np.array([[0.9, 0.1], [-0.2, 0.8], [0.55, 0.6], [-0.5, 0.35], [0.1, -0.7], [0.3, 0.2]])
FIXED = gb.envs.FixedArms(ITEMS, [1.2, -0.8], BERNOULLI)
CHANGING = gb.envs.ChangingArms(dim=2, n_arms=6, theta_norm=1.5, family=BERNOULLI)
CASES = {
    "assortments": (gb.envs.Assortments(FIXED, size=3, revenues="uniform"), Assortment(size=3, revenues=None), True),
    "outcomes": (gb.envs.Outcomes(FIXED, theta=np.eye(2), revenues=[1, 0.4]), MultiOutcome(revenues=[1, 0.4]), True),
    "lists": (gb.envs.Lists(CHANGING, size=3, feedback="cascade"), RankedList(size=3, feedback="cascade"), False),
    "slates": (gb.envs.Slates(slots=2, n_items=3, dim=2, theta_norm=1, family=BERNOULLI), Slate(slots=2), False),
}
T = 20


def agent_for(action, fixed=True, policy=None, **keywords):
    keywords = ({"arms": ITEMS} if fixed else {"dim": 2}) | keywords
    return gb.Agent(policy or gb.policies.GLMTSL(), family=BERNOULLI, horizon=T, action=action, **keywords)


def own_parts(rows):
    """The items' own features, from a slate's joined ones."""
    return rows.reshape(len(rows), -1, 2).sum(axis=1)


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_an_agent_makes_the_simulators_choices_across_a_save(name, tmp_path):
    env, action, fixed = CASES[name]
    run = gb.trace(env, gb.policies.GLMTSL(), horizon=T, block_size=1)
    agent = agent_for(action, fixed)
    for t in range(T):
        offer = {"revenues": run.revenues.values[t]} if name == "assortments" else {}
        choice = agent.choose(None if fixed else own_parts(run.arms.values[t]), **offer)
        index = np.atleast_1d(run.choice.values[t])
        assert list(np.atleast_1d(choice.index)) == list(index[index >= 0])
        if t == T // 2:
            agent.save(tmp_path / "agent.npz")
            agent = gb.Agent.load(tmp_path / "agent.npz")
        outcome = run.reward.values[t] if name == "slates" else run.outcome.values[t, : len(choice.features)]
        agent.observe(choice.id, outcome)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("action", "index", "rewards"),
    [
        (Assortment(size=3), [[0, 2], [1, 4], [3, 0]], [[1, 0], [0, 0], [0, 1]]),
        (RankedList(size=2), [[0, 2], [1, 4], [3, 0]], [[1, 1], [0, 0], [0, 1]]),
        (MultiOutcome(revenues=[1, 0.4]), [0, 3, 4], [[1, 0], [0, 0], [0, 1]]),
        (Slate(slots=2), [[0, 2], [1, 1], [2, 0]], [1, 0, 1]),
    ],
)
def test_a_log_is_learned_alike_from_indices_and_from_features(action, index, rewards):
    by_index, by_features = agent_for(action, capacity=50), agent_for(action, False, capacity=50)
    blank = by_index.chances()
    features = ITEMS[np.array(index) + ([0, 3] if isinstance(action, Slate) else 0)]
    for _ in range(3):
        by_index.learn(index, rewards)
        for one, reward in zip(features, rewards, strict=True):
            by_features.learn(one, reward)
    chances = by_index.chances()
    np.testing.assert_allclose(chances, by_features.chances(ITEMS), atol=0.01)
    assert np.abs(chances - blank).max() > 0.1
    assert chances.sum() == pytest.approx(getattr(action, "size", getattr(action, "slots", 1)))


@pytest.mark.parametrize("action", [Assortment(size=3), slow(RankedList(size=3, feedback="cascade"))])
def test_an_outcome_that_cannot_be_is_refused_and_nothing_is_lost(action):
    agent = agent_for(action, policy=gb.policies.Uniform())
    choice = agent.choose(available=np.arange(6) < 2)
    assert sorted(choice.index) == [0, 1]
    for reward, message in [
        (1, "list 2 numbers"),
        ([0, 0, 0], "list 2"),
        ([1, 1], "at most one"),
        ([2, 0], r"\[0, 1\]"),
    ]:
        with pytest.raises(ValueError, match=message):
            agent.observe(choice, reward)
    agent.observe(choice, [False, True])
    for index, message in [([0, 0], "twice"), ([0, 6], "lacks"), ([0, -1], "left empty"), ([0, 0.5], "whole")]:
        with pytest.raises(ValueError, match=message):
            agent.learn(index, [0, 1])
    with pytest.raises(ValueError, match="revenues=None"):
        agent.choose(revenues=np.ones(6))


@pytest.mark.slow
def test_an_agent_goes_on_with_more_items_and_other_revenues(tmp_path):
    agent = agent_for(Assortment(size=2, revenues=[1, 0.5, 0.7, 0.2]), arms=ITEMS[:4])
    choice = agent.choose()
    agent.save(tmp_path / "agent.npz")
    grown = gb.Agent.load(tmp_path / "agent.npz", arms=ITEMS, action=Assortment(size=2, revenues=[0, 0, 0, 0, 0, 1]))
    grown.observe(choice, [0] * len(choice.index))
    assert grown.choose().index == (5,)
    with pytest.raises(ValueError, match="other action"):
        gb.Agent.load(tmp_path / "agent.npz", action=Assortment(size=2, outside=3.0))
    with pytest.raises(ValueError, match="minimize"):
        agent_for(RankedList(size=2), minimize=True)


@pytest.mark.slow
def test_a_log_may_have_short_assortments_but_no_padding_that_could_be_an_item():
    index, rewards = [[0, 2, 1], [1], [], [3, 0], [4]], [[0, 1, 0], [1], [], [0, 0], [0]]
    padded, ragged = agent_for(Assortment(size=3), capacity=50), agent_for(Assortment(size=3), False, capacity=50)
    padded.learn([[0, 2, 1], [1, -1, -1], [3, 0, -1], [4, -1, -1]], [[0, 1, 0], [1, 0, 0], [0, 0, 0], [0, 0, 0]])
    ragged.learn([ITEMS[rows] for rows in index], rewards)
    ragged.learn([], [])
    with pytest.raises(ValueError, match="empty place or an item"):
        ragged.learn([ITEMS[0], [0, 0]], [1, 0])
    np.testing.assert_array_equal(padded.chances(), ragged.chances(ITEMS))
    with pytest.raises(ValueError, match="slot with no item"):
        agent_for(Slate(slots=2)).choose(available=np.arange(6) > 2)
