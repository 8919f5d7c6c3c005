"""Wald tests on named parameters, which stay right when other parameters are undetermined."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import patsy
from statsmodels.stats.contrast import ContrastResults, WaldTestResults

from ..numerics.arrays import Floats
from ..numerics.uncertainty import ChiSquare, Uncertainty, quadratic_test


def constraints(hypothesis: Any, names: list[str]) -> tuple[Floats, Floats]:
    """Read ``R @ params = q`` from text, an array, or a pair of arrays."""
    try:
        parsed = patsy.DesignInfo(names).linear_constraint(hypothesis)
    except (patsy.PatsyError, ValueError) as error:
        raise ValueError(f"Cannot read the hypothesis: {error}\nThe parameters are {names}.") from error
    return parsed.coefs, parsed.constants.ravel()


def single_tests(matrix: Floats, target: Floats, params: Floats, spread: Uncertainty) -> ContrastResults:
    """Test each constraint on its own, by z or, with clusters, by t."""
    contrast = spread.along(matrix)
    effect, se = np.where(contrast.undetermined, np.nan, matrix @ params), contrast.se
    if np.isfinite(spread.df):
        return ContrastResults(effect=effect, t=(effect - target) / se, sd=se, df_denom=spread.df)
    return ContrastResults(effect=effect, statistic=(effect - target) / se, sd=se, distribution="norm")


def joint_test(matrix: Floats, target: Floats, params: Floats, spread: Uncertainty) -> ContrastResults:
    """Test the constraints together, by chi-square or, with clusters, by Hotelling's F.

    With q constraints and G clusters, F is ``W (G - q) / (q (G - 1))`` on q and G - q degrees of freedom. The
    statistic is NaN if the data do not determine a constraint, or if there are too few clusters to test them all.
    """
    contrast, count = spread.along(matrix), int(np.linalg.matrix_rank(matrix))
    test = ChiSquare(np.nan, count)
    if not contrast.lacks_se.any() and count <= spread.df:
        test = quadratic_test(matrix @ params - target, contrast.covariance)
    if np.isinf(spread.df):
        value = test.statistic
        return ContrastResults(chi2=value, df_denom=test.df, statistic=value, distribution="chi2", distargs=(test.df,))
    left = spread.df - test.df + 1
    return ContrastResults(F=test.statistic * left / (max(test.df, 1) * spread.df), df_num=test.df, df_denom=left)


def term_tests(
    terms: list[str], params: Floats, spread: Uncertainty, skip_single: bool, combine: Sequence[str]
) -> WaldTestResults:
    """Test each term's parameters together, and those of all the terms that mention each name in `combine`."""
    members = {term: np.array(terms) == term for term in terms if not skip_single or terms.count(term) > 1}
    for name in combine:
        members[name] = np.array([name in term for term in terms])
        if not members[name].any():
            raise ValueError(f"No term mentions {name!r}.")
    tests = [joint_test(np.eye(len(terms))[rows], np.zeros(rows.sum()), params, spread) for rows in members.values()]
    if np.isinf(spread.df):
        rows = [(float(test.statistic), float(test.pvalue), test.df_denom) for test in tests]
        table = pd.DataFrame(rows, list(members), ["statistic", "pvalue", "df_constraint"])
        return WaldTestResults(None, "chi2", None, table=table)
    with_denominator = [(float(test.statistic), float(test.pvalue), test.df_num, test.df_denom) for test in tests]
    table = pd.DataFrame(with_denominator, list(members), ["statistic", "pvalue", "df_constraint", "df_denom"])
    return WaldTestResults(None, "F", None, table=table)
