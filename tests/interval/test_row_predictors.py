"""A distribution with three row-level predictors: a Weibull mixture-cure model, through the package's own assembly."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, optimize, special

from jmstats.components.baselines import BASELINES
from jmstats.intake.events import Events
from jmstats.interval.likelihood.kernel import IntervalLikelihood
from jmstats.interval.prediction.curves import FittedRows
from jmstats.interval.prediction.quantities import CurveRequest
from jmstats.interval.structure.form import HazardForm, StratumParameters
from jmstats.interval.structure.rows import CovariateRows, PredictorRows
from tests.cohorts.interval import cohort
from tests.interval.oracle import numerical_derivative

DATA = cohort(60, 3, exact=0.3, late=0.4)
X, ARM, ONES = DATA["x"].to_numpy(), DATA["arm"].to_numpy(float), np.ones(len(DATA))
ENTRY, LEFT, RIGHT = (DATA[name].to_numpy(float) for name in ("entry", "left", "right"))
STRATUM = (DATA["site"] == "west").to_numpy(int)
WEIGHTS = np.arange(len(DATA)) % 4.0
TIME_UNIT, CONTRAST, NONE = 3.0, 7, np.empty(0, int)
THETA = np.array([-1.8, 0.5, -0.3, 0.2, 0.15, -0.8, 0.4, 0.25])
# The positions of the coefficients of the level, the log shape and the log odds of cure.
LAYOUTS = {"separate": ([0, 1, 2], [3, 4], [5, 6]), "with a common effect": ([0, 1, 2], [3, 4], [5, 1])}
every_layout = pytest.mark.parametrize("layout", LAYOUTS)


FORM = HazardForm(
    baseline=BASELINES["weibull"](),
    effect="ph",
    anchor="ph",
    time_unit=TIME_UNIT,
    strata=[StratumParameters(NONE, contrast, NONE, False) for contrast in (NONE, np.array([CONTRAST]))],
    has_cure=True,
)


def rows_of(layout):
    level, shape, cure = map(np.array, LAYOUTS[layout])
    predictors = [
        PredictorRows(level, np.array([ONES, X, ARM]), 0.1 * X**2),
        PredictorRows(shape, np.array([ONES, ARM])),
        PredictorRows(cure, np.array([ONES, X]), 0.3 * ARM),
    ]
    return CovariateRows(predictors, STRATUM)


def likelihood_of(layout, whitenings=None):
    events = Events(ENTRY, LEFT, RIGHT, np.where(np.inf > RIGHT, 0, -1))
    whitenings = whitenings or [np.eye(len(positions)) for positions in LAYOUTS[layout]]
    return IntervalLikelihood(FORM, rows_of(layout), events, np.arange(len(DATA)), whitenings)


def closed_form(layout, theta, t):
    """Return each row's survival and density. The parameters may be complex."""
    level, shape, cure = (theta[positions] for positions in LAYOUTS[layout])
    rate = np.exp(level[0] + level[1] * X + level[2] * ARM + 0.1 * X**2 + theta[CONTRAST] * STRATUM)
    power = np.exp(shape[0] + shape[1] * ARM)
    cured = 1 / (1 + np.exp(-(cure[0] + cure[1] * X + 0.3 * ARM)))
    usable = np.where((t > 0) & (t < np.inf), t, 1.0)
    hazard = rate * usable**power
    uncured = (1 - cured) * np.exp(-hazard)
    return np.select([t == 0, t == np.inf], [1, 0], cured + uncured), uncured * hazard * power / usable


def loglikeobs(layout, theta):
    at_entry, at_left, at_right = (closed_form(layout, theta, t)[0] for t in (ENTRY, LEFT, RIGHT))
    return np.log(np.where(LEFT == RIGHT, closed_form(layout, theta, LEFT)[1], at_left - at_right) / at_entry)


def score_obs(layout, theta):
    """Differentiate the closed form by a complex step, which is exact to rounding error."""
    return np.array([loglikeobs(layout, theta + 1e-30j * step).imag * 1e30 for step in np.eye(len(theta))]).T


