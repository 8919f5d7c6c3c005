"""Two-state processes whose likelihoods can be worked by hand."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from jmstats import PanelMarkov

BOTH_WAYS, ONE_WAY = {0: [1], 1: [0]}, {0: [1]}


def subject(times, states, transitions, **options):
    data = pd.DataFrame({"id": 1, "t": times, "state": states})
    return PanelMarkov.from_formula("state ~ 1", data, groups="id", time="t", transitions=transitions, **options)


def chance(model, *rates):
    return np.exp(model.loglike(np.log(rates)))


def test_the_same_state_at_two_visits_allows_for_leaving_and_returning():
    seen = chance(subject([0, 1], [0, 0], BOTH_WAYS), 0.3, 0.5)
    unbroken = chance(subject([0, 1], [0, 0], BOTH_WAYS, exact_times=True), 0.3, 0.5)
    assert_allclose([seen, unbroken], [0.7935, 0.7408], atol=5e-5)
    assert seen - unbroken == pytest.approx(0.05268, abs=5e-6)


def test_a_change_of_state_is_any_odd_number_of_moves():
    assert chance(subject([0, 1], [0, 1], BOTH_WAYS), 0.3, 0.5) == pytest.approx(0.3 / 0.8 * (1 - np.exp(-0.8)), 1e-12)


def test_slower_rates_in_both_directions():
    assert chance(subject([0, 1], [0, 0], BOTH_WAYS), 0.2, 0.4) == pytest.approx(0.8496, abs=5e-5)


def test_each_gap_has_its_own_length():
    actual, equal = (chance(subject([0, middle, 4], [0, 0, 1], ONE_WAY), 0.2) for middle in (1, 2))
    assert actual == pytest.approx(np.exp(-0.2) * (1 - np.exp(-0.6)), 1e-12)
    assert equal == pytest.approx(np.exp(-0.4) * (1 - np.exp(-0.4)), 1e-12)


def test_an_absorbing_state_is_interval_censored_unless_it_is_exact():
    assert chance(subject([0, 2], [0, 1], ONE_WAY), 0.1) == pytest.approx(0.1813, abs=5e-5)
    assert chance(subject([0, 2], [0, 1], ONE_WAY, exact_states=[1]), 0.1) == pytest.approx(0.1 * np.exp(-0.2), 1e-12)


def test_ten_events_between_two_and_five_and_their_shortcuts():
    data = pd.DataFrame({"id": np.repeat(range(10), 3), "t": [0, 2, 5] * 10, "state": [0, 0, 1] * 10})
    fit = PanelMarkov.from_formula("state ~ 1", data, groups="id", time="t", transitions=ONE_WAY).fit()
    rates = np.exp(fit.shortcuts().iloc[0][["estimate", "midpoint", "single_jump", "equal_gaps"]])
    assert_allclose(rates, [np.log(2.5) / 3, 1 / 3.5, 1 / 5, np.log(2) / 2.5], 1e-7)
    assert_allclose(rates[:2], [0.3054, 0.2857], atol=5e-5)
