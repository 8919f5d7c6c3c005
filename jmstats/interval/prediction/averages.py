"""Predictions for the whole sample, with a column set to each of its values.

Each is that of the population whose survival is the mean of the subjects'. So its hazard is the mean among the
survivors, and its median is that of the mean curve.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
from scipy import optimize

from ...base.estimates import Prediction
from ...base.exceptions import refuse_overflow
from ...base.standardize import Averaged, AveragedQuantity, Standardizer
from ...intake.columns import Column
from ...intake.table import Table
from ...numerics.arrays import Floats
from ...numerics.jets import Jet
from ..data.sample import IntervalSample, covariate_columns
from ..structure.parameters import IntervalStructure
from ..structure.rows import RowSelection
from .curves import EventCurves, FittedRows
from .quantiles import LOG_TIME_RANGE
from .quantities import QUANTITIES, CurveRequest

AVERAGED = [which for which in QUANTITIES if which != "event_time"]


def subjects_covariates(
    structure: IntervalStructure, sample: IntervalSample, landmark: float
) -> tuple[Table, list[str]]:
    """Return the covariates that each subject had at a landmark, and the names of those that change in time."""
    columns = covariate_columns(structure.options, structure.design.scope)
    changing = sample.table.changing(columns) if sample.has_spells else []
    return sample.table.take(sample.rows_in_force(landmark), columns), changing


def standardized(
    structure: IntervalStructure, sample: IntervalSample, request: CurveRequest, standardizer: Standardizer
) -> Prediction:
    """Average over the subjects, each with the covariates that it had at the landmark."""
    table, changing = subjects_covariates(structure, sample, request.landmark)
    structure = request.model_of(structure)

    def average(params: Floats, replaced: Mapping[str, Column], by_weight: bool) -> Averaged:
        rows = request.rows(structure, table.assign(replaced))
        fitted = FittedRows(structure.form, structure.time_scaling.to_internal(params), rows)
        values, derivatives = _Population(fitted, sample.subject_weights, by_weight).quantity(request)
        by_theta, by_weights = np.split(derivatives, [len(params)])
        gradient = structure.time_scaling.user_score(fitted.theta, by_theta.T)
        return Averaged(values, standardizer.inference.uncertainty.along(gradient), by_weights if by_weight else None)

    quantity = AveragedQuantity(average=average, points=request.columns, link=request.link, bounds=request.bounds)
    return standardizer.standardize(quantity, table, changing)


@dataclass(frozen=True)
class _Population:
    """Some `fitted` rows with `weights`.

    Methods give values, (points,), and derivatives, (variables, points). The variables are `theta` and then, if
    `by_weight`, the rows' weights.
    """

    fitted: FittedRows
    weights: Floats
    by_weight: bool

    def quantity(self, request: CurveRequest) -> tuple[Floats, Floats]:
        if request.which == "quantile":
            return self._quantiles(request)
        if request.which == "cumulative_hazard":
            survival, derivatives = self._mean_of_survivors(replace(request, which="survival"))
            refuse_overflow(survival == 0)
            return 0.0 - np.log(survival), -derivatives / survival
        return self._mean_of_survivors(request)

    def _mean_of_survivors(self, request: CurveRequest, tracked: bool = True) -> tuple[Floats, Floats]:
        """Return ``sum(w S q) / sum(w S)`` for the quantity q, with S at the landmark or, for a hazard, at its time."""
        n_points = len(request.points)
        survived = request.points if request.which == "hazard" else np.full(n_points, request.landmark)
        by_row = np.empty((2, len(self.weights) if self.by_weight and tracked else 0, n_points))

        def sums(curves: EventCurves, where: RowSelection) -> Floats:
            """Stack each sum's value on its gradient, (numerator and denominator, 1 + parameters, points)."""
            survivors = Jet(np.ones(len(curves)))
            if survived.any():
                survivors = (-curves.cumulative_hazard(np.tile(survived, len(curves.rows)))).exp()
            if curves.form.is_of_uncured:
                survivors = survivors * (-curves.cured_share + 1.0)
            terms = request.evaluate(curves) * survivors, survivors
            if by_row.size:
                by_row[:, where] = [jet.value.reshape(-1, n_points) for jet in terms]
            stacked = [np.vstack([jet.value, curves.gradient(jet)]) for jet in terms]
            return np.array([self.weights[where] @ rows.reshape(len(rows), -1, n_points) for rows in stacked])

        summed = np.sum(self.fitted.map(sums, tracked=tracked, repeats=n_points), axis=0)
        numerator, denominator = np.concatenate([summed, by_row], axis=1)
        mean = numerator[0] / denominator[0]
        return mean, (numerator[1:] - mean * denominator[1:]) / denominator[0]

    def _quantiles(self, request: CurveRequest) -> tuple[Floats, Floats]:
        """Solve ``F(t) = p`` for the mean risk F. By implicit differentiation, ``dt = -dF / (hazard (1 - p))``."""
        times = np.array([self._time_of_risk(request, probability) for probability in request.points])
        is_finite = np.isfinite(times)
        at_times = replace(request, points=np.where(is_finite, times, request.landmark + self.fitted.form.time_unit))
        _, risk_derivatives = self._mean_of_survivors(replace(at_times, which="cumulative_incidence"))
        hazard, _ = self._mean_of_survivors(replace(at_times, which="hazard"))
        return times, np.where(is_finite, -risk_derivatives / (hazard * (1 - request.points)), np.nan)

    def _time_of_risk(self, request: CurveRequest, probability: float) -> float:
        """Search in the log of the time since the landmark. It is infinite if the risk never rises so far."""

        def time(log_time: float) -> float:
            return float(request.landmark + self.fitted.form.time_unit * np.exp(log_time))

        def excess(log_time: float) -> float:
            risk = replace(request, which="cumulative_incidence", points=np.array([time(log_time)]))
            return float(self._mean_of_survivors(risk, tracked=False)[0][0]) - probability

        for reach in (2.0, 10.0, LOG_TIME_RANGE):
            if excess(-reach) < 0 < excess(reach):
                return time(optimize.brentq(excess, -reach, reach, xtol=1e-10))
        return np.inf if excess(0.0) < 0 else request.landmark
