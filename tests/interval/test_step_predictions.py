"""Predictions from a step baseline, against dense derivatives, and Turnbull's intervals and test."""

import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import integrate
from statsmodels.duration.survfunc import SurvfuncRight

from jmstats import DataError, NotAvailableError, turnbull
from tests.cohorts.interval import cohort
from tests.interval.oracle import numerical_derivative
from tests.interval.step_oracle import StepOracle, complex_gradient
from tests.interval.test_cox import cox, every_effect
from tests.interval.test_random_designs import in_spells

PLAIN = "Interval(left, right) ~ 1"
NEW = pd.DataFrame({"x": [0.5, -1.0, 0.2], "arm": [1, 0, 1], "stratum": [1, 0, 1], "offset": [0.0, 0.3, 0.0]})


class Dense:
    """A fit as a parametric model, whose parameters are the coefficients and the positive jumps."""

    def __init__(self, fit, data, effect):
        steps = fit.intervals
        level = -np.log(steps["survival"].clip(1e-300)) if effect == "ph" else 1 / steps["survival"].clip(1e-300) - 1
        events = data["w"] * (data["right"] < np.inf)
        centre = np.average(data[["x", "arm"]] @ fit.params + data["offset"], weights=events)
        jumps = level.groupby(level=0).diff().fillna(level).to_numpy() * np.exp(-centre)
        self.left, self.right, self.finite = (
            steps["left"].to_numpy(),
            steps["right"].to_numpy(),
            steps["survival"].to_numpy() > 0,
        )
        times = np.minimum((self.left + self.right) / 2, 1e3)
        self.oracle = StepOracle(data, data[["x", "arm"]].to_numpy(), effect, steps.index.to_numpy(), times)
        self.jumps, self.at = np.minimum(jumps, 1e14), np.r_[fit.params, jumps[self.finite]]

    def whole(self, point):
        jumps = self.jumps.astype(point.dtype)
        jumps[self.finite] = point[2:]
        return point[:2], jumps

    def covariance(self, robust):
        def by_row(point):
            return self.oracle.row_values(*self.whole(point))

        weights = self.oracle.data["w"].to_numpy()
        inverse = np.linalg.inv(-numerical_derivative(lambda p: complex_gradient(by_row, p) @ weights, self.at, 1e-7))
        scores = complex_gradient(by_row, self.at)
        return inverse @ (scores * weights) @ scores.T @ inverse if robust else inverse

    def survival(self, point, new, times):
        """Spread each step's probability evenly: (rows, times)."""
        coefficients, jumps = self.whole(point)
        curves = []
        for row in new.itertuples():
            own = self.oracle.strata == row.stratum
            risk = np.exp(coefficients @ [row.x, row.arm] + row.offset)
            mass = -np.diff(np.exp(-self.oracle.hazard(risk * np.r_[0, np.cumsum(jumps[own])])))
            width = np.maximum(self.right[own] - self.left[own], 1e-12)
            curves.append(1 - np.clip((np.asarray(times)[:, None] - self.left[own]) / width, 0, 1) @ mass)
        return np.array(curves)


@every_effect
@pytest.mark.parametrize("cov_type", ["nonrobust", "HC0"])
@pytest.mark.parametrize("which", ["survival", "cumulative_incidence", "cumulative_hazard", "restricted_mean"])
def test_predictions_and_averages_have_the_errors_of_the_dense_model(which, cov_type, effect):
    data = cohort(110, 1, gaps=(1.0, 1.0), exact=0.1 * (which == "restricted_mean")).assign(
        w=lambda d: 1 + d["id"] % 2, offset=lambda d: d["id"] % 3 / 4
    )
    data = data.assign(stratum=(data["site"] == "west").astype(int))
    fit = cox(data, effect=effect, strata="stratum", offset="offset", weights="w").fit(cov_type=cov_type)
    dense, landmark = Dense(fit, data, effect), 1.0
    options = {"times": [2, 4], "landmark": landmark, "discount": 0.1 * (which == "restricted_mean")}
    grid = np.linspace(landmark, 4, 3001)

    def quantity(survival):
        given = survival / survival[:, :1]
        if which == "restricted_mean":
            return (
                landmark + integrate.cumulative_trapezoid(given * np.exp(-0.1 * (grid - landmark)), grid)[:, [999, -1]]
            )
        at_times = given[:, [1000, -1]]
        return {"survival": at_times, "cumulative_incidence": 1 - at_times, "cumulative_hazard": -np.log(at_times)}[
            which
        ]

    def expected(point):
        mean = data["w"].to_numpy() @ dense.survival(point, data.assign(arm=1), grid)
        return quantity(np.vstack([dense.survival(point, NEW, grid), mean])).ravel()

    gradient = complex_gradient(expected, dense.at)
    covariance = gradient.T @ dense.covariance(cov_type == "HC0") @ gradient
    by_row, mean = fit.get_prediction(NEW, which, **options), fit.standardize("arm", [1], which=which, **options)
    assert_allclose(np.r_[by_row.predicted, mean.predicted], expected(dense.at), 1e-4)
    assert_allclose(fit.predict(NEW, which, **options).to_numpy().ravel(), by_row.predicted)
    assert_allclose(by_row.cov(), covariance[:6, :6], 3e-3, 1e-7)
    assert_allclose(mean.cov(), covariance[6:, 6:], 3e-3)


