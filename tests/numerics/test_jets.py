import numpy as np
from numpy.testing import assert_allclose

from jmstats.numerics.jets import Jet, parameters

ROWS, WEIGHTS = np.array([0.3, 0.9, 1.4]), np.array([1.0, 0.0, 2.5])


def formula(at, tracked=True):
    """A function of a common shift of the rows' predictors, and of two parameters, that reuses its steps."""
    own, (a, b) = Jet(ROWS + at[0], 1.0 if tracked else None), parameters(at[1:], tracked)
    scaled = (own * a).exp()
    return (scaled * b + own).log_failure() - scaled.failure() * (b.log() - own) + -(a * b)


def gradient(at):
    jet = formula(at)
    return np.vstack([jet.own, jet.shared]) @ WEIGHTS


def test_derivatives_match_differences():
    at, steps = np.array([0.1, -0.6, 1.7]), 1e-6 * np.eye(3)
    assert_allclose(
        gradient(at), [WEIGHTS @ (formula(at + d).value - formula(at - d).value) / 2e-6 for d in steps], 1e-7
    )
    curvature = formula(at).curvature(WEIGHTS, 2)
    mixed = curvature.mixed.sum(axis=1, keepdims=True)
    hessian = np.block([[curvature.own.sum(), mixed.T], [mixed, curvature.shared]])
    assert_allclose(hessian, [(gradient(at + d) - gradient(at - d)) / 2e-6 for d in steps], 1e-6)


def test_constants_carry_no_derivatives():
    assert not formula(np.array([0.1, -0.6, 1.7]), tracked=False).varies
