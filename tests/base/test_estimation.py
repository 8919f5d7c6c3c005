"""The one path to estimates: weights, constraints and restarts."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm

from jmstats.base.covariance import Covariance
from jmstats.base.estimation import Solution, Target, estimate
from jmstats.base.search import Search
from jmstats.base.starts import Restarts, pilot_sample
from jmstats.numerics.constraints import Constraints
from jmstats.numerics.likelihood import Evaluation
from jmstats.numerics.scaling import Scaling, whiten
from tests.estimators import clean_fit, every_estimator
from tests.internals import problem_of

RNG = np.random.default_rng(0)
X = np.column_stack([np.ones(120), RNG.normal(size=120), RNG.normal(50, 10, 120), RNG.integers(0, 2, 120)])
Y = RNG.poisson(np.exp(X @ [-1, 0.3, 0.03, 0.2]))
WHITENING = whiten(X).matrix


@dataclass
class PoissonRegression:
    x: np.ndarray

    def by_subject(self, theta, order):
        eta = self.x @ theta
        return Y * eta - np.exp(eta), self.x * (Y - np.exp(eta))[:, None]

    def total(self, theta, weights, order):
        values, scores = self.by_subject(theta, 1)
        return Evaluation(weights @ values, weights @ scores, -(self.x.T * weights * np.exp(self.x @ theta)) @ self.x)


TARGET = Target(PoissonRegression(X @ WHITENING), Scaling(WHITENING, np.zeros(4)), np.ones(120), tolerance=1e-9)
GLM = sm.GLM(Y, X, sm.families.Poisson())


def assert_same(found, params, bse):
    assert found.converged
    np.testing.assert_allclose(found.params, params, rtol=1e-6, atol=1e-9)
    np.testing.assert_allclose(found.uncertainty.se, bse, rtol=1e-5, atol=1e-8)


def test_weights_count_each_subject_so_many_times():
    weights = np.arange(120) % 3
    expected = sm.GLM(Y.repeat(weights), X.repeat(weights, axis=0), sm.families.Poisson()).fit(cov_type="HC0")
    found = estimate(TARGET, np.zeros(4), weights=weights.astype(float), covariance=Covariance("HC0"))
    assert_same(found, expected.params, expected.bse)


@pytest.mark.parametrize("method", ["newton", "bfgs"])
@pytest.mark.parametrize("kind", ["nonrobust", "HC0"])
def test_constraints_give_the_fit_of_statsmodels(kind, method):
    matrix, target = np.array([[0, 1, 0, -1.0], [0, 0, 1, 0]]), np.array([0.1, 0.02])
    expected = GLM.fit_constrained((matrix, target), cov_type=kind)
    # An equation that follows from the others changes nothing.
    constraints = Constraints(np.vstack([matrix, matrix.sum(axis=0)]), np.r_[target, target.sum()])
    found = estimate(TARGET, np.zeros(4), constraints=constraints, covariance=Covariance(kind), search=Search(method))
    assert_same(found, expected.params, expected.bse)
    assert (found.params[2], found.uncertainty.se[2]) == (pytest.approx(0.02, abs=1e-15), 0)


def test_impossible_constraints_are_refused():
    with pytest.raises(ValueError, match="contradict"):
        estimate(TARGET, np.zeros(4), constraints=Constraints(np.eye(4)[[1, 1]], np.array([0.0, 1.0])))
    with pytest.raises(ValueError, match="no parameter"):
        estimate(TARGET, np.zeros(4), constraints=Constraints(np.eye(4), np.zeros(4)))


@every_estimator
def test_every_estimator_keeps_to_constraints(example):
    """The constrained optimum has a score in the span of the constraints, and the covariance of its closed form."""
    fit = clean_fit(example)
    names = list(fit.params.index)
    matrix = pd.DataFrame(0.0, range(2), names)
    matrix.loc[0, [f"{example.effect}site[T.south]", f"{example.effect}site[T.west]"]] = [1, -1]
    # The last parameter of a Weibull is the log of an internal one.
    matrix.loc[1, [names[0], names[-1]]] = [0.5, 1]
    matrix = matrix.to_numpy()
    target = matrix @ (fit.params + fit.bse)

    found = problem_of(fit.model).estimate(constraints=Constraints(matrix, target))
    assert found.converged
    np.testing.assert_allclose(matrix @ found.params, target, atol=1e-10)
    free = np.linalg.svd(matrix)[2][2:].T
    covariance = free @ np.linalg.inv(free.T @ -fit.model.hessian(found.params) @ free) @ free.T
    assert np.abs(covariance @ fit.model.score(found.params) / fit.bse).max() < 5e-3
    np.testing.assert_allclose(found.uncertainty.se, np.sqrt(np.diag(covariance)), rtol=5e-3)
    assert found.solution.optimum.value < fit.llf - 0.1


def wavy(theta, order):
    """Peaks near each multiple of 2 pi, of which that at 0 is the highest."""
    (x,) = theta
    return Evaluation(np.cos(x) - x**2 / 200, np.array([-np.sin(x) - x / 100]), np.array([[-np.cos(x) - 1 / 100]]))


@pytest.mark.parametrize(
    ("starts", "patience", "peak"),
    [([19, 6.1, 0.2], np.inf, 0), ([12.4, 12.6, 0.2], 2, 2), ([12.4, 19, 12.6, 12.5, 0.2], 2, 0)],
)
def test_restarts_keep_the_highest_optimum_and_go_on_longer_once_they_find_a_second(starts, patience, peak):
    def fit_from(start):
        return Search().maximize(wavy, np.array([start], float))

    restarts = Restarts(
        starts=starts,
        rough_fit=fit_from,
        full_fit=lambda optimum: Solution(optimum, None),
        rough_value=lambda solution: solution.optimum.value,
        least_gain=1e-4,
        least_unsound_gain=0.1,
        patience=patience,
        long_patience=2 * patience,
    )
    best = restarts.improve(Solution(fit_from(12.5), None))
    assert round(best.optimum.theta.item() / (2 * np.pi)) == peak


def test_a_pilot_sample_keeps_both_of_two_alternating_arms():
    assert pilot_sample(3999, 1000) is None
    chosen = np.arange(8000)[pilot_sample(8000, 1000)]
    assert 800 < len(chosen) <= 1000 and np.mean(chosen % 2) == pytest.approx(0.5, abs=0.01)


def test_clusters_count_neither_held_parameters_nor_subjects_of_weight_zero():
    clusters, kept = np.arange(120) % 8, np.arange(120) % 8 < 5
    expected = sm.GLM(Y[kept], X[kept, :2], sm.families.Poisson()).fit(
        cov_type="cluster", cov_kwds={"groups": clusters[kept]}
    )
    held = Constraints.holding(np.zeros(4), np.array([2, 3]))
    found = estimate(
        TARGET, np.zeros(4), weights=1.0 * kept, constraints=held, covariance=Covariance("cluster", clusters)
    )
    assert_same(found, np.r_[expected.params, 0, 0], np.r_[expected.bse, 0, 0])
    assert found.uncertainty.df == 4


def test_no_equation_is_no_constraint():
    found = estimate(TARGET, np.zeros(4), constraints=Constraints.holding(np.zeros(4), np.empty(0, int)))
    assert_same(found, GLM.fit().params, GLM.fit().bse)
