import pickle
from functools import cache

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, special, stats

from jmstats import DataError, IntervalExponential, IntervalRegression, NotAvailableError
from tests.cohorts.interval import FORMULA, cohort
from tests.interval.oracle import COMBINATIONS, Oracle, area, numerical_derivative, options

DATA = cohort(300, 3, exact=0.2)
ROW = {"x": 0.7, "arm": 1}
REQUESTS = [
    ("survival", {"times": [1.5, 6]}),
    ("cumulative_incidence", {"times": [4]}),
    ("cumulative_hazard", {"times": [4]}),
    ("hazard", {"times": [4]}),
    ("quantile", {"quantiles": [0.1, 0.8]}),
    ("restricted_mean", {"times": [7]}),
    ("mean", {}),
]


@cache
def fitted(baseline="weibull", effect="ph"):
    return IntervalRegression.from_formula(FORMULA, DATA, **options(baseline, effect)).fit()


def moved(fit, params):
    """Return the results as they would be with other estimates."""
    restore, (record,) = fit.__reduce__()
    record["fit"]["params"]["content"] = np.asarray(params, float).tobytes()
    return restore(record)


@pytest.mark.parametrize(("baseline", "effect"), COMBINATIONS)
def test_every_quantity_given_survival_to_a_landmark(baseline, effect):
    oracle = Oracle(baseline, effect, (0, np.where(DATA.status, DATA.right, DATA.left).max()))
    fit = moved(fitted(baseline, effect), list(oracle.params.values()))

    def predicted(which, **at):
        return fit.predict(ROW, which, landmark=1.5, **at).iloc[0].to_numpy()

    survival, density = oracle.both(4, ROW)
    given = survival / oracle.survival(1.5, ROW)
    assert_allclose(predicted("survival", times=[1.5, 4]), [1, given])
    assert_allclose(predicted("cumulative_incidence", times=4), 1 - given)
    assert_allclose(predicted("cumulative_hazard", times=4), -np.log(given))
    assert_allclose(predicted("hazard", times=4), density / survival)
    assert_allclose(predicted("quantile", quantiles=1 - given), 4)
    assert_allclose(
        predicted("restricted_mean", times=7), 1.5 + area(lambda t: predicted("survival", times=t), 1.5, 7), 1e-6
    )
    whole = area(lambda u: np.exp(u) * fit.predict(ROW, times=np.exp(u)).iloc[0].to_numpy(), -25, 35)
    assert_allclose(fit.predict(ROW, "mean").iloc[0], whole, rtol=2e-5)


@pytest.mark.parametrize(("baseline", "effect"), [("weibull", "ph"), ("loglogistic", "aft"), ("piecewise", "po")])
def test_standard_errors_are_the_delta_method(baseline, effect):
    fit = fitted(baseline, effect)

    def everything(results, column):
        found = [results.get_prediction(ROW, which, landmark=1, **at) for which, at in REQUESTS]
        found += [
            results.standardize("arm", times=[3], landmark=1, reference=0),
            results.get_prediction(None, "event_time"),
        ]
        return np.concatenate([getattr(prediction, column)[:8] for prediction in found])

    gradient = numerical_derivative(lambda params: everything(moved(fit, params), "predicted"), fit.params.to_numpy())
    expected = np.sqrt(np.diag(gradient.T @ fit.cov_params().to_numpy() @ gradient))
    assert_allclose(everything(fit, "se"), expected, rtol=1e-5, atol=1e-9)


@pytest.mark.parametrize("shape", [0.3, 1.0, 8.0])
def test_weibull_mean_and_the_limits_at_time_zero(shape):
    fit = moved(fitted("weibull", "aft"), [2, 0, 0, np.log(shape)])
    assert_allclose(fit.predict(ROW, "mean").iloc[0], np.exp(2) * special.gamma(1 + 1 / shape), rtol=1e-7)
    assert_allclose(fit.predict(ROW, "hazard", times=0).iloc[0], {0.3: np.inf, 1: np.exp(-2), 8: 0}[shape])
    assert_allclose(fit.get_prediction(ROW, times=0).summary_frame().iloc[0], [1, 0, 1, 1])


def test_heavy_tails_and_a_share_that_never_has_the_event():
    def mean(shape):
        return moved(fitted("loglogistic", "aft"), [0, 0, 0, np.log(shape)]).predict(ROW, "mean").iloc[0, 0]

    assert_allclose(mean(1.05), np.pi / 1.05 / np.sin(np.pi / 1.05), rtol=1e-7)
    assert mean(0.95) == np.inf
    cured = moved(fitted("gompertz", "ph"), [np.log(0.2), 0, 0, -0.4])
    quantiles = cured.get_prediction(ROW, "quantile", quantiles=[0.2, 0.5]).summary_frame()
    assert_allclose(quantiles["estimate"], [np.log1p(2 * np.log(0.8)) / -0.4, np.inf])
    assert quantiles["se"].isna().tolist() == [False, True]
    assert cured.predict(ROW, "mean").iloc[0, 0] == np.inf


