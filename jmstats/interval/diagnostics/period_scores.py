"""The scores of a wider model, in which the fitted hazard is multiplied by a step function of time.

The score of a multiplier over a period is the events in it, less the hazard met in it, each averaged over the
subject's interval. The information used is the part that does not average to zero, which is never negative, and is
singular exactly where the fit already holds the direction being tested. It is too small when events are fewer than
expected, and the sum of squared scores is then too large, so the variance is the mean of the two.
"""

from dataclasses import dataclass
from functools import reduce
from typing import NamedTuple

import numpy as np

from ...base.covariance import sum_by_cluster
from ...components.predictors import WhitenedDesign
from ...intake.events import Events
from ...numerics.arrays import Floats, Ints, sum_by
from ...numerics.groups import group_of, indicators
from ...numerics.jets import Jet
from ...numerics.score_tests import Scores
from ..prediction.curves import EventCurves, FittedRows
from ..structure.rows import RowSelection
from .comparison import SurvivalComparison

# The events of a large group are within this factor of their expectation, so its variance is left as it is.
_MARGIN = 1.5


@dataclass(frozen=True)
class WiderModel:
    """The model against which a fit is tested. Its parameters are these, in order::

        fitted     those of the fit, whitened
        periods    the log multiplier of each period
        drifts     for each covariate, a steady change in its log hazard ratio over the periods
        groups     for each group that is contrasted with the first, a log hazard ratio; and then a drift for each

    Covariates and groups are centred on the events, which keeps a wrong baseline out of their tests.

    Attributes
    ----------
    n_fitted : int
    whitened : list of WhitenedDesign
    cuts : (periods - 1,)
    columns, column_means : (covariates,)
        The covariates' columns in the main predictor's design, and their means over the events.
    contrasted, group_shares : (contrasted groups,)
        The groups' numbers, and their shares of the events.
    """

    n_fitted: int
    whitened: list[WhitenedDesign]
    cuts: Floats
    columns: Ints
    column_means: Floats
    contrasted: Ints
    group_shares: Floats

    @classmethod
    def of(
        cls, comparison: SurvivalComparison, whitened: list[WhitenedDesign], effects: Ints, cuts: Floats, by_group: bool
    ) -> "WiderModel":
        """Widen a fit whose covariates have the parameters `effects`, and `by_group` if the groups are to be tested."""
        sample, main = comparison.sample, comparison.fitted.rows.main
        event_weights = sample.weights * sample.events.observed
        n_events = event_weights.sum()
        columns = np.searchsorted(main.positions, effects)
        contrasted = np.arange(1, len(comparison.labels) if by_group else 1)
        return cls(
            n_fitted=len(comparison.fitted.theta),
            whitened=whitened,
            cuts=cuts,
            columns=columns,
            column_means=(main.design @ event_weights)[columns] / n_events,
            contrasted=contrasted,
            group_shares=np.bincount(comparison.group, event_weights)[contrasted] / n_events,
        )

    @property
    def fitted(self) -> Ints:
        """The positions of the fitted parameters."""
        return np.arange(self.n_fitted)

    @property
    def periods(self) -> Ints:
        """The positions of the periods' log multipliers."""
        return self.n_fitted + np.arange(len(self.cuts) + 1)

    @property
    def drifts(self) -> Ints:
        """The positions of the covariates' drifts."""
        return self.n_fitted + len(self.periods) + np.arange(len(self.columns))

    @property
    def groups(self) -> Ints:
        """The positions of the groups' levels and drifts."""
        return self.n_fitted + len(self.periods) + len(self.drifts) + np.arange(2 * len(self.contrasted))

    @property
    def trend(self) -> Floats:
        """The multiple of a drift in each period."""
        return np.linspace(-1, 1, len(self.periods))

    def widen(self, derivatives: Floats, design: Floats, group: Ints) -> Floats:
        """Extend derivatives by the form's parameters and the periods to all of these, (parameters, rows).

        `design` is the main predictor's, (columns, rows), and `group` is each row's.
        """
        by_period = derivatives[self.n_fitted :]
        by_level = by_period.sum(axis=0)
        by_drift = self.trend @ by_period
        covariates = design[self.columns] - self.column_means[:, None]
        membership = (group == self.contrasted[:, None]) - self.group_shares[:, None]
        widened = np.vstack([derivatives, covariates * by_drift, membership * by_level, membership * by_drift])
        for whitened in self.whitened:
            widened[whitened.positions] = whitened.matrix.T @ widened[whitened.positions]
        return widened


class WiderSums(NamedTuple):
    """Weighted sums over rows, at the fit.

    Attributes
    ----------
    score : (parameters,)
    information : (parameters, parameters)
    variation : (parameters, parameters) or (clusters, parameters)
        The sum of the squares of the rows' scores or, if there are clusters, each one's score.
    observed, expected : (groups, periods)
        Numbers of events. One is shared among the periods of its interval as the fit says.
    """

    score: Floats
    information: Floats
    variation: Floats
    observed: Floats
    expected: Floats

    def scores(self, has_clusters: bool) -> Scores:
        """Return what the score tests need."""
        if has_clusters:
            return Scores(self.score, self.information, by_cluster=self.variation)
        return Scores(self.score, self.information, variance=(self.information + self.variation) / 2)