def test_the_cohort_has_every_kind_of_row():
    kinds = Events(ENTRY, LEFT, RIGHT, np.where(np.inf > RIGHT, 0, -1)).kinds()
    assert all((rows & (WEIGHTS > 0)).any() for rows in [*kinds.values(), ENTRY > 0])


@every_layout
def test_value_score_and_hessian(layout):
    likelihood = likelihood_of(layout)
    values, scores = likelihood.by_subject(THETA, 1)
    assert_allclose(values, loglikeobs(layout, THETA), 1e-11)
    assert_allclose(scores, score_obs(layout, THETA), 1e-9, 1e-12)
    total = likelihood.total(THETA, WEIGHTS, 2)
    assert_allclose([total.value, likelihood.total(THETA, WEIGHTS, 0).value], WEIGHTS @ values, 1e-13)
    assert_allclose(total.score, WEIGHTS @ score_obs(layout, THETA), 1e-10)
    assert_allclose(total.hessian, numerical_derivative(lambda at: WEIGHTS @ score_obs(layout, at), THETA), 1e-7, 1e-8)
    assert_allclose(total.score, numerical_derivative(lambda at: likelihood.total(at, WEIGHTS, 0).value, THETA), 1e-6)


def test_each_predictor_has_its_own_whitening():
    rng, matrix = np.random.default_rng(0), np.eye(len(THETA))
    whitenings = [np.eye(len(at)) + np.triu(rng.uniform(size=(len(at), len(at)))) for at in LAYOUTS["separate"]]
    for positions, whitening in zip(LAYOUTS["separate"], whitenings):
        matrix[np.ix_(positions, positions)] = whitening
    plain = likelihood_of("separate").total(THETA, WEIGHTS, 2)
    whitened = likelihood_of("separate", whitenings).total(np.linalg.solve(matrix, THETA), WEIGHTS, 2)
    assert_allclose(whitened.score, plain.score @ matrix, 1e-10)
    assert_allclose(whitened.hessian, matrix.T @ plain.hessian @ matrix, 1e-10)


def predicted(fitted, request):
    """Return the values, (rows, points), and their gradients, (rows, points, parameters)."""

    def stacked(curves, where):
        jet = request.evaluate(curves)
        return np.vstack([jet.value, curves.gradient(jet)]).T.reshape(len(curves.rows), len(request.points), -1)

    both = fitted.by_row(stacked, tracked=True, repeats=len(request.points))
    return both[..., 0], both[..., 1:]


@every_layout
@pytest.mark.parametrize("which", ["survival", "hazard", "restricted_mean", "quantile"])
def test_the_fitted_curves_and_their_gradients(layout, which):
    def survival(t):
        return closed_form(layout, THETA, t * ONES)[0] / closed_form(layout, THETA, ONES)[0]

    def quantile(level):
        return [optimize.brentq(lambda t, i=i: survival(t)[i] - (1 - level), 1, 99) for i in range(len(DATA))]

    expected = {
        "survival": survival,
        "hazard": lambda t: np.divide(*closed_form(layout, THETA, t * ONES)[::-1]),
        "restricted_mean": lambda t: 1 + integrate.quad_vec(survival, 1, t)[0],
        "quantile": quantile,
    }[which]
    times, quantiles = (None, [0.005, 0.02]) if which == "quantile" else ([2.0, 5.0], None)
    request, fitted = CurveRequest.read(which, times, 1.0, quantiles), FittedRows(FORM, THETA, rows_of(layout))
    values, gradients = predicted(fitted, request)
    assert_allclose(values.T, [expected(point) for point in request.points], 1e-7)
    differences = numerical_derivative(lambda at: predicted(replace(fitted, theta=at), request)[0], THETA)
    assert_allclose(gradients, np.moveaxis(differences, 0, -1), 1e-5, 1e-8)


def test_a_cured_share_leaves_no_mean_and_no_late_quantile():
    fitted = FittedRows(FORM, THETA, rows_of("separate"))
    cured = special.expit(fitted.rows.predictors[2].linear(THETA))
    medians, _ = predicted(fitted, CurveRequest.read("quantile", None, None))
    assert (np.isinf(medians[:, 0]) == (cured > 0.5)).all() and (cured > 0.5).any()
    assert np.isinf(predicted(fitted, CurveRequest.read("mean", None, None))[0]).all()
