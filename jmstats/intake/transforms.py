"""Formula functions that learn from the data, with a state of plain values so that it can be saved.

Each takes the state as its first argument and fills it in on first use, from rows that count `weights` times.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.interpolate import BSpline, CubicSpline

from ..numerics.arrays import Floats, weighted_quantile
from .errors import DataError

State = dict[str, Any]
_MAX_DF = 100


def center(state: State, weights: Floats, x: ArrayLike) -> Floats:
    """Subtract the mean."""
    return standardize(state, weights, x, rescale=False)


def standardize(
    state: State, weights: Floats, x: ArrayLike, center: bool = True, rescale: bool = True, ddof: int = 0
) -> Floats:
    """Subtract the mean and divide by the standard deviation."""
    x = np.asarray(x, float)
    if not state:
        mean = np.average(x, axis=0, weights=weights)
        variance = np.average((x - mean) ** 2, axis=0, weights=weights) * weights.sum() / (weights.sum() - ddof)
        state.update(mean=mean * center, sd=np.where((variance > 0) & rescale, np.sqrt(variance), 1.0))
    return (x - state["mean"]) / state["sd"]


def bs(
    state: State,
    weights: Floats,
    x: ArrayLike,
    df: int | None = None,
    knots: ArrayLike | None = None,
    degree: int = 3,
    include_intercept: bool = False,
    lower_bound: float | None = None,
    upper_bound: float | None = None,
) -> Floats:
    """Build a B-spline basis, whose end polynomials continue beyond the bounds."""
    x = np.asarray(x, float)
    if not state:
        inner = (degree + include_intercept if df is None else df) - degree - include_intercept
        state["knots"] = _knots(x, weights, inner, knots, lower_bound, upper_bound)
    return _bsplines(state["knots"], degree)(x)[:, 0 if include_intercept else 1 :]


def ns(
    state: State,
    weights: Floats,
    x: ArrayLike,
    df: int = 1,
    knots: ArrayLike | None = None,
    lower_bound: float | None = None,
    upper_bound: float | None = None,
) -> Floats:
    """Build a natural cubic spline basis, with the knots and columns of R's ``ns``."""
    x = np.asarray(x, float)
    if not state:
        state["knots"] = _knots(x, weights, df - 1, knots, lower_bound, upper_bound)
    ends, splines = state["knots"][[0, -1]], _bsplines(state["knots"], 3)
    straight = np.linalg.qr(splines(ends, 2)[:, 1:].T, mode="complete")[0][:, 2:]
    return _linear_beyond(BSpline(splines.t, splines.c[:, 1:] @ straight, 3), ends, x)


def cr(
    state: State,
    weights: Floats,
    x: ArrayLike,
    df: int | None = None,
    knots: ArrayLike | None = None,
    lower_bound: float | None = None,
    upper_bound: float | None = None,
    constraints: str | None = None,
) -> Floats:
    """Build a natural cubic spline basis whose coefficients are the values at the knots."""
    x = np.asarray(x, float)
    if constraints not in (None, "center"):
        raise ValueError("cr() takes constraints='center' or none.")
    if not state:
        inner = (df or 2) - 2 + (constraints is not None)
        state["knots"] = _knots(np.unique(x), None, inner, knots, lower_bound, upper_bound)
    at = state["knots"]
    basis = _linear_beyond(CubicSpline(at, np.eye(len(at)), bc_type="natural"), at[[0, -1]], x)
    return basis if constraints is None else center(state.setdefault("centre", {}), weights, basis[:, 1:])


def from_patsy(transform: type) -> Callable[..., Any]:
    """Adapt a class that follows patsy's protocol for stateful transforms."""

    def call(state: State, weights: Floats, *args: Any, **kwargs: Any) -> Any:
        instance = transform()
        if not state:
            instance.memorize_chunk(*args, **kwargs)
            instance.memorize_finish()
            state["attributes"] = vars(instance)
        instance.__dict__ = dict(state["attributes"])
        return instance.transform(*args, **kwargs)

    return call


STATEFUL: dict[str, Callable[..., Any]] = {
    "center": center,
    "standardize": standardize,
    "scale": standardize,
    "bs": bs,
    "ns": ns,
    "cr": cr,
}


def _knots(
    x: Floats, weights: Floats | None, count: int, inner: ArrayLike | None, low: float | None, high: float | None
) -> Floats:
    """Return the bounds with the inner knots between them."""
    if not 0 <= (count if inner is None else np.size(inner)) <= _MAX_DF:
        raise ValueError(f"df is too small for this spline, or above the limit of {_MAX_DF}.")
    low, high = x.min() if low is None else low, x.max() if high is None else high
    if inner is None:
        inside = (x >= low) & (x <= high)
        levels = np.linspace(0, 1, count + 2)[1:-1]
        inner = weighted_quantile(x[inside], None if weights is None else weights[inside], levels)
        # Many rows at one value, as at a baseline visit, would pile knots up there.
        if not (np.diff(np.r_[low, inner, high]) > 0).all():
            inner = np.quantile(np.unique(x[inside]), levels)
    knots = np.r_[low, np.sort(np.atleast_1d(np.asarray(inner, float))), high]
    if not (np.diff(knots) > 0).all():
        raise DataError(f"A spline's knots {knots.tolist()} coincide or pass its bounds. Lower df, or give knots=.")
    return knots


def _bsplines(knots: Floats, degree: int) -> BSpline:
    return BSpline(np.pad(knots, degree, "edge"), np.eye(len(knots) + degree - 1), degree)


def _linear_beyond(spline: Any, ends: Floats, x: Floats) -> Floats:
    inside = np.clip(x, *ends)
    basis, beyond = spline(inside), inside != x
    basis[beyond] += (x - inside)[beyond, None] * spline(inside[beyond], 1)
    return basis
