"""One small model of each kind, with the same column names, for the tests that hold for all of them."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np
import pandas as pd
import pytest

import jmstats
from tests.cohorts import interval, joint, panel


@dataclass(frozen=True, eq=False)
class Example:
    """`build(data, right-hand side, **options)` makes the model. `effect` prefixes its covariates' parameters."""

    name: str
    data: pd.DataFrame
    estimator: type
    arguments: Callable
    times: tuple
    effect: str
    predict: Callable

    def build(self, data=None, terms="x + site", **options):
        formula, given = self.arguments(terms)
        return self.estimator.from_formula(formula, self.data if data is None else data, **given | options)

    def fit(self, data=None, terms="x + site", **options):
        return self.build(data, terms, **options).fit()


def _extended(data):
    return data.assign(site=np.array(["north", "south", "west"])[data["id"] % 3], flag=data["id"] % 2 == 0)


def _survival(fit, new):
    return fit.predict(new, times=[2.0, 4.0])


_INTERVAL = _extended(interval.cohort(150, 1)[["id", "left", "right", "x", "arm"]])
_RATES = {(1, 2): 0.4, (2, 1): 0.3, (2, 4): 0.3}
_PANEL = _extended(panel.cohort(120, 1, rates=_RATES, closing=False)[["id", "t", "state", "x", "arm"]])
_GRAPH = {
    "groups": "id",
    "time": "t",
    "transitions": panel.graph_of(_RATES),
    "exact_states": [4],
    "followed_until": "last_row",
}
_JOINT = {"groups": "id", "time": "t", "re_formula": "~ t"}
EXAMPLES = [
    Example(
        "exponential",
        _INTERVAL,
        jmstats.IntervalExponential,
        lambda terms: (f"Interval(left, right) ~ {terms}", {}),
        ("left", "right"),
        "",
        _survival,
    ),
    Example(
        "regression",
        _INTERVAL,
        jmstats.IntervalRegression,
        lambda terms: (f"Interval(left, right) ~ {terms}", {"groups": "id"}),
        ("left", "right"),
        "",
        _survival,
    ),
    Example(
        "panel",
        _PANEL,
        jmstats.PanelMarkov,
        lambda terms: (f"state ~ {terms}", _GRAPH),
        ("t",),
        "1->2.",
        lambda fit, new: fit.pmatrix(2.0, new.iloc[0].to_dict()),
    ),
    Example(
        "joint",
        _extended(joint.cohort(120, 1)),
        jmstats.JointMarkerEvent,
        lambda terms: ("y ~ t", {"event_formula": f"Surv(end, died) ~ {terms}", **_JOINT}),
        ("t", "end"),
        "event.",
        lambda fit, new: fit.predict(new, times=[2.0, 4.0], landmark=1.0),
    ),
]
every_estimator = pytest.mark.parametrize("example", EXAMPLES, ids=lambda example: example.name)


@cache
def clean_fit(example):
    return example.fit()


def assert_same_fit(found, expected):
    assert found.llf == pytest.approx(expected.llf, abs=1e-5)
    assert (found.nobs, list(found.params.index)) == (expected.nobs, list(expected.params.index))
    np.testing.assert_allclose(found.params / expected.bse, expected.params / expected.bse, atol=1e-4)
    np.testing.assert_allclose(found.bse, expected.bse, rtol=1e-3)
