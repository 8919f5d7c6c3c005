"""The quantities that can be predicted, and a checked request for one."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from ...base.estimates import Bounds, crossed
from ...base.exceptions import refuse_overflow
from ...intake.errors import check_choice
from ...intake.table import Table
from ...intake.times import read_time, read_times
from ...numerics.arrays import Floats
from ...numerics.jets import LARGEST_EXPONENT, Jet
from ..structure.parameters import IntervalStructure
from ..structure.rows import CovariateRows
from .curves import EventCurves
from .means import restricted_mean
from .quantiles import time_of_rise

_LARGEST_PREDICTOR = 100.0
# So many typical times reach the end of any life table.
_FAR = 1e6
# Beside a larger cumulative hazard at the landmark, what follows it would be lost in rounding error.
_LARGEST_HAZARD_AT_LANDMARK = 1e9


def _hazard_since(curves: EventCurves, landmark: Floats, time: Floats) -> Jet:
    at_time = curves.cumulative_hazard(time)
    return at_time - curves.cumulative_hazard(landmark) if landmark.any() else at_time


def _survival(curves: EventCurves, landmark: Floats, time: Floats) -> Jet:
    return (-_hazard_since(curves, landmark, time)).exp()


def _cumulative_incidence(curves: EventCurves, landmark: Floats, time: Floats) -> Jet:
    return _hazard_since(curves, landmark, time).event_probability()


def _cumulative_hazard(curves: EventCurves, landmark: Floats, time: Floats) -> Jet:
    return _not_overflowed(_hazard_since(curves, landmark, time), time)


def _hazard(curves: EventCurves, landmark: Floats, time: Floats) -> Jet:
    log_hazard = curves.log_hazard(time)
    # Jet.exp would cap a hazard that is rightly infinite at time 0.
    hazard = np.exp(log_hazard.value)
    return _not_overflowed(Jet.of(hazard, [(log_hazard, hazard)], None), time)


def _quantile(curves: EventCurves, landmark: Floats, probability: Floats) -> Jet:
    return time_of_rise(curves, landmark, -np.log1p(-probability))


def _cured(curves: EventCurves, landmark: Floats, time: Floats) -> Jet:
    return curves.cured_among_survivors(landmark)


def _not_overflowed(hazard: Jet, time: Floats) -> Jet:
    refuse_overflow((hazard.value > np.exp(LARGEST_EXPONENT / 2)) & (time > 0))
    return hazard


@dataclass(frozen=True)
class CurveQuantity:
    """Something that follows from a row's distribution.

    Attributes
    ----------
    function : callable
        Of the curves, the landmark and one point for each curve.
    point : {"time", "quantile"}, optional
        What the caller's points are. If it takes none, the point is an infinite time.
    link : str
        The scale on which its interval is symmetric.
    bounds : callable
        Gives the least and the most that it can be, from the landmark and the points.
    """

    function: Callable[[EventCurves, Floats, Floats], Jet]
    point: str | None
    link: str
    bounds: Callable[[float, Floats], Bounds]


def _probability_bounds(landmark: float, points: Floats) -> Bounds:
    return 0.0, 1.0


def _hazard_bounds(landmark: float, points: Floats) -> Bounds:
    return 0.0, np.inf


def _time_bounds(landmark: float, points: Floats) -> Bounds:
    return landmark, np.inf


def _restricted_time_bounds(landmark: float, points: Floats) -> Bounds:
    return landmark, points


QUANTITIES = {
    "survival": CurveQuantity(_survival, "time", "loglog", _probability_bounds),
    "cumulative_incidence": CurveQuantity(_cumulative_incidence, "time", "logit", _probability_bounds),
    "cumulative_hazard": CurveQuantity(_cumulative_hazard, "time", "log", _hazard_bounds),
    "hazard": CurveQuantity(_hazard, "time", "log", _hazard_bounds),
    "quantile": CurveQuantity(_quantile, "quantile", "log", _time_bounds),
    "mean": CurveQuantity(restricted_mean, None, "log", _time_bounds),
    "restricted_mean": CurveQuantity(restricted_mean, "time", "log", _restricted_time_bounds),
    "cured": CurveQuantity(_cured, None, "logit", _probability_bounds),
    # The mean again, but given each fitted subject's own interval in place of a landmark.
    "event_time": CurveQuantity(restricted_mean, None, "log", _time_bounds),
}
# What a prediction can be of: every death, those beyond the population's, or the events of the uncured.
PARTS = ("all_cause", "net", "uncured")


@dataclass(frozen=True)
class CurveRequest:
    """One of the `QUANTITIES`, to be found at some points, given survival to a landmark.

    Attributes
    ----------
    which : str
    points : (points,)
        Times, or probabilities for a quantile.
    columns : Index
        The labels of the points. It has no name if the quantity takes none.
    landmark : float
    discount : float
        For a mean: the time u after the landmark counts ``exp(-discount * u)``.
    of : str
        One of `PARTS`.
    """

    which: str
    points: Floats
    columns: pd.Index
    landmark: float
    discount: float = 0.0
    of: str = "all_cause"

    @classmethod
    def read(
        cls,
        which: str,
        times: ArrayLike | None,
        landmark: float | None,
        quantiles: ArrayLike | None = None,
        discount: float = 0.0,
        of: str = "all_cause",
    ) -> "CurveRequest":
        """Check the arguments of a prediction."""
        check_choice("which", which, QUANTITIES)
        point = QUANTITIES[which].point
        start = read_landmark(landmark)
        if start and which == "event_time":
            raise ValueError("which='event_time' takes no landmark: it is given each subject's own interval.")
        if point == "time" and times is None:
            raise ValueError(f"which={which!r} needs times=.")
        if point != "time" and times is not None:
            raise ValueError(f"which={which!r} takes no times=.")
        if point != "quantile" and quantiles is not None:
            raise ValueError("quantiles= applies only to which='quantile'.")

        rate = read_time(discount, "discount")
        if rate and which not in ("restricted_mean", "mean"):
            raise ValueError("discount= applies only to which='restricted_mean' or 'mean'.")
        check_choice("of", of, PARTS)
        if of != "all_cause" and which in ("cured", "event_time"):
            raise ValueError(f"which={which!r} takes no of=.")

        if point is None:
            return cls(which, np.array([np.inf]), pd.Index([which]), start, rate, of)
        if point == "quantile":
            probabilities = _read_quantiles(quantiles)
            return cls(which, probabilities, pd.Index(probabilities, name=point), start, rate, of)
        given = read_times(times, earliest=start, reason=f"the landmark: predictions are from {start:g} on")
        # A time may be before the landmark by rounding error.
        return cls(which, np.maximum(given, start), pd.Index(given, name=point), start, rate, of)

    @property
    def link(self) -> str:
        """The scale on which intervals are symmetric."""
        return QUANTITIES[self.which].link

    @property
    def bounds(self) -> Bounds:
        """The least and the most that the quantity can be, at each point."""
        return QUANTITIES[self.which].bounds(self.landmark, self.points)

    def model_of(self, structure: IntervalStructure) -> IntervalStructure:
        """Return the part of a model that the quantity is of."""
        if self.which == "cured" and structure.cure is None:
            raise ValueError("which='cured' needs a model with a cure_formula.")
        return structure.part(self.of)

    def rows(self, structure: IntervalStructure, table: Table) -> CovariateRows:
        """Evaluate a table's covariates, refusing rows for which a life table lacks the rates that are needed."""
        if structure.population is not None:
            if QUANTITIES[self.which].point == "time":
                last = self.points.max()
            elif self.which == "cured":
                last = self.landmark
            else:
                last = self.landmark + _FAR * structure.form.time_unit
            structure.population.refuse_lacking(table, np.full(len(table), self.landmark), np.full(len(table), last))
        return structure.rows(table)

    def long_index(self, labels: pd.Index) -> pd.Index:
        """Label each row's points in turn."""
        return labels if self.columns.name is None else crossed(labels, self.columns)

    def evaluate(self, curves: EventCurves) -> Jet:
        """Return the quantity, (rows * points,), from curves that repeat each row once for each point."""
        _refuse_extreme(curves, self.landmark)
        points = np.tile(self.points, len(curves.rows))
        # Discounting a year of life is the same as losing it at a constant rate.
        curves = replace(curves, discount=self.discount) if self.discount else curves
        return QUANTITIES[self.which].function(curves, np.full(len(points), self.landmark), points)


