"""Tables and logs with a known truth. The benchmarks use them too."""

import numpy as np
import pandas as pd
from scipy.special import expit


def _amounts(rng, sizes, draw):
    item = rng.permutation(np.repeat(range(len(sizes)), sizes))
    return pd.DataFrame({"item": item, "y": draw(item)}), {"family": "gaussian"}


def _ramp(rng, rows, draw, family):
    """The second item's share goes from 10% to 50%, while `draw` makes the base rate fall."""
    time = np.linspace(0, 1, rows)
    item = 1 * (rng.random(rows) < 0.1 + 0.4 * time)
    return pd.DataFrame({"item": item, "y": draw(time, item)}), {"family": family}


def _clicks(rng, views, rate, **features):
    table = pd.DataFrame({"item": range(len(views)), "n": views, "y": rng.binomial(views, rate), **features})
    return table, {"family": "bernoulli", "trials": "n", "features": list(features)}


def _days(rng):
    """A row for each day and item. The split and the base rate both change."""
    share = np.linspace(0.1, 0.5, 28)
    views = (4000 * np.c_[1 - share, share]).astype(int).ravel()
    rates = np.repeat(np.linspace(0.12, 0.06, 28) * rng.lognormal(0, 0.1, 28), 2)
    table, keywords = _clicks(rng, views, rates)
    return table.assign(item=np.tile([0, 1], 28)), keywords


EQUAL_ITEMS = {
    "clicks, split 90/10": lambda rng: _clicks(rng, [9000, 1000], 0.05),
    "rare clicks, 30 items with a feature": lambda rng: _clicks(rng, [300] * 30, 0.005, size=rng.normal(size=30)),
    "amounts, split 90/10, spreads 1 and 3": lambda rng: _amounts(rng, [900, 100], lambda i: rng.normal(20, 1 + 2 * i)),
    "amounts, split 90/10, spreads 3 and 1": lambda rng: _amounts(rng, [900, 100], lambda i: rng.normal(20, 3 - 2 * i)),
    "amounts, 6 items, spreads 1 to 6": lambda rng: _amounts(
        rng, [400, 200, 100, 100, 50, 50], lambda i: rng.normal(20, 1 + i)
    ),
    "lognormal amounts, split 90/10": lambda rng: _amounts(rng, [900, 100], lambda i: rng.lognormal(0, 1.5, len(i))),
    "amounts that are 95% zero": lambda rng: _amounts(
        rng, [1800, 200], lambda i: rng.exponential(50, len(i)) * (rng.random(len(i)) < 0.05)
    ),
    "skewed amounts, split 90/10, spreads 1 and 2": lambda rng: _amounts(
        rng, [2700, 300], lambda i: rng.gamma(1 / (1 + 3 * i), 1 + 3 * i)
    ),
    "amounts near 6e-6": lambda rng: _amounts(rng, [500, 500], lambda i: rng.normal(6e-6, 1e-6, len(i))),
    "amounts of 1e6 ± 1": lambda rng: _amounts(rng, [500, 500], lambda i: rng.normal(1e6, 1, len(i))),
    "clicks, changing split": lambda rng: _ramp(
        rng, 10_000, lambda t, i: rng.random(len(t)) < 0.12 - 0.08 * t, "bernoulli"
    ),
    "amounts, changing split, spreads 1 and 3": lambda rng: _ramp(
        rng, 2000, lambda t, i: rng.normal(20 - 3 * t, 1 + 2 * i), "gaussian"
    ),
    "daily rows, changing split": _days,
}
"""For each kind of table whose items have one mean, a function of a generator that gives one, and its keywords."""


def _in_context(rng, shares, draw, family):
    """Three items, a context x, and a logger whose `shares` of the first item may follow x."""
    x = rng.normal(size=2000)
    item = np.where(rng.random(2000) < shares(x), 0, rng.integers(1, 3, 2000))
    return pd.DataFrame({"item": item, "x": x, "y": draw(x)}), {"family": family}


EQUAL_IN_CONTEXT = {
    "amounts whose spread follows the context": lambda rng: _in_context(
        rng, lambda x: 1 / 3, lambda x: x + np.exp(0.7 * x) * rng.normal(size=len(x)), "gaussian"
    ),
    "overdispersed counts": lambda rng: _in_context(
        rng, lambda x: 1 / 3, lambda x: rng.poisson(np.exp(1 + 0.7 * x) * rng.exponential(size=len(x))), "poisson"
    ),
    "amounts that are 90% zero, split 90/5/5": lambda rng: _in_context(
        rng, lambda x: 0.9, lambda x: rng.lognormal(size=len(x)) * (rng.random(len(x)) < 0.1), "gaussian"
    ),
    "clicks that peak mid-way, a logger that follows x": lambda rng: _in_context(
        rng, lambda x: 0.2 + 0.6 * (x > 0), lambda x: rng.random(len(x)) < expit(-(x**2)), "bernoulli"
    ),
}
"""The same for logs with the context x."""

