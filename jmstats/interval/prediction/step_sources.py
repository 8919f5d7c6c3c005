"""The curves that are predicted from a step baseline: one for each row, or the mean of a population's."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from ...numerics.arrays import Floats, Ints
from ...numerics.interpolation import distinct_nodes, interpolation_nodes
from ...numerics.npmle import ROUNDING
from ...numerics.step_model import StepBaseline
from .quantities import CurveRequest
from .step_curves import Placement, StepCurve, StepSums
from .step_uncertainty import Linearised

# A sum over many steps is interpolated between log relative risks this far apart, with an error under 1e-8.
_SPACING = 0.1
# The most terms that are held at once.
_MOST_TERMS = 2_000_000


@dataclass(frozen=True)
class QuantileCurves:
    """What the quantiles of some values are read from.

    Attributes
    ----------
    curves : list of StepCurve
    curve, predictor, hazard : (values,)
        The number of each value's curve, its log relative risk, and the cumulative hazard at its quantile.
    """

    curves: list[StepCurve]
    curve: Ints
    predictor: Floats
    hazard: Floats

    def times(self, placement: Placement, factor: Floats | float = 1.0) -> Floats:
        """Return the times at which the cumulative hazards are these multiples of the quantiles'."""
        times, hazard = np.empty(len(self.curve)), self.hazard * factor
        for number, where in _by_number(self.curve):
            times[where] = self.curves[number].time_of_hazard(self.predictor[where], hazard[where], placement)
        return times


@dataclass(frozen=True)
class RowCurves:
    """The curve of each of some rows. Values come row by row, and within a row point by point.

    Attributes
    ----------
    baseline : StepBaseline
    effect : {"ph", "po"}
    stratum, predictor : (rows,)
        The predictor is the log of the risk relative to the baseline's.
    design : (coefficients, rows)
        Its derivatives.
    """

    baseline: StepBaseline
    effect: str
    stratum: Ints
    predictor: Floats
    design: Floats

    def strata(self, landmark: float, placement: Placement) -> Iterator[tuple[StepCurve, Ints]]:
        """Give the curve of each stratum that has rows, and those rows."""
        for number, rows in _by_number(self.stratum):
            yield StepCurve.of(self.baseline, number, self.effect, landmark, placement), rows

    @property
    def n_levels(self) -> int:
        """The number of the baseline's finite levels, with level 0."""
        return int(np.isfinite(self.baseline.rise).sum()) + 1

    def values(self, request: CurveRequest, placement: Placement) -> Floats:
        """Return survival, or the mean that is requested."""
        values = np.empty((len(self.stratum), len(request.points)))
        for curve, rows in self.strata(request.landmark, placement):
            sums, (nodes, mixing) = _sums(curve, request, placement), self._nodes(rows, request)
            parts = [curve.evaluate(nodes[part], sums).values for part in _parts(len(nodes), sums)]
            values[rows] = mixing @ np.vstack(parts) + sums.constant
        return values.ravel()

    def linearised(self, request: CurveRequest, placement: Placement) -> Linearised:
        """Return the same with its derivatives."""
        parts = [
            (rows, self._linearised(curve, rows, _sums(curve, request, placement), *self._nodes(rows, request)))
            for curve, rows in self.strata(request.landmark, placement)
        ]
        return _in_order_of_rows(parts)

    def quantile_curves(self, request: CurveRequest, placement: Placement) -> QuantileCurves:
        """Return what the quantiles are read from."""
        curves = [curve for curve, _ in self.strata(request.landmark, placement)]
        number, count = np.unique(self.stratum, return_inverse=True)[1], len(request.points)
        hazard = np.tile(-np.log1p(-request.points), len(number))
        return QuantileCurves(curves, np.repeat(number, count), np.repeat(self.predictor, count), hazard)

    def survival_at_quantiles(self, request: CurveRequest) -> Linearised:
        """Return survival just after each quantile or, if that is 0, just before."""
        parts = []
        for curve, rows in self.strata(request.landmark, Placement.EVEN):
            nodes, mixing = distinct_nodes(self.predictor[rows])
            passed = curve.step_of_hazard(nodes[:, None], -np.log1p(-request.points)) + 1
            sums = StepSums.single(np.minimum(passed, len(curve.left) - 1))
            parts.append((rows, self._linearised(curve, rows, sums, nodes, mixing)))
        return _in_order_of_rows(parts)

    def _nodes(self, rows: Ints, request: CurveRequest) -> tuple[Floats, sparse.csr_array]:
        predictor = self.predictor[rows]
        return interpolation_nodes(predictor, _SPACING) if _is_mean(request) else distinct_nodes(predictor)

    def _linearised(
        self, curve: StepCurve, rows: Ints, sums: StepSums, nodes: Floats, mixing: sparse.csr_array
    ) -> Linearised:
        found = curve.evaluate(nodes, sums)
        n_points = len(sums.constant)
        by_predictor = mixing @ found.by_predictor
        return Linearised(
            values=(mixing @ found.values + sums.constant).ravel(),
            by_coefficient=by_predictor.reshape(-1, 1) * np.repeat(self.design[:, rows].T, n_points, axis=0),
            mixing=sparse.csr_array(sparse.kron(mixing, sparse.identity(n_points), "csr")),
            by_level=_by_level(curve, sums, found.by_entry, found.by_start, self.n_levels),
        )


