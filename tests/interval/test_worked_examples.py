"""Small cases that can be worked with a pencil."""

import numpy as np
import pytest
from pytest import approx

from jmstats import IntervalExponential


def exponential(left, right):
    return IntervalExponential.from_formula("Interval(left, right) ~ 1", {"left": left, "right": right})


def probability(left, right, rate):
    return np.exp(exponential([left], [right]).loglike([np.log(rate)]))


def test_ten_events_in_one_interval_against_their_midpoints():
    fit = exponential([2] * 10, [5] * 10).fit()
    assert np.exp(fit.params["Intercept"]) == approx(np.log(2.5) / 3) == approx(0.3054, abs=5e-5)
    rates = np.exp(fit.shortcuts().loc["Intercept"])
    assert rates["midpoint"] == approx(1 / 3.5) == approx(0.2857, abs=5e-5)
    assert rates["right_end"] == approx(1 / 5)


@pytest.mark.parametrize("rate", [0.1, 0.7])
def test_an_interval_contributes_its_probability_and_not_a_density(rate):
    assert probability(1, 4, rate) == approx(np.exp(-rate) - np.exp(-4 * rate))
    assert probability(2.5, 2.5, rate) == approx(rate * np.exp(-2.5 * rate))
    assert probability(1, 4, rate) > 3 * probability(2.5, 2.5, rate)


def test_the_actual_visit_times_matter():
    assert probability(1, 4, 0.2) == approx(np.exp(-0.2) * (1 - np.exp(-0.6))) == approx(0.3694, abs=5e-5)
    assert probability(2, 4, 0.2) == approx(np.exp(-0.4) * (1 - np.exp(-0.4))) == approx(0.2210, abs=5e-5)


def test_an_event_before_the_first_visit():
    assert probability(0, 2, 0.1) == approx(0.1813, abs=5e-5)
