"""Numbers from R's survival and icenReg, as printed by peers.R."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import jmstats

DATA = jmstats.datasets.load_cosmesis().assign(clinic=lambda d: np.arange(len(d)) % 12)


def model(right="chemo", **options):
    return jmstats.IntervalRegression.from_formula(f"Interval(lower, upper) ~ {right}", DATA, **options)


@pytest.mark.parametrize(
    ("baseline", "expected"),
    [
        ("exponential", [-157.6298093, -0.7644242056, 0.2740405702, 4.118155955]),
        ("weibull", [-149.7569739, -0.5664019216, 0.1677914808, 3.887232045]),
        ("lognormal", [-154.2809688, -0.4157675392, 0.1967720446, 3.536670857]),
        ("loglogistic", [-153.1824557, -0.4767338807, 0.189541907, 3.602878875]),
    ],
)
def test_survreg(baseline, expected):
    fit = model(baseline=baseline, effect="aft").fit()
    assert_allclose([fit.llf, fit.params["chemo"], fit.bse["chemo"], fit.params["Intercept"]], expected, rtol=2e-5)


def test_survreg_strata_sandwiches_and_median():
    assert_allclose(model("1", strata="chemo").fit().llf, -146.2013422)
    aft = model(baseline="exponential", effect="aft")
    assert_allclose(aft.fit(cov_type="HC0").bse["chemo"], 0.2407049845, rtol=2e-5)
    clustered = aft.fit(cov_type="cluster", cov_kwds={"groups": "clinic", "use_correction": False})
    assert_allclose(clustered.bse["chemo"], 0.06881731021, rtol=2e-5)
    assert_allclose(model(effect="aft").fit(cov_type="HC0").bse["chemo"], 0.1600386425, rtol=2e-5)
    median = model().fit().get_prediction({"chemo": 1}, "quantile").summary_frame()
    assert_allclose(median[["estimate", "se"]].iloc[0], [22.2513864, 2.293441369], rtol=2e-5)


@pytest.mark.parametrize(
    ("effect", "baseline", "expected"),
    [
        ("po", "weibull", [-152.3514575, 1.042943233, 0.4026371423]),
        ("po", "lognormal", [-153.6721675, 0.9263268786, 0.3902309675]),
        ("po", "gamma", [-152.4821114, 1.006265387, 0.3970767278]),
        ("ph", "lognormal", [-151.3317199, 0.8789131234, 0.2795166954]),
        ("ph", "loglogistic", [-150.8074054, 0.9115124029, 0.2828659238]),
    ],
)
def test_icenreg_which_centres_covariates_and_models_the_odds_of_survival(effect, baseline, expected):
    fit = model("center(chemo)", baseline=baseline, effect=effect).fit()
    assert_allclose(fit.llf, expected[0], atol=1e-5)
    assert_allclose([fit.params.iloc[1], fit.bse.iloc[1]], expected[1:], rtol=1e-3)


def test_icenreg_turnbull():
    assert_allclose(jmstats.turnbull("Interval(lower, upper) ~ chemo", DATA).llf, [-58.06002195, -67.08766172])