@dataclass(frozen=True)
class MeanCurves:
    """The mean curve of each of some `populations`, which are the same subjects with other covariates.

    Values come population by population. With a landmark, each is a ratio ``sum(w S q) / sum(w S)``, where S is a
    subject's survival to the landmark. If `by_weight`, it is also differentiated by the `weights` w.
    """

    populations: list[RowCurves]
    weights: Floats
    by_weight: bool

    def values(self, request: CurveRequest, placement: Placement) -> Floats:
        """Return survival, or the mean that is requested."""
        return replace(self, by_weight=False).linearised(request, placement).values

    def linearised(self, request: CurveRequest, placement: Placement) -> Linearised:
        """Return the same with its derivatives."""
        return Linearised.stacked([self._mean(rows, request, placement) for rows in self.populations])

    def quantile_curves(self, request: CurveRequest, placement: Placement) -> QuantileCurves:
        """Return what the quantiles are read from."""
        curves = [self._mean_curve(rows, request, placement) for rows in self.populations]
        number = np.repeat(np.arange(len(curves)), len(request.points))
        return QuantileCurves(curves, number, np.zeros(len(number)), np.tile(-np.log1p(-request.points), len(curves)))

    def survival_at_quantiles(self, request: CurveRequest) -> Linearised:
        """Return survival just after each quantile or, if that is 0, just before."""
        parts = []
        for rows in self.populations:
            curve = self._mean_curve(rows, request, Placement.EVEN)
            passed = curve.step_of_hazard(np.zeros(1), -np.log1p(-request.points)) + 1
            times = np.r_[request.landmark, curve.right][np.minimum(passed, len(curve.left) - 1)]
            parts.append(self._mean(rows, replace(request, which="survival", points=times), Placement.EVEN))
        return Linearised.stacked(parts)

    def _mean(self, rows: RowCurves, request: CurveRequest, placement: Placement) -> Linearised:
        """Sum the numerators and, as a last point, the denominator. Then differentiate the ratios."""
        count = len(request.points) + 1
        total, constant = np.zeros(count), np.zeros(count)
        by_coefficient = np.zeros((count, len(rows.design)))
        by_level = sparse.csr_array((count, rows.n_levels))
        by_weight = np.zeros((len(self.weights) * self.by_weight, count))
        for curve, members in rows.strata(request.landmark, placement):
            sums = _sums(curve, request, placement).with_start()
            constant = np.maximum(constant, sums.constant)
            nodes, mixing = interpolation_nodes(rows.predictor[members], _SPACING)
            weights = self.weights[members]
            node_weights, node_designs = mixing.T @ weights, mixing.T @ (rows.design[:, members] * weights).T
            by_entry, at_nodes = np.zeros((1, len(sums.point))), []
            for part in _parts(len(nodes), sums):
                found = curve.evaluate(nodes[part], sums, is_conditional=False)
                at_nodes.append(found.values)
                by_coefficient += found.by_predictor.T @ node_designs[part]
                by_entry += node_weights[part] @ found.by_entry
            total += node_weights @ np.vstack(at_nodes)
            by_level = by_level + _by_level(curve, sums, by_entry, np.zeros((1, count)), rows.n_levels)
            if self.by_weight:
                by_weight[members] = mixing @ np.vstack(at_nodes)
        mean = total[:-1] / total[-1]
        ratio = sparse.csr_array(sparse.hstack([sparse.identity(count - 1), -mean[:, None]]) / total[-1])
        return Linearised(
            values=mean + constant[:-1],
            by_coefficient=ratio @ by_coefficient,
            mixing=sparse.csr_array(sparse.identity(count - 1)),
            by_level=ratio @ by_level,
            by_weight=(ratio @ by_weight.T).T if self.by_weight else None,
        )

    def _mean_curve(self, rows: RowCurves, request: CurveRequest, placement: Placement) -> StepCurve:
        """Trace the mean survival through every corner of the strata's curves."""
        curves = [curve for curve, _ in rows.strata(request.landmark, placement)]
        ends = [end for curve in curves for end in (curve.left, curve.right, curve.right * (1 - 4 * ROUNDING))]
        corners = np.unique(np.concatenate([[request.landmark], *ends]))
        corners = corners[(corners >= request.landmark) & (corners < np.inf)]
        at_corners = replace(request, which="survival", points=corners)
        survival = replace(self, populations=[rows]).values(at_corners, placement)
        # The last step is the one in which the curve reaches 0, or else what follows the last corner that is known.
        count = int(np.argmin(np.append(survival > 1e-12, False)))
        reaches_zero = count < len(corners) and not np.isnan(survival[count])
        right = np.append(corners[:count], corners[count] if reaches_zero else np.inf)
        since = np.maximum.accumulate(np.r_[0, -np.log(survival[:count]), np.inf])
        left, level = np.r_[request.landmark, right[:-1]], np.zeros(len(since), int)
        is_undefined = any(curve.begins_in_step for curve in curves)
        return StepCurve("ph", request.landmark, left, right, 0.0, since, level, is_undefined)


