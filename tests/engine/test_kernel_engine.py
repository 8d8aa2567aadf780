"""`engine="kernel"` against XLA. Without a GPU the kernels run on the host; `make gpu` runs them on the card."""

import ctypes
import json
import sys
import types
import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import xarray as xr
from helpers import Leaning, final, forget_code, job_of, slow

import glbjax as gb
from glbjax._backend import machine
from glbjax._backend.kernel import targets
from glbjax._backend.machine import Hardware
from glbjax.cli import main
from glbjax.engine import kernel_check, kernels
from glbjax.engine.block import Block
from glbjax.errors import Refusal
from glbjax.protocol import Decision, Policy

BERNOULLI = gb.families.Bernoulli()
TWO_ARMS = gb.envs.FixedArms([[1.0], [0.0]], [1.0], gb.families.Gaussian())
ARMS = np.random.default_rng(0).uniform(0.2, 0.6, (14, 2))
FIXED = gb.envs.FixedArms(ARMS - 0.4, [4.0, -3.0], BERNOULLI)
CHANGING = gb.envs.ChangingArms(dim=2, n_arms=14, theta_norm=2.0, family=BERNOULLI)
CARD = Hardware("gpu", "a card", is_nvidia=True)
needs_nvrtc = pytest.mark.skipif(sys.platform != "linux", reason="the tests install NVRTC only on Linux")


def pairing_of(env, policy, engine="kernel", precision="float64", **settings):
    return job_of(env, policy, 100, precision=precision, block_size=16, engine=engine, tolerance=1e-5, **settings)


def first_pairing(kind, arms, **settings):
    """The policy on the first problem that it takes; None if it takes none with such arms."""
    envs = [arms(dim=3, n_arms=14, theta_norm=1.5, family=family) for family in (BERNOULLI, gb.families.Gaussian(0.5))]
    policy = getattr(gb.policies, kind)(**({"sweeps": 1} if kind == "PolyaGammaTS" else {}))
    envs.append(arms(dim=2, n_arms=14, theta_norm=1.5, family=BERNOULLI))
    others = [
        gb.envs.Dueling(envs[0]),
        gb.envs.Assortments(envs[0], size=3, revenues="uniform"),
        gb.envs.Outcomes(envs[0], theta=np.eye(2, 3), revenues=[1, 0.4]),
        PROBLEMS["Slates"],
    ]
    for env in envs + others:
        try:
            return pairing_of(env, policy, jump=False, **settings)
        except Refusal:
            continue
    return None


def choices(pairing):
    segments = Block.whole(pairing).segments(pairing.rounds, machine.devices()[0])
    return np.concatenate([np.asarray(one.records.arm.features)[:, : len(one.stops)] for one in segments], axis=1)


# Of 16 seeds, the fewest that must agree for 100 rounds. The manual's page on the architecture gives the reasons.
EXCEPTIONS = {"BootstrapTS": 2, "IDS": 7, "DuelingOFUGLB": 11, "SlateGLMOFU": 6}


def assert_same_choices(pairing):
    by_xla = pairing._replace(engine="xla")
    agreeing = np.isclose(choices(pairing), choices(by_xla), atol=1e-5).reshape(16, -1).all(axis=1)
    assert agreeing.sum() >= EXCEPTIONS.get(type(pairing.spec.policy).__name__, 14)


def on_both(function, *arguments, **keywords):
    return [function(*arguments, tolerance=1e-5, engine=engine, **keywords) for engine in ("kernel", "xla")]


def assert_same_results(runs, others):
    clocks = ["seconds", "compile_seconds"]
    xr.testing.assert_allclose(*(one.drop_vars(clocks, errors="ignore") for one in (runs, others)), atol=1e-5)


def engines(runs):
    return json.loads(runs.configuration)["engines"]


ONE_OF_EACH_FAMILY = {getattr(gb.policies, kind).__module__.split(".")[2]: kind for kind in gb.policies.__all__}
FOR_NVRTC = {"SGLMPHE", "OFUGLB", *ONE_OF_EACH_FAMILY.values()}


