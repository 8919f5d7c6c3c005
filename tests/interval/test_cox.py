"""The nonparametric baseline: its profile likelihood, standard errors and checks."""

import pickle
from functools import partial

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from statsmodels.duration.hazard_regression import PHReg

import jmstats
from jmstats import DataError, EstimationWarning, IntervalRegression, NotAvailableError
from tests.cohorts.interval import cohort
from tests.interval.oracle import numerical_derivative
from tests.interval.step_oracle import StepOracle
from tests.interval.test_random_designs import in_spells
from tests.studies.steps import event_times

FORMULA = "Interval(left, right, entry=entry) ~ x + arm"
DATA = cohort(200, 1, exact=0.2, late=0.3)
every_effect = pytest.mark.parametrize("effect", ["ph", "po"])


def cox(data=DATA, formula=FORMULA, **options):
    return IntervalRegression.from_formula(formula, data, baseline="nonparametric", **options)


def random_design(seed, n):
    rng = np.random.default_rng(seed)
    effect = ("ph", "po")[seed % 2]
    gaps = [(1.0, 1.0), (0.5, 2.0), (0.1, 6.0)][rng.integers(3)]
    data = cohort(
        n, seed, gaps=gaps, visits=rng.choice([1, 6]), exact=rng.choice([0, 0.4, 1]), late=rng.choice([0, 0.4])
    )
    data = data.assign(
        w=rng.integers(1, 4, len(data)),
        offset=rng.choice([0, 0.5], len(data)),
        stratum=data["id"] % rng.choice([1, 2, 3]),
    )
    data = in_spells(data) if effect == "ph" and rng.random() < 0.5 else data
    shuffled = data.sample(frac=1, random_state=seed)
    return data, effect, partial(cox, shuffled, effect=effect, groups="id", strata="stratum", offset="offset")


@pytest.mark.parametrize("seed", range(24))
def test_the_profile_of_a_random_design_is_the_maximum_by_brute_force(seed):
    data, effect, build = random_design(seed, 22)
    at = np.array([0.4, -0.3])
    expected = StepOracle.of(data, ["x", "arm"], effect).profile(at)
    model = build(weights="w")
    assert model.loglike(at) == pytest.approx(expected, abs=2e-4)
    assert model.loglikeobs(at).sum() == pytest.approx(model.loglike(at))


@pytest.mark.parametrize("seed", range(16))
def test_the_derivatives_of_a_random_design(seed):
    *_, build = random_design(seed, 90)
    model, at = build(weights="w"), np.array([0.4, -0.3])
    assert_allclose(model.score(at), numerical_derivative(model.loglike, at), 1e-5, 1e-5)
    assert_allclose(model.hessian(at), numerical_derivative(model.score, at), 1e-4, 1e-3)
    # A subject's efficient score is the derivative of its own part of the profile.
    assert_allclose(model.score_obs(at), numerical_derivative(model.loglikeobs, at).T, 1e-3, 1e-3)


def test_exact_times_give_breslows_fit_with_ties_strata_entry_and_an_offset():
    data = cohort(300, 2, late=0.4).assign(known=lambda d: d["id"] % 2 / 3, time=lambda d: np.ceil(d["time"] * 4) / 4)
    fit = cox(data, "Surv(entry, time, status) ~ x + arm", strata="site", offset="known").fit()
    options = {"entry": data["entry"], "strata": data["site"], "offset": data["known"], "ties": "breslow"}
    expected = PHReg(data["time"], data[["x", "arm"]], data["status"], **options).fit()
    assert_allclose(fit.params, expected.params, 1e-6)
    assert_allclose(fit.cov_params(), expected.cov_params(), 1e-4)


