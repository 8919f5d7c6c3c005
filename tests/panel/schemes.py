"""One small data set and call for each way of observing, and for mixtures of them."""

import warnings
from functools import cache

import numpy as np
import pandas as pd

from jmstats import PanelMarkov, datasets
from tests.cohorts.panel import OPTIONS, cohort

ERRORS = {(1, 2): 0.06, (2, 1): 0.1, (2, 3): 0.08, (3, 2): 0.1}
HIDDEN = {"misclassification": {1: [2], 2: [1, 3], 3: [2]}}
VISITS = {1: 0.3, 2: 0.8, 3: 1.5}


def _mixed(n):
    """Half of the subjects are watched throughout, and the others seen at visits with errors."""
    watched = cohort(n // 2, 8, every_move=True, visit_rates=VISITS).assign(id=lambda d: d.id + n, sure=True)
    visited = cohort(n // 2, 9, errors=ERRORS, visit_rates=VISITS)
    visited["sure"] = np.random.default_rng(0).random(len(visited)) < 0.3
    visited["state"] = visited.state.where(~visited.sure | (visited.state == 99), visited.true)
    return watched.merge(visited, how="outer")


def _banded(n):
    """Some states, first ones too, are known only to be one of two."""
    data = cohort(n, 4)
    vague = (np.random.default_rng(0).random(len(data)) < 0.3) & (data.state < 4)
    return data.assign(state=data.state.mask(vague, np.where(data.state == 3, 23, 12)))


def _causes(n):
    """Two exactly timed causes of death, and some deaths of unknown cause."""
    data = cohort(n, 5, rates={(1, 2): 0.3, (1, 3): 0.08, (2, 1): 0.2, (2, 3): 0.15, (2, 4): 0.2})
    return data.assign(state=data.state.mask(data.state.isin([3, 4]) & (data.id % 4 == 0), 34))


CAUSES = {
    "transitions": {1: [2, 3], 2: [1, 3, 4]},
    "exact_states": [3, 4],
    "censored_states": {99: [1, 2], 34: [3, 4]},
}
SCHEMES = {
    "visits": (lambda n: cohort(n, 1), {}),
    "death at visits": (lambda n: cohort(n, 2, exact_death=False, closing=False), {"exact_states": []}),
    "every move": (lambda n: cohort(n, 3, every_move=True, gaps=(20, 30)), {"exact_times": True, "knots": [3.0]}),
    "censored": (_banded, {"censored_states": {99: [1, 2, 3], 12: [1, 2], 23: [2, 3]}}),
    "causes": (_causes, CAUSES),
    "knots": (
        lambda n: cohort(n, 6),
        {
            "knots": [2.0, 2.5],
            "shared": {
                "x": [[(1, 2), (2, 3)]],
                "piece": [[(1, 4), (2, 4), (3, 4)], [(1, 2), (2, 3)], [(2, 1), (3, 2)]],
            },
            "transition_formulas": {(1, 2): "~ x + arm", (2, 4): "~ 1"},
        },
    ),
    "errors": (lambda n: cohort(n, 7, errors=ERRORS), {**HIDDEN, "true_state": "sure", "error_formula": "~ arm"}),
    "given first state": (lambda n: cohort(n, 7, errors=ERRORS), {**HIDDEN, "initial": {1: 0.7, 2: 0.3}}),
    "unscheduled": (
        lambda n: cohort(n, 8, visit_rates=VISITS),
        {"unscheduled": "unscheduled", "visit_formula": "~ arm"},
    ),
    "mixed": (
        _mixed,
        {**HIDDEN, "true_state": "sure", "exact_times": "exact", "unscheduled": "unscheduled", "knots": [3.0]},
    ),
}


@cache
def _data(name, n):
    return SCHEMES[name][0](n)


def scheme(name, n):
    return _data(name, n).copy(), OPTIONS | SCHEMES[name][1]


def build(data, formula="state ~ x", **options):
    return PanelMarkov.from_formula(formula, data, **OPTIONS | options)


def quiet_fit(model, **options):
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The data do not determine")
        return model.fit(**options)


@cache
def fitted(name, n=240):
    data, options = scheme(name, n)
    return quiet_fit(build(data, **options))


def somewhere(model):
    """Parameters near the starting values, with no effect at zero."""
    return model.start_params + np.random.default_rng(0).normal(0, 0.3, model.nparams)


def bilirubin_bands():
    """The PBC cohort in three bands of bilirubin, then dead (4) or alive in an unknown band (99)."""
    visits = datasets.load_pbc()
    ends = visits.drop_duplicates("id").assign(t=lambda d: d.followup, state=lambda d: np.where(d.died, 4, 99))
    return pd.concat([visits.assign(t=visits.years, state=np.digitize(visits.bili, [2, 6]) + 1), ends])
