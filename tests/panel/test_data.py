"""Faulty and untidy data, and options that cannot be meant."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import jmstats
from jmstats import DataError
from tests.cohorts.panel import TRANSITIONS, cohort
from tests.estimators import EXAMPLES, clean_fit
from tests.panel.schemes import HIDDEN, VISITS, build, somewhere

DATA = cohort(40, 0)
MODEL = build(DATA)
PARAMS = somewhere(MODEL).to_numpy()
LAST = ~DATA.id.duplicated(keep="last")


def history(times, states, **columns):
    return pd.concat([DATA, pd.DataFrame({"id": 77, "t": times, "state": states, "x": 0.0, **columns})])


@pytest.mark.parametrize(
    "data",
    [
        DATA.astype({"state": float}),
        DATA.astype({"state": str}),
        DATA.astype({"state": "category", "x": "Float64"}),
        DATA.assign(x=DATA.x.mask(LAST)),
        pd.concat([DATA, DATA[:9]]),
        pd.concat([DATA, DATA[DATA.state == 4].assign(t=99.0, x=np.nan)]),
        pd.concat([DATA[DATA.state == 2].assign(state=99), DATA]),
        pd.concat([DATA, DATA[:9].assign(t=0.01, state=np.nan)]),
        history([0], [1]),
    ],
)
def test_untidy_data_give_the_same_likelihood(data):
    before = data.copy()
    assert build(data).loglike(PARAMS) == pytest.approx(MODEL.loglike(PARAMS), 1e-12)
    pd.testing.assert_frame_equal(data, before)


def test_states_may_be_any_labels():
    names = {1: "well", 2: "légère", 3: "very ill", 4: "dead", 99: "alive"}
    options = {
        "transitions": {names[a]: [names[b] for b in ends] for a, ends in TRANSITIONS.items()},
        "exact_states": "dead",
        "censored_states": {"alive": ["well", "légère", "very ill"]},
    }
    model = build(DATA.assign(state=DATA.state.map(names)), **options)
    assert model.states == ["well", "légère", "very ill", "dead"]
    assert model.loglike(PARAMS) == pytest.approx(MODEL.loglike(PARAMS), 1e-12)
    assert set(model.simulate(PARAMS, rng=0).state) == set(names.values())


def test_a_missing_covariate_costs_its_row_and_is_counted():
    holes = (DATA.index % 7 == 1) & ~LAST
    model = build(DATA.assign(x=DATA.x.mask(holes)), "state ~ center(x)")
    assert_allclose(model.loglike(PARAMS), build(DATA[~holes], "state ~ center(x)").loglike(PARAMS))
    assert f"{holes.sum()} missing x" in " ".join(model.audit().findings)
    with pytest.raises(DataError, match="'x' is missing"):
        build(DATA.assign(x=DATA.x.mask(holes)), missing="raise")


def test_an_unscheduled_visit_counts_without_its_state():
    data = cohort(40, 0, visit_rates=VISITS)
    holes = data.unscheduled & (data.index % 3 == 0)
    lost, alive = (build(data.assign(state=data.state.mask(holes, v)), unscheduled="unscheduled") for v in (np.nan, 99))
    assert lost.loglike(somewhere(alive)) == pytest.approx(alive.loglike(somewhere(alive)))
    with pytest.raises(DataError, match="hide a move or a visit"):
        build(data.assign(x=data.x.mask(holes)), unscheduled="unscheduled")
    with pytest.raises(DataError, match="closing row"):
        build(data[data.state != 99], unscheduled="unscheduled")


ONE_WAY = {1: [2, 4], 2: [3, 4], 3: [4]}


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (history([0, 1], [1, 7]), {}, r"is 7, which is not in transitions, in 1 row \(id 77\)"),
        (history([0, 1, 1], [1, 1, 2]), {}, r"two states at one time.*id 77"),
        (history([0, 1, 2], [1, 4, 2]), {}, r"follows an absorbing one.*id 77"),
        (history([0, 1, 1], [1, 2, 2], x=[0, 1, 2]), {}, r"'x' differs.*id 77"),
        (history([0, np.inf], [1, 2]), {}, r"infinite.*id 77"),
        (history([0, 1], [2, 1]).query("id == 77"), {"transitions": ONE_WAY}, r"cannot join.*2->1.*id 77"),
        (history([0, 1, 2], [3, 99, 1]).query("id == 77"), {"transitions": ONE_WAY}, r"cannot join.*99->1"),
        (history([0, 1], [1, 3]).query("id == 77"), {"exact_times": True}, r"1->3' in one exactly timed move"),
        (history([0, 1, 2], [1, 99, 2], e=[0, 0, 1]).query("id == 77"), {"exact_times": "e"}, "may or may not"),
        (history([0, 1], [1, 2]), {"exact_times": "exact"}, r"'exact' is missing.*id 77"),
        (DATA.assign(t=DATA.groupby("id").t.diff().fillna(0)), {}, "gap lengths"),
        (DATA.assign(id=DATA.id.mask(LAST)), {}, "id .* is missing"),
        (DATA.drop_duplicates("id"), {}, "no gap"),
        (DATA, {**HIDDEN, "initial": {3: 1.0}}, "no probability"),
        (DATA, {"transitions": {i: [i + 1] for i in range(10_000)}}, "limits are 30 states"),
    ],
)
def test_faulty_data_are_named(data, options, message):
    with pytest.raises(DataError, match=message):
        build(data, **options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"transitions": {1: [1, 2]}}, "under itself"),
        ({"exact_states": [2]}, "must be absorbing"),
        ({"exact_states": [5]}, "names 5"),
        ({"censored_states": {1: [1, 2]}}, "not a state"),
        ({"misclassification": {3: [4]}}, "cannot be misclassified"),
        ({"transition_formulas": {(1, 3): "~ 1"}}, r"names \(1, 3\)"),
        ({"shared": {"x": [(1, 2), (2, 3)]}}, "as a pair"),
        ({"shared": {"age": [[(1, 2), (2, 3)]]}}, "has only"),
        ({"shared": {"x": [[(1, 2), (2, 3)], [(1, 2), (1, 4)]]}}, "twice"),
        ({"visit_formula": "~ x"}, "no effect without unscheduled"),
        ({"true_state": "sure"}, "no effect without misclassification"),
        ({**HIDDEN, "initial": [0.5, 0.2]}, "sum to 1"),
        ({"knots": [3, 2]}, "increasing"),
    ],
)
def test_faulty_options_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        build(DATA, **options)


def test_what_can_be_evaluated_but_not_fitted():
    with pytest.raises(DataError, match="collinear"):
        build(DATA.assign(y=2 * DATA.x), "state ~ x + y").fit()
    with pytest.raises(DataError, match="later than the knots 365"):
        build(DATA, knots=[365]).fit()


def by_hand(t, s, u=0, **options):
    data = pd.DataFrame({"id": 1, "t": t, "s": s, "u": u})
    return jmstats.PanelMarkov.from_formula(
        "s ~ 1", data, groups="id", time="t", **{"transitions": {0: [1], 1: [0]}} | options
    )


@pytest.mark.parametrize(
    ("t", "s", "options"),
    [
        ([0, np.nan, 3, 5], [0, 1, 0, 0], {"exact_times": True}),
        ([0, np.nan, 3, 5], [0, 1, 0, 0], {"unscheduled": "u"}),
        ([0, 1, 3, np.nan], [0, 0, 0, 1], {"transitions": {0: [1]}, "exact_states": [1]}),
        ([0, 1, 3, 10], [0, 1, 0, np.nan], {"unscheduled": "u"}),
    ],
)
def test_a_row_is_not_dropped_where_that_would_hide_an_event(t, s, options):
    with pytest.raises(jmstats.DataError, match=r"missing for an exactly timed|closing row has no state"):
        by_hand(t, s, [0, 1, 0, 0], **options)


@pytest.mark.parametrize("censored", [1, 400])
def test_a_state_that_later_rows_rule_out_does_not_cause_underflow(censored):
    t, s = np.linspace(0, 401, censored + 2), [0, *[9] * censored, 0]
    model = by_hand(t, s, transitions={0: [1]}, censored_states={9: [0, 1]})
    assert (model.loglike(np.log([4.0])), *model.score(np.log([4.0]))) == pytest.approx((-1604, -1604))


def test_forecasts_from_first_rows_at_different_times_need_a_start():
    fit = clean_fit(EXAMPLES[2])
    later = EXAMPLES[2].fit(EXAMPLES[2].data.assign(t=lambda d: d["t"] + d["id"]))
    with pytest.raises(ValueError, match="landmark="):
        later.predict(times=[2])
    with pytest.raises(ValueError, match="start="):
        later.occupancy([2], average=True)
    together = EXAMPLES[2].fit(EXAMPLES[2].data.assign(t=lambda d: d["t"] + 65))
    np.testing.assert_allclose(together.predict(times=[67]), fit.predict(times=[2]), rtol=1e-5)
