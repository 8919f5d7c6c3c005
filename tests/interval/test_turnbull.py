import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from statsmodels.duration.survfunc import SurvfuncRight

import jmstats
from jmstats import DataError, EstimationWarning, turnbull
from tests.cohorts.interval import cohort

PLAIN = "Interval(left, right) ~ 1"


def overlapping(n, seed):
    """Long intervals, most of which overlap one another."""
    rng = np.random.default_rng(seed)
    left = rng.uniform(0, 1, n)
    return pd.DataFrame({"left": left, "right": left + rng.uniform(0.5, 1, n), "entry": 0.0})


@pytest.mark.parametrize(
    "data",
    [
        cohort(400, 0),
        cohort(900, 1, exact=0.5),
        cohort(400, 2, visits=1, gaps=(0.1, 9)),
        cohort(400, 3, exact=0.2, late=0.6),
        cohort(300, 4, exact=0.2).round(0).query("right > 0"),
        overlapping(500, 5),
    ],
)
def test_no_time_could_take_mass_and_raise_the_likelihood(data):
    found = turnbull("Interval(left, right, entry=entry) ~ 1", data)
    left, right, entry = (data[[name]].to_numpy() for name in ("left", "right", "entry"))
    ends = np.unique(np.r_[left, entry, right[right < np.inf, None], [[99]]])
    support, mass = np.minimum(found.intervals.right.to_numpy(), 99), found.intervals.mass.to_numpy()

    def holds(times):
        return ((left < times) | (left == right) & (left == times)) & (times <= right)

    chance, entered = holds(support) @ mass, (support > entry) @ mass
    anywhere = np.r_[ends[1:], (ends[1:] + ends[:-1]) / 2]
    assert ((1 / chance) @ holds(anywhere) - (1 / entered) @ (anywhere > entry)).max() < 1e-5
    assert_allclose([mass.sum(), np.log(chance / entered).sum()], [1, found.llf.iloc[0]])


def test_exact_times_give_kaplan_meier():
    data = cohort(200, 6).round({"time": 1}).query("time > 0")
    expected = SurvfuncRight(data.time, data.status)
    assert_allclose(
        turnbull("Surv(time, status) ~ 1", data).predict(expected.surv_times).iloc[0], expected.surv_prob, atol=1e-9
    )


def test_the_curve_is_undefined_inside_its_intervals():
    found = turnbull(PLAIN, {"left": [0, 1, 4, 6], "right": [3, 2, 4, np.nan]})
    assert_allclose(found.intervals, [[1, 2, 0.5, 0.5], [4, 4, 0.25, 0.25], [6, np.inf, 0.25, 0]])
    assert_allclose(found.predict([0, 1, 1.5, 2, 4, 6, 7]).iloc[0], [1, 1, np.nan, 0.5, 0.25, 0.25, np.nan])
    assert_allclose(found.bounds([1.5, 7]), [[0.5, 1], [0, 0.25]])
    assert_allclose(found.bounds([1.5, 5], landmark=1.5), [[1, 1], [0.25, 0.5]])


def test_one_common_point_no_events_and_an_event_at_zero():
    assert_allclose(turnbull(PLAIN, {"left": [0, 1, 2], "right": [5, 3, 9]}).intervals, [[2, 3, 1, 0]])
    assert_allclose(turnbull(PLAIN, {"left": [1, 2], "right": np.inf}).intervals, [[2, np.inf, 1, 0]])
    assert_allclose(turnbull(PLAIN, {"left": [0, 2], "right": [0, 3]}).predict([0, 1]), [[0.5, 0.5]])


def test_groups_weights_and_start_stop_rows():
    data = cohort(200, 7).assign(w=lambda d: d.id % 3)
    found = turnbull("Interval(left, right) ~ site + C(arm)", data, weights="w")
    part = data.query("site == 'west' and arm == 1")
    assert_allclose(
        found.intervals.loc[("west", 1)], turnbull(PLAIN, part.loc[part.index.repeat(part.w)]).intervals, atol=1e-7
    )
    assert found.nobs.sum() == data.w.sum()
    assert "66 rows dropped: weight 0" in repr(found)
    halves = pd.concat([data.assign(time=data.time / 2, status=0), data.assign(entry=data.time / 2)])
    spells = turnbull("Surv(entry, time, status) ~ 1", halves, groups="id")
    assert_allclose(spells.intervals, turnbull("Surv(time, status) ~ 1", data).intervals, atol=1e-8)
    assert spells.nobs.tolist() == [200]


def test_a_risk_set_that_empties_is_reported():
    data = {"entry": [1, 3, 3, 3], "time": [2, 4, 5, 6], "died": [1, 1, 1, 0]}
    with pytest.warns(EstimationWarning, match="falls to 0 before"):
        found = turnbull("Surv(entry, time, died) ~ 1", data)
    assert_allclose(found.predict([4, 5], landmark=3), [[2 / 3, 1 / 3]])


def test_a_measurement_cannot_define_groups():
    with pytest.raises(DataError, match="more than 250 curves"):
        turnbull("Interval(left, right) ~ x", cohort(300, 8))


def test_rounding_error_between_ends_opens_no_interval():
    curve = jmstats.turnbull("Surv(t, e, resolution=0.1) ~ 1", pd.DataFrame({"t": np.arange(1, 11) / 10, "e": 1}))
    np.testing.assert_allclose(curve.intervals["mass"], [0.1] * 10)
    np.testing.assert_allclose(curve.predict([0.15, 0.55]), [[0.9, 0.5]])
    women, formula = jmstats.datasets.load_cosmesis(), "Interval(lower, upper) ~ 1"
    tenths = women.assign(lower=women["lower"] / 10, upper=women["upper"] * 0.1)
    np.testing.assert_allclose(
        jmstats.turnbull(formula, tenths).predict([1.2]), jmstats.turnbull(formula, women).predict([12])
    )
