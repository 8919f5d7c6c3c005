"""Formulas: what their names mean, their designs, and their outcomes."""

import numpy as np
import pandas as pd
import patsy
import pytest

import jmstats
from jmstats.intake.design import Design
from jmstats.intake.expressions import Scope
from jmstats.intake.table import Table

PBC = jmstats.datasets.load_pbc()
PEOPLE = PBC.drop_duplicates("id")


def design(terms, data=PBC, new=None):
    scope = Scope.capture([terms], {"data": data}, {})[0]
    learned = Design.learn(terms, scope, Table.read(data, scope.columns.values()))
    matrix = learned.matrix(Table.read(data if new is None else new, scope.columns.values()))
    return pd.DataFrame(matrix, columns=learned.names)


def fit(formula, data=PEOPLE, **options):
    return jmstats.IntervalExponential.from_formula(formula, data, **options).fit()


@pytest.mark.parametrize(
    "terms",
    [
        "years * sex + C(stage, Treatment(2)):age",
        "0 + C(stage, Sum) + bs(years, df=5):sex + standardize(age, ddof=1)",
        "C(stage, Poly) * I(age > 50) + center(np.log(bili)) + bs(age, knots=[40, 60], degree=2)",
        "0 + cr(age, df=5)",
        "0 + cc(age, df=4)",
        "0 + C(stage, levels=[4, 3, 2, 1])",
    ],
)
def test_designs_are_patsys(terms):
    pd.testing.assert_frame_equal(design(terms), patsy.dmatrix(terms, PBC, return_type="dataframe"), atol=1e-10)


def test_ns_is_rs():
    # predict(splines::ns(1:10, df = 3), c(2.5, 12))
    expected = [[-0.09686347, 0.35309042, -0.23539361], [-0.85714286, 0.57142857, 1.28571429]]
    found = design("0 + ns(x, 3)", pd.DataFrame({"x": np.arange(1.0, 11)}), pd.DataFrame({"x": [2.5, 12]}))
    np.testing.assert_allclose(found, expected, atol=1e-7)


def test_cr_beside_an_intercept_spans_the_same_curves():
    with_intercept, alone = design("cr(age, df=4)"), design("0 + cr(age, df=4)")
    assert with_intercept.shape[1] == np.linalg.matrix_rank(np.hstack([with_intercept, alone])) == 4


def test_knots_do_not_pile_up_at_a_common_value():
    assert np.linalg.matrix_rank(design("ns(years, 8)")) == 9


def test_powers_of_integers_do_not_overflow():
    data = pd.DataFrame({"s": [10**9, 2 * 10**9]})
    np.testing.assert_allclose(design("0 + I(s ** 3)", data).iloc[:, 0], [1e27, 8e27])


def test_names_are_columns_then_the_callers_then_the_packages():
    age, cut, center, dose = "not this", 50, 3, PEOPLE["bili"].to_numpy()  # noqa: F841

    def older(x):
        return x > cut

    data = PEOPLE.assign(scale=PEOPLE["albumin"])
    formula = "Surv(followup, died) ~ older(age) + I(age > cut + 9) + scale(scale) + center(dose)"
    found = jmstats.IntervalExponential.from_formula(formula, data).fit()
    assert found.llf == pytest.approx(fit("Surv(followup, died) ~ I(age > 50) + I(age > 59) + albumin + bili").llf)
    assert (
        fit("Surv(followup, died) ~ I(age > k)", eval_env={"k": 50}).llf
        == fit("Surv(followup, died) ~ I(age > 50)").llf
    )


@pytest.mark.parametrize(
    "outcome",
    [
        "Surv(followup, cause == 'dead')",
        "Surv(followup, cause, censored=['alive', 'transplant'])",
        "Surv(status=died, time=followup)",
        "Surv(0, followup, ~(died == 0))",
        "Interval(followup, np.where(died, followup, np.inf))",
    ],
)
def test_ways_to_write_one_outcome(outcome):
    assert fit(f"{outcome} ~ age").llf == pytest.approx(fit("Surv(followup, died) ~ age").llf)


def test_bands_are_labels_and_not_numbers():
    data = PEOPLE.assign(band=np.where(PEOPLE["age"] < 50, "<50", ">=50"))
    assert fit("Surv(followup, died) ~ band", data).llf == pytest.approx(fit("Surv(followup, died) ~ I(age < 50)").llf)


@pytest.mark.parametrize("term", ["I(sex == 'f')", "C(sex == 'f')"])
def test_a_comparison_with_text_refuses_a_new_spelling(term):
    with pytest.raises(jmstats.DataError, match="'sex' has the new level 'F'"):
        fit(f"Surv(followup, died) ~ {term}").predict({"sex": "F"}, times=5)


def test_a_very_narrow_interval_is_still_an_interval():
    data = pd.DataFrame({"left": [2.0], "right": [2 + 2**-36]})
    model = jmstats.IntervalExponential.from_formula("Interval(left, right) ~ 1", data)
    assert model.loglike([0.0]) == pytest.approx(-2 - 36 * np.log(2), abs=1e-3)


def test_a_missing_status_is_missing_and_not_censored():
    data = PEOPLE.assign(status=(PEOPLE["died"] + 1).mask(PEOPLE["id"] <= 20))
    assert fit("Surv(followup, status == 2) ~ age", data).llf == pytest.approx(
        fit("Surv(followup, died) ~ age", data[20:]).llf
    )


@pytest.mark.parametrize(
    ("terms", "remedy"),
    [
        ("I(age ^ 2)", "Write \\*\\*"),
        ("strata(sex)", "ordinary term"),
        ("offset(age)", "offset="),
        ("log(age)", "np.log"),
    ],
)
def test_habits_from_r_get_their_remedy(terms, remedy):
    with pytest.raises(ValueError, match=remedy):
        fit(f"Surv(followup, died) ~ {terms}")


@pytest.mark.parametrize(
    ("outcome", "error", "message"),
    [
        ("Surv(followup, died + 1)", jmstats.DataError, r"holds 1, 2.*== 2.*censored=1"),
        ("Surv(followup, cause)", jmstats.DataError, r"not boolean.*censored='alive'"),
        ("Surv(followup, cause, censored='censored')", jmstats.DataError, "never 'censored'"),
        ("Surv(followup - 1, died)", jmstats.DataError, "negative"),
        ("Surv(followup)", ValueError, "Write Surv"),
        ("Surv(followup, died, resolutoin=1)", ValueError, "Write Surv"),
        ("Surv(followup, died, resolution=-1)", ValueError, "positive"),
        ("followup", ValueError, "must be Surv"),
    ],
)
def test_outcomes_that_are_refused(outcome, error, message):
    with pytest.raises(error, match=message):
        fit(f"{outcome} ~ age")
