"""Corruption, heavy tails, nonlinear scores and sampled parameters, against literal versions; and networks."""

import choice_models
import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from helpers import feed, final, job_of, many_keys, problem_of, slow, z_score
from scipy import stats

import glbjax as gb
from glbjax.envs import Corrupted, Delayed, Drifting, Dueling, HeavyTailed, Lists, Nonlinear
from glbjax.experiments.study import reader
from glbjax.protocol import Decision, Policy, Wrapper

P = gb.policies
BERNOULLI, GAUSSIAN = gb.families.Bernoulli(), gb.families.Gaussian(0.5)
ARMS = np.array([[0.9, 0.1], [-0.2, 0.8], [0.55, 0.6], [-0.9, 0.35]])
THETA = np.array([1.2, -0.8])
CLICKS, LINEAR = (gb.envs.FixedArms(ARMS, THETA, family) for family in (BERNOULLI, GAUSSIAN))
CHANGING = gb.envs.ChangingArms(dim=2, n_arms=4, theta=THETA, family=GAUSSIAN)


def uniform_play(env, horizon=2000, **keywords):
    run = gb.trace(env, P.Uniform(), horizon=horizon, block_size=1, **keywords)
    assert not run.failed_fits.any()
    return run


def spent(step):
    return step.env_state.spent


@pytest.mark.parametrize("env", [CLICKS, slow(CHANGING), slow(Lists(LINEAR, size=2)), slow(HeavyTailed(LINEAR, df=2))])
def test_the_adversary_lowers_only_the_best_arm_and_keeps_to_its_budget(env):
    clean, run = uniform_play(env), uniform_play(Corrupted(env, budget=30.5), metrics={"spent": spent})
    drops = (clean.reward - run.reward).values.round(5)
    assert (drops >= 0).all() and not drops[np.diff(clean.regret, prepend=0) > 0].any()
    np.testing.assert_allclose(run.spent, drops.cumsum(), atol=1e-3)
    assert 29.5 < run.spent[-1] <= 30.5
    np.testing.assert_allclose(run.regret, clean.regret, rtol=1e-6)


@pytest.mark.slow
def test_the_best_arm_gets_the_lesser_of_two_independent_draws():
    run = uniform_play(Corrupted(LINEAR, budget=1e9), 6000)
    best, worst = (stats.norm(mean, 0.5) for mean in np.sort(ARMS @ THETA)[[-1, 0]])
    assert stats.kstest(run.reward[run.choice == 0], lambda y: 1 - best.sf(y) * worst.sf(y)).pvalue > 1e-3


@pytest.mark.parametrize("df", [1.5, slow(6)])
@pytest.mark.slow
def test_heavy_tails_are_students_with_sigma_as_their_scale(df):
    run = uniform_play(HeavyTailed(LINEAR, df=df), 6000)
    noise = run.reward.values - run.features.values @ THETA
    assert stats.kstest(noise, stats.t(df, scale=0.5).cdf).pvalue > 1e-3
    assert stats.kstest(noise, stats.norm(scale=0.5).cdf).pvalue < 1e-3


def wavy(x, theta):
    return jnp.cos(3 * x @ theta) + x[1]


def wavy_scores(rows, theta=THETA):
    return np.cos(3 * (rows * theta).sum(axis=-1)) + rows[..., 1]


def test_a_nonlinear_score_takes_the_place_of_the_linear_one():
    run = uniform_play(Nonlinear(CHANGING, score=wavy), metrics={"theta*": lambda step: step.theta})
    own = wavy_scores(run.features.values)
    np.testing.assert_allclose(run.regret, (wavy_scores(run.arms.values).max(axis=1) - own).cumsum())
    assert stats.kstest(run.reward - own, stats.norm(scale=0.5).cdf).pvalue > 1e-3 and run["theta*"].isnull().all()


@pytest.mark.slow
def test_duels_and_assortments_follow_a_nonlinear_score():
    scores = wavy_scores(ARMS)
    run = uniform_play(Dueling(Nonlinear(CLICKS, score=wavy)), 4000)
    first, second = (scores[rows] for rows in np.divmod(run.choice.values, 4))
    np.testing.assert_allclose(run.regret, (scores.max() - (first + second) / 2).cumsum())
    np.testing.assert_allclose(gb.fit(BERNOULLI, (first - second)[:, None], run.reward.values).theta, 1, atol=0.15)
    revenues = np.array([1, 0.2, 0.7, 0.5])
    run = uniform_play(gb.envs.Assortments(Nonlinear(CLICKS, score=wavy), size=2, revenues=revenues), 50)
    own = (choice_models.chances(scores[run.choice]) * revenues[run.choice]).sum(axis=1)
    np.testing.assert_allclose(run.regret, (choice_models.best_by_trying(scores, revenues, 2) - own).cumsum())


