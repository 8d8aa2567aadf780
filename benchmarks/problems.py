"""Duels, best arms and drift: against other groups' results, against delta, and against NumPy loops.

Run it with one word: duels, stopping, errors, speed, or figures and then the folder that holds the results of the
bundled studies duels, best-arm and drift.
"""

import functools
import sys
import time
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import numpy_problems

import glbjax as gb
from glbjax.envs.stationary import Stationary

BERNOULLI = gb.families.Bernoulli()


class Corners(gb.protocol.Environment):
    """The instance of Di et al. (2024): the corners of a cube in five dimensions, each moved a little."""

    def instance(self, key):
        arm_key, theta_key = jax.random.split(key)
        rows = numpy_problems.CORNERS - 0.1 * jax.random.uniform(arm_key, (32, 5))
        theta = jax.random.uniform(theta_key, (5,)) * (jnp.arange(5) < 2)
        return Stationary(
            truth=theta / jnp.linalg.norm(theta),
            constant=False,
            family=BERNOULLI,
            source=gb.protocol.FiniteArms(rows),
            norm_bound=1.0,
            arm_bound=1.1 * 5**0.5,
            rank=5,
        )


def duels():
    policies = {kind: getattr(gb.policies, kind)(variant="code") for kind in ("MaxInP", "MaxPairUCB", "CoLSTIM")}
    runs = gb.simulate(gb.envs.Dueling(Corners()), policies, horizon=4000, seeds=64)
    print("Twice the average regret")
    print(gb.table(runs.assign(regret=2 * runs.regret), format="markdown"))


def stopping():
    for dim in (2, 3, 4):
        arms = np.r_[np.eye(dim), [[np.cos(0.1), np.sin(0.1), *[0] * (dim - 2)]]]
        env = gb.envs.FixedArms(arms, 4 * np.eye(dim)[0], BERNOULLI, norm_bound=5.0)
        rage = {f"RAGE-GLM, {variant}": gb.policies.RAGEGLM(variant=variant) for variant in ("code", "paper")}
        for policies, seeds, horizon in [(rage, 256, 10**11), ({"ReTS-GLB": gb.policies.ReTSGLB()}, 16, 10**6)]:
            runs = gb.identify(env, policies, horizon=horizon, seeds=seeds, block_size=seeds)
            for name in policies:
                own = runs.sel(policy=name)
                print(
                    f"d = {dim}, {name}: {own.stopping_time.mean():,.0f} ± {own.stopping_time.std(ddof=1):,.0f}; "
                    f"{own.stopped.mean():.0%} stopped and {own.correct.mean():.0%} were right",
                    flush=True,
                )


def errors():
    """With so large a delta, and an epsilon just below the gap, a rule that is too hasty would show."""
    env = gb.envs.FixedArms([[1, 0], [0, 1], [-0.5, -0.5]], [0.8, 0.2], BERNOULLI, norm_bound=1.0)
    size = {"delta": 0.3, "epsilon": 0.55, "horizon": 10**5, "seeds": 2048}
    sampled = {"Uniform": gb.policies.Uniform()}
    own_rules = {"ReTSGLB": gb.policies.ReTSGLB(), "RAGEGLM": gb.policies.RAGEGLM(), "GLMTSL": gb.policies.GLMTSL()}
    for radius, policies in [("lipschitz", sampled), ("mixing", sampled), ("curvature", sampled | own_rules)]:
        table = gb.summary(gb.identify(env, policies, radius=radius, **size))
        print(radius, table[["stopped", "stopping_time", "wrong", "failed_fits"]].droplevel(0), sep="\n", flush=True)


def _ours(function, env, policy, horizon, seeds):
    """Microseconds for a round of one seed on one worker, and the runs. The first call only compiles."""
    best = np.inf
    for _ in range(3):
        runs = function(env, policy, horizon=horizon, seeds=seeds, workers=1)
        rounds = runs.stopping_time.sum().item() if "stopped" in runs else horizon * seeds
        best = min(best, 1e6 * runs.seconds.item() / rounds)
    return best, runs


def _against(name, micros, outcomes, loop, seeds):
    began = time.perf_counter()
    rounds, theirs = np.transpose([loop(np.random.default_rng(seed)) for seed in range(seeds)])
    slow = 1e6 * (time.perf_counter() - began) / rounds.sum()
    print(
        f"{name}: {micros:.2f} µs a round against NumPy's {slow:.0f}, {slow / micros:.0f} times as fast. The mean "
        f"outcomes are {outcomes.mean():,.0f} and {theirs.mean():,.0f} ± {theirs.std(ddof=1) / seeds**0.5:,.0f}",
        flush=True,
    )


def speed():
    items = gb.envs.FixedArms(numpy_problems.CORNERS, numpy_problems.DUEL_THETA, BERNOULLI)
    for horizon in (4000, 16_000):  # NumPy's round grows with the history
        micros, runs = _ours(gb.simulate, gb.envs.Dueling(items), gb.policies.DoubleTS(), horizon, 64)
        loop = functools.partial(numpy_problems.double_ts, horizon=horizon)
        _against(f"duels, {horizon:,} rounds", micros, runs.regret[..., -1], loop, 3)
        plain, _ = _ours(gb.simulate, items, gb.policies.GLMTSL(), horizon, 256)
        print(f"DoubleTS takes {micros / plain:.1f} times as long as GLMTSL on the same 32 items")

    env = gb.envs.FixedArms(numpy_problems.FEW_ARMS, numpy_problems.FEW_THETA, BERNOULLI, norm_bound=2.0)
    micros, runs = _ours(gb.identify, env, gb.policies.ReTSGLB(), 10**5, 256)
    _against("best arm", micros, runs.stopping_time, numpy_problems.rets_glb, 4)

    env = gb.envs.Rotating(gb.envs.FixedArms(numpy_problems.DISC, [3.0, 0.0], BERNOULLI))
    micros, runs = _ours(gb.simulate, env, gb.policies.Forgetting(discount=0.995), 6000, 256)
    _against("drift", micros, runs.regret[..., -1], numpy_problems.discounted_ts, 6)


def figures(folder):
    docs = Path(__file__).parents[1] / "docs"
    for name, draw in {"duels": gb.plot.regret, "best-arm": gb.plot.stopping, "drift": gb.plot.regret}.items():
        axes = draw(gb.load(Path(folder, name)), width=6.75)
        np.ravel(axes)[0].figure.savefig(docs / f"{name}.png", dpi=130)


if __name__ == "__main__":
    parts = {"duels": duels, "stopping": stopping, "errors": errors, "speed": speed, "figures": figures}
    parts[sys.argv[1]](*sys.argv[2:])
