"""Maximise a log-likelihood over the rises of a step baseline, by Newton's method on an active set.

For a term ``w f(r A @ rise)``, with a weight w and a relative risk r in each row::

    gradient = A' (w r f'),        information = -A' diag(w r^2 f'') A.

At the maximum over ``rise >= 0`` the gradient is nowhere positive, and is zero wherever the rise is positive. Under
proportional hazards the log-likelihood is concave, with or without delayed entry. Under proportional odds it is so
near the maximum.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.linalg import LinAlgError

from .arrays import Floats, Mask, run_starts
from .range_matrices import RangeMatrix
from .ranges import StepColumns, WeightedRanges
from .rise_terms import JUMP, SURVIVAL, RowTerm, TermFunction

# The search ends at a gradient that is this share of the loss which it balances, or after a step that gains so little.
_TOLERANCE = 1e-11
_LEAST_GAIN = 1e-10
_MAX_ITERATIONS = 300
_MAX_HALVINGS = 30
# Rounds of block pivoting, and the last of them that may release a rise from zero.
_MAX_PIVOTS = 40
_LAST_RELEASE = 20
# The shares of the convex terms' curvature that are tried in turn, until the information is positive definite.
_CONVEX_SHARES = (1.0, 0.95, 0.75, 0.0)
# Newton's step need not be exact: conjugate gradients stop when the squared residual has fallen by this factor.
_RESIDUAL_REDUCTION = 1e-8


class _Term(NamedTuple):
    """A `function` of the `ranges`, each of which is multiplied by its row's `risk`."""

    function: TermFunction
    ranges: WeightedRanges
    risk: Floats | float


@dataclass(frozen=True)
class RiseLikelihood:
    """The log-likelihood ``jumps @ log(rise) - survivors @ rise + other terms``, up to a constant.

    Attributes
    ----------
    columns : StepColumns
    jumps : (columns,)
        The weight of the events that add the log of one rise.
    survivors : (columns,)
        The weighted risk of the rows whose log-likelihood falls in proportion to each rise.
    terms : list
        The others.
    """

    columns: StepColumns
    jumps: Floats
    survivors: Floats
    terms: list[_Term]

    @classmethod
    def of(cls, columns: StepColumns, row_terms: list[RowTerm], risk: Floats | None) -> "RiseLikelihood":
        """Add up what can be added before the rises are known. `risk` is (rows,), or None if it is 1 in all."""
        jumps, survivors = np.zeros((2, len(columns)))
        terms = []
        for term in row_terms:
            ranges = term.ranges
            of_rows = 1.0 if risk is None or term.function is JUMP else risk[term.rows]
            if term.function is SURVIVAL:
                survivors += np.maximum(ranges.scatter(ranges.weights * of_rows), 0)
                continue
            if term.function is JUMP:
                singles, ranges = ranges.split_singles()
                jumps += singles
            if len(ranges):
                terms.append(_Term(term.function, ranges.merged() if isinstance(of_rows, float) else ranges, of_rows))
        return cls(columns, jumps, survivors, terms)

    def maximize(self, start: Floats) -> tuple[Floats, bool]:
        """Return the rises at the maximum, and whether they converged. No event may be impossible at the `start`."""
        with np.errstate(all="ignore"):
            rise, arguments = start, self._arguments(start)
            for _ in range(_MAX_ITERATIONS):
                # A step of EM always gains, and mends rises that are wrong by a large factor, where Newton is slow.
                gain, loss = self._gain_and_loss(rise, self._slopes(arguments))
                gain, loss = gain + self._exposed, loss + self._exposed
                rise = np.where((rise > 0) & (loss > 0), rise * gain / loss, rise)
                arguments = self._arguments(rise)
                slopes = self._slopes(arguments)
                gain, loss = self._gain_and_loss(rise, slopes)
                gradient = gain - loss
                if not np.isfinite(gradient).all():
                    break
                violation = np.where(rise > 0, np.abs(gradient), gradient)
                if (violation <= _TOLERANCE * loss).all():
                    return rise, True
                step = self._newton_step(rise, gradient, slopes)
                rise, arguments = self._line_search(rise, arguments, step)
                if (gradient * step).sum() < _LEAST_GAIN:
                    return rise, True
        return rise, False

    def made_unique(self, rise: Floats) -> Floats:
        """Join each rise to the next if nothing tells them apart, so that the information is not singular.

        That happens where one row enters and another of the same risk leaves between the two.
        """
        support, joined = np.flatnonzero(rise > 0), rise.copy()
        with np.errstate(all="ignore"):
            idle = np.flatnonzero(self.information(rise).idle_levels())
        for column, following in zip(support[idle], support[idle + 1]):
            joined[following] += joined[column]
            joined[column] = 0
        return joined

    def information(self, rise: Floats) -> RangeMatrix:
        """Return minus the Hessian by the rises that are positive."""
        return self._information(rise, self._slopes(self._arguments(rise)), rise > 0, 1.0)

    def _arguments(self, rise: Floats) -> list[Floats]:
        """Return u for each of the `terms`."""
        levels = self.columns.levels(rise)
        return [term.risk * term.ranges.between(levels) for term in self.terms]

    def _value(self, rise: Floats, arguments: list[Floats]) -> float:
        has_jump = self.jumps > 0
        parts = [self.jumps[has_jump] * np.log(rise[has_jump]), -self.survivors * rise]
        parts += [term.ranges.weights * term.function.value(u) for term, u in zip(self.terms, arguments)]
        # A dot product would wake NumPy's threads, which then compete with those of SciPy's factorisations.
        return float(sum(part.sum() for part in parts))

    def _slopes(self, arguments: list[Floats]) -> list[Floats]:
        return [term.function.slope(u) for term, u in zip(self.terms, arguments)]

    def _gain_and_loss(self, rise: Floats, slopes: list[Floats]) -> tuple[Floats, Floats]:
        """Return two positive parts, whose difference is the gradient."""
        gain, loss = np.zeros((2, len(rise) + 1))
        for (function, ranges, risk), slope in zip(self.terms, slopes):
            if function.is_gain:
                gain += ranges.to_levels(ranges.weights * risk * slope)
            else:
                loss -= ranges.to_levels(ranges.weights * risk * slope)
        from_jumps = np.where(self.jumps > 0, self.jumps / rise, 0)
        gain = np.maximum(self.columns.by_column(gain), 0) + from_jumps
        return gain, self.columns.by_column(loss) + self.survivors

    @cached_property
    def _exposed(self) -> Floats | float:
        """The weighted risk of the rows whose interval covers each column, which EM adds to the gain and the loss."""
        exposed = (term for term in self.terms if term.function.is_time_at_risk)
        return sum((np.maximum(ranges.scatter(ranges.weights * risk), 0) for _, ranges, risk in exposed), 0.0)

    def _information(self, rise: Floats, slopes: list[Floats], kept: Mask, convex_share: float) -> RangeMatrix:
        columns, new_level = self.columns.take(kept)
        parts = []
        for (function, ranges, risk), slope in zip(self.terms, slopes):
            share = 1.0 if function.is_gain else convex_share
            weights = -share * ranges.weights * risk**2 * function.curvature(slope)
            parts.append(ranges.weighted(weights).on_columns(columns, new_level).merged())
        jumps = self.jumps[kept]
        diagonal = jumps / np.where(jumps > 0, rise[kept], 1) ** 2
        return RangeMatrix.of(WeightedRanges.stacked(parts, columns), diagonal)

    def _newton_step(self, rise: Floats, gradient: Floats, slopes: list[Floats]) -> Floats:
        """Return Newton's step on the active set, or NaN if rounding error leaves none."""
        active = _active_set(rise, gradient, self.columns)
        step = np.zeros(len(rise))
        for convex_share in _CONVEX_SHARES:
            try:
                information = self._information(rise, slopes, active, convex_share)
                step[active] = _bounded_step(rise[active], gradient[active], information)
            except LinAlgError:
                continue
            return step
        return step + np.nan

    def _line_search(self, rise: Floats, arguments: list[Floats], step: Floats) -> tuple[Floats, list[Floats]]:
        """Halve a step until it loses no more than rounding error. If none does, stay."""
        value = self._value(rise, arguments)
        for halvings in range(_MAX_HALVINGS):
            candidate = rise + step / 2**halvings
            at_candidate = self._arguments(candidate)
            if self._value(candidate, at_candidate) >= value - 1e-14 * abs(value):
                return candidate, at_candidate
        return rise, arguments


