"""The option ``knots``: a list of interior knots, or how many to put at quantiles of some times."""

from numbers import Integral
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from ...numerics.arrays import Floats, as_counts, weighted_quantile

MAX_KNOTS = 50

Knots: TypeAlias = int | list[float]


def plain_knots(knots: int | ArrayLike | None) -> Knots | None:
    """Check the option, and reduce it to a count or a list."""
    if knots is None:
        return None
    if isinstance(knots, Integral):
        _check_count(int(knots))
        return int(knots)
    times = np.asarray(knots, float)
    _check_count(times.size)
    if times.ndim != 1 or not np.isfinite(times).all() or (np.diff(times) <= 0).any():
        raise ValueError(f"knots must be a count or a list of increasing times, not {knots!r}.")
    return times.tolist()


def default_count(weights: Floats, events_per_knot: int, most: int) -> int:
    """Return a knot for every so many events, of these `weights`, up to a limit."""
    return min(int(as_counts(weights).sum().round(6) // events_per_knot), most)


def _check_count(count: int) -> None:
    if not 0 <= count <= MAX_KNOTS:
        raise ValueError(f"There can be from 0 to {MAX_KNOTS} knots.")


def place_knots(knots: Knots, times: Floats, weights: Floats, span: tuple[float, float]) -> tuple[float, ...]:
    """Check a list of knots against the `span` of observation, or put a count of them at quantiles of `times`."""
    first, last = span
    if isinstance(knots, int):
        levels = np.linspace(0, 1, knots + 2)[1:-1]
        quantiles = np.unique(weighted_quantile(times, weights, levels)) if len(times) else times
        return tuple(quantiles[(quantiles > first) & (quantiles < last)].tolist())
    if any(knot <= first for knot in knots):
        raise ValueError(f"knots are interior: each must be later than {first:g}, where observation starts.")
    return tuple(knots)