@every_effect
def test_many_rows_are_interpolated_without_loss(effect):
    data = cohort(600, 2, exact=0.5)
    fit = cox(data, effect=effect).fit()
    every, few = (
        fit.get_prediction(rows, "restricted_mean", times=[5]).summary_frame() for rows in (data, data.head())
    )
    assert_allclose(every.head(), few, 1e-7)
    assert fit.standardize(which="restricted_mean", times=[5]).predicted.item() == pytest.approx(
        every["estimate"].mean()
    )


@every_effect
@pytest.mark.parametrize("landmark", [None, 2.0])
def test_a_quantile_is_where_the_curve_crosses(effect, landmark):
    data = cohort(200, 3, gaps=(1.0, 1.0)).assign(w=1, offset=0.0, stratum=lambda d: d["id"] % 2)
    fit = cox(data, effect=effect, strata="stratum", offset="offset").fit()
    dense, options = Dense(fit, data, effect), {"quantiles": [0.3], "landmark": landmark}
    found = fit.get_prediction(NEW, "quantile", **options).summary_frame()
    at_start, *at_quantiles = dense.survival(dense.at, NEW, [landmark or 0, *found["estimate"]]).T
    assert_allclose(np.diag(at_quantiles) / at_start, 0.7)
    bounds = fit.bounds(NEW, "quantile", **options)
    assert_allclose(bounds, np.c_[np.floor(found["estimate"]), np.ceil(found["estimate"])])
    assert (found["ci_lower"] <= bounds["lower"]).all() and (bounds["upper"] <= found["ci_upper"]).all()
    of_all = fit.standardize(which="quantile", **options).predicted.item()
    at_start, at_quantile = dense.survival(dense.at, data, [landmark or 0, of_all]).mean(axis=0)
    assert at_quantile / at_start == pytest.approx(0.7)


@pytest.mark.parametrize("estimator", ["cox", "turnbull"])
def test_under_sampling_weights_an_error_is_that_of_changing_each_weight(estimator):
    data = cohort(40, 4, gaps=(1.0, 1.0)).assign(w=lambda d: 1.0 + d["id"] % 3)

    def predict(frame):
        if estimator == "turnbull":
            return turnbull(PLAIN, frame, sampling_weights="w").get_prediction([3], which="restricted_mean")
        return cox(frame, sampling_weights="w").fit().standardize("arm", [1], times=[3])

    found = predict(data)
    changed = (data.assign(w=data["w"] * (1 + 1e-4 * (data["id"] == i))) for i in data["id"])
    influence = [(predict(frame).predicted - found.predicted).item() / 1e-4 for frame in changed]
    assert found.se.item() == pytest.approx(np.linalg.norm(influence), 2e-3)


def test_what_is_not_unique_is_said_to_be_so_and_still_has_an_interval():
    fit, new = cox(cohort(200, 5, gaps=(1.0, 1.0))).fit(), {"x": 0, "arm": 1}
    found = fit.get_prediction(new, times=[2, 2.5, 3, 7]).summary_frame().to_numpy()
    assert np.isnan(found[:, 0]).tolist() == [False, True, False, True]
    assert_allclose(found[1, 2:], [found[2, 2], found[0, 3]])
    assert_allclose(fit.bounds(new, times=[2.5]), [found[[2, 0], 0]])
    assert found[3, 2] == 0 < found[3, 3]
    for options in ({"times": [7]}, {"times": [4], "landmark": 2.5}):
        assert fit.predict(new, "restricted_mean", **options).isna().all(axis=None)
    assert fit.predict(new, "mean").isna().all(axis=None) and fit.predict(new, "quantile", quantiles=0.99).isna().all(
        axis=None
    )
    for which in ("hazard", "cured"):
        with pytest.raises(NotAvailableError, match="nonparametric curve has no"):
            fit.predict(new, which, times=[2] if which == "hazard" else None)