@pytest.mark.slow
@pytest.mark.gpu
@pytest.mark.parametrize("kind", gb.policies.__all__)
def test_each_policy_makes_xlas_choices(kind):
    """A card plays fixed and changing arms. Without one they take turns, and NVRTC compiles some for an H100."""
    kinds_of_arms = np.roll([gb.envs.RandomArms, gb.envs.ChangingArms], gb.policies.__all__.index(kind))
    pairings = filter(None, (first_pairing(kind, arms) for arms in kinds_of_arms))
    first = next(pairings)
    assert_same_choices(first)
    if machine.hardware().is_accelerator:
        for other in pairings:
            assert_same_choices(other)
    elif sys.platform == "linux" and kind in FOR_NVRTC:
        assert cubin_of(first).startswith(b"\x7fELF")


def of_family(name, *arguments):
    family = getattr(gb.families, name)(*arguments)
    return gb.envs.FixedArms(ARMS, [-2.0, -0.5] if family.half_line else [1.0, -1.0], family)


PROBLEMS = {
    "ArmSequence": gb.envs.ArmSequence(np.random.default_rng(1).uniform(-0.5, 0.5, (100, 4, 2)), [1, 2], BERNOULLI),
    "Assortments": gb.envs.Assortments(CHANGING, size=3, revenues="uniform"),
    "ChangingArms": CHANGING,
    "Lists": gb.envs.Lists(CHANGING, size=3, feedback="cascade"),
    "Outcomes": gb.envs.Outcomes(FIXED, theta=[[4, -3], [0, 2]], revenues=[1, 0.4]),
    "Slates": gb.envs.Slates(slots=2, n_items=14, dim=2, theta_norm=2.0, family=BERNOULLI),
    "Classification": gb.envs.Classification(features=ARMS, labels=np.arange(14) % 3),
    "Contextual": gb.envs.Contextual(contexts=ARMS, coefficients=ARMS[:3], family=BERNOULLI, uncertainty=np.tri(6)),
    "Corrupted": gb.envs.Corrupted(CHANGING, budget=5),
    "HeavyTailed": gb.envs.HeavyTailed(of_family("Gaussian"), df=3),
    "Nonlinear": gb.envs.Delayed(gb.envs.Nonlinear(CHANGING, score="cubed"), delay=jax.random.exponential, max_delay=3),
    "Delayed": gb.envs.Delayed(CHANGING, delay=13, batch=4),
    "Drifting": gb.envs.Drifting(FIXED, drift_rounds=50, jump_every=30),
    "Dueling": gb.envs.Dueling(FIXED, flips=5),
    "FixedArms": FIXED,
    "GivenMeans": gb.envs.GivenMeans(arms=ARMS, means=ARMS[:, 0], family=gb.families.Poisson(), overdispersion=2),
    "Piecewise": gb.envs.Piecewise(FIXED, {40: [0, 2]}),
    "RandomArms": gb.envs.RandomArms(dim=14, n_arms=30, theta_norm=2.0, family=BERNOULLI),
    "Rotating": gb.envs.Rotating(FIXED),
    "UnitBall": gb.envs.UnitBall(dim=3, theta_norm=2.0, family=BERNOULLI),
    **{name: of_family(name) for name in ("Bernoulli", "ContinuousBernoulli", "Exponential", "Gaussian")},
    **{name: of_family(name) for name in ("Geometric", "Poisson", "Probit")},
    **{name: of_family(name, 3) for name in ("Beta", "Binomial", "Gamma", "InverseGaussian")},
}


@pytest.mark.slow
@pytest.mark.gpu
@pytest.mark.parametrize("name", gb.envs.__all__ + gb.families.__all__)
def test_each_environment_and_family_gives_xlas_choices(name):
    """LinTS compiles far sooner, but it reads nothing of the family, and plays no other kind of action than lists."""
    has_own_fit = name in [*gb.families.__all__, "Assortments", "Outcomes", "Slates", "ChangingArms", "RandomArms"]
    kind = "DoubleTS" if name == "Dueling" else "GLMTSL" if has_own_fit else "LinTS"
    assert_same_choices(pairing_of(PROBLEMS[name], getattr(gb.policies, kind)()))


