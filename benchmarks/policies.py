"""Each policy's compile time and time per round on fixed arms (Bernoulli, K = 20)."""

import time
import warnings

import jax
import numpy as np
from contenders import Bandit, compiled_pairing

import glbjax as gb
from glbjax._backend.executable import from_scratch
from glbjax.engine import program
from glbjax.engine.block import Block

warnings.simplefilter("ignore", gb.GuaranteeWarning)


def fixed(kind):
    """At d = 5, or 2 where that is the limit: the least seconds to compile, and for a seed's round on one worker."""
    compiling, times = np.inf, []
    for _ in range(2):
        jax.clear_caches()
        program._OUTLINES.clear()
        began = time.perf_counter()
        bandit = Bandit(kind, 2 if kind == "OFULog" else 5, 20, 10_000)
        with from_scratch():
            pairing = compiled_pairing(bandit, getattr(gb.policies, kind)())
        compiling = min(compiling, time.perf_counter() - began)
    while sum(times) < 0.5:
        times.append(clocked(pairing, np.array([300]))[1][-1])
    return compiling, min(times) / 300 / pairing.block_size


def clocked(pairing, stops):
    """The rounds that a block has played, and the seconds, after each call."""
    began, segments = time.perf_counter(), Block.whole(pairing).segments(stops, jax.devices()[0])
    rounds, clock = np.transpose([(segment.rounds, time.perf_counter() - began) for segment in segments])
    return rounds.cumsum(), clock


if __name__ == "__main__":
    base = None
    for_arms = [kind for kind in gb.policies.__all__ if "arms" in getattr(gb.policies, kind)().plays]
    for kind in dict.fromkeys(["SGLMPHE", *for_arms]):
        compiling, seconds = fixed(kind)
        base = base or seconds
        print(f"{kind:17} compiles in {compiling:.1f} s; {seconds / base:.2f} times SGLMPHE's time", flush=True)
