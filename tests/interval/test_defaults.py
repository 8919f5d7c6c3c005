"""What the defaults must not get wrong: the effect, who is at risk, and the range of each prediction."""

import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import jmstats
from tests.cohorts.interval import FORMULA, cohort

DATA = cohort(200, 3)


def build(data=DATA, formula=FORMULA, **options):
    return jmstats.IntervalRegression.from_formula(formula, data, **options)


@pytest.mark.parametrize("baseline", ["lognormal", "loglogistic", "gamma", "gengamma"])
def test_an_effect_that_would_depend_on_the_origin_must_be_stated(baseline):
    with pytest.raises(ValueError, match=r"effect=.aft."):
        build(baseline=baseline)
    fits = [build(DATA.assign(x=DATA.x + shift), baseline=baseline, effect="aft").fit() for shift in (0, 5)]
    assert fits[0].llf == pytest.approx(fits[1].llf)


def test_a_restricted_mean_stays_between_the_landmark_and_its_horizon():
    fit = build(DATA[:25]).fit()
    for landmark in (0, 1):
        found = fit.get_prediction({"x": [-4, 0, 4], "arm": 1}, "restricted_mean", times=[1.5], landmark=landmark)
        found = found.summary_frame()
        assert (landmark <= found.ci_lower).all() and (found.ci_upper <= 1.5).all()
        assert (found.ci_lower < found.estimate).all() and (found.estimate < found.ci_upper).all()


def test_a_landmark_keeps_only_the_subjects_at_risk():
    fit = build(formula="Surv(time, status) ~ x + arm").fit()
    found, at_risk = fit.predict(times=[5], landmark=3), DATA[DATA.time > 3]
    assert list(found.index) == list(at_risk.index)
    assert_allclose(found, fit.predict(at_risk[["x", "arm"]], times=[5], landmark=3))


def test_a_name_that_the_model_lacks_is_refused():
    with pytest.raises(ValueError, match="'Arm'"):
        build().fit().predict({"x": 0, "arm": 0, "Arm": 1}, times=[1])


@pytest.mark.parametrize(
    ("baseline", "effect"),
    [("weibull", "ph"), ("gompertz", "ph"), ("spline", "po"), ("lognormal", "aft"), ("gengamma", "aft")],
)
@pytest.mark.parametrize("landmark", [0, 2])
def test_extreme_profiles_and_far_times_give_their_limit_or_an_error(baseline, effect, landmark):
    fit, answers = build(baseline=baseline, effect=effect).fit(), 0
    for x, time, limit in [(-1e4, 3, 1), (-100, 3, 1), (100, 3e9, 0), (1e4, 3e9, 0), (0, 1e12, 0), (0, 1e300, 0)]:
        try:
            found = fit.predict({"x": x, "arm": 0}, times=[time], landmark=landmark).iloc[0, 0]
        except ValueError as error:
            assert "extreme" in str(error) or "far" in str(error)
            continue
        answers += 1
        assert found == pytest.approx(limit, abs=1e-6)
    assert answers >= 3


def test_standardising_needs_a_value_for_a_covariate_that_changes():
    early = DATA.assign(
        start=0.0, stop=np.minimum(DATA.time, 2), dose=DATA.id % 2, status=DATA.status * (DATA.time <= 2)
    )
    late = DATA.assign(start=2.0, stop=DATA.time, dose=DATA.id % 3)[DATA.time > 2]
    fit = build(pd.concat([early, late]), "Surv(start, stop, status) ~ x + arm + dose", groups="id").fit()
    with pytest.raises(ValueError, match="dose"):
        fit.standardize("arm", times=[4])
    found = fit.standardize("arm", times=[4], covariates={"dose": 1}).summary_frame().estimate
    expected = [fit.predict(DATA[["x"]].assign(arm=arm, dose=1), times=[4]).mean().item() for arm in (0, 1)]
    assert_allclose(found, expected)


def test_the_summary_carries_what_could_bias_the_fit():
    rounded = DATA.assign(time=np.ceil(DATA.time))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        notes = [" ".join(build(data, "Surv(time, status) ~ x").fit().summary().notes) for data in (rounded, DATA)]
    assert "Audit:" in notes[0] and "resolution" in notes[0] and "Audit:" not in notes[1]


def test_new_rows_with_outcomes_are_predicted_only_while_at_risk():
    fit = build(formula="Surv(time, status) ~ x + arm").fit()
    assert fit.predict(DATA, times=[5], landmark=3).equals(fit.predict(times=[5], landmark=3))
    assert len(fit.predict(DATA.assign(time=np.nan, status=np.nan), times=[5], landmark=3)) == len(DATA)


def test_nothing_is_extrapolated_through_a_piece_that_was_hardly_observed():
    data = DATA.assign(time=np.minimum(DATA.time, 3.02), status=DATA.status * (DATA.time < 3))
    with pytest.warns(jmstats.EstimationWarning, match="do not determine"):
        fit = jmstats.IntervalExponential.from_formula("Surv(time, status) ~ 1", data, knots=[3]).fit()
    rate = data.status.sum() / np.minimum(data.time, 3).sum()
    for found in (fit.predict(times=[2, 3.01, 30]).iloc[0], fit.standardize(times=[2, 3.01, 30]).predicted):
        assert_allclose(found, [np.exp(-2 * rate), np.exp(-3 * rate), np.nan], 1e-5)


def test_nesting_is_judged_on_the_values_when_rows_cannot_be_paired():
    other = DATA.sort_values("x", ignore_index=True)
    larger = build(formula="Interval(left, right) ~ ns(x, 3) + arm").fit()
    assert larger.compare_lr_test(build(other).fit())[2] == 2
    with pytest.raises(ValueError, match="its terms"):
        larger.compare_lr_test(build(other.assign(x=np.exp(other.x))).fit())
    with pytest.raises(ValueError, match="its effect"):
        larger.compare_lr_test(build(formula="Interval(left, right) ~ 1", offset="arm", effect="po").fit())


def test_a_value_that_the_formula_does_not_choose_may_be_missing():
    data = DATA.assign(dose=DATA.x.where(DATA.arm == 1))
    fit = build(data, "Interval(left, right) ~ np.where(arm == 1, dose, 0)").fit()
    assert fit.llf == pytest.approx(build(formula="Interval(left, right) ~ x:arm").fit().llf)
    assert build(data, "Interval(left, right) ~ np.where(dose > 0, dose, 0)").nobs == DATA.arm.sum()


def test_a_series_that_only_counts_the_rows_of_a_sorted_frame_is_refused():
    data = DATA.assign(clinic=DATA.id % 7).sort_values("x")
    with pytest.raises(jmstats.DataError, match="two ways"):
        build(data).fit(cov_type="cluster", cov_kwds={"groups": pd.Series(list(data.clinic))})
    given = ("clinic", data.clinic.sort_index(), data.clinic + 1)
    first, *rest = (build(data).fit(cov_type="cluster", cov_kwds={"groups": groups}).bse for groups in given)
    assert_allclose(rest, [first, first])


def test_a_bootstrap_of_two_clusters_is_about_as_wide_as_students_interval():
    fit = build(DATA.assign(clinic=DATA.id % 2)).fit(cov_type="cluster", cov_kwds={"groups": "clinic"})
    assert_allclose(np.ptp(fit.bootstrap(200, rng=0).conf_int().loc["x"]), np.ptp(fit.conf_int().loc["x"]), 0.25)
