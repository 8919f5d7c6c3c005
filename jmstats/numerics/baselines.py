"""Baseline hazards whose logarithm is linear in a basis of time, shared by the interval and joint models."""

from dataclasses import dataclass
from numbers import Integral

import numpy as np
from numpy.typing import ArrayLike
from scipy.interpolate import BSpline

from .arrays import Floats, weighted_quantile

LOG_LINEAR = ("exponential", "weibull", "gompertz", "piecewise", "spline")
MAX_KNOTS = 50


@dataclass(frozen=True)
class Baseline:
    """A log hazard ``intercept + basis(t) @ coefficients``.

    The Weibull's coefficient is its shape minus one; it is reported as ``log_shape``, with the intercept
    of ``H(t) = exp(intercept) * t**shape``. A spline is flat outside `span`.
    """

    kind: str
    knots: tuple[float, ...] = ()
    span: tuple[float, float] = (0.0, 1.0)

    @property
    def names(self) -> list[str]:
        """The names of the coefficients, without the intercept."""
        if self.kind == "piecewise":
            return [f"piece{j + 2}" for j in range(len(self.knots))]
        if self.kind == "spline":
            return [f"spline{j + 1}" for j in range(len(self.knots) + 3)]
        return {"exponential": [], "weibull": ["log_shape"], "gompertz": ["slope"]}[self.kind]

    @property
    def breaks(self) -> Floats:
        """The times at which the hazard is not smooth."""
        return np.array([*self.knots, *(self.span if self.kind == "spline" else ())], float)

    def holds(self, other: "Baseline") -> bool:
        """Tell whether another baseline, of these kinds or of the interval model's, is a special case of this one."""
        if other.kind == "exponential" or (other.kind == "piecewise" and not other.knots):
            return self.kind not in ("lognormal", "loglogistic")
        wider = {"gompertz": "spline", "weibull": "gengamma", "lognormal": "gengamma", "gamma": "gengamma"}
        return self.kind in (other.kind, wider.get(other.kind)) and set(other.knots) <= set(self.knots)

    def basis(self, t: Floats) -> Floats:
        """Evaluate the basis, which takes a new last axis."""
        t = np.asarray(t, float)[..., None]
        if self.kind == "exponential":
            return t[..., :0]
        if self.kind == "weibull":
            return np.log(t)
        if self.kind == "gompertz":
            return t
        if self.kind == "piecewise":
            # A piece includes its right end, also when a change of unit has rounded the two apart.
            piece = np.searchsorted(np.array(self.knots) * (1 + 1e-9), t)
            return (piece == np.arange(1, len(self.knots) + 1)).astype(float)
        low, high = self.span
        knots = np.r_[[low] * 4, self.knots, [high] * 4]
        return BSpline(knots, np.eye(len(knots) - 4)[:, 1:], 3)(np.clip(t[..., 0], low, high))


def choose_baseline(
    kind: str, knots: int | ArrayLike | None, events: Floats, weights: Floats, span: tuple[float, float]
) -> Baseline:
    """Place a baseline's knots.

    Parameters
    ----------
    kind : str
        One of `LOG_LINEAR`.
    knots : int, array_like or None
        Interior knots, or how many to put at quantiles of the event times. By default there is one for every
        15 events (piecewise, up to 5) or every 40 events (spline, up to 3).
    events, weights : ndarray
        The event times, and how many subjects each stands for.
    span : tuple of float
        The first and last time under observation.

    Returns
    -------
    Baseline
    """
    if kind not in ("piecewise", "spline"):
        if knots is not None:
            raise ValueError(f"knots apply to the 'piecewise' and 'spline' baselines, not to {kind!r}.")
        return Baseline(kind)
    if knots is None:
        per_knot, most = (15, 5) if kind == "piecewise" else (40, 3)
        knots = min(int(weights.sum() // per_knot), most)
    return Baseline(kind, place_knots(knots, events, weights, span), (float(span[0]), float(span[1])))


def place_knots(knots: int | ArrayLike, times: Floats, weights: Floats, span: tuple[float, float]) -> tuple[float, ...]:
    """Check a list of interior knots, or put a count of them at quantiles of `times`."""
    counted = isinstance(knots, Integral)
    if not 0 <= (int(knots) if counted else np.size(knots)) <= MAX_KNOTS:  # type: ignore[arg-type]
        raise ValueError(f"There can be from 0 to {MAX_KNOTS} knots.")
    if counted:
        levels = np.linspace(0, 1, int(knots) + 2)[1:-1]  # type: ignore[arg-type]
        at = np.unique(weighted_quantile(times, weights, levels)) if len(times) else times
        return tuple(at[(at > span[0]) & (at < span[1])].tolist())
    at = np.asarray(knots, float)
    if at.ndim != 1 or not np.isfinite(at).all() or (np.diff(at) <= 0).any():
        raise ValueError(f"knots must be a count or a list of increasing times, not {knots!r}.")
    if (at <= span[0]).any():
        raise ValueError(f"knots are interior: each must be later than {span[0]:g}, where observation starts.")
    return tuple(at.tolist())