class OwnThompson(Policy):
    """A user's policy, with `jnp.linalg` and a key in its state."""

    def init(self, problem, key):
        return jnp.eye(problem.dim), jnp.zeros(problem.dim), key

    def select(self, problem, state, observation, key):
        gram, moment, own_key = state
        own_key, drawn = jax.random.split(own_key)
        noise = jnp.linalg.cholesky(jnp.linalg.inv(gram)) @ jax.random.normal(drawn, moment.shape)
        theta = jnp.linalg.solve(gram, moment) + noise * jnp.linalg.slogdet(gram)[1] / jnp.linalg.eigvalsh(gram)[0]
        return (gram, moment, own_key), Decision(arm=observation.arms.best(theta, key))

    def update(self, problem, state, feedback, key):
        gram, moment, own_key = state
        x = feedback.arm.features
        return gram + jnp.outer(x, x), moment + feedback.reward * x, own_key


@pytest.mark.gpu
def test_a_users_policy_and_metrics_give_xlas_results_under_delay():
    metrics = {"pulls": gb.metrics.Pulls(), "squared": lambda step: step.reward**2}
    size = {"horizon": 70, "seeds": 11, "block_size": 6, "record": range(1, 71), "metrics": metrics}
    runs, others = on_both(gb.simulate, gb.envs.Delayed(FIXED, delay=2), OwnThompson(), **size)
    assert engines(runs) == [["kernel"]]
    assert engines(others) == [["xla"]]
    assert_same_results(runs, others)


@pytest.mark.slow
@pytest.mark.gpu
@pytest.mark.parametrize(
    ("function", "env", "policy", "keywords"),
    [
        (gb.simulate, FIXED, gb.policies.SGLMPHERS(), {"horizon": 10**6}),
        (gb.identify, gb.envs.FixedArms(np.eye(2), [1.5, -1], BERNOULLI), gb.policies.Uniform(), {"horizon": 900}),
        slow(gb.simulate, CHANGING, gb.policies.OFUGLB(), {"horizon": 600, "coverage": True}),
        slow(gb.simulate, CHANGING, gb.policies.Forgetting(gb.policies.GLMTSL(), window=20), {"horizon": 100}),
        slow(gb.simulate, CHANGING, gb.policies.Forgetting(gb.policies.GLMTSL(), discount=0.9), {"horizon": 100}),
    ],
)
def test_jumps_stopping_coverage_and_forgetting_give_xlas_results(function, env, policy, keywords):
    assert_same_results(*on_both(function, env, policy, seeds=4, block_size=4, **keywords))


@pytest.mark.gpu
def test_a_sweep_shares_a_batch_and_a_folder_resumes(tmp_path):
    policies = gb.sweep(Leaning(), scale=[0.5, 0.8, 3])
    size = {"horizon": 50, "block_size": 128, "share_batch": True}
    runs, others = on_both(gb.simulate, TWO_ARMS, policies, seeds=20, **size)
    assert_same_results(runs, others)
    for seeds in (8, 20):
        kept = gb.simulate(TWO_ARMS, policies, seeds=seeds, tolerance=1e-5, engine="kernel", out=tmp_path, **size)
    assert_same_results(kept, runs)
    assert engines(gb.load(tmp_path)) == [["kernel"] * 3]
    with pytest.raises(ValueError, match="engine was 'kernel' and is now 'xla'"):
        gb.simulate(TWO_ARMS, policies, seeds=20, tolerance=1e-5, engine="xla", out=tmp_path, **size)


@pytest.mark.slow
@pytest.mark.gpu
def test_trace_tune_timing_and_the_command_take_the_engine(tmp_path):
    size = {"horizon": 50, "engine": "kernel", "precision": "float32"}
    runs = gb.simulate(TWO_ARMS, Leaning(0.5), seeds=12, **size)
    traced = gb.trace(TWO_ARMS, Leaning(0.5), index=10, **size)
    assert traced.engine == "kernel"
    assert traced.regret[-1] == final(runs)[10]
    assert gb.tune(TWO_ARMS, Leaning(), scale=[0.5, 1, 2], seeds=8, **size).scale == 1
    assert gb.timing(TWO_ARMS, Leaning(), repeats=1, **size).engine.item() == "kernel"
    study = tmp_path / "study.toml"
    study.write_text(
        'horizon = 5\nseeds = 2\nengine = "xla"\n[policies.u]\nkind = "Uniform"\n[environments.e]\nkind = "FixedArms"\n'
        'arms = [[1], [0]]\ntheta = [1]\nfamily = "Gaussian"\n'
    )
    main(["run", str(study), "--out", str(tmp_path / "out"), "--engine", "kernel"])
    assert engines(gb.load(tmp_path / "out")) == [["kernel"]]


