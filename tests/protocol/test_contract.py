import itertools

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import FOR_ARMS, compilations, job_of

import glbjax as gb
from glbjax._backend.batching import block_max
from glbjax.protocol import Arm, Decision, Policy
from glbjax.testing import example_environments

EXAMPLES = example_environments(40)


NEEDS = {
    "Bernoulli": "AdaOFUECOLog BetaTS Giro LinPHE LogUCB1 LogUCB2 OFUECOLog OFULog OFULogPlus OFULogR OL2M PHE "
    "PolyaGammaTS RSGLinCB TSECOLog DOMDGLB RAGEGLM ReTSGLB SCBWeightUCB SCDGLUCB",
    "fixed": "BetaTS Giro LinPHE PHE UCB GOptimal RAGEGLM ReTSGLB",
    "finite": "AdaOFUECOLog AMMUCB Boltzmann CMMUCB EMK GLBOMD GLMUCB GLOC IDS LogUCB1 LogUCB2 OFUECOLog OFUGLB "
    "OFUGLBe OFUL OFULog OFULogPlus OFULogR OFULRS OL2M QGLOC RSGLinCB SquareCB SupCBGLM SupLinUCB UCBGLM "
    "DOMDGLB GLBWeightUCB SCBWeightUCB SCDGLUCB",
}


def suits(kind, label):
    has = {"Bernoulli": "Bernoulli" in label, "fixed": label[:5] in ("Fixed", "Rando"), "finite": "Ball" not in label}
    return all(has[need] for need, kinds in NEEDS.items() if kind in kinds.split())


QUICK = {"UCB", "Uniform"}
SLOW = pytest.mark.slow


def contract_cases():
    """Each policy on fixed arms, changing arms and the ball. Environments that it sees alike take turns, and so do the
    families, for a policy that takes them all."""
    labels = np.reshape(list(EXAMPLES), (3, 5))
    for number, kind in enumerate(FOR_ARMS):
        families = (number + np.arange(3)) % 3
        envs = [number % 2, 2 + 2 * (number // 2 % 2), 3]
        if kind in NEEDS["Bernoulli"].split():
            families = [0, 0, 0, 1 + number % 2]
            envs.append(1)
        yield pytest.param(kind, labels[families, envs].tolist(), id=kind, marks=() if kind in QUICK else SLOW)


@pytest.mark.parametrize(("kind", "labels"), list(contract_cases()))
def test_every_policy_keeps_the_contract_and_its_precision(kind, labels):
    policy = getattr(gb.policies, kind)()
    refused = gb.testing.check_policy(policy, {label: EXAMPLES[label] for label in labels})
    assert set(refused) == {label for label in labels if not suits(kind, label)}
    for label in set(labels) - set(refused):
        carry = job_of(EXAMPLES[label], policy, 40, coverage=True, jump=False, engine="draft").outline.carry
        assert jnp.dtype("float32") not in {leaf.dtype for leaf in jax.tree.leaves(carry)}


# The other policies explore for long at their papers' constants. Their widths are tested against their formulas.
@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "label"),
    [
        ("SGLMPHE", "ChangingArms/Poisson"),
        ("SGLMPHE", "UnitBall/Gaussian"),
        ("SGLMPHERS", "ArmSequence/Gaussian"),
        ("GLMFPL", "UnitBall/Bernoulli"),
        ("EVILL", "RandomArms/Poisson"),
        ("GLMTSL", "ArmSequence/Bernoulli"),
        ("OFUGLB", "RandomArms/Poisson"),
        ("OFUGLBe", "ChangingArms/Gaussian"),
        ("BootstrapTS", "ChangingArms/Poisson"),
        ("IDS", "RandomArms/Gaussian"),
        ("LangevinTS", "RandomArms/Poisson"),
    ],
)
def test_a_policy_learns_at_its_defaults(kind, label):
    policies = {kind: getattr(gb.policies, kind)(), "Uniform": gb.policies.Uniform()}
    table = gb.summary(gb.simulate(example_environments(400)[label], policies, horizon=400, seeds=32, block_size=32))
    assert table.ci_high.iloc[0] < table.ci_low.iloc[1]


class Scored(Policy):
    def scores(self, arms, key):
        return jax.random.uniform(key, arms.rows.shape[:1])

    def init(self, problem, key):
        return jnp.zeros(())

    def select(self, problem, state, observation, key):
        return state, Decision(arm=observation.arms.argmax(self.scores(observation.arms, key), key))

    def update(self, problem, state, feedback, key):
        return state


COUNTER = itertools.count()


class Impure(Scored):
    def scores(self, arms, key):
        return super().scores(arms, jax.random.fold_in(key, next(COUNTER)))


class Nosy(Scored):
    def scores(self, arms, key):
        return block_max(super().scores(arms, key))


class Frozen(Scored):
    scale: float = eqx.field(static=True, default=1.0)


