"""Distributions of an event time with their level left out: each has a cumulative hazard and a log hazard."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
from numpy.polynomial import legendre
from scipy import special

from . import loggamma
from .arrays import Floats, Ints
from .baselines import Baseline
from .jets import Curvature, Jet

Shape = Sequence[Jet]


class Family:
    """A distribution, as a function of `x`: the time or, if it is `logarithmic`, its logarithm.

    The `shape` parameters are the first of the shared ones. In a `power` family the one parameter is the exponent
    of time itself, of which users read the logarithm. This class is the exponential distribution.
    """

    names: Sequence[str] = ()
    logarithmic = power = False
    breaks: Floats = np.empty(0)

    def cumulative(self, x: Jet, shape: Shape) -> Jet:
        """Return the cumulative hazard."""
        return x

    def log_hazard(self, x: Jet, shape: Shape) -> Jet:
        """Return the log of the hazard per unit of time."""
        return x * 0.0


class _Gompertz(Family):
    names: Sequence[str] = Baseline("gompertz").names

    def cumulative(self, x: Jet, shape: Shape) -> Jet:
        growth = self.log_hazard(x, shape)
        value, slope, second = loggamma.exp_remainder(1, growth.value)
        return x * growth.apply(value, slope, lambda: second)

    def log_hazard(self, x: Jet, shape: Shape) -> Jet:
        return x * shape[0]


class _AcceleratedGompertz(_Gompertz):
    """On a clock that the level stretches, the slope is in units of the starting rate, and can be in the thousands."""

    names = ("asinh_slope",)

    def log_hazard(self, x: Jet, shape: Shape) -> Jet:
        slope = np.sinh(shape[0].value)
        return x * shape[0].apply(slope, np.cosh(shape[0].value), lambda: slope)


class _Weibull(Family):
    names = Baseline("weibull").names
    logarithmic = power = True

    def cumulative(self, x: Jet, shape: Shape) -> Jet:
        return self._raised(x, shape).exp()

    def log_hazard(self, x: Jet, shape: Shape) -> Jet:
        return self._raised(x, shape) + shape[0].log() - x

    def _raised(self, x: Jet, shape: Shape) -> Jet:
        return x * (shape[0] if shape[0].value > 0 else shape[0] * np.nan)


class _LogLogistic(_Weibull):
    def cumulative(self, x: Jet, shape: Shape) -> Jet:
        z = self._raised(x, shape)
        value = np.maximum(z.value, 0) + np.log1p(np.exp(-np.abs(z.value)))
        chance = -np.expm1(-value)
        return z.apply(value, chance, lambda: chance * np.exp(-value))

    def log_hazard(self, x: Jet, shape: Shape) -> Jet:
        return super().log_hazard(x, shape) - self.cumulative(x, shape)


class _LogNormal(Family):
    names = ("log_sigma",)
    logarithmic = True

    def cumulative(self, x: Jet, shape: Shape) -> Jet:
        z = x * (-shape[0]).exp()
        value = -special.log_ndtr(-z.value)
        hazard = np.exp(value - z.value**2 / 2) / np.sqrt(2 * np.pi)
        return z.apply(value, hazard, lambda: hazard * (hazard - z.value))

    def log_hazard(self, x: Jet, shape: Shape) -> Jet:
        z = x * (-shape[0]).exp()
        density = z.apply(-(z.value**2 + np.log(2 * np.pi)) / 2, -z.value, lambda: -1.0)
        return density + self.cumulative(x, shape) - shape[0] - x


class _GenGamma(Family):
    names: Sequence[str] = ("log_sigma", "q")
    logarithmic = True

    def cumulative(self, x: Jet, shape: Shape) -> Jet:
        return loggamma.cumulative_hazard(*self._standard(x, shape)[:2])

    def log_hazard(self, x: Jet, shape: Shape) -> Jet:
        w, q, log_sigma = self._standard(x, shape)
        return loggamma.log_density(w, q) + loggamma.cumulative_hazard(w, q) - log_sigma - x

    def _standard(self, x: Jet, shape: Shape) -> tuple[Jet, Jet, Jet]:
        """Return the standardised log time, the shape of its distribution, and the log of its scale."""
        return x * (-shape[0]).exp(), shape[1], shape[0]


class _Gamma(_GenGamma):
    names = ("log_shape",)

    def _standard(self, x: Jet, shape: Shape) -> tuple[Jet, Jet, Jet]:
        log_sigma = shape[0] * -0.5
        return (x - shape[0]) * (-log_sigma).exp(), log_sigma.exp(), log_sigma


class _Polynomial(Family):
    """A log hazard that is a polynomial between breaks, and constant after the last.

    Time is cut into cells, in each of which the basis is a polynomial in the time since the cell began. An integral
    is the sum of whole cells and a short Gaussian rule over the last part, and its derivatives by the coefficients
    follow from moments of the hazard.

    On an `accelerated` clock rows cross the end of a spline as the coefficients change, and a corner there would be
    one in the likelihood. So past the end the slope eases to 0, over a quarter of the span.
    """

    def __init__(self, baseline: Baseline, accelerated: bool) -> None:
        self.baseline, self.names, self.easing = baseline, baseline.names, accelerated * baseline.span[1] / 4
        self.breaks = np.union1d(baseline.breaks, [baseline.span[1] + self.easing] * accelerated)
        self.degree, cells, nodes = (3, 32, 5) if baseline.kind == "spline" else (0, 1, 1)
        ends = np.union1d(self.breaks, 0.0)
        self.starts = np.r_[np.linspace(ends[:-1], ends[1:], cells, endpoint=False).T.ravel(), ends[-1]]
        self.widths = np.r_[np.diff(self.starts), 1.0]
        points, weights = legendre.leggauss(nodes)
        self.nodes, self.weights = (points + 1) / 2, weights / 2

    def _basis(self, t: Floats) -> Floats:
        basis = self.baseline.basis(t)
        if self.easing:
            low, high = self.baseline.span
            past = np.clip(t - high, 0, self.easing)
            rise = (past - past**2 / (2 * self.easing)) * 3 / (high - max((low, *self.baseline.knots)))
            basis[..., -2:] += rise[..., None] * [-1, 1]
        return basis

    @cached_property
    def _powers(self) -> Floats:
        """The basis as coefficients of powers of the share of a cell: by power, basis function and cell."""
        shares = np.linspace(0, 1, self.degree + 3)[1:-1]
        values = self._basis(self.starts + self.widths * shares[:, None])
        powers = np.einsum("pn,nck->pkc", np.linalg.inv(np.vander(shares, increasing=True)), values)
        powers[1:, :, -1] = 0
        return np.ascontiguousarray(powers)

    def cumulative(self, x: Jet, shape: Shape) -> Jet:
        size, terms = len(self.names), self.degree + 1
        tracked = size > 0 and shape[0].varies
        curve = np.array([s.value for s in shape[:size]]) @ self._powers
        cell, share = self._locate(x.value)
        count = 2 * terms - 1 if tracked else 1
        whole = self._moments(curve, np.ones(len(self.starts)), self.widths, count)
        part = self._moments(curve.take(cell, axis=1), share, self.widths[cell], count)
        fixed = Jet(_before(whole[0])[cell] + part[0])
        if tracked:
            slope = _before(np.einsum("pkc,pc->kc", self._powers, whole[:terms])).take(cell, axis=1)
            for power, moment in zip(self._powers, part):
                slope += power.take(cell, axis=1) * moment

            def bend(weight: Floats, curvature: Curvature) -> None:
                ending = np.bincount(cell, weight, len(self.starts))
                total = whole * _before(ending[::-1])[::-1]
                total += [np.bincount(cell, weight * moment, len(self.starts)) for moment in part]
                pairs = total[np.add.outer(np.arange(terms), np.arange(terms))]
                halfway = np.einsum("pkc,pqc->qkc", self._powers, pairs)
                curvature.shared[:size, :size] += np.tensordot(halfway, self._powers, ([0, 2], [0, 2]))

            fixed = Jet(fixed.value, None, _padded(slope, shape), bend)
        if not x.varies:
            return fixed
        level, trend = (self._derivative(cell, share, shape, order) for order in (0, 1))
        hazard = np.exp(level.value)
        return Jet.of(
            fixed.value, [(fixed, 1.0), (x, hazard)], lambda: [(x, x, hazard * trend.value), (x, level, hazard)]
        )

    def log_hazard(self, x: Jet, shape: Shape) -> Jet:
        level = self._combined(self._basis(x.value).T, shape)
        if not x.varies:
            return level
        trend, turn = (self._derivative(*self._locate(x.value), shape, order) for order in (1, 2))
        return Jet.of(level.value, [(level, 1.0), (x, trend.value)], lambda: [(x, x, turn.value), (x, trend, 1.0)])

    def _locate(self, t: Floats) -> tuple[Ints, Floats]:
        cell = np.searchsorted(self.starts[1:], t)
        return cell, (t - self.starts[cell]) / self.widths[cell]

    def _moments(self, curve: Floats, share: Floats, width: Floats, count: int) -> Floats:
        """Integrate the hazard times each power of the share, from the start of a cell."""
        moments, length = np.zeros((count, len(share))), share * width
        for node, weight in zip(self.nodes, self.weights):
            at = node * np.minimum(share, 1)  # only the last cell runs past 1, and it is flat
            term = np.exp(_horner(curve, at)) * (weight * length)
            for moment in moments:
                moment += term
                term *= at
        return moments

    def _derivative(self, cell: Ints, share: Floats, shape: Shape, order: int) -> Jet:
        """Return a derivative of the log hazard by time, as a function of the coefficients alone."""
        powers = np.polynomial.polynomial.polyder(self._powers, order) / self.widths**order
        return self._combined(_horner(powers.take(cell, axis=2), np.minimum(share, 1)), shape)

    def _combined(self, basis: Floats, shape: Shape) -> Jet:
        value = np.array([s.value for s in shape[: len(basis)]]) @ basis
        return Jet(value, None, _padded(basis, shape) if len(basis) and shape[0].varies else None)


def _horner(coefficients: Floats, at: Floats) -> Floats:
    value = coefficients[-1]
    for coefficient in coefficients[-2::-1]:
        value = value * at + coefficient
    return value


def _before(values: Floats) -> Floats:
    """Sum, along the last axis, all that comes before each entry."""
    return np.cumsum(np.concatenate([np.zeros_like(values[..., :1]), values[..., :-1]], axis=-1), axis=-1)


def _padded(slopes: Floats, shape: Shape) -> Floats:
    """Add zero derivatives by the shared parameters that follow the shape."""
    return slopes if len(slopes) == len(shape) else np.pad(slopes, ((0, len(shape) - len(slopes)), (0, 0)))


_CLOSED_FORM = {
    "exponential": Family,
    "weibull": _Weibull,
    "gompertz": _Gompertz,
    "lognormal": _LogNormal,
    "loglogistic": _LogLogistic,
    "gamma": _Gamma,
    "gengamma": _GenGamma,
}
FAMILIES = (*_CLOSED_FORM, "piecewise", "spline")


def family_of(baseline: Baseline, unit: float, accelerated: bool) -> Family:
    """Return the family of a baseline, for times that are divided by `unit` and that covariates may accelerate."""
    if accelerated and baseline.kind == "gompertz":
        return _AcceleratedGompertz()
    if baseline.kind in _CLOSED_FORM:
        return _CLOSED_FORM[baseline.kind]()
    low, high = baseline.span
    return _Polynomial(
        replace(baseline, knots=tuple(k / unit for k in baseline.knots), span=(low / unit, high / unit)), accelerated
    )
