import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import jmstats
from jmstats import IntervalExponential, IntervalRegression
from jmstats.numerics.parallel import single_threaded
from tests.cohorts.interval import FORMULA, TRUTH, cohort
from tests.interval.oracle import COMBINATIONS, Oracle, numerical_derivative, options

ENTRY = "Interval(left, right, entry=entry) ~ x + arm"
MIXED = cohort(250, 1, exact=0.3, late=0.4)
every_model = pytest.mark.parametrize(("baseline", "effect"), COMBINATIONS)


@every_model
def test_each_subject_matches_scipy(baseline, effect):
    data = MIXED.head(30)
    model = IntervalRegression.from_formula(ENTRY, data, **options(baseline, effect))
    oracle = Oracle(baseline, effect, (0, np.where(data.status, data.right, data.left).max()))
    expected = [oracle.loglike(row) for row in data.to_dict("records")]
    assert_allclose(model.loglikeobs(oracle.params), expected, rtol=1e-9)
    assert_allclose(model.loglike(oracle.params), sum(expected), rtol=1e-9)


@every_model
def test_derivatives_with_strata_offset_and_weights(baseline, effect):
    data = MIXED.head(60).assign(w=lambda d: 1 + d.id % 3, shift=lambda d: d.id / 200)
    model = IntervalRegression.from_formula(
        "Interval(left, right, entry=entry) ~ x",
        data,
        strata="arm",
        offset="shift",
        weights="w",
        **options(baseline, effect),
    )
    at = model.start_params.to_numpy() + np.random.default_rng(0).uniform(-0.2, 0.2, model.nparams)
    assert_allclose(model.score(at), numerical_derivative(model.loglike, at), rtol=1e-6, atol=1e-6)
    assert_allclose(model.hessian(at), numerical_derivative(model.score, at), rtol=1e-6, atol=1e-5)
    assert_allclose(model.score_obs(at).sum(axis=0), model.score(at), atol=1e-9)


@every_model
def test_time_unit_row_order_and_weights_change_nothing(baseline, effect):
    data, second = MIXED.assign(w=MIXED.id % 3), 31_557_600
    knots = 1 if baseline in ("piecewise", "spline") else None
    repeated = data.loc[data.index.repeat(data.w)].sample(frac=1, random_state=0)
    repeated[["entry", "left", "right"]] *= second
    repeated["x"] *= 1000
    first = IntervalRegression.from_formula(
        ENTRY, data, baseline=baseline, effect=effect, knots=knots, weights="w"
    ).fit()
    other = IntervalRegression.from_formula(ENTRY, repeated, baseline=baseline, effect=effect, knots=knots).fit()
    assert_allclose(other.llf + (repeated.left == repeated.right).sum() * np.log(second), first.llf, rtol=1e-9)
    assert_allclose(other.params[["x", "arm"]] * [1000, 1], first.params[["x", "arm"]], rtol=1e-5)
    assert_allclose(other.bse[["x", "arm"]] * [1000, 1], first.bse[["x", "arm"]], rtol=1e-4)
    assert_allclose(other.gof().tests, first.gof().tests, rtol=1e-4)
    here = first.get_prediction({"x": 1, "arm": 0}, times=[3]).summary_frame()
    assert_allclose(other.get_prediction({"x": 1000, "arm": 0}, times=[3 * second]).summary_frame(), here, rtol=1e-4)


@pytest.mark.parametrize(("baseline", "effect"), [("weibull", "ph"), ("gompertz", "ph"), ("lognormal", "po")])
def test_strata_are_separate_baselines(baseline, effect):
    formula, chosen = "Interval(left, right, entry=entry) ~ 1", {"baseline": baseline, "effect": effect}
    both = IntervalRegression.from_formula(formula, MIXED, strata="arm", **chosen).fit()
    zero, one = (IntervalRegression.from_formula(formula, part, **chosen).fit() for _, part in MIXED.groupby("arm"))
    shape = zero.params.index[1].removeprefix("baseline")
    assert list(both.params.index) == [
        "Intercept",
        f"baseline[0]{shape}",
        "baseline[1].Intercept",
        f"baseline[1]{shape}",
    ]
    assert_allclose(both.llf, zero.llf + one.llf)
    assert_allclose(
        both.params, [*zero.params, one.params.iloc[0] - zero.params.iloc[0], one.params.iloc[1]], atol=1e-6
    )


def test_a_calendar_year_moves_only_the_intercept():
    for chosen in (
        {},
        {"effect": "aft"},
        {"baseline": "loglogistic", "effect": "po"},
        {"baseline": "spline"},
        {"baseline": "gompertz", "effect": "aft"},
    ):
        plain = IntervalRegression.from_formula(FORMULA, MIXED, **chosen).fit()
        year = IntervalRegression.from_formula(FORMULA, MIXED.assign(x=MIXED.x + 2000), **chosen).fit()
        assert_allclose(year.summary_frame()[1:], plain.summary_frame()[1:], rtol=1e-4, atol=1e-8)