BASE = np.array([-1.0, -0.8, -1.2])
SLOPES = np.array([[1.0, 0.0], [0.0, 0.0], [-1.0, 0.5]])


def click_rates(users, matters):
    """Those of the three items, of shape (rows, 3). If the context does not matter, it moves them all alike."""
    return expit(BASE + users @ (SLOPES.T if matters else np.full((2, 3), 0.4)))


def user_log(rng, rows, matters=True):
    """A log whose logger depends on the user, and the true click rates of its rows."""
    users = rng.normal(size=(rows, 2))
    chances = np.where(users[:, :1] > 0, [0.2, 0.2, 0.6], [0.5, 0.3, 0.2])
    item = (rng.random(rows)[:, None] > chances.cumsum(axis=1)).sum(axis=1)
    item[:3] = range(3)  # so that the arms are in this order
    rates = click_rates(users, matters)
    shown = (np.arange(rows), item)
    log = pd.DataFrame({"item": item, "click": 1 * (rng.random(rows) < rates[shown]), "p": chances[shown]})
    return log.assign(age=users[:, 0], income=users[:, 1]), rates


def _clicked(rng, log, rates, gain):
    """The log with clicks `y`. The item B multiplies the rate by 1 + gain."""
    return log.assign(y=1 * (rng.random(len(log)) < rates * (1 + gain * (log["item"] == "B"))))


def returning(rng, gain=0.0, users=600):
    """Each user keeps an item, comes back about 12 times, and has a habit."""
    user = rng.permutation(np.repeat(np.arange(users), rng.geometric(1 / 12, users)))
    log = pd.DataFrame({"user": user + 5000, "item": rng.choice(["A", "B"], users)[user]})
    log["device"] = rng.choice(["phone", "desk"], users)[user]
    return _clicked(rng, log, rng.beta(0.7, 5, users)[user], gain)


def ramped(rng, gain=0.0, rows=8000):
    """B's share rises day by day, and so does the base rate."""
    day = np.sort(rng.integers(14, size=rows))
    log = pd.DataFrame({"date": (pd.Timestamp("2025-05-20") + pd.to_timedelta(day, "D")).strftime("%d.%m.%Y")})
    log["item"] = np.where(rng.random(rows) < 0.1 + 0.03 * day, "B", "A")
    return _clicked(rng, log, 0.05 + 0.01 * day, gain)


def shuffled(rng, gain=0.0):
    return ramped(rng, gain).sample(frac=1, random_state=rng.integers(2**31))


def targeted(rng, gain=0.0, rows=6000):
    """Keen people see more of B. How much more, and how keen they are, differ between logs."""
    keen = rng.random(rows) < 0.4
    lean = rng.uniform(0, 0.35)
    share = np.where(keen, 0.5 + lean, 0.5 - lean)
    log = pd.DataFrame(
        {"segment": np.where(keen, "keen", "idle"), "item": np.where(rng.random(rows) < share, "B", "A")}
    )
    log["p"] = np.where(log["item"] == "B", share, 1 - share)
    return _clicked(rng, log, 0.1 + rng.uniform(0, 0.2) * keen, gain)


def clean(rng, gain=0.0, rows=8000):
    """A randomised log with ten harmless columns."""
    item = rng.choice(["A", "B", "C"], rows)
    device = rng.choice(["phone", "desk", "tablet"], rows)
    moment = pd.Timestamp("2025-01-01") + pd.to_timedelta(rng.integers(10**6, size=rows), "s")
    log = pd.DataFrame({"item": item, "row": np.arange(rows), "key": [f"k{n}" for n in rng.permutation(rows)]})
    log = log.assign(price=log["item"].map({"A": 3.5, "B": 5.0, "C": 5.0}), device=device, moment=moment.astype(str))
    log = log.assign(score=rng.uniform(0.2, 0.5, rows), city=rng.zipf(1.5, rows), visitor=rng.integers(3000, size=rows))
    log = _clicked(rng, log, log.score * np.where(device == "phone", 0.7, 0.3), gain)
    return log.assign(
        revenue=(log.y * log.price * rng.gamma(2, 1, rows)).round(2), seconds=rng.poisson(20 + 15 * log.y)
    )
