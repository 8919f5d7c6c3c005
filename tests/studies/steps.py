"""Coverage and size with a nonparametric baseline, and of Turnbull's estimate. Run: python -m tests.studies.steps"""

from functools import partial

import numpy as np
import pandas as pd
from scipy import integrate, optimize

import jmstats
from tests.cohorts.interval import cohort
from tests.studies.harness import arguments, chosen, coverage, rejections, replicate, show

OUTCOME, TIMES, HORIZON = "Interval(left, right, entry=entry)", [1.0, 2.5, 4.0], 4.0
DESIGNS = {
    "irregular visits": {},
    "common schedule": {"gaps": (1.0, 1.0)},
    "one visit": {"visits": 1, "gaps": (0.1, 8.0)},
    "30% exact, 40% late": {"exact": 0.3, "late": 0.4},
    "all exact": {"exact": 1.0},
}
MODELS = {name: (design, {}) for name, design in DESIGNS.items()} | {
    "three strata": ({}, {"strata": "site"}),
    "odds, irregular visits": ({}, {"effect": "po"}),
    "odds, 30% exact, 40% late": (DESIGNS["30% exact, 40% late"], {"effect": "po"}),
}
NULLS = DESIGNS | {"visits half as often in one arm": {"sparse_arm": 2.0}}


def survival(t, predictor, effect="ph"):
    level = (t / 5) ** 1.3 * np.exp(predictor)
    return np.exp(-level) if effect == "ph" else 1 / (1 + level)


def event_times(rng, data, x=0.5, arm=0.4, effect="ph"):
    hazard = rng.exponential(size=len(data))
    level = hazard if effect == "ph" else np.expm1(hazard)
    return 5 * (level / np.exp(x * data["x"] + arm * data["arm"])) ** (1 / 1.3)


def covers(prediction, truth):
    """Whether each interval holds the truth. One that does not exist is left out, and counted apart."""
    lower, upper = prediction.conf_int().to_numpy().T
    return np.where(np.isnan(lower), np.nan, (lower <= truth) & (truth <= upper))


def of_curves(predict, curves):
    """`predict(which, ...)` is for the two arms, whose true survival the `curves` give."""
    medians = np.array([optimize.brentq(lambda t, s=s: s(t) - 0.5, 0, 99) for s in curves])
    means = np.array([integrate.quad(s, 0, HORIZON)[0] for s in curves])
    at_times = np.array([[s(t) for t in TIMES] for s in curves])
    found = (
        predict(which="survival", times=TIMES),
        predict(which="quantile"),
        predict(which="restricted_mean", times=[HORIZON]),
    )
    return {
        **dict(zip((f"S({t:g})" for t in TIMES), covers(found[0], at_times.ravel())[len(TIMES) :])),
        "median": covers(found[1], medians)[1],
        "mean": covers(found[2], means)[1],
        "S(4), difference": covers(found[0].contrast(0), np.diff(at_times, axis=0)[0])[-1],
        "median, difference": covers(found[1].contrast(0), np.diff(medians))[0],
        "mean, difference": covers(found[2].contrast(0), np.diff(means))[0],
    }


def cox(n, design, options, seed):
    effect = options.get("effect", "ph")
    data = cohort(n, seed, event=partial(event_times, effect=effect), **design)
    fit = jmstats.IntervalRegression.from_formula(
        f"{OUTCOME} ~ x + arm", data, baseline="nonparametric", **options
    ).fit()
    curves = [lambda t, arm=arm: survival(t, 0.5 * data["x"].to_numpy() + 0.4 * arm, effect).mean() for arm in (0, 1)]
    return {
        **coverage(fit, {"x": 0.5, "arm": 0.4}),
        "bias of x": fit.params["x"] / 0.5 - 1,
        "not converged": float(not fit.converged),
        **rejections(fit).rename(lambda name: name.replace("constant effect of", "drift of")),
        **of_curves(partial(fit.standardize, "arm"), curves),
    }


def turnbull(n, design, seed):
    found = jmstats.turnbull(f"{OUTCOME} ~ arm", cohort(n, seed, event=partial(event_times, x=0), **design))
    return of_curves(found.get_prediction, [partial(survival, predictor=0.4 * arm) for arm in (0, 1)])


def log_rank(n, design, seed):
    data = cohort(n, seed, event=partial(event_times, arm=0), **design).assign(high=lambda d: d["x"] > 0)
    by_arm, by_site = (jmstats.turnbull(f"{OUTCOME} ~ {name}", data) for name in ("arm", "site"))
    tests = {
        "two arms": by_arm.test(),
        "two strata": by_arm.test("high"),
        "three groups": by_site.test(),
        "two arms, sandwich": by_arm.test(variance="sandwich"),
    }
    return {name: float(report.tests["pvalue"].item() < 0.05) for name, report in tests.items()}


def main():
    options = arguments(__doc__)

    def run(function, scenarios):
        jobs = {
            f"{name}, {n:,}": partial(function, n, *given)
            for name, given in chosen(scenarios, options).items()
            for n in (100, 1000)
        }
        return {name: replicate(job, options) for name, job in jobs.items()}

    def means(found):
        return pd.DataFrame({name: frame.mean() for name, frame in found.items()}).T

    of_cox = run(cox, MODELS)
    of_turnbull = run(turnbull, {name: (design,) for name, design in DESIGNS.items()})
    show("Coefficients and checks", means(of_cox).iloc[:, :6])
    show("Standardised curves", means(of_cox).iloc[:, 6:])
    show("Turnbull's curves", means(of_turnbull))
    show(
        "Turnbull's curves: no interval", means({name: frame.isna() for name, frame in of_turnbull.items()}).iloc[:, 3:]
    )
    show("Size of the log-rank test", means(run(log_rank, {name: (design,) for name, design in NULLS.items()})))


if __name__ == "__main__":
    main()
