"""The fit of a model with a nonparametric baseline: Cox's, or proportional odds."""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from ..base.estimates import Prediction
from ..base.exceptions import NotAvailableError, refuse_overflow
from ..base.plain import Record
from ..base.report import Report
from ..base.results_estimates import ModelT
from ..base.spread import DeltaSpread
from ..base.standardize import Setting
from ..base.subjects import Grouping
from ..intake.table import FrameLike, Table
from ..numerics.arrays import Floats
from ..numerics.step_fit import StepCovariates, StepFit
from ..numerics.uncertainty import Uncertainty
from .diagnostics.step_checks import step_goodness_of_fit
from .diagnostics.tables import steps_table
from .likelihood.profile import ProfileLikelihood
from .prediction.averages import subjects_covariates
from .prediction.by_row import new_rows
from .prediction.quantities import CurveRequest
from .prediction.step_curves import Placement
from .prediction.step_predictions import StepPredictions
from .prediction.step_sources import MeanCurves, RowCurves
from .prediction.step_uncertainty import StepUncertainty
from .results import IntervalResults
from .structure.fitted_baseline import FittedBaseline
from .structure.parameters import IntervalStructure

# The key, among a fit's details, that marks the refit to a resample.
_RESAMPLE = "resample"
# A larger log relative risk would overflow.
_LARGEST_PREDICTOR = 500.0


