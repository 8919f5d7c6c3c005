"""Data as users have them: the same fit, or an error that names the fault."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from jmstats import DataError, EstimationWarning, IntervalExponential, IntervalRegression
from tests.cohorts.interval import FORMULA, cohort
from tests.interval.oracle import BASELINES

DATA = cohort(150, 4, exact=0.1)


def changed(**values):
    data = DATA.copy()
    data.loc[7, list(values)] = list(values.values())
    return data


@pytest.mark.parametrize("open_left", [0, np.nan, -np.inf, None])
@pytest.mark.parametrize("open_right", [np.nan, np.inf, None, pd.NA])
def test_every_spelling_of_an_open_end(open_left, open_right):
    data = DATA.assign(
        left=[open_left if t == 0 else t for t in DATA.left],
        right=[open_right if t == np.inf else t for t in DATA.right],
    )
    expected = IntervalRegression.from_formula(FORMULA, DATA).fit().llf
    assert_allclose(IntervalRegression.from_formula(FORMULA, data).fit().llf, expected)


@pytest.mark.parametrize("baseline", BASELINES[:4] + BASELINES[5:])
def test_a_huge_right_end_is_as_good_as_an_open_one(baseline):
    chosen = {"baseline": baseline, "effect": "ph", "knots": [3] if baseline == "piecewise" else None}
    expected = IntervalRegression.from_formula(FORMULA, DATA, **chosen).fit().llf
    assert_allclose(IntervalRegression.from_formula(FORMULA, DATA.replace(np.inf, 1e15), **chosen).fit().llf, expected)


def test_dropped_rows_are_counted():
    data = changed(left=np.nan, right=np.nan).assign(w=(DATA.id > 2) * 1, x=DATA.x.where(DATA.id != 20))
    fit = IntervalRegression.from_formula(FORMULA, data, weights="w").fit()
    assert fit.summary().facts["Rows dropped"] == "2 weight 0, 1 missing outcome, 1 missing x"
    assert_allclose(fit.llf, IntervalRegression.from_formula(FORMULA, DATA.drop([0, 1, 7, 19])).fit().llf)
    with pytest.raises(DataError, match="'outcome' is missing in 1 row"):
        IntervalRegression.from_formula(FORMULA, data, missing="raise")


@pytest.mark.parametrize(
    ("data", "formula", "chosen", "text"),
    [
        (changed(left=5, right=4), FORMULA, {}, r"'left' is above 'right' in 1 row \(index 7\)"),
        (changed(left=-1), FORMULA, {"groups": "id"}, r"'left' is negative in 1 row \(id 8\)"),
        (changed(left=0, right=0), FORMULA, {}, r"exactly at time 0.*\(index 7\)"),
        (changed(left=1, right=2, entry=3), "Interval(left, right, entry=entry) ~ x", {}, "entry time.*index 7"),
        (changed(id=1), FORMULA, {"groups": "id"}, "several rows.*id 1"),
        (DATA, "Surv(time, site, censored='west') ~ x", {}, "competing causes"),
        (DATA, "Surv(time, status + 1) ~ x", {}, "not boolean or 0/1"),
        (DATA, "Surv(time, status * 0) ~ x", {}, "no events.*no finite estimate"),
        (DATA, "Interval(left * 0, time) ~ x", {}, "no finite estimate"),
        (DATA, FORMULA + " + I(2 * x)", {}, r"'I\(2 \* x\)' is a combination of 'x'"),
        (DATA, FORMULA + " + I(1 - arm)", {"effect": "po"}, "collinear"),
        (DATA, FORMULA, {"strata": "arm"}, "within each stratum.*'arm'"),
        (DATA, "Interval(left, right) ~ 0 + C(arm)", {"strata": "arm"}, "within each stratum"),
        (DATA.assign(x=DATA.x + 2000), FORMULA, {"effect": "po"}, r"center\(x\)"),
        (cohort(400, 0), FORMULA, {"strata": "id"}, "600 parameters"),
        (DATA.assign(w=0), FORMULA, {"weights": "w"}, "No rows are left"),
    ],
)
def test_faulty_data(data, formula, chosen, text):
    with pytest.raises(DataError, match=text):
        IntervalRegression.from_formula(formula, data, **chosen).fit()


@pytest.mark.parametrize(
    ("formula", "chosen", "text"),
    [
        (FORMULA, {"baseline": "cox"}, "baseline must be one of"),
        (FORMULA, {"effect": "PH"}, "effect must be one of"),
        (FORMULA, {"knots": 2}, "knots apply to"),
        (FORMULA, {"baseline": "piecewise", "effect": "aft"}, "'piecewise' with effect='aft' is not identified"),
        (FORMULA, {"baseline": "piecewise", "knots": [3, 2]}, "increasing"),
        (FORMULA, {"baseline": "spline", "knots": [99]}, "knots are interior"),
        ("Interval(left, right) ~ 0 + x", {}, "needs the formula's intercept"),
    ],
)
def test_bad_options(formula, chosen, text):
    with pytest.raises(ValueError, match=text):
        IntervalRegression.from_formula(formula, DATA, **chosen)


def test_changing_covariates_need_proportional_hazards():
    spells = {"id": [1, 1], "start": [0, 1], "stop": [1, 2], "died": [0, 1]}
    with pytest.raises(ValueError, match="need effect='ph'"):
        IntervalRegression.from_formula("Surv(start, stop, died) ~ 1", spells, groups="id", effect="aft")


@pytest.mark.parametrize("baseline", ["exponential", "gompertz", "piecewise", "spline"])
def test_an_event_at_time_zero_is_fitted_where_the_density_is_finite(baseline):
    at_zero, just_after = (
        IntervalRegression.from_formula(FORMULA, changed(left=t, right=t), baseline=baseline).fit() for t in (0, 1e-12)
    )
    assert_allclose(at_zero.llf, just_after.llf)
    assert_allclose(at_zero.gof().tests, just_after.gof().tests, rtol=1e-6)


@pytest.mark.parametrize("chosen", [{}, {"effect": "po"}, {"baseline": "lognormal", "effect": "aft"}])
@pytest.mark.parametrize("side", ["status == 0", "left == 0"])
def test_a_covariate_that_separates_has_no_finite_estimate(side, chosen):
    data = DATA.assign(flag=(DATA.eval(side) & (DATA.id % 2 == 0)).astype(int))
    with pytest.warns(EstimationWarning, match="'flag': there is no finite estimate"):
        fit = IntervalRegression.from_formula(FORMULA + " + flag", data, **chosen).fit()
    without = IntervalRegression.from_formula(FORMULA, data.query("flag == 0"), **chosen).fit()
    assert_allclose(fit.bse.drop("flag"), without.bse, rtol=1e-3)


def test_a_piece_beyond_the_data_is_named():
    with pytest.warns(EstimationWarning, match="'baseline.piece3'"):
        IntervalExponential.from_formula(FORMULA, DATA, knots=[3, 50]).fit()


def test_a_new_stratum_is_refused():
    fit = IntervalRegression.from_formula(FORMULA, DATA, strata="site").fit()
    with pytest.raises(DataError, match="'site' has the new level 'east'"):
        fit.predict({"x": 0, "arm": 0, "site": "east"}, times=1)
