"""Simulated cohorts of any size, drawn quickly, and the model that is timed on each."""

import numpy as np
import pandas as pd

import jmstats

GRAPH = {1: [2, 4], 2: [1, 3, 4], 3: [2, 4]}


def _visits(rng, n, count, low, high):
    return np.hstack([np.zeros((n, 1)), rng.uniform(low, high, (n, count)).cumsum(axis=1)])


def interval(n, seed=1):
    """A Weibull event looked for at six visits, with five covariates."""
    rng = np.random.default_rng(seed)
    data = pd.DataFrame({f"x{j}": rng.normal(size=n) for j in range(1, 6)})
    time = 5 * rng.weibull(1.3, n) * np.exp(-data.to_numpy() @ [0.5, -0.3, 0.2, 0.0, 0.1] / 1.3)
    visits = _visits(rng, n, 6, 0.5, 2.0)
    before = visits < time[:, None]
    return data.assign(left=np.where(before, visits, 0).max(axis=1), right=np.where(before, np.inf, visits).min(axis=1))


def trial(n, seed=1):
    """Exact and right-censored times with a cured share."""
    rng = np.random.default_rng(seed)
    data = pd.DataFrame({f"x{j}": rng.normal(size=n) for j in range(1, 6)})
    time = 2 * rng.weibull(1.3, n) * np.exp(-data.to_numpy() @ [0.5, -0.3, 0.2, 0.0, 0.1] / 1.3)
    time[rng.logistic(size=n) < 0.5 * data["x1"] - 0.7] = np.inf
    end = rng.uniform(4, 12, n)
    return data.assign(left=np.minimum(time, end), right=np.where(time <= end, time, np.inf))


def partly_exact(n, seed=1):
    """As `interval`, with 30% of the events timed exactly."""
    data, rng = interval(n, seed), np.random.default_rng(seed)
    exact = (rng.random(n) < 0.3) & (data["right"] < np.inf)
    time = rng.uniform(data["left"], data["right"].clip(upper=99))
    return data.assign(left=data["left"].mask(exact, time), right=data["right"].mask(exact, time))


def life_table():
    """Rates by single years of age and of the calendar."""
    cells = pd.MultiIndex.from_product([range(110), range(1990, 2030)], names=["age", "year"]).to_frame(index=False)
    return jmstats.LifeTable(cells.assign(rate=np.exp(0.09 * cells["age"] - 0.01 * cells["year"] + 9)), year="year")


def panel(n, seed=1, graph=GRAPH):
    """Up to eight visits and an exact death, which is the highest state. Two covariates speed the upward moves."""
    rng, dead = np.random.default_rng(seed), len(graph) + 1
    x, arm, visits = rng.normal(size=n), rng.integers(0, 2, n), _visits(rng, n, 7, 0.5, 2.0)
    base = np.zeros((dead + 1, dead + 1))
    for a, targets in graph.items():
        base[a, targets] = [0.04 + 0.25 * (a == dead - 1) if b == dead else 0.25 if b > a else 0.18 for b in targets]
    state = np.ones(n, int) if dead == 4 else rng.integers(1, dead, n)
    clock, states = np.zeros(n), np.tile(state[:, None], 8)
    while (going := np.flatnonzero((state < dead) & (clock < visits[:, -1]))).size:
        upward = np.arange(dead + 1) > state[going, None]
        rates = (base[state[going]] * np.exp(upward * (0.25 * x - 0.3 * arm)[going, None])).cumsum(axis=1)
        clock[going] += rng.exponential(1 / rates[:, -1])
        state[going] = (rates < rng.random((going.size, 1)) * rates[:, -1:]).sum(axis=1)
        states[going] = np.where(visits[going] < clock[going, None], states[going], state[going, None])
    i, j = np.nonzero(np.hstack([np.ones((n, 1), bool), states[:, :-1] < dead]))
    time = np.where(states[i, j] == dead, clock[i], visits[i, j])
    return pd.DataFrame({"id": i + 1, "t": time, "state": states[i, j], "x": x[i], "arm": arm[i]})


def joint(n, seed=1):
    """A linear marker seen about seven times, and a hazard on its current value."""
    rng = np.random.default_rng(seed)
    x, arm, u = rng.normal(size=n), rng.integers(0, 2, n), rng.normal(size=(2, n))
    level, slope = 0.5 + u[0], 0.18 - 0.05 * arm + 0.06 * u[0] + 0.16 * u[1]
    scaled = 0.6 * slope * rng.exponential(size=n) / (0.04 * np.exp(0.5 * x - 0.4 * arm + 0.6 * level))
    with np.errstate(divide="ignore"):
        death = np.log1p(np.maximum(scaled, -1)) / (0.6 * slope)
    end, visits = np.minimum(death, rng.uniform(5, 12, n)), _visits(rng, n, 14, 0.5, 1.5)
    i, j = np.nonzero(visits < end[:, None])
    y = rng.normal(level[i] + slope[i] * visits[i, j], 0.35)
    columns = {"id": i + 1, "t": visits[i, j], "y": y, "x": x[i], "arm": arm[i], "end": end[i]}
    return pd.DataFrame(columns).assign(died=(death == end)[i].astype(int))


def pbc():
    """The PBC follow-up, under the column names of `joint`."""
    data = jmstats.datasets.load_pbc().rename(columns={"years": "t", "followup": "end", "trt": "arm", "age": "x"})
    markers = {"y": np.log(data["bili"]), "y2": data["albumin"], "y3": np.log(data["protime"])}
    return data[["id", "t", "x", "arm", "end", "died"]].assign(**markers)


def interval_model(data, formula="Interval(left, right) ~ x1 + x2 + x3 + x4 + x5", **options):
    return jmstats.IntervalRegression.from_formula(formula, data, **options)


def panel_model(data, formula="state ~ x + arm", **options):
    defaults = {"groups": "id", "time": "t", "transitions": GRAPH, "exact_states": [4], "followed_until": "last_row"}
    return jmstats.PanelMarkov.from_formula(formula, data, **defaults | options)


def joint_model(data, formula="y ~ t + t:arm", **options):
    defaults = {"groups": "id", "time": "t", "re_formula": "~ t", "event_formula": "Surv(end, died) ~ x + arm"}
    return jmstats.JointMarkerEvent.from_formula(formula, data, **defaults | options)
