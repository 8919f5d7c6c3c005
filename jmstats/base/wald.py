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


def z_tests(matrix: Floats, target: Floats, params: Floats, spread: Uncertainty) -> ContrastResults:
    """Test each constraint on its own."""
    effect, se = matrix @ params, spread.along(matrix).se
    return ContrastResults(effect=effect, statistic=(effect - target) / se, sd=se, distribution="norm")


def joint_test(matrix: Floats, target: Floats, params: Floats, spread: Uncertainty) -> ChiSquare:
    """Test the constraints together. The statistic is NaN if the data do not determine one of them."""
    contrast = spread.along(matrix)
    if contrast.undetermined.any():
        return ChiSquare(np.nan, len(matrix))
    return quadratic_test(matrix @ params - target, contrast.covariance)


def as_contrast(test: ChiSquare) -> ContrastResults:
    """Present a chi-square test as statsmodels does."""
    value = test.statistic
    return ContrastResults(chi2=value, df_denom=test.df, statistic=value, distribution="chi2", distargs=(test.df,))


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
    rows = [(test.statistic, test.pvalue, test.df) for test in tests]
    table = pd.DataFrame(rows, list(members), ["statistic", "pvalue", "df_constraint"])
    return WaldTestResults(None, "chi2", None, table=table)
