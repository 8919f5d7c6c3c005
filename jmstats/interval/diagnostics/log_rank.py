"""The generalised log-rank test: the score test of equal hazards, at the pooled nonparametric estimate.

A subject's score is Finkelstein's, ``(S(L) log S(L) - S(R) log S(R)) / (S(L) - S(R))``, less ``log S`` at its entry.
"""

import numpy as np
import pandas as pd

from ...base.covariance import Covariance
from ...base.report import Report
from ...intake.errors import DataError, check_choice
from ...numerics.arrays import Floats, Ints, sum_by
from ...numerics.groups import indicators
from ...numerics.score_tests import quadratic_test
from ...numerics.step_fit import StepCovariates, StepFit
from ..data.curve_groups import CurveRows

_VARIANCES = {
    "permutation": "The variance is that over permutations of the groups, which must have been followed alike.",
    "sandwich": "The variance is that of the subjects' efficient scores.",
}


def log_rank(rows: CurveRows, group: Ints, labels: pd.Index, stratum: Ints, variance: str | None) -> Report:
    """Compare the groups of some rows within their strata. `group` and `stratum` are (rows,)."""
    if len(labels) < 2:
        raise DataError("The test needs two or more groups. Name them on the right of ~ in the formula.")
    can_permute = not (rows.is_sampled or rows.entry.any())
    variance = ("permutation" if can_permute else "sandwich") if variance is None else variance
    check_choice("variance", variance, _VARIANCES)
    if variance == "permutation" and not can_permute:
        raise ValueError("Subjects with delayed entry or sampling weights cannot be permuted. Use variance='sandwich'.")

    fit, count = StepFit.of(rows.model(stratum)), len(labels)
    scores = fit.row_residuals()
    excess = np.bincount(group, rows.weights * scores, count)
    if variance == "permutation":
        covariance = _permutation_covariance(scores, rows.weights, group, stratum)
    else:
        covariates = StepCovariates(indicators(group, count))
        efficient = fit.row_scores(covariates, fit.derivatives(covariates).tangent)
        by_subject = sum_by(rows.subject, efficient, len(rows.subject_weights))
        deviations = Covariance("HC0", sampled=rows.is_sampled).deviations(by_subject, rows.subject_weights)
        covariance = deviations.T @ deviations

    observed = np.bincount(group, rows.weights * (rows.right < np.inf), count)
    # What is left of a variance that should be 0 is rounding error.
    variances = np.where(np.diag(covariance) > 1e-10 * observed.sum(), np.diag(covariance), 0)
    test = quadratic_test(excess, covariance, variances)
    if not test.df:
        raise DataError("The groups cannot be compared: there are no events in any stratum that has two of them.")
    z = excess / np.sqrt(np.where(variances > 0, variances, np.nan))
    columns = {"subjects": rows.counts(group), "observed": observed, "expected": observed - excess, "z": z}
    return Report(
        "Generalised log-rank test",
        {"log-rank": test},
        {"Events by group": pd.DataFrame(columns, labels)},
        [_VARIANCES[variance]],
    )


def _permutation_covariance(scores: Floats, weights: Floats, group: Ints, stratum: Ints) -> Floats:
    """Sum over strata the scores' variance times ``diag(n) - n n' / N``, for the groups' sizes n and their total N."""
    n_groups, n_strata = group.max() + 1, stratum.max() + 1
    sizes = np.bincount(stratum * n_groups + group, weights, n_strata * n_groups).reshape(n_strata, n_groups)
    total = sizes.sum(axis=1)
    centred = scores - (np.bincount(stratum, weights * scores) / total)[stratum]
    spread = np.bincount(stratum, weights * centred**2) / np.maximum(total - 1, 1)
    return np.diag(spread @ sizes) - (sizes.T * (spread / total)) @ sizes
