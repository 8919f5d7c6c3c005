"""Goodness of fit: score tests against a hazard that changes with time or by group, and tables to go with them."""

import numpy as np
import pandas as pd

from ...base.report import Report, findings_on_tests
from ...base.subjects import Grouping
from ...components.baselines import Baseline
from ...components.predictors import WhitenedDesign
from ...intake.errors import few
from ...numerics.arrays import Floats, as_counts
from ...numerics.groups import group_labels, group_of, quantile_cuts
from ...numerics.score_tests import NO_TEST, ChiSquare, FitDesign, Scores
from ..data.sample import IntervalSample
from ..structure.parameters import IntervalStructure
from .comparison import SurvivalComparison
from .period_scores import WiderModel, WiderSums, missing_variance, wider_sums

_EVENTS_PER_PERIOD = 8
_FEW_EVENTS = 40
_MOST_TABLE_TIMES = 5
_LEVEL = 0.05
# A direction is tested if it keeps this share of its information once the fitted parameters are allowed for.
LEAST_SHARE = 1e-6
# What is left of a shape that the baseline nearly fits rests on a few narrow intervals, and is far from normal.
_LEAST_SHARE_OF_BEST_SHAPE = 0.3


def goodness_of_fit(
    structure: IntervalStructure,
    sample: IntervalSample,
    whitened: list[WhitenedDesign],
    params: Floats,
    design: FitDesign,
    grouping: Grouping | None,
) -> Report:
    """Test the baseline's shape, each term's effect over time and any `grouping`, and tabulate the fit."""
    clusters = design.clusters
    comparison = SurvivalComparison.of(structure, sample, params, grouping)
    cuts = _period_cuts(structure.baseline, sample)
    tests_groups = grouping is not None and grouping.can_be_compared(clusters)
    wider = WiderModel.of(comparison, whitened, structure.effects, cuts, by_group=tests_groups)
    sums = wider_sums(wider, comparison, clusters)
    plain_scores = sums.scores(has_clusters=clusters is not None).within(design.free)
    scores = _standardised(plain_scores, wider)

    shape_test = scores.test(wider.fitted, wider.periods, LEAST_SHARE, of_best=_LEAST_SHARE_OF_BEST_SHAPE)
    terms = np.array(structure.design.terms)[structure.effects]
    drift_tests = {
        term: scores.test(wider.fitted, wider.drifts[terms == term], LEAST_SHARE)
        for term in dict.fromkeys(terms.tolist())
    }
    group_test = NO_TEST
    if tests_groups:
        group_scores = _standardised(plain_scores.plus(missing_variance(wider, sums)), wider)
        group_test = group_scores.test(wider.fitted, wider.groups, LEAST_SHARE)
    tests = {
        "baseline shape": shape_test,
        **{f"constant effect of {term}": test for term, test in drift_tests.items()},
    }
    if tests_groups:
        tests[f"groups of {comparison.labels.name}"] = group_test
    findings = [
        *misfits(shape_test, drift_tests, group_test, comparison.labels),
        *findings_on_tests(tests, clusters, grouping),
        *reading_notes(as_counts(sample.weights[sample.events.observed]).sum(), comparison.origin),
    ]
    return Report("Goodness of fit", tests, _tables(comparison, wider, sums), findings)


def _period_cuts(baseline: Baseline, sample: IntervalSample) -> Floats:
    """Cut time into more periods than the baseline can fit, each with enough events."""
    observed = sample.events.observed
    times = sample.events.right[observed]
    weights = as_counts(sample.weights[observed])
    if not (baseline.piecewise_constant and baseline.knots):
        wanted = 4 + min(len(baseline.names), 8)
        count = np.clip(weights.sum().round(6) // _EVENTS_PER_PERIOD, 2, wanted)
        return quantile_cuts(times, weights, int(count))
    # The baseline fits each of its own pieces, so those with enough events are halved.
    knots = np.array(baseline.knots)
    piece = group_of(times, knots)
    large_pieces = np.flatnonzero(np.bincount(piece, weights) >= 2 * _EVENTS_PER_PERIOD)
    medians = [quantile_cuts(times[piece == j], weights[piece == j], 2) for j in large_pieces]
    return np.unique(np.concatenate([knots, *medians]))


def _standardised(scores: Scores, wider: WiderModel) -> Scores:
    """Give each added parameter an information of 1, if it has any, so that the covariates' units do not matter."""
    information = np.diag(scores.information)
    scale = 1 / np.sqrt(np.where(information > 0, information, np.inf))
    scale[wider.fitted] = 1
    return scores.along(np.diag(scale))


def _tables(comparison: SurvivalComparison, wider: WiderModel, sums: WiderSums) -> dict[str, pd.DataFrame]:
    tables = survival_tables(comparison, wider.cuts)
    periods = pd.Index(group_labels(wider.cuts), name="time")
    tables["Events by time"] = counts_table(sums.observed.sum(axis=0), sums.expected.sum(axis=0), periods)
    tables["Events by group"] = counts_table(sums.observed.sum(axis=1), sums.expected.sum(axis=1), comparison.labels)
    return tables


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


def misfits(shape: ChiSquare | None, drifts: dict[str, ChiSquare], groups: ChiSquare, labels: pd.Index) -> list[str]:
    """Say what to do about each test that rejects. A step baseline has no test of its `shape`."""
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
    if groups.pvalue < _LEVEL:
        findings.append(f"The groups of {labels.name!r} differ from the fit. Add it as a term.")
    return findings


def reading_notes(n_events: float, origin: float) -> list[str]:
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
