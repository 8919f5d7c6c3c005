"""A fitted model of an event time: its summary, residuals and checks."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from ..base.covariance import Covariance
from ..base.exceptions import NotAvailableError
from ..base.inference import NaturalScale
from ..base.report import Report
from ..base.resampling import Seed
from ..base.results_estimates import ModelT
from ..base.results_ratios import LogRatios
from ..base.shortcuts import ShortcutFit, refit
from ..base.subjects import Grouping, PerSubject
from ..intake.errors import check_choice
from ..numerics.arrays import Ints
from .data.sample import IntervalSample
from .diagnostics import plots
from .diagnostics.comparison import SurvivalComparison
from .diagnostics.doubts import spline_fall
from .diagnostics.goodness_of_fit import goodness_of_fit
from .diagnostics.residuals import RESIDUALS, HazardIntervals
from .diagnostics.shortcuts import imputed_samples
from .diagnostics.tables import cured_share, natural_scale, ratio_kind, summary_tables, untested
from .prediction.stepped_rows import fitted_rows
from .problem import IntervalProblem
from .results_prediction import IntervalPredictions

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


class IntervalResults(IntervalPredictions[ModelT]):
    """The fit of an `IntervalExponential` or an `IntervalRegression`.

    Examples
    --------
    >>> import jmstats
    >>> women = jmstats.datasets.load_cosmesis()
    >>> fit = jmstats.IntervalRegression.from_formula("Interval(lower, upper) ~ chemo", women).fit()
    >>> round(fit.llf, 2)
    -149.76
    """

    _title = "Interval-censored regression"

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

        References
        ----------
        Farrington, C. P. (2000). Residuals for proportional hazards models with interval-censored survival data.
        *Biometrics* 56(2), 473-482.

        Examples
        --------
        >>> round(float(fit.residuals("cox_snell").mean()), 3)
        1.0
        """
        check_choice("kind", kind, RESIDUALS)
        values = self._hazard_intervals().residuals(kind)
        sample = self._problem.sample
        if self._problem.options.groups is None:
            return sample.table.in_callers_order(values, kind)
        return pd.Series(values, sample.ids, name=kind)

    def gof(self, by: PerSubject | None = None) -> Report:
        """Compare the fit with the data, by time and by group.

        Parameters
        ----------
        by : str or array_like, optional
            A column that groups the subjects, or its values by row or by id. By default they are grouped by stratum,
            or else by linear predictor.

        Returns
        -------
        Report
            Score tests of a parametric baseline's shape, of each term's effect being the same at all times and,
            given `by`, of differences between its groups. Tables set Turnbull's estimate and the events against the
            fit. The tests of a fit with clusters allow for them, by Hotelling's distribution.

        Examples
        --------
        >>> fit.gof().tests.round(3)
                                  statistic  df  pvalue
        baseline shape                1.550   3   0.671
        constant effect of chemo      4.973   1   0.026
        """
        with np.errstate(all="ignore"):
            return self._with_design_note(self._goodness_of_fit(self._problem.grouping(by)))

    def simulate(self, *, rng: Seed = None, visits: ArrayLike | None = None) -> pd.DataFrame:
        """Draw new outcomes for the same subjects from the fit.

        Parameters
        ----------
        rng, visits
            As in `IntervalRegression.simulate`.

        Returns
        -------
        DataFrame
            Ready for the same ``from_formula`` call.

        Examples
        --------
        >>> fit.simulate(rng=1).shape
        (95, 3)
        """
        return self._problem.simulate(self._fit.params, rng, visits)

    def plot_survival(self, by: PerSubject | None = None, *, ax: Axes | None = None) -> Figure:
        """Draw each group's fitted survival over Turnbull's estimate, which is boxed where it is undefined.

        Parameters
        ----------
        by : str or array_like, optional
            As in `gof`.
        ax : Axes, optional

        Returns
        -------
        Figure

        Examples
        --------
        >>> fit.plot_survival().axes[0].get_legend().get_title().get_text()
        'chemo'
        """
        problem = self._problem
        with np.errstate(all="ignore"):
            comparison = SurvivalComparison.of(self._structure, problem.sample, self._fit.params, problem.grouping(by))
            return plots.survival(comparison, ax)

    def plot_residuals(self, against: str | None = None, *, ax: Axes | None = None) -> Figure:
        """Draw the cumulative hazard of the Cox-Snell intervals, which should follow the diagonal.

        Parameters
        ----------
        against : str, optional
            A numeric column. Draw the martingale residuals against it instead, with their local means.
        ax : Axes, optional

        Returns
        -------
        Figure

        Examples
        --------
        >>> fit.plot_residuals("chemo").axes[0].get_ylabel()
        'Martingale residual'
        """
        intervals = self._hazard_intervals()
        weights = self._problem.sample.subject_weights
        with np.errstate(all="ignore"):
            if against is None:
                return plots.cox_snell(intervals, weights, ax)
            return plots.martingale(intervals, weights, against, self._problem.per_subject(against, "values"), ax)

    def _goodness_of_fit(self, grouping: Grouping | None) -> Report:
        problem = self._problem
        if spline_fall(problem.structure, problem.sample, self._fit.params) < np.inf:
            raise NotAvailableError("The fitted spline falls, so it is no distribution to test. Use fewer knots.")
        return goodness_of_fit(
            structure=problem.structure,
            sample=problem.sample,
            whitened=problem.target.whitened,
            params=self._fit.params,
            design=self._fit_design(),
            grouping=grouping,
        )

    def _hazard_intervals(self) -> HazardIntervals:
        sample = self._problem.sample
        return HazardIntervals.of(fitted_rows(self._structure, self._fit.params, sample.table), sample)

    def _summary_tables(self, alpha: float) -> dict[str, pd.DataFrame]:
        return summary_tables(self._problem.structure, self._inference, alpha)

    def _natural_scale(self, alpha: float) -> NaturalScale:
        scale = natural_scale(self._problem.structure, self._inference, alpha)
        cured = cured_share(self._problem.structure, self._inference, alpha)
        tables = [scale.table.rename(index="baseline.{}".format), *([cured.table] if len(cured.table) else [])]
        return NaturalScale(pd.concat(tables), np.r_[scale.replaced, cured.replaced])

    def _untested(self) -> Ints:
        return untested(self._problem.structure)

    def _log_ratios(self) -> LogRatios:
        structure = self._problem.structure
        constant = structure.constant_effects
        varying = [structure.layout.names[j] for j in np.setdiff1d(structure.effects, constant)]
        return LogRatios(constant, ratio_kind(structure), varying=varying)

    def _shortcut_fits(self) -> dict[str, ShortcutFit]:
        def build(sample: IntervalSample) -> tuple[IntervalProblem, Covariance]:
            return self._problem.with_sample(sample), self._fit.covariance

        return {name: refit(partial(build, sample)) for name, sample in imputed_samples(self._problem.sample).items()}
