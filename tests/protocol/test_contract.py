import itertools

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pinned
import pytest
from helpers import FOR_ARMS

import glbjax as gb
from glbjax._backend.batching import block_max
from glbjax.engine.pairing import Pairing
from glbjax.engine.settings import Settings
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


QUICK = {"SGLMPHE", "OFUGLB", "LinTS", "UCB", "Uniform"}


def contract_cases():
    """A few policies on fixed arms and one other kind of environment; in the long run, all of them on all."""
    for number, kind in enumerate(FOR_ARMS):
        labels = np.reshape(list(EXAMPLES), (3, 5))
        families = 0 if kind in NEEDS["Bernoulli"].split() else (number + np.arange(2)) % 3
        if kind in QUICK:
            yield pytest.param(kind, labels[families, [0, 1 + number % 4]].tolist(), id=kind)
        yield pytest.param(kind, None, id=f"{kind}-all", marks=pytest.mark.slow)


@pytest.mark.parametrize(("kind", "labels"), list(contract_cases()))
def test_every_policy_keeps_the_contract(kind, labels):
    refused = gb.testing.check_policy(getattr(gb.policies, kind)(), labels and {one: EXAMPLES[one] for one in labels})
    assert set(refused) == {label for label in labels or EXAMPLES if not suits(kind, label)}


@pytest.mark.slow
@pytest.mark.parametrize("kind", FOR_ARMS)
def test_every_policy_traces_in_float64(kind):
    labels = ("RandomArms/Poisson", "ChangingArms/Bernoulli", "UnitBall/Gaussian")
    for label in [label for label in labels if suits(kind, label)] or ["RandomArms/Bernoulli"]:
        pairing = Pairing(EXAMPLES[label], getattr(gb.policies, kind)(), Settings(40, 0, "float64", None))
        with jax.enable_x64(True):
            carry, _ = pairing.programs.outline.eval_shape(pairing.setup, pairing.plan)
        assert jnp.dtype("float32") not in {leaf.dtype for leaf in jax.tree.leaves(carry)}


AT_DEFAULTS = {"SGLMPHE", "SGLMPHERS", "GLMFPL", "EVILL", "GLMTSL", "OFUGLB", "OFUGLBe", "OFULogPlus", "Greedy"}
AT_DEFAULTS |= {"BootstrapTS", "Forgetting", "IDS", "LangevinTS", "PolyaGammaTS"}
# These explore so widely that they need longer where the gaps are small. With Uniform's regret at 55 and 553 after 400
# and 4,000 rounds, SGLMPHERS has 51 and 200, and OFULogPlus 76 and 293. Neither adds more than 30 in ten times as long.
WIDE = {"SGLMPHERS", "OFULogPlus"}


def learning_cases():
    """Each policy with each family on fixed arms, changing arms and the ball, and on each kind of environment.

    Two kinds have fixed arms and two have changing ones, and the policy's code is the same on both. They take turns.
    """
    labels = np.reshape(list(EXAMPLES), (3, 5))
    for number, kind in enumerate(FOR_ARMS):
        left_out = set()
        for family in (1, 2):
            twins = [("FixedArms", "ChangingArms"), ("RandomArms", "ArmSequence")][(number + family) % 2]
            left_out |= {label for label in labels[family] if label.startswith(twins)}
        if kind not in pinned.KINDS:  # the others share their parts, so two problems do for each
            suited = [label for label in labels[:, 1:4].ravel() if suits(kind, label)]
            left_out = set(EXAMPLES) - {suited[0], suited[-1]}
        if kind not in ("Uniform", "GOptimal", "RAGEGLM", "ReTSGLB"):  # the last three do not seek rewards
            yield from ((kind, label) for label in EXAMPLES if label not in left_out and suits(kind, label))


# At its paper's constants many a baseline only explores for 400 rounds, so each also runs at smaller scales.
@pytest.mark.slow
@pytest.mark.parametrize(("kind", "label"), list(learning_cases()))
def test_every_pairing_runs_and_learns(kind, label):
    policy = getattr(gb.policies, kind)(**{"sweeps": 1} if kind == "PolyaGammaTS" else {})
    policies = {kind: policy} if kind in AT_DEFAULTS else gb.sweep(policy, scale=[1, 0.1, 0.01, 0.001])
    policies["Uniform"] = gb.policies.Uniform()
    horizon = 4000 if kind in WIDE and label == "FixedArms/Bernoulli" else 400
    runs = gb.simulate(example_environments(horizon)[label], policies, horizon=horizon, seeds=64)
    table = gb.summary(runs)
    assert table.ci_high.min() < table.ci_low.iloc[-1]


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
        (Impatient(), "under a delay, some scores were NaN, first in round 2"),
        (Fickle(), "repeats promises more rounds"),
        (Miscounting(), "ignores feedback.count"),
        (Growing(), r"update changed state from float32\[\] to float32\[2\]"),
    ],
)
@pytest.mark.long
def test_the_contract_catches(policy, message):
    with pytest.raises(AssertionError, match=message):
        gb.testing.check_policy(policy, EXAMPLES["FixedArms/Bernoulli"])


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

    env, settings = EXAMPLES["FixedArms/Bernoulli"], Settings(40, 0, "float32", None)
    programs = Pairing(env, Scaled(1.0), settings).programs
    traces = programs.traces
    Pairing(env, Scaled(2), settings)
    assert programs.traces == traces


def test_a_policy_that_needs_rows_is_refused_on_the_ball_only():
    refused = gb.testing.check_policy(Scored())
    assert {label.split("/")[0] for label in refused} == {"UnitBall"}
    assert all("finite set of arms" in reason for reason in refused.values())