@pytest.mark.slow
def test_the_wrappers_combine_in_either_order():
    def listed(env):
        return Lists(env, size=2)

    steps = [
        lambda env: Drifting(env, drift_rounds=50),
        lambda env: Nonlinear(env, score=wavy),
        lambda env: HeavyTailed(env, df=3),
        listed,
        lambda env: Corrupted(env, budget=5),
        lambda env: Delayed(env, batch="doubling"),
    ]
    runs = []
    for order in ([0, 1, 2, 3, 4, 5], [5, 3, 2, 1, 4, 0]):
        env = CHANGING
        for number in order:
            env = steps[number](env)
        runs.append(gb.trace(env, P.GLMTSL(), horizon=60, block_size=1))
    one, other = runs
    assert one.outcome.equals(other.outcome) and not one.failed_fits.any() and one.theta.std("t").all()
    theta = one.theta.values[:, None]
    best = np.sort(wavy_scores(one.arms.values, theta))[:, -2:].sum(axis=1)
    np.testing.assert_allclose(one.regret, (best - wavy_scores(one.features.values, theta).sum(axis=1)).cumsum())


def greedy_by_hand(rng, means, noise, budget=0.0, horizon=150):
    """The regret of ridge regression with no exploration. Its loss has the dispersion 1/4."""
    gram, moment, regret = np.eye(2) / 4, np.zeros(2), 0.0
    for t in range(horizon):
        arm = rng.integers(4) if t == 0 else (ARMS @ np.linalg.solve(gram, moment)).argmax()
        reward = means[arm] + noise()
        drop = reward - min(reward, means.min() + noise())
        if arm == means.argmax() and drop <= budget:
            reward, budget = reward - drop, budget - drop
        gram, moment = gram + np.outer(ARMS[arm], ARMS[arm]), moment + reward * ARMS[arm]
        regret += means.max() - means[arm]
    return regret


@pytest.mark.slow
@pytest.mark.parametrize("name", ["Corrupted", "HeavyTailed", "Nonlinear"])
def test_each_wrappers_regret_is_that_of_a_literal_version(name):
    rng = np.random.default_rng(0)
    env, arguments = {
        "Corrupted": (Corrupted(LINEAR, budget=20), (ARMS @ THETA, lambda: rng.normal(0, 0.5), 20)),
        "HeavyTailed": (HeavyTailed(LINEAR, df=1.3), (ARMS @ THETA, lambda: 0.5 * rng.standard_t(1.3))),
        "Nonlinear": (Nonlinear(LINEAR, score=wavy), (wavy_scores(ARMS), lambda: rng.normal(0, 0.5))),
    }[name]
    own, plain = final(gb.simulate({"own": env, "plain": LINEAR}, P.Greedy(), horizon=150, seeds=2048))
    by_hand = np.array([greedy_by_hand(rng, *arguments) for _ in range(1000)])
    assert z_score(own, by_hand) < 3.5 < z_score(plain, by_hand)


@pytest.mark.slow
def test_coverage_sees_what_corruption_and_heavy_tails_do():
    envs = {"plain": LINEAR, "corrupted": Corrupted(LINEAR, budget=50), "tails": HeavyTailed(LINEAR, df=1.2)}
    plain, *others = gb.simulate(envs, P.OFUL(), horizon=100, seeds=64, coverage=True).escaped.mean("seed").values
    assert plain <= 0.05 and min(others) > 0.3


class Noisier(Wrapper):
    def pull(self, problem, state, observation, arm, key):
        return self.base.pull(problem, state, observation, arm, key) + 1


class Remembers(Wrapper):
    def play(self, problem, state, observation, arm, key):
        reward, state = self.base.play(problem, state, observation, arm, key)
        return reward + 1, state


@pytest.mark.slow
def test_the_budget_covers_every_change_to_a_list():
    env = Lists(gb.envs.FixedArms(ARMS, THETA / 5, GAUSSIAN), size=3)
    clean, run = uniform_play(env, 300), uniform_play(Corrupted(env, budget=20), 300)
    changes = (clean.outcome - run.outcome).values.round(5)
    assert changes.min() == 0 and 19 < changes.sum() <= 20.001


class Loud(gb.protocol.Movable):
    """Its noise is ten times what the policies are told."""

    def problem(self, horizon):
        return problem_of(GAUSSIAN, ARMS, horizon, fixed=True)

    def arms(self, state, t, key):
        return gb.protocol.FiniteArms(ARMS)

    def true_family(self, problem):
        return gb.families.Gaussian(5.0)

    def moved(self, theta):
        return Loud(theta, self.constant)

    def highest(self):
        return jnp.linalg.norm(self.truth)


