"""Compiled code is found by what was traced: never stale, and never compiled twice."""

import jax
import numpy as np
from helpers import Leaning, compilations, final, job_of

import glbjax as gb

ENV = gb.envs.FixedArms([[1.0], [0.0]], [1.0], gb.families.Gaussian())
SIZE = {"horizon": 6, "seeds": 2, "block_size": 2}


def showing(name):
    class Showing(Leaning):
        def diagnostics(self, state):
            return {name: np.ones(2)}

    return Showing()


def test_a_class_that_is_defined_again_compiles_nothing_and_keeps_its_own_names():
    gb.trace(ENV, showing("first"), horizon=6, block_size=2)
    with compilations() as compiled:
        run = gb.trace(ENV, showing("second"), horizon=6, block_size=2)
    assert not compiled
    assert "second" in run
    assert "first" not in run


def test_a_callback_is_never_served_from_an_earlier_call():
    seen = []

    class Telling(Leaning):
        def update(self, problem, state, feedback, key):
            jax.debug.callback(seen.append, feedback.t)

    gb.simulate(ENV, Telling(), **SIZE)
    earlier = seen
    seen = []
    gb.simulate(ENV, Telling(), **SIZE)
    assert len(seen) == len(earlier) > 0


def test_an_edited_environment_gives_its_new_problem():
    arms = np.array([[1.0], [0.0]])

    class Global(gb.protocol.Environment):
        def instance(self, key):
            return gb.envs.FixedArms(arms, [1.0], gb.families.Gaussian()).instance(key)

    assert (final(gb.simulate(Global(), Leaning(best=1), **SIZE)) == 6).all()
    arms = np.array([[1.0], [-1.0], [0.5]])
    run = gb.trace(Global(), Leaning(best=1), horizon=6, block_size=2)
    assert run.regret[-1] == 12
    np.testing.assert_array_equal(run.arms, arms)


def test_an_instance_is_drawn_once_and_what_the_seeds_share_is_held_once():
    def shapes_of_own(env):
        outline = job_of(env, Leaning(), 6).outline
        with outline.tracing():
            own = outline.split.own(outline.varying(), seeds=4)
        return [value.shape for value, is_own in zip(outline.split.drawn, own, strict=True) if is_own]

    assert (7, 3) in shapes_of_own(gb.envs.RandomArms(dim=3, n_arms=7, theta_norm=1.0, family=gb.families.Gaussian()))
    assert (7, 3) not in shapes_of_own(gb.envs.FixedArms(np.ones((7, 3)), [1.0, 0.0, 0.0], gb.families.Gaussian()))

    class Computed(gb.protocol.Environment):
        def instance(self, key):
            return gb.envs.FixedArms(jax.numpy.ones((7, 3)) / 2, [1.0, 0.0, 0.0], gb.families.Gaussian()).instance(key)

    assert (7, 3) in [value.shape for value in job_of(Computed(), Leaning(), 6).outline.split.drawn]
    assert (7, 3) not in shapes_of_own(Computed())


def test_a_state_may_hold_one_array_twice_and_one_that_the_seed_has_drawn():
    class Repeating(Leaning):
        def init(self, problem, key):
            noise = jax.random.normal(key, (2,))
            return noise, noise, problem.arms.rows

        def select(self, problem, state, observation, key):
            return state, gb.protocol.Decision(arm=observation.arms.random(key))

        def update(self, problem, state, feedback, key):
            return state[0] + 1, state[1] - 1, 2 * state[2]

        def diagnostics(self, state):
            return {"apart": state[0] - state[1], "doubled": state[2]}

    env = gb.envs.RandomArms(dim=2, n_arms=3, theta_norm=1.0, family=gb.families.Gaussian())
    run = gb.trace(env, Repeating(), horizon=20, block_size=2)
    np.testing.assert_allclose(run.apart[:, 0], 2 * np.arange(20), atol=1e-12)
    np.testing.assert_allclose(run.doubled[-1], 2**19 * run.arms)
    np.testing.assert_allclose(run.features, run.arms.values[run.choice])
