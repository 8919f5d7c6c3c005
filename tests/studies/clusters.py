"""The size of clustered tests with few clusters: python -m tests.studies.clusters [ESTIMATOR ...]"""

from functools import partial

import numpy as np
import pandas as pd

import jmstats
from tests.cohorts import interval, joint, panel
from tests.studies import harness

CLUSTERS = (2, 3, 4, 6, 10, 20)
SUBJECTS, CLINIC_SD = 300, 0.4
RATES = {(1, 2): 0.4, (2, 1): 0.3, (2, 4): 0.3}


def interval_model(frailty, seed, terms, columns):
    data = interval.cohort(SUBJECTS, seed, event=lambda rng, d: interval.weibull(rng, d) / frailty ** (1 / 1.3))
    return jmstats.IntervalRegression.from_formula(f"Interval(left, right) ~ {terms}", data.join(columns, on="id"))


def panel_model(frailty, seed, terms, columns):
    clinics = []
    for level in np.unique(frailty):
        ids = columns.index[frailty == level]
        rates = {move: rate * level ** (move[1] > move[0]) for move, rate in RATES.items()}
        drawn = panel.cohort(len(ids), 1000 * seed + len(clinics), rates=rates)
        clinics.append(drawn.assign(id=ids[pd.factorize(drawn["id"])[0]]))
    options = panel.OPTIONS | {"transitions": panel.graph_of(RATES), "censored_states": {99: [1, 2]}}
    options["transition_formulas"] = {(1, 2): f"~ {terms}"}
    return jmstats.PanelMarkov.from_formula("state ~ 1", pd.concat(clinics).join(columns, on="id"), **options)


def joint_model(frailty, seed, terms, columns):
    data = joint.cohort(SUBJECTS, seed, hazard=lambda t, value, x: np.log(frailty))
    return joint.model(data.join(columns, on="id"), event_formula=f"Surv(end, died) ~ {terms}")


MODELS = {"interval": interval_model, "panel": panel_model, "joint": joint_model}


def rejections(build, clusters, seed):
    """Test a treatment without effect that is given to half of each clinic, and one given to half of the clinics."""
    rng, clinic = np.random.default_rng([seed, 1]), np.arange(SUBJECTS) % clusters
    columns = {"clinic": clinic, "within": rng.integers(0, 2, SUBJECTS), "between": clinic % 2}
    columns = pd.DataFrame(columns, index=np.arange(1, SUBJECTS + 1))
    frailty, found = np.exp(rng.normal(0, CLINIC_SD, clusters))[clinic], {}
    for name in ("within", "between"):
        try:
            fit = build(frailty, seed, f"x + arm + {name}", columns).fit(
                cov_type="cluster", cov_kwds={"groups": "clinic"}, disp=False
            )
            pvalue = fit.pvalues.filter(like=name).item()
        except jmstats.DataError:
            pvalue = np.nan
        found[name] = np.nan if np.isnan(pvalue) else float(pvalue < 0.05)
    return found


def main():
    options, sizes = harness.arguments(__doc__), {}
    for name, build in harness.chosen(MODELS, options).items():
        found = {f"{g} clinics": harness.replicate(partial(rejections, build, g), options).mean() for g in CLUSTERS}
        sizes |= {f"{name}, {kind} clinics": row for kind, row in pd.DataFrame(found).iterrows()}
    harness.show("Size", pd.DataFrame(sizes).T)


if __name__ == "__main__":
    main()
