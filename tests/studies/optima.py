"""How often a default fit stops below the best of many starts: python -m tests.studies.optima [DESIGN ...]"""

import time
from functools import partial

import numpy as np
import pandas as pd

import jmstats
from tests.cohorts import joint, panel
from tests.panel import tables
from tests.studies import harness

ERRORS = {(1, 2): 0.06, (2, 1): 0.1, (2, 3): 0.08, (3, 2): 0.1}


def small_panel(seed):
    if seed % 2 == 0:
        return jmstats.PanelMarkov.from_formula("state ~ arm", panel.cohort(50, seed), **panel.OPTIONS)
    options = panel.OPTIONS | {"misclassification": panel.graph_of(ERRORS), "true_state": "sure"}
    return jmstats.PanelMarkov.from_formula("state ~ 1", panel.cohort(50, seed, errors=ERRORS), **options)


def few_visits(seed):
    """Two or three noisy measurements for each of 40 to 150 subjects, fitted with a random intercept and slope."""
    rng = np.random.default_rng(seed)
    n, visits = rng.choice([40, 60, 150]), rng.choice([2, 2, 3])
    level, slope, x = rng.normal(size=n), rng.choice([0, 0.1, 0.3]) * rng.normal(size=n), rng.integers(0, 2, n)
    end = np.minimum(rng.exponential(5 * np.exp(-rng.choice([-1.5, 0.5, 1.5]) * level - 0.5 * x)), 8)
    t = np.arange(visits) * rng.uniform(0.9, 1.1, (n, 1))
    i, j = np.nonzero(t < end[:, None])
    y = level[i] + slope[i] * t[i, j] + rng.choice([0.5, 1, 2]) * rng.normal(size=len(i))
    data = pd.DataFrame({"id": i, "t": t[i, j], "y": y, "x": x[i], "end": end[i], "died": end[i] < 8})
    return joint.model(data, "y ~ t", event_formula="Surv(end, died) ~ x")


def from_random_starts(model, starts, spread):
    rng, heights = np.random.default_rng(0), [-np.inf]
    for shift in rng.normal(0, spread, (starts, model.nparams)):
        other = model.fit(model.start_params + shift, maxiter=70, disp=False)
        heights += [other.llf] if other.converged else []
    return max(heights)


# name: (the model from a seed, the best that other starts reach)
DESIGNS = {
    "tables under a wrong graph": (
        lambda seed: tables.model(*tables.draw(seed)),
        lambda model, seed: tables.highest(*tables.draw(seed), starts=30),
    ),
    "panels of 50 subjects": (small_panel, lambda model, seed: from_random_starts(model, 20, 1.0)),
    "joint, two or three visits": (few_visits, lambda model, seed: from_random_starts(model, 10, 0.5)),
}


def outcome(build, best_of_others, seed):
    model, began = build(seed), time.perf_counter()
    fit = model.fit(disp=False)
    seconds, first = time.perf_counter() - began, model.fit(model.start_params, disp=False)
    best = max(fit.llf, best_of_others(model, seed))
    return {
        "first climb is lower": first.llf < best - 0.05,
        "fit is lower": fit.converged and fit.llf < best - 0.05,
        "not converged": not fit.converged,
        "seconds": seconds,
    }


def main():
    options, counts, seconds = harness.arguments(__doc__, cohorts=100), {}, {}
    for name, design in harness.chosen(DESIGNS, options).items():
        found = harness.replicate(partial(outcome, *design), options, first_seed=1000)
        counts[name], seconds[name] = found.drop(columns="seconds").sum(), found["seconds"].agg(["median", "max"])
    harness.show("Fits", pd.DataFrame(counts).T, "{:.0f}")
    harness.show("Seconds", pd.DataFrame(seconds).T, "{:.2g}")


if __name__ == "__main__":
    main()