def read_landmark(landmark: float | None) -> float:
    """Check the option ``landmark``, which by default is time 0."""
    return 0.0 if landmark is None else read_time(landmark, "landmark")


def _read_quantiles(quantiles: ArrayLike | None) -> Floats:
    probabilities = np.array(0.5 if quantiles is None else quantiles, float, ndmin=1)
    if probabilities.ndim != 1 or not probabilities.size or not ((probabilities > 0) & (probabilities < 1)).all():
        raise ValueError("quantiles must lie between 0 and 1, in a flat list that is not empty.")
    return probabilities


def _refuse_extreme(curves: EventCurves, landmark: float) -> None:
    """Refuse rows whose rates are out of range, or whose hazard after the landmark cannot be computed."""
    each_row = replace(curves, tracked=False, repeats=1)
    is_extreme = np.abs(curves.rows.main.linear(curves.theta)) > _LARGEST_PREDICTOR
    if is_extreme.any():
        # A steep baseline can make up for a large predictor.
        at_typical_time = each_row.common_cumulative_hazard(curves.form.time_unit)
        is_ordinary = (at_typical_time > 1e-20) & (at_typical_time < 30)
        refuse_overflow(is_extreme & ~is_ordinary)
    if landmark:
        refuse_overflow(~(each_row.common_cumulative_hazard(landmark) < _LARGEST_HAZARD_AT_LANDMARK))
