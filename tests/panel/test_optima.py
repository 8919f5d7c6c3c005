"""Competing optima, and ridges."""

import numpy as np
import pytest

import jmstats
from tests.panel import tables
from tests.panel.schemes import quiet_fit


@pytest.mark.parametrize("seed", [40, 55])
def test_restarts_reach_the_highest_optimum_and_a_given_start_is_kept(seed):
    """The first climb ends on a plateau for one table, and at a firm but lower optimum for the other."""
    table = tables.draw(seed)
    model = tables.model(*table)
    fit, first = quiet_fit(model), quiet_fit(model, start_params=model.start_params)
    assert fit.converged and fit.llf > tables.highest(*table, starts=30) - 0.05 > first.llf + 100


def test_rates_that_run_off_together_are_all_named_and_what_they_leave_is_estimated():
    # States 0 and 1 are mixed within the gap, so only the ratio of the rates between them has a limit.
    allowed = np.array([[0, 1, 0, 0], [1, 0, 1, 0], [0, 0, 0, 1], [0, 0, 0, 0]], bool)
    counts = np.array([[280, 420, 200, 100], [320, 380, 200, 100], [0, 0, 600, 400], [0, 0, 0, 0]])
    with pytest.warns(jmstats.EstimationWarning, match="do not determine"):
        fit = tables.model(allowed, counts).fit()
    assert fit.undetermined == ["0->1.Intercept", "1->0.Intercept"]
    assert fit.qmatrix().isna().loc[[0, 1], [0, 1]].all(axis=None) and fit.sojourn(ci=True).loc[0].isna().all()
    assert fit.pmatrix(tables.GAP).loc[2, 3] == pytest.approx(0.4, abs=0.1)
