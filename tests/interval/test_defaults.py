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
