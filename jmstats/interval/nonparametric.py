"""Turnbull's estimate of survival, by group."""

import warnings
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from statsmodels.tools.sm_exceptions import ConvergenceWarning

from ..base.exceptions import EstimationWarning
from ..intake.columns import clean, label
from ..intake.errors import DataError, check_choice, counted, few
from ..intake.expressions import Factor, Scope, caller_namespace
from ..intake.syntax import factor_codes
from ..intake.table import Table, as_frame, factorize
from ..numerics import npmle
from ..numerics.arrays import Ints
from . import plots, sample
from .predict import Request

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

MAX_GROUPS = 250


class TurnbullResults:
    """Nonparametric survival curves, one for each group.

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
    """

    def __init__(self, curves: list[npmle.Steps], labels: pd.Index, nobs: Ints, dropped: dict[str, int]) -> None:
        self._curves, self._labels, self.dropped = curves, labels, dropped
        self.nobs, self.llf = pd.Series(nobs, labels), pd.Series([curve.llf for curve in curves], labels)
        self.converged = all(curve.converged for curve in curves)
        tables = []
        for curve in curves:
            survival = np.exp(-np.cumsum(curve.rise))
            mass = np.r_[1, survival[:-1]] * -np.expm1(-curve.rise)
            tables.append(np.c_[curve.left, curve.right, mass, survival][mass > 0])
        index = labels.repeat([len(table) for table in tables])
        self.intervals = pd.DataFrame(np.vstack(tables), index, ["left", "right", "mass", "survival"])

    def bounds(self, times: ArrayLike, *, landmark: float = 0.0) -> pd.DataFrame:
        """Return the least and the most that the estimate can be. They differ only where it is undefined.

        Parameters
        ----------
        times : array_like
        landmark : float
            Give survival among those who survive to this time.

        Returns
        -------
        DataFrame
            A row for each group and time, with columns ``lower`` and ``upper``. They are not confidence limits.
        """
        request = Request.of("survival", times, None, landmark)
        rises = [c.hazard(c.snapped(request.points), c.snapped(np.array([landmark]))[0]) for c in self._curves]
        upper, lower = np.exp(-np.hstack(rises))
        return pd.DataFrame({"lower": lower, "upper": upper}, request.crossed(self._labels))

    def predict(self, times: ArrayLike, *, landmark: float = 0.0) -> pd.DataFrame:
        """Return survival, with a row for each group and a column for each time, and NaN where it is undefined."""
        lower, upper = self.bounds(times, landmark=landmark).to_numpy().T
        values = np.where(lower == upper, lower, np.nan).reshape(len(self._labels), -1)
        return pd.DataFrame(values, self._labels, pd.Index(np.atleast_1d(times), name="time"))

    def plot_survival(self, *, landmark: float = 0.0, ax: "Axes | None" = None) -> "Figure":
        """Draw the curves from `landmark` on, with a box wherever one is undefined."""
        return plots.turnbull(self._curves, self._labels, landmark, ax)

    def __repr__(self) -> str:
        dropped = "".join(f"; {counted(count, 'row')} dropped: {reason}" for reason, count in self.dropped.items())
        return f"Turnbull's estimate: {counted(self.nobs.sum(), 'subject')}{dropped}\n{self.intervals!r}"


def turnbull(
    formula: str,
    data: Any,
    *,
    groups: str | None = None,
    missing: str = "drop",
    weights: str | None = None,
    eval_env: Any = 0,
) -> TurnbullResults:
    """Estimate survival with no model, from exact, censored and interval-censored times.

    With only exact and right-censored times this is the Kaplan-Meier estimate.

    Parameters
    ----------
    formula : str
        An outcome as in `IntervalRegression`, which may have delayed entry. Each combination of the values on the
        right of ``~`` has its own curve; ``~ 1`` gives one curve.
    data : DataFrame
    groups, missing, weights, eval_env
        As in `IntervalRegression.from_formula`.

    Returns
    -------
    TurnbullResults

    Warns
    -----
    EstimationWarning
        If a curve falls to 0 before some of its subjects have entered.
    """
    check_choice("missing", missing, ("drop", "raise"))
    options = {
        "formula": formula,
        "groups": groups,
        "missing": missing,
        "weights": weights,
        "offset": None,
        "strata": None,
    }
    scope, frames = Scope.capture([formula], {"data": as_frame(data)}, caller_namespace(eval_env))
    rows = sample.select(options, scope, sample.read(options, scope, frames["data"]))
    codes, labels = _groups(formula, scope, rows.table)
    curves, nobs = [], []
    for members in np.split(np.argsort(codes, kind="stable"), np.cumsum(np.bincount(codes))[:-1]):
        events, counts = rows.events.take(members), rows.weights[members]
        curves.append(npmle.estimate(events.entry, events.left, events.right, counts))
        nobs.append(int(counts[np.unique(rows.subject[members], return_index=True)[1]].sum()))
    results = TurnbullResults(curves, labels, np.array(nobs), rows.table.dropped)
    if not results.converged:
        warnings.warn("Turnbull's estimate did not reach the maximum: do not use it.", ConvergenceWarning, stacklevel=2)
    if emptied := [name for name, curve in zip(labels, curves) if np.isinf(curve.rise[:-1]).any()]:
        message = (
            f"The curve of {few(emptied)} falls to 0 before all its subjects have entered, as the few at risk then "
            "all had the event. Read it from a later time, with landmark=."
        )
        warnings.warn(message, EstimationWarning, stacklevel=2)
    return results


def _groups(formula: str, scope: Scope, table: Table) -> tuple[Ints, pd.Index]:
    """Number the combinations of the values on the right of the formula."""
    codes, levels = np.zeros(len(table), int), {}
    for code in factor_codes(formula):
        value = scope.evaluate(code, table)
        value = value.values if isinstance(value, Factor) else value
        if np.shape(value) != (len(table),):
            raise DataError(f"{code!r} does not give one value for each row, so it cannot define groups.")
        own, labels = factorize(clean(pd.Series(value), code, labels=True))
        labels = labels.map(label)
        table.refuse(own < 0, f"{code!r} is undefined", "Give every row a group.")
        levels[code], codes = (own, labels), factorize(codes * len(labels) + own)[0]
        if codes.max() >= MAX_GROUPS:
            raise DataError(f"{code!r} makes more than {MAX_GROUPS} curves, which is the limit. Cut it into groups.")
    first = np.unique(codes, return_index=True)[1]
    arrays = [labels[own[first]].rename(code) for code, (own, labels) in levels.items()] or [pd.Index(["all"])]
    return codes, arrays[0] if len(arrays) == 1 else pd.MultiIndex.from_arrays(arrays)
