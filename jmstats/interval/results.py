"""A fitted model of an event time: its summary, predictions, residuals and checks."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from ..base.estimates import Bounds, Prediction
from ..base.report import Report, group_labels
from ..base.resampling import Seed
from ..base.results import FollowUpResults
from ..base.standardize import Setting, Standardized, standardized
from ..intake.errors import check_choice
from ..numerics.arrays import Floats, Ints
from ..numerics.uncertainty import Uncertainty
from . import checks, plots, predict, residuals, shortcuts
from .hazard import EFFECTS
from .predict import Request
from .sample import covariates as covariates_of

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


class IntervalResults(FollowUpResults):
    """The fit of an `IntervalExponential` or an `IntervalRegression`."""

    _title = "Interval-censored regression"

    def predict(
        self,
        new: Any = None,
        which: str = "survival",
        *,
        times: ArrayLike | None = None,
        quantiles: ArrayLike | None = None,
        landmark: float = 0.0,
    ) -> pd.DataFrame:
        """Predict the distribution of the event time.

        Parameters
        ----------
        new : DataFrame, optional
            Covariates, with the offset and strata if the model has them. By default, the subjects of the fit who are
            at risk at the landmark; one with start-stop rows keeps the covariates that it had then. New rows that
            hold their outcome are likewise cut to those at risk at a landmark after 0.
        which : str
            At `times`: ``survival``, ``cumulative_incidence``, ``hazard``, ``cumulative_hazard``, or
            ``restricted_mean``, the mean of the lesser of the event time and that time. Otherwise: ``quantile``,
            ``mean``, or ``event_time``, the mean given each fitted subject's own interval.
        times : array_like, optional
        quantiles : array_like, optional
            For ``quantile``: the probabilities of an event by the times sought. By default 0.5.
        landmark : float
            Everything is given survival to this time. Times still count from 0.

        Returns
        -------
        DataFrame
            A row for each subject, and a column for each time or quantile. A quantile or mean that does not exist
            is infinite.
        """
        request = Request.of(which, times, quantiles, landmark)
        values, se, labels, _ = self._predict(new, request, self._theta_spread if self._has_flat else None)
        return pd.DataFrame(self._shown(values, se), labels, request.columns)

    def get_prediction(
        self,
        new: Any = None,
        which: str = "survival",
        *,
        times: ArrayLike | None = None,
        quantiles: ArrayLike | None = None,
        landmark: float = 0.0,
    ) -> Prediction:
        """Predict with standard errors and intervals. The arguments are those of `predict`.

        Returns
        -------
        Prediction
            Its ``summary_frame()`` has a row for each subject and time.
        """
        request = Request.of(which, times, quantiles, landmark)
        values, se, labels, bounds = self._predict(new, request, self._theta_spread)
        return self._prediction(values, se, request.crossed(labels), request.link, bounds)

    def standardize(
        self,
        column: str | None = None,
        values: Sequence[Any] | None = None,
        *,
        which: str = "survival",
        times: ArrayLike | None = None,
        landmark: float = 0.0,
        reference: Any = None,
        covariates: Any = None,
    ) -> Prediction:
        """Average a prediction over the sample, with everyone given each value of a column in turn.

        Parameters
        ----------
        column : str, optional
            The covariate or the strata to set. By default everyone is left as observed.
        values : list, optional
            What to set it to. By default, each value that it takes, if there are at most 20.
        which : {"survival", "cumulative_incidence", "restricted_mean", "mean"}
        times : array_like, optional
        landmark : float
            Average over those who would survive to this time.
        reference : optional
            A value of the column. If given, the result is each other value's difference from it.
        covariates : dict, optional
            Other columns to set for everybody. A covariate that changes over time must be given a value.

        Returns
        -------
        Prediction
            A row for each value and time. Standard errors take the sample's other covariates as fixed.
        """
        check_choice("which", which, predict.AVERAGED)
        request, structure, sample = Request.of(which, times, None, landmark), self.model._structure, self.model._sample
        names = covariates_of(structure.options, structure.design.scope)
        table = sample.table.take(predict.rows_in_force(sample, landmark), names)

        setting = Setting(column, values, reference, covariates)
        changing = sample.table.changing(names) if sample.has_spells else []

        def at(params: Floats) -> Standardized:
            def average(columns: Mapping[str, Any]) -> tuple[Floats, Floats]:
                rows, theta = structure.rows(table.assign(columns)), structure.scaling.to_internal(params)
                return predict.average(request, structure.form, theta, rows, sample.weights[sample.last])

            return standardized(average, table, changing, setting, request.columns, request.link, request.bounds)

        found = at(self._fit.params)
        se = self._upheld(self._theta_spread.along(found.gradients).se, found.means, lambda params: at(params).means)
        return self._prediction(found.means, se, found.index, found.link, found.bounds)

    def residuals(self, kind: str = "martingale") -> pd.Series:
        """Return a residual for each subject, which allows for what is not known of its event time.

        Parameters
        ----------
        kind : {"martingale", "cox_snell", "deviance", "normal"}
            ``cox_snell`` is the mean, given the interval, of the cumulative hazard from entry to the event; it
            averages 1. ``martingale`` is 1 less that, and is positive for an early event. ``deviance`` is the signed
            root of twice the gain in log-likelihood from a hazard ratio of the subject's own. ``normal`` is the
            mean, given the interval, of the event time's normal score, and is positive for a late event.

        Returns
        -------
        Series
            By id if there are `groups`. Otherwise it has the data's index, with NaN for rows that were left out.
        """
        check_choice("kind", kind, residuals.KINDS)
        model = self.model
        with np.errstate(all="ignore"):
            values = residuals.residuals(
                kind, *residuals.hazard_intervals(model._structure, model._sample, self._theta)
            )
        if model._options["groups"] is None:
            return model._sample.table.in_callers_order(values, kind)  # type: ignore[no-any-return]
        return pd.Series(values, model.ids, name=kind)

    def gof(self, by: str | None = None) -> Report:
        """Compare the fit with the data, by time and by group.

        Parameters
        ----------
        by : str, optional
            A column that groups the subjects. By default they are grouped by stratum, or else by linear predictor.

        Returns
        -------
        Report
            Score tests of the baseline's shape, of each term's effect being the same at all times and, given `by`,
            of differences between its groups. Tables set Turnbull's estimate and the events against the fit.
        """
        with np.errstate(all="ignore"):
            return checks.goodness_of_fit(self, by)

    def simulate(self, *, rng: Seed = None, visits: ArrayLike | None = None) -> pd.DataFrame:
        """Draw a new data set from the fit. See the model's ``simulate``."""
        return self.model.simulate(self.params, rng=rng, visits=visits)  # type: ignore[no-any-return]

    def plot_survival(self, by: str | None = None, *, ax: "Axes | None" = None) -> "Figure":
        """Draw each group's fitted survival over Turnbull's estimate, which is boxed where it is undefined.

        Parameters
        ----------
        by : str, optional
            As in `gof`.
        ax : Axes, optional

        Returns
        -------
        Figure
        """
        with np.errstate(all="ignore"):
            return plots.survival(self, by, ax)

    def plot_residuals(self, against: str | None = None, *, ax: "Axes | None" = None) -> "Figure":
        """Draw the cumulative hazard of the Cox-Snell intervals, which should follow the diagonal.

        Parameters
        ----------
        against : str, optional
            A numeric column. Draw the martingale residuals against it instead, with their local means.
        ax : Axes, optional

        Returns
        -------
        Figure
        """
        with np.errstate(all="ignore"):
            return plots.cox_snell(self, ax) if against is None else plots.martingale(self, against, ax)

    @property
    def _theta(self) -> Floats:
        """The estimates in the unit of time that the curves use."""
        return self.model._structure.scaling.to_internal(self._fit.params)  # type: ignore[no-any-return]

    @property
    def _theta_spread(self) -> Uncertainty:
        return self._spread.along(np.linalg.inv(self.model._structure.scaling.jacobian(self._theta)))

    def _predict(
        self, new: Any, request: Request, spread: Uncertainty | None
    ) -> tuple[Floats, Floats, pd.Index, Bounds]:
        """Return the values, their standard errors if `spread` is given, the subjects, and the values' range."""
        model, structure = self.model, self.model._structure
        if request.which == "event_time":
            if new is not None:
                raise ValueError("which='event_time' is for the subjects of the fit. For new ones use 'mean'.")
            rows, outcomes = model._rows().take(model._sample.last), model._sample.outcomes
            found = predict.event_times(structure.form, self._theta, rows, outcomes, spread)
            return *found, model.ids, (outcomes.left[:, None], outcomes.right[:, None])
        if new is None:
            at_risk = predict.at_risk(model._sample, request.landmark)
            rows = model._rows().take(predict.rows_in_force(model._sample, request.landmark)[at_risk])
            labels = model.ids[at_risk]
        else:
            rows, labels = predict.new_rows(structure, new, request.landmark)

        def at(params: Floats, spread: Uncertainty | None = None) -> tuple[Floats, Floats]:
            form, theta, width = structure.form, structure.scaling.to_internal(params), len(request.points)
            return predict.estimates(lambda curves, _: request.evaluate(curves), form, theta, rows, width, spread)

        values, se = at(self._fit.params, spread)
        return values, self._upheld(se, values, lambda params: at(params)[0]), labels, request.bounds

    def _parts(self, alpha: float) -> dict[str, pd.DataFrame]:
        structure, names = self.model._structure, self._names
        effects, ratio = structure.effects, EFFECTS[structure.form.effect]
        rest = np.delete(np.arange(len(names)), effects)
        return {
            f"Covariates (log {ratio}s)": self._coefficients(effects, names[effects], alpha, f"{ratio[0].upper()}R"),
            "Baseline": self._coefficients(rest, names[rest], alpha),
            "Baseline, natural scale, with covariates at 0": self._natural(alpha),
        }

    def _natural(self, alpha: float) -> pd.DataFrame:
        """Tabulate the rates, scales and shapes whose logarithms are sums of parameters."""
        structure, sums = self.model._structure, {}
        form, kind, count = structure.form, structure.baseline.kind, len(structure.form.family.names)
        for label, own in zip(structure.strata, form.strata):
            suffix = "" if label is None else f" [{label}]"
            for column in structure.constant:
                level, named = np.union1d(own[count:], column), suffix
                if len(structure.constant) > 1:
                    named += f", {self._names[column]}"
                if kind == "piecewise":
                    for j, piece in enumerate(group_labels(np.array(structure.baseline.knots))):
                        sums[f"rate, {piece}{named}"] = np.r_[level, own[j - 1 : j]] if j else level
                elif form.anchor == "aft":
                    sums[f"time scale{named}"] = level
                elif not form.family.power:
                    sums[f"rate{'' if kind == 'exponential' else ' at the start'}{named}"] = level
            for name, position in zip(form.family.names, own):
                if name.startswith("log_"):
                    sums[name.removeprefix("log_") + suffix] = np.array([position])
        matrix = np.array([np.bincount(at, minlength=len(self._names)) for at in sums.values()], float)
        return self._exponentials(matrix, list(sums), alpha)

    def _ratios(self) -> tuple[str, Ints]:
        return EFFECTS[self.model._structure.form.effect].capitalize(), self.model._structure.effects

    def _shortcut_fits(self) -> dict[str, pd.DataFrame]:
        return shortcuts.imputed_fits(self)
