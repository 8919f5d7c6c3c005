"""Three questions about one cohort, the Mayo Clinic trial in primary biliary cirrhosis."""

import numpy as np
import pandas as pd

import jmstats

visits = jmstats.datasets.load_pbc()


def report(question, fits):
    ranking = jmstats.compare(fits)
    best = fits[ranking.index[0]]
    print(f"\n### {question}", ranking.round(2).to_string(), best.summary(), best.gof(), sep="\n\n")


def joint(association):
    return jmstats.JointMarkerEvent.from_formula(
        "np.log(bili) ~ years + years:trt",
        visits,
        re_formula="~ years",
        event_formula="Surv(followup, died) ~ trt + age",
        groups="id",
        time="years",
        association=association,
    ).fit()


report(
    "How does the risk of death follow bilirubin?",
    {"value": joint("value"), "value and slope": joint(["value", "slope"]), "area": joint("area")},
)

# Among those free of ascites at entry, it appeared after the last visit without it and by the first with it.
free = visits[visits.groupby("id")["ascites"].transform("first") == 0].dropna(subset="ascites")
seen = free.groupby("id")["ascites"].cummax() == 1
onset = free.groupby("id")[["bili", "age"]].first()
onset["left"], onset["right"] = free[~seen].groupby("id")["years"].max(), free[seen].groupby("id")["years"].min()
formula = "Interval(left, right) ~ np.log(bili) + age"
report(
    "When does ascites first appear?",
    {
        "constant rate": jmstats.IntervalExponential.from_formula(formula, onset).fit(),
        "three pieces": jmstats.IntervalExponential.from_formula(formula, onset, knots=[2, 5]).fit(),
        "Weibull": jmstats.IntervalRegression.from_formula(formula, onset).fit(),
    },
)

# Each patient ends with the day of death, or with the last day known alive, in a band that nobody saw.
bands = visits.assign(state=pd.cut(visits["bili"], [0, 2, 6, np.inf], right=False, labels=["low", "mid", "high"]))
ends = visits.drop_duplicates("id")
ends = ends.assign(years=ends["followup"], state=np.where(ends["died"], "dead", "alive"))


def panel(formula):
    return jmstats.PanelMarkov.from_formula(
        formula,
        pd.concat([bands, ends]),
        groups="id",
        time="years",
        transitions={"low": ["mid", "dead"], "mid": ["low", "high", "dead"], "high": ["mid", "dead"]},
        exact_states=["dead"],
        censored_states={"alive": ["low", "mid", "high"]},
    ).fit()


report(
    "How do patients move between bands of bilirubin?",
    {"no covariates": panel("state ~ 1"), "age": panel("state ~ age")},
)
