"""Regression for event times that are exact, censored on either side, or known to lie between visits."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Self

import pandas as pd
from numpy.typing import ArrayLike
from patsy import EvalEnvironment

from ..base.fit import Fit
from ..base.model import FollowUpModel, Parameters
from ..base.report import Report
from ..base.resampling import Seed
from ..components.baselines import plain_knots
from ..components.life_tables import LifeTable
from ..intake.expressions import caller_namespace
from ..intake.table import FrameLike
from .diagnostics.audit import audit
from .options import IntervalOptions, default_effect
from .problem import IntervalProblem
from .results import IntervalResults
from .results_semiparametric import SemiparametricResults


def _results_by_baseline(
    model: IntervalRegression, problem: IntervalProblem, fit: Fit
) -> IntervalResults[IntervalRegression]:
    return (SemiparametricResults if problem.options.is_semiparametric else IntervalResults)(model, problem, fit)


class IntervalRegression(FollowUpModel[IntervalProblem, "IntervalResults[IntervalRegression]"]):
    """A model of an event time, fitted by the probability of each subject's recorded interval.

    Build one with `from_formula`. With survival S, hazard h and entry time E, an event in (L, R] contributes
    ``(S(L) - S(R)) / S(E)`` to the likelihood, and one at an exact time T contributes ``h(T) S(T) / S(E)``.

    References
    ----------
    Lindsey, J. C. and Ryan, L. M. (1998). Tutorial in biostatistics: methods for interval-censored data. *Statistics
    in Medicine* 17, 219-238.

    Royston, P. and Parmar, M. K. B. (2002). Flexible parametric proportional-hazards and proportional-odds models for
    censored survival data. *Statistics in Medicine* 21(15), 2175-2197.

    Lambert, P. C., Thompson, J. R., Weston, C. L. and Dickman, P. W. (2007). Estimating and modeling the cure
    fraction in population-based cancer survival analysis. *Biostatistics* 8(3), 576-594.

    Prentice, R. L. (1974). A log gamma model and its maximum likelihood estimation. *Biometrika* 61(3), 539-544.

    Examples
    --------
    >>> import jmstats
    >>> women = jmstats.datasets.load_cosmesis()
    >>> model = jmstats.IntervalRegression.from_formula("Interval(lower, upper) ~ chemo", women)
    >>> fit = model.fit()
    >>> fit.hazard_ratios().round(2)
           estimate    se  ci_lower  ci_upper
    chemo      2.59  0.72      1.49      4.48
    """

    _problem_class = IntervalProblem
    _results_class = staticmethod(_results_by_baseline)

    @classmethod
    def from_formula(
        cls,
        formula: str,
        data: FrameLike,
        *,
        baseline: str = "weibull",
        effect: str | None = None,
        knots: int | Sequence[float] | None = None,
        shape_formula: str | None = None,
        cure_formula: str | None = None,
        background: LifeTable | None = None,
        strata: str | None = None,
        groups: str | None = None,
        offset: str | None = None,
        weights: str | None = None,
        sampling_weights: str | None = None,
        missing: str = "drop",
        eval_env: EvalEnvironment | int | Mapping[str, object] = 0,
    ) -> Self:
        """Build the model from a formula and a data frame.

        Parameters
        ----------
        formula : str
            ``Interval(left, right, entry=)``, ``Surv(time, status)`` or ``Surv(start, stop, status)``, then ``~``
            and the covariates.
        data : DataFrame
        baseline : str
            The distribution when all covariates are 0: ``exponential``, ``weibull``, ``gompertz``, ``piecewise``,
            ``spline``, ``royston_parmar``, ``lognormal``, ``loglogistic``, ``gamma`` or ``gengamma``. Or
            ``nonparametric``, for Cox's model or proportional odds, whose fit is a `SemiparametricResults`.
        effect : {"ph", "aft", "po"}, optional
            Coefficients are log hazard ratios, log time ratios, or log odds ratios of the event. It must be stated
            for the lognormal, the loglogistic and the two gammas, and is otherwise ``"ph"``.
        knots : int or list of float, optional
            For the piecewise baseline and the two splines: the interior knots, or how many to put at quantiles of
            the times at which events were found.
        shape_formula : str, optional
            Covariates on each of the baseline's shape parameters, such as ``"~ arm"``, whose effects then change
            with time.
        cure_formula : str, optional
            The log odds of never having the event, such as ``"~ 1"``. The main formula is then of the uncured.
        background : LifeTable, optional
            A population's death rates. The model is then of the hazard in excess of those.
        strata : str, optional
            A column. Each of its values has a baseline of its own, on common knots.
        groups : str, optional
            The column of subject ids, which joins a subject's start-stop rows and labels predictions.
        offset : str, optional
            A column that is added to the linear predictor, on the scale of `effect`.
        weights : str, optional
            A column of whole numbers: how many identical subjects each stands for.
        sampling_weights : str, optional
            A column of positive survey, case-cohort or inverse-probability weights, constant within a subject. Their
            unit changes nothing. Standard errors are then a sandwich, and the AIC is design-based.
        missing : {"drop", "raise"}
            What to do about rows with missing values. One open end of an interval is not missing.
        eval_env : int, mapping or EvalEnvironment
            Where names that are not columns are looked up: how many calls above the caller.

        Returns
        -------
        IntervalRegression

        Raises
        ------
        DataError
            If the data are faulty or ambiguous.

        Examples
        --------
        >>> jmstats.IntervalRegression.from_formula(
        ...     "Interval(lower, upper) ~ chemo", women, baseline="lognormal", effect="aft"
        ... ).exog_names
        ['Intercept', 'chemo', 'baseline.log_sigma']
        """
        if not isinstance(background, LifeTable | None):
            raise TypeError("background must be a jmstats.LifeTable, such as LifeTable(table, age='age').")
        options = IntervalOptions(
            formula=formula,
            baseline=baseline,
            effect=default_effect(baseline) if effect is None else effect,
            knots=plain_knots(knots),
            shape_formula=shape_formula,
            cure_formula=cure_formula,
            background=None if background is None else background.record,
            strata=strata,
            groups=groups,
            offset=offset,
            weights=weights,
            sampling_weights=sampling_weights,
            missing=missing,
        )
        return cls._from_data(options, {"data": data}, caller_namespace(eval_env))

    @property
    def baseline(self) -> str:
        """The name of the baseline."""
        return self._problem.options.baseline

    @property
    def knots(self) -> list[float]:
        """The baseline's interior knots."""
        return list(self._problem.structure.baseline.knots)

    def audit(self) -> Report:
        """Report what was observed: kinds of observation, rounding, and the widths of the intervals.

        Returns
        -------
        Report
            Each test asks whether the widths vary with a covariate, among intervals that begin at the same time.

        Examples
        --------
        >>> model.audit().tables["Kinds of observation"].round(2)
                           subjects  share
        exact                     2   0.02
        left-censored             5   0.05
        interval-censored        51   0.54
        right-censored           37   0.39
        """
        return audit(self._problem.structure, self._problem.counted_sample)

    def simulate(self, params: Parameters, *, rng: Seed = None, visits: ArrayLike | None = None) -> pd.DataFrame:
        """Draw new outcomes for the same subjects.

        Parameters
        ----------
        params : array_like or mapping
        rng : int or Generator, optional
        visits : array_like, optional
            Times at which everyone is examined, for an ``Interval`` outcome. By default each subject's visits and
            end of follow-up are drawn from those of the whole sample, whatever its own outcome was.

        Returns
        -------
        DataFrame
            Ready for the same ``from_formula`` call. A subject of weight w becomes w subjects of weight 1.

        Examples
        --------
        >>> drawn = model.simulate(fit.params, rng=1, visits=[12, 24, 36])
        >>> sorted(set(drawn["lower"]))
        [0.0, 12.0, 24.0, 36.0]
        """
        return self._problem.simulate(self._vector(params), rng, visits)


