"""How often `compare` finds a difference that is not there, and how often `replay`'s intervals hold the truth.

python benchmarks/advice.py level [TABLES]
python benchmarks/advice.py context [LOGS]
python benchmarks/advice.py coverage [LOGS]
python benchmarks/advice.py columns [LOGS]
"""

import sys
import warnings
from pathlib import Path

import numpy as np
import statsmodels.api as sm
import statsmodels.formula.api as smf

import glbjax as gb
from glbjax.applied.assignment import columns
from glbjax.applied.models.context import ContextModel
from glbjax.applied.models.equality import LEVEL
from glbjax.applied.models.glm import Model
from glbjax.applied.tables import items

sys.path.append(str(Path(__file__).parents[1] / "tests"))
import made_up

ROWS = 6000
COLUMNS = {"item": "item", "reward": "click", "context": ["age", "income"]}


def level(tables=1000):
    for name, make in made_up.EQUAL_ITEMS.items():
        rng = np.random.default_rng(0)
        made = (make(rng) for _ in range(tables))
        chances = [Model(items.load(table, item="item", reward="y", **rest)).chance for table, rest in made]
        print(f"{name:46} {np.mean(np.less(chances, LEVEL)):.1%} of {tables:,} tables", flush=True)


def level_in_context(tables=1000):
    for name, make in made_up.EQUAL_IN_CONTEXT.items():
        rng = np.random.default_rng(0)
        made = (make(rng) for _ in range(tables))
        loaded = (items.load(log, item="item", reward="y", context="x", **rest) for log, rest in made)
        chances = [ContextModel(one).chance for one in loaded]
        print(f"{name:50} {np.mean(np.less(chances, LEVEL)):.1%} of {tables:,} logs", flush=True)


def verdict(log, **keywords):
    """What `compare` does with a log, short of simulating it."""
    try:
        data = columns.checked(items.load(log, item="item", reward="y", family="bernoulli", **keywords), False)
    except gb.errors.InputError:
        return "refused"
    return "winner" if Model(data).chance < LEVEL and not data.doubts else "none"


def by_statsmodels(log, keywords):
    if "unit" in keywords:
        fit = smf.ols("y ~ item", log).fit(cov_type="cluster", cov_kwds={"groups": log.user})
    elif "time" in keywords:
        fit = smf.glm("y ~ item + C(date)", log, family=sm.families.Binomial()).fit()
    else:
        fit = smf.wls("y ~ item", log, weights=1 / log.p).fit(cov_type="HC1")
    return fit.pvalues["item[T.B]"] < LEVEL


def other_columns(logs=1000):
    def without_p(rng, gain):
        return made_up.targeted(rng, gain).drop(columns="p")

    cases = [
        (make, 0.0, {}) for make in (made_up.returning, made_up.ramped, made_up.shuffled, without_p, made_up.clean)
    ]
    cases.append((made_up.clean, 0.4, {}))
    for make, gain, keywords in [
        (made_up.returning, 0.35, {"unit": "user"}),
        (made_up.shuffled, 0.2, {"time": "date"}),
        (made_up.targeted, 0.2, {"propensity": "p"}),
    ]:
        cases += [(make, 0.0, keywords), (make, gain, keywords)]
    for make, gain, keywords in cases:
        rng = np.random.default_rng(0)
        made = [make(rng, gain) for _ in range(logs)]
        found = np.array([verdict(log, **keywords) for log in made])
        line = f"{make.__name__:10} gain {gain:4} {keywords!s:20} refused {np.mean(found == 'refused'):6.1%}"
        line += f", a winner {np.mean(found == 'winner'):6.1%}"
        if keywords:
            line += f", by statsmodels {np.mean([by_statsmodels(log, keywords) for log in made]):6.1%}"
        print(line, flush=True)


def live_value(policy, users, matters, rounds):
    """The mean reward of a live run of that many rounds."""
    slopes = made_up.SLOPES if matters else np.full((3, 2), 0.4)
    contexts = np.c_[np.ones(len(users)), users]
    env = gb.envs.Contextual(
        contexts=contexts, coefficients=np.c_[made_up.BASE, slopes], family=gb.families.Bernoulli()
    )
    regret = gb.simulate(env, policy, horizon=rounds, seeds=512).regret.values[..., -1].mean()
    return made_up.click_rates(users, matters).max(axis=1).mean() - regret / rounds


def coverage(logs=200, cases=(True, False)):
    policies = {"even": gb.policies.Uniform(), "no context": gb.policies.BetaTS(), "context": gb.policies.GLMTSL()}
    for matters in cases:
        rng = np.random.default_rng(int(matters))
        users = rng.normal(size=(400_000, 2))
        truths = {label: live_value(policy, users, matters, ROWS // 5) for label, policy in policies.items()}
        covered = []
        sole_winner = []
        shown_to_matter = []
        for number in range(logs):
            log, _ = made_up.user_log(rng, ROWS, matters)
            found = gb.replay(log, policies, propensity="p", seed=number, **COLUMNS)
            rows = found.estimates
            covered.append([rows.ci_low[label] <= truth <= rows.ci_high[label] for label, truth in truths.items()])
            sole_winner.append(found.winners == ["context"])
            shown_to_matter.append(ContextModel(items.load(log, family="bernoulli", **COLUMNS)).worth.low > 0)
        shares = ", ".join(f"{label} {share:.1%}" for label, share in zip(truths, np.mean(covered, 0), strict=True))
        print(f"the context {'matters' if matters else 'does not matter'}, {logs} logs of {ROWS:,} rows")
        print(f"  intervals that hold the live value: {shares}")
        print(f"  the policy with context is the only winner in {np.mean(sole_winner):.1%}")
        print(f"  compare says that the context matters in {np.mean(shown_to_matter):.1%}", flush=True)


if __name__ == "__main__":
    warnings.simplefilter("ignore", gb.GuaranteeWarning)
    {"level": level, "context": level_in_context, "coverage": coverage, "columns": other_columns}[sys.argv[1]](
        *map(int, sys.argv[2:])
    )
