"""Numbers from R's survival, icenReg and flexsurv, as printed by peers_steps_and_tails.R."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import jmstats

PBC = jmstats.datasets.load_pbc().drop_duplicates("id").assign(clinic=lambda d: d["id"] % 20)
WOMEN = jmstats.datasets.load_cosmesis().query("lower < upper")


def model(terms, **options):
    return jmstats.IntervalRegression.from_formula(f"Surv(followup, died) ~ {terms}", PBC, **options)


def test_coxph_and_what_follows_it():
    cox = model("age + albumin", baseline="nonparametric")
    fit = cox.fit()
    ratio = fit.compare_lr_test(model("1", baseline="nonparametric").fit())[0]
    assert_allclose(
        [*fit.params, *fit.bse, ratio], [0.038120807, -1.5288259, 0.0083900601, 0.20445196, 79.075371], 1e-5
    )
    curve = fit.get_prediction({"age": 60, "albumin": 3.2}, times=[2, 8]).summary_frame()
    expected = [[0.81548026, 0.3044768], [0.029900665, 0.043707656], [0.7481665, 0.22166569], [0.86640013, 0.39116943]]
    assert_allclose(curve.T, expected, 1e-5)
    assert_allclose(fit.gof().tests["statistic"], [0.0091600519, 6.2146699], 1e-4)
    assert_allclose(fit.residuals()[:3], [0.66069232, -0.58211798, 0.64774545], 1e-6)
    clustered = cox.fit(cov_kwds={"groups": "clinic", "use_correction": False})
    assert_allclose(clustered.bse, [0.0079128578, 0.20804844], 1e-5)


def test_survfits_restricted_means_and_medians():
    curves = jmstats.turnbull("Surv(followup, died) ~ trt", PBC)
    means = curves.get_prediction([10], which="restricted_mean")
    assert_allclose([means.predicted, means.se], [[7.2590801, 7.2901703], [0.287349, 0.2718759]], 1e-6)
    assert_allclose(curves.predict(which="quantile")[0.5], [9.431896, 9.7850787], 1e-6)


@pytest.mark.parametrize(("effect", "expected"), [("ph", [-128.71759, 0.92360143]), ("po", [-130.82294, 0.98715923])])
def test_ic_sp(effect, expected):
    formula = "Interval(lower, upper) ~ chemo"
    fit = jmstats.IntervalRegression.from_formula(formula, WOMEN, baseline="nonparametric", effect=effect).fit()
    assert_allclose([fit.llf, fit.params["chemo"]], expected, 1e-5)


@pytest.mark.filterwarnings("ignore:The fitted spline falls")
@pytest.mark.parametrize(
    ("options", "llf", "expected"),
    [
        (
            {"baseline": "royston_parmar", "knots": 1, "shape_formula": "~ albumin"},
            -478.58427,
            {
                "Intercept": (5.5728891, 1.0923629),
                "baseline.gamma1": (0.51542086, 1.3343146),
                "baseline.gamma2": (0.11137924, 0.14133349),
                "albumin": (-2.531892, 0.34505655),
                "baseline.gamma1.albumin": (0.25189021, 0.4479452),
            },
        ),
        (
            {"baseline": "gengamma", "effect": "aft", "shape_formula": "~ trt"},
            -511.52205,
            {
                "trt": (-0.055619667, 0.28238349),
                "baseline.log_sigma.trt": (-0.15182038, 0.60095783),
                "baseline.q.trt": (0.056706267, 1.0553306),
            },
        ),
        (
            {"baseline": "gompertz", "shape_formula": "~ albumin"},
            -479.05255,
            {"albumin": (-2.2309897, 0.27535248), "baseline.slope.albumin": (0.18431349, 0.065875451)},
        ),
    ],
)
def test_flexsurv_with_covariates_on_the_shape(options, llf, expected):
    fit = model(options["shape_formula"][2:], **options).fit()
    estimates, errors = np.transpose(list(expected.values()))
    assert fit.llf == pytest.approx(llf, abs=1e-4)
    assert_allclose(fit.params[list(expected)] / errors, estimates / errors, atol=0.01)
    assert_allclose(fit.bse[list(expected)], errors, 0.01)
