"""OFUGLB's three radii: how often the mixing set misses theta*, and the regret under each on the same seeds."""

import sys

import glbjax as gb

RADII = ("lipschitz", "curvature", "mixing")


def coverage():
    families = [gb.families.Bernoulli(), gb.families.Poisson(), gb.families.Gaussian()]
    for family in families:
        env = gb.envs.RandomArms(dim=2, n_arms=10, theta_norm=2.0, norm_bound=3.0, family=family)
        envs = {"prompt": env, "10 rounds late": gb.envs.Delayed(env, delay=10)}
        runs = gb.simulate(envs, gb.policies.OFUGLB(radius="mixing"), horizon=1000, seeds=4096, coverage=True)
        shares = ", ".join(f"{name} {runs.escaped.sel(environment=name).mean():.1%}" for name in envs)
        print(f"{type(family).__name__}: {shares}; {int(runs.failed_fits.sum())} failed fits", flush=True)


def regret():
    for dim in (2, 10):
        env = gb.envs.ChangingArms(dim=dim, n_arms=20, theta_norm=3.0, norm_bound=4.0, family=gb.families.Bernoulli())
        policies = {radius: gb.policies.OFUGLB(radius=radius) for radius in RADII}
        runs = gb.simulate(env, policies, horizon=4000, seeds=32)
        print(
            f"d = {dim}\n{gb.table(runs, format='markdown')}\n{gb.differences(runs, baseline='lipschitz')}", flush=True
        )


if __name__ == "__main__":
    {"coverage": coverage, "regret": regret}[sys.argv[1]]()