def test_a_users_own_noise_reaches_a_list_while_theta_turns():
    run = uniform_play(Lists(gb.envs.Rotating(Loud(THETA, np.zeros(2, bool))), size=2), 500)
    noise = run.outcome - (run.features * run.theta).sum("feature")
    assert stats.kstest(noise.values.ravel(), stats.norm(scale=5).cdf).pvalue > 1e-3


def test_a_law_that_would_be_passed_over_or_frozen_is_refused():
    class Louder(Wrapper):
        def true_family(self, problem):
            return gb.families.Gaussian(50.0)

    with pytest.raises(ValueError, match="changes true_family"):
        Louder(LINEAR.instance(jax.random.key(0)))
    rng = np.random.default_rng(0)
    with pytest.raises(ValueError, match="delay gave other draws for the same key"):
        Delayed(LINEAR, delay=lambda key: rng.poisson(5), max_delay=9)
    with pytest.raises(ValueError, match="theta_sampler gave other draws"):
        gb.envs.UnitBall(dim=2, family=GAUSSIAN, theta_sampler=lambda key, dim: rng.normal(size=dim))


@pytest.mark.parametrize(
    ("env", "message"),
    [
        (HeavyTailed(CLICKS, df=3), "HeavyTailed needs Gaussian rewards, not Bernoulli"),
        (HeavyTailed(HeavyTailed(LINEAR, df=3), df=3), "not heavy-tailed"),
        (HeavyTailed(Corrupted(LINEAR, budget=1), df=3), "HeavyTailed .* Corrupted .* other order"),
        (Lists(Corrupted(LINEAR, budget=1), size=2), "Lists .* Corrupted .* other order"),
        (HeavyTailed(Remembers(LINEAR.instance(jax.random.key(0))), df=3), "HeavyTailed .* Remembers"),
        (Noisier(Remembers(LINEAR.instance(jax.random.key(0)))), "must call play"),
        (Corrupted(gb.envs.UnitBall(dim=2, theta=THETA, family=GAUSSIAN), budget=1), "finite set"),
        (Corrupted(Dueling(CLICKS), budget=1), "Dueling has flips"),
        (Corrupted(Corrupted(CLICKS, budget=1), budget=1), "corrupted already"),
        (Noisier(Corrupted(LINEAR, budget=1).instance(jax.random.key(0))), "must call play"),
        (Nonlinear(gb.envs.UnitBall(dim=2, theta=THETA, family=GAUSSIAN), score="cubed"), "finite set"),
        (Nonlinear(LINEAR, score=lambda x, theta: x * theta), "one number"),
        (Nonlinear(Dueling(CLICKS), score="cubed"), "Nonlinear .* Dueling .* other order"),
        (Dueling(Nonlinear(CLICKS, score="cubed"), flips=3), 'flip="any"'),
    ],
)
def test_a_combination_with_no_meaning_is_refused_by_name(env, message, no_compiling):
    with pytest.raises(ValueError, match=message):
        gb.simulate(env, P.Uniform(), horizon=10, seeds=1)


@pytest.mark.parametrize("env", [Corrupted(LINEAR, budget=1), HeavyTailed(LINEAR, df=3), Nonlinear(LINEAR, score=wavy)])
def test_the_theory_refuses_what_a_wrapper_makes_untrue(env):
    for bound in (gb.theory.regret_bound, gb.theory.ofuglb_bound, gb.theory.switch_bound, gb.theory.parameters):
        with pytest.raises(ValueError, match=r"corrupted or heavy-tailed|has none"):
            bound(env, horizon=100)


def sparse(key, dim):
    place_key, size_key = jax.random.split(key)
    return (jax.random.permutation(place_key, dim) < 2) * jax.random.normal(size_key, (dim,))


