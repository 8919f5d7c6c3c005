"""Coverage and size with splines, shapes, cure and life tables. Run: python -m tests.studies.tails"""

from functools import partial

import numpy as np
import pandas as pd
from scipy import integrate, special

import jmstats
from tests.cohorts.interval import cohort
from tests.studies.harness import arguments, chosen, coverage, rejections, replicate, show

FORMULA, SUBJECTS, AGE, HORIZON = "Interval(left, right) ~ x + arm", 500, 70, 20.0
AGES = np.arange(110)
RATES = np.exp(0.09 * AGES - 10)
POPULATION = np.r_[0, np.cumsum(RATES[AGE:])]
LIFE_TABLE = jmstats.LifeTable(pd.DataFrame({"age": AGES, "rate": RATES}))
CURE = {"cure.Intercept": -0.5, "cure.arm": 0.7}
LONG, SHORT = {"visits": 10}, {"visits": 2}
# The options of the fit, the parameters that are true beside those of a Weibull, and the follow-up.
SCENARIOS = {
    "Royston-Parmar, two knots": ({"baseline": "royston_parmar", "knots": 2}, {}, LONG),
    "shape by arm": ({"shape_formula": "~ arm"}, {"baseline.log_shape.arm": 0.3}, LONG),
    "cure": ({"cure_formula": "~ arm"}, CURE, LONG),
    "life table": ({"background": LIFE_TABLE}, {}, LONG),
    "cure and life table": ({"cure_formula": "~ arm", "background": LIFE_TABLE}, CURE, LONG),
    "cure, short follow-up": ({"cure_formula": "~ arm"}, CURE, SHORT),
}


def parts(truth, x, arm):
    """Return the rate and the shape of the uncured, and the cured share."""
    cured = special.expit(truth.get("cure.Intercept", -np.inf) + truth.get("cure.arm", 0) * arm)
    return 0.4 * np.exp(0.5 * x - 0.4 * arm), 1.3 * np.exp(truth.get("baseline.log_shape.arm", 0) * arm), cured


def event_times(truth, has_population, rng, data):
    rate, shape, cured = parts(truth, data["x"], data["arm"])
    time = np.where(rng.random(len(data)) < cured, np.inf, (rng.exponential(size=len(data)) / rate) ** (1 / shape))
    other = np.interp(rng.exponential(size=len(data)), POPULATION, np.arange(len(POPULATION)))
    return np.minimum(time, other) if has_population else time


def one(options, truth, design, seed):
    has_population = "background" in options
    data = cohort(SUBJECTS, seed, event=partial(event_times, truth, has_population), exact=0.5, **design)
    fit = jmstats.IntervalRegression.from_formula(FORMULA, data.assign(age=AGE), **options).fit()
    rate, shape, cured = parts(truth, 0, 1)
    grid = np.linspace(0, HORIZON, 4001)
    others = np.exp(-np.interp(grid, np.arange(len(POPULATION)), POPULATION)) if has_population else 1
    mean = integrate.simpson(
        (cured + (1 - cured) * np.exp(-rate * grid**shape)) * others * np.exp(-0.03 * grid), x=grid
    )
    new = {"x": 0, "arm": 1} | ({"age": AGE} if has_population else {})
    lower, upper = fit.get_prediction(new, "restricted_mean", times=[HORIZON], discount=0.03).conf_int().iloc[0]
    covered, rejected = coverage(fit, {"x": 0.5, "arm": -0.4} | truth), rejections(fit)
    return {
        "least-covered parameter": covered,
        "restricted mean": float(lower <= mean <= upper),
        "baseline shape": rejected.get("baseline shape"),
        "constant effect of x": rejected.get("constant effect of x"),
        "constant effect of arm": rejected.get("constant effect of arm"),
        "warned": float(any(note.startswith("Warning") for note in fit.summary().notes)),
    }


def main():
    options, rows = arguments(__doc__), {}
    for name, scenario in chosen(SCENARIOS, options).items():
        found = replicate(partial(one, *scenario), options)
        least = pd.DataFrame(found.pop("least-covered parameter").tolist()).mean().min()
        rows[name] = {"least-covered parameter": least, **found.astype(float).mean()}
    show("Coverage, size and warnings", pd.DataFrame(rows).T)


if __name__ == "__main__":
    main()
