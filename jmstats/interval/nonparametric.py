"""Turnbull's estimate of survival, by group. It has no parameters, and so no model apart from its results."""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from patsy import EvalEnvironment
from statsmodels.tools.sm_exceptions import ConvergenceWarning

from ..base.exceptions import EstimationWarning
from ..intake.errors import counted, few
from ..intake.expressions import Scope, caller_namespace
from ..intake.table import FrameLike, as_frame
from ..numerics import npmle
from ..numerics.arrays import Floats, Ints, run_starts
from ..numerics.step_fit import fit_steps
from .data.curve_groups import curve_groups
from .data.sample import IntervalSample, read_table, select_sample
from .diagnostics import plots
from .options import EventRowOptions
from .prediction.quantities import CurveRequest, read_landmark

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


class TurnbullResults:
    """Nonparametric survival curves, one for each group. `turnbull` makes them.

    Attributes
    ----------
    intervals : DataFrame
        Indexed by group: each interval (``left``, ``right``] that holds some probability, its ``mass``, and the
        ``survival`` after it. The data do not say where in an interval its mass lies, so the curve is undefined there.
    nobs, llf : Series
        Each group's subjects, and its log-likelihood, in which an exact time counts as a probability.
    converged : bool
        Whether every curve meets the conditions for the maximum.
    dropped : dict
        The rows left out, by reason.

    Examples
    --------
    >>> import jmstats
    >>> curves = jmstats.turnbull("Interval(lower, upper) ~ chemo", jmstats.datasets.load_cosmesis())
    >>> curves.intervals.head(3).round(3)
           left  right   mass  survival
    chemo
    0       4.0    5.0  0.046     0.954
    0       6.0    7.0  0.033     0.920
    0       7.0    8.0  0.089     0.832
    """

    def __init__(self, curves: list[npmle.Steps], labels: pd.Index, nobs: Ints, dropped: dict[str, int]) -> None:
        self._curves = curves
        self._labels = labels
        self.dropped = dropped
        self.nobs = pd.Series(nobs, labels)
        self.llf = pd.Series([curve.llf for curve in curves], labels)
        self.converged = all(curve.converged for curve in curves)
        tables = [_intervals_with_mass(curve) for curve in curves]
        index = labels.repeat([len(table) for table in tables])
        self.intervals = pd.DataFrame(np.vstack(tables), index, ["left", "right", "mass", "survival"])

    def bounds(self, times: ArrayLike, *, landmark: float | None = None) -> pd.DataFrame:
        """Return the least and the most that the estimate can be. They differ only where it is undefined.

        Parameters
        ----------
        times : array_like
        landmark : float, optional
            Give survival among those who survive to this time, by default 0.

        Returns
        -------
        DataFrame
            A row for each group and time, with columns ``lower`` and ``upper``. They are not confidence limits.

        Examples
        --------
        >>> curves.bounds([39]).round(3)
                    lower  upper
        chemo time
        0     39.0  0.466  0.586
        1     39.0  0.108  0.108
        """
        request = CurveRequest.read("survival", times, landmark)
        lower, upper = self._survival_bounds(request)
        return pd.DataFrame({"lower": lower.ravel(), "upper": upper.ravel()}, request.long_index(self._labels))

    def predict(self, times: ArrayLike, *, landmark: float | None = None) -> pd.DataFrame:
        """Return the estimate of survival.

        Parameters
        ----------
        times, landmark
            As in `bounds`.

        Returns
        -------
        DataFrame
            A row for each group and a column for each time, with NaN where the estimate is undefined.

        Examples
        --------
        >>> curves.predict([12, 24, 39]).round(3)
        time    12.0   24.0   39.0
        chemo
        0      0.761  0.761    NaN
        1      0.848  0.460  0.108
        """
        request = CurveRequest.read("survival", times, landmark)
        lower, upper = self._survival_bounds(request)
        return pd.DataFrame(np.where(lower == upper, lower, np.nan), self._labels, request.columns)

    def plot_survival(self, *, landmark: float | None = None, ax: Axes | None = None) -> Figure:
        """Draw the curves, with a box wherever one is undefined.

        Parameters
        ----------
        landmark : float, optional
            As in `bounds`.
        ax : Axes, optional

        Returns
        -------
        Figure

        Examples
        --------
        >>> curves.plot_survival(landmark=12).axes[0].get_ylabel()
        'Survival, given survival to 12'
        """
        return plots.turnbull(self._curves, self._labels, read_landmark(landmark), ax)

    def _survival_bounds(self, request: CurveRequest) -> tuple[Floats, Floats]:
        """Return the least and the most survival, each (groups, times)."""
        lower, upper = [], []
        for curve in self._curves:
            landmark = curve.snapped(np.array([request.landmark])).item()
            least_hazard, most_hazard = curve.hazard(curve.snapped(request.points), landmark)
            lower.append(np.exp(-most_hazard))
            upper.append(np.exp(-least_hazard))
        return np.array(lower), np.array(upper)

    def __repr__(self) -> str:
        dropped = "".join(f"; {counted(count, 'row')} dropped: {reason}" for reason, count in self.dropped.items())
        return f"Turnbull's estimate: {counted(self.nobs.sum(), 'subject')}{dropped}\n{self.intervals!r}"


