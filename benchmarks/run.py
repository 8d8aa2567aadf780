"""glbjax against other ways of doing its work, and its growth. It writes tables.md, measured.csv and speed.png.

python benchmarks/run.py FOLDER
"""

import sys
from pathlib import Path

import cores
import pandas as pd
from matplotlib.figure import Figure
from measure import measure

NAMES = {
    "glbjax": "glbjax",
    "plain_vmap": "plain vmap",
    "numpy_loop": "NumPy loop",
    "bayesianbandits": "bayesianbandits",
    "scipy_solves": "SciPy",
}
# Each problem is (policy, dim, arms, rounds, whether the arms change), with the seeds that each way plays.
RIVALS = {
    "sGLM-PHE": (("SGLMPHE", 5, 20, 1000), {"glbjax": 1024, "plain_vmap": 256, "numpy_loop": 32}),
    "sGLM-PHE, changing arms": (("SGLMPHE", 5, 20, 1000, True), {"glbjax": 64, "plain_vmap": 16}),
    "Laplace sampling": (("GLMTSL", 5, 20, 1000), {"glbjax": 1024, "bayesianbandits": 16}),
    "OFUGLB": (("OFUGLB", 2, 10, 400), {"glbjax": 512, "scipy_solves": 4}),
    "OFUGLB, changing arms": (("OFUGLB", 2, 10, 400, True), {"glbjax": 64, "scipy_solves": 4}),
}
SEEDS = (1, 16, 256, 4096, 65_536)
GROWTH = {
    "seeds": [("SGLMPHE", 5, 20, 50)],
    "rounds": [("SGLMPHE", 5, 20, rounds) for rounds in (100, 1000, 5000)],
    "arms": [("SGLMPHE", 5, arms, 100) for arms in (10, 100, 1000, 10_000)],
    "dimension": [("SGLMPHE", dim, 100, 50) for dim in (2, 5, 20, 50, 200)],
}
_COLUMNS = {"seeds": "seeds", "rounds": "horizon", "arms": "n_arms", "dimension": "dim"}


def records():
    for name, (bandit, ways) in RIVALS.items():
        for way, seeds in ways.items():
            yield measure(way, bandit, [seeds], cores=1)[0] | {"part": "rivals", "case": name}
    for part, bandits in GROWTH.items():
        for bandit in bandits:
            for way in ("glbjax", "plain_vmap"):
                for one in measure(way, bandit, SEEDS if part == "seeds" else [None]):
                    yield one | {"part": part, "case": f"{one[_COLUMNS[part]]:,}"}


def number(value):
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def regret(row):
    return f"{row.regret:.1f} ± {row.error:.1f}" if row.seeds > 1 else f"{row.regret:.1f}"


def markdown(header, rows):
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows])


def against(table):
    """Each row of another way, with glbjax's for the same case."""
    ours = {(row.part, row.case): row for row in table.itertuples() if row.way == "glbjax"}
    return [(ours[row.part, row.case], row) for row in table.itertuples() if row.way != "glbjax"]


def tables(table, speed_up):
    rivals, growth = [], []
    for ours, other in against(table):
        speed = [number(ours.micros), number(other.micros), number(other.micros / ours.micros)]
        shared = [*speed, regret(ours), regret(other)]
        if ours.part == "rivals":
            rivals.append([ours.case, NAMES[other.way], *shared])
        else:
            costs = (
                f"{ours.compile_seconds:.1f}, {other.compile_seconds:.1f}",
                f"{ours.peak_mb:,.0f}, {other.peak_mb:,.0f}",
            )
            growth.append([ours.part, ours.case, *shared, *costs])
    shared = ["glbjax µs", "its µs", "ratio", "glbjax regret", "its regret"]
    cores = f" Two cores are {speed_up:.2f} times as fast as one." if speed_up else ""
    return "\n\n".join(
        [
            f"Device: {table.device.iloc[0]}. The first table is on one core, and the second on all, where the system "
            f"lets a process choose.{cores}",
            markdown(["work", "against", *shared], rivals),
            markdown(["growing", "to", *shared, "compile s", "peak MB"], growth),
        ]
    )


def figure(table):
    drawn = Figure((10, 5.6), layout="constrained")
    top, bottom = drawn.subfigures(2, height_ratios=[1, 1.2])
    axes = {"rivals": top.subplots()} | bottom.subplot_mosaic([list(GROWTH)])
    pairs = against(table[table.part == "rivals"])
    labels = [f"{ours.case}, against {NAMES[other.way]}" for ours, other in pairs]
    bars = axes["rivals"].barh(labels, [other.micros / ours.micros for ours, other in pairs], color="#0072B2", log=True)
    axes["rivals"].bar_label(bars, fmt=number, padding=3)
    axes["rivals"].set(xlabel="times as fast as the other", xlim=(1, 3 * max(bars.datavalues)))
    axes["rivals"].invert_yaxis()
    for part in GROWTH:
        for way, color in (("glbjax", "#0072B2"), ("plain_vmap", "#D55E00")):
            rows = table[(table.part == part) & (table.way == way)]
            axes[part].loglog(rows[_COLUMNS[part]], rows.micros, "o-", color=color, label=NAMES[way])
        axes[part].set_xlabel(part)
    axes["seeds"].set_ylabel("sGLM-PHE: µs per seed and round")
    bottom.legend(handles=axes["seeds"].lines, loc="outside upper center", ncols=2, frameon=False)
    for ax in axes.values():
        ax.spines[["top", "right"]].set_visible(False)
    return drawn


if __name__ == "__main__":
    (folder := Path(sys.argv[1])).mkdir(parents=True)
    measured = []
    for record in records():
        print(record["part"], record["case"], NAMES[record["way"]], number(record["micros"]), "µs", flush=True)
        measured.append(record)
        pd.DataFrame(measured).to_csv(folder / "measured.csv", index=False)
    text = tables(pd.DataFrame(measured), cores.speed_up() if measured[0]["device"].startswith("cpu") else None) + "\n"
    (folder / "tables.md").write_text(text, encoding="utf-8")
    figure(pd.DataFrame(measured)).savefig(folder / "speed.png", dpi=110)
    print(f"\n{text}\n{folder} holds these tables, the measurements and speed.png")
