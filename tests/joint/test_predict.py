"""Dynamic predictions, their validation, and simulation."""

import pickle
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from statsmodels.tools.numdiff import approx_fprime

import jmstats
from tests.cohorts.joint import TRUTH, cohort, late_entry, model, start_stop
from tests.joint.test_likelihood import Competing, Subject

DATA = cohort(250, 6, competing=True)
NEW = cohort(6, 9)[["id", "t", "y", "x", "arm"]]
CAUSES = {"event_formula": "Surv(end, cause, censored='alive') ~ x", "baseline": "exponential"}


@cache
def fitted(competing=False):
    return model(DATA, **CAUSES if competing else {}).fit()


def posterior(subject, landmark):
    weight = subject.prior * subject.measurements().prod(axis=1)
    return weight / (weight @ (subject.survival(landmark) + 0 * weight))


@pytest.mark.parametrize("landmark", [0.0, 2.5])
def test_predictions_are_the_integrals(landmark):
    fit, history = fitted(), NEW[(NEW["id"] == 2) & (NEW["t"] <= landmark)]

    def survival(params):
        subject = Subject(pd.Series(params, fit.params.index), history)
        return np.array([posterior(subject, landmark) @ subject.survival(7.0)])

    at = {"times": [7.0], "landmark": landmark}
    found, gradient = fit.get_prediction(history, **at), approx_fprime(fit.params.to_numpy(), survival).ravel()
    assert found.predicted.item() == pytest.approx(survival(fit.params).item(), abs=2e-5)
    assert found.se.item() == pytest.approx(np.sqrt(gradient @ fit.cov_params() @ gradient), rel=2e-3)
    subject = Subject(fit.params, history)
    alive, value = posterior(subject, landmark) * subject.survival(landmark), subject.value(7.0)[:, 0]
    marker, sd = fit.get_prediction(history, "marker", **at), np.sqrt(alive @ value**2 - (alive @ value) ** 2)
    assert marker.predicted.item() == pytest.approx(alive @ value, abs=1e-5)
    assert sd < marker.se.item() < 1.05 * sd
    assert fit.get_prediction(history, "measurement", **at).se.item() ** 2 == pytest.approx(
        marker.se.item() ** 2 + fit.scale
    )
    slope = np.diff(fit.predict(history, "cumulative_hazard", times=[6.99, 7.01], landmark=landmark)).item() / 0.02
    assert fit.predict(history, "hazard", **at).to_numpy().item() == pytest.approx(slope, rel=1e-3)


def test_cumulative_incidence_is_the_integral():
    fit, history = fitted(True), NEW[(NEW["id"] == 2) & (NEW["t"] <= 2)].assign(cause="left")

    def incidence(params):
        subject = Competing(pd.Series(params, fit.params.index), history)
        return np.array([posterior(subject, 2.0) @ sum(w * subject.at(t) for t, w in zip(*subject.nodes(2.0, 8.0, 6)))])

    found = fit.get_prediction(history, "cumulative_incidence", times=8, landmark=2, cause="left")
    gradient = approx_fprime(fit.params.to_numpy(), incidence).ravel()
    assert found.predicted.item() == pytest.approx(incidence(fit.params).item(), rel=1e-3)
    assert found.se.item() == pytest.approx(np.sqrt(gradient @ fit.cov_params() @ gradient), rel=5e-3)
    with pytest.raises(ValueError, match="cause must be one of 'dead', 'left'"):
        fit.predict(history, "cumulative_incidence", times=8)


@pytest.mark.parametrize("which", ["survival", "marker"])
def test_a_prediction_depends_on_its_own_history_alone(which):
    together = fitted().predict(NEW, which, times=[3, 5, 9], landmark=2)
    own = NEW[NEW["id"] == 4]
    alone = fitted().predict(own[own["t"] <= 2][::-1], which, times=[5], landmark=2)
    assert alone.loc[4, 5] == pytest.approx(together.loc[4, 5], rel=1e-12)


