"""The results' quantities at one profile of covariates, each with intervals by the delta method."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from ..base.exceptions import NotAvailableError, refuse_overflow
from ..base.results import FollowUpResults
from ..intake.errors import few
from ..numerics.arrays import Floats, Ints
from . import predict
from .quantities import Course, advance


class DerivedQuantities(FollowUpResults):
    """What the fitted intensities imply.

    These methods share their arguments. `covariates` is a dict, a Series or a one-row frame that gives every
    covariate; left out, the means of the designs over the sample's gaps are used, and the result's axis says so.
    `start` is the time from which to look ahead, which matters across knots; by default it is the data's first time.
    With ``ci=True`` the result is a long frame with columns ``estimate``, ``se``, ``ci_lower`` and ``ci_upper``, at
    level ``1 - alpha``. What rests on a parameter that the data do not determine is NaN.
    """

    def qmatrix(
        self, covariates: Any = None, *, start: float | None = None, ci: bool = False, alpha: float = 0.05
    ) -> Any:
        """Return the intensity matrix that applies just after the time `start`.

        Parameters
        ----------
        covariates : dict, optional
            A value for every covariate, and no other name. By default their means, as the result then says.
        start : float, optional
            The time, which matters only with knots. By default the data's first.
        ci : bool
            Return a long frame with standard errors and intervals.
        alpha : float
            Intervals have level ``1 - alpha``.

        Returns
        -------
        DataFrame
        """
        graph, (course, note) = self.model._graph, self._course(covariates, start)
        piece = np.searchsorted(self.model._structure.knots, self._start(start), "right")
        table = self._square(lambda p: np.abs(graph.matrix(course(p).rates[piece])), "log", note, ci, alpha)
        if not ci:
            return table * (1 - 2 * np.eye(graph.size)) + 0.0
        diagonal = np.eye(graph.size, dtype=bool).ravel()
        flipped = 0.0 - table.loc[diagonal, ["estimate", "ci_upper", "ci_lower"]].to_numpy()
        table.loc[diagonal, ["estimate", "ci_lower", "ci_upper"]] = flipped
        return table

    def pmatrix(
        self, t: float, covariates: Any = None, *, start: float | None = None, ci: bool = False, alpha: float = 0.05
    ) -> Any:
        """Return the probability of each state (columns) a time `t` after being in each state (rows) at `start`.

        The other arguments are those of `qmatrix`.
        """
        graph, (course, note) = self.model._graph, self._course(covariates, start)
        length = _length(t, finite=True)

        def matrix(params: Floats) -> Floats:
            own = course(params)
            rates = np.repeat(own.rates[:, :, None], graph.size, axis=2)
            return advance(graph, own.knots, rates, np.eye(graph.size), own.start, np.array([own.start + length]))[:, 0]

        return self._square(matrix, "logit", note, ci, alpha)

    def sojourn(
        self, covariates: Any = None, *, start: float | None = None, ci: bool = False, alpha: float = 0.05
    ) -> Any:
        """Return the mean length of a stay that is under way at `start`, in each state that can be left.

        The arguments are those of `qmatrix`.
        """
        graph, (course, note) = self.model._graph, self._course(covariates, start)
        index = graph.index("state")[~graph.absorbing]
        return self._present(lambda p: course(p).stays().sum(axis=0)[~graph.absorbing], [index], "log", note, ci, alpha)

    def next_state(
        self, covariates: Any = None, *, start: float | None = None, ci: bool = False, alpha: float = 0.05
    ) -> Any:
        """Return the probability that a stay in each state (rows) ends with a move to each other (columns).

        The arguments are those of `qmatrix`.
        """
        course, note = self._course(covariates, start)
        return self._square(lambda p: course(p).next_states(), "logit", note, ci, alpha)

    def total_time(
        self,
        t: float = np.inf,
        covariates: Any = None,
        *,
        start: float | None = None,
        discount: float = 0.0,
        ci: bool = False,
        alpha: float = 0.05,
    ) -> Any:
        """Return the expected time in each state (columns) within `t` of being in each state (rows) at `start`.

        `discount` is a continuous rate: time `u` after the start counts ``exp(-discount * u)``. Without it or a
        horizon, the time in a state that is never left for good is infinite. The other arguments are those of
        `qmatrix`.
        """
        (course, note), limits = self._course(covariates, start), (_length(t), _length(discount, True, "discount"))
        whole = -np.expm1(-discount * t) / discount if discount else t
        return self._square(lambda p: course(p).times(*limits).sum(axis=0), "log", note, ci, alpha, np.array(whole))

    def entries(
        self,
        t: float = np.inf,
        covariates: Any = None,
        *,
        start: float | None = None,
        discount: float = 0.0,
        ci: bool = False,
        alpha: float = 0.05,
    ) -> Any:
        """Return the expected number of entries to each state (columns) within `t`, from each state (rows).

        Being in a state at the start is not an entry. The arguments are those of `total_time`.
        """
        (course, note), limits = self._course(covariates, start), (_length(t), _length(discount, True, "discount"))
        graph = self.model._graph
        most = np.where((graph.reach & graph.reach.T).sum(axis=0) > 1, np.inf, 1.0)
        return self._square(lambda p: course(p).entries(*limits), "log", note, ci, alpha, most)

    def passage_probability(
        self,
        to: Any,
        t: float = np.inf,
        covariates: Any = None,
        *,
        start: float | None = None,
        ci: bool = False,
        alpha: float = 0.05,
    ) -> Any:
        """Return the probability of reaching the state `to`, or any of a list, within `t` from each other state.

        The other arguments are those of `qmatrix`.
        """
        graph, (course, note), length = self.model._graph, self._course(covariates, start), _length(t)
        goal = predict.state_mask(graph, to, "to")
        others = ~goal & ~graph.absorbing

        def chance(params: Floats) -> Floats:
            return np.minimum(course(params).stopped(goal).entries(length, 0.0)[np.ix_(others, goal)].sum(axis=1), 1)

        return self._present(chance, [graph.index("from")[others]], "logit", note, ci, alpha)

    def passage_time(
        self, to: Any, covariates: Any = None, *, start: float | None = None, ci: bool = False, alpha: float = 0.05
    ) -> Any:
        """Return the mean time to first reach the state `to`, or any of a list, from each other state.

        It is infinite if that may never happen, so list death too. The other arguments are those of `qmatrix`.
        """
        graph, (course, note) = self.model._graph, self._course(covariates, start)
        goal = predict.state_mask(graph, to, "to")
        others = ~goal & ~graph.absorbing

        def mean(params: Floats) -> Floats:
            return course(params).stopped(goal).times(np.inf, 0.0).sum(axis=0)[np.ix_(others, ~goal)].sum(axis=1)

        return self._present(mean, [graph.index("from")[others]], "log", note, ci, alpha)

    def occupancy(
        self,
        times: ArrayLike,
        covariates: Any = None,
        *,
        state: Any = None,
        average: bool = False,
        start: float | None = None,
        ci: bool = False,
        alpha: float = 0.05,
    ) -> Any:
        """Return the probability of each state (columns) at each time (rows).

        Parameters
        ----------
        times : array_like
        covariates : dict, optional
            As in `qmatrix`. With `average`, the columns to set for everybody, which standardises the curves;
            a covariate that changes over time must be among them.
        state : label, optional
            The state at `start`. By default the first of the model's states or, with `average`, each subject's own.
        average : bool
            Average over the sample's subjects: with `state` over all, and otherwise over those at risk at `start`.
        start : float, optional
            By default the data's first time. It must be given for the subjects' own states if they enter at
            different times.
        ci, alpha
            As in `qmatrix`.

        Returns
        -------
        DataFrame
        """
        model = self.model
        if average:
            subjects, note = predict.standardised(model, start, state, covariates), "averaged over the sample"
        else:
            stack, note = self._profile(covariates, "move")
            if state is None:
                state = model.states[0]
                note = f"from {state} {note}".strip()
            shares = predict.known(model._graph, state, 1)
            subjects = predict.Subjects(stack, shares, pd.RangeIndex(1), self._start(start))
        at = predict.check_times(times, float(subjects.start))
        curves, axes = predict.forecast(model, subjects, at), [pd.Index(at, name="time"), model._graph.index("state")]
        note = self._with_start(note, start)
        return self._present(lambda p: np.minimum(curves(p).sum(axis=0), 1), axes, "logit", note, ci, alpha)

    def ematrix(self, covariates: Any = None, *, ci: bool = False, alpha: float = 0.05) -> Any:
        """Return the probability of each record (columns) in each true state (rows).

        The arguments are those of `qmatrix`, with the covariates of ``error_formula``.
        """
        structure, graph = self.model._structure, self.model._graph
        if not graph.confused.any():
            raise NotAvailableError("The model has no misclassification, so every state is recorded as it is.")
        stack, note = self._profile(covariates, "error")

        def matrix(params: Floats) -> Floats:
            return structure.recording(structure.predictors(params, stack, "error"))[:, :, 0]

        return self._present(matrix, [graph.index("true"), graph.index("recorded")], "logit", note, ci, alpha)

    def _effects(self, role: str) -> Ints:
        """Return the parameters of a role's covariates."""
        structure = self.model._structure
        span = structure.spans[role]
        own = np.unique(structure.parameter[(structure.predictor >= span.start) & (structure.predictor < span.stop)])
        return own[[not structure.layout.terms[j].endswith(".Intercept") for j in own]].astype(int)

    def _profile(self, covariates: Any, role: str) -> tuple[Floats, str]:
        if covariates is None:
            terms, unsure = self.model._structure.layout.terms, self._spread.undetermined
            loose = [self._names[j] for j in self._effects(role) if unsure[j] and not terms[j].endswith(".piece")]
            if loose:
                raise ValueError(
                    f"The data do not determine {few(loose)}, so results at the mean covariates would be arbitrary. "
                    "Give a profile with covariates=."
                )
        return predict.profile(self.model, covariates, role)

    def _start(self, start: float | None) -> float:
        if start is not None and (np.ndim(start) or not np.isfinite(start)):
            raise ValueError(f"start must be a finite time, not {start!r}.")
        return float(self.model._structure.start if start is None else start)

    def _with_start(self, note: str, start: float | None) -> str:
        """Add a default start to a note of what was assumed, unless it is 0."""
        default = self.model._structure.start
        return ", ".join(filter(None, [note, f"from time {default:.6g}" * (start is None and default != 0)]))

    def _course(self, covariates: Any, start: float | None) -> tuple[Callable[[Floats], Course], str]:
        structure, (stack, note) = self.model._structure, self._profile(covariates, "move")
        graph = structure.graph
        blank = Course(graph.size, graph.moves[0], graph.moves[1], np.empty(0), structure.knots, self._start(start))

        def course(params: Floats) -> Course:
            return replace(blank, rates=structure.piece_rates(params, stack)[:, :, 0])

        with np.errstate(over="ignore"):
            rates = course(self._fit.params).rates
        refuse_overflow(~((rates > 1e-100) & (rates < 1e100)) & (not self._has_flat))
        return course, self._with_start(note, start) if len(structure.knots) else note

    def _square(
        self, function: predict.Function, link: str, note: str, ci: bool, alpha: float, most: Floats | None = None
    ) -> Any:
        graph = self.model._graph
        return self._present(function, [graph.index("from"), graph.index("to")], link, note, ci, alpha, most)

    def _present(
        self,
        function: predict.Function,
        axes: list[pd.Index],
        link: str,
        note: str,
        ci: bool,
        alpha: float,
        most: Floats | None = None,
    ) -> Any:
        """Label a vector or a matrix, or tabulate it with intervals up to `most`, with a note of what was assumed."""
        if ci:
            index = pd.MultiIndex.from_product(axes) if len(axes) > 1 else axes[0]
            found = self._derive(function, index, link, None if most is None else (0.0, most))
            return found.summary_frame(alpha).rename_axis(columns=note or None)
        values = self._value(function)
        if len(axes) == 1:
            return pd.Series(values, axes[0], name=note or None)
        return pd.DataFrame(values, axes[0], axes[1].rename(f"{axes[1].name} ({note})" if note else axes[1].name))


def _length(value: float, finite: bool = False, name: str = "t") -> float:
    if (
        np.ndim(value)
        or not isinstance(value, int | float | np.number)
        or not value >= 0
        or (finite and np.isinf(value))
    ):
        raise ValueError(f"{name} must be one {'finite ' * finite}number from 0 up, not {value!r}.")
    return float(value)
