"""A fitted joint model."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from ..base.plots import residuals as residual_plot
from ..base.report import Report
from ..base.resampling import Seed, shortcut_fit
from ..base.search import Search
from ..intake.errors import check_choice, few
from ..numerics.arrays import Floats, Ints
from . import checks, plots, residuals, shortcuts, tables
from .cohort import ORDINARY
from .forecasts import Forecasts
from .options import TIE_ORDERS

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


class JointMarkerEventResults(Forecasts):
    """A fitted joint model: random effects, dynamic prediction, residuals, checks and validation."""

    _title = "Joint model of markers and an event time"

    def _parts(self, alpha: float) -> dict[str, pd.DataFrame]:
        return tables.parts(self, alpha)

    def _cautions(self) -> list[str]:
        return super()._cautions() + (
            tables.cautions(self._fit.details, self.model._structure) if self.converged else []
        )

    def _ratios(self) -> tuple[str, Ints]:
        return "Hazard ratio", np.concatenate([np.r_[c.gamma[1:], c.linked] for c in self.model._structure.causes])

    def _shortcut_fits(self) -> dict[str, pd.DataFrame]:
        fits = shortcuts.shortcut_fits(self._fitted, self.model._assembly, self._covariance)
        for order in TIE_ORDERS if self.model._has_ties else ():
            fits[f"tie_{order}"] = shortcut_fit(partial(self._under, order))
        return fits

    def _under(self, tie_order: str) -> "JointMarkerEventResults":
        """Refit under another order of ties."""
        if tie_order == self.model._options["tie_order"]:
            return self
        model = self.model._reordered(tie_order)
        start = self.params.combine_first(model.start_params)[model.exog_names]
        return model._estimate(start, Search(), self._covariance)  # type: ignore[no-any-return]

    # Random effects.

    @property
    def scale(self) -> float | pd.Series:
        """The residual variance: a Series by name for several markers, and 1 for a family that has none."""
        markers = self.model._structure.markers
        values = self._value(lambda params: np.exp([2 * params[m.log_sd].sum() for m in markers]))
        variances = pd.Series(values, [m.name for m in markers])
        return float(variances.iloc[0]) if len(markers) == 1 else variances

    @property
    def cov_re(self) -> pd.DataFrame:
        """The covariance of the random effects."""
        cholesky, names = self.model._structure.cholesky, self.model._structure.effect_names
        return pd.DataFrame(self._value(lambda params: cholesky(params) @ cholesky(params).T), names, names)

    def _effects(self) -> tuple[Floats, Floats]:
        expectations, size = self._fitted.given(self.model._cohort), len(self.model._structure.effect_names)

        def moments(params: Floats) -> pd.DataFrame:
            mean, covariance = expectations.effects(params)
            return pd.DataFrame(np.hstack([mean, covariance.reshape(len(mean), -1)]))

        found = self._determined(moments).to_numpy()
        return found[:, :size], found[:, size:].reshape(-1, size, size)

    @property
    def random_effects(self) -> dict[Any, pd.Series]:
        """Each subject's empirical Bayes effects, by id: their mean given its measurements and its outcome."""
        return dict(self.random_effects_frame()["estimate"].iterrows())

    @property
    def random_effects_cov(self) -> dict[Any, pd.DataFrame]:
        """The covariance of each subject's effects given its data, by id."""
        names = pd.Index(self.model._structure.effect_names)
        return {key: pd.DataFrame(matrix, names, names) for key, matrix in zip(self.model.ids, self._effects()[1])}

    def random_effects_frame(self) -> pd.DataFrame:
        """Return the empirical Bayes effects with a row for each subject, under ``estimate`` and ``sd``."""
        mean, covariance = self._effects()
        sd = np.sqrt(np.maximum(np.einsum("njj->nj", covariance), 0))
        columns = pd.MultiIndex.from_product([["estimate", "sd"], self.model._structure.effect_names])
        return pd.DataFrame(np.hstack([mean, sd]), self.model.ids, columns)

    # Residuals and checks.

    def _by_visit(self, kind: str, residual: bool) -> pd.Series | pd.DataFrame:
        return _squeezed(self._determined(partial(self._visit_table, kind, residual)))

    def _visit_table(self, kind: str, residual: bool, params: Floats) -> pd.DataFrame:
        fitted, cohort, columns = replace(self._fitted, params=params), self.model._cohort, {}
        expectations = fitted.given(cohort) if kind == "subject" else None
        for m, (marker, measured) in enumerate(zip(fitted.structure.markers, cohort.markers)):
            values = residuals.marker_means(fitted, cohort, m, expectations)
            values = np.where(measured.exact, measured.nearest - values, np.nan) if residual else values
            columns[marker.label] = cohort.visits.take(measured.rows, []).in_callers_order(values).to_numpy()
        return pd.DataFrame(columns, cohort.visits.index)

    def residuals(self, kind: str = "subject") -> pd.Series | pd.DataFrame:
        """Return residuals, in the order of the caller's data.

        Parameters
        ----------
        kind : {"subject", "marginal", "martingale", "cox_snell"}
            A measurement less its mean given the subject's data, or less the population's; these have the
            index of the data, and NaN where a row was dropped or lay beyond a limit. Or a subject's events less
            its integrated hazard since entry, or that hazard itself; these are labelled by id.

        Returns
        -------
        Series, or a DataFrame with a column for each marker or cause
        """
        check_choice("kind", kind, ("subject", "marginal", "martingale", "cox_snell"))
        if kind in ("subject", "marginal"):
            return self._by_visit(kind, residual=True)
        cohort, names = (
            self.model._cohort,
            [kind if cause.name is None else cause.name for cause in self.model._structure.causes],
        )
        table = pd.DataFrame(residuals.event_residuals(self._fitted, cohort, kind), cohort.ids, names)
        return _squeezed(table.iloc[np.argsort(cohort.subjects.position)])

    @property
    def resid(self) -> pd.Series | pd.DataFrame:
        """The measurements less `fittedvalues`."""
        return self.residuals("subject")

    @property
    def fittedvalues(self) -> pd.Series | pd.DataFrame:
        """Each measurement's mean given its subject's data."""
        return self._by_visit("subject", residual=False)

    def gof(self, by: str | None = None) -> Report:
        """Check the fit against the data.

        Parameters
        ----------
        by : str, optional
            A column that groups the subjects, whose events are then also compared. One with many numbers is cut
            into thirds.

        Returns
        -------
        Report
            Observed and expected events by time and by risk group, and markers by time. Tests of the
            baseline's shape, of a constant association, of normal errors, and of whether ties are pre-event.
        """
        model, groupings, ties = self.model, {}, {}
        if by is not None:
            codes, labels = model._groups(by)
            groupings[str(labels.name)] = codes, [str(name) for name in labels]
        if model._has_ties:
            cohort = model._cohort
            as_ordinary = not cohort.protocol["drop"] and (cohort.role[cohort.tied] == ORDINARY).all()
            before = self if as_ordinary else self._under("before")
            ties = checks.tie_tests(before._fitted, before.model._assembly)
        return self._for_independent_subjects(checks.gof(self._fitted, model._assembly, groupings, ties))

    def simulate(
        self, *, rng: Seed = None, visits: ArrayLike | None = None
    ) -> pd.DataFrame | tuple[pd.DataFrame, pd.DataFrame]:
        """Draw a new data set from the fit, as the model's ``simulate`` does at the estimates."""
        return self.model.simulate(self.params, rng=rng, visits=visits)  # type: ignore[no-any-return]

    # Plots.

    def plot_trajectories(
        self, ids: Sequence[Any] | None = None, *, marker: str | None = None, ax: "Axes | None" = None
    ) -> "Figure":
        """Draw subjects' measurements and fitted trajectories, and the population's mean.

        Parameters
        ----------
        ids : list, optional
            By default six subjects, from short follow-up to long.
        marker : str, optional
            Needed when there are several.
        ax : Axes, optional

        Returns
        -------
        Figure
        """
        cohort = self.model._cohort
        ranked = np.argsort(cohort.events.end, kind="stable")[(np.linspace(0.1, 0.95, 6) * len(cohort)).astype(int)]
        chosen = ranked if ids is None else cohort.ids.get_indexer(list(ids))
        if (chosen < 0).any():
            raise ValueError(f"The fit has no subjects {few(np.array(ids, object)[chosen < 0])}.")
        return plots.trajectories(self._fitted, cohort, self.model._structure.marker_number(marker), chosen, ax)

    def plot_residuals(
        self, kind: str = "subject", *, marker: str | None = None, cause: Any = None, ax: "Axes | None" = None
    ) -> "Figure":
        """Draw a marker's residuals against time, or martingale residuals against the marker's fitted first value.

        Parameters
        ----------
        kind : {"subject", "marginal", "martingale"}
            Marginal residuals drift with time under informative dropout, even when the model is right.
        marker, cause : optional
            Needed when there are several.
        ax : Axes, optional

        Returns
        -------
        Figure
        """
        check_choice("kind", kind, ("subject", "marginal", "martingale"))
        fitted, cohort, structure = self._fitted, self.model._cohort, self.model._structure
        m = structure.marker_number(marker)
        own, rows, ylabel = structure.markers[m], cohort.markers[m].rows, f"{kind.capitalize()} residual"
        if kind != "martingale":
            values = pd.DataFrame(self.residuals(kind)).to_numpy()[cohort.visits.position[rows], m]
            return residual_plot(
                cohort.time[rows], values, cohort.weights[cohort.subject[rows]], structure.time, ylabel, ax
            )
        first = residuals.first_values(fitted, cohort, m)
        values = residuals.event_residuals(fitted, cohort, kind)[:, structure.cause_number(cause)]
        return residual_plot(first, values, cohort.weights, f"{own.label} at the first measurement, fitted", ylabel, ax)


def _squeezed(table: pd.DataFrame) -> pd.Series | pd.DataFrame:
    return table.iloc[:, 0] if table.shape[1] == 1 else table
