"""The origin of the hazards: the same study on another clock gives the same fit."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import jmstats
from tests.cohorts.joint import cohort, late_entry, model

DATA = late_entry(cohort(150, 4))
EVENT = "Surv(entry, end, died) ~ x"


def shifted(shift, **options):
    data = DATA.assign(**{name: DATA[name] + shift for name in ("t", "entry", "end")})
    return data, model(data, f"y ~ I(t - {shift})", re_formula=f"~ I(t - {shift})", event_formula=EVENT, **options)


@pytest.mark.parametrize(
    "options",
    [
        {"baseline": "exponential", "association": ["value", "slope"]},
        {"baseline": "gompertz", "association": "area"},
        {"baseline": "piecewise", "lag": 1.0},
        {"baseline": "spline"},
    ],
    ids=lambda options: options["baseline"],
)
@pytest.mark.parametrize("shift", [65, 2010])
def test_a_shift_of_the_clock_changes_nothing(options, shift):
    (_, plain), (data, moved) = shifted(0, **options), shifted(shift, **options)
    fit, expected = moved.fit(), plain.fit()
    assert fit.llf == pytest.approx(expected.llf, abs=1e-3)
    assert_allclose(
        fit.summary_frame().filter(like="assoc", axis=0),
        expected.summary_frame().filter(like="assoc", axis=0),
        2e-3,
        1e-5,
    )
    assert f"Hazards begin at time {shift}" in str(fit.summary())
    assert_allclose(fit.gof().tests, expected.gof().tests, 0.02)
    for method in (
        lambda f, s: f.get_prediction(times=[s + 6], landmark=s + 3).summary_frame(),
        lambda f, s: f.standardize(times=[s + 5]).summary_frame(),
        lambda f, s: f.baseline_hazard([s + 5], cumulative=True),
        lambda f, s: f.residuals("martingale"),
        lambda f, s: f.shortcuts().filter(like="assoc", axis=0),
        lambda f, s: f.simulate(rng=0).drop_duplicates("id")["end"] - s,
    ):
        assert_allclose(method(fit, shift), method(expected, 0), 5e-3, 2e-3)
    for early in (lambda: fit.predict(data, times=[shift + 1], landmark=3), lambda: fit.standardize(times=[5])):
        with pytest.raises(ValueError, match=f"before {shift}"):
            early()


def test_the_origin_is_checked():
    with pytest.raises(jmstats.DataError, match="enters before origin=1"):
        model(DATA, event_formula=EVENT, origin=1)
    with pytest.raises(ValueError, match=r"not nested.*origin"):
        shifted(3, origin=2)[1].fit().compare_lr_test(shifted(3, baseline="exponential")[1].fit())


def test_a_weibull_that_would_need_a_negative_shape_is_refused():
    data = cohort(300, 0, hazard=lambda t, value, x: 2.5 - 0.8 * t)
    data = data.assign(t=data["t"] + 2010, end=data["end"] + 2010, entry=2010)
    with pytest.raises(jmstats.DataError, match="gompertz"):
        model(data, "y ~ I(t - 2010)", re_formula="~ 1", event_formula=EVENT).fit()


def test_causes_match_in_any_case():
    data = cohort(120, 1, competing=True)
    typed = data.assign(cause=data["cause"].mask(data["id"] % 2 == 0, " " + data["cause"].str.upper()))
    assert model(typed, event_formula="Surv(end, cause == 'dead') ~ x").fit().llf == pytest.approx(
        model(data, event_formula="Surv(end, died) ~ x").fit().llf
    )
    options = {"event_formula": "Surv(end, cause, censored='alive') ~ x"}
    fit = model(data.assign(cause=np.where(data["cause"] == "alive", typed["cause"], data["cause"])), **options).fit()
    assert fit.llf == pytest.approx(model(data, **options).fit().llf)
    assert fit.validate(2, 3, data=typed, cause="Dead").auc.equals(fit.validate(2, 3, cause="dead").auc)


def test_a_clock_that_starts_long_before_anybody_is_seen_needs_entry_times_or_an_origin():
    data = cohort(100, 0)
    later = data.assign(t=data.t + 2010, end=data.end + 2010)
    options = {"formula": "y ~ I(t - 2010)", "re_formula": "~ I(t - 2010)", "baseline": "gompertz"}
    with pytest.raises(jmstats.DataError, match=r"Surv\(entry.*origin="):
        model(later, **options)
    with pytest.raises(jmstats.DataError, match="ends before origin"):
        model(later, origin=2015, **options)
    fit, expected = model(later, origin=2010, **options).fit(), model(data, "y ~ t", baseline="gompertz").fit()
    assert fit.llf == pytest.approx(expected.llf, abs=1e-3)
    assert_allclose(fit.predict(times=[2015], landmark=2012), expected.predict(times=[5], landmark=2), 5e-3)
    assert model(fit.simulate(rng=0), origin=2010, **options).nobs == 100


def test_time_survived_before_the_first_visit_is_noticed_in_the_summary():
    data = cohort(300, 0)
    late = data[data.t > 2 + data.id % 3].assign(entry=lambda d: d.groupby("id").t.transform("min"))
    assert "Audit:" in (text := " ".join(model(late).fit().summary().notes)) and "Surv(entry" in text
    for right in (model(data), model(late, event_formula=EVENT)):
        assert not any("Surv(entry" in finding for finding in right.audit().findings)


def test_nothing_is_predicted_for_times_before_the_origin():
    fit = shifted(65, baseline="gompertz")[1].fit()
    patient = {"id": 0, "t": [60, 62], "y": [1, 1], "x": 0}
    for options in ({"times": [70]}, {"times": [5], "landmark": 66}):
        with pytest.raises(ValueError, match="before 65"):
            fit.predict(patient, **options)
    assert 0 < fit.predict(patient, times=[70], landmark=65).iloc[0, 0] < 1
    with pytest.raises(jmstats.DataError, match="no covariate 'sex'"):
        fit.predict(patient | {"sex": 1}, times=[70], landmark=65)