def test_the_landmark_defaults_to_the_last_measurement_and_may_have_none():
    own = NEW[NEW["id"] == 4]
    pd.testing.assert_frame_equal(
        fitted().predict(own, times=12), fitted().predict(own, times=12, landmark=own["t"].max())
    )
    unmeasured = {"id": 1, "t": np.nan, "y": np.nan, "x": 0.0, "arm": 1}
    subject = Subject(fitted().params, pd.DataFrame([unmeasured]))
    assert fitted().predict(unmeasured, times=6).iloc[0, 0] == pytest.approx(
        subject.prior @ subject.survival(6), abs=2e-4
    )


def test_the_fitted_subjects_are_those_at_risk():
    assert list(fitted().predict(times=6, landmark=5).index) == list(DATA.loc[DATA["end"] > 5, "id"].unique())


def test_a_transform_of_the_marker_is_remembered():
    fit = pickle.loads(pickle.dumps(model(DATA, "standardize(y) ~ t + t:arm").fit()))
    own = NEW[NEW["id"] == 4]
    np.testing.assert_allclose(*(f.predict(own, times=9, landmark=2) for f in (fit, fitted())), rtol=1e-4)


def test_an_external_cohort_must_use_the_same_status():
    fit = model(DATA[DATA["cause"] != "left"], **CAUSES).fit()
    with pytest.raises(jmstats.DataError, match=r"new cause.*knows 'dead'"):
        fit.validate(2, 3, data=DATA)


def test_population_trajectory():
    p, found = fitted().params, fitted().predict(pd.DataFrame({"arm": [1, 0]}, ["b", "a"]), "population", times=[4])
    assert found[4].to_dict() == pytest.approx(
        {k: p.iloc[0] + 4 * (p.iloc[1] + a * p.iloc[2]) for k, a in (("b", 1), ("a", 0))}
    )


@pytest.mark.parametrize("cause", [None, "dead"])
def test_standardising_averages_the_predictions_for_unmeasured_subjects(cause):
    fit, which = fitted(cause is not None), "survival" if cause is None else "cumulative_incidence"
    people = DATA.drop_duplicates("id").assign(y=np.nan, arm=1).drop(columns="end")
    alive = fit.predict(people, times=2, landmark=0)[2]
    later = fit.predict(people, which, times=6, landmark=2, cause=cause)[6]
    found = fit.standardize("arm", [1], which=which, times=6, landmark=2, cause=cause)
    assert found.predicted.item() == pytest.approx(alive @ later / alive.sum(), abs=1e-4)
    alone = fit.standardize("x", [0.5], which=which, times=6, landmark=2, cause=cause).se.item()
    each = fit.get_prediction(
        people.assign(x=0.5, arm=people["id"] % 2)[:2], which, times=6, landmark=2, cause=cause
    ).se
    assert 0.6 * each.min() < alone < each.max()


def test_covariates_after_the_landmark_are_not_seen():
    spells = start_stop(DATA)
    fit = model(DATA[["id", "t", "y"]], event_data=spells, event_formula="Surv(start, stop, died) ~ dose").fit()
    who = spells.loc[spells["start"] == 3.5, "id"].iloc[0]
    visits, own = (
        DATA.loc[DATA["id"] == who, ["id", "t", "y"]],
        spells.loc[spells["id"] == who, ["id", "start", "arm"]].assign(dose=[0, 9]),
    )
    early = [fit.predict(visits, times=6, landmark=3, event_data=rows).iloc[0, 0] for rows in (own, own[:1])]
    late = [fit.predict(visits, times=6, landmark=4, event_data=rows).iloc[0, 0] for rows in (own, own[:1])]
    assert early[0] == early[1]
    assert late[0] != pytest.approx(late[1], rel=1e-3)


def test_no_later_measurement_reaches_a_validated_risk():
    spoiled = DATA.assign(y=DATA["y"] + 50 * (DATA["t"] > 3))
    pd.testing.assert_frame_equal(fitted().validate(3, 2, data=spoiled).risks, fitted().validate(3, 2).risks)


def test_ties_with_the_landmark_and_the_horizon():
    ends = {1: (3, 1), 2: (3, 0), 3: (5, 1), 4: (5, 0), 5: (4, 0), 6: (6, 1)}
    rows = [(i, t, t * 1.0, 0, 0, *ends[i]) for i in ends for t in (0, 2)] + [(6, 3, 9.0, 0, 0, 6, 1)]
    data = pd.DataFrame(rows, columns=["id", "t", "y", "x", "arm", "end", "died"])
    risks = fitted().validate(3, 2, data=data).risks.loc[3, 2]
    assert risks["case"].to_dict() == {3: True, 4: False, 5: False, 6: False}
    assert risks["weight"].to_dict() == pytest.approx({3: 4 / 3, 4: 4 / 3, 5: 0, 6: 4 / 3})
    assert risks.loc[6, "risk"] > 2 * risks.loc[3, "risk"]


