"""The methods of a fitted interval model that predict, and that validate predictions."""

from __future__ import annotations

from collections.abc import Sequence

import pandas as pd
from numpy.typing import ArrayLike

from ..base.estimates import Prediction
from ..base.resampling import Seed
from ..base.results import FollowUpResults
from ..base.results_estimates import ModelT
from ..base.risk_sources import Validator, at_face_value, warn_of_dropped
from ..base.standardize import Setting
from ..base.validation import Validation
from ..base.validation_windows import RiskWindows, ValidationCohort
from ..intake.columns import Label
from ..intake.errors import check_choice
from ..intake.outcomes import Outcome
from ..intake.table import FrameLike, as_frame
from ..intake.times import read_times
from .data.sample import read_table, select_sample
from .prediction.accuracy import landmark_risks
from .prediction.averages import AVERAGED, standardized
from .prediction.by_row import RowPredictions, predict_new, predict_sample
from .prediction.quantities import CurveRequest
from .problem import IntervalProblem
from .structure.parameters import IntervalStructure


class IntervalPredictions(FollowUpResults[ModelT, IntervalProblem]):
    """Prediction, standardisation and validation."""

    def predict(
        self,
        new: FrameLike | None = None,
        which: str = "survival",
        *,
        times: ArrayLike | None = None,
        landmark: float | None = None,
        quantiles: ArrayLike | None = None,
        discount: float = 0.0,
        of: str = "all_cause",
    ) -> pd.DataFrame:
        """Predict the distribution of the event time.

        Parameters
        ----------
        new : DataFrame or dict, optional
            Covariates, with the offset and strata if the model has them. By default, the subjects of the fit who are
            at risk at the landmark; one with start-stop rows keeps the covariates that it had then. New rows that
            hold their outcome are likewise cut to those at risk at a landmark after 0.
        which : str
            At `times`: ``survival``, ``cumulative_incidence``, ``hazard``, ``cumulative_hazard``, or
            ``restricted_mean``, the mean of the lesser of the event time and that time. Otherwise: ``quantile``,
            ``mean``, ``cured``, the share who are, or ``event_time``, the mean given each fitted subject's own
            interval. A nonparametric baseline has no ``hazard`` or ``event_time``.
        times : array_like, optional
        landmark : float, optional
            Everything is given survival to this time, by default 0. Times still count from 0.
        quantiles : array_like, optional
            For ``quantile``: the probabilities of an event by the times sought. By default 0.5.
        discount : float
            For the means, a continuous rate: the time `u` after the landmark counts ``exp(-discount * u)``.
        of : {"all_cause", "net", "uncured"}
            With a `background`, ``net`` leaves out the population's deaths. ``uncured`` also leaves out the cured.

        Returns
        -------
        DataFrame
            A row for each subject, and a column for each time or quantile. A quantile or mean that does not exist
            is infinite. What the data do not determine is NaN.

        Examples
        --------
        >>> fit.predict({"chemo": [0, 1]}, times=[12, 24]).round(2)
        time  12.0  24.0
        0     0.91  0.74
        1     0.78  0.46
        """
        return self._predicted(new, CurveRequest.read(which, times, landmark, quantiles, discount, of))

    def get_prediction(
        self,
        new: FrameLike | None = None,
        which: str = "survival",
        *,
        times: ArrayLike | None = None,
        landmark: float | None = None,
        quantiles: ArrayLike | None = None,
        discount: float = 0.0,
        of: str = "all_cause",
    ) -> Prediction:
        """Predict with standard errors and intervals, by the delta method.

        Parameters
        ----------
        new, which, times, landmark, quantiles, discount, of
            As in `predict`.

        Returns
        -------
        Prediction
            Its ``summary_frame()`` has a row for each subject and time.

        Examples
        --------
        >>> fit.get_prediction({"chemo": [0, 1]}, "quantile").summary_frame().round(1)
                    estimate   se  ci_lower  ci_upper
          quantile
        0 0.5           39.2  5.1      30.4      50.6
        1 0.5           22.3  2.3      18.2      27.2
        """
        return self._prediction(new, CurveRequest.read(which, times, landmark, quantiles, discount, of))

    def standardize(
        self,
        column: str | None = None,
        values: Sequence[Label] | None = None,
        *,
        which: str = "survival",
        times: ArrayLike | None = None,
        landmark: float | None = None,
        reference: Label | None = None,
        covariates: FrameLike | None = None,
        quantiles: ArrayLike | None = None,
        discount: float = 0.0,
        of: str = "all_cause",
    ) -> Prediction:
        """Average a prediction over the sample, with everyone given each value of a column in turn.

        Parameters
        ----------
        column : str, optional
            The covariate or the strata to set. By default everyone is left as observed.
        values : list, optional
            What to set it to. By default, each value that it takes, if there are at most 20.
        which : str
            As in `predict`, but for ``event_time``. A hazard or a quantile is that of the mean survival curve.
        times, quantiles : array_like, optional
            As in `predict`.
        landmark : float, optional
            Average over those who would survive to this time, by default 0.
        reference : optional
            A value of the column. If given, the result is each other value's difference from it.
        covariates : dict, optional
            Other columns to set for everybody. A covariate that changes over time must be given a value.
        discount, of
            As in `predict`. Of the uncured, each subject counts by its probability of being one.

        Returns
        -------
        Prediction
            A row for each value and time. Standard errors take the sample's other covariates as fixed, unless
            it has sampling weights.

        Examples
        --------
        >>> fit.standardize("chemo", which="restricted_mean", times=[36], reference=0).summary_frame().round(1)
                    estimate   se  ci_lower  ci_upper
        chemo time
        1     36.0      -7.0  1.9     -10.7      -3.2
        """
        check_choice("which", which, AVERAGED)
        request = CurveRequest.read(which, times, landmark, quantiles, discount, of)
        setting = Setting(column=column, values=values, reference=reference, covariates=covariates)
        return self._standardized(request, setting)

    def validate(
        self,
        landmark: ArrayLike = 0.0,
        horizon: ArrayLike | None = None,
        *,
        data: FrameLike | None = None,
        folds: int | None = None,
        integrated: bool = False,
        bins: int = 5,
        alpha: float = 0.05,
        rng: Seed = None,
        n_jobs: int | None = None,
    ) -> Validation:
        """Measure how well the risks predicted at a landmark match what followed.

        Parameters
        ----------
        landmark : float or list of float
            Risks are given survival to it, with the covariates that each subject had then.
        horizon : float or list of float
            How far ahead of each landmark. An event at the horizon is within it.
        data : DataFrame, optional
            An external cohort, with its outcomes. By default the fitted one, whose accuracy is optimistic.
        folds : int, optional
            Cross-validate by subject, refitting without each of this many folds.
        integrated : bool
            Also give the integrated Brier score, for which risks are predicted at several times before each horizon.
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

        Examples
        --------
        >>> fit.validate(horizon=24).auc.round(2)
                          estimate    se  ci_lower  ci_upper
        landmark horizon
        0.0      24.0         0.63  0.05      0.52      0.72
        """
        problem, options = self._problem, self._problem.options
        if folds is not None or options.is_semiparametric:
            self._require_estimates("This validation")
        validator = Validator(
            risk=landmark_risks,
            windows=RiskWindows.of(read_times(landmark, "landmark"), horizon, integrated),
            is_external=data is not None,
            folds=folds,
            bins=bins,
            alpha=alpha,
            rng=rng,
            n_jobs=n_jobs,
        )
        if data is None:
            sample = problem.sample
        else:
            sample = select_sample(options, problem.scope, read_table(options, problem.scope, as_frame(data)))
            warn_of_dropped(sample.table, "Rows")
        events = at_face_value(sample.outcomes, Outcome.parse(options.formula, problem.scope).resolution)
        cohort = ValidationCohort(sample.ids, events, sample.subject_weights, validator.design(self._fit))
        return validator.validate(problem, self._fit, sample, cohort)

    @property
    def _structure(self) -> IntervalStructure:
        """What the curves follow from, with the parameters."""
        return self._problem.structure

    def _predicted(self, new: FrameLike | None, request: CurveRequest) -> pd.DataFrame:
        # Only its standard error shows that a prediction is undetermined.
        predictions = self._predictions(new, request, with_se=self._inference.has_flat_directions)
        values = self._inference.shown(predictions.values, predictions.spread)
        return pd.DataFrame(values, predictions.labels, request.columns)

    def _prediction(self, new: FrameLike | None, request: CurveRequest) -> Prediction:
        predictions = self._predictions(new, request, with_se=True)
        index = request.long_index(predictions.labels)
        values, spread = predictions.values, predictions.spread
        assert spread is not None
        return self._inference.prediction(values, spread, index, request.link, predictions.bounds)

    def _standardized(self, request: CurveRequest, setting: Setting) -> Prediction:
        return standardized(self._structure, self._problem.sample, request, self._standardizer(setting))

    def _predictions(self, new: FrameLike | None, request: CurveRequest, with_se: bool) -> RowPredictions:
        structure = self._problem.structure
        if new is None:
            return predict_sample(structure, self._inference, request, self._problem.sample, with_se)
        return predict_new(structure, self._inference, request, new, with_se)