def test_an_edited_helper_is_translated_again():
    class Edited(Leaning):
        def select(self, problem, state, observation, key):
            return None, Decision(arm=observation.arms.take(jnp.int32(row)))

    regrets = []
    for row in (0, 1):  # noqa: B007
        regrets.append(final(gb.simulate(TWO_ARMS, Edited(), horizon=5, seeds=1, engine="kernel")))
    assert regrets == [0, 5]


class Printing(Leaning):
    def update(self, problem, state, feedback, key):
        jax.debug.callback(lambda _: None, feedback.reward)


def test_an_engine_that_cannot_run_is_refused_with_the_reason(monkeypatch, no_compiling):
    with pytest.raises(ValueError, match=r"'Printing'.*cannot run a call back into Python"):
        gb.simulate(TWO_ARMS, Printing(), horizon=5, seeds=1, engine="kernel", skip_refused=True)
    with pytest.raises(ValueError, match=r"engine.*'kernel'"):
        gb.simulate(TWO_ARMS, Leaning(), horizon=5, seeds=1, engine="kernels")
    monkeypatch.setenv("CXX", "no-such-compiler")
    with jax.default_device(jax.devices("cpu")[0]), pytest.raises(ValueError, match="there is no no-such-compiler"):
        gb.simulate(TWO_ARMS, Leaning(), horizon=5, seeds=1, engine="kernel")


def test_by_default_an_nvidia_card_takes_the_kernel_where_it_can_and_the_thread_is_small():
    def engine(env, policy, hardware):
        return pairing_of(env, policy, engine=None, hardware=hardware).engine

    many_arms = gb.envs.FixedArms(np.ones((5000, 1)), [1.0], gb.families.Gaussian())
    assert engine(TWO_ARMS, Leaning(), CARD) == "kernel"
    assert engine(TWO_ARMS, Printing(), CARD) == "xla"
    assert engine(many_arms, Leaning(), CARD) == "xla"
    assert engine(TWO_ARMS, Leaning(), Hardware("gpu", "another maker's")) == "xla"
    assert engine(TWO_ARMS, Leaning(), Hardware("cpu", "a core")) == "xla"


def test_a_card_that_fails_its_check_is_named_and_uses_xla(monkeypatch):
    def wrong(_):
        raise RuntimeError("only 3 of 40 seeds")

    monkeypatch.setattr(machine, "hardware", lambda: CARD)
    monkeypatch.setattr(kernel_check, "_compare_apart", wrong)
    monkeypatch.setattr(kernel_check, "_fault_of_card", kernel_check._fault_of_card.__wrapped__)
    size = {"horizon": 5, "seeds": 2, "block_size": 2}
    with pytest.warns(UserWarning, match="cannot run on a card: only 3 of 40 seeds"):
        assert engines(gb.simulate(TWO_ARMS, Leaning(), **size)) == [["xla"]]
    with pytest.raises(ValueError, match="only 3 of 40 seeds"):
        gb.simulate(TWO_ARMS, Leaning(), engine="kernel", **size)
    monkeypatch.setattr(kernel_check, "_compare_apart", lambda _: b"passed")
    assert engines(gb.simulate(TWO_ARMS, Leaning(), **size)) == [["kernel"]]


@pytest.mark.slow
@pytest.mark.gpu
def test_the_check_passes_in_a_process_of_its_own():
    assert kernel_check._compare_apart(machine.devices()[0]) == b"passed"


@pytest.mark.slow
def test_the_check_fails_on_a_compiler_that_gives_wrong_numbers(monkeypatch, tmp_path):
    (tmp_path / "wrong.h").write_text("#include <math.h>\n#define sqrt cbrt\n")
    monkeypatch.setenv("CXX", f"c++ -include {tmp_path / 'wrong.h'}")
    with pytest.raises(RuntimeError, match="had XLA's regret"):
        kernel_check._compare_apart(jax.devices("cpu")[0])