def test_event_times_and_residuals_are_means_over_the_interval():
    fit = fitted()
    times, shape = fit.predict(which="event_time")["event_time"], np.exp(fit.params.iloc[3])
    residuals = pd.DataFrame({kind: fit.residuals(kind) for kind in ("cox_snell", "normal", "deviance")})
    for i, row in DATA.groupby([DATA.status, DATA.left == 0, DATA.left == DATA.right]).head(1).iterrows():
        rate = np.exp(fit.params.iloc[:3] @ [1, row.x, row.arm])
        low, high = rate * row.left**shape, rate * row.right**shape

        def mean(function, low=low, high=high):
            if low == high:
                return function(low)
            return integrate.quad(lambda h: function(h) * np.exp(-h), low, min(high, 60))[0] / (
                np.exp(-low) - np.exp(-high)
            )

        assert_allclose(times[i], mean(lambda h, rate=rate: (h / rate) ** (1 / shape)), rtol=1e-6)
        assert_allclose(residuals.cox_snell[i], mean(lambda h: h), rtol=1e-6)
        assert_allclose(residuals.normal[i], mean(lambda h: stats.norm.isf(np.exp(-h))), rtol=1e-6)
        ratio = np.exp(np.r_[0, np.linspace(-20, 20, 40_001)])
        chance = ratio * np.exp(-ratio * low) if low == high else np.exp(-ratio * low) - np.exp(-ratio * high)
        assert_allclose(residuals.deviance[i] ** 2, 2 * np.log(chance.max() / chance[0]), atol=1e-5)
    assert_allclose(fit.residuals().sum(), 0, atol=1e-6)


def test_standardised_curves_are_means_of_predictions():
    data = DATA.assign(w=1 + DATA.id % 2)
    fit = IntervalRegression.from_formula(FORMULA, data, strata="site", weights="w").fit()

    def mean(**values):
        return np.average(fit.predict(data.assign(**values), times=[1, 4]), axis=0, weights=data.w)

    assert_allclose(fit.standardize(times=[1, 4]).predicted, mean())
    assert_allclose(fit.standardize("site", times=[1, 4]).predicted["west"], mean(site="west"))
    assert_allclose(fit.standardize("x", [2], times=[1, 4], reference=0).predicted, mean(x=2) - mean(x=0))
    assert_allclose(fit.standardize("arm", times=4, landmark=1).predicted[1, 4], mean(arm=1)[1] / mean(arm=1)[0])
    assert fit.standardize("arm", which="mean").predicted.index.tolist() == [0, 1]


def test_rows_come_back_in_the_callers_order():
    data = DATA.sample(frac=1, random_state=0).set_axis(["a", "b", "c"] * 100)
    data.iloc[4, data.columns.get_loc("x")] = np.nan
    fit = IntervalRegression.from_formula(FORMULA, data, strata="site").fit()
    kept = data.dropna()
    pd.testing.assert_frame_equal(fit.predict(times=[2]), fit.predict(kept, times=[2]))
    assert fit.predict(times=[2]).index.equals(kept.index)
    assert fit.residuals().index.equals(data.index)
    assert fit.residuals().isna().to_numpy().nonzero()[0].tolist() == [4]
    by_id = IntervalRegression.from_formula(FORMULA, data, strata="site", groups="id").fit()
    assert_allclose(by_id.residuals()[kept.id], fit.residuals().dropna(), atol=1e-7)
    assert by_id.predict(kept, times=[2]).index.tolist() == kept.id.tolist()


def test_saved_results_predict_without_their_data():
    formula = "Interval(left, right) ~ ns(x, 2) + C(arm)"
    fit = IntervalRegression.from_formula(formula, DATA, baseline="spline", knots=1, strata="site").fit()
    before, text = fit.get_prediction(DATA.head(), "quantile").summary_frame(), str(fit.summary())
    assert_allclose(pickle.loads(pickle.dumps(fit)).gof().tests, fit.gof().tests)
    fit.remove_data()
    loaded = pickle.loads(pickle.dumps(fit))
    assert_allclose(loaded.get_prediction(DATA.head(), "quantile").summary_frame(), before)
    assert str(loaded.summary()) == text
    for needs_data in (loaded.gof, loaded.residuals, loaded.simulate, lambda: loaded.predict(times=[1])):
        with pytest.raises(NotAvailableError, match="remove_data"):
            needs_data()


def test_piecewise_rates_in_the_summary_include_their_right_end():
    fit = IntervalExponential.from_formula("Interval(left, right) ~ 1", DATA, knots=[2, 4]).fit()
    rates = list(fit.summary().frames.values())[-1]
    assert list(rates.index) == ["rate, up to 2", "rate, 2 to 4", "rate, over 4"]
    assert_allclose(rates, fit.get_prediction(DATA.head(1), "hazard", times=[2, 4, 9]).summary_frame(), rtol=1e-6)


@pytest.mark.parametrize(
    ("arguments", "error", "text"),
    [
        ({"new": {"x": 1}, "times": 1}, DataError, "no column 'arm'"),
        ({"new": {"x": np.nan, "arm": 1}, "times": 1}, DataError, "'x' is missing"),
        ({}, ValueError, "needs times"),
        ({"which": "mean", "times": 1}, ValueError, "takes no times"),
        ({"times": [1], "landmark": 2}, ValueError, "from 2 on"),
        ({"which": "quantile", "quantiles": 50}, ValueError, "between 0 and 1"),
        ({"which": "density", "times": 1}, ValueError, "which must be one of"),
        ({"new": ROW, "which": "event_time"}, ValueError, "subjects of the fit"),
    ],
)
def test_bad_requests(arguments, error, text):
    with pytest.raises(error, match=text):
        fitted().predict(**arguments)
