"""Goodness of fit, the audit, simulation's schedule, and the plots."""

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose

from tests.cohorts.panel import cohort, truth
from tests.panel.schemes import build, fitted


@pytest.mark.parametrize(
    ("departure", "tests"),
    [
        ({"change": (3.0, 2.0)}, ["constant rates"]),
        ({"fresh": (1.0, 3.0)}, ["markov", "pearson"]),
        ({}, ["groups of arm"]),
    ],
)
def test_each_test_finds_its_departure(departure, tests):
    report = build(cohort(1000, 0, **departure)).fit().gof(by="arm")
    assert (report.tests.loc[tests, "pvalue"] < 0.001).all()
    assert any(finding.startswith(tests[0]) for finding in report.findings)


def test_the_tables_hold_every_gap_and_agree_with_a_true_model():
    fit = build(cohort(2000, 1), "state ~ x + arm").fit()
    report = fit.gof()
    assert report.tests["pvalue"].min() > 0.01
    table = report.tables["Pairs by time"]
    assert_allclose(table["observed"].groupby(["from", "to"]).sum().unstack(), fit.model.pairs()[[1, 2, 3, 4]])
    assert ((table["observed"] - table["expected"]) / np.sqrt(table["expected"])).abs().max() < 3.5
    dead = fit.prevalence([2, 8]).xs(4, level="state")
    assert_allclose(dead["observed"], dead["expected"], atol=2.5)


def findings(data, **options):
    return " ".join(build(data, **options).audit().findings)


def test_the_audit_finds_what_is_there_and_no_more():
    data = cohort(500, 0)
    assert findings(data) == "Nothing calls for a change."
    assert "followed_until" in findings(data[(data.state == 4) | (data.t < 4)], followed_until="last_row")
    assert "followed_until" not in findings(cohort(500, 0, closing=False), followed_until="last_row")
    gap = data.groupby("id").t.diff().fillna(0) * np.where(data.groupby("id").state.shift() == 3, 0.5, 1)
    said = findings(data.assign(t=gap.groupby(data.id).cumsum()))
    assert "ignorable" in said and "informative" not in said
    assert "fall on the times of visits" in findings(
        cohort(500, 0, gaps=(1, 1), exact_death=False, closing=False), followed_until="last_row"
    )
    yearly = cohort(500, 0, gaps=(1, 1))
    assert "name the states in exact_states" in findings(yearly, exact_states=[])
    assert "look rounded" in findings(yearly.assign(t=np.ceil(yearly.t * 4) / 4))


def test_simulated_schedules_do_not_follow_the_observed_outcome():
    data = cohort(1500, 0)
    model = build(data, "state ~ x + arm")
    immortal = {name: -30.0 if "->4.Intercept" in name else value for name, value in truth().items()}
    ends = model.simulate(immortal, rng=0).groupby("id").t.max()
    died = data.groupby("id").state.last() == 4
    assert ends[died].mean() == pytest.approx(ends[~died].mean(), abs=0.3)
    assert ends.mean() == pytest.approx(7.5, abs=0.2)
    fixed = model.simulate(truth(), rng=0, visits=[0, 1, 3])
    assert set(fixed.t[fixed.state != 4]) == {0, 1, 3}
    pd.testing.assert_frame_equal(fixed, model.simulate(truth(), rng=0, visits=[0, 1, 3]))


def test_plots_draw_the_numbers():
    fit = fitted("visits")
    axes = Figure().subplots(1, 4)
    assert fit.plot_prevalence([1, 2], ax=axes[0]) is axes[0].figure
    assert_allclose(axes[0].lines[0].get_ydata(), fit.prevalence([1, 2])["expected"].xs(1, level="state"))
    fit.plot_states(ax=axes[1])
    assert f"{fit.qmatrix().loc[2, 3]:#.3g}" in [text.get_text() for text in axes[1].texts]
    fit.plot_residuals(ax=axes[2])
    assert len(axes[2].lines[1].get_ydata()) == fit.residuals().count()
    fit.plot_forest(ax=axes[3])
    assert len(axes[3].get_yticks()) == 7
