"""The share of subjects in each state over time, given all their records and given their first rows alone."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from ..intake.table import factorize
from ..numerics.arrays import Floats, Ints, weighted_quantile
from .histories import smoothed
from .landmarks import covariates_at
from .predict import check_times, first_states
from .quantities import advance

if TYPE_CHECKING:
    from .model import PanelMarkov


def prevalence(model: "PanelMarkov", params: Floats, times: ArrayLike | None, count: int) -> pd.DataFrame:
    """Tabulate percentages at given times, or at `count` times that span most of follow-up.

    Observed is the mean of P(state at t | all of the subject's records), and expected the mean of P(state at t |
    its first row), over everybody who has entered by t. By the tower property they agree under the model, whatever
    the schedule of visits and the end of follow-up, as long as those are ignorable.
    """
    sample, structure, graph = model._sample, model._structure, model._graph
    first, last = np.flatnonzero(sample.first & ~sample.last), np.flatnonzero(sample.last & ~sample.first)
    weights, entry, end = sample.row_weights[first], sample.time[first], sample.time[last]
    if times is None:
        low, high = weighted_quantile(entry, weights, 0.1), weighted_quantile(end, weights, 0.9)
        at = np.linspace(low, high, count + 1)[1:]
    else:
        at = check_times(times, entry.min())

    def ahead(source: Ints, shares: Floats, start: Floats) -> Floats:
        """Forecast, (rows, times, states), with the covariates of the rows `source`."""
        stack = structure.stack(covariates_at(sample, source, structure.columns("move")), "move")
        return advance(graph, structure.knots, structure.piece_rates(params, stack), shares, start, at)

    changes = _changes_of_covariates(model)
    grid = np.repeat(sample.subject[first], len(at)), np.tile(at, len(first))
    anchors = np.r_[last, changes]
    asked = np.r_[grid[0], sample.subject[anchors]], np.r_[grid[1], sample.time[anchors]]
    found, covered = smoothed(sample, structure, params, *asked)
    within, at_last, at_changes = np.split(found, [len(grid[0]), len(grid[0]) + len(last)], axis=1)
    covered = covered[: len(grid[0])].reshape(len(first), len(at), 1)
    observed = np.where(covered, within.T.reshape(len(first), len(at), -1), ahead(last - 1, at_last, end))

    shares = sample.possible[:, first].astype(float)
    shares[:, sample.opening[first]] = first_states(model, params, first[sample.opening[first]])
    counted = weights[:, None] * (entry[:, None] <= at + 1e-9 * np.abs(at))
    totals = [np.einsum("nt,nts->ts", counted, each) for each in (observed, ahead(first, shares, entry))]
    if len(changes):
        # The model does not forecast covariates, so what a change in them does to the forecast is no misfit.
        revised = ahead(changes, at_changes, sample.time[changes]) - ahead(
            changes - 1, at_changes, sample.time[changes]
        )
        totals[1] = np.maximum(totals[1] + np.einsum("n,nts->ts", sample.row_weights[changes], revised), 0)
    percentages = [(100 * total / total.sum(axis=1, keepdims=True)).ravel() for total in totals]
    index = pd.MultiIndex.from_product([pd.Index(at, name="time"), graph.index("state")])
    return pd.DataFrame(np.transpose(percentages), index, ["observed", "expected"])


def _changes_of_covariates(model: "PanelMarkov") -> Ints:
    """Return the rows that start a gap with other covariates than the gap before."""
    sample = model._sample
    changed = np.zeros(len(sample.time), bool)
    for name in model._structure.columns("move"):
        codes = factorize(sample.table.columns[name])[0]
        changed |= codes != np.roll(codes, 1)
    return np.flatnonzero(changed & ~sample.first & ~sample.last)