def _is_mean(request: CurveRequest) -> bool:
    return request.which in ("restricted_mean", "mean")


def _sums(curve: StepCurve, request: CurveRequest, placement: Placement) -> StepSums:
    if _is_mean(request):
        return curve.mean_sums(request.points, request.discount, placement)
    return curve.survival_sums(request.points, placement)


def _parts(n_curves: int, sums: StepSums) -> list[slice]:
    size = max(_MOST_TERMS // max(len(sums.point), 1), 1)
    return [slice(start, start + size) for start in range(0, n_curves, size)]


def _by_number(number: Ints) -> Iterator[tuple[int, Ints]]:
    """Give each number that occurs, in order, and where."""
    order = np.argsort(number, kind="stable")
    for where in np.split(order, np.flatnonzero(np.diff(number[order])) + 1):
        yield int(number[where[0]]), where


def _by_level(curve: StepCurve, sums: StepSums, by_entry: Floats, by_start: Floats, n_levels: int) -> sparse.csr_array:
    """Gather the derivatives of `StepValues` by the baseline's levels, (curves * points, levels)."""
    n_curves, n_points = by_start.shape
    value = np.arange(n_curves)[:, None] * n_points + np.r_[sums.point, np.arange(n_points)]
    level = np.hstack(
        [np.broadcast_to(curve.level[sums.steps], by_entry.shape), np.full((n_curves, n_points), curve.level[0])]
    )
    # Level 0 is fixed.
    derivative = np.where(level > 0, np.hstack([by_entry, by_start]), 0)
    matrix = sparse.csr_array((derivative.ravel(), (value.ravel(), level.ravel())), (n_curves * n_points, n_levels))
    matrix.eliminate_zeros()
    return matrix


def _in_order_of_rows(parts: list[tuple[Ints, Linearised]]) -> Linearised:
    """Put together the values of each stratum's rows."""
    stacked = Linearised.stacked([linearised for _, linearised in parts])
    position = np.argsort(np.concatenate([rows for rows, _ in parts]))
    return stacked.take(np.arange(len(stacked.values)).reshape(len(position), -1)[position].ravel())
