"""Estimates, bounds and confidence limits from a step baseline. A pickled `Prediction` may name the limits."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from ...base.estimates import Limits, Prediction, labelled_prediction
from ...base.exceptions import NotAvailableError
from ...base.spread import Contrast, DeltaSpread, critical_value
from ...numerics.arrays import Floats, Ints
from ...numerics.uncertainty import Uncertainty
from .quantities import CurveRequest
from .step_curves import Placement
from .step_sources import MeanCurves, QuantileCurves, RowCurves
from .step_uncertainty import Linearised, StepUncertainty

_OF_SURVIVAL = ("survival", "cumulative_incidence", "cumulative_hazard")
_AVAILABLE = (*_OF_SURVIVAL, "quantile", "restricted_mean", "mean")

# A function of a landmark and later times, which counts the subjects on whom each value rests: (curves, times).
AtRisk = Callable[[float, Floats], Floats]


def _from_survival(which: str, survival: Floats) -> Floats:
    if which == "cumulative_hazard":
        return 0.0 - np.log(survival)
    return survival if which == "survival" else 1 - survival


def _slope_by_survival(which: str, survival: Floats) -> Floats:
    """Return the derivative of the same, as a column."""
    if which == "cumulative_hazard":
        return -1 / survival[:, None]
    return np.array([[1.0 if which == "survival" else -1.0]])


@dataclass(frozen=True)
class SurvivalLimits:
    """The lower limit of the least that survival can be and the upper limit of the most, on the log-log scale.

    Attributes
    ----------
    which : str
        The function of survival that is wanted.
    survival : (2, values)
        The least and the most.
    uncertainty : Uncertainty
        That of the least values, and then of the most.
    """

    which: str
    survival: Floats
    uncertainty: Uncertainty

    def ends(self, alpha: float, df: float) -> Floats:
        """Return the lower and upper limits, (2, values)."""
        with np.errstate(all="ignore"):
            log_se = _log_se(self.survival, self.uncertainty.se.reshape(2, -1))
            power = np.exp(critical_value(alpha, df) * log_se * [[1], [-1]])
            ends = _from_survival(self.which, np.where(np.isnan(power), np.nan, self.survival**power))
        return ends if self.which == "survival" else ends[::-1]

    def after_one_event(self, where: Ints, at_risk: Floats | float) -> "SurvivalLimits":
        """Give some least values of 1 the limits that they would have after one event among so many at risk."""
        survival, own = self.survival.copy(), np.zeros(self.survival.size)
        hazard = 1 / np.maximum(at_risk, 1e-3)
        survival[0, where] = np.exp(-hazard)
        own[where] = np.exp(-hazard) * hazard
        root = np.column_stack([self.uncertainty.root, own])
        return SurvivalLimits(self.which, survival, replace(self.uncertainty, root=root))

    def contrasted(self, contrast: Contrast) -> "ContrastLimits":
        """Set the least of each row against the most of its reference, and the reverse."""
        least, most = (0, self.survival.shape[1]) if self.which == "survival" else (self.survival.shape[1], 0)
        rows, references = contrast.rows, contrast.references
        extremes = Contrast(
            np.r_[rows + least, rows + most], np.r_[references + most, references + least], contrast.is_ratio
        )
        with np.errstate(all="ignore"):
            values = _from_survival(self.which, self.survival.ravel())
            slope = _slope_by_survival(self.which, self.survival.ravel())
            uncertainty = self.uncertainty.mapped(lambda columns: extremes.derivative(values, slope * columns))
            return ContrastLimits(extremes.of(values).reshape(2, -1), uncertainty.se.reshape(2, -1), contrast.is_ratio)


@dataclass(frozen=True)
class ContrastLimits:
    """The limits of a contrast, from its least and its most `values`, and their `se`: (2, rows)."""

    values: Floats
    se: Floats
    is_ratio: bool

    def ends(self, alpha: float, df: float) -> Floats:
        """Return the lower and upper limits, (2, rows). Those of a ratio are found on the log scale."""
        reach = critical_value(alpha, df) * self.se * [[-1], [1]]
        with np.errstate(all="ignore"):
            ends = self.values * np.exp(reach / self.values) if self.is_ratio else self.values + reach
        return np.where(np.isinf(self.values) | (self.is_ratio & (self.values == 0)), self.values, ends)

    def contrasted(self, contrast: Contrast) -> None:
        """Leave a contrast of contrasts to its standard error."""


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

    def contrasted(self, contrast: Contrast) -> None:
        """Leave a contrast to its standard error."""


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

    def prediction(self, uncertainty: StepUncertainty, index: pd.Index, at_risk: AtRisk | None = None) -> Prediction:
        """Return the estimates with their standard errors and limits.

        The numbers `at_risk` bound a curve with no events.
        """
        values = self.estimates()
        limits: Limits | None = None
        with np.errstate(all="ignore"):
            if self.request.which in _OF_SURVIVAL:
                of_values, limits = self._of_survival(uncertainty, at_risk)
            elif self.request.which == "quantile":
                of_values, limits = self._of_quantiles(uncertainty)
            else:
                of_values = uncertainty.of(self.curves.linearised(self.request, Placement.EVEN), is_pointwise=False)
            values = np.where(of_values.undetermined, np.nan, values)
            prediction = self.labelled(values, of_values, index)
        if limits is not None:
            return replace(prediction, limits=limits)
        # A mean over a time in which there were no events is not thereby known exactly.
        return replace(prediction, se=prediction.se.mask((prediction.se == 0) & (values > self.request.landmark)))

    def labelled(self, values: Floats, uncertainty: Uncertainty, index: pd.Index) -> Prediction:
        """Label values that have an uncertainty."""
        request, spread = self.request, DeltaSpread(uncertainty)
        se = np.where(np.isfinite(values), uncertainty.se, np.nan)
        table = values.reshape(-1, len(request.points))
        return labelled_prediction(table, se, index, request.link, uncertainty.df, request.bounds, spread=spread)

    def _of_survival(self, uncertainty: StepUncertainty, at_risk: AtRisk | None) -> tuple[Uncertainty, Limits]:
        placements = Placement.LATE, Placement.EARLY_AND_PAST_FIRST, Placement.LATE_AND_BEFORE_LAST
        stacked = Linearised.stacked([self.curves.linearised(self.request, placement) for placement in placements])
        of_all = uncertainty.of(stacked, is_pointwise=True)
        survival = stacked.values.reshape(3, -1).clip(0, 1)
        which, count = self.request.which, survival.shape[1]
        of_values = of_all.mapped(lambda columns: _slope_by_survival(which, survival[0]) * columns[:count])
        limits = SurvivalLimits(which, survival[1:], of_all.mapped(lambda columns: columns[count:]))
        is_later = np.resize(self.request.points > self.request.landmark, count)
        has_no_event = np.flatnonzero(is_later & (survival[1] == 1) & (limits.uncertainty.se[:count] == 0))
        if len(has_no_event) == 0:
            return of_values, limits
        request = self.request
        counts = np.nan if at_risk is None else at_risk(request.landmark, request.points).ravel()[has_no_event]
        return of_values, limits.after_one_event(has_no_event, counts)

    def _of_quantiles(self, uncertainty: StepUncertainty) -> tuple[Uncertainty, Limits]:
        """Give each quantile the correlations of survival there, and the error that its 95% interval implies."""
        survival = self.curves.survival_at_quantiles(self.request)
        of_survival = uncertainty.of(survival, is_pointwise=True)
        # A curve with a single step has no survival between 1 and 0, and so no limits for its quantiles.
        log_se = np.where(of_survival.se == 0, np.nan, _log_se(survival.values, of_survival.se))
        limits = QuantileLimits(self.curves.quantile_curves(self.request, Placement.EVEN), log_se)
        lower, upper = limits.ends(0.05, np.inf)
        se = np.where(upper < np.inf, (upper - lower) / (2 * critical_value(0.05)), np.nan)
        slope = np.where(of_survival.undetermined, 1, se / of_survival.se)
        return of_survival.mapped(lambda columns: slope[:, None] * columns), limits


def _log_se(survival: Floats, se: Floats) -> Floats:
    """Convert the standard error of survival to that of the log cumulative hazard. At 0 or 1 it is 0."""
    is_inside = (survival > 0) & (survival < 1)
    return np.where(is_inside, se / -(survival * np.log(survival)), 0 * se)
