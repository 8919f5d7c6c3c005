"""Derived quantities with standard errors, and intervals that respect their range."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import special

from ..numerics.arrays import Floats

Function = Callable[[Floats], Floats]

# The scale on which an interval is symmetric: the function, its derivative and its inverse.
_LINKS: dict[str, tuple[Function, Function, Function]] = {
    "identity": (np.positive, np.ones_like, np.positive),
    "log": (np.log, np.reciprocal, np.exp),
    "logit": (special.logit, lambda p: 1 / (p * (1 - p)), special.expit),
    "loglog": (lambda s: -np.log(-np.log(s)), lambda s: -1 / (s * np.log(s)), lambda x: np.exp(-np.exp(-x))),
    "atanh": (np.arctanh, lambda r: 1 / (1 - r**2), np.tanh),
}


def normal_quantile(alpha: float) -> float:
    """Return the multiple of a standard error that gives a ``1 - alpha`` interval."""
    if not 0 < alpha < 1:
        raise ValueError(f"alpha must lie between 0 and 1, such as 0.05 for a 95% interval, not {alpha!r}.")
    return float(special.ndtri(1 - alpha / 2))


def crossed(rows: pd.Index, columns: pd.Index) -> pd.MultiIndex:
    """Label the cells of a table, row by row."""
    down, across = np.divmod(np.arange(len(rows) * len(columns)), len(columns))
    axes = (rows, down), (columns, across)
    return pd.MultiIndex.from_arrays([axis.get_level_values(i)[at] for axis, at in axes for i in range(axis.nlevels)])


@dataclass(frozen=True, repr=False)
class Prediction:
    """Estimates with their standard errors.

    Attributes
    ----------
    predicted, se : Series
        The estimates and their standard errors. One that the data do not determine has a NaN standard error.
    link : str
        The scale on which intervals are symmetric: identity, log, logit, loglog or atanh.
    """

    predicted: pd.Series
    se: pd.Series
    link: str = "identity"

    @classmethod
    def of(cls, values: Floats, se: Floats, index: pd.Index, link: str = "identity") -> "Prediction":
        """Label flattened arrays."""
        return cls(pd.Series(np.ravel(values), index, name="estimate"), pd.Series(np.ravel(se), index, name="se"), link)

    def conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return the ``1 - alpha`` interval, in columns ``ci_lower`` and ``ci_upper``."""
        forward, slope, back = _LINKS[self.link]
        value, se = self.predicted.to_numpy(float), self.se.to_numpy(float)
        with np.errstate(all="ignore"):
            centre, half = forward(value), normal_quantile(alpha) * se * slope(value)
            ends = back(np.array([centre - half, centre + half]))
        # A value at the edge of its range, such as survival at time 0, has no spread on the link's scale.
        ends = np.where(~np.isfinite(centre) & ~np.isnan(se), value, ends)
        return pd.DataFrame({"ci_lower": ends[0], "ci_upper": ends[1]}, index=self.predicted.index)

    def summary_frame(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return a long frame with columns ``estimate``, ``se``, ``ci_lower`` and ``ci_upper``."""
        frame = self.conf_int(alpha)
        frame.insert(0, "se", self.se.to_numpy())
        frame.insert(0, "estimate", self.predicted.to_numpy())
        return frame

    def __repr__(self) -> str:
        return repr(self.summary_frame())
