"""Baselines whose log hazard is a polynomial between knots, and the integral of such a hazard."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, Self

import numpy as np
from numpy.polynomial import legendre, polynomial

from ...numerics.arrays import Floats, Ints
from ...numerics.jets import Jet, JetHessian
from .baseline import LogLinearBaseline, ShapeParameters
from .combination import are_shared, by_all_shared, combination, values_of
from .knots import Knots, default_count, place_knots

# A hazard that is not constant between breaks is integrated over this many cells in each, on this many nodes.
_CELLS = 32
_NODES = 5
# Rows with coefficients of their own share no cells, and have this many nodes between breaks.
_NODES_BY_ROW = 12


class PiecewisePolynomial(LogLinearBaseline):
    """``log h(t) = basis(t) @ c``, where the basis is a polynomial between breaks, and constant after the last.

    A subclass gives `names` and `basis`, and declares the following.

    Attributes
    ----------
    degree : int
        The degree of the polynomials.
    events_per_knot, most_default_knots : int
        By default there is a knot for every so many events, up to a limit.
    """

    has_knots = True
    closed_under = ("ph",)
    special_cases: ClassVar[tuple[str, ...]] = ("exponential",)

    degree: ClassVar[int]
    events_per_knot: ClassVar[int]
    most_default_knots: ClassVar[int]

    @classmethod
    def learn(cls, knots: Knots | None, event_times: Floats, weights: Floats, span: tuple[float, float]) -> Self:
        """Place the knots, by default at quantiles of the event times."""
        if knots is None:
            knots = default_count(weights, cls.events_per_knot, cls.most_default_knots)
        return cls(place_knots(knots, event_times, weights, span), (float(span[0]), float(span[1])))

    def on_clock(self, time_unit: float, accelerated: bool) -> Self:
        """Divide the knots by `time_unit`."""
        low, high = self.span
        knots = tuple(knot / time_unit for knot in self.knots)
        return replace(self, knots=knots, span=(low / time_unit, high / time_unit))

    @cached_property
    def _cells(self) -> "_PolynomialCells":
        return _PolynomialCells.of(self)

    def cumulative_hazard(self, x: Jet, shape: ShapeParameters) -> Jet:
        """Return the integral of the hazard from 0 to t."""
        cell, share = self._cells.locate(x.value)
        at_fixed_times = (
            self._cells.integral(cell, share, shape) if are_shared(shape) else self._integral_by_row(x.value, shape)
        )
        if not x.varies:
            return at_fixed_times
        log_hazard = combination(self._cells.basis_derivative(cell, share, 0), shape)
        slope = combination(self._cells.basis_derivative(cell, share, 1), shape)
        hazard = np.exp(log_hazard.value)
        return Jet.of(
            at_fixed_times.value,
            [(at_fixed_times, 1.0), (x, hazard)],
            lambda: [(x, x, hazard * slope.value), (x, log_hazard, hazard)],
        )

    def log_hazard(self, x: Jet, shape: ShapeParameters) -> Jet:
        """Return ``basis(t) @ c``."""
        at_fixed_times = combination(self.basis(x.value).T, shape)
        if not x.varies:
            return at_fixed_times
        cell, share = self._cells.locate(x.value)
        slope = combination(self._cells.basis_derivative(cell, share, 1), shape)
        second_derivative = combination(self._cells.basis_derivative(cell, share, 2), shape)
        return Jet.of(
            at_fixed_times.value,
            [(at_fixed_times, 1.0), (x, slope.value)],
            lambda: [(x, x, second_derivative.value), (x, slope, 1.0)],
        )

    def _integral_by_row(self, time: Floats, shape: ShapeParameters) -> Jet:
        """Integrate up to fixed times, with coefficients c that differ between rows, by a rule between breaks.

        A node's part of the integral is ``length exp(basis @ c)``. All rows share the nodes of the whole pieces.
        """
        coefficients, breaks = values_of(shape), np.union1d(self.breaks, 0.0)
        points, weights = legendre.leggauss(_NODES_BY_ROW if self.degree else 1)
        shares, weights = (points + 1) / 2, weights / 2
        piece = np.searchsorted(breaks[1:], time)

        widths = np.diff(breaks)[:, None]
        whole_basis = self.basis((breaks[:-1, None] + widths * shares).ravel())  # (nodes, functions)
        is_passed = np.repeat(np.arange(len(widths)), len(shares))[:, None] < piece
        whole = np.exp(whole_basis @ coefficients) * is_passed * (widths * weights).reshape(-1, 1)  # (nodes, rows)

        length = np.broadcast_to(time - breaks[piece], coefficients.shape[1])
        last_basis = self.basis(breaks[piece, None] + length[:, None] * shares)  # (rows, nodes, functions)
        last = np.exp(np.einsum("rnf,fr->rn", last_basis, coefficients)) * length[:, None] * weights

        def second_derivatives() -> list[tuple[Jet, Jet, Floats]]:
            j, k = np.tril_indices(len(shape))
            of_last = (last_basis * last[..., None]).swapaxes(1, 2) @ last_basis
            hessian = (whole_basis[:, j] * whole_basis[:, k]).T @ whole + of_last[:, j, k].T
            return [(shape[a], shape[b], row) for a, b, row in zip(j.tolist(), k.tolist(), hessian)]

        gradient = whole_basis.T @ whole + np.einsum("rnf,rn->fr", last_basis, last)
        return Jet.of(whole.sum(axis=0) + last.sum(axis=1), list(zip(shape, gradient)), second_derivatives)


@dataclass(frozen=True)
class _PolynomialCells:
    """Time cut into cells, in each of which a basis function is ``sum_p powers[p] s^p``, at a share s of the cell.

    The integral of the hazard is a sum of whole cells, and a Gaussian rule over the last part. With the moments
    ``M_p = integral of s^p h``, its derivative by coefficient k is ``sum_p powers[p, k] M_p``, and its second
    derivative by k and l is ``sum_pq powers[p, k] powers[q, l] M_(p+q)``.

    Attributes
    ----------
    starts, widths : (cells,)
        The last cell has no end, and a nominal width of 1.
    powers : (powers, functions, cells)
    nodes, weights : (nodes,)
        A Gauss-Legendre rule on (0, 1).
    """

    starts: Floats
    widths: Floats
    powers: Floats
    nodes: Floats
    weights: Floats

    @classmethod
    def of(cls, baseline: PiecewisePolynomial) -> "_PolynomialCells":
        cells, nodes = (_CELLS, _NODES) if baseline.degree else (1, 1)
        breaks = np.union1d(baseline.breaks, 0.0)
        starts = np.r_[np.linspace(breaks[:-1], breaks[1:], cells, endpoint=False).T.ravel(), breaks[-1]]
        widths = np.r_[np.diff(starts), 1.0]

        # Interpolate the basis at points inside each cell.
        shares = np.linspace(0, 1, baseline.degree + 3)[1:-1]
        values = baseline.basis(starts + widths * shares[:, None])
        powers = np.einsum("pn,nck->pkc", np.linalg.inv(np.vander(shares, increasing=True)), values)
        powers[1:, :, -1] = 0
        points, weights = legendre.leggauss(nodes)
        return cls(starts, widths, np.ascontiguousarray(powers), nodes=(points + 1) / 2, weights=weights / 2)

    def locate(self, t: Floats) -> tuple[Ints, Floats]:
        """Return each time's cell, and its share of that cell."""
        cell = np.searchsorted(self.starts[1:], t)
        return cell, (t - self.starts[cell]) / self.widths[cell]

    def basis_derivative(self, cell: Ints, share: Floats, order: int) -> Floats:
        """Return a derivative of the basis by time, (functions, rows)."""
        powers = polynomial.polyder(self.powers, order) / self.widths**order
        return _horner(powers.take(cell, axis=2), np.minimum(share, 1))

    def integral(self, cell: Ints, share: Floats, shape: ShapeParameters) -> Jet:
        """Return the cumulative hazard at fixed times, as a function of the coefficients."""
        terms, functions, cells = self.powers.shape
        differentiated = functions > 0 and shape[0].varies
        log_hazard = values_of(shape) @ self.powers
        count = 2 * terms - 1 if differentiated else 1
        whole = self._moments(log_hazard, np.ones(cells), self.widths, count)
        last_part = self._moments(log_hazard.take(cell, axis=1), share, self.widths[cell], count)
        value = _sum_before(whole[0])[cell] + last_part[0]
        if not differentiated:
            return Jet(value)

        gradient = _sum_before(np.einsum("pkc,pc->kc", self.powers, whole[:terms])).take(cell, axis=1)
        for power, moment in zip(self.powers, last_part):
            gradient += power.take(cell, axis=1) * moment

        def add_hessian(weight: Floats, hessian: JetHessian) -> None:
            weight_ending = np.bincount(cell, weight, cells)
            weight_passing = _sum_before(weight_ending[::-1])[::-1]
            moments = whole * weight_passing
            moments += [np.bincount(cell, weight * moment, cells) for moment in last_part]
            by_pair_of_powers = moments[np.add.outer(np.arange(terms), np.arange(terms))]
            half = np.einsum("pkc,pqc->qkc", self.powers, by_pair_of_powers)
            hessian.by_shared[:functions, :functions] += np.tensordot(half, self.powers, ([0, 2], [0, 2]))

        return Jet(value, by_shared=by_all_shared(gradient, shape), add_hessian=add_hessian)

    def _moments(self, log_hazard: Floats, share: Floats, width: Floats, count: int) -> Floats:
        """Return ``M_p`` from the start of a cell up to a share of it, (count, rows), given (powers, rows)."""
        moments = np.zeros((count, len(share)))
        length = share * width
        for node, weight in zip(self.nodes, self.weights):
            s = node * np.minimum(share, 1)  # only the last cell runs past 1, and it is constant
            term = np.exp(_horner(log_hazard, s)) * (weight * length)
            for moment in moments:
                moment += term
                term *= s
        return moments


def _horner(coefficients: Floats, at: Floats) -> Floats:
    value = coefficients[-1]
    for coefficient in coefficients[-2::-1]:
        value = value * at + coefficient
    return value


def _sum_before(values: Floats) -> Floats:
    """Sum, along the last axis, all that comes before each entry."""
    shifted = np.concatenate([np.zeros_like(values[..., :1]), values[..., :-1]], axis=-1)
    return np.cumsum(shifted, axis=-1)