def test_a_horizon_past_the_follow_up_has_no_answer():
    assert fitted().validate(3, 30).summary_frame()[["auc", "brier"]].isna().all(axis=None)


def test_accuracy_agrees_with_riskregression():
    expected = pd.read_csv(Path(__file__).with_name("accuracy.csv"))
    for row in expected.itertuples():
        found = fitted(row.competing).validate(2, 4, cause="dead" if row.competing else None).summary_frame().iloc[0]
        assert (found["auc"], found["brier"]) == pytest.approx((row.auc, row.brier), abs=1e-5)
        assert (found["auc_se"], found["brier_se"]) == pytest.approx((row.auc_se, row.brier_se), rel=0.01)


def test_roc_and_calibration_agree_with_the_other_measures():
    found = fitted().validate([1, 2], 4, data=cohort(1500, 1, competing=True))
    curve = found.roc.loc[2.0].loc[4.0]
    area = (
        np.diff(curve["false_positive"])
        @ (curve["true_positive"].to_numpy()[1:] + curve["true_positive"].to_numpy()[:-1])
        / 2
    )
    assert area == pytest.approx(found.auc.loc[(2, 4), "estimate"])
    table = found.calibration
    assert (table.groupby("landmark")["subjects"].sum().to_numpy() == found.counts["at_risk"].to_numpy()).all()
    assert np.abs(table["observed"] - table["predicted"]).max() < 0.12


def test_cross_validation_refits_without_the_subject():
    data = DATA[DATA["id"] <= 40]
    fit = model(data, re_formula="~ 1", baseline="exponential").fit()
    risks = fit.validate(1, 4, folds=40, rng=0).risks.loc[1, 4]["risk"]
    who = risks.index[3]
    without = model(data[data["id"] != who], re_formula="~ 1", baseline="exponential").fit()
    assert risks[who] == pytest.approx(
        1 - without.predict(data[data["id"] == who], times=5, landmark=1).iloc[0, 0], rel=1e-4
    )


def test_cross_validation_is_the_same_in_parallel():
    serial, parallel = (fitted().validate(2, 3, folds=3, rng=1, n_jobs=jobs).risks for jobs in (1, 2))
    pd.testing.assert_frame_equal(serial, parallel, rtol=1e-9)


def test_simulation_recovers_its_parameters_under_delayed_entry():
    options = {"event_formula": "Surv(entry, end, died) ~ x + arm"}
    template = late_entry(DATA).assign(w=15)
    drawn = model(template, weights="w", **options).simulate(TRUTH, rng=2)
    fit = model(drawn, **options).fit()
    assert fit.nobs == 15 * template["id"].nunique()
    assert (((fit.params - pd.Series(TRUTH)) / fit.bse).abs() < 3).all()


def test_the_simulated_schedule_does_not_depend_on_the_observed_outcome():
    drawn = pd.concat([fitted().model.simulate(TRUTH | {"event.Intercept": -30}, rng=seed) for seed in range(20)])
    visits, died_early = drawn.groupby("id").size(), DATA.groupby("id")["end"].first() < 3
    assert visits[died_early].mean() == pytest.approx(visits[~died_early].mean(), rel=0.04)
    assert set(fitted().simulate(rng=0, visits=[0, 2, 4])["t"]) == {0, 2, 4}
    pd.testing.assert_frame_equal(fitted().simulate(rng=5), fitted().simulate(rng=5))


def test_a_marker_that_cannot_be_written_back_is_refused():
    with pytest.raises(ValueError, match="column of its own"):
        model(DATA, "np.tanh(y) ~ t + t:arm").simulate(TRUTH)
    with pytest.raises(jmstats.NotAvailableError, match="event_data"):
        model(DATA.drop_duplicates("id"), event_formula="Surv(t, end, died) ~ x + arm").simulate(TRUTH)