def wider_sums(wider: WiderModel, comparison: SurvivalComparison, clusters: Ints | None) -> WiderSums:
    """Evaluate the wider model at the fit. `clusters` numbers each subject's cluster, if there are any."""
    sample = comparison.sample
    n_groups = len(comparison.labels)

    def sums(curves: EventCurves, where: RowSelection) -> tuple[WiderSums, Ints]:
        """Sum over a block. Its `variation` by cluster has only the clusters that are returned with it."""
        events = sample.events.take(where)
        weights = sample.weights[where]
        group = comparison.group[where]
        by_row = _row_scores(curves, events, wider.cuts)
        score = wider.widen(by_row.score, curves.rows.main.design, group)
        root = wider.widen(by_row.information_root, curves.rows.main.design, group)
        weighted = score * weights
        if clusters is None:
            present, variation = np.empty(0, int), weighted @ score.T
        else:
            present, owner = np.unique(clusters[sample.subject[where]], return_inverse=True)
            variation = sum_by(owner, weighted.T, len(present))
        observed = sum_by(group, (by_row.event_share * weights).T, n_groups)
        block_sums = WiderSums(
            score=weighted.sum(axis=1),
            information=(root * weights) @ root.T,
            variation=variation,
            observed=observed,
            # The score of a log multiplier is the observed events less the expected.
            expected=observed - sum_by(group, weighted[wider.periods].T, n_groups),
        )
        return block_sums, present

    assert isinstance(comparison.fitted, FittedRows)
    parts, present = zip(*comparison.fitted.map(sums, tracked=True))
    score, information, variation, observed, expected = zip(*parts)
    if clusters is not None:
        variation = (sum_by_cluster(np.concatenate(present), np.concatenate(variation)),)
    return WiderSums(*(reduce(np.add, values) for values in (score, information, variation, observed, expected)))


def missing_variance(wider: WiderModel, sums: WiderSums) -> Floats:
    """Return what the variance of the groups' scores lacks where a small group has fewer events than expected.

    That variance is a sum over the events seen, each adding about ``z z'``. Here z is 1 and the trend at its period,
    scaled to what interval censoring leaves of their information. So a group lacks the positive part of the sum over
    periods of ``(expected - margin * observed) z z'``. The result is (parameters, parameters).
    """
    z = np.array([np.ones(len(wider.periods)), wider.trend])
    pooled_information = np.einsum("ip,pq,iq->i", z, sums.information[np.ix_(wider.periods, wider.periods)], z)
    if_exact = np.maximum(z**2 @ sums.observed.sum(axis=0), 1e-300)
    z *= np.sqrt(pooled_information / if_exact)[:, None]

    shortfall = sums.expected - _MARGIN * sums.observed
    amounts, axes = np.linalg.eigh(np.einsum("ip,gp,jp->gij", z, shortfall, z))
    by_group = np.einsum("gik,gk,gjk->gij", axes, np.maximum(amounts, 0), axes)
    membership = (np.arange(len(by_group))[:, None] == wider.contrasted) - wider.group_shares
    by_contrast = np.einsum("gij,ga,gb->iajb", by_group, membership, membership)
    missing = np.zeros_like(sums.information)
    missing[np.ix_(wider.groups, wider.groups)] = by_contrast.reshape(len(wider.groups), len(wider.groups))
    return missing


class _RowScores(NamedTuple):
    """Each row's derivatives by the form's parameters and then by the log multiplier of each period.

    Attributes
    ----------
    score : (fitted + periods, rows)
    information_root : (fitted + periods, rows)
        A row's information is the outer product of its column.
    event_share : (periods, rows)
        The probability that the row has its event in the period, given its outcome.
    """

    score: Floats
    information_root: Floats
    event_share: Floats


def _row_scores(curves: EventCurves, events: Events, cuts: Floats) -> _RowScores:
    """Differentiate ``log(1 - exp(-W)) - B``, where B is the hazard before a row's interval, and W that within it.

    With ``odds = 1 / (exp(W) - 1)``, the score is ``odds dW - dB`` and the information ``odds (1 + odds) dW dW'``.
    For an exact time, ``d log h`` takes the place of ``odds dW``, and is the root of the information.
    """
    at_entry = curves.cumulative_hazard(events.entry) if events.entry.any() else Jet(np.zeros(len(curves)))
    at_left = curves.cumulative_hazard(events.left)
    at_end = curves.cumulative_hazard(events.end)
    at_cuts = np.reshape([curves.common_cumulative_hazard(cut) for cut in cuts], (len(cuts), len(curves)))
    within = at_end - at_left

    # The derivative of a hazard by a period's log multiplier is the part of it that falls in the period.
    before_by_edge = _at_period_edges(at_entry.value, at_cuts, at_left.value)
    within_by_edge = _at_period_edges(at_left.value, at_cuts, at_end.value) - at_left.value
    before_gradient = np.vstack([curves.gradient(at_left - at_entry), np.diff(before_by_edge, axis=0)])
    within_gradient = np.vstack([curves.gradient(within), np.diff(within_by_edge, axis=0)])

    odds = np.where(events.observed & ~events.exact, 1 / np.expm1(within.value), 0)
    score = odds * within_gradient - before_gradient
    information_root = np.sqrt(odds * (1 + odds)) * within_gradient
    event_share = np.diff(-np.expm1(-within_by_edge), axis=0) * (1 + odds)
    if events.exact.any():
        in_period = indicators(group_of(events.left, cuts), len(cuts) + 1) * events.exact
        log_hazard = curves.log_hazard(np.where(events.exact, events.left, curves.form.time_unit))
        log_hazard_gradient = np.vstack([curves.gradient(log_hazard) * events.exact, in_period])
        score += log_hazard_gradient
        information_root += log_hazard_gradient
        event_share += in_period
    return _RowScores(score, information_root, event_share)


def _at_period_edges(at_start: Floats, at_cuts: Floats, at_stop: Floats) -> Floats:
    """Return the cumulative hazard where a stretch of time meets the edges of the periods, (periods + 1, rows)."""
    return np.vstack([at_start, np.clip(at_cuts, at_start, at_stop), at_stop])
