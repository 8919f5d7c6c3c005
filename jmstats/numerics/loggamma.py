"""Prentice's log-gamma distribution, with derivatives by its shape `q`. At ``q = 0`` it is the standard normal.

SciPy's incomplete gamma function has no derivative by its shape, and loses accuracy as `q` nears 0. Here a tail
is the density times Mills' ratio, a mild function that is integrated and tabulated once for each `q`.
"""

from functools import lru_cache
from math import factorial

import numpy as np
from scipy.interpolate import BSpline, make_interp_spline

from .arrays import Floats
from .jets import LARGEST_EXPONENT, Jet

# A double-exponential rule for (0, inf).
_STEPS = np.arange(-3.25, 4.3, 1 / 14)
_NODES = np.exp(_STEPS - np.exp(-_STEPS))
_WEIGHTS = _NODES * (1 + np.exp(-_STEPS)) / 14


def exp_remainder(n: int, x: Floats) -> tuple[Floats, Floats, Floats]:
    """Return the sum over j of ``x**j / (j + n)!`` and its two derivatives. For n = 1 it is ``expm1(x) / x``."""
    x = np.minimum(x, LARGEST_EXPONENT)
    small = np.abs(x) < 0.25
    near, inverse = x * small, ~small / np.where(small, 1.0, x)
    series = [np.zeros_like(x)]
    for j in range(n + 10, n - 1, -1):
        series = [series[0] * near + 1 / factorial(j), *series[:2]]
    direct = [np.expm1(x) * inverse]
    for j in range(1, n + 2):
        direct.append((direct[-1] - 1 / factorial(j)) * inverse)
    a, b, c = (s * small + d for s, d in zip(series, direct[n - 1 :]))
    return a, a - n * b, a - 2 * n * b + n * (n + 1) * c


def log_density(w: Jet, q: Jet) -> Jet:
    """Return the log density."""
    x, shape = w.value, q.value
    constant, square = _tables(float(shape))[1], x * x
    a, b, c = exp_remainder(2, shape * x)
    by_w = -x * (1 + shape * x * a)
    return Jet.of(
        constant[0] - square * a,
        [(w, by_w), (q, constant[1] - square * x * b)],
        lambda: [
            (w, w, shape * by_w - 1),
            (w, q, -square * (a + shape * x * b)),
            (q, q, constant[2] - square * square * c),
        ],
    )


def cumulative_hazard(w: Jet, q: Jet) -> Jet:
    """Return minus the log of the upper tail, with full relative accuracy in both tails."""
    density, upper = log_density(w, q), w.value >= 0
    stretch, reach = _scale(float(q.value))
    at = np.minimum(np.arcsinh(np.abs(w.value) * stretch), reach)
    table = _tables(float(q.value))[0]
    ratio, by_q, by_qq = table(np.where(upper, reach + 1 + at, at)).T
    slope = np.where(upper, -1, 1) * np.exp(-ratio)
    density_slope = next((partial for source, partial in density.links if source is w), 0.0)
    by_w = slope - density_slope
    density_bend = q.value * density_slope - 1

    def second() -> list[tuple[Jet, Jet, Floats]]:
        mixed = w.value**2 * exp_remainder(1, q.value * w.value)[1]
        return [(w, w, -slope * by_w - density_bend), (w, q, mixed - slope * by_q), (q, q, by_qq)]

    tail = density + Jet.of(ratio, [(w, by_w), (q, by_q)], second)
    below = np.where(upper, 0, np.exp(tail.value))
    odds = below / (1 - below)
    return tail.apply(np.where(upper, -tail.value, -np.log1p(-below)), odds - upper, lambda: odds * (1 + odds))


def _scale(q: float) -> tuple[float, float]:
    """Tables run over ``arcsinh(stretch * |w|)`` up to a reach, past which the ratio is constant or the tail is 0."""
    stretch = max(1.0, abs(q))
    return stretch, float(np.arcsinh(stretch * 100 / max(abs(q), 0.01)))


@lru_cache(maxsize=256)
def _tables(q: float) -> tuple[BSpline, Floats]:
    """Tabulate the log Mills ratio of the lower and then the upper tail, and find the log of the density's constant.

    Each comes with its two derivatives by `q`.
    """
    stretch, reach = _scale(q)
    grid, side = reach * np.linspace(0, 1, 56) ** 1.5, np.array([-1.0, 1.0])[:, None, None]
    w = side * np.sinh(grid)[:, None] / stretch
    growth, (a, b, c) = np.exp(q * w), exp_remainder(1, q * w)
    # The length over which the density falls: its tail is exponential on one side, and far steeper on the other.
    length = np.where(side * q < 0, stretch, 1 / stretch) / (np.abs(w * a) * np.where(side * q < 0, stretch, 1) + 1)
    d = side * length * _NODES
    e, f, g = (growth * d * d * r for r in exp_remainder(2, np.minimum(q * d, 50)))
    mass = np.exp(-w * a * d - e) * length * _WEIGHTS
    first = -(w * w * b * d + w * e + d * f)
    second = -(w**3 * c * d + w * w * e + 2 * w * d * f + d * d * g)
    moments = np.stack([mass, mass * first, mass * (second + first * first)]).sum(axis=-1)
    lower, upper = (make_interp_spline(grid, _logs(moments[:, i]).T, 7, check_finite=False) for i in (0, 1))
    both = BSpline(np.r_[lower.t, upper.t + reach + 1], np.r_[lower.c, np.repeat(lower.c[-1:], 8, 0), upper.c], 7)
    return both, -_logs(moments[:, :, 0].sum(axis=1))


def _logs(moments: Floats) -> Floats:
    """Turn a function and its two derivatives into those of its logarithm."""
    value, first, second = moments
    return np.array([np.log(value), first / value, second / value - (first / value) ** 2])
