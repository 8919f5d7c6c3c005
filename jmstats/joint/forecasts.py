"""The methods of a fitted joint model that predict, and that validate predictions."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from ..base.estimates import Band, Prediction, crossed
from ..base.exceptions import EstimationWarning
from ..base.resampling import Seed
from ..base.results import FollowUpResults
from ..base.standardize import Setting, Standardized, standardized
from ..intake.errors import DataError, check_choice, few, read_times
from ..intake.profiles import is_profile, refuse_unknown_names
from ..intake.table import as_frame
from ..numerics.arrays import Floats
from . import ends, plots, predict, validation
from .cohort import Cohort
from .posterior import Fitted, Predictor
from .subjects import build_cohort
from .validation import Validation

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


@dataclass(frozen=True)
class _Found:
    """Predicted `values` by subject and time, with what their intervals need."""

    ids: pd.Index
    values: Floats
    se: Any
    link: str
    band: Band | None = None


class Forecasts(FollowUpResults):
    """Dynamic prediction and its validation."""

    @property
    def _fitted(self) -> Fitted:
        details = self._fit.details
        return Fitted(self.model._structure, self._fit.params, details.get("levels", details["level"]))

    def _new_cohort(self, data: Any, event_data: Any, history: bool) -> Cohort:
        reader, structure = replace(self.model._reader, history=history), self.model._structure
        frames = {name: as_frame(f) for name, f in (("data", data), ("event_data", event_data)) if f is not None}
        tables = reader.read(frames, structure.label_columns, structure.cause_labels)
        return build_cohort(reader, tables, structure.cause_labels)[0]

    def _history(self, new: Any, event_data: Any, landmark: float | None) -> tuple[Cohort, Floats]:
        """Return the subjects who are at risk at their landmarks, as known then."""
        if new is None and event_data is not None:
            raise ValueError("event_data goes with new data.")
        structure, remedy = self.model._structure, "Give new data to predict beyond it."
        if new is None:
            cohort = self.model._cohort
            start = predict.landmarks(cohort, landmark, structure.origin)
            at_risk = np.ones(len(cohort), bool) if landmark is None else cohort.events.at_risk(landmark)
        else:
            cohort = self._new_cohort(new, event_data, history=True)
            reader, people = self.model._reader, as_frame(new if event_data is None else event_data)
            if is_profile(new):
                own = [reader.options["groups"], structure.time, *reader.response_columns, *reader.covariates]
                refuse_unknown_names(new.keys(), own, reader.outcome.columns)
            events = ends.stated_outcomes(reader, people, structure, cohort.ids)
            cohort = cohort.keep_visits(ends.precede_events(cohort.time, events.take(cohort.subject), reader.options))
            start = predict.landmarks(cohort, landmark, structure.origin)
            if landmark is None and structure.origin:
                predict.refuse_early_histories(cohort, structure.origin)
            at_risk = np.ones(len(cohort), bool) if landmark is None else ends.at_risk(events, landmark)
            remedy = "To predict as if the subjects had reached it, leave the outcome's columns out of the new data."
        if not at_risk.any():
            raise DataError(f"Nobody is at risk at the landmark {landmark:g}. {remedy}")
        return cohort.keep_subjects(at_risk).history(start[at_risk]), start[at_risk]

    def _predict(self, new: Any, which: str, times: Floats, intervals: bool, **options: Any) -> "_Found":
        """Predict, with standard errors if there are to be `intervals`, or if they tell what is undetermined."""
        fitted, structure, spread = self._fitted, self.model._structure, self._spread
        with_se = intervals or self._has_flat
        check_choice("which", which, (*predict.EVENT_LINKS, "marker", "measurement", "population"))
        applies = {"cause": which in ("cumulative_incidence", "hazard"), "marker": which not in predict.EVENT_LINKS}
        applies |= dict.fromkeys(("landmark", "event_data"), which != "population")
        if unused := [name for name, value in options.items() if value is not None and not applies[name]]:
            raise ValueError(f"{few(unused)} does not apply to which={which!r}.")
        if which == "population":
            marker = structure.markers[structure.marker_number(options["marker"])]
            ids, predictor = self._population(new, marker, times)
            mean = partial(predictor.population, structure)
            return _Found(
                ids,
                mean(fitted.params),
                spread.through(mean, fitted.params).se if with_se else None,
                marker.family.link,
            )
        history, landmark = self._history(new, options["event_data"], options["landmark"])
        if which in predict.EVENT_LINKS:
            cause, times = options["cause"], predict.from_origin(times, structure.origin)
            cause = None if cause is None and which != "cumulative_incidence" else structure.cause_number(cause)
            values, gradient = predict.event(fitted, history, landmark, times, which, cause, int(with_se))
            if not with_se:
                return _Found(history.ids, values, None, predict.EVENT_LINKS[which])
            se = self._upheld(
                spread.along(gradient.reshape(values.size, -1)).se,
                values,
                lambda params: predict.event(replace(fitted, params=params), history, landmark, times, which, cause)[0],
            )
            return _Found(history.ids, values, se, predict.EVENT_LINKS[which])
        marker = structure.markers[structure.marker_number(options["marker"])]
        if which == "measurement" and not marker.family.has_sd:
            raise ValueError("which='measurement' adds a Gaussian error. For this family use which='marker'.")
        predictor = predict.on_grid(marker, history, times)
        values = predict.trajectory(fitted, history, landmark, predictor)
        if not with_se:
            return _Found(history.ids, values, None, marker.family.link)
        se, band = predict.trajectory_spread(fitted, history, landmark, predictor, spread, which == "measurement")
        return _Found(history.ids, values, se, marker.family.link, band)

    def _population(self, new: Any, marker: Any, times: Floats) -> tuple[pd.Index, Predictor]:
        if new is None:
            return self.model.ids, predict.on_grid(marker, self.model._cohort, times)
        structure, reader, frame = self.model._structure, self.model._reader, as_frame(new)
        groups, columns = reader.options["groups"], [name for name in marker.columns if name != structure.time]
        if is_profile(new):
            refuse_unknown_names(frame.columns, reader.covariates, [groups, *reader.response_columns])
        table, ids = predict.profiles(frame, columns, structure.label_columns, groups, reader.scope)
        subject = np.repeat(np.arange(len(ids)), len(times))
        return ids, Predictor.on(
            marker, subject, table.take(subject).assign({structure.time: np.tile(times, len(ids))})
        )

    def predict(
        self,
        new: Any = None,
        which: str = "survival",
        *,
        times: ArrayLike,
        landmark: float | None = None,
        cause: Any = None,
        marker: str | None = None,
        event_data: Any = None,
    ) -> pd.DataFrame:
        """Predict each subject's future from its history, integrating over its random effects.

        Parameters
        ----------
        new : DataFrame, optional
            Visits, with ids, markers and covariates; no outcome is needed. Rows after the landmark are ignored,
            and covariates keep their last values. If the outcome is there, subjects whose event or censoring comes
            before the landmark are left out. By default, the fitted subjects at risk at the landmark.
        which : str
            Given the history and survival to the landmark: ``"survival"``, ``"cumulative_hazard"``, ``"hazard"``,
            ``"cumulative_incidence"``, ``"marker"`` (its true mean), or ``"measurement"`` (the same, but its
            interval also covers measurement error). Or ``"population"``, the mean marker of people with these
            covariates, for which `new` needs only those.
        times : list of float
            On the clock of the fit, not counted from the landmark.
        landmark : float, optional
            A measurement at the landmark counts. By default it is each subject's last measurement.
        cause : label, optional
            Needed for the cumulative incidence under competing causes. A hazard is by default of any cause.
        marker : str, optional
            Needed for a trajectory when there are several markers.
        event_data : DataFrame, optional
            Covariates of the new subjects that are not in `new`.

        Returns
        -------
        DataFrame
            A row for each subject, in order of id, and a column for each time.
        """
        at, options = read_times(times), {"landmark": landmark, "cause": cause, "marker": marker}
        with np.errstate(all="ignore"):
            found = self._predict(new, which, at, False, event_data=event_data, **options)
        return pd.DataFrame(
            self._shown(found.values, found.se).reshape(len(found.ids), -1), found.ids, pd.Index(at, name="time")
        )

    def get_prediction(
        self,
        new: Any = None,
        which: str = "survival",
        *,
        times: ArrayLike,
        landmark: float | None = None,
        cause: Any = None,
        marker: str | None = None,
        event_data: Any = None,
    ) -> Prediction:
        """Predict as `predict` does, with intervals that include the uncertainty of the parameters.

        A subject's marker also carries the uncertainty of its random effects: its interval holds quantiles of their
        posterior.

        Returns
        -------
        Prediction
            Its ``summary_frame()`` has a row for each subject and time.
        """
        at, options = read_times(times), {"landmark": landmark, "cause": cause, "marker": marker}
        with np.errstate(all="ignore"):
            found = self._predict(new, which, at, True, event_data=event_data, **options)
        index = crossed(found.ids, pd.Index(at, name="time"))
        return self._prediction(found.values, found.se, index, found.link, band=found.band)

    def standardize(
        self,
        column: str | None = None,
        values: Sequence[Any] | None = None,
        *,
        which: str = "survival",
        times: ArrayLike,
        landmark: float | None = None,
        reference: Any = None,
        cause: Any = None,
        covariates: Any = None,
    ) -> Prediction:
        """Average survival over the sample and over all marker trajectories, with a column set to each value in turn.

        A hazard ratio compares subjects whose markers are equal. This gives the overall effect, which includes
        the part that goes through the markers.

        Parameters
        ----------
        column : str, optional
            The covariate or the strata to set. By default everyone is left as observed.
        values : list, optional
            What to set it to. By default, each value that it takes, if there are at most 20.
        which : {"survival", "cumulative_incidence"}
        times : list of float
        landmark : float, optional
            Average over those who would survive to this time. By default the origin.
        reference : optional
            A value of the column. If given, the result is each other value's difference from it.
        cause : label, optional
            Needed for the cumulative incidence under competing causes.
        covariates : dict, optional
            Other columns to set for everybody. A covariate that changes over time must be given a value.

        Returns
        -------
        Prediction
            A row for each value and time. Standard errors take the sample's other covariates as fixed.
        """
        check_choice("which", which, ("survival", "cumulative_incidence")[cause is not None :])
        cohort, structure, names = self.model._cohort, self.model._structure, self.model._reader.covariates
        at = predict.from_origin(times, structure.origin)
        start = predict.from_origin(structure.origin if landmark is None else landmark, structure.origin, "landmark")[0]
        number = None if which == "survival" else structure.cause_number(cause)
        table = cohort.at(np.arange(len(cohort)), np.zeros(len(cohort)), names, inclusive=True).take(slice(None), names)

        def average(params: Floats, columns: Mapping[str, Any]) -> tuple[Floats, Floats]:
            held = replace(cohort, subjects=table.assign(columns), paths={})
            risk, gradient = predict.population_event(replace(self._fitted, params=params), held, start, at, number)
            return (1 - risk, -gradient) if which == "survival" else (risk, gradient)

        changing = [name for name in names if len(cohort.changes([name])[0])]
        setting, points = Setting(column, values, reference, covariates), pd.Index(at, name="time")

        def means(params: Floats) -> Standardized:
            link = predict.EVENT_LINKS[which]
            return standardized(partial(average, params), table, changing, setting, points, link, (0.0, 1.0))

        found = means(self._fit.params)
        se = self._upheld(self._spread.along(found.gradients).se, found.means, lambda params: means(params).means)
        return self._prediction(found.means, se, found.index, found.link, found.bounds)

    def baseline_hazard(
        self, times: ArrayLike, *, cause: Any = None, cumulative: bool = False, alpha: float = 0.05
    ) -> pd.DataFrame:
        """Return the hazard of a subject whose covariates and markers are all zero.

        Parameters
        ----------
        times : list of float
        cause : label, optional
            Needed under competing causes.
        cumulative : bool
            Integrate it from the origin.
        alpha : float
            Intervals have level ``1 - alpha``.

        Returns
        -------
        DataFrame
            Estimates with intervals, by time, and first by stratum if there are strata.
        """
        structure = self.model._structure
        at = predict.from_origin(times, structure.origin)
        hazards, index = predict.baseline(self._fitted, structure.cause_number(cause), at, cumulative)
        return self._derive(hazards, index, "log").summary_frame(alpha)

    def validate(
        self,
        landmark: ArrayLike,
        horizon: ArrayLike,
        *,
        data: Any = None,
        event_data: Any = None,
        cause: Any = None,
        folds: int | None = None,
        bins: int = 5,
        alpha: float = 0.05,
        rng: Seed = None,
        n_jobs: int | None = None,
    ) -> Validation:
        """Measure how well the risks predicted at a landmark match what followed.

        Parameters
        ----------
        landmark : float or list of float
            Subjects followed beyond it are predicted for, from their measurements up to and at it.
        horizon : float or list of float
            How far ahead of each landmark. An event at the horizon is within it.
        data, event_data : DataFrame, optional
            An external cohort, with its outcomes. By default the fitted one, whose accuracy is optimistic.
        cause : label, optional
            Needed under competing causes. Subjects with another cause are controls.
        folds : int, optional
            Cross-validate by subject, refitting without each of this many folds.
        bins : int
            The number of risk groups in the calibration table.
        alpha : float
            Intervals have level ``1 - alpha``.
        rng : int or Generator, optional
            Draws the folds.
        n_jobs : int, optional
            Workers for the folds, as in joblib.

        Returns
        -------
        Validation
        """
        if (event_data if data is None else folds) is not None:
            raise ValueError(
                "Give an external cohort as data (and event_data), or folds to cross-validate the fitted one."
            )
        starts, windows = (
            np.unique(predict.from_origin(landmark, self.model._structure.origin, "landmark")),
            np.unique(read_times(horizon, "horizon")),
        )
        if windows[0] == 0 or bins < 1:
            raise ValueError("horizon, the time ahead of the landmark, and bins must be positive.")
        grid = starts, windows, self.model._structure.cause_number(cause)
        cohort = self.model._cohort if data is None else self._new_cohort(data, event_data, history=False)
        cohort = validation.as_recorded(cohort, bool(self.model._reader.outcome.resolution))
        if data is not None and cohort.subjects.dropped:
            reasons = ", ".join(f"{count} {reason}" for reason, count in cohort.subjects.dropped.items())
            warnings.warn(f"Subjects left out of the validation: {reasons}.", EstimationWarning, stacklevel=2)
        if folds is None:
            risks = validation.risks(self._fitted, cohort, *grid)
        else:
            risks = validation.cross_validated(self, folds, rng, n_jobs, grid)
        return validation.assess(cohort, risks, grid, bins, alpha)

    def plot_prediction(
        self,
        new: Any,
        *,
        until: float,
        landmark: float | None = None,
        cause: Any = None,
        marker: str | None = None,
        event_data: Any = None,
        alpha: float = 0.05,
        ax: "Axes | None" = None,
    ) -> "Figure":
        """Draw one subject's marker up to the landmark, and after it the predicted survival, or risk of a cause.

        Parameters
        ----------
        new : DataFrame
            The subject's visits.
        until : float
            The last time to predict for.
        landmark, cause, marker, event_data
            As in `predict`.
        alpha : float
            Bands have level ``1 - alpha``.
        ax : Axes, optional

        Returns
        -------
        Figure
        """
        (history, start), m = self._history(new, event_data, landmark), self.model._structure.marker_number(marker)
        if len(history) != 1 or until <= start[0]:
            raise ValueError(f"Give one subject, not {len(history)}, and a time `until` after its landmark.")
        given, which = (
            {"landmark": start[0], "event_data": event_data},
            "survival" if cause is None else "cumulative_incidence",
        )
        first = max(history.time.min(initial=start[0]), 0) if self.model._structure.origin else 0
        past = self.get_prediction(new, "marker", times=np.linspace(first, start[0], 40), marker=marker, **given)
        future = self.get_prediction(new, which, times=np.linspace(start[0], until, 50), cause=cause, **given)
        frames, label = (
            (past.summary_frame(alpha), future.summary_frame(alpha)),
            "Survival" if cause is None else f"Risk: {cause}",
        )
        return plots.prediction(history, self.model._structure.markers[m], m, start[0], *frames, label, ax)
