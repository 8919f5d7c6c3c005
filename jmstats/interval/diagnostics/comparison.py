"""Turnbull's estimate beside the fitted survival of the same subjects, by group, for tables and plots."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from ...base.subjects import MAX_GROUPS, Grouping
from ...intake.events import Events
from ...intake.table import factorize
from ...numerics import npmle
from ...numerics.arrays import Floats, Ints, weighted_quantile
from ...numerics.groups import group_of, quantile_cuts
from ...numerics.step_fit import fit_steps
from ..data.sample import IntervalSample
from ..prediction.curves import EventCurves, FittedRows
from ..prediction.stepped_rows import SteppedRows, fitted_rows
from ..structure.parameters import IntervalStructure
from ..structure.rows import RowSelection

# A model's one covariate makes the groups if it has no more values than this.
_MOST_VALUES = 8
_RISK_LABELS = {1: ["all"], 2: ["low", "high"], 3: ["low", "middle", "high"]}
# With late entry, survival is a product over at least this many times.
_CHAIN_TIMES = 12


@dataclass(frozen=True)
class SurvivalComparison:
    """A fit's rows in groups.

    Attributes
    ----------
    fitted : FittedRows or SteppedRows
    sample : IntervalSample
    group : (rows,)
        The number of each row's group among the `labels`.
    labels : Index
    origin : float
        Curves are given survival to this time, by which a tenth of the subjects had entered.
    """

    fitted: FittedRows | SteppedRows
    sample: IntervalSample
    group: Ints
    labels: pd.Index
    origin: float

    @classmethod
    def of(
        cls, structure: IntervalStructure, sample: IntervalSample, params: Floats, grouping: Grouping | None
    ) -> "SurvivalComparison":
        """Group as the caller says, or else by stratum or by the covariates."""
        fitted = fitted_rows(structure, params, sample.table)
        if grouping is None:
            group, labels = _default_groups(structure, sample, fitted)
        else:
            group, labels = grouping.codes[sample.subject], grouping.labels
        entry = sample.outcomes.entry
        origin = float(weighted_quantile(entry, sample.subject_weights, 0.1)) if entry.any() else 0.0
        return cls(fitted=fitted, sample=sample, group=group, labels=labels, origin=origin)

    def turnbull(self) -> list[npmle.Steps]:
        """Return each group's nonparametric estimate."""
        curves = []
        for number in range(len(self.labels)):
            members = np.flatnonzero(self.group == number)
            events = self.sample.events.take(members)
            curves.append(fit_steps(events.entry, events.left, events.right, self.sample.weights[members]))
        return curves

    def fitted_survival(self, times: Floats) -> Floats:
        """Return each group's fitted survival at increasing times, (groups, times)."""
        return self._chained_survival(times) if self.sample.events.entry.any() else self._mean_survival(times)

    def _mean_survival(self, times: Floats) -> Floats:
        """Average over all the rows, which are at risk from 0."""

        def survivors(curves: EventCurves | SteppedRows, where: RowSelection) -> list[Floats]:
            weights = self.sample.weights[where]
            return [self._by_group(where, weights * np.exp(-curves.common_cumulative_hazard(time))) for time in times]

        total = np.sum(self.fitted.map(survivors), axis=0)
        return (total / self._by_group(slice(None), self.sample.weights)).T

    def _chained_survival(self, times: Floats) -> Floats:
        """Multiply the survival over short steps, each among those then at risk, as Turnbull's estimate does."""
        grid = np.union1d(np.linspace(self.origin, times[-1], _CHAIN_TIMES), times)

        def counts(curves: EventCurves | SteppedRows, where: RowSelection) -> Floats:
            """Count those at risk at the start of each step and those who survive it, (2, steps, groups)."""
            events = self.sample.events.take(where)
            weights = self.sample.weights[where]
            hazards = [curves.common_cumulative_hazard(time) for time in grid]
            at_left = curves.cumulative_hazard(events.left).value
            at_end = curves.cumulative_hazard(events.end).value
            at_risk, surviving = [], []
            for time, at_time, at_next in zip(grid, hazards, hazards[1:]):
                # With nobody at risk the data say nothing, and the whole group stands in.
                present = weights * (_probability_at_risk(events, time, at_time, at_left, at_end) + 1e-9)
                at_risk.append(self._by_group(where, present))
                surviving.append(self._by_group(where, present * np.exp(at_time - at_next)))
            return np.reshape([at_risk, surviving], (2, -1, len(self.labels)))

        at_risk, surviving = np.sum(self.fitted.map(counts), axis=0)
        survival = np.cumprod(np.vstack([np.ones(len(self.labels)), surviving / at_risk]), axis=0)
        return survival[np.searchsorted(grid, times)].T

    def _by_group(self, where: RowSelection, values: Floats) -> Floats:
        return np.bincount(self.group[where], values, len(self.labels))


def _probability_at_risk(events: Events, time: float, at_time: Floats, at_left: Floats, at_end: Floats) -> Floats:
    """Return each row's probability of being at risk at a time, given its outcome and its cumulative hazards.

    Inside an event's interval that is ``(S(time) - S(end)) / (S(left) - S(end))``.
    """
    if_inside = np.exp(at_left - at_time) * np.expm1(at_time - at_end) / np.expm1(at_left - at_end)
    is_followed = (events.entry <= time) & (time < events.end)
    return np.where(is_followed, np.where(time <= events.left, 1, if_inside), 0)


def _default_groups(
    structure: IntervalStructure, sample: IntervalSample, fitted: FittedRows | SteppedRows
) -> tuple[Ints, pd.Index]:
    """Group by stratum, by the model's one covariate, or into thirds of the linear predictor."""
    rows = fitted.rows
    if rows.stratum is not None and len(structure.strata) <= MAX_GROUPS:
        return rows.stratum, pd.Index(structure.strata.labels, name=structure.strata.column)
    columns = list(dict.fromkeys(name for predictor in structure.predictors for name in predictor.design.columns))
    if not columns:
        return np.zeros(len(rows), int), pd.Index(["all"], name="group")
    if len(columns) == 1:
        group, labels = factorize(sample.table.columns[columns[0]])
        if len(labels) <= _MOST_VALUES:
            return group, labels.rename(columns[0])
    linear_predictor = rows.main.linear(fitted.theta)
    risk = -linear_predictor if structure.form.effect == "aft" else linear_predictor
    cuts = quantile_cuts(risk, sample.weights, 3)
    return group_of(risk, cuts), pd.Index(_RISK_LABELS[len(cuts) + 1], name="risk")