class SemiparametricResults(IntervalResults[ModelT]):
    """The fit of an `IntervalRegression` with ``baseline="nonparametric"``. It has every method of `IntervalResults`.

    `params` holds the coefficients alone, and `llf` is their profile log-likelihood. The baseline rises in a few
    intervals, and the data do not say where in each. Survival inside one is NaN, as in `TurnbullResults`.

    References
    ----------
    Finkelstein, D. M. (1986). A proportional hazards model for interval-censored failure time data. *Biometrics*
    42(4), 845-854.

    Murphy, S. A. and van der Vaart, A. W. (2000). On profile likelihood. *Journal of the American Statistical
    Association* 95(450), 449-465.

    Examples
    --------
    >>> import jmstats
    >>> women, formula = jmstats.datasets.load_cosmesis(), "Interval(lower, upper) ~ chemo"
    >>> cox = jmstats.IntervalRegression.from_formula(formula, women, baseline="nonparametric").fit()
    >>> cox.hazard_ratios().round(2)
           estimate    se  ci_lower  ci_upper
    chemo      2.27  0.65       1.3      3.99
    """

    _title = "Interval-censored regression with a nonparametric baseline"

    @property
    def intervals(self) -> pd.DataFrame:
        """The steps of each stratum's curve, as in `TurnbullResults`, at the events' mean covariates and offset."""
        strata, baseline = self._problem.structure.strata, self._steps.baseline
        labels = pd.Index(["all"] if strata.column is None else strata.labels, name=strata.column)
        return steps_table(baseline, self._problem.structure.form.effect, labels)

    def bounds(
        self,
        new: FrameLike | None = None,
        which: str = "survival",
        *,
        times: ArrayLike | None = None,
        landmark: float | None = None,
        quantiles: ArrayLike | None = None,
        discount: float = 0.0,
    ) -> pd.DataFrame:
        """Return the least and the most that a prediction can be, wherever in its interval each step lies.

        Parameters
        ----------
        new, which, times, landmark, quantiles, discount
            As in `predict`.

        Returns
        -------
        DataFrame
            A row for each subject and time, with columns ``lower`` and ``upper``. They are not confidence limits.

        Examples
        --------
        >>> cox.bounds({"chemo": 1}, times=[38.5]).round(2)
                lower  upper
          time
        0 38.5   0.15   0.26
        """
        request = CurveRequest.read(which, times, landmark, quantiles, discount)
        predictions, labels = self._of_rows(new, request)
        bounds = np.where(self._undetermined(predictions, request.long_index(labels)), np.nan, predictions.bounds())
        return pd.DataFrame(bounds.T, request.long_index(labels), ["lower", "upper"])

    # What differs from a parametric fit.

    def _header(self) -> dict[str, str]:
        return super()._header() | ({"Covariance": "profile likelihood"} if self.cov_type == "nonrobust" else {})

    def _predicted(self, new: FrameLike | None, request: CurveRequest) -> pd.DataFrame:
        predictions, labels = self._of_rows(new, request)
        values = predictions.placed(Placement.EVEN) if self._is_resample else predictions.estimates()
        values = np.where(self._undetermined(predictions, request.long_index(labels)), np.nan, values)
        return pd.DataFrame(values.reshape(len(labels), -1), labels, request.columns)

    def _prediction(self, new: FrameLike | None, request: CurveRequest) -> Prediction:
        predictions, labels = self._of_rows(new, request)
        return self._with_intervals(predictions, request.long_index(labels))

    def _standardized(self, request: CurveRequest, setting: Setting) -> Prediction:
        sample = self._problem.sample
        table, changing = subjects_covariates(self._structure, sample, request.landmark)
        values, replaced = setting.replacements(table, changing)
        populations = [self._curves(table.assign(columns)) for columns in replaced]
        predictions = StepPredictions(MeanCurves(populations, sample.subject_weights, self._fit.sampled), request)
        self._refuse_weighted_average(self._is_resample)
        return setting.contrasted(self._with_intervals(predictions, setting.index(values, request.columns)))

    def _goodness_of_fit(self, grouping: Grouping | None) -> Report:
        problem, design = self._problem, self._fit_design()
        whitening = problem.target.whitened[0].matrix
        return step_goodness_of_fit(
            problem.structure, problem.sample, self._step_fit, whitening, self._fit.params, design, grouping
        )

    def _as_refitted(self, params: Floats, details: Record) -> Self:
        fit = replace(self._fit, params=params, details=details | {_RESAMPLE: True}, is_moved=True)
        return type(self)(self.model, self._problem.as_fitted(details), fit)

    @property
    def _structure(self) -> IntervalStructure:
        if self._fit.is_moved and not self._is_resample:
            raise NotAvailableError(
                "A nonparametric baseline is not among the parameters, so it cannot follow them to other values, and "
                "its error would be left out. Use get_prediction or standardize, with contrast() or cov(), or "
                "estimate(method='bootstrap')."
            )
        return self._problem.structure

    # The baseline.

    @property
    def _is_resample(self) -> bool:
        return _RESAMPLE in self._fit.details

    @property
    def _steps(self) -> FittedBaseline:
        assert self._structure.steps is not None
        return self._structure.steps

    @cached_property
    def _step_fit(self) -> StepFit:
        target = self._problem.target
        likelihood = target.likelihood
        assert isinstance(likelihood, ProfileLikelihood)
        return StepFit(
            likelihood.model, likelihood.risk(target.scaling.to_internal(self._fit.params)), likelihood.start
        )

    @cached_property
    def _uncertainty(self) -> StepUncertainty:
        fit, sample = self._fit, self._problem.sample
        return StepUncertainty(
            fit=self._step_fit,
            covariates=StepCovariates(self._curves(sample.table).design),
            coefficients=fit.uncertainty,
            covariance=fit.covariance,
            model_root=fit.model_root,
            subject=sample.subject,
            weights=sample.subject_weights,
        )

    def _curves(self, table: Table) -> RowCurves:
        rows = self._structure.rows(table)
        centred = self._steps.origin.centred(rows.main)
        predictor = centred.linear(self._fit.params)
        refuse_overflow(np.abs(predictor) > _LARGEST_PREDICTOR)
        effect = self._structure.form.effect
        return RowCurves(self._steps.baseline, effect, rows.stratum_numbers, predictor, centred.design)

    def _of_rows(self, new: FrameLike | None, request: CurveRequest) -> tuple[StepPredictions, pd.Index]:
        if new is None:
            table, labels = self._problem.sample.at_landmark(request.landmark)
        else:
            table, labels = new_rows(self._structure, request, new)
        return StepPredictions(self._curves(table), request), labels

    def _with_intervals(self, predictions: StepPredictions, index: pd.Index) -> Prediction:
        if not self._is_resample:
            return predictions.prediction(self._uncertainty, index)
        # Only its values are read, and one resample's steps are not those of another.
        values, none = predictions.placed(Placement.EVEN), np.empty((len(index), 0))
        return predictions.labelled(values, Uncertainty(none, none, none), index)

    def _undetermined(self, predictions: StepPredictions, index: pd.Index) -> Floats | bool:
        """Tell which values rest on a coefficient that the data do not determine. Only standard errors show that."""
        if not self._inference.has_flat_directions:
            return False
        spread = predictions.prediction(self._uncertainty, index).spread
        assert isinstance(spread, DeltaSpread)
        return spread.uncertainty.undetermined
