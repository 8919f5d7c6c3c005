"""A marker recorded at the very time of an exact event: densities that can be worked out by hand."""

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, stats

import jmstats


def one_subject(time, y, formula="y ~ t", **options):
    data = pd.DataFrame({"id": [1], "t": [time], "y": [y], "end": [time], "died": [1]})
    options = {"event_formula": "Surv(end, died) ~ 1", "baseline": "exponential", "tie_order": "before"} | options
    return jmstats.JointMarkerEvent.from_formula(formula, data, groups="id", time="t", **options)


def densities(model, values, effect):
    params = dict.fromkeys(model.exog_names, 0.0) | values
    return np.exp(model.conditional_loglike(params, {1: [effect]}).loc[1])


def line(intercept, slope, sd, rate):
    return {
        "marker.Intercept": intercept,
        "marker.t": slope,
        "marker.log_sigma": np.log(sd),
        "event.Intercept": np.log(rate),
    }


@pytest.mark.parametrize(
    ("time", "y", "values", "expected"),
    [
        (3, 12.4, line(11.5, 0.4, 1.5, 0.08), (0.2607, 0.06293, 0.01641)),
        (4, 9.0, line(8, 0.2, 2, 0.05), (0.1985, 0.04094, 0.008125)),
    ],
)
def test_marker_density_times_event_density(time, y, values, expected):
    found = densities(one_subject(time, y), values, 0)
    assert (found["marker"], found["event"], found.prod()) == pytest.approx(expected, rel=3e-4)


SHARED = {"marker.Intercept": 10, "event.Intercept": np.log(0.1), "assoc.shared.Intercept": 0.3}


@pytest.mark.parametrize(("effect", "expected"), [(-1, (0.1497, 0.06388, 0.009565)), (1, (0.3332, 0.1030, 0.03434))])
def test_a_shared_effect_changes_both_factors(effect, expected):
    found = densities(one_subject(2, 10.4, "y ~ 1", association="shared"), SHARED, effect)
    assert (found["marker"], found["event"], found.prod()) == pytest.approx(expected, rel=5e-4)


def test_densities_of_a_quarter_and_four_hundredths_multiply():
    values = line(5, 0, 4 / np.sqrt(2 * np.pi), 0.04)
    assert densities(one_subject(0, 5.0), values, 0).prod() == pytest.approx(0.010)


def test_the_product_is_integrated_and_not_each_factor():
    model = one_subject(2, 10.4, "y ~ 1", association="shared")

    def integral(which):
        return integrate.quad(lambda b: densities(model, SHARED, b)[which].prod() * stats.norm.pdf(b), -7, 7)[0]

    params = dict.fromkeys(model.exog_names, 0.0) | SHARED | {"re.chol[Intercept,Intercept]": 1}
    assert np.exp(model.loglike(params)) == pytest.approx(integral(["marker", "event"]), rel=1e-7)
    assert np.exp(model.loglike(params)) != pytest.approx(integral(["marker"]) * integral(["event"]), rel=1e-2)


@pytest.mark.parametrize("outcome", ["Surv(end, died)", "Surv(end, died, resolution=1)"])
def test_matching_times_do_not_establish_the_order(outcome):
    with pytest.raises(jmstats.DataError, match=r"tied.* 1 row \(id 1\).*'before'.*'after'.*'unknown'.*'drop'"):
        one_subject(4, 9.0, event_formula=f"{outcome} ~ 1", tie_order=None)


def test_a_rounded_time_has_a_probability():
    model = one_subject(4, 9.0, event_formula="Surv(end, died, resolution=1) ~ 1")
    assert densities(model, line(8, 0.2, 2, 0.05), 0)["event"] == pytest.approx(np.exp(-0.175) - np.exp(-0.225))


def test_a_later_specimen_takes_the_post_event_density():
    values = line(8, 0.2, 2, 0.05) | {"post.Intercept": -3, "post.log_sigma": np.log(1.5)}
    assert densities(one_subject(4, 9.0, tie_order="after"), values, 0)["marker"] == pytest.approx(
        stats.norm.pdf(9, 5.8, 1.5)
    )
