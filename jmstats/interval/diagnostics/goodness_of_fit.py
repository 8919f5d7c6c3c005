"""Goodness of fit: score tests against a hazard that changes with time or by group, and tables to go with them."""

import numpy as np
import pandas as pd

from ...base.report import Report
from ...base.subjects import Grouping
from ...components.baselines import Baseline
from ...components.predictors import WhitenedDesign
from ...numerics.arrays import Floats, as_counts
from ...numerics.groups import group_labels, group_of, quantile_cuts
from ...numerics.score_tests import FitDesign, Scores
from ..data.sample import IntervalSample
from ..structure.parameters import IntervalStructure
from .comparison import SurvivalComparison
from .fit_report import LEAST_SHARE, FitTests, counts_table, fit_report, survival_tables
from .period_scores import WiderModel, WiderSums, missing_variance, wider_sums

_EVENTS_PER_PERIOD = 8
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
    group_test = None
    if tests_groups:
        group_scores = _standardised(plain_scores.plus(missing_variance(wider, sums)), wider)
        group_test = group_scores.test(wider.fitted, wider.groups, LEAST_SHARE)
    tests = FitTests(shape_test, drift_tests, group_test)
    return fit_report(tests, _tables(comparison, wider, sums), comparison, clusters, grouping)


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
