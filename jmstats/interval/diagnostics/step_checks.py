"""Score tests of a fit with a step baseline: of effects that change with time, and of differences between groups."""

import numpy as np
import pandas as pd
from scipy.linalg import block_diag

from ...base.covariance import sum_by_cluster
from ...base.report import Report
from ...base.subjects import Grouping
from ...numerics.arrays import Floats, Ints, sum_by
from ...numerics.groups import indicators, quantile_cuts
from ...numerics.score_tests import FitDesign, Scores
from ...numerics.step_fit import StepCovariates, StepFit, fit_steps
from ..data.sample import IntervalSample
from ..structure.parameters import IntervalStructure
from .comparison import SurvivalComparison
from .fit_report import LEAST_SHARE, FitTests, counts_table, fit_report, survival_tables
from .residuals import HazardIntervals, hazards_of_rows

_TABLE_TIMES = 4


def step_goodness_of_fit(
    structure: IntervalStructure,
    sample: IntervalSample,
    fit: StepFit,
    whitening: Floats,
    params: Floats,
    design: FitDesign,
    grouping: Grouping | None,
) -> Report:
    """Test each term's effect over time and any `grouping`, and tabulate the fit.

    The wider model adds each covariate, and each group but the first, times a trend. `whitening` takes the
    coordinates of the fit to its coefficients.
    """
    clusters = design.clusters
    comparison = SurvivalComparison.of(structure, sample, params, grouping)
    tests_groups = grouping is not None and grouping.can_be_compared(clusters)
    columns = comparison.fitted.rows.main.design
    if tests_groups:
        columns = np.vstack([columns, indicators(comparison.group, len(comparison.labels))[1:]])
    events = sample.weights * sample.events.observed
    centred = columns - (columns @ events / events.sum())[:, None]
    scores = _scores(fit, StepCovariates(centred, _trend(fit, sample)), sample, clusters)

    n_fitted, n_columns = len(params), len(columns)
    sd = np.sqrt(centred**2 @ sample.weights / sample.weights.sum())
    added = 1 / np.tile(np.where(sd > 0, sd, 1), 2)[n_fitted:]
    scores = scores.along(block_diag(whitening, np.diag(added))).within(design.free)
    fitted, groups = np.arange(n_fitted), np.arange(n_fitted, n_columns)
    terms = np.array(structure.layout.terms)
    drift_tests = {
        term: scores.test(fitted, n_columns + fitted[terms == term], LEAST_SHARE)
        for term in dict.fromkeys(terms.tolist())
    }
    group_test = scores.test(fitted, np.r_[groups, n_columns + groups], LEAST_SHARE) if tests_groups else None

    observed = sample.events.observed
    times = quantile_cuts(sample.events.right[observed], sample.weights[observed], _TABLE_TIMES + 1)
    tables = survival_tables(comparison, times) | {"Events by group": _events_by_group(comparison)}
    return fit_report(FitTests(None, drift_tests, group_test), tables, comparison, clusters, grouping)


def _trend(fit: StepFit, sample: IntervalSample) -> Floats:
    """Return the pooled risk of an event before each positive rise, by Turnbull's estimate, less its mean."""
    events = sample.events
    pooled = fit_steps(events.entry, events.left, events.right, sample.weights)
    # A risk set that empties early would leave no trend after it.
    hazard = np.r_[0, np.cumsum(np.where(pooled.rise < np.inf, pooled.rise, 0))]
    times = fit.baseline.right[fit.baseline.rise < np.inf]
    risk = -np.expm1(-hazard[np.searchsorted(pooled.right, pooled.snapped(times))])
    return risk - risk.sum() / max(len(risk), 1)


def _scores(fit: StepFit, covariates: StepCovariates, sample: IntervalSample, clusters: Ints | None) -> Scores:
    """Evaluate the wider model. With intervals, the profile's curvature is too erratic to serve as the variance."""
    score, hessian, tangent = fit.derivatives(covariates)
    if clusters is None and sample.events.are_all_exact:
        return Scores(score, -hessian)
    efficient = fit.row_scores(covariates, tangent)
    weighted = sample.weights[:, None] * efficient
    if clusters is not None:
        return Scores(score, -hessian, by_cluster=sum_by_cluster(clusters[sample.subject], weighted))
    by_subject = sum_by(sample.subject, efficient, len(sample.ids))
    return Scores(score, -hessian, variance=(by_subject.T * sample.subject_weights) @ by_subject)


def _events_by_group(comparison: SurvivalComparison) -> pd.DataFrame:
    """Count the events, and those less the martingale residuals."""
    sample, count = comparison.sample, len(comparison.labels)
    before, within = hazards_of_rows(comparison.fitted, sample).T
    residuals = HazardIntervals(before, np.where(sample.events.observed, within, np.inf)).residuals("martingale")
    observed, excess = (
        np.bincount(comparison.group, sample.weights * x, count) for x in (sample.events.observed, residuals)
    )
    return counts_table(observed, observed - excess, comparison.labels)
