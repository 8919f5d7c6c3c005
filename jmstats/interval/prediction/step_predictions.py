"""Estimates, bounds and confidence limits from a step baseline. A pickled `Prediction` may name the limits."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from ...base.estimates import Limits, Prediction, labelled_prediction
from ...base.exceptions import NotAvailableError
from ...base.spread import DeltaSpread, critical_value
from ...numerics.arrays import Floats
from ...numerics.uncertainty import Uncertainty
from .quantities import CurveRequest
from .step_curves import Placement
from .step_sources import MeanCurves, QuantileCurves, RowCurves
from .step_uncertainty import Linearised, StepUncertainty

_OF_SURVIVAL = ("survival", "cumulative_incidence", "cumulative_hazard")
_AVAILABLE = (*_OF_SURVIVAL, "quantile", "restricted_mean", "mean")


def _from_survival(which: str, survival: Floats) -> Floats:
    return {"survival": survival, "cumulative_incidence": 1 - survival}.get(which, 0.0 - np.log(survival))


@dataclass(frozen=True)
class SurvivalLimits:
    """The lower limit of the least that survival can be and the upper limit of the most, on the log-log scale.

    `survival` and `log_se`, the standard error of the log cumulative hazard, are (2, values). `which` is the quantity.
    """

    which: str
    survival: Floats
    log_se: Floats

    def ends(self, alpha: float, df: float) -> Floats:
        """Return the lower and upper limits, (2, values)."""
        with np.errstate(all="ignore"):
            power = np.exp(critical_value(alpha, df) * self.log_se * [[1], [-1]])
            ends = _from_survival(self.which, np.where(np.isnan(power), np.nan, self.survival**power))
        return ends if self.which == "survival" else ends[::-1]


@dataclass(frozen=True)
class QuantileLimits:
    """Woodruff's limits: the times at which the `curves` reach the ends of survival's interval at the quantile."""

    curves: QuantileCurves
    log_se: Floats

    def ends(self, alpha: float, df: float) -> Floats:
        """Return the lower and upper limits, (2, values). One in or beyond the last step is infinite."""
        with np.errstate(all="ignore"):
            factor = np.exp(critical_value(alpha, df) * self.log_se)
            ends = [
                self.curves.times(Placement.EARLY_AND_PAST_FIRST, 1 / factor),
                self.curves.times(Placement.LATE_AND_BEFORE_LAST, factor),
            ]
        return np.where(np.isnan(self.log_se), np.nan, ends)


@dataclass(frozen=True)
class StepPredictions:
    """A `request` of some `curves`. Values are flat, curve by curve."""

    curves: RowCurves | MeanCurves
    request: CurveRequest

    def __post_init__(self) -> None:
        if self.request.which not in _AVAILABLE or self.request.of != "all_cause":
            asked = f"which={self.request.which!r}" if self.request.of == "all_cause" else f"of={self.request.of!r}"
            raise NotAvailableError(f"A nonparametric curve has no {asked}. Use a baseline such as 'royston_parmar'.")

    def placed(self, placement: Placement) -> Floats:
        """Return the quantity under one placement of the steps."""
        which = self.request.which
        with np.errstate(all="ignore"):
            if which == "quantile":
                return self.curves.quantile_curves(self.request, placement).times(placement)
            values = self.curves.values(self.request, placement)
            return _from_survival(which, values.clip(0, 1)) if which in _OF_SURVIVAL else values

    def bounds(self) -> Floats:
        """Return the least and the most that the estimate can be, (2, values)."""
        return np.sort([self.placed(Placement.EARLY), self.placed(Placement.LATE)], axis=0)

    def estimates(self) -> Floats:
        """Return survival where it is unique, and otherwise NaN. Quantiles and means spread each step evenly."""
        if self.request.which not in _OF_SURVIVAL:
            return self.placed(Placement.EVEN)
        least, most = self.bounds()
        return np.where(np.isclose(least, most, rtol=1e-12, atol=0), least, np.nan)

    def prediction(self, uncertainty: StepUncertainty, index: pd.Index) -> Prediction:
        """Return the estimates with their standard errors and limits."""
        values = self.estimates()
        limits: Limits | None = None
        with np.errstate(all="ignore"):
            if self.request.which in _OF_SURVIVAL:
                of_values, limits = self._of_survival(uncertainty)
            elif self.request.which == "quantile":
                of_values, limits = self._of_quantiles(uncertainty)
            else:
                of_values = uncertainty.of(self.curves.linearised(self.request, Placement.EVEN))
            values = np.where(of_values.undetermined, np.nan, values)
            return replace(self.labelled(values, of_values, index), limits=limits)

    def labelled(self, values: Floats, uncertainty: Uncertainty, index: pd.Index) -> Prediction:
        """Label values that have an uncertainty."""
        request, spread = self.request, DeltaSpread(uncertainty)
        se = np.where(np.isfinite(values), uncertainty.se, np.nan)
        table = values.reshape(-1, len(request.points))
        return labelled_prediction(table, se, index, request.link, uncertainty.df, request.bounds, spread=spread)

    def _of_survival(self, uncertainty: StepUncertainty) -> tuple[Uncertainty, Limits]:
        placements = Placement.LATE, Placement.EARLY_AND_PAST_FIRST, Placement.LATE_AND_BEFORE_LAST
        stacked = Linearised.stacked([self.curves.linearised(self.request, placement) for placement in placements])
        of_all = uncertainty.of(stacked)
        survival = stacked.values.reshape(3, -1).clip(0, 1)
        which = self.request.which
        slope = {"survival": np.ones(1), "cumulative_incidence": -np.ones(1)}.get(which, -1 / survival[0])
        of_values = of_all.mapped(lambda columns: slope[:, None] * columns[: survival.shape[1]])
        return of_values, SurvivalLimits(which, survival[1:], _log_se(survival, of_all.se.reshape(3, -1))[1:])

    def _of_quantiles(self, uncertainty: StepUncertainty) -> tuple[Uncertainty, Limits]:
        """Give each quantile the correlations of survival there, and the error that its 95% interval implies."""
        survival = self.curves.survival_at_quantiles(self.request)
        of_survival = uncertainty.of(survival)
        # A curve with a single step has no survival between 1 and 0, and so no bound on its quantiles.
        log_se = np.where(of_survival.se == 0, np.inf, _log_se(survival.values, of_survival.se))
        limits = QuantileLimits(self.curves.quantile_curves(self.request, Placement.EVEN), log_se)
        lower, upper = limits.ends(0.05, np.inf)
        se = np.where(upper < np.inf, (upper - lower) / (2 * critical_value(0.05)), np.nan)
        slope = np.where(of_survival.undetermined, 1, se / of_survival.se)
        return of_survival.mapped(lambda columns: slope[:, None] * columns), limits


def _log_se(survival: Floats, se: Floats) -> Floats:
    """Convert the standard error of survival to that of the log cumulative hazard. At 0 or 1 it is 0."""
    is_inside = (survival > 0) & (survival < 1)
    return np.where(is_inside, se / -(survival * np.log(survival)), 0 * se)