def test_exact_times_give_greenwoods_errors():
    data = cohort(200, 6).round({"time": 1}).query("time > 0")
    expected = SurvfuncRight(data.time, data.status)
    found = turnbull("Surv(time, status) ~ 1", data).get_prediction(expected.surv_times[:-1])
    assert_allclose(found.se, expected.surv_prob_se[:-1], 1e-6)


def test_one_common_visit_gives_the_binomial_error():
    data = {"left": [0] * 12 + [5] * 28, "right": [5] * 12 + [np.inf] * 28}
    assert turnbull(PLAIN, data).get_prediction([5]).se.item() == pytest.approx(np.sqrt(0.3 * 0.7 / 40))


def test_a_curve_at_one_or_zero_keeps_an_interval():
    curve = turnbull("Surv(t, d) ~ 1", {"t": np.arange(1.0, 21), "d": 1})
    found = curve.get_prediction([0, 0.5, 1, 19, 25]).conf_int().to_numpy()
    assert_allclose(found[[0, 1, 4]], [[1, 1], [found[2, 0], 1], [0, found[3, 1]]])
    assert curve.predict(which="mean").iloc[0, 0] == pytest.approx(10.5)
    assert curve.get_prediction(which="quantile", quantiles=[0.02, 0.97]).conf_int().to_numpy()[
        [0, 1], [0, 1]
    ].tolist() == [0, np.inf]


