"""Random damage to a frame gives a fit that can be printed, or a DataError, and nothing else."""

import warnings

import numpy as np
import pytest
from statsmodels.tools.sm_exceptions import ModelWarning

from jmstats import DataError
from tests.estimators import every_estimator

CELLS = [np.nan, None, np.inf, -np.inf, 0, -1, 2, 1e6, 1e-12, 0.5, "", " ", "x", "1", True]


def damage(data, rng):
    column, some = rng.choice(data.columns), rng.random(len(data)) < rng.choice([0.01, 0.1, 0.6, 1.0])
    match rng.integers(8):
        case 0:
            return data[~some]
        case 1:
            return data[data["id"].isin(data["id"].unique()[: rng.integers(1, 12)])]
        case 2:
            return data.iloc[np.r_[np.arange(len(data)), np.flatnonzero(some)]]
        case 3:
            return data.assign(**{column: data[column].to_numpy()[rng.permutation(len(data))]})
        case 4:
            return data.astype({column: rng.choice(["category", "object", "string"])})
        case 5:
            return data.assign(**{column: data[column].round()}) if data[column].dtype.kind == "f" else data
    return data.assign(
        **{column: data[column].astype(object).mask(some, CELLS[rng.integers(len(CELLS))])}
    ).infer_objects()


def attempt(example, seed):
    rng, data = np.random.default_rng(seed), example.data
    for _ in range(rng.integers(1, 3)):
        data = damage(data, rng)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ModelWarning)
        try:
            fit = example.build(data).fit(maxiter=40)
        except DataError:
            return "refused"
        assert np.isfinite(fit.llf)
        assert ("Warning" in str(fit.summary())) or (fit.converged and fit.bse.notna().all())
    return "fitted"


@every_estimator
@pytest.mark.parametrize("batch", range(3))
def test_a_fit_or_a_data_error(example, batch):
    assert {attempt(example, seed) for seed in range(20 * batch, 20 * batch + 20)} == {"fitted", "refused"}
