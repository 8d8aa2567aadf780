"""Draws docs/images/leaderboard.png from the results of `glbjax run leaderboard --out DIR`, and prints its checks.

Run it with DIR, on a machine that is otherwise idle. It first times each policy alone, and keeps that in DIR/costs.csv.
"""

import json
import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib import pyplot, ticker

import glbjax as gb
from glbjax.experiments.study import reader

TUNED = " tuned"
TIMED_ON = {"large norm": "fixed arms", "changing clicks": "changing arms"}
BLUE, ORANGE = "#0072B2", "#D55E00"


def costs(runs, file):
    """Microseconds for a round of one seed, for one block on one worker, with the tuned scale."""
    if not file.exists():
        study = reader.read(reader.find("leaderboard"))
        rows = {}
        for env in TIMED_ON:
            policies = {}
            for label in runs.policy.values[~runs.skipped.sel(environment=env)]:
                scale = runs.tuned_scale.sel(environment=env, policy=label).item()
                name = label.removesuffix(TUNED)
                default = study["policy"][name]
                policies[name] = default if np.isnan(scale) else gb.sweep(default, scale=[scale]).popitem()[1]
            timed = gb.simulate(study["env"][env], policies, horizon=1000, seeds=32, block_size=32, workers=1)
            rows[env] = timed.seconds.squeeze().to_series() * 1e6 / (32 * 1000)
        pd.DataFrame(rows).to_csv(file)
    return pd.read_csv(file, index_col=0)


def split(runs):
    """The summaries at the defaults and tuned, by environment and policy. An untuned policy is the same in both."""
    table = gb.summary(runs).dropna(subset="mean")
    is_tuned = table.index.get_level_values("policy").str.endswith(TUNED)
    default = table[~is_tuned]
    tuned = table[is_tuned].rename(lambda label: label.removesuffix(TUNED), level="policy")
    return default, tuned.combine_first(default)


def draw(runs, default, tuned, micros):
    means = tuned["mean"].unstack("environment")
    order = np.log(means / means.min()).mean(axis=1).sort_values().index
    envs = list(runs.environment.values)
    figure, panels = pyplot.subplots(1, len(envs) + 1, figsize=(13, 10.5), sharey=True, layout="constrained")
    rows = np.arange(len(order))
    for env, panel in zip(envs, panels, strict=False):
        own = tuned.loc[env].reindex(order)
        panel.plot(
            default.loc[env]["mean"].reindex(order),
            rows,
            "o",
            color="0.5",
            mfc="none",
            ms=4,
            label="mean at the defaults",
        )
        panel.hlines(rows, own.ci_low, own.ci_high, color=BLUE)
        panel.plot(own["mean"], rows, "o", color=BLUE, ms=4, label="mean when tuned, with its 95% interval")
        panel.plot(own.tail_mean, rows, "|", color=ORANGE, mew=1.5, label="mean of the worst 5% of seeds when tuned")
        panel.set(title=env.replace(" ", "\n"), xlabel="regret")
    for (env, name), marker in zip(TIMED_ON.items(), "s^", strict=True):
        panels[-1].plot(
            micros[env].reindex(order), rows, marker, color="black", mfc="none", ms=4, label=f"cost on {name}"
        )
    panels[-1].set(title="cost", xlabel="µs per round")
    for panel in panels:
        panel.set_xscale("log")
        low, high = panel.get_xlim()
        steps = [1] if high > 60 * low else [1, 3]
        panel.xaxis.set_major_locator(ticker.LogLocator(subs=steps, numticks=20))
        panel.tick_params(labelsize=9)
        panel.xaxis.set_major_formatter(ticker.StrMethodFormatter("{x:g}"))
        panel.xaxis.set_minor_formatter(ticker.NullFormatter())
        panel.grid(color="0.92")
    panels[0].set_yticks(rows, order, fontsize=9)
    panels[0].set_ylim(len(rows) - 0.5, -0.5)
    handles = panels[0].get_legend_handles_labels()[0] + panels[-1].get_legend_handles_labels()[0]
    figure.legend(handles=handles, loc="outside upper center", ncols=5, frameon=False, fontsize=9)
    figure.savefig(Path(__file__).parents[1] / "docs/images/leaderboard.png", dpi=100)


def check(runs, tuned):
    for env in runs.environment.values:
        best = tuned.loc[env].nsmallest(10, "mean")
        widths = best.ci_high / best["mean"] - 1
        print(
            f"{env}: the best have {best.seeds.min():.0f} to {best.seeds.max():.0f} seeds; widest ±{widths.max():.1%}"
        )
        print("   ", "; ".join(f"{name} {row['mean']:.1f}" for name, row in best.iterrows()))
    worse = []
    for label in [label for label in runs.policy.values if label.endswith(TUNED)]:
        name = label.removesuffix(TUNED)
        gaps = gb.differences(runs.sel(policy=[name, label]), baseline=name).xs(label, level="policy")
        worse += [f"{name} on {env}, by {row['mean']:.2f}" for env, row in gaps.iterrows() if row.ci_low > 0]
    choices = json.loads(runs.attrs["tuning"])
    print(f"Of {len(choices)} tunings, {sum(choice['kept_default'] for choice in choices)} kept the default.")
    print("Clearly worse than the default:", worse)
    print("At an edge:", [(choice["policy"], choice["environment"]) for choice in choices if choice["edges"]])
    print("Failed fits:", runs.failed_fits.sum("seed").to_series().loc[lambda counts: counts > 0].to_dict())


if __name__ == "__main__":
    warnings.simplefilter("ignore", gb.GuaranteeWarning)
    folder = Path(sys.argv[1])
    runs = gb.load(folder)
    default, tuned = split(runs)
    check(runs, tuned)
    draw(runs, default, tuned, costs(runs, folder / "costs.csv"))
