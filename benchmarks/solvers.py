"""L-BFGS's time over Newton's, by dimension: the measurement behind `LBFGS_FROM`.

Each solves a block of perturbed logistic fits from the plain fit, as a round of sGLM-PHE does.
"""

import functools

import jax
import numpy as np
from scipy.special import expit
from timing import best_seconds

import glbjax as gb
from glbjax._backend.compiling import program
from glbjax.solvers.kernels.rows import Rows
from glbjax.solvers.solve import solve

SEEDS = 32


def block(solver, x, count, total, start, shift):
    def one(count, total, start, shift):
        rows = Rows(x.T, count, total)
        return solve(gb.families.Bernoulli(), rows, start, ridge=1.0, norm_bound=None, shift=shift, solver=solver)

    return jax.vmap(one)(count, total, start, shift)


def measure(dim):
    rng = np.random.default_rng(dim)
    x = rng.normal(size=(4 * dim, dim)) / np.sqrt(dim)
    # Bandit data are lopsided: one arm has most of the pulls.
    count = np.floor(3000 / rng.permuted(np.tile(np.arange(1, len(x) + 1), (SEEDS, 1)), axis=1) ** 1.2)
    total = rng.binomial(count.astype(int), expit(x @ rng.normal(size=dim))).astype(float)
    shift, zeros = (np.sqrt(count / 5) * rng.normal(size=count.shape)) @ x, np.zeros((SEEDS, dim))
    newton, lbfgs = (program(functools.partial(block, solver)) for solver in ("newton", "lbfgs"))
    arguments = jax.device_put((x, count, total, newton(x, count, total, zeros, zeros).theta, shift))
    assert newton(*arguments).converged.all() and lbfgs(*arguments).converged.all()
    return best_seconds(lambda: lbfgs(*arguments)) / best_seconds(lambda: newton(*arguments))


if __name__ == "__main__":
    for dim in (16, 32, 48, 64, 128, 256):
        print(f"dim {dim:3}: L-BFGS takes {measure(dim):.2f} times Newton's time", flush=True)
