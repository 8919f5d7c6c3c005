"""The report on goodness of fit, under either kind of baseline: its tests, what they suggest, and its tables."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from ...base.report import Report, findings_on_tests
from ...base.subjects import Grouping
from ...intake.errors import few
from ...numerics.arrays import Floats, Ints, as_counts
from ...numerics.score_tests import ChiSquare
from .comparison import SurvivalComparison

_FEW_EVENTS = 40
_MOST_TABLE_TIMES = 5
_LEVEL = 0.05
# A direction is tested if it keeps this share of its information once the fitted parameters are allowed for.
LEAST_SHARE = 1e-6


class FitTests(NamedTuple):
    """The tests of a parametric baseline's `shape`, of each term's constant effect, and of any `groups`."""

    shape: ChiSquare | None
    drifts: dict[str, ChiSquare]
    groups: ChiSquare | None


def fit_report(
    tests: FitTests,
    tables: dict[str, pd.DataFrame],
    comparison: SurvivalComparison,
    clusters: Ints | None,
    grouping: Grouping | None,
) -> Report:
    """Name the tests, and add what they suggest and how to read them."""
    named = {} if tests.shape is None else {"baseline shape": tests.shape}
    named |= {f"constant effect of {term}": test for term, test in tests.drifts.items()}
    if tests.groups is not None:
        named[f"groups of {comparison.labels.name}"] = tests.groups
    sample = comparison.sample
    findings = [
        *_misfits(tests, comparison.labels),
        *findings_on_tests(named, clusters, grouping),
        *_reading_notes(as_counts(sample.weights[sample.events.observed]).sum(), comparison.origin),
    ]
    return Report("Goodness of fit", named, tables, findings)


def survival_tables(comparison: SurvivalComparison, times: Floats) -> dict[str, pd.DataFrame]:
    """Set Turnbull's estimate against the fit at a few of some times, if any is after the curves' origin."""
    times = times[times > comparison.origin]
    if len(times) == 0:
        return {}
    step = int(np.ceil(len(times) / _MOST_TABLE_TIMES))
    return {"Survival, Turnbull against fitted": _survival_table(comparison, times[::step])}


def _survival_table(comparison: SurvivalComparison, times: Floats) -> pd.DataFrame:
    observed = []
    for curve in comparison.turnbull():
        least_hazard, most_hazard = curve.hazard(curve.snapped(times), comparison.origin)
        observed.append((np.exp(-least_hazard) + np.exp(-most_hazard)) / 2)
    index = pd.MultiIndex.from_product([comparison.labels, pd.Index(times, name="time")])
    return counts_table(np.ravel(observed), comparison.fitted_survival(times).ravel(), index)


def counts_table(observed: Floats, expected: Floats, index: pd.Index) -> pd.DataFrame:
    """Tabulate what was observed beside what the fit expects."""
    return pd.DataFrame(np.column_stack([observed, expected]), index, ["observed", "expected"])


def _misfits(tests: FitTests, labels: pd.Index) -> list[str]:
    """Say what to do about each test that rejects."""
    shape, drifts, groups = tests
    findings = []
    if shape is not None and shape.pvalue < _LEVEL:
        findings.append(
            "The baseline's shape does not fit. Try IntervalRegression's others, such as baseline='spline', and rank "
            "them with compare()."
        )
    drifting = [term for term, test in drifts.items() if test.pvalue < _LEVEL]
    if drifting:
        or_shape = "" if shape is None else ", or the baseline's shape is wrong"
        findings.append(
            f"The effect of {few(drifting)} changes with time{or_shape}. In "
            "IntervalRegression, try another effect=, strata= or shape_formula=. Each test is at the 5% level, with no "
            "allowance for their number."
        )
    if groups is not None and groups.pvalue < _LEVEL:
        findings.append(f"The groups of {labels.name!r} differ from the fit. Add it as a term.")
    return findings


def _reading_notes(n_events: float, origin: float) -> list[str]:
    """Say how to read the tests and the tables."""
    notes = []
    if n_events < _FEW_EVENTS:
        notes.append(f"With only {n_events:.0f} events the p-values are rough, and the tests have little power.")
    if origin:
        notes.append(f"Survival is among those who reach time {origin:.4g}, when a tenth had entered.")
    notes.append(
        "An event is shared out over its interval as the fit says. Where Turnbull's estimate is undefined, the "
        "table has the middle of its range."
    )
    return notes