def test_no_row_buffer_is_copied():
    """A copy would need as much workspace as the buffer."""
    outline = job_of(gb.envs.Delayed(CHANGING, delay=3), gb.policies.Greedy(), 100_000, precision="float32").outline
    translation = kernels.translation_of(outline)
    assert translation.workspace_bytes < 2000
    assert f"< {outline.carry.state.history.capacity};" not in "".join(translation.code.lines)


def test_the_estimate_of_memory_counts_the_workspace():
    class Sorting(Leaning):
        def select(self, problem, state, observation, key):
            row = jnp.argsort(jax.random.uniform(key, (50_000,)))[0] % 2
            return None, Decision(arm=observation.arms.take(row))

    assert pairing_of(TWO_ARMS, Sorting()).block_bytes() > 16 * 50_000 * (8 + 4)


def cubin_of(pairing):
    source = kernels.arenas_of(pairing.outline, pairing.outline.varying(), 1024).source()
    return targets.compile_for_card(source, "90")


@pytest.mark.slow
@needs_nvrtc
def test_nvrtc_compiles_a_users_linear_algebra_for_an_h100():
    assert cubin_of(pairing_of(FIXED, OwnThompson())).startswith(b"\x7fELF")


@pytest.mark.slow
@needs_nvrtc
def test_a_card_is_given_a_thread_for_each_seed_and_the_arrays_in_order(monkeypatch):
    """The driver is a mock, which runs the card's layout of the source on the host."""
    from cuda import core
    from cuda.bindings import driver

    host = targets.Host()
    launches = []

    def launch(stream, config, function, seeds, *pointers):
        launches.append((config.grid[0], config.block[0]))
        function.run(seeds, *map(ctypes.c_void_p, pointers))

    def from_cubin(binary):
        function = types.SimpleNamespace(run=host.load(binary), attributes=types.SimpleNamespace(local_size_bytes=100))
        return types.SimpleNamespace(get_kernel=lambda name: function)

    stream = types.SimpleNamespace(sync=lambda: None, close=lambda: None)
    properties = types.SimpleNamespace(multiprocessor_count=2, max_threads_per_multiprocessor=2048)
    device = types.SimpleNamespace(name="a card", arch="90", properties=properties, set_current=lambda: None)
    device.create_stream = lambda: stream
    monkeypatch.setattr(core, "Device", lambda number: device)
    monkeypatch.setattr(core, "ObjectCode", types.SimpleNamespace(from_cubin=from_cubin))
    monkeypatch.setattr(core, "launch", launch)
    monkeypatch.setattr(driver, "cuDriverGetVersion", lambda: (0, 13000))
    monkeypatch.setattr(driver, "cuMemGetInfo", lambda: (0, 10**6, 10**9))
    monkeypatch.setattr(targets, "compile_for_card", lambda source, _: host.compile(source))
    monkeypatch.setattr(kernels, "target_of", lambda _: targets.Card(0))

    with jax.default_device(jax.devices("cpu")[0]), warnings.catch_warnings(action="ignore"):
        for width, shape in [(70, (3, 32)), (20, (3, 8))]:
            assert_same_results(*on_both(gb.simulate, TWO_ARMS, Leaning(0.5), horizon=9, seeds=width, block_size=width))
            assert launches[-1] == shape
        monkeypatch.setattr(driver, "cuMemGetInfo", lambda: (0, 400_000, 10**9))
        with pytest.raises(ValueError, match="local variables would need"):
            gb.simulate(TWO_ARMS, Leaning(), horizon=9, seeds=21, block_size=21, engine="kernel")
    forget_code()


def test_each_card_gets_many_kernels_at_once_as_far_as_its_memory_allows(monkeypatch):
    cards = [types.SimpleNamespace(platform="gpu", memory_stats=lambda: {"bytes_limit": 1000}, id=n) for n in range(2)]
    monkeypatch.setattr(machine, "devices", lambda: cards)
    assert machine.workers(300, 0, "a block") == cards
    assert machine.workers(300, 0, "a block", has_kernels=True) == cards * 3
    assert machine.workers(1, 0, "a block", 1, has_kernels=True) == cards[:1] * 32