def test_many_small_strata_give_the_conditional_likelihood_and_count_as_no_parameters():
    data = cohort(3000, 3).assign(pair=lambda d: d["id"] // 2)
    fit = cox(data, "Surv(time, status) ~ x + arm", strata="pair").fit()
    expected = PHReg(data["time"], data[["x", "arm"]], data["status"], strata=data["pair"]).fit()
    assert_allclose([fit.params, fit.bse], [expected.params, expected.bse], 1e-5)
    assert fit.df_model == 2


@every_effect
def test_two_steps_that_nothing_tells_apart_are_joined(effect):
    """With these seeds one subject enters and another leaves between two steps, and at 0 their risks are equal."""
    for seed in (40, 46):
        event = partial(event_times, effect="po")
        model = cox(cohort(100, seed, event=event, exact=0.3, late=0.4), effect=effect)
        assert np.linalg.eigvalsh(model.information([0, 0])).min() > 1 and model.fit().converged


def test_small_strata_of_intervals_are_said_to_bias_the_fit():
    with pytest.warns(EstimationWarning, match="strata are too small"):
        fit = cox(cohort(2000, 3).assign(set=lambda d: d["id"] // 4), strata="set").fit()
    assert fit.params["x"] - 0.5 > 3 * fit.bse["x"]


@pytest.mark.parametrize(("effect", "exact"), [("ph", 0.0), ("po", 0.0), ("po", 0.4)])
def test_with_no_covariates_the_fit_is_turnbulls(effect, exact):
    data, formula = cohort(300, 4, exact=exact), "Interval(left, right) ~ 1"
    fit, curve = cox(data, formula, effect=effect).fit(), jmstats.turnbull(formula, data)
    assert fit.llf == pytest.approx(curve.llf.item())
    assert_allclose(fit.intervals, curve.intervals, atol=1e-7)
    expected = curve.get_prediction([2, 4]).summary_frame()
    assert_allclose(fit.standardize(times=[2, 4]).summary_frame(), expected, 1e-5 if effect == "ph" else 0.01)
    assert "Parameters" in str(fit.summary()) and fit.wald_test_terms().table.empty and fit.shortcuts().empty


@every_effect
def test_units_origins_order_and_weights_change_nothing(effect):
    data = DATA.assign(w=1 + DATA["id"] % 3)
    fit = cox(data, effect=effect, weights="w").fit()
    repeated = data.loc[data.index.repeat(data["w"])].sample(frac=1, random_state=0)
    changed = repeated.assign(
        x=2000 + repeated["x"] / 50, **{end: repeated[end] * 365.25 for end in ("entry", "left", "right")}
    )
    other = cox(changed, effect=effect).fit()
    assert other.llf == pytest.approx(fit.llf)
    assert_allclose([other.params, other.bse], np.array([fit.params, fit.bse]) * [50, 1], 1e-5)
    expected = fit.standardize("arm", times=[4]).summary_frame()
    assert_allclose(other.standardize("arm", times=[4 * 365.25]).summary_frame(), expected, 1e-5)
    assert_allclose(other.gof().tests, fit.gof().tests, 1e-4)


def test_cutting_follow_up_into_rows_changes_nothing():
    whole, spells = cox().fit(), in_spells(DATA)
    split = cox(spells.assign(x=spells["id"].map(DATA.set_index("id")["x"])), groups="id").fit()
    assert_allclose([split.params, split.bse], [whole.params, whole.bse], 1e-6)
    assert_allclose(split.residuals(), whole.residuals(), atol=1e-6)
    assert split.aic == pytest.approx(whole.aic) and len(jmstats.compare({"a": whole, "b": split})) == 2


@every_effect
def test_likelihood_ratios_and_profile_intervals(effect):
    build = partial(cox, effect=effect)
    fit, smaller, null = (build(formula=FORMULA.replace("x + arm", terms)).fit() for terms in ("x + arm", "x", "1"))
    assert fit.compare_lr_test(null)[::2] == (pytest.approx(2 * (fit.llf - fit.model.loglike([0, 0]))), 2)
    assert build().fit_constrained("arm = 0").llf == pytest.approx(smaller.llf)
    for limit in fit.conf_int(cols="arm", method="profile").iloc[0]:
        assert 2 * (fit.llf - build().fit_constrained({"arm": limit}).llf) == pytest.approx(3.841, abs=0.01)


def test_only_like_baselines_are_compared():
    fit = cox().fit()
    with pytest.raises(ValueError, match="no AIC or likelihood ratio against a parametric fit"):
        jmstats.compare({"cox": fit, "weibull": IntervalRegression.from_formula(FORMULA, DATA).fit()})
    for other in (cox(strata="site"), cox(effect="po")):
        with pytest.raises(ValueError, match="cannot be compared"):
            jmstats.compare({"cox": fit, "other": other.fit()})
    intervals = cohort(100, 5)
    assert len(jmstats.compare({effect: cox(intervals, effect=effect).fit() for effect in ("ph", "po")})) == 2


@every_effect
@pytest.mark.parametrize("exact", [0.0, 0.3, 1.0])
def test_a_group_without_events_is_named_and_spares_the_rest(effect, exact):
    data = cohort(400, 6, exact=exact)
    data = data.assign(rare=(np.isinf(data["right"]) & (data["id"] % 5 == 0)).astype(int))
    with pytest.warns(EstimationWarning, match="do not determine 'rare'"):
        fit = cox(data, FORMULA + " + rare", effect=effect).fit()
    others = cox(data[data["rare"] == 0], effect=effect).fit()
    assert_allclose([fit.params[:2], fit.bse[:2]], [others.params, others.bse], 1e-3)
    found = fit.predict({"x": 0, "arm": 0, "rare": [0, 1]}, "restricted_mean", times=[4])[4]
    assert np.isnan(found[1])
    assert found[0] == pytest.approx(others.predict({"x": 0, "arm": 0}, "restricted_mean", times=[4]).iloc[0, 0], 1e-4)


@every_effect
@pytest.mark.parametrize("n", [200, 5000])
def test_a_group_whose_events_all_precede_their_first_visit_is_named(effect, n):
    data = cohort(n, 1).assign(early=lambda d: ((d["left"] == 0) & (d["id"] % 2 == 0)).astype(int))
    with pytest.warns(EstimationWarning, match="do not determine 'early'"):
        fit = cox(data, FORMULA + " + early", effect=effect).fit()
    assert fit.bse.isna().tolist() == [False, False, True]


def test_what_rests_on_one_cluster_has_no_cluster_error():
    data = DATA.assign(clinic=DATA["id"] % 12, first=(DATA["id"] % 12 == 0).astype(int))
    with pytest.warns(EstimationWarning, match="no cluster standard error for 'first'"):
        fit = cox(data, FORMULA + " + first").fit(cov_kwds={"groups": "clinic"})
    assert fit.bse.isna().tolist() == [False, False, True]
    data["clinic"] %= 3
    by_clinic = cox(data, strata="clinic").fit(cov_kwds={"groups": "clinic"})
    assert by_clinic.bse.notna().all()
    with pytest.raises(NotAvailableError, match="single cluster"):
        by_clinic.get_prediction({"x": 0, "arm": 0, "clinic": 2}, times=[4])


def test_a_risk_set_that_empties_is_reported_and_a_landmark_passes_it():
    late = DATA.assign(**{end: DATA[end] + 1 for end in ("entry", "left", "right")})
    first = pd.DataFrame({"entry": [0.1], "left": 0.2, "right": 0.5, "x": 0.0, "arm": 0})
    with pytest.warns(EstimationWarning, match="falls to 0 before"):
        fit = cox(pd.concat([first, late], ignore_index=True)).fit()
    expected, new = cox().fit(), {"x": 0.5, "arm": 1}
    assert_allclose(fit.params, expected.params, 1e-6)
    assert_allclose(
        fit.get_prediction(new, times=[5], landmark=1).conf_int(),
        expected.get_prediction(new, times=[4]).conf_int(),
        1e-5,
    )
    assert_allclose(fit.residuals()[1:], expected.residuals(), atol=1e-6)


def test_martingale_residuals_are_the_scores_of_the_coefficients():
    fit = cox(strata="site").fit()
    residuals = fit.residuals()
    assert_allclose(np.c_[DATA[["x", "arm"]], pd.get_dummies(DATA["site"])].astype(float).T @ residuals, 0, atol=1e-6)
    assert all(
        np.isfinite(cox(effect="po").fit().residuals(kind)).all() for kind in ("martingale", "deviance", "normal")
    )


@every_effect
def test_the_test_of_a_constant_effect_finds_one_that_changes(effect):
    def crossing(rng, data):
        return 5 * rng.exponential(size=len(data)) ** np.where(data["arm"] == 1, 0.5, 1.2)

    tests = cox(cohort(600, 7, event=crossing), effect=effect).fit().gof(by="site").tests["pvalue"]
    assert tests["constant effect of arm"] < 1e-4 and (tests.drop("constant effect of arm") > 0.01).all()


def test_the_score_of_a_drift_is_that_of_a_covariate_that_changes():
    """On a common schedule, the wider model is a fit to a row for each gap."""
    data = cohort(300, 8, gaps=(1.0, 1.0))
    fit = cox(data).fit()
    risk = 1 - jmstats.turnbull("Interval(left, right) ~ 1", data).predict(np.arange(6)).iloc[0].to_numpy()
    gaps = data.merge(pd.DataFrame({"start": np.arange(6.0), "risk": risk}), how="cross")
    gaps = gaps[gaps["start"] < gaps["right"].where(gaps["right"] < np.inf, gaps["left"])]
    found = gaps["right"] == gaps["start"] + 1
    rows = gaps.assign(entry=gaps["start"], left=gaps["start"] + ~found, right=gaps["right"].where(found, np.inf))
    wider, at = cox(rows, FORMULA + " + arm:risk", groups="id"), np.r_[fit.params, 0]
    efficient = wider.score_obs(at) @ np.linalg.inv(wider.information(at))[2]
    statistic = efficient.sum() ** 2 / (efficient**2).sum()
    assert fit.gof().tests.loc["constant effect of arm", "statistic"] == pytest.approx(statistic, 1e-4)


@every_effect
def test_simulated_data_give_back_the_coefficients(effect):
    model = cox(cohort(3000, 9, exact=0.2), effect=effect, strata="site")
    refit = cox(model.simulate([0.8, 0.3], rng=1), effect=effect, strata="site").fit()
    assert (abs(refit.params - [0.8, 0.3]) < 3 * refit.bse).all()


def test_shortcuts_are_cox_fits_to_imputed_times():
    data = cohort(150, 10)
    middle = data.assign(time=np.where(data["status"], (data["left"] + data["right"]) / 2, data["left"]))
    expected = PHReg(middle["time"], middle[["x", "arm"]], middle["status"]).fit().params
    assert_allclose(cox(data).fit().shortcuts()["midpoint"], expected, 1e-5)


def test_refits_have_baselines_of_their_own():
    fit = cox(cohort(150, 11, gaps=(1.0, 1.0))).fit()
    new = {"x": 0.0, "arm": 1}
    resampled = fit.estimate(lambda results: results.predict(new, times=[3]), "bootstrap", nrep=150, rng=1)
    assert resampled.se.item() == pytest.approx(fit.get_prediction(new, times=[3]).se.item(), 0.15)
    assert_allclose(fit.bootstrap(150, rng=1).bse, fit.bse, 0.2)
    apparent, held_out = (fit.validate(horizon=3, folds=folds, rng=1).brier["estimate"].item() for folds in (None, 5))
    assert apparent < held_out < apparent + 0.02


def test_the_baseline_cannot_follow_the_parameters_elsewhere():
    fit = cox().fit()
    assert fit.estimate(lambda results: results.params["x"] * 2).se.item() == pytest.approx(2 * fit.bse["x"])
    assert fit.at({"x": 0}).llf == pytest.approx(fit.model.loglike([0, fit.params["arm"]]))
    for method in ("delta", "draws"):
        with pytest.raises(NotAvailableError, match="not among the parameters"):
            fit.estimate(lambda results: results.predict(times=[3]).mean(), method, nrep=10)
    with pytest.raises(ValueError, match="no parameters"):
        cox(formula="Interval(left, right) ~ 1").fit().estimate(lambda results: results.predict(times=[3]).mean())


@every_effect
def test_saved_results_keep_their_baseline(effect, tmp_path):
    fit, new = cox(effect=effect, strata="site").fit(), DATA.head(3)
    loaded = pickle.loads(pickle.dumps(fit))
    assert str(loaded.summary()) == str(fit.summary()) and isinstance(loaded, jmstats.SemiparametricResults)
    prediction = fit.get_prediction(new, "quantile")
    assert_allclose(loaded.get_prediction(new, "quantile").summary_frame(), prediction.summary_frame())
    assert_allclose(pickle.loads(pickle.dumps(prediction)).conf_int(0.2), prediction.conf_int(0.2))
    fit.save(tmp_path / "fit", remove_data=True)
    light = jmstats.load(tmp_path / "fit")
    assert_allclose(light.predict(new, times=[2, 4]), fit.predict(new, times=[2, 4]))
    with pytest.raises(NotAvailableError, match="needs the data"):
        light.get_prediction(new, times=[2])


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"effect": "aft"}, ValueError, "effect='ph' or 'po'"),
        ({"knots": 2}, ValueError, "knots apply"),
        ({"cure_formula": "~ 1"}, ValueError, "cure_formula needs a parametric baseline"),
        ({"shape_formula": "~ arm"}, ValueError, "shape_formula needs a parametric baseline"),
        ({"strata": "arm"}, DataError, "within each stratum"),
        ({"formula": FORMULA + " + I(0 * x + 1)"}, DataError, r"I\(0 \* x \+ 1\)"),
        ({"data": DATA.assign(right=np.inf)}, DataError, "no events"),
        ({"data": in_spells(DATA), "groups": "id", "effect": "po"}, ValueError, "need effect='ph'"),
    ],
)
def test_refusals(options, error, message):
    with pytest.raises(error, match=message):
        cox(**options).fit()