class IntervalExponential(IntervalRegression):
    """Proportional hazards with a constant rate or, given `knots`, one that is constant between them.

    Build one with `from_formula`.

    References
    ----------
    Friedman, M. (1982). Piecewise exponential models for survival data with covariates. *Annals of Statistics* 10(1),
    101-113.

    Lindsey, J. C. and Ryan, L. M. (1998). Tutorial in biostatistics: methods for interval-censored data. *Statistics
    in Medicine* 17, 219-238.

    Examples
    --------
    >>> import jmstats
    >>> women = jmstats.datasets.load_cosmesis()
    >>> model = jmstats.IntervalExponential.from_formula("Interval(lower, upper) ~ chemo", women)
    >>> fit = model.fit()
    >>> fit.hazard_ratios().round(2)
           estimate    se  ci_lower  ci_upper
    chemo      2.15  0.59      1.26      3.67
    """

    # It offers fewer options than its parent, on purpose.
    @classmethod
    def from_formula(  # type: ignore[override]
        cls,
        formula: str,
        data: FrameLike,
        *,
        knots: int | Sequence[float] | None = None,
        groups: str | None = None,
        offset: str | None = None,
        weights: str | None = None,
        sampling_weights: str | None = None,
        missing: str = "drop",
        eval_env: EvalEnvironment | int | Mapping[str, object] = 0,
    ) -> Self:
        """Build the model from a formula and a data frame.

        Parameters
        ----------
        formula : str
            ``Interval(left, right, entry=)``, ``Surv(time, status)`` or ``Surv(start, stop, status)``, then ``~``
            and the covariates.
        data : DataFrame
        knots : int or list of float, optional
            The times at which the rate changes, or how many to put at quantiles of the times at which events were
            found. A piece includes its right end.
        groups, offset, weights, sampling_weights, missing, eval_env
            As in `IntervalRegression.from_formula`.

        Returns
        -------
        IntervalExponential

        Examples
        --------
        >>> jmstats.IntervalExponential.from_formula("Interval(lower, upper) ~ chemo", women, knots=[15, 30]).exog_names
        ['Intercept', 'chemo', 'baseline.piece2', 'baseline.piece3']
        """
        options = IntervalOptions(
            formula=formula,
            baseline="exponential" if knots is None else "piecewise",
            effect="ph",
            knots=plain_knots(knots),
            groups=groups,
            offset=offset,
            weights=weights,
            sampling_weights=sampling_weights,
            missing=missing,
        )
        return cls._from_data(options, {"data": data}, caller_namespace(eval_env))
