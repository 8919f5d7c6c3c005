"""Derived quantities with standard errors, and intervals that respect their range."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import special
from scipy.interpolate import make_interp_spline

from ..numerics.arrays import Floats

Function = Callable[[Floats], Floats]
Bounds = tuple[Floats | float, Floats | float]

# The scale on which an interval is symmetric: the function, its derivative and its inverse.
_LINKS: dict[str, tuple[Function, Function, Function]] = {
    "identity": (np.positive, np.ones_like, np.positive),
    "log": (np.log, np.reciprocal, np.exp),
    "logit": (special.logit, lambda p: 1 / (p * (1 - p)), special.expit),
    "loglog": (lambda s: -np.log(-np.log(s)), lambda s: -1 / (s * np.log(s)), lambda x: np.exp(-np.exp(-x))),
    "atanh": (np.arctanh, lambda r: 1 / (1 - r**2), np.tanh),
}


# The normal scores at which a `Band` holds quantiles.
BAND_SCORES = np.linspace(-3.5, 3.5, 29)


def critical_value(alpha: float, df: float = np.inf) -> float:
    """Return the multiple of a standard error, on `df` degrees of freedom, that gives a ``1 - alpha`` interval."""
    if not 0 < alpha < 1:
        raise ValueError(f"alpha must lie between 0 and 1, such as 0.05 for a 95% interval, not {alpha!r}.")
    return float(special.ndtri(1 - alpha / 2) if np.isinf(df) else special.stdtrit(df, 1 - alpha / 2))


def crossed(rows: pd.Index, columns: pd.Index) -> pd.MultiIndex:
    """Label the cells of a table, row by row."""
    down, across = np.divmod(np.arange(len(rows) * len(columns)), len(columns))
    axes = (rows, down), (columns, across)
    return pd.MultiIndex.from_arrays([axis.get_level_values(i)[at] for axis, at in axes for i in range(axis.nlevels)])


@dataclass(frozen=True)
class Band:
    """The distribution of something that is itself random, on the scale of a link.

    `quantiles` are (rows, `BAND_SCORES`), at the estimated parameters, and `se` is what their uncertainty adds.
    """

    quantiles: Floats
    se: Floats

    def ends(self, alpha: float, df: float) -> Floats:
        """Return the lower and upper limits. The two spreads add in squares on each side of the median."""
        median, scores = self.quantiles[:, len(BAND_SCORES) // 2], critical_value(alpha) * np.array([-1, 1])
        limits = make_interp_spline(BAND_SCORES, self.quantiles.T, 1, check_finite=False)(scores)
        return median + np.sign(scores)[:, None] * np.hypot(limits - median, critical_value(alpha, df) * self.se)


@dataclass(frozen=True, repr=False)
class Prediction:
    """Estimates with their standard errors.

    Attributes
    ----------
    predicted, se : Series
        The estimates and their standard errors. One that the data do not determine is NaN in both.
    link : str
        The scale on which intervals are symmetric: identity, log, logit, loglog or atanh.
    df : float
        Intervals use Student's t on these degrees of freedom, which are infinite unless the fit has clusters.
    bounds : tuple, optional
        The least and the most that each can be. With the log link, intervals are symmetric in the log of the
        distance from the least, or in the logit of the range if it is finite. Others are cut at the bounds.
    band : optional
        For a subject's marker, the quantiles that take the place of a symmetric interval.
    """

    predicted: pd.Series
    se: pd.Series
    link: str = "identity"
    df: float = np.inf
    bounds: Bounds | None = None
    band: Band | None = None

    @classmethod
    def of(
        cls,
        values: Floats,
        se: Floats,
        index: pd.Index,
        link: str = "identity",
        df: float = np.inf,
        bounds: Bounds | None = None,
        band: Band | None = None,
    ) -> "Prediction":
        """Label flattened arrays. Bounds are one for all, or in the shape of the values."""
        if bounds is not None:
            low, high = (np.broadcast_to(end, np.shape(values)).ravel() for end in bounds)
            values, bounds = np.clip(np.ravel(values), low, high), (low, high)
        estimates, errors = (
            pd.Series(np.ravel(values), index, name="estimate"),
            pd.Series(np.ravel(se), index, name="se"),
        )
        return cls(estimates, errors, link, df, bounds, band)

    def conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return the ``1 - alpha`` interval, in columns ``ci_lower`` and ``ci_upper``."""
        value, se = self.predicted.to_numpy(float), self.se.to_numpy(float)
        half = critical_value(alpha, self.df) * se
        with np.errstate(all="ignore"):
            if self.band is not None:
                ends = _LINKS[self.link][2](self.band.ends(alpha, self.df))
            elif self.bounds is not None and self.link == "log":
                low, high = self.bounds
                width = np.where(np.isfinite(high), high - low, 1.0)
                share, half = (value - low) / width, half / width
                limits = np.where(np.isfinite(high), _ends(share, half, "logit"), _ends(share, half, "log"))
                ends = np.where(width > 0, low + width * limits, value)
            else:
                ends = _ends(value, half, self.link)
        ends = ends if self.bounds is None else np.clip(ends, *self.bounds)
        ends = np.where(np.isnan(se), np.nan, ends)
        return pd.DataFrame({"ci_lower": ends[0], "ci_upper": ends[1]}, index=self.predicted.index)

    def summary_frame(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return a long frame with columns ``estimate``, ``se``, ``ci_lower`` and ``ci_upper``."""
        frame = self.conf_int(alpha)
        frame.insert(0, "se", self.se.to_numpy())
        frame.insert(0, "estimate", self.predicted.to_numpy())
        return frame

    def __repr__(self) -> str:
        return repr(self.summary_frame())


def _ends(value: Floats, half: Floats, link: str) -> Floats:
    """Carry an interval of half-width `half` to the scale of a link, by the delta method, and its ends back."""
    forward, slope, back = _LINKS[link]
    centre, reach = forward(value), half * slope(value)
    # A value at the edge of its range, such as survival at time 0, has no spread but rounding error.
    at_edge = ~np.isfinite(centre) | ~np.isfinite(reach)
    if link in ("logit", "loglog"):
        at_edge |= (value > 1 - 1e-13) & (half < 1e-9)
    return np.where(at_edge, value, back(np.array([centre - reach, centre + reach])))