@pytest.mark.parametrize("effect", ["ph", "aft", "po"])
def test_an_offset_is_a_coefficient_held_fixed(effect):
    free = IntervalRegression.from_formula(FORMULA, MIXED, effect=effect).fit()
    data = MIXED.assign(known=MIXED.x * free.params["x"])
    held = IntervalRegression.from_formula("Interval(left, right) ~ arm", data, effect=effect, offset="known").fit()
    assert_allclose(held.params, free.params.drop("x"), atol=1e-6)
    assert_allclose(held.predict(data, times=[2]), free.predict(data, times=[2]), atol=1e-6)


def test_a_factor_can_stand_in_for_the_intercept():
    usual = IntervalRegression.from_formula("Interval(left, right) ~ site", MIXED).fit()
    levels = IntervalRegression.from_formula("Interval(left, right) ~ 0 + site", MIXED).fit()
    assert_allclose(levels.params["site[west]"], usual.params["Intercept"] + usual.params["site[T.west]"], atol=1e-6)


def test_changing_covariates_give_the_rates_of_each_state():
    spells = pd.DataFrame(
        {
            "id": ["b", "a", "a", "b", "c", "c", "d"],
            "start": [1, 0, 2, 0, 0, 3, 0.0],
            "stop": [4, 2, 5, 1, 2, 6, 7.0],
            "died": [1, 0, 1, 0, 0, 0, 1],
            "treated": [1, 0, 1, 0, 0, 1, 0],
        }
    )
    fit = IntervalExponential.from_formula("Surv(start, stop, died) ~ treated", spells, groups="id").fit()
    assert_allclose(np.exp(fit.params.cumsum()), [1 / 12, 2 / 9])
    assert fit.nobs == 4
    assert_allclose(fit.residuals()["a"], 1 - 2 / 12 - 3 * 2 / 9)
    assert_allclose(fit.model.score_obs(fit.params)[:, 0], fit.residuals(), atol=1e-12)
    assert_allclose(fit.predict(times=[4], landmark=2.5)[4], np.exp(-1.5 * np.array([2 / 9, 2 / 9, 1 / 12, 1 / 12])))


def test_cutting_follow_up_into_rows_changes_nothing():
    late = MIXED[MIXED.left > MIXED.entry + 0.4]
    cut = late.entry + 0.3
    spells = pd.concat([MIXED.drop(late.index), late.assign(left=cut, right=np.inf), late.assign(entry=cut)])
    whole = IntervalRegression.from_formula(ENTRY, MIXED).fit(cov_type="HC0")
    parts = IntervalRegression.from_formula(ENTRY, spells, groups="id").fit(cov_type="HC0")
    assert_allclose(parts.summary_frame(), whole.summary_frame(), rtol=1e-5)
    assert_allclose(parts.gof().tables["Events by time"], whole.gof().tables["Events by time"], rtol=1e-5)
    assert len(jmstats.compare({"whole": whole, "parts": parts})) == 2


def test_rounded_times_and_entry_inside_an_interval():
    rounded = MIXED.assign(time=np.where(MIXED.status, MIXED.time.round(), MIXED.time)).query("time + 0.5 > entry")
    spelled = rounded.assign(
        left=np.where(rounded.status, np.maximum(rounded.time - 0.5, rounded.entry), rounded.time),
        right=np.where(rounded.status, rounded.time + 0.5, np.inf),
    )
    model = IntervalRegression.from_formula("Surv(entry, time, status, resolution=1) ~ x + arm", rounded)
    assert_allclose(model.loglikeobs(TRUTH), IntervalRegression.from_formula(ENTRY, spelled).loglikeobs(TRUTH))


def test_extreme_intervals_keep_their_accuracy():
    data = {"left": [0, 1, 900, 1], "right": [1e-200, 1 + 1e-7, 901, 1e300]}
    model = IntervalExponential.from_formula("Interval(left, right) ~ 1", data)
    assert_allclose(
        model.loglikeobs([0]), [np.log(1e-200), np.log(1e-7) - 1 - 5e-8, np.log1p(-np.exp(-1)) - 900, -1], 1e-9
    )


def test_a_large_sample_recovers_the_truth_whatever_the_threads():
    data = cohort(130_000, 2, exact=0.1, late=0.2)
    model = IntervalRegression.from_formula(ENTRY, data)
    fit = model.fit()
    assert (np.abs(fit.params - pd.Series(TRUTH)) < 3.5 * fit.bse).all()
    with single_threaded():
        assert model.fit().llf == fit.llf
    for table in fit.gof().tables.values():
        assert_allclose(table["observed"], table["expected"], rtol=0.03)
