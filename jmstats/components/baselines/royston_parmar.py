"""Royston and Parmar's baseline: the log cumulative hazard, or the log odds, is a natural cubic spline in log time."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from ...intake.errors import DataError
from ...numerics.arrays import Floats, Mask, weighted_quantile
from ...numerics.jets import Jet
from .baseline import Baseline, ShapeParameters
from .combination import combination, values_of
from .knots import Knots, default_count

_EVENTS_PER_KNOT = 40
_MOST_DEFAULT_KNOTS = 2


@dataclass(frozen=True)
class RoystonParmar(Baseline):
    """``s(x) = gamma1 x + gamma2 v_1(x) + ...``, where x is log time, and `span` holds the first and last event times.

    With the logs k_j of the knots, and a and b those of the span::

        v_j(x) = (x - k_j)+^3 - w_j (x - a)+^3 - (1 - w_j) (x - b)+^3,      w_j = (b - k_j) / (b - a).

    Those functions are nearly collinear, so the formulas take coefficients of orthonormal combinations of them.

    Attributes
    ----------
    on_odds : bool
        Whether s is the log odds of an event, and not the log cumulative hazard.
    is_levelled : bool
        Whether s is held at its highest value so far wherever it would fall.
    is_signed : bool
        Whether the hazard may be negative, as an excess over the population's may.
    """

    on_odds: bool = False
    is_levelled: bool = False
    is_signed: bool = False

    kind = "royston_parmar"
    has_knots = True
    closed_under = ("ph", "po")
    logarithmic = True

    @classmethod
    def check_options(cls, knots: Knots | None, effect: str) -> None:
        """Refuse acceleration."""
        if effect == "aft":
            raise ValueError("baseline='royston_parmar' takes effect='ph' or 'po'. For time ratios use 'spline'.")

    @classmethod
    def learn(cls, knots: Knots | None, event_times: Floats, weights: Floats, span: tuple[float, float]) -> Self:
        """Place the knots, by default at quantiles of the log event times."""
        times, weights = event_times[event_times > 0], weights[event_times > 0]
        if len(times) == 0 or times.max() < times.min() * (1 + 1e-9):
            raise DataError("baseline='royston_parmar' needs events at two or more times, for its boundary knots.")
        first, last = float(times.min()), float(times.max())
        if knots is None:
            knots = default_count(weights, _EVENTS_PER_KNOT, _MOST_DEFAULT_KNOTS)
        if isinstance(knots, int):
            levels = np.linspace(0, 1, knots + 2)[1:-1]
            quantiles = np.exp(np.unique(weighted_quantile(np.log(times), weights, levels)))
            knots = quantiles[(quantiles > first * (1 + 1e-9)) & (quantiles < last * (1 - 1e-9))].tolist()
        if not all(first < knot < last for knot in knots):
            raise DataError(
                f"knots are interior: each must lie between the first and the last event time, {first:g} and "
                f"{last:g}. They are times, and not their logarithms."
            )
        return cls(tuple(knots), (first, last))

    @property
    def names(self) -> list[str]:
        """A name for the slope in log time, and one for each knot."""
        return [f"gamma{j + 1}" for j in range(len(self.knots) + 1)]

    @property
    def breaks(self) -> Floats:
        """All the knots."""
        return np.array([self.span[0], *self.knots, self.span[1]])

    def under(self, effect: str) -> Self:
        """Put the spline on the scale of the effect."""
        return replace(self, on_odds=effect == "po")

    def levelled(self) -> Self:
        """Keep survival from rising."""
        return replace(self, is_levelled=True)

    def signed(self) -> Self:
        """Allow a negative hazard."""
        return replace(self, is_signed=True)

    def hazard_sign(self, x: Jet, shape: ShapeParameters) -> Floats:
        """Return the sign of the slope."""
        return np.sign((values_of(shape).reshape(len(shape), -1) * self._slopes(x.value)).sum(axis=0))

    def holds(self, other: Baseline) -> bool:
        """Tell whether another baseline is this one with fewer knots, or a straight line on its scale."""
        if not isinstance(other, RoystonParmar):
            return other.kind in (("loglogistic",) if self.on_odds else ("weibull", "exponential"))
        return self.on_odds == other.on_odds and set(other.knots) <= set(self.knots)

    def on_clock(self, time_unit: float, accelerated: bool) -> Self:
        """Divide the knots by `time_unit`."""
        low, *knots, high = (self.breaks / time_unit).tolist()
        return replace(self, knots=tuple(knots), span=(low, high))

    def shape_matrix(self, time_unit: float) -> Floats:
        """Return the matrix that takes the formulas' coefficients to the gammas."""
        return self._orthonormal[0]

    def level_weights(self, time_unit: float) -> Floats:
        """Return what each coefficient adds to the intercept, through the centring and the unit of time."""
        matrix, means = self._orthonormal
        return means @ matrix + np.log(time_unit) * matrix[0]

    @property
    def constant_rate(self) -> Floats:
        """The coefficients at which s has a slope of 1."""
        return np.linalg.inv(self._orthonormal[0])[:, 0]

    def cumulative_hazard(self, x: Jet, shape: ShapeParameters) -> Jet:
        """Return ``exp(s)`` or, on the scale of the odds, ``log(1 + exp(s))``."""
        spline, _, _ = self._spline(x.value, shape)
        return spline.log_add_exp(0.0) if self.on_odds else spline.exp()

    def log_hazard(self, x: Jet, shape: ShapeParameters) -> Jet:
        """Return ``log(s' exp(s) / t)``, less H on the scale of the odds. Unless signed, it is NaN where s falls."""
        spline, held, is_early = self._spline(x.value, shape)
        slope = combination(self._slopes(held), shape)
        if self.is_levelled:
            is_rising = (held == x.value) & (slope.value > 0)
            slope = slope * is_rising + np.where(is_early, 1, 1e-300)
        elif self.is_signed:
            slope = slope * np.sign(slope.value)
        log_hazard = slope.log() + spline - x
        return log_hazard - spline.log_add_exp(0.0) if self.on_odds else log_hazard

    def first_fall(self, shape: ShapeParameters) -> Floats:
        """Return the time at which s first begins to fall, or infinity: one value, or one for each row."""
        peaks = self._peaks(values_of(shape))
        return np.where(np.isnan(peaks[0]), np.exp(np.fmin.reduce(peaks, initial=np.inf)), 0)

    def _spline(self, x: Floats, shape: ShapeParameters) -> tuple[Jet, Floats, Mask | bool]:
        """Return s, the log times at which it was read, and which of those are later than x.

        Where s falls from time 0, a levelled one rises to the first knot with a slope of 1 instead.
        """
        if not self.is_levelled:
            return combination(self._basis(x), shape), x, False
        held = self._held(x, shape)
        return combination(self._basis(held), shape) + np.minimum(x - held, 0), held, held > x

    @cached_property
    def _orthonormal(self) -> tuple[Floats, Floats]:
        """M and m, such that ``(functions - m) @ M`` is orthonormal at the knots."""
        at_knots = self._functions(np.log(self.breaks), 3).T
        means = at_knots.mean(axis=0)
        # `whiten` would take the functions of close knots for collinear, and only rescale them.
        r = np.linalg.qr((at_knots - means) / np.sqrt(len(at_knots)), mode="r")
        return np.linalg.inv(r * np.sign(np.diag(r))[:, None]), means

    def _functions(self, x: Floats, power: int) -> Floats:
        """Return x and each v_j, (functions, rows), if `power` is 3, and their derivatives if it is 2."""
        log_knots = np.log(self.breaks)
        share = ((log_knots[-1] - log_knots) / (log_knots[-1] - log_knots[0]))[1:-1, None]
        # Past the last knot the cubes cancel, so the straight line is continued from there.
        inside = np.minimum(x, log_knots[-1])
        beyond = np.maximum(inside - log_knots[:-1, None], 0)
        squares = beyond * beyond
        slopes = np.vstack([np.ones(len(x)), 3 * (squares[1:] - share * squares[0])])
        if power == 2:
            return slopes
        cubes = squares * beyond
        return np.vstack([inside, cubes[1:] - share * cubes[0]]) + slopes * (x - inside)

    def _basis(self, x: Floats) -> Floats:
        matrix, means = self._orthonormal
        return matrix.T @ (self._functions(x, 3) - means[:, None])

    def _slopes(self, x: Floats) -> Floats:
        return self._orthonormal[0].T @ self._functions(x, 2)

    @cached_property
    def _slopes_in_pieces(self) -> Floats:
        """The slopes of the basis at the start, middle and end of each piece, (3, pieces, functions)."""
        log_knots = np.log(self.breaks)
        return np.array([self._slopes(x).T for x in np.linspace(log_knots[:-1], log_knots[1:], 3)])

    def _peaks(self, coefficients: Floats) -> Floats:
        """Return the log times of the local maxima of s, or NaN: (1 + pieces, 1 or rows).

        In each piece the slope is ``a u^2 + b u + c``, at a share u of it. The first knot counts if s falls there.
        """
        log_knots = np.log(self.breaks)[:, None]
        c, middle, end = self._slopes_in_pieces @ coefficients.reshape(len(coefficients), -1)
        a, b = 2 * (c + end) - 4 * middle, 4 * middle - 3 * c - end
        with np.errstate(all="ignore"):
            share = 2 * c / (np.sqrt(b * b - 4 * a * c) - b)
        inside = np.where((share >= 0) & (share <= 1), log_knots[:-1] + share * np.diff(log_knots, axis=0), np.nan)
        return np.vstack([np.where(c[0] < 0, log_knots[0], np.nan), inside])

    def _held(self, x: Floats, shape: ShapeParameters) -> Floats:
        """Return the log times, up to each x, at which the spline is highest."""
        coefficients = values_of(shape).reshape(len(shape), -1)
        peaks = self._peaks(coefficients)
        held = np.fmax(x, peaks[0])
        for peak in peaks[~np.isnan(peaks).all(axis=1)]:
            gain = (coefficients * (self._basis(peak) - self._basis(held))).sum(axis=0)
            held = np.where((peak < x) & (gain > 0), peak, held)
        return held
