"""Turnbull's estimate of survival, by group. It has no parameters, and so no model apart from its results."""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from patsy import EvalEnvironment
from statsmodels.tools.sm_exceptions import ConvergenceWarning

from ..base.covariance import NONROBUST, Covariance
from ..base.estimates import Prediction
from ..base.exceptions import EstimationWarning, NotAvailableError
from ..base.report import Report
from ..base.subjects import PerSubject, Subjects
from ..intake.errors import counted, few
from ..intake.expressions import Scope, caller_namespace
from ..intake.table import FrameLike, as_frame
from ..numerics.step_fit import StepCovariates, StepFit
from ..numerics.step_model import StepBaseline
from ..numerics.uncertainty import Uncertainty
from .data.curve_groups import CurveRows, curve_groups, within_strata
from .data.sample import read_table, select_sample
from .diagnostics import plots
from .diagnostics.log_rank import log_rank
from .diagnostics.tables import steps_table
from .options import EventRowOptions
from .prediction.quantities import CurveRequest, read_landmark
from .prediction.step_predictions import StepPredictions
from .prediction.step_sources import RowCurves
from .prediction.step_uncertainty import StepUncertainty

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

    # A pickle of release 0.1.0 has no rows, and none has the caller's frame.
    _rows: CurveRows | None = None
    _source: tuple[Subjects, pd.DataFrame] | None = None

    def __init__(self, rows: CurveRows, fit: StepFit, labels: pd.Index, source: tuple[Subjects, pd.DataFrame]) -> None:
        llf = np.bincount(rows.group, rows.weights * fit.row_values())
        self._rows, self._labels, self._source = rows, labels, source
        self._curves = [fit.baseline.steps(number, value, fit.converged) for number, value in enumerate(llf.tolist())]
        self.dropped = source[0].table.dropped
        self.nobs = pd.Series(rows.counts(rows.group), labels)
        self.llf = pd.Series(llf, labels)
        self.converged = fit.converged
        self.intervals = steps_table(fit.baseline, "ph", labels)

    def predict(
        self,
        times: ArrayLike | None = None,
        *,
        which: str = "survival",
        landmark: float | None = None,
        quantiles: ArrayLike | None = None,
        discount: float = 0.0,
    ) -> pd.DataFrame:
        """Return the estimate of survival, or of what follows from it.

        Parameters
        ----------
        times : array_like, optional
        which : str
            At `times`: ``survival``, ``cumulative_incidence``, ``cumulative_hazard`` or ``restricted_mean``.
            Otherwise ``quantile`` or ``mean``. The last three spread each interval's probability evenly over it.
        landmark : float, optional
            Everything is given survival to this time, by default 0.
        quantiles, discount
            As in `IntervalResults.predict`.

        Returns
        -------
        DataFrame
            A row for each group and a column for each time or quantile. Survival is NaN inside an interval, and
            everything is NaN beyond the follow-up.

        Examples
        --------
        >>> curves.predict([12, 24, 39]).round(3)
        time    12.0   24.0   39.0
        chemo
        0      0.761  0.761    NaN
        1      0.848  0.460  0.108
        """
        request = CurveRequest.read(which, times, landmark, quantiles, discount)
        values = self._predictions(request).estimates()
        return pd.DataFrame(values.reshape(len(self._labels), -1), self._labels, request.columns)

    def get_prediction(
        self,
        times: ArrayLike | None = None,
        *,
        which: str = "survival",
        landmark: float | None = None,
        quantiles: ArrayLike | None = None,
        discount: float = 0.0,
    ) -> Prediction:
        """Return the same with standard errors and pointwise confidence intervals.

        Parameters
        ----------
        times, which, landmark, quantiles, discount
            As in `predict`.

        Returns
        -------
        Prediction
            Its ``contrast()`` gives the differences between groups. The interval of survival or of a quantile covers
            every place at which a step can be, and is given also where the estimate is NaN.

        References
        ----------
        Woodruff, R. S. (1952). Confidence intervals for medians and other position measures. *Journal of the American
        Statistical Association* 47(260), 635-646.

        Examples
        --------
        >>> curves.get_prediction([36], which="restricted_mean").contrast(0).summary_frame().round(1)
                    estimate   se  ci_lower  ci_upper
        chemo time
        1     36.0      -5.0  2.3      -9.5      -0.4
        """
        request = CurveRequest.read(which, times, landmark, quantiles, discount)
        at_risk = self._require_rows().at_risk
        return self._predictions(request).prediction(self._uncertainty, request.long_index(self._labels), at_risk)

    def bounds(
        self,
        times: ArrayLike | None = None,
        *,
        which: str = "survival",
        landmark: float | None = None,
        quantiles: ArrayLike | None = None,
        discount: float = 0.0,
    ) -> pd.DataFrame:
        """Return the least and the most that the estimate can be, wherever in its interval each step lies.

        Parameters
        ----------
        times, which, landmark, quantiles, discount
            As in `predict`.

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
        request = CurveRequest.read(which, times, landmark, quantiles, discount)
        return pd.DataFrame(self._predictions(request).bounds().T, request.long_index(self._labels), ["lower", "upper"])

    def test(self, strata: PerSubject | None = None, *, variance: str | None = None) -> Report:
        """Test whether the groups have the same curve, by the generalised log-rank test with Finkelstein's scores.

        Parameters
        ----------
        strata : str or array_like, optional
            A column, or its values by row or by id, within which the groups are compared. If it is also on the
            right of the formula, the groups are those that the other factors make.
        variance : {"permutation", "sandwich"}, optional
            The first needs groups that were followed alike, and is the default unless there are sampling weights
            or delayed entry. The second needs some tens of events in each group.

        Returns
        -------
        Report
            The chi-square test, and each group's observed and expected events, with their difference as a ``z``.

        References
        ----------
        Finkelstein, D. M. (1986). A proportional hazards model for interval-censored failure time data. *Biometrics*
        42(4), 845-854.

        Examples
        --------
        >>> curves.test().tests.round(3)
                  statistic  df  pvalue
        log-rank      8.665   1   0.003
        """
        rows = self._require_rows()
        group, labels, stratum = rows.group, self._labels, np.zeros(len(rows.group), int)
        if strata is not None:
            if self._source is None:
                raise NotAvailableError("A pickled estimate has no columns to take strata from. Call turnbull() again.")
            subjects, frame = self._source
            stratum = subjects.code(strata, [frame], "strata").codes[rows.subject]
            group, labels = within_strata(group, labels, stratum)
        return log_rank(rows, group, labels, stratum, variance)

    def plot_survival(self, *, landmark: float | None = None, ax: Axes | None = None) -> Figure:
        """Draw the curves, with a box wherever one is undefined.

        Parameters
        ----------
        landmark : float, optional
            As in `predict`.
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

    def _require_rows(self) -> CurveRows:
        if self._rows is None:
            raise NotAvailableError(
                "This estimate was pickled by release 0.1.0, without its rows. Call turnbull() again."
            )
        return self._rows

    @cached_property
    def _baseline(self) -> StepBaseline:
        stratum = np.repeat(np.arange(len(self._curves)), [len(curve.rise) for curve in self._curves])
        left, right, rise = np.hstack([[curve.left, curve.right, curve.rise] for curve in self._curves])
        return StepBaseline(stratum, left, right, rise)

    @cached_property
    def _uncertainty(self) -> StepUncertainty:
        rows, none = self._require_rows(), np.empty((0, 0))
        model = rows.model(rows.group)
        return StepUncertainty(
            fit=StepFit(model, None, model.rises(self._baseline)),
            covariates=StepCovariates(np.empty((0, len(rows.group)))),
            coefficients=Uncertainty(none, none, none),
            covariance=Covariance("HC0", sampled=True) if rows.is_sampled else NONROBUST,
            model_root=None,
            subject=rows.subject,
            weights=rows.subject_weights,
        )

    def _predictions(self, request: CurveRequest) -> StepPredictions:
        count = len(self._curves)
        curves = RowCurves(self._baseline, "ph", np.arange(count), np.zeros(count), np.empty((0, count)))
        return StepPredictions(curves, request)

    def __getstate__(self) -> dict[str, object]:
        return {
            name: value for name, value in vars(self).items() if name not in ("_source", "_baseline", "_uncertainty")
        }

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
    scope, frames = Scope.capture(
        options.formulas, {"data": as_frame(data).copy(deep=False)}, caller_namespace(eval_env)
    )
    sample = select_sample(options, scope, read_table(options, scope, frames["data"]))
    group, labels = curve_groups(formula, scope, sample.table)
    events = sample.events
    rows = CurveRows(events.entry, events.left, events.right, sample.weights, sample.subject, group, options.is_sampled)
    subjects = Subjects(sample.ids, sample.subject_weights, sample.table)
    fit = StepFit.of(rows.model(group))
    results = TurnbullResults(rows, fit, labels, (subjects, frames["data"]))
    if not results.converged:
        warnings.warn("Turnbull's estimate did not reach the maximum: do not use it.", ConvergenceWarning, stacklevel=2)
    if emptied := list(labels[fit.baseline.emptied_strata()]):
        message = (
            f"The curve of {few(emptied)} falls to 0 before all its subjects have entered, as the few at risk then "
            "all had the event. Read it from a later time, with landmark=."
        )
        warnings.warn(message, EstimationWarning, stacklevel=2)
    return results
