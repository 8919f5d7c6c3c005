"""Averages over the sample with one column set to each of its values, and their differences."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from ..intake.columns import Column, Label
from ..intake.errors import few
from ..intake.profiles import refuse_changing, set_for_all
from ..intake.table import FrameLike, Table
from ..numerics.arrays import Floats
from ..numerics.scaling import triangle
from ..numerics.uncertainty import Uncertainty, coordinates_in
from .covariance import Covariance
from .estimates import Bounds, Prediction, crossed
from .fit import Fit
from .inference import Inference
from .subjects import MAX_GROUPS


@dataclass(frozen=True)
class Averaged:
    """A quantity of the whole sample.

    Attributes
    ----------
    values : (points,)
    uncertainty : Uncertainty
        That which the parameters give them.
    by_weight : (subjects, points), optional
        Their derivatives by each subject's weight. They are needed under sampling weights.
    """

    values: Floats
    uncertainty: Uncertainty
    by_weight: Floats | None


# A function of the parameters, of the columns to replace, and of whether the derivatives by the weights are wanted.
Average = Callable[[Floats, Mapping[str, Column], bool], Averaged]


@dataclass(frozen=True)
class WeightedSample:
    """A sample with sampling `weights`, whose mix of covariates is an estimate of the population's.

    Attributes
    ----------
    covariance : Covariance
    weights : (subjects,)
    parameter_deviations : (independent units, directions)
        Each subject's or cluster's influence on the estimates, in the coordinates of the fit's root.
    """

    covariance: Covariance
    weights: Floats
    parameter_deviations: Floats

    @classmethod
    def of(cls, fit: Fit, weights: Floats, scores: Floats) -> "WeightedSample":
        """Take a fit, and each subject's unweighted score by the user's parameters."""
        assert fit.model_root is not None
        influence = scores @ fit.model_root @ fit.model_root.T
        deviations = fit.covariance.deviations(influence, weights)
        return cls(fit.covariance, weights, coordinates_in(fit.root, deviations.T).T)

    def widened(self, uncertainty: Uncertainty, by_weight: Floats) -> Uncertainty:
        """Add each unit's influence on an average through its own weight to that through the parameters."""
        own = self.covariance.deviations(by_weight, self.weights)
        deviations = self.parameter_deviations @ uncertainty.root.T + own
        is_finite = np.isfinite(deviations).all(axis=0)
        root = triangle(np.where(is_finite, deviations, 0)).T
        return replace(uncertainty, root=np.where(is_finite[:, None], root, np.nan))


@dataclass(frozen=True)
class Setting:
    """A `column` that takes each of `values` in turn, less its `reference`, while `covariates` are set for all."""

    column: str | None
    values: Sequence[Label] | None
    reference: Label
    covariates: FrameLike | None

    def replacements(self, table: Table, changing: Sequence[str]) -> tuple[list[Label], list[dict[str, Column]]]:
        """Return the column's values, with any reference last, and for each the columns to replace in a table."""
        column = self.column
        names = [name for name in table.columns if name != table.groups]
        held = _held_columns(self, names, len(table))
        refuse_changing(changing, [column, *held])
        values = _compared_values(self, table, changing)
        if self.reference is not None:
            values.append(self.reference)
        return values, [held | set_for_all({} if column is None else {column: [v]}, names, len(table)) for v in values]

    def index(self, values: list[Label], points: pd.Index) -> pd.Index:
        """Label each value's points in turn."""
        if self.column is None:
            return points
        by_value = pd.Index(values, name=self.column)
        return by_value if points.names == [None] else crossed(by_value, points)

    def contrasted(self, prediction: Prediction) -> Prediction:
        """Subtract the reference, if there is one."""
        return prediction if self.reference is None else prediction.contrast(self.reference, level=0)


@dataclass(frozen=True)
class AveragedQuantity:
    """An `average` over the sample at each of some `points`, which lies within `bounds` and has this `link`."""

    average: Average
    points: pd.Index
    link: str
    bounds: Bounds | None


@dataclass(frozen=True)
class Standardizer:
    """Averages under a `setting`. The sample's covariates are taken as fixed, unless it is a `weighted` one."""

    inference: Inference
    setting: Setting
    weighted: WeightedSample | None

    def standardize(self, quantity: AveragedQuantity, table: Table, changing: Sequence[str]) -> Prediction:
        """Average a quantity. `table` holds the subjects' covariates, of which some are `changing` in time."""
        inference = self.inference
        values, replaced = self.setting.replacements(table, changing)

        def means_at(params: Floats) -> Floats:
            return np.array([quantity.average(params, columns, False).values for columns in replaced])

        with np.errstate(all="ignore"):
            averages = [quantity.average(inference.params, columns, self.weighted is not None) for columns in replaced]
            uncertainty = Uncertainty.stacked([average.uncertainty for average in averages])
            if self.weighted is not None:
                by_weight = np.hstack([average.by_weight for average in averages if average.by_weight is not None])
                uncertainty = self.weighted.widened(uncertainty, by_weight)
        means = np.array([average.values for average in averages])
        spread = inference.spread(means_at, uncertainty)
        index = self.setting.index(values, quantity.points)
        return self.setting.contrasted(inference.prediction(means, spread, index, quantity.link, quantity.bounds))


def _held_columns(setting: Setting, names: list[str], count: int) -> dict[str, Column]:
    """Return the columns that are set for everybody, whatever the value of the one that is compared."""
    if pd.api.types.is_list_like(setting.column):
        raise TypeError("standardize compares the values of one column. Set the others with covariates=.")
    if setting.column is not None and setting.column not in names:
        raise ValueError(f"The model does not use a column {setting.column!r}. It uses {few(names, 12) or 'none'}.")
    held = set_for_all(setting.covariates, names, count)
    if setting.column in held:
        raise ValueError(f"{setting.column!r} takes its values from values=, so leave it out of covariates=.")
    return held


def _compared_values(setting: Setting, table: Table, changing: Sequence[str]) -> list[Label]:
    """Return the values that the column takes, without the reference. With no column there is one, None."""
    column = setting.column
    if column is None:
        if setting.values is not None or setting.reference is not None:
            raise ValueError("values= and reference= need the column that they belong to.")
        return [None]
    if setting.values is not None:
        chosen = list(setting.values) if pd.api.types.is_list_like(setting.values) else [setting.values]
    elif column in changing:
        raise ValueError(f"{column!r} changes over time. Name the values at which to hold it in values=.")
    elif len(chosen := table.labels(column)[1]) > MAX_GROUPS:
        raise ValueError(f"{column!r} takes {len(chosen):,} values. Name the ones to compare in values=.")
    values = [value for value in chosen if value != setting.reference]
    if not values:
        raise ValueError("values must hold something other than the reference.")
    return values
