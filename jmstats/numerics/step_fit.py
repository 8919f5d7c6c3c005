"""A step baseline at its maximum for given relative risks, and the derivatives of that profile likelihood.

Let I be the information about the positive rises, and C minus the mixed derivatives by them and by some
coefficients. Then the rises follow the coefficients along ``tangent = -I^-1 C``, and the profile's Hessian is the
Schur complement ``H + C' I^-1 C`` (Murphy and van der Vaart 2000).
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from .arrays import Floats, Ints, Mask
from .npmle import Steps
from .range_matrices import RangeMatrix
from .ranges import StepColumns, WeightedRanges
from .rise_newton import RiseLikelihood
from .rise_terms import JUMP, TermFunction
from .step_model import PRODUCT_LIMIT, StepBaseline, StepModel


class _FittedTerm(NamedTuple):
    """A term on the positive rises, with each of its rows' risk r, argument u, and the slope f'(u)."""

    function: TermFunction
    rows: Ints
    ranges: WeightedRanges
    risk: Floats
    argument: Floats
    slope: Floats


@dataclass(frozen=True)
class StepCovariates:
    """Terms of the log relative risk: each covariate alone and, if there is a `trend`, each again times that.

    Attributes
    ----------
    design : (covariates, rows)
    trend : (positive rises,), optional
        A function of time.
    """

    design: Floats
    trend: Floats | None = None

    @property
    def powers(self) -> range:
        """The powers of the trend that multiply the design."""
        return range(1 if self.trend is None else 2)

    def times_trend(self, values: Floats, power: int) -> Floats:
        """Multiply something of the positive rises by a power of the trend."""
        return values if self.trend is None else values * self.trend**power


class ProfileDerivatives(NamedTuple):
    """The `score` and `hessian` of the profile, and the positive rises' `tangent`, (coefficients, positive rises)."""

    score: Floats
    hessian: Floats
    tangent: Floats