class Blind(Scored):
    def scores(self, arms, key):
        return super().scores(arms, key).at[0].set(jnp.nan)


class Stray(Scored):
    def select(self, problem, state, observation, key):
        return state, Decision(arm=Arm(features=observation.arms.rows[0], index=99))


class TwoFaced(Scored):
    def select(self, problem, state, observation, key):
        return state, Decision(arm=Arm(features=observation.arms.rows[1], index=0))


class Growing(Scored):
    def update(self, problem, state, feedback, key):
        return state + feedback.arm.features


class Forgetful(Scored):
    """Credits each reward to the arm that it chose last, which is right only if rewards come at once."""

    def init(self, problem, key):
        return jnp.zeros(len(problem.arms.rows)), jnp.int32(0)

    def select(self, problem, state, observation, key):
        _, decision = super().select(problem, state, observation, key)
        return (state[0], decision.arm.index), decision

    def update(self, problem, state, feedback, key):
        return state[0].at[state[1]].add(feedback.reward), state[1]


class ForgetfulUCB(Forgetful):
    """The same fault in a policy that draws nothing."""

    def init(self, problem, key):
        return jnp.zeros((2, len(problem.arms.rows))), jnp.int32(0)

    def select(self, problem, state, observation, key):
        index = jnp.argmax((2 + state[0][0]) / (1 + state[0][1]))
        return (state[0], index), Decision(arm=observation.arms.take(index))

    def update(self, problem, state, feedback, key):
        return state[0].at[:, state[1]].add(jnp.stack([feedback.reward, feedback.count])), state[1]


class Annealed(Scored):
    """It is right: its average reward has a rate that falls with each choice, whichever arm that is."""

    def init(self, problem, key):
        return jnp.zeros(()), jnp.zeros(())

    def select(self, problem, state, observation, key):
        return (state[0], state[1] + 1), super().select(problem, state, observation, key)[1]

    def update(self, problem, state, feedback, key):
        return state[0] + (feedback.reward - state[0]) / state[1], state[1]


class Impatient(Scored):
    """Its scores are NaN if a reward is outstanding."""

    def select(self, problem, state, observation, key):
        scores = jnp.where(state == observation.t - 1, self.scores(observation.arms, key), jnp.nan)
        return state, Decision(arm=observation.arms.argmax(scores, key))

    def update(self, problem, state, feedback, key):
        return state + 1


class Fickle(Scored):
    def repeats(self, problem, state, decision):
        return 3


class Miscounting(Fickle):
    def scores(self, arms, key):
        return arms.rows[:, 0]

    def init(self, problem, key):
        return jnp.zeros(()), jnp.zeros(())

    def update(self, problem, state, feedback, key):
        return state[0] + feedback.count, state[1] + 1


@pytest.mark.parametrize(
    ("policy", "message"),
    [
        (Impure(), "same seed"),
        (Nosy(), "neighbours"),
        (Frozen(), "'scale' is static"),
        (Blind(), "NaN"),
        (Stray(), "not on offer"),
        (TwoFaced(), "not on offer"),
        (Forgetful(), "under a delay, a reward is credited to the latest choice"),
        (ForgetfulUCB(), "credited to the latest choice"),
        (Impatient(), "under a delay, a score was NaN, first in round 2"),
        (Fickle(), "repeats promises more rounds"),
        (Miscounting(), "ignores feedback.count"),
        (Growing(), r"update changed state from float64\[\] to float64\[2\]"),
    ],
)
@pytest.mark.slow
def test_the_contract_catches(policy, message):
    with pytest.raises(AssertionError, match=message):
        gb.testing.check_policy(policy, EXAMPLES["FixedArms/Bernoulli"])


@pytest.mark.slow
def test_a_policy_may_refuse_a_delay_or_have_a_falling_rate():
    class Prompt(Forgetful):
        def check(self, problem):
            if problem.delayed:
                raise ValueError("it needs each reward at once")

    assert gb.testing.check_policy(Prompt(), EXAMPLES["FixedArms/Bernoulli"]) == {}
    assert gb.testing.check_policy(Annealed(), EXAMPLES["FixedArms/Bernoulli"]) == {}


def test_a_whole_number_in_a_real_field_shares_the_trace():
    class Scaled(Scored):
        scale: float

    env = EXAMPLES["FixedArms/Bernoulli"]
    gb.simulate(env, Scaled(1.0), horizon=5, seeds=2, block_size=2)
    with compilations() as compiled:
        gb.simulate(env, Scaled(2), horizon=5, seeds=2, block_size=2)
    assert not compiled


@pytest.mark.slow
def test_a_policy_that_needs_rows_is_refused_on_the_ball_only():
    refused = gb.testing.check_policy(Scored())
    assert {label.split("/")[0] for label in refused} == {"UnitBall"}
    assert all("finite set of arms" in reason for reason in refused.values())
