"""Turnbull's estimate beside the fitted survival of the same subjects, by group, for tables and plots."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from ..base.report import MAX_GROUPS, group_of, quantile_cuts
from ..intake.outcomes import Events
from ..intake.table import factorize
from ..numerics import npmle
from ..numerics.arrays import Floats, Ints, weighted_quantile
from .curves import Curves, map_curves
from .rows import Rows


@dataclass(frozen=True)
class Comparison:
    """A fit's `rows`, each in a `group`. Curves are given survival to `origin`, by which enough had entered."""

    results: Any
    rows: Rows
    group: Ints
    labels: pd.Index
    origin: float

    @classmethod
    def of(cls, results: Any, by: str | None) -> "Comparison":
        """Group by a column, or else by stratum or by linear predictor."""
        model, rows = results.model, results.model._rows()
        structure, sample = model._structure, model._sample
        if by is not None:
            codes, labels = model._groups(by)
            group = codes[sample.subject]
        elif rows.stratum is not None and len(structure.strata) <= MAX_GROUPS:
            group, labels = rows.stratum, pd.Index(structure.strata, name=structure.options["strata"])
        else:
            group, labels = _by_covariates(results, rows)
        entry = sample.outcomes.entry
        origin = weighted_quantile(entry, sample.weights[sample.first], 0.1) if entry.any() else 0
        return cls(results, rows, group, labels, float(origin))

    def turnbull(self) -> list[npmle.Steps]:
        """Return each group's nonparametric estimate."""
        sample = self.results.model._sample
        members = [np.flatnonzero(self.group == i) for i in range(len(self.labels))]
        return [estimate(sample.events.take(at), sample.weights[at]) for at in members]

    def fitted(self, times: Floats) -> Floats:
        """Return each group's fitted survival at increasing times.

        If all are at risk from 0 it is their mean. Otherwise it is chained over short steps, each among those then
        at risk, as Turnbull's estimate is.
        """
        sample, count = self.results.model._sample, len(self.labels)
        chained = bool(sample.events.entry.any())
        grid = np.union1d(np.linspace(self.origin, times[-1], 12), times) if chained else np.r_[0, times]

        def block(curves: Curves, where: Any) -> Floats:
            group, weights = self.group[where], sample.weights[where]
            hazard = [curves.cumulative(np.array([time])).value for time in grid]
            if not chained:
                return np.array([np.bincount(group, weights * np.exp(-h), count) for h in hazard])
            events, sums = sample.events.take(where), []
            left, end = curves.cumulative(events.left).value, curves.cumulative(events.end).value
            for time, now, then in zip(grid, hazard, hazard[1:]):
                inside = np.exp(left - now) * np.expm1(now - end) / np.expm1(left - end)
                at_risk = weights * np.where(
                    (events.entry <= time) & (time < events.end), np.where(time <= events.left, 1, inside), 0
                )
                # With nobody at risk the data say nothing, and the whole group stands in.
                at_risk += 1e-9 * weights
                sums.append([np.bincount(group, at_risk * kept, count) for kept in (np.exp(now - then), 1)])
            return np.array(sums)

        form, theta = self.results.model._structure.form, self.results._theta
        total = np.sum([sums for _, sums in map_curves(block, form, theta, self.rows)], axis=0)
        if not chained:
            return (total[1:] / total[0]).T  # type: ignore[no-any-return]
        survival = np.cumprod(np.vstack([np.ones(count), total[:, 0] / total[:, 1]]), axis=0)
        return survival[np.searchsorted(grid, times)].T


def estimate(events: Events, weights: Floats) -> npmle.Steps:
    """Compute Turnbull's estimate."""
    return npmle.estimate(events.entry, events.left, events.right, weights)


def _by_covariates(results: Any, rows: Rows) -> tuple[Ints, pd.Index]:
    structure, sample = results.model._structure, results.model._sample
    columns = structure.design.columns
    if not columns:
        return np.zeros(len(rows), int), pd.Index(["all"], name="group")
    if len(columns) == 1:
        codes, labels = factorize(sample.table.columns[columns[0]])
        if len(labels) <= 8:
            return codes, labels.rename(columns[0])
    risk = rows.predictor(results._theta[structure.form.slopes]) * (-1 if structure.form.effect == "aft" else 1)
    cuts = quantile_cuts(risk, sample.weights, 3)
    return group_of(risk, cuts), pd.Index((["all"], ["low", "high"], ["low", "middle", "high"])[len(cuts)], name="risk")
