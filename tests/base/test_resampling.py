import joblib
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster

import jmstats
from tests.estimators import EXAMPLES, clean_fit, every_estimator


@every_estimator
def test_the_answer_is_the_same_for_any_number_of_jobs(example):
    serial, parallel = (clean_fit(example).bootstrap(6, rng=3, n_jobs=jobs) for jobs in (1, 2))
    pd.testing.assert_frame_equal(serial.draws, parallel.draws, rtol=1e-9)
    assert serial.draws.shape == (6, len(serial.params))


@every_estimator
def test_a_replicate_is_a_fit_to_resampled_subjects(example):
    fit = clean_fit(example)
    seed = np.random.default_rng(1).integers(2**63, size=2)[0]
    counts = np.random.default_rng(seed).multinomial(fit.nobs, np.full(fit.nobs, 1 / fit.nobs))
    expected = example.fit(example.data.assign(w=counts[example.data["id"] - 1]), weights="w")
    np.testing.assert_allclose(fit.bootstrap(2, rng=1).draws.loc[0], expected.params, atol=1e-4)


def test_standard_errors_agree_with_the_sandwich_also_for_clusters():
    example = EXAMPLES[0]
    model = example.build(pd.concat([example.data] * 4), "x")
    for options in ({"cov_type": "HC0"}, {"cov_type": "cluster", "cov_kwds": {"groups": "id"}}):
        fit = model.fit(**options)
        np.testing.assert_allclose(fit.bootstrap(300, rng=0).summary_frame()["se"], fit.bse, rtol=0.15)


def test_a_resample_without_events_in_a_group_keeps_its_other_draws(capsys):
    example = EXAMPLES[0]
    events = np.isfinite(example.data["right"])
    fit = example.fit(
        example.data.assign(rare=(events.cumsum() == 3) & events | (~events & example.data["flag"])), "rare"
    )
    with pytest.warns(jmstats.EstimationWarning, match="Some resamples do not determine 'rare"):
        found = fit.bootstrap(30, rng=0, disp=True)
    table = found.summary_frame()
    assert found.failed == 0 and 3 < (found.draws["rare[T.True]"] == -np.inf).sum() < 20
    assert np.isfinite(table.loc["Intercept"]).all() and np.isfinite(table.loc["rare[T.True]", "ci_upper"])
    assert np.isnan(table.loc["rare[T.True]", "se"]) and table.loc["rare[T.True]", "ci_lower"] == -np.inf
    assert "30/30" in capsys.readouterr().err


def test_a_dask_cluster_serves_through_joblib():
    fit = clean_fit(EXAMPLES[3])
    with (
        LocalCluster(n_workers=1, threads_per_worker=2, host="127.0.0.1", dashboard_address=None) as cluster,
        Client(cluster) as client,
        joblib.parallel_config("dask"),
    ):
        found = fit.bootstrap(6, rng=3, n_jobs=-1)
        assert sum(client.run(lambda dask_worker: dask_worker.state.executed_count).values()) > 0
    pd.testing.assert_frame_equal(found.draws, fit.bootstrap(6, rng=3).draws, rtol=1e-9)
