"""Estimates of derived quantities, with standard errors, and intervals that respect their range.

A pickled `Prediction` names this module and its fields, so they must stay as they are.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np
import pandas as pd
from scipy.interpolate import make_interp_spline

from ..components.links import LINKS, LOG, LOGIT, LOGLOG, Link
from ..intake.columns import Label
from ..intake.errors import check_choice
from ..numerics.arrays import Floats
from .contrasts import pair_with_reference
from .exceptions import NotAvailableError
from .spread import Contrast, DeltaSpread, DrawSpread, Spread, critical_value

Bounds = tuple[Floats | float, Floats | float]

# The normal scores at which a `Band` holds quantiles.
BAND_SCORES = np.linspace(-3.5, 3.5, 29)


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
        median = self.quantiles[:, len(BAND_SCORES) // 2]
        scores = critical_value(alpha) * np.array([-1, 1])
        limits = make_interp_spline(BAND_SCORES, self.quantiles.T, 1, check_finite=False)(scores)
        reach = np.hypot(limits - median, critical_value(alpha, df) * self.se)
        return median + np.sign(scores)[:, None] * reach


class Limits(Protocol):
    """Confidence limits that do not follow from an estimate and its standard error alone."""

    def ends(self, alpha: float, df: float) -> Floats:
        """Return the lower and upper limits, (2, rows)."""

    def contrasted(self, contrast: Contrast) -> Limits | None:
        """Return the limits of contrasts, or None if they follow from the standard errors."""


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
    spread : optional
        How the rows vary together, which `cov` and `contrast` read. If it holds draws, intervals are their percentiles.
    limits : optional
        For a nonparametric curve, intervals that cover every place at which a step can be, even where the estimate
        is undefined.

    Examples
    --------
    >>> import jmstats
    >>> women = jmstats.datasets.load_cosmesis()
    >>> fit = jmstats.IntervalRegression.from_formula("Interval(lower, upper) ~ chemo", women).fit()
    >>> prediction = fit.get_prediction({"chemo": 1}, times=[12, 24])
    >>> prediction.predicted.round(2).tolist()
    [0.78, 0.46]
    """

    predicted: pd.Series
    se: pd.Series
    link: str = "identity"
    df: float = np.inf
    bounds: Bounds | None = None
    band: Band | None = None
    spread: Spread | None = None
    limits: Limits | None = None

    def conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return the confidence intervals.

        Parameters
        ----------
        alpha : float
            Intervals have level ``1 - alpha``.

        Returns
        -------
        DataFrame
            Columns ``ci_lower`` and ``ci_upper``.

        Examples
        --------
        >>> prediction.conf_int(0.1).round(2)
                ci_lower  ci_upper
          time
        0 12.0      0.70      0.85
          24.0      0.35      0.55
        """
        if self.limits is not None:
            lower, upper = np.clip(self.limits.ends(alpha, self.df), *(self.bounds or (-np.inf, np.inf)))
            return pd.DataFrame({"ci_lower": lower, "ci_upper": upper}, index=self.predicted.index)
        value = self.predicted.to_numpy(float)
        se = self.se.to_numpy(float)
        half_width = critical_value(alpha, self.df) * se
        link = LINKS[self.link]
        with np.errstate(all="ignore"):
            if self.band is not None:
                ends = link.inverse(self.band.ends(alpha, self.df))
            elif isinstance(self.spread, DrawSpread):
                ends = self.spread.limits(value, alpha, self.df)
            elif self.bounds is not None and link is LOG:
                ends = _ends_within(value, half_width, self.bounds)
            else:
                ends = _ends(value, half_width, link)
        if self.bounds is not None:
            ends = np.clip(ends, *self.bounds)
        # Draws of which some are infinite have percentiles, but no standard deviation.
        lower, upper = np.where(np.isnan(value if isinstance(self.spread, DrawSpread) else se), np.nan, ends)
        return pd.DataFrame({"ci_lower": lower, "ci_upper": upper}, index=self.predicted.index)

    def summary_frame(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return the estimates with their intervals.

        Parameters
        ----------
        alpha : float
            Intervals have level ``1 - alpha``.

        Returns
        -------
        DataFrame
            A long frame with columns ``estimate``, ``se``, ``ci_lower`` and ``ci_upper``.

        Examples
        --------
        >>> prediction.summary_frame().round(2)
                estimate    se  ci_lower  ci_upper
          time
        0 12.0      0.78  0.05      0.68      0.86
          24.0      0.46  0.06      0.33      0.57
        """
        frame = self.conf_int(alpha)
        frame.insert(0, "se", self.se.to_numpy())
        frame.insert(0, "estimate", self.predicted.to_numpy())
        return frame

    def cov(self) -> pd.DataFrame:
        """Return the joint covariance of the rows.

        Returns
        -------
        DataFrame
            A row without a standard error is NaN.

        Examples
        --------
        >>> prediction.cov().to_numpy().round(4)
        array([[0.0021, 0.0023],
               [0.0023, 0.0037]])
        """
        lacks_se = self.se.isna().to_numpy()
        with np.errstate(all="ignore"):
            covariance = np.where(lacks_se | lacks_se[:, None], np.nan, self._spread().covariance)
        return pd.DataFrame(covariance, self.predicted.index, self.predicted.index)

    def contrast(self, reference: Label, kind: str = "difference", *, level: int | str | None = None) -> Prediction:
        """Compare each row with the one that has the `reference` at one level of the index, and is otherwise alike.

        Parameters
        ----------
        reference : label
            Such as an arm or a time: any label in one level of the table's index.
        kind : {"difference", "ratio"}
            A ratio's interval is symmetric on the log scale.
        level : int or str, optional
            The level of the index. By default it is the first that has the reference, and some other label.

        Returns
        -------
        Prediction
            The rows other than the reference's. One in which both are infinite is NaN.

        Examples
        --------
        >>> import pandas as pd
        >>> arms = pd.DataFrame({"chemo": [0, 1]}, index=["radiation", "both"])
        >>> fit.get_prediction(arms, "quantile").contrast("radiation").summary_frame().round(1)
                       estimate   se  ci_lower  ci_upper
             quantile
        both 0.5          -17.0  5.6     -28.0      -5.9
        """
        check_choice("kind", kind, ("difference", "ratio"))
        rows, references = pair_with_reference(self.predicted.index, reference, level)
        contrast = Contrast(rows, references, is_ratio=kind == "ratio")
        values = self.predicted.to_numpy(float)
        if (np.isinf(values[rows]) & np.isinf(values[references])).all():
            raise ValueError(f"Both are infinite, so they have no {kind}. Use which='restricted_mean'.")
        with np.errstate(all="ignore"):
            contrasts = contrast.of(values)
            spread = self._spread().contrasted(values, contrast)
            se = np.where(np.isfinite(contrasts), spread.se(contrasts), np.nan)
        if isinstance(spread, DeltaSpread) and spread.uncertainty.flat.size:
            contrasts = np.where(np.isnan(se) & ~np.isinf(contrasts), np.nan, contrasts)
        index = self.predicted.index[rows]
        if isinstance(index, pd.MultiIndex):
            index = index.remove_unused_levels()
        if contrast.is_ratio and (contrasts < 0).any():
            raise ValueError("A ratio needs values of one sign. Use kind='difference'.")
        link, bounds = ("log", None) if contrast.is_ratio else ("identity", self._bounds_of_difference(contrast))
        prediction = labelled_prediction(contrasts, se, index, link, self.df, bounds, spread=spread)
        return prediction if self.limits is None else replace(prediction, limits=self.limits.contrasted(contrast))

    def _spread(self) -> Spread:
        if self.spread is None:
            raise NotAvailableError(
                "This prediction has no joint covariance. A subject's marker has none, as its interval also covers the "
                "random effects: use which='population', or standardize. Otherwise predict again, for fewer rows."
            )
        return self.spread

    def _bounds_of_difference(self, contrast: Contrast) -> Bounds | None:
        bounds = (0.0, 1.0) if LINKS[self.link] in (LOGIT, LOGLOG) else self.bounds
        if bounds is None:
            return None
        low, high = (np.broadcast_to(end, len(self.predicted)) for end in bounds)
        return low[contrast.rows] - high[contrast.references], high[contrast.rows] - low[contrast.references]

    def __repr__(self) -> str:
        return repr(self.summary_frame())


