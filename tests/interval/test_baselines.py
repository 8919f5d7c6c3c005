"""Each baseline's formulas, with shape parameters that are shared and that differ between rows."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from jmstats.components.baselines import BASELINES, LogLinearBaseline
from jmstats.numerics.jets import Jet, row_predictors, shared_parameters

TIMES, WEIGHTS = np.array([0.2, 0.9, 1.4, 2.6, 3.3]), np.array([1.0, 2.0, 0.0, 1.0, 3.0])
METHODS = ["cumulative_hazard", "log_hazard"]


def baseline_of(kind, accelerated=False):
    cls = BASELINES[kind]
    return (cls((1.0, 2.0), (0.5 if cls.logarithmic else 0.0, 3.0)) if cls.has_knots else cls()).on_clock(
        1.0, accelerated
    )


def clock(baseline, times=TIMES):
    return np.log(times) if baseline.logarithmic else times


def typical_shape(baseline):
    return baseline.constant_rate + np.linspace(0.1, -0.1, len(baseline.names)) + 0.5 * (not baseline.has_knots)


def check_derivatives(function, at, n_predictors):
    """`function(at)` is a jet, where `at` holds a shift of each predictor and then the shared parameters."""
    n_shared = len(at) - n_predictors

    def gradient(at):
        jet = function(at)
        by_predictor = [np.sum(WEIGHTS * jet.by_predictor.get(j, 0.0)) for j in range(n_predictors)]
        return np.r_[by_predictor, np.zeros(n_shared) if jet.by_shared is None else (jet.by_shared * WEIGHTS).sum(1)]

    steps = 1e-5 * np.eye(len(at))
    differences = [WEIGHTS @ (function(at + d).value - function(at - d).value) / 2e-5 for d in steps]
    assert_allclose(gradient(at), differences, 1e-6, 1e-7)
    parts = function(at).hessian(WEIGHTS, n_predictors, n_shared)
    mixed = parts.mixed.sum(axis=2)
    hessian = np.block([[parts.by_predictors.sum(axis=2), mixed], [mixed.T, parts.by_shared]])
    assert_allclose(hessian, [(gradient(at + d) - gradient(at - d)) / 2e-5 for d in steps], 1e-5, 1e-6)


@pytest.mark.parametrize("kind", BASELINES)
def test_the_hazard_is_the_derivative_of_the_cumulative_hazard(kind):
    baseline = baseline_of(kind)
    shape = shared_parameters(typical_shape(baseline), False)
    later, earlier = (baseline.cumulative_hazard(Jet(clock(baseline, TIMES + d)), shape).value for d in (1e-5, -1e-5))
    log_hazard = baseline.log_hazard(Jet(clock(baseline)), shape).value
    assert_allclose(np.exp(log_hazard), (later - earlier) / 2e-5, 1e-6)
    if isinstance(baseline, LogLinearBaseline):
        coefficients = typical_shape(baseline) - baseline.power
        assert np.ptp(log_hazard - baseline.basis(TIMES) @ coefficients) < 1e-12


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("kind", [kind for kind in BASELINES if kind != "royston_parmar"])
def test_derivatives_by_time_and_by_shared_shapes(kind, method):
    baseline = baseline_of(kind, accelerated=True)

    def function(at):
        (x,) = row_predictors([clock(baseline) + at[0]], True)
        *shape, level = shared_parameters(at[1:], True)
        return getattr(baseline, method)(x, shape) * level

    check_derivatives(function, np.r_[0.0, typical_shape(baseline), 1.5], 1)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("accelerated", [False, True])
@pytest.mark.parametrize("kind", ["weibull", "gompertz", "lognormal", "loglogistic", "gengamma"])
def test_the_first_shape_parameter_may_differ_between_rows(kind, accelerated, method):
    baseline = baseline_of(kind, accelerated)
    formula, by_row = getattr(baseline, method), np.linspace(0.4, 1.2, len(TIMES))

    def function(at):
        x, first = row_predictors([clock(baseline) + at[0], by_row + at[1]], True)
        return formula(x, [first, *shared_parameters(at[2:], True)])

    at = np.r_[0.0, 0.0, typical_shape(baseline)[1:]]
    alone = [formula(Jet(clock(baseline)), shared_parameters(np.r_[first, at[2:]], False)).value for first in by_row]
    assert_allclose(function(at).value, np.diag(alone), 1e-12)
    check_derivatives(function, at, 2)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("kind", ["gamma", "gengamma", "piecewise", "spline", "royston_parmar"])
def test_every_shape_parameter_may_differ_between_rows(kind, method):
    baseline = baseline_of(kind, accelerated=True)
    formula, moves = getattr(baseline, method), kind not in ("piecewise", "royston_parmar")
    by_row = typical_shape(baseline)[:, None] + np.linspace(-0.05, 0.05, len(TIMES))

    def function(at):
        *shape, x = row_predictors([*(by_row + at[:-1, None]), clock(baseline) + at[-1]], True)
        return formula(x if moves else Jet(clock(baseline)), shape)

    at = np.zeros(len(by_row) + 1)
    alone = [formula(Jet(clock(baseline)), shared_parameters(shape, False)).value for shape in by_row.T]
    assert_allclose(function(at).value, np.diag(alone), 1e-10)
    check_derivatives(function, at, len(at))