@pytest.mark.slow
def test_a_sampled_theta_is_each_seeds_own_and_sets_its_norm_bound():
    def drawn(env):
        instances = jax.vmap(env.instance)(many_keys(20))
        return np.asarray(instances.truth), np.asarray(instances.norm_bound)

    keywords = {"dim": 6, "family": BERNOULLI, "theta_sampler": sparse}
    thetas, bounds = drawn(gb.envs.RandomArms(n_arms=3, intercept=-1, **keywords))
    assert ((thetas != 0).sum(axis=1) == 3).all() and len(np.unique(thetas != 0, axis=0)) > 5
    np.testing.assert_allclose(bounds, np.linalg.norm(thetas, axis=1), rtol=1e-6)
    thetas, bounds = drawn(gb.envs.UnitBall(theta_norm=2, norm_bound=3, **keywords))
    np.testing.assert_allclose(np.linalg.norm(thetas, axis=1), 2, rtol=1e-6)
    assert (bounds == 3).all() and ((thetas != 0).sum(axis=1) == 2).all()
    with pytest.raises(ValueError, match="takes the place of theta"):
        gb.envs.UnitBall(theta=np.ones(6), **keywords)
    with pytest.raises(ValueError, match=r"shape \(6,\)"):
        gb.envs.UnitBall(**keywords | {"theta_sampler": lambda key, dim: jnp.ones(2)})


def test_a_study_file_has_the_same_words(tmp_path):
    (tmp_path / "parts.py").write_text("def late(key):\n    return 2\ndef ones(key, dim):\n    return [1.0] * dim\n")
    table = 'kind = "RandomArms"\nfamily = "Gaussian"\ndim = 2\nn_arms = 3\ntheta_sampler = "parts:ones"\n'
    table += 'budget = 5\ndf = 3\nscore = "cubed"\ndelay = "parts:late"\nmax_delay = 4\nbatch = [2, 8]\n'
    text = f'horizon = 9\nseeds = 1\n[environments.all]\n{table}[policies.Uniform]\nkind = "Uniform"\n'
    (tmp_path / "study.toml").write_text(text)
    env = reader.read(tmp_path / "study.toml")["env"]["all"]
    assert (env.batch, env.delay(None), env.env.budget, env.env.env.df) == ((2, 8), 2, 5, 3)
    assert env.env.env.env.score == "cubed" and env.env.env.env.env.theta_sampler(None, 2) == [1, 1]


@pytest.mark.parametrize("fixed", [True, slow(False)])
@pytest.mark.slow
def test_a_minibatch_estimates_a_sum_over_the_history_without_bias(fixed):
    played, rewards = np.array([0, 3, 3, 1, 3, 0]), np.array([1.0, 2, -1, 5, 0.5, 3])
    problem = problem_of(GAUSSIAN, ARMS, 10, fixed)
    empty = problem.history()
    history = feed(lambda history, feedback: history.add(feedback), empty, ARMS, played, rewards)
    batch = history.minibatch(problem, jax.random.key(0), 20_000)
    np.testing.assert_allclose(batch.scale * (batch.count * batch.reward) @ batch.x, rewards @ ARMS[played], atol=0.15)
    assert set(batch.row.tolist()) == ({0, 1, 3} if fixed else set(range(6)))
    assert not empty.minibatch(problem, jax.random.key(0), 3).count.any()


class Network(Policy):
    """Takes one step for each reward, from a network that is a field or from one of its own."""

    start: eqx.nn.MLP | None = None
    width: int = eqx.field(static=True, default=4)

    def init(self, problem, key):
        network = self.start or eqx.nn.MLP(problem.dim, "scalar", self.width, 1, lambda z: jnp.tanh(z), key=key)
        return network, optax.adam(0.1).init(eqx.filter(network, eqx.is_array))

    def select(self, problem, state, observation, key):
        scores = jax.vmap(state[0])(observation.arms.rows) + 0.3 * jax.random.normal(key, (4,))
        return state, Decision(arm=observation.arms.argmax(scores, key))

    def update(self, problem, state, feedback, key):
        network, moments = state
        gradient = eqx.filter_grad(lambda own: (own(feedback.arm.features) - feedback.reward) ** 2)(network)
        steps, moments = optax.adam(0.1).update(gradient, moments)
        return eqx.apply_updates(network, steps), moments

    def diagnostics(self, state):
        return {"predicted": jax.vmap(state[0])(ARMS)}


@pytest.mark.slow
@pytest.mark.parametrize("is_field", [False, True])
def test_a_network_may_be_a_field_or_a_part_of_the_state(is_field):
    policy = Network(eqx.nn.MLP(2, "scalar", 4, 1, key=jax.random.key(0)) if is_field else None)
    compiled, plain = (gb.trace(LINEAR, policy, horizon=40, block_size=2, engine=name) for name in ("xla", "python"))
    np.testing.assert_allclose(compiled.predicted, plain.predicted, atol=1e-6)
    assert compiled.predicted[-1].argmax(...)["predicted_1"] == 0
    assert gb.testing.check_policy(policy, LINEAR) == {}


def test_a_large_state_narrows_the_block():
    narrow, wide = (job_of(LINEAR, Network(width=width), 10, seeds=1000).block_size for width in (10_000, 4))
    assert (narrow, wide) == (8, 256)
