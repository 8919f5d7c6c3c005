"""Small damaged frames under every scheme give a DataError, or a fit on which everything works."""

import warnings

import numpy as np
import pytest

from jmstats import DataError
from tests.panel.schemes import SCHEMES, build, scheme


def damaged(seed):
    rng = np.random.default_rng(seed)
    data, options = scheme(list(SCHEMES)[seed % len(SCHEMES)], 24)
    data = data[data.id.isin(rng.choice(data.id.unique(), rng.choice([1, 3, 12])))].reset_index(drop=True)
    for column in rng.choice(["id", "t", "state", "x", "arm", "sure"], rng.integers(3)):
        other = np.nan if rng.random() < 0.7 else data[column].sample(frac=1, random_state=seed).to_numpy()
        data[column] = data[column].astype(float).mask(rng.random(len(data)) < 0.15, other)
    return data[rng.random(len(data)) < rng.choice([0.7, 1, 1])], options


@pytest.mark.parametrize("seed", range(20))
def test_a_fit_or_a_data_error(seed):
    data, options = damaged(seed)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The (data do not determine|fit did not converge)")
        try:
            model = build(data, "state ~ x" if "shared" in options or seed % 3 == 0 else "state ~ 1", **options)
            assert model.audit().findings
            assert model.simulate(model.start_params, rng=0)["id"].nunique() == model.nobs
            fit = model.fit(maxiter=6)
        except DataError as error:
            assert str(error).endswith(".")
            return
    assert np.isfinite(fit.llf) and "Subjects" in str(fit.summary())
    assert fit.gof().tests["pvalue"].between(0, 1).all()
    assert len(fit.true_states()) == len(fit.residuals()) == len(fit.unseen_moves()) == len(data)
    assert len(model._sample.time) + sum(model._sample.table.dropped.values()) == len(data)