def test_a_group_with_no_events_is_bounded_by_its_size():
    data = pd.DataFrame(
        {"t": np.r_[np.linspace(1, 2, 50), [5] * 350], "d": np.arange(400) < 50, "g": np.arange(400) // 200}
    )
    curves = turnbull("Surv(t, d) ~ g", data)
    found = curves.get_prediction([3])
    with_one_event = turnbull("Surv(t, d) ~ 1", {"t": [2] + [5] * 199, "d": [1] + [0] * 199}).get_prediction([3])
    assert_allclose(found.conf_int().iloc[1], [with_one_event.conf_int().iloc[0, 0], 1], 1e-3)
    assert_allclose(found.contrast(0).conf_int(), [[0.185, 0.31]], atol=0.005)
    means = curves.get_prediction([3], which="restricted_mean")
    assert means.conf_int().iloc[1].isna().all() and means.contrast(0).se.item() == means.se.iloc[0]
    assert curves.get_prediction(which="quantile").summary_frame().iloc[1].isna().all()


def test_means_of_a_small_curve_by_hand():
    curve = turnbull(PLAIN, {"left": [0, 1, 4, 6], "right": [3, 2, 4, np.nan]})
    assert_allclose(curve.predict([1.5, 5, 7], which="restricted_mean"), [[1.4375, 3.0, np.nan]])
    assert_allclose(curve.bounds([5, 7], which="restricted_mean"), [[2.75, 3.25], [3.0, 3.75]])
    assert_allclose(curve.predict(which="quantile", quantiles=[0.25, 0.6, 0.9]), [[1.5, 4, np.nan]])
    assert_allclose(curve.bounds(which="mean"), [[3.0, np.inf]])


@pytest.mark.parametrize("kind", ["difference", "ratio"])
@pytest.mark.parametrize("which", ["survival", "cumulative_incidence", "cumulative_hazard"])
def test_a_contrast_has_an_interval_also_where_it_is_not_unique(which, kind):
    curves = turnbull("Interval(left, right) ~ arm", cohort(300, 7, gaps=(1.0, 1.0)))
    prediction = curves.get_prediction([2, 2.5, 3], which=which)
    found = prediction.contrast(0, kind).summary_frame()
    from_errors = replace(prediction, limits=None).contrast(0, kind).summary_frame()
    assert_allclose(found.iloc[[0, 2]], from_errors.iloc[[0, 2]])
    assert np.isnan(found["estimate"].iloc[1])
    assert (found["ci_lower"].argmin(), found["ci_upper"].argmax()) == (1, 1)


def test_a_curve_that_is_flat_between_pooled_visits_has_that_error_too():
    """Six of 20 have had the event at times 1 and 2 together, and 16 of 20 at time 4."""
    visits, found = np.repeat([1.0, 2, 4], [10, 10, 20]), np.repeat([1, 0, 1, 0, 1, 0], [4, 6, 2, 8, 16, 4])
    curve = turnbull(PLAIN, {"left": np.where(found, 0, visits), "right": np.where(found, visits, np.inf)})
    slope = -np.log(0.2) / 2 / (3 - 0.5)
    assert curve.get_prediction([1.5]).se.item() ** 2 == pytest.approx(0.3 * 0.7 / 20 + (0.7 * slope * 1) ** 2 / 12)


def test_groups_are_independent():
    curves = turnbull("Interval(left, right) ~ arm", cohort(300, 7))
    means = curves.get_prediction([5], which="restricted_mean")
    assert means.contrast(0).se.item() == pytest.approx(np.linalg.norm(means.se))


def finkelstein_scores(data):
    pooled = turnbull(PLAIN, data)
    at_left, at_right = (pooled.bounds(data[end].clip(upper=99))["lower"].to_numpy() for end in ("left", "right"))
    return (at_left * np.log(at_left) - at_right * np.log(at_right.clip(1e-300))) / (at_left - at_right)


def test_the_log_rank_variance_is_that_over_permutations_within_strata():
    data = cohort(60, 8)
    parts = [rows.assign(score=finkelstein_scores(rows)) for _, rows in data.groupby("arm")]
    rng = np.random.default_rng(0)
    members = [pd.get_dummies(rows["site"]).to_numpy(float) for rows in parts]
    observed = sum(rows["score"].to_numpy() @ member for rows, member in zip(parts, members))
    permuted = sum(
        rng.permuted(np.tile(rows["score"], (40_000, 1)), axis=1) @ member for rows, member in zip(parts, members)
    )
    report = turnbull("Interval(left, right) ~ site", data).test("arm")
    table = report.tables["Events by group"]
    assert_allclose(table["observed"] - table["expected"], observed, atol=1e-7)
    assert_allclose(table["z"], observed / permuted.std(axis=0), 0.02)
    statistic = observed[:2] @ np.linalg.solve(np.cov(permuted.T)[:2, :2], observed[:2])
    assert report.tests.loc["log-rank", ["statistic", "df"]].tolist() == [pytest.approx(statistic, 0.03), 2]
    assert_allclose(turnbull("Interval(left, right) ~ site + C(arm)", data).test("arm").tests, report.tests)


def test_the_log_rank_test_with_weights_entry_and_spells():
    data, formula = cohort(150, 9).assign(w=lambda d: 1 + d["id"] % 3), "Interval(left, right, entry=entry) ~ arm"
    repeated = turnbull(formula, data.loc[data.index.repeat(data["w"])])
    for variance in ("permutation", "sandwich"):
        assert_allclose(
            turnbull(formula, data, weights="w").test(variance=variance).tests,
            repeated.test(variance=variance).tests,
            1e-6,
        )
    spells = turnbull(formula, in_spells(data), groups="id")
    assert_allclose(spells.test().tests, turnbull(formula, data).test(variance="sandwich").tests, 1e-6)
    scores = cox(data, formula, sampling_weights="w").score_obs([0.0])
    sampled = turnbull(formula, data, sampling_weights="w")
    assert sampled.test().tests["statistic"].item() == pytest.approx(scores.sum() ** 2 / (scores**2).sum(), 1e-6)
    with pytest.raises(ValueError, match="cannot be permuted"):
        sampled.test(variance="permutation")
    with pytest.raises(DataError, match="two or more groups"):
        turnbull(PLAIN, data).test()
    with pytest.raises(DataError, match="cannot be compared"):
        turnbull(formula, data).test("arm")


def test_a_pickle_keeps_its_inference_and_none_of_the_other_columns():
    data = cohort(80, 10).assign(name="a private note")
    curves = turnbull("Interval(left, right) ~ arm", data)
    expected = curves.get_prediction([2, 4]).summary_frame()
    saved = pickle.dumps(curves)
    assert b"private" not in saved
    assert_allclose(pickle.loads(saved).get_prediction([2, 4]).summary_frame(), expected)
    assert_allclose(pickle.loads(saved).test().tests, curves.test().tests)
    with pytest.raises(NotAvailableError, match="pickled"):
        pickle.loads(saved).test("site")
