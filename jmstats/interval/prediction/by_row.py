"""Predictions for rows, with standard errors by the delta method."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from ...base.estimates import Bounds
from ...base.inference import Inference
from ...base.spread import DeltaSpread
from ...intake.events import Events
from ...intake.table import FrameLike, Table
from ...numerics.arrays import Floats
from ...numerics.jets import Jet
from ...numerics.uncertainty import Uncertainty
from ..data.new_rows import read_new_rows
from ..data.sample import IntervalSample
from ..structure.parameters import IntervalStructure
from ..structure.rows import CovariateRows, RowSelection
from .curves import EventCurves, FittedRows
from .means import mean_between, restricted_mean
from .quantities import CurveRequest

# With more derivatives than this, a prediction keeps only its standard errors, and not its joint covariance.
_MOST_DERIVATIVES = 20_000_000

CurveFunction = Callable[[EventCurves, RowSelection], Jet]


@dataclass(frozen=True)
class RowPredictions:
    """A quantity for each of some rows.

    Attributes
    ----------
    values : (rows, points)
    spread : DeltaSpread, optional
        If standard errors were asked for.
    labels : Index
        Those of the rows.
    bounds : tuple
        The least and the most that the values can be.
    """

    values: Floats
    spread: DeltaSpread | None
    labels: pd.Index
    bounds: Bounds


def new_rows(
    structure: IntervalStructure, request: CurveRequest, new: FrameLike, is_net: bool = False
) -> tuple[Table, pd.Index]:
    """Read the caller's covariates, and their labels."""
    if request.which == "event_time":
        raise ValueError("which='event_time' is for the subjects of the fit. For new ones use 'mean'.")
    designs = [predictor.design for predictor in structure.predictors]
    return read_new_rows(structure.options, designs, new, request.landmark, is_net)


def predict_new(
    structure: IntervalStructure, inference: Inference, request: CurveRequest, new: FrameLike, with_se: bool
) -> RowPredictions:
    """Predict for the caller's covariates."""
    # The population's deaths spare neither the cured nor the uncured.
    is_net = request.which == "cured" or request.of != "all_cause"
    table, labels = new_rows(structure, request, new, is_net)
    structure = request.model_of(replace(structure, population=None) if request.which == "cured" else structure)
    values, spread = _predict(structure, inference, request, request.rows(structure, table), with_se)
    return RowPredictions(values=values, spread=spread, labels=labels, bounds=request.bounds)


def predict_sample(
    structure: IntervalStructure, inference: Inference, request: CurveRequest, sample: IntervalSample, with_se: bool
) -> RowPredictions:
    """Predict for the subjects of the fit who are at risk at the landmark, with the covariates that they had then."""
    if request.which == "event_time":
        return _event_times(structure, inference, sample, with_se)
    table, labels = sample.at_landmark(request.landmark)
    structure = request.model_of(structure)
    values, spread = _predict(structure, inference, request, request.rows(structure, table), with_se)
    return RowPredictions(values=values, spread=spread, labels=labels, bounds=request.bounds)


def values_of_rows(structure: IntervalStructure, params: Floats, request: CurveRequest, rows: CovariateRows) -> Floats:
    """Predict without standard errors, (rows, points)."""
    fitted = FittedRows(structure.form, structure.time_scaling.to_internal(params), rows)
    n_points = len(request.points)
    return fitted.by_row(lambda curves, _: request.evaluate(curves).value.reshape(-1, n_points), repeats=n_points)


def _predict(
    structure: IntervalStructure, inference: Inference, request: CurveRequest, rows: CovariateRows, with_se: bool
) -> tuple[Floats, DeltaSpread | None]:
    if not with_se:
        return values_of_rows(structure, inference.params, request, rows), None
    fitted = FittedRows(structure.form, structure.time_scaling.to_internal(inference.params), rows)
    method = _DeltaMethod.of(structure, inference, len(rows) * len(request.points))
    table = method.evaluate(lambda curves, _: request.evaluate(curves), fitted, len(request.points))
    alternative = inference.at_alternative(lambda params: values_of_rows(structure, params, request, rows))
    return table[..., 0].copy(), method.spread(table, alternative)


def _event_times(
    structure: IntervalStructure, inference: Inference, sample: IntervalSample, with_se: bool
) -> RowPredictions:
    """Return each subject's mean event time, given its interval. An exact time is known without error."""
    fitted = FittedRows.of(structure, inference.params, sample.table).take(sample.last_rows)
    outcomes = sample.outcomes
    method = _DeltaMethod.of(structure, inference, len(outcomes.left)) if with_se else _DeltaMethod(None, False)
    table = np.zeros((len(outcomes.left), 1, method.width))
    table[:, 0, 0] = outcomes.left
    for applies, mean in ((outcomes.observed & ~outcomes.exact, mean_between), (~outcomes.observed, restricted_mean)):
        subjects = np.flatnonzero(applies)
        if len(subjects):
            table[subjects] = method.evaluate(_given_interval(mean, outcomes.take(subjects)), fitted.take(subjects), 1)
    bounds = outcomes.left[:, None], outcomes.right[:, None]
    return RowPredictions(table[..., 0].copy(), method.spread(table, None), sample.ids, bounds)


def _given_interval(mean: Callable[[EventCurves, Floats, Floats], Jet], outcomes: Events) -> CurveFunction:
    return lambda curves, where: mean(curves, outcomes.left[where], outcomes.right[where])


@dataclass(frozen=True)
class _DeltaMethod:
    """Tabulates values, each followed by its derivatives along the `uncertainty` or, unless `is_joint`, by its error.

    The uncertainty is of the parameters in the form's unit of time. With none, there are only the values.
    """

    uncertainty: Uncertainty | None
    is_joint: bool

    @classmethod
    def of(cls, structure: IntervalStructure, inference: Inference, value_count: int) -> "_DeltaMethod":
        scaling = structure.time_scaling
        uncertainty = inference.uncertainty.along(
            np.linalg.inv(scaling.jacobian(scaling.to_internal(inference.params)))
        )
        return cls(uncertainty, is_joint=value_count * len(inference.params) <= _MOST_DERIVATIVES)

    @property
    def width(self) -> int:
        if self.uncertainty is None:
            return 1
        return 1 + self.uncertainty.directions.shape[1] if self.is_joint else 2

    def evaluate(self, function: CurveFunction, fitted: FittedRows, n_points: int) -> Floats:
        """Return the table, (rows, points, width)."""
        table = np.empty((len(fitted.rows), n_points, self.width))

        def fill(curves: EventCurves, where: RowSelection) -> None:
            jet = function(curves, where)
            table[where, :, 0] = jet.value.reshape(-1, n_points)
            if self.uncertainty is not None:
                of_values = self.uncertainty.along(curves.gradient(jet).T)
                columns = of_values.directions if self.is_joint else of_values.se
                table[where, :, 1:] = columns.reshape(-1, n_points, self.width - 1)

        fitted.map(fill, tracked=self.uncertainty is not None, repeats=n_points)
        return table

    def spread(self, table: Floats, alternative: Floats | None) -> DeltaSpread | None:
        """Read the spread from a table."""
        if self.uncertainty is None:
            return None
        columns = table.reshape(-1, self.width)[:, 1:]
        if not self.is_joint:
            return DeltaSpread.of_errors(columns, alternative)
        return DeltaSpread(self.uncertainty.with_directions(columns), alternative)
