"""Prentice's log-gamma distribution, with derivatives by its shape `q`. At ``q = 0`` it is the standard normal.

With ``E_n(x) = sum(x**j / (j + n)!)``, the density is smooth through ``q = 0``::

    log f(w) = c(q) - (exp(q w) - 1 - q w) / q**2 = c(q) - w**2 E_2(q w).

SciPy's incomplete gamma function has no derivative by its shape, and loses accuracy as `q` nears 0. Here the tail
beyond w, on the side away from 0, is ``f(w) R(w)``. Mills' ratio R is a mild function, which is integrated and
tabulated once for each `q`.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from math import factorial

import numpy as np
from scipy.interpolate import BSpline, make_interp_spline

from .arrays import Floats, Mask
from .jets import LARGEST_EXPONENT, Jet

# E_n is summed as a series below this size of its argument, where the closed form cancels.
_SERIES_RADIUS = 0.25
_SERIES_DEGREE = 10
# A double-exponential rule for (0, inf): the trapezoid rule in u, with nodes exp(u - exp(-u)).
_NODES_PER_UNIT = 14
_TRAPEZOID = np.arange(-3.25, 4.3, 1 / _NODES_PER_UNIT)
_NODES = np.exp(_TRAPEZOID - np.exp(-_TRAPEZOID))
_WEIGHTS = _NODES * (1 + np.exp(-_TRAPEZOID)) / _NODES_PER_UNIT
# The table's points on (0, 1), closer together near w = 0, and the degree of the spline through them.
_TABLE_POINTS = np.linspace(0, 1, 56) ** 1.5
_SPLINE_DEGREE = 7


def exp_remainder(n: int, x: Floats) -> tuple[Floats, Floats, Floats]:
    """Return ``E_n(x) = sum(x**j / (j + n)!)`` and its two derivatives, each shaped as `x`.

    ``E_1(x) = expm1(x) / x``, ``E_{n+1}(x) = (E_n(x) - 1 / n!) / x``, and ``E_n' = E_n - n E_{n+1}``.
    """
    x = np.minimum(x, LARGEST_EXPONENT)
    is_small = np.abs(x) < _SERIES_RADIUS

    # Horner's rule passes through E_{n+2} and E_{n+1} on its way to E_n.
    small_x = x * is_small
    by_series = [np.zeros_like(x)]
    for j in range(n + _SERIES_DEGREE, n - 1, -1):
        by_series = [by_series[0] * small_x + 1 / factorial(j), *by_series[:2]]

    # The closed forms of E_1 to E_{n+2}, which are 0 where the series serves.
    reciprocal = ~is_small / np.where(is_small, 1.0, x)
    closed_forms = [np.expm1(x) * reciprocal]
    for j in range(1, n + 2):
        closed_forms.append((closed_forms[-1] - 1 / factorial(j)) * reciprocal)

    value, one_higher, two_higher = (series * is_small + closed for series, closed in zip(by_series, closed_forms[-3:]))
    first = value - n * one_higher
    second = value - 2 * n * one_higher + n * (n + 1) * two_higher
    return value, first, second


def log_density(w: Jet, q: Jet) -> Jet:
    """Return ``log f(w) = c(q) - w**2 E_2(q w)`` for each row of `w`. `q` has one value, or a few."""
    constant, constant_by_q, constant_by_qq = _from_tables(q.value, lambda table, _: table.log_constant[:, None])
    w_squared = w.value * w.value
    qw = q.value * w.value
    e2, e2_first, e2_second = exp_remainder(2, qw)
    by_w = -w.value * (1 + qw * e2)
    by_q = constant_by_q - w_squared * w.value * e2_first

    def second_derivatives() -> list[tuple[Jet, Jet, Floats]]:
        by_ww = q.value * by_w - 1
        by_wq = -w_squared * (e2 + qw * e2_first)
        by_qq = constant_by_qq - w_squared * w_squared * e2_second
        return [(w, w, by_ww), (w, q, by_wq), (q, q, by_qq)]

    return Jet.of(constant - w_squared * e2, [(w, by_w), (q, by_q)], second_derivatives)


def cumulative_hazard(w: Jet, q: Jet) -> Jet:
    """Return ``H(w) = -log P(W > w)`` for each row of `w`, with full relative accuracy in both tails.

    If L is the log of the tail beyond w, H is ``-L`` from 0 up, and ``-log(1 - exp(L))`` below 0.
    """
    is_upper = w.value >= 0
    log_f = log_density(w, q)
    log_tail = log_f + _log_mills_ratio(w, q, log_f, is_upper)
    lower_tail = np.where(is_upper, 0, np.exp(log_tail.value))
    odds = lower_tail / (1 - lower_tail)
    value = np.where(is_upper, -log_tail.value, -np.log1p(-lower_tail))
    return log_tail.apply(value, odds - is_upper, lambda: odds * (1 + odds))


def _log_mills_ratio(w: Jet, q: Jet, log_f: Jet, is_upper: Mask) -> Jet:
    """Return log R. Its derivatives by w need no table, as ``d log(tail) / dw`` is -1 / R above 0 and 1 / R below."""
    log_ratio, by_q, by_qq = _from_tables(q.value, lambda table, rows: table.look_up(w.value[rows], is_upper[rows]))
    log_tail_by_w = np.where(is_upper, -1, 1) * np.exp(-log_ratio)
    log_f_by_w = next((derivative for source, derivative in log_f.links if source is w), 0.0)
    by_w = log_tail_by_w - log_f_by_w

    def second_derivatives() -> list[tuple[Jet, Jet, Floats]]:
        _, e1_first, _ = exp_remainder(1, q.value * w.value)
        log_f_by_ww = q.value * log_f_by_w - 1
        log_f_by_wq = -(w.value**2) * e1_first
        by_ww = -log_tail_by_w * by_w - log_f_by_ww
        by_wq = -log_tail_by_w * by_q - log_f_by_wq
        return [(w, w, by_ww), (w, q, by_wq), (q, q, by_qq)]

    return Jet.of(log_ratio, [(w, by_w), (q, by_q)], second_derivatives)


@dataclass(frozen=True)
class _MillsTable:
    """log R for one value of q, as a function of the position ``arcsinh(stretch * |w|)``.

    Attributes
    ----------
    stretch : float
        How much faster than the normal's the density changes near 0.
    limit : float
        The last position. Past it the ratio is constant, or the tail is 0.
    spline : BSpline
        Gives log R and its two derivatives by q. The lower tail lies from 0, and the upper from ``limit + 1``, so
        that one call serves both.
    log_constant : (3,)
        c(q) and its two derivatives.
    """

    stretch: float
    limit: float
    spline: BSpline
    log_constant: Floats

    def look_up(self, w: Floats, is_upper: Mask) -> Floats:
        """Return log R and its two derivatives by q: (3, rows)."""
        position = np.minimum(np.arcsinh(np.abs(w) * self.stretch), self.limit)
        return self.spline(np.where(is_upper, self.limit + 1 + position, position)).T


def _from_tables(q: Floats, read: Callable[[_MillsTable, Mask | slice], Floats]) -> Floats:
    """Read three values for each row from the table of its q: (3, rows), or (3, 1) if they are the same in all."""
    if np.ndim(q) == 0:
        return read(_mills_table(float(q)), slice(None))
    values = np.full((3, len(q)), np.nan)
    # Equal rows of a design can give predictors that differ by rounding error.
    rounded = q.round(13)
    for distinct in np.unique(rounded[np.isfinite(q)]):
        rows = rounded == distinct
        values[:, rows] = read(_mills_table(float(distinct)), rows)
    return values


@lru_cache(maxsize=256)
def _mills_table(q: float) -> _MillsTable:
    stretch = max(1.0, abs(q))
    limit = float(np.arcsinh(stretch * 100 / max(abs(q), 0.01)))
    positions = limit * _TABLE_POINTS
    ratios = _integrate_mills_ratios(q, np.sinh(positions) / stretch, stretch)
    lower, upper = (
        make_interp_spline(positions, _logarithm(one_tail).T, _SPLINE_DEGREE, check_finite=False)
        for one_tail in ratios.swapaxes(0, 1)
    )
    knots = np.r_[lower.t, upper.t + limit + 1]
    bridge = np.repeat(lower.c[-1:], _SPLINE_DEGREE + 1, axis=0)
    spline = BSpline(knots, np.r_[lower.c, bridge, upper.c], _SPLINE_DEGREE)
    # The two tails at 0 sum to one, and f(0) = exp(c).
    log_constant = -_logarithm(ratios[:, :, 0].sum(axis=1))
    return _MillsTable(stretch=stretch, limit=limit, spline=spline, log_constant=log_constant)


def _integrate_mills_ratios(q: float, distances: Floats, stretch: float) -> Floats:
    """Return R and its two derivatives by q at ``w = -distances`` and ``w = distances``: (3, 2 tails, distances).

    R(w) is the integral of ``f(w + d) / f(w)`` over the offsets d that lead away from 0, where::

        log f(w + d) - log f(w) = -w d E_1(q w) - exp(q w) d**2 E_2(q d).

    The arrays below are (2 tails, distances, nodes).
    """
    sign = np.array([-1.0, 1.0])[:, None, None]
    w = sign * distances[:, None]
    e1, e1_first, e1_second = exp_remainder(1, q * w)
    # The length over which the density falls: its tail is exponential on one side, and far steeper on the other.
    is_exponential = sign * q < 0
    length_at_zero = np.where(is_exponential, stretch, 1 / stretch)
    length = length_at_zero / (np.abs(w * e1) * np.where(is_exponential, stretch, 1) + 1)
    d = sign * length * _NODES

    # The second term of the exponent, and the same with E_2' and E_2''. By q d = 50 the integrand has long been 0.
    multiplier = np.exp(q * w) * d * d
    term, term_first, term_second = (multiplier * e2 for e2 in exp_remainder(2, np.minimum(q * d, 50)))
    exponent = -w * e1 * d - term
    exponent_by_q = -(w * w * e1_first * d + w * term + d * term_first)
    exponent_by_qq = -(w**3 * e1_second * d + w * w * term + 2 * w * d * term_first + d * d * term_second)

    summand = np.exp(exponent) * length * _WEIGHTS
    summand_by_q = summand * exponent_by_q
    summand_by_qq = summand * (exponent_by_qq + exponent_by_q * exponent_by_q)
    return np.stack([summand, summand_by_q, summand_by_qq]).sum(axis=-1)


def _logarithm(derivatives: Floats) -> Floats:
    """Turn a function and its two derivatives, along the first axis, into those of its logarithm."""
    value, first, second = derivatives
    log_first = first / value
    return np.array([np.log(value), log_first, second / value - log_first**2])
