"""Size, power, coverage and bias of the panel model: python -m tests.studies.panel [SCENARIO ...]"""

import math
from functools import partial

import numpy as np
import pandas as pd

from jmstats import PanelMarkov
from tests.cohorts.panel import EFFECTS, OPTIONS, RATES, cohort, graph_of, truth
from tests.studies import harness

ERRORS = {(1, 2): 0.05, (2, 1): 0.12, (2, 3): 0.08, (3, 2): 0.1}
ONE_WAY = {move: rate for move, rate in RATES.items() if move[1] > move[0]}
VISITS = {1: 0.2, 2: 1.0, 3: 2.5}
BACKWARD = {(2, 1): "~ 1", (3, 2): "~ 1"}
UPWARD = [move for move in RATES if move not in BACKWARD]
SHARED = {"transition_formulas": BACKWARD, "shared": dict.fromkeys(EFFECTS, (UPWARD,))}

# Each is (subjects, how the cohort is drawn, how it is fitted).
TRUE = {
    "visits, exact deaths": (500, {}, {}),
    "150 subjects": (150, {}, SHARED),
    "no closing rows": (500, {"closing": False}, {**SHARED, "followed_until": "last_row"}),
    "deaths at visits": (500, {"exact_death": False, "closing": False, "gaps": (1, 1)}, {**SHARED, "exact_states": []}),
    "every move seen": (300, {"every_move": True, "gaps": (20, 20)}, {**SHARED, "exact_times": True}),
    "misclassified": (
        500,
        {"rates": ONE_WAY, "errors": ERRORS},
        {
            "transitions": graph_of(ONE_WAY),
            "shared": SHARED["shared"],
            "misclassification": graph_of(ERRORS),
            "true_state": "sure",
        },
    ),
    "unscheduled visits": (500, {"visit_rates": VISITS}, {**SHARED, "unscheduled": "unscheduled"}),
}
FALSE = {
    "upward rates double at time 3": (500, {"change": (3.0, 2.0)}, SHARED),
    "rates triple for a year after a move": (500, {"fresh": (1.0, 3.0)}, SHARED),
    "errors of 5% to 12% ignored": (500, {"errors": ERRORS}, SHARED),
    "arm left out": (500, {}, {"transition_formulas": dict.fromkeys(RATES, "~ x")}),
}


def fit(scenario, seed):
    subjects, drawn, options = scenario
    data = cohort(subjects, seed, **drawn).assign(site=lambda d: d.id % 2)
    return PanelMarkov.from_formula("state ~ x + arm", data, **OPTIONS | options).fit(disp=False)


def true_values(names, drawn):
    values = truth(drawn.get("rates", RATES))
    values |= {f"visit[{state}].Intercept": math.log(rate) for state, rate in VISITS.items()}
    for (true, seen), chance in ERRORS.items():
        right = 1 - sum(p for (state, _), p in ERRORS.items() if state == true)
        values[f"error[{true}->{seen}].Intercept"] = math.log(chance / right)
    return pd.Series({name: values[name.split("&")[-1]] for name in names})


def true_model(scenario, seed):
    results = fit(scenario, seed)
    covered = harness.coverage(results, true_values(results.params.index, scenario[1]))
    found = {"converged": results.converged, "all determined": not results.undetermined}
    return pd.concat({"size": harness.rejections(results, by="site"), "cover": covered, "fit": pd.Series(found)})


def false_model(scenario, seed):
    return harness.rejections(fit(scenario, seed), by="arm")


def informative(seed):
    drawn = {"gaps": (2.0, 3.0), "visit_rates": {1: 0.1, 2: 2.0, 3: 4.0}}
    columns = {}
    for name, options in (("visits ignored", SHARED), ("visits modelled", {**SHARED, "unscheduled": "unscheduled"})):
        results = fit((500, drawn, options), seed)
        values = true_values([name for name in results.params.index if "visit" not in name], drawn)
        columns["bias", name] = results.params[values.index] - values
        columns["cover", name] = harness.coverage(results, values)
    return pd.concat(columns)


def shortcuts(seed):
    results = fit(TRUE["no closing rows"], seed)
    table, values = results.shortcuts(), true_values(results.params.index, {})
    columns = {}
    for column in ["estimate", *(c.removesuffix("_shift") for c in table if c.endswith("_shift"))]:
        error = table[column] - values
        columns["bias", column] = error
        columns["cover", column] = 1.0 * (error.abs() <= 1.96 * table["se"] * table.get(f"{column}_se_ratio", 1))
    return pd.concat(columns)


def derived(seed):
    results, profile = fit(TRUE["no closing rows"], seed), {"x": 0, "arm": 0}
    q = np.zeros((4, 4))
    for (a, b), rate in RATES.items():
        q[a - 1, b - 1] = rate
    q -= np.diag(q.sum(axis=1))
    values, vectors = np.linalg.eig(q)
    frames = {
        "P(5) from state 1": (
            results.pmatrix(5, profile, ci=True).loc[1],
            (vectors * np.exp(5 * values) @ np.linalg.inv(vectors))[0],
        ),
        "mean sojourn": (results.sojourn(profile, ci=True), -1 / np.diag(q)[:3]),
        "time to death": (results.passage_time(4, profile, ci=True), np.linalg.solve(-q[:3, :3], np.ones(3))),
    }
    return pd.concat({k: 1.0 * ((f["ci_lower"] <= true) & (true <= f["ci_upper"])) for k, (f, true) in frames.items()})


def main():
    options = harness.arguments(__doc__)
    sizes, covers, powers = {}, {}, {}
    for name, scenario in harness.chosen(TRUE, options).items():
        found = harness.replicate(partial(true_model, scenario), options).astype(float).mean()
        sizes[name], cover = found["size"], found["cover"]
        covers[name] = {"least": cover.min(), "mean": cover.mean(), "most": cover.max(), **found["fit"]}
        print(name, "- outside 93% to 97%:", cover[~cover.between(0.93, 0.97)].round(3).to_dict(), flush=True)
    for name, scenario in harness.chosen(FALSE, options).items():
        powers[name] = harness.replicate(partial(false_model, scenario), options).mean()
    for title, rows in (("Size", sizes), ("Coverage", covers), ("Power", powers)):
        if rows:
            harness.show(title, pd.DataFrame(rows).T)
    if harness.chosen({"derived": None}, options):
        harness.show("Coverage of derived quantities", harness.replicate(derived, options).mean().unstack())
    for title, study in harness.chosen({"shortcuts": shortcuts, "informative": informative}, options).items():
        found = harness.replicate(study, options)
        harness.show(f"Median bias: {title}", found["bias"].median().unstack(0, sort=False), "{:+.3f}")
        harness.show(f"Coverage: {title}", found["cover"].mean().unstack(0, sort=False))


if __name__ == "__main__":
    main()
