"""The results of a panel model."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from ..base import plots as common_plots
from ..base.estimates import Prediction, crossed
from ..base.exceptions import NotAvailableError
from ..base.report import Report, group_labels
from ..base.resampling import Seed
from ..intake.errors import check_choice
from ..numerics.arrays import Floats, Ints
from . import checks, histories, plots, predict
from .derived import DerivedQuantities
from .prevalence import prevalence
from .shortcuts import shortcut_fits

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


class PanelMarkovResults(DerivedQuantities):
    """A fitted `PanelMarkov` model.

    The parameters are log intensities and log hazard ratios (``1->2.age``), log rates of unscheduled visits
    (``visit[1].Intercept``), and log odds of errors (``error[1->2].Intercept``) and of first states.
    """

    _title = "Multi-state Markov model for panel data"

    def predict(
        self,
        new: Any = None,
        which: str = "survival",
        *,
        times: ArrayLike | None = None,
        landmark: float | None = None,
        state: Any = None,
    ) -> pd.DataFrame:
        """Forecast from a landmark, given each subject's rows up to it, with the covariates held as they are then.

        Parameters
        ----------
        new : DataFrame, optional
            New subjects' rows, with ids, times, states and covariates; or, with no times, a row for each subject
            with its covariates and its true state at the landmark. By default the fitted subjects. Subjects who are
            not at risk at the landmark are left out: they enter later, are absorbed, or have a closing row before it.
        which : {"survival", "occupancy", "cumulative_incidence"}
            The probability of being in no absorbing state, in each state, or in each absorbing state.
        times : array_like
            On the clock of the fit, not counted from the landmark.
        landmark : float, optional
            A row at the landmark counts. By default it is each new subject's last row, or else the data's first
            time; it must be given for the fitted subjects if they enter at different times.
        state : label, optional
            One state for all at the landmark. Each row of `new` is then a subject.

        Returns
        -------
        DataFrame
            A row for each subject, and a column for each time, or for each state and time.
        """
        function, rows, columns = predict.prediction(self.model, new, which, times, landmark, state)
        return pd.DataFrame(self._value(function), rows, columns)

    def get_prediction(
        self,
        new: Any = None,
        which: str = "survival",
        *,
        times: ArrayLike | None = None,
        landmark: float | None = None,
        state: Any = None,
    ) -> Prediction:
        """Return what `predict` does, with standard errors; ``summary_frame()`` adds intervals."""
        function, rows, columns = predict.prediction(self.model, new, which, times, landmark, state)
        return self._derive(function, crossed(rows, columns), "logit")

    def true_states(self) -> pd.DataFrame:
        """Infer the true state at each row, from all of its subject's records.

        Returns
        -------
        DataFrame
            In the order of the data: ``likeliest``, the state on the most probable sequence, and the probability of
            each state. Rows that were dropped are missing.
        """
        found = histories.true_states(self.model, self._fit.params)
        if self._has_flat:
            chances = self._determined(lambda params: histories.true_states(self.model, params).iloc[:, 1:])
            found.iloc[:, 1:] = chances.to_numpy()
            found.iloc[chances.isna().any(axis=1).to_numpy(), 0] = np.nan
        return found

    def between_visits(self, times: Any) -> pd.DataFrame:
        """Return the probability of each state at times within follow-up, given the records before and after.

        Parameters
        ----------
        times : array_like or DataFrame
            Times for all the subjects, each shown at those that its follow-up covers; or a frame with the columns
            of the subject and the time.

        Returns
        -------
        DataFrame
            A row for each subject and time, and a column for each state.
        """
        return self._determined(lambda params: histories.between_visits(self.model, params, times))

    def unseen_moves(self) -> pd.DataFrame:
        """Return the expected number of each move within the gap that ends at each row, given all the records.

        Returns
        -------
        DataFrame
            In the order of the data, with a column for each move and their ``total``. A move at a row's exact time
            was seen, and is not counted. The time up to ``followed_until`` counts with a subject's last row.
        """
        return self._determined(lambda params: histories.unseen_moves(self.model, params))

    def residuals(self, kind: str = "pearson") -> pd.Series:
        """Return a residual for each row, given its subject's earlier rows.

        Parameters
        ----------
        kind : {"pearson", "martingale"}
            The recorded state's position among the states, less its mean, over its standard deviation, given that
            the subject was not absorbed; or the number of absorptions and other exactly timed events in the row's
            gap, less the number expected. The time up to ``followed_until`` counts with a subject's last row.

        Returns
        -------
        Series
            In the order of the data, and NaN where a row has none.
        """
        check_choice("kind", kind, ("pearson", "martingale"))
        sample, values = self.model._sample, checks.residuals(self.model, self._fit.params, kind)
        return sample.in_callers_order(sample.with_added_rows(values) if kind == "martingale" else values, kind)

    def gof(self, by: Any = None) -> Report:
        """Check the fit.

        Parameters
        ----------
        by : str or array_like, optional
            A column that groups the subjects. One with many numbers is cut into thirds.

        Returns
        -------
        Report
            The tests ``pearson`` (pairs of states by gap length), ``constant rates``, ``markov`` and, with `by`,
            ``groups of <column>``; and tables of observed against expected. A test with too few events is left out.
        """
        return self._for_independent_subjects(checks.gof(self.model, self._fit.params, by))

    def prevalence(self, times: ArrayLike | None = None) -> pd.DataFrame:
        """Return the ``observed`` and ``expected`` percentage of subjects in each true state at some times.

        Observed is given all of a subject's records: where they do not show the state, between visits and after
        the last, the fit fills it in. Expected is forecast from each subject's first row. Under the model the two
        agree for any schedule of visits. The comparison is descriptive.
        """
        return self._determined(lambda params: prevalence(self.model, params, times, 10))

    def simulate(self, *, rng: Seed = None, visits: ArrayLike | None = None) -> pd.DataFrame:
        """Draw new histories at the estimates, as `PanelMarkov.simulate` does."""
        return self.model.simulate(self.params, rng=rng, visits=visits)  # type: ignore[no-any-return]

    def plot_prevalence(self, times: ArrayLike | None = None, *, ax: "Axes | None" = None) -> "Figure":
        """Draw the observed and expected `prevalence` of each state over time, and return the figure."""
        table = self._determined(lambda params: prevalence(self.model, params, times, 30))
        return plots.prevalence(table, self.model._options["time"], ax)

    def plot_states(self, covariates: Any = None, *, start: float | None = None, ax: "Axes | None" = None) -> "Figure":
        """Draw the states and moves with the intensities of `qmatrix`, and return the figure."""
        graph, note = self.model._graph, predict.profile(self.model, covariates, "move")[1]
        knots = self.model._structure.knots
        when = f"time {group_labels(knots)[np.searchsorted(knots, self._start(start), 'right')]}" * bool(len(knots))
        caption = ", ".join(filter(None, ["Intensities", when, note]))
        return plots.states(graph, self.qmatrix(covariates, start=start).to_numpy()[graph.moves], caption, ax)

    def plot_residuals(self, kind: str = "pearson", *, ax: "Axes | None" = None) -> "Figure":
        """Draw the `residuals` against the time at which their gaps start, and return the figure."""
        check_choice("kind", kind, ("pearson", "martingale"))
        sample, values = self.model._sample, checks.residuals(self.model, self._fit.params, kind)
        rows = np.flatnonzero(~np.isnan(values))
        if len(rows) == 0:
            raise NotAvailableError(f"No row has a {kind} residual.")
        labels = f"{self.model._options['time']} at the start of the gap", f"{kind.capitalize()} residual"
        return common_plots.residuals(sample.time[rows - 1], values[rows], sample.row_weights[rows], *labels, ax)

    def _ratios(self) -> tuple[str, Ints]:
        return "Hazard ratio", self._effects("move")

    def _shortcut_fits(self) -> dict[str, pd.DataFrame]:
        return shortcut_fits(self.model, self._covariance)

    def _parts(self, alpha: float) -> dict[str, pd.DataFrame]:
        structure, graph = self.model._structure, self.model._graph
        means, names, knots = structure.means[:, None], graph.names(graph.moves), structure.knots
        if len(knots):
            names = [f"{name}, {piece}" for name in names for piece in group_labels(knots)]
        candidates = structure.prior > 0

        def first(params: Floats) -> Floats:
            return structure.first_state(structure.predictors(params, means, "initial"))[candidates]

        levels: dict[str, tuple[str, predict.Function, Any, str]] = {
            "move": ("Intensities", lambda p: structure.piece_rates(p, means)[:, :, 0].T, names, "log"),
            "visit": (
                "Rates of unscheduled visits",
                lambda p: np.exp(structure.predictors(p, means, "visit")),
                [f"in {graph.labels[state]}" for state in structure.visited],
                "log",
            ),
            "error": (
                "Probabilities of errors",
                lambda p: structure.recording(structure.predictors(p, means, "error"))[graph.errors],
                [f"{true} recorded as {seen}" for true, seen in graph.pairs(graph.errors)],
                "logit",
            ),
            "initial": ("Probabilities of the first state", first, graph.index("")[candidates], "logit"),
        }
        effects = {
            "move": ("Effects on the intensities", "HR"),
            "visit": ("Effects on the rates of visits", "ratio"),
            "error": ("Effects on the odds of errors", "OR"),
        }
        parts = {}
        for role, (title, function, labels, link) in levels.items():
            if structure.spans[role].start < structure.spans[role].stop:
                title += ", at the mean covariates" * bool(structure.columns(role))
                parts[title] = self._derive(function, labels, link).summary_frame(alpha)
            if len(where := self._effects(role)):
                parts[effects[role][0]] = self._coefficients(where, list(self._names[where]), alpha, effects[role][1])
        return parts