def turnbull(
    formula: str,
    data: FrameLike,
    *,
    groups: str | None = None,
    weights: str | None = None,
    sampling_weights: str | None = None,
    missing: str = "drop",
    eval_env: EvalEnvironment | int | Mapping[str, object] = 0,
) -> TurnbullResults:
    """Estimate survival with no model, from exact, censored and interval-censored times.

    With only exact and right-censored times this is the Kaplan-Meier estimate.

    Parameters
    ----------
    formula : str
        An outcome as in `IntervalRegression`, which may have delayed entry. Each combination of the values on the
        right of ``~`` has its own curve; ``~ 1`` gives one curve.
    data : DataFrame
    groups, weights, sampling_weights, missing, eval_env
        As in `IntervalRegression.from_formula`.

    Returns
    -------
    TurnbullResults

    Warns
    -----
    EstimationWarning
        If a curve falls to 0 before some of its subjects have entered.

    References
    ----------
    Turnbull, B. W. (1976). The empirical distribution function with arbitrarily grouped, censored and truncated data.
    *Journal of the Royal Statistical Society, Series B* 38(3), 290-295.

    Examples
    --------
    >>> import jmstats
    >>> jmstats.turnbull("Interval(lower, upper) ~ chemo", jmstats.datasets.load_cosmesis()).predict([24]).round(2)
    time   24.0
    chemo
    0      0.76
    1      0.46
    """
    options = EventRowOptions(
        formula=formula, groups=groups, weights=weights, sampling_weights=sampling_weights, missing=missing
    )
    scope, frames = Scope.capture(options.formulas, {"data": as_frame(data)}, caller_namespace(eval_env))
    sample = select_sample(options, scope, read_table(options, scope, frames["data"]))
    group, labels = curve_groups(formula, scope, sample.table)
    curves, nobs = _estimate_by_group(sample, group, options.is_sampled)
    results = TurnbullResults(curves, labels, nobs, sample.table.dropped)
    if not results.converged:
        warnings.warn("Turnbull's estimate did not reach the maximum: do not use it.", ConvergenceWarning, stacklevel=2)
    emptied = [label for label, curve in zip(labels, curves) if np.isinf(curve.rise[:-1]).any()]
    if emptied:
        message = (
            f"The curve of {few(emptied)} falls to 0 before all its subjects have entered, as the few at risk then "
            "all had the event. Read it from a later time, with landmark=."
        )
        warnings.warn(message, EstimationWarning, stacklevel=2)
    return results


def _estimate_by_group(sample: IntervalSample, group: Ints, is_sampled: bool) -> tuple[list[npmle.Steps], Ints]:
    """Return each group's curve, and its number of subjects. One with start-stop rows may be in several groups."""
    curves, nobs = [], []
    group_ends = np.cumsum(np.bincount(group))
    for rows in np.split(np.argsort(group, kind="stable"), group_ends[:-1]):
        events = sample.events.take(rows)
        weights = sample.weights[rows]
        curves.append(fit_steps(events.entry, events.left, events.right, weights))
        is_first = run_starts(sample.subject[rows])
        nobs.append(int(is_first.sum() if is_sampled else weights[is_first].sum()))
    return curves, np.array(nobs)


def _intervals_with_mass(curve: npmle.Steps) -> Floats:
    """Return the ends of each interval, its mass and the survival after it, (intervals, 4)."""
    survival_after = np.exp(-np.cumsum(curve.rise))
    survival_before = np.r_[1, survival_after[:-1]]
    mass = survival_before * -np.expm1(-curve.rise)
    return np.c_[curve.left, curve.right, mass, survival_after][mass > 0]