@dataclass(frozen=True)
class StepFit:
    """The `rise` in each free column of a `model`, at each row's relative `risk`, which is None if all are 1."""

    model: StepModel
    risk: Floats | None
    rise: Floats
    converged: bool = True

    @classmethod
    def of(cls, model: StepModel, risk: Floats | None = None, start: Floats | None = None) -> "StepFit":
        """Maximise over the rises."""
        likelihood = RiseLikelihood.of(model.columns, model.terms, risk)
        rise, converged = likelihood.maximize(model.start() if start is None else start)
        return cls(model, risk, likelihood.made_unique(rise) if converged and model.has_late_entry else rise, converged)

    @cached_property
    def baseline(self) -> StepBaseline:
        """The steps."""
        return self.model.baseline(self.rise)

    @cached_property
    def support(self) -> Mask:
        """Which rises are positive."""
        return self.rise > 0

    @cached_property
    def columns(self) -> StepColumns:
        """The columns of the positive rises."""
        return StepColumns(self.model.columns.stratum[self.support])

    @cached_property
    def information(self) -> RangeMatrix:
        """The information about the positive rises, at fixed risks."""
        return RiseLikelihood.of(self.model.columns, self.model.terms, self.risk).information(self.rise)

    @cached_property
    def _terms(self) -> list[_FittedTerm]:
        columns, new_level = self.model.columns.take(self.support)
        levels = columns.levels(self.rise[self.support])
        terms = []
        for term in self.model.terms:
            ranges = term.ranges.on_columns(columns, new_level)
            risk = np.ones(len(ranges)) if self.risk is None else self.risk[term.rows]
            argument = risk * ranges.between(levels)
            terms.append(_FittedTerm(term.function, term.rows, ranges, risk, argument, term.function.slope(argument)))
        return terms

    @cached_property
    def value(self) -> float:
        """The log-likelihood."""
        return float(sum(term.ranges.weights @ term.function.value(term.argument) for term in self._terms))

    def row_values(self) -> Floats:
        """Return each row's log-likelihood, without its weight."""
        return self._by_row([term.function.value(term.argument) for term in self._terms])

    def row_changes(self, direction: Floats) -> Floats:
        """Return the derivative of each row's log-likelihood along a change in the positive rises."""
        levels = self.columns.levels(direction)
        return self._by_row([term.slope * term.risk * term.ranges.between(levels) for term in self._terms])

    def row_residuals(self) -> Floats:
        """Return the derivative of each row's log-likelihood by its log relative risk, which scales its rises."""
        return self.row_changes(self.rise[self.support])

    def row_scores(self, covariates: StepCovariates, tangent: Floats) -> Floats:
        """Return each row's efficient score, in which the rises follow their `tangent`: (rows, coefficients)."""
        rise = self.rise[self.support]
        # A covariate scales a row's rises.
        by_power = [self.row_changes(covariates.times_trend(rise, power)) for power in covariates.powers]
        scores = np.vstack([covariates.design * changes for changes in by_power])
        for row, direction in zip(scores, tangent):
            row += self.row_changes(direction)
        return scores.T

    def derivatives(self, covariates: StepCovariates) -> ProfileDerivatives:
        """Differentiate the profile by the coefficients of some covariates, at the present risks.

        With ``u_a`` the argument that the rises times the trend's power a would give, a row adds::

            score_a = w x f' u_a,      H_ab = w x x' (f' u_(a + b) + f'' u_a u_b),
            -C_a = A' (w r x f'' u_a) + trend^a A' (w r x f').
        """
        rise, columns, powers = self.rise[self.support], self.columns, covariates.powers
        width = len(covariates.design)
        score, hessian = np.zeros((len(powers), width)), np.zeros((len(powers), width, len(powers), width))
        mixed, gradient = np.zeros((len(powers), width, len(rise))), np.zeros(len(rise))
        levels = [columns.levels(covariates.times_trend(rise, power)) for power in range(2 * len(powers) - 1)]
        for term in self._terms:
            ranges, design = term.ranges, covariates.design[:, term.rows]
            first, second = ranges.weights * term.slope, ranges.weights * term.function.curvature(term.slope)
            arguments = [term.risk * ranges.between(of_power) for of_power in levels]
            gradient += ranges.scatter(term.risk * first)
            for a in powers:
                score[a] += design @ (first * arguments[a])
                # The log of a jump is linear in the log risk, and its two parts here would cancel.
                if a == 0 and term.function is JUMP:
                    continue
                for b in range(a + 1):
                    hessian[a, :, b] += (
                        design * (first * arguments[a + b] + second * arguments[a] * arguments[b])
                    ) @ design.T
                by_slope, by_argument = term.risk * first, term.risk * second * arguments[a]
                for row, x in zip(mixed[a], design):
                    if a == 0:
                        row += ranges.scatter(x * (by_slope + by_argument))
                    else:
                        row += ranges.scatter(x * by_argument) + covariates.times_trend(ranges.scatter(x * by_slope), a)
        size = len(powers) * width
        lower = np.tril(hessian.reshape(size, size))
        cross = mixed.reshape(size, len(rise))
        tangent = np.reshape([self.information.solve(row) for row in cross], cross.shape)
        schur = lower + np.tril(lower, -1).T + cross @ tangent.T
        # What is left of the rises' own gradient would otherwise be an error in the score.
        return ProfileDerivatives(score.ravel() + tangent @ gradient, (schur + schur.T) / 2, tangent)

    def _by_row(self, by_term: list[Floats]) -> Floats:
        total = np.zeros(len(self.model.stratum))
        for term, values in zip(self._terms, by_term):
            total[term.rows] += values
        return total


def fit_steps(entry: Floats, left: Floats, right: Floats, weights: Floats) -> Steps:
    """Return Turnbull's estimate from times in (`left`, `right`], each observed only because it was after `entry`."""
    fit = StepFit.of(StepModel.of(PRODUCT_LIMIT, entry, left, right, weights, np.zeros(len(left), int)))
    return fit.baseline.steps(0, fit.value, fit.converged)
