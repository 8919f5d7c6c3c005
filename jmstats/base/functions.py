"""Functions of the parameters: their estimates and intervals, with NaN for what the data do not determine."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from ..numerics.arrays import Floats
from ..numerics.uncertainty import Uncertainty
from .estimates import Band, Bounds, Prediction, critical_value
from .exceptions import refuse_overflow
from .records import Fit
from .undetermined import contradicted, determined_part

_LARGEST_LOG = 700.0


class ParameterFunctions:
    """What every estimator's results use to estimate a function of the parameters."""

    _fit: Fit
    _spread: Uncertainty

    @property
    def _has_flat(self) -> bool:
        """Whether a quantity can be undetermined, so that even its estimate needs its standard error."""
        return bool(self._spread.flat.size)

    def _shown(self, values: Floats, se: Floats | None) -> Floats:
        """Blank what the data do not determine: where the optimiser happened to stop is no estimate."""
        if self._has_flat and se is not None:
            return np.where(np.isnan(np.reshape(se, np.shape(values))) & ~np.isinf(values), np.nan, values)
        refuse_overflow(np.isnan(values))
        return values

    def _prediction(
        self,
        values: Floats,
        se: Floats,
        index: pd.Index,
        link: str,
        bounds: Bounds | None = None,
        band: Band | None = None,
    ) -> Prediction:
        return Prediction.of(self._shown(values, se), se, index, link, self._spread.df, bounds, band)

    def _value(self, function: Callable[[Floats], Floats]) -> Floats:
        """Estimate a function of the parameters."""
        with np.errstate(all="ignore"):
            values = function(self._fit.params)
            return self._shown(values, self._se(function, values) if self._has_flat else None)

    def _se(self, function: Callable[[Floats], Floats], values: Floats) -> Floats:
        """Return the standard errors of a function's `values` by the delta method, and NaN where it does not hold."""
        return self._upheld(self._spread.through(function, self._fit.params).se, values, function)

    def _upheld(self, se: Floats, values: Floats, function: Callable[[Floats], Floats]) -> Floats:
        """Blank the standard errors of those values of a function that a nearly as likely fit contradicts."""
        if "rival" not in self._fit.details:
            return se
        with np.errstate(all="ignore"):
            return np.where(contradicted(values, se, function(np.array(self._fit.details["rival"]))), np.nan, se)

    def _determined(self, table: Callable[[Floats], Any]) -> Any:
        """Evaluate a Series or frame of the parameters that has no intervals, with NaN for what is undetermined."""
        return determined_part(table, self._fit.params, self._spread.flat)

    def _derive(
        self, function: Callable[[Floats], Floats], index: Any, link: str = "identity", bounds: Bounds | None = None
    ) -> Prediction:
        """Estimate a function of the parameters, with intervals by the delta method."""
        index = index if isinstance(index, pd.Index) else pd.Index(index)
        with np.errstate(all="ignore"):
            values = function(self._fit.params)
            return self._prediction(values, self._se(function, values), index, link, bounds)

    def _exponentials(self, matrix: Floats, labels: Any, alpha: float) -> pd.DataFrame:
        """Tabulate ``exp(matrix @ params)``, with NaN for what is undetermined or beyond the range of a float."""
        spread = self._spread.along(matrix)
        centre, se = np.where(spread.undetermined, np.nan, matrix @ self._fit.params), spread.se
        half = critical_value(alpha, self._spread.df) * se
        logs = np.array([centre, centre - half, centre + half])
        estimate, lower, upper = np.exp(np.where(np.abs(logs) < _LARGEST_LOG, logs, np.nan))
        return pd.DataFrame({"estimate": estimate, "se": estimate * se, "ci_lower": lower, "ci_upper": upper}, labels)