def labelled_prediction(
    values: Floats,
    se: Floats,
    index: pd.Index,
    link: str,
    df: float = np.inf,
    bounds: Bounds | None = None,
    band: Band | None = None,
    spread: Spread | None = None,
) -> Prediction:
    """Label flattened arrays. Bounds are one for all, or in the shape of the values."""
    if bounds is not None:
        low, high = (np.broadcast_to(end, np.shape(values)).ravel() for end in bounds)
        values = np.clip(np.ravel(values), low, high)
        bounds = low, high
    estimates = pd.Series(np.ravel(values), index, name="estimate")
    errors = pd.Series(np.ravel(se), index, name="se")
    return Prediction(estimates, errors, link, df, bounds, band, spread)


def _ends(value: Floats, half_width: Floats, link: Link) -> Floats:
    """Carry an interval to the scale of a link, by the delta method, and its ends back."""
    centre = link.function(value)
    reach = half_width * link.derivative(value)
    # A value at the edge of its range, such as survival at time 0, has no spread but rounding error.
    at_edge = ~np.isfinite(centre) | ~np.isfinite(reach)
    if link in (LOGIT, LOGLOG):
        at_edge |= (value > 1 - 1e-13) & (half_width < 1e-9)
    return np.where(at_edge, value, link.inverse(np.array([centre - reach, centre + reach])))


def _ends_within(value: Floats, half_width: Floats, bounds: Bounds) -> Floats:
    """Make an interval symmetric in the logit of a finite range, or else in the log of the distance from its start."""
    low, high = bounds
    is_finite = np.isfinite(high)
    width = np.where(is_finite, high - low, 1.0)
    share = (value - low) / width
    ends = np.where(is_finite, _ends(share, half_width / width, LOGIT), _ends(share, half_width / width, LOG))
    return np.where(width > 0, low + width * ends, value)