def _active_set(rise: Floats, gradient: Floats, columns: StepColumns) -> Mask:
    """Mark the positive rises and, between each two of them, the zero one with the largest positive gradient."""
    active = rise > 0
    gain = np.where(active, 0, gradient)
    # A group is one positive rise, or the start of a stratum, with the zeros that follow it.
    starts_group = active | columns.is_first
    group = np.cumsum(starts_group) - 1
    best_gain = np.maximum.reduceat(gain, np.flatnonzero(starts_group))
    best = np.flatnonzero((gain > 0) & (gain == best_gain[group]))
    first_of_ties = run_starts(group[best])
    active[best[first_of_ties]] = True
    return active


def _bounded_step(rise: Floats, gradient: Floats, information: RangeMatrix) -> Floats:
    """Find a step with ``rise + step >= 0`` that raises ``gradient @ step - step @ information @ step / 2``.

    This is block pivoting. Rises that would turn negative are held at zero, and the others are solved for. If that
    gains nothing, the held ones whose gradient has become positive are released.
    """
    free = np.ones(len(rise), bool)
    for pivot in range(_MAX_PIVOTS):
        step = np.where(free, 0, -rise)
        target = gradient - information.product(step) if step.any() else gradient
        step[free] = information.on_columns(free).solve(target[free], _RESIDUAL_REDUCTION)
        negative = rise + step < 0
        if negative.any():
            free &= ~negative
            continue
        gradient_after = gradient - information.product(step)
        twice_the_gain = step @ (gradient + gradient_after)
        if twice_the_gain > 0:
            return step
        released = ~free & (gradient_after > 0)
        if pivot > _LAST_RELEASE or not released.any():
            break
        free |= released
    # Holding rises in blocks has overshot, so take a projected step along the scaled gradient instead.
    return np.maximum(gradient / np.maximum(information.whole_diagonal, 1e-300), -rise)
