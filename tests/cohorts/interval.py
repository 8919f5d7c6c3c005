"""Cohorts whose event is looked for at visits, drawn without the package."""

import numpy as np
import pandas as pd

FORMULA = "Interval(left, right) ~ x + arm"
TRUTH = {"Intercept": -1.3 * np.log(5), "x": 0.5, "arm": -0.4, "baseline.log_shape": np.log(1.3)}


def weibull(rng, data, shape=1.3):
    """Proportional hazards, with the parameters in TRUTH."""
    return 5 * (rng.exponential(size=len(data)) / np.exp(0.5 * data.x - 0.4 * data.arm)) ** (1 / shape)


def cohort(n, seed, *, event=weibull, visits=6, gaps=(0.5, 2.0), exact=0.0, late=0.0, sparse_arm=1.0):
    """Follow subjects for up to `visits` visits, of which some drop out.

    `event(rng, data)` draws the event times. A share `exact` of the events are timed exactly. A share `late` of
    the subjects enter after time 0, and only if still free of the event, so that fewer than `n` remain. Gaps are
    `sparse_arm` times as long in arm 1. `time` and `status` hold the same events, timed exactly.
    """
    rng = np.random.default_rng(seed)
    data = pd.DataFrame(
        {
            "id": np.arange(1, n + 1),
            "x": rng.normal(size=n),
            "arm": rng.integers(0, 2, n),
            "site": rng.choice(["north", "south", "west"], n),
            "entry": np.where(rng.random(n) < late, rng.uniform(0, 3, n), 0),
        }
    )
    time = np.asarray(event(rng, data))
    steps = rng.uniform(*gaps, (n, visits)) * np.where(data.arm == 1, sparse_arm, 1)[:, None]
    schedule = data.entry.to_numpy()[:, None] + np.c_[np.zeros(n), steps.cumsum(axis=1)]
    attended = np.minimum(rng.geometric(0.06, n), visits)
    end = schedule[np.arange(n), attended]
    passed = np.minimum((schedule < time[:, None]).sum(axis=1) - 1, attended)
    status = time <= end
    left = schedule[np.arange(n), passed]
    right = np.where(status, schedule[np.arange(n), np.minimum(passed + 1, visits)], np.inf)
    timed = status & (rng.random(n) < exact)
    data = data.assign(
        left=np.where(timed, time, left),
        right=np.where(timed, time, right),
        time=np.minimum(time, end),
        status=status.astype(int),
    )
    return data[time > data.entry].reset_index(drop=True)
