"""A continuous-time multi-state model of states that are seen only at visits."""

import zlib
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from ..base.model import FollowUpModel
from ..base.records import Observed
from ..base.report import Report
from ..base.resampling import Seed
from ..base.search import Search
from ..base.signature import Signature, fingerprint
from ..intake.columns import label
from ..intake.design import refuse_collinear
from ..intake.errors import DataError, few
from ..intake.expressions import caller_namespace
from ..intake.syntax import split_formula
from ..intake.table import Table
from ..numerics.arrays import Floats
from ..numerics.newton import Optimum
from . import audit, nesting, reading, sample, simulate, starts, structure, tracing
from .graph import Graph, label_lists, listed, pair
from .likelihood import PanelLikelihood
from .results import PanelMarkovResults
from .search import best_optimum


class PanelMarkov(FollowUpModel[PanelMarkovResults]):
    """A continuous-time Markov model of states seen at visits. Build one with `from_formula`.

    Each gap between two rows contributes the probability of every path that joins them, over its own length.
    """

    _results_class = PanelMarkovResults
    _structure: structure.Structure

    @classmethod
    def from_formula(
        cls,
        formula: str,
        data: Any,
        *,
        groups: str,
        time: str,
        transitions: Mapping[Any, Iterable[Any]],
        exact_states: Iterable[Any] = (),
        followed_until: str | float | None = None,
        exact_times: bool | str = False,
        censored_states: Mapping[Any, Iterable[Any]] | None = None,
        transition_formulas: Mapping[tuple[Any, Any], str] | None = None,
        shared: Mapping[str, Sequence[Sequence[tuple[Any, Any]]]] | None = None,
        knots: int | ArrayLike | None = None,
        stepwise: str | Sequence[str] = (),
        misclassification: Mapping[Any, Iterable[Any]] | None = None,
        error_formula: str = "~ 1",
        true_state: str | None = None,
        initial: Mapping[Any, float] | Sequence[float] | None = None,
        unscheduled: str | None = None,
        visit_formula: str = "~ 1",
        missing: str = "drop",
        weights: str | None = None,
        eval_env: Any = 0,
    ) -> Self:
        """Build the model from a row for each time that a subject was observed.

        Parameters
        ----------
        formula : str
            Such as ``"state ~ age"``. The right-hand side acts on the log intensity of every move. A row's
            covariates hold until the subject's next row.
        data : DataFrame
        groups, time : str
            The columns of the subject and of the time.
        transitions : dict
            The states that each state can move to in an instant, such as ``{1: [2, 3], 2: [1, 3]}``.
        exact_states : list
            Absorbing states whose time of entry is exact, such as death. Other absorbing states were entered at
            some time since the row before.
        followed_until : str or float, optional
            How long entry to `exact_states` was traced: a column, or one number, that gives the last time at which
            each survivor was known alive; or ``"last_row"`` if tracing stopped at each subject's last row. It must
            be stated unless survivors have closing rows, with a label from `censored_states`.
        exact_times : bool or str
            True, or a column: the previous state held until this row's time, and any change happened then.
        censored_states : dict, optional
            Labels that stand for a set of true states, such as ``{99: [1, 2]}``.
        transition_formulas : dict, optional
            Replaces the right-hand side for some moves, such as ``{(1, 2): "~ age + sex"}``.
        shared : dict, optional
            For a term or a design column, groups of moves that share its coefficient, such as
            ``{"age": [[(1, 2), (2, 3)]]}``. ``"Intercept"`` and ``"piece"`` are terms too.
        knots : list or int, optional
            The times at which the intensities change, or how many to put at quantiles of the changes of state.
        stepwise : list of str
            Covariates that climb with the clock, such as age, and are to hold at each row's value until the next
            and throughout a prediction. Any other such covariate is an error.
        misclassification : dict, optional
            What each true state may wrongly be recorded as, such as ``{1: [2], 2: [1]}``.
        error_formula : str
            Covariates of the log odds of each error against a correct record, from the record's own row.
        true_state : str, optional
            A column that marks the rows whose state is free of error.
        initial : dict or list, optional
            Probabilities of the first true state, for first rows that are censored or may be wrong. By default
            they are estimated.
        unscheduled : str, optional
            A column that marks the visits which the patient chose. Their times are then modelled, with a rate for
            each state, and every survivor needs a closing row or `followed_until`.
        visit_formula : str
            Covariates of the log rates of unscheduled visits.
        missing : {"drop", "raise"}
            What to do with a row that lacks a value which the likelihood needs. A subject's last row needs no
            covariates of the rates.
        weights : str, optional
            A column of whole numbers: how many subjects each one stands for.
        eval_env : int or mapping
            Where formulas look for names that are not columns.

        Returns
        -------
        PanelMarkov
        """
        if not split_formula(formula)[0]:
            raise ValueError(f"The formula needs the state on its left, as in 'state ~ 1', not {formula!r}.")
        if groups is None or time is None:
            raise ValueError("groups and time must name the columns of the subject and of the time.")
        for option, given in (("transition_formulas", transition_formulas), ("shared", shared)):
            if given is not None and not isinstance(given, Mapping):
                raise TypeError(f"{option} must be a dict, not a {type(given).__name__}.")
        if initial is not None:
            by_state = isinstance(initial, Mapping | pd.Series)
            initial = {label(k): float(v) for k, v in dict(initial).items()} if by_state else [*map(float, initial)]  # type: ignore[arg-type]
        options: dict[str, Any] = {
            "formula": formula,
            "groups": groups,
            "time": time,
            "transitions": label_lists("transitions", transitions, "{1: [2, 3], 2: [3]}"),
            "exact_states": listed(() if exact_states is None else exact_states),
            "followed_until": _followed_until(followed_until),
            "stepwise": [stepwise] if isinstance(stepwise, str) else list(() if stepwise is None else stepwise),
            "exact_times": label(exact_times) if isinstance(exact_times, np.bool_) else exact_times,
            "censored_states": label_lists("censored_states", censored_states, "{99: [1, 2]}"),
            "transition_formulas": {pair(m, "transition_formulas"): f for m, f in (transition_formulas or {}).items()},
            "shared": {k: [[pair(m, "Each group of shared") for m in g] for g in v] for k, v in (shared or {}).items()},
            "knots": knots if knots is None or isinstance(knots, Integral) else np.asarray(knots, float).tolist(),
            "misclassification": label_lists("misclassification", misclassification, "{1: [2], 2: [1]}"),
            "error_formula": error_formula,
            "true_state": true_state,
            "initial": initial,
            "unscheduled": unscheduled,
            "visit_formula": visit_formula,
            "missing": missing,
            "weights": weights,
        }
        _check_combination(options)
        formulas = [formula, *options["transition_formulas"].values(), error_formula, visit_formula]
        return cls._build(options, formulas, {"data": data}, caller_namespace(eval_env))

    @property
    def states(self) -> list[Any]:
        """The labels of the states, in the order of every matrix."""
        return self._graph.states

    def pairs(self) -> pd.DataFrame:
        """Count the gaps by the record at their start (rows) and at their end (columns)."""
        return audit.pairs(self._sample, self._graph)

    def audit(self) -> Report:
        """Describe what was observed, and how, without a fit.

        Returns
        -------
        Report
            Kinds of observation, pairs of states, lengths of gaps and what they vary with, and findings that each
            say what to do.
        """
        return audit.audit(self._sample, self._structure, self._options)

    def simulate(
        self, params: ArrayLike | Mapping[str, float], *, rng: Seed = None, visits: ArrayLike | None = None
    ) -> pd.DataFrame:
        """Draw new histories for the subjects, from their first states and with their covariates.

        Parameters
        ----------
        params : array_like or mapping
        rng : int or Generator, optional
        visits : array_like, optional
            Times of scheduled visits, the same for all; follow-up runs from the first to the last. By default each
            subject starts at its own first time, with gaps drawn from the observed ones and a length of follow-up
            drawn from the reverse Kaplan-Meier estimate, so that no schedule depends on the subject's outcome.

        Returns
        -------
        DataFrame
            Data that the same ``from_formula`` call reads. Subjects with weights are repeated and numbered anew.
        """
        return simulate.simulate(self, self._vector(params), np.random.default_rng(rng), visits)

    @cached_property
    def _graph(self) -> Graph:
        return Graph.of(self._options)

    @property
    def _likelihood(self) -> PanelLikelihood:
        return self._observed.likelihood  # type: ignore[return-value]

    def _read(self, frames: dict[str, pd.DataFrame]) -> dict[str, Table]:
        return {"data": reading.read(frames["data"], self._options, self._scope, self._graph)}

    def _select(self, tables: dict[str, Table]) -> sample.Sample:
        return reading.select(tables["data"], self._options, self._scope, self._graph)

    def _learn(self) -> dict[str, Any]:
        return structure.learn(self._sample, self._options, self._scope, self._graph)

    def _arrange(self, learned: dict[str, Any]) -> structure.Structure:
        return structure.arrange(learned, self._options, self._scope, self._graph)

    def _observe(self) -> Observed:
        rows = self._sample
        likelihood = PanelLikelihood(rows, self._structure)
        return Observed(likelihood, likelihood.scaling, rows.weights, rows.ids, rows.table)

    def _check_estimable(self) -> None:
        rows, knots = self._sample, self._structure.knots
        if len(late := knots[knots >= rows.time[rows.ends].max()]):
            raise DataError(f"No follow-up is later than the knots {few(late)}. Give them in the unit of the times.")
        if self._graph.confused.any() and not rows.noisy.any():
            raise DataError("Every row is marked as a true state, so no error can be seen. Drop misclassification=.")
        for part, whitening in zip(self._structure.parts, self._likelihood.whitenings):
            refuse_collinear(whitening, part.names, f"the {part.role}s' formula")

    def _start(self) -> Floats:
        return self._likelihood.constant(starts.crude_predictors(self._sample, self._structure))

    def _maximize(self, start: Floats, weights: Floats, search: Search) -> tuple[Optimum, dict[str, Any]]:
        return best_optimum(self._likelihood, start, weights, search), {}

    def _facts(self) -> dict[str, str]:
        rows = self._sample
        counts = audit.kinds(rows, self._graph)
        facts = {"Rows": rows.row_weights @ ~rows.added, "Gaps": rows.row_weights[rows.ends].sum()}
        facts |= {kind.capitalize(): count for kind, count in counts.items() if kind != "first rows"}
        facts["Subjects with one row"] = rows.row_weights[rows.first & rows.last].sum()
        return {name: f"{int(count):,}" for name, count in facts.items() if count}

    def _conventions(self) -> list[str]:
        return audit.conventions(self._sample, self._structure, self._options)

    def _biases(self) -> list[str]:
        return audit.biases(self._sample, self._graph, self._options)

    def _signature(self) -> Signature:
        rows, ends = self._sample, self._sample.ends
        # A label is known by its text, since another graph may number the same states differently.
        names = [sorted(map(str, np.array(self.states, object)[members])) for members in self._graph.sets]
        record = np.array([zlib.crc32(repr(name).encode()) / 2**32 for name in names])[rows.record]
        weights, length = rows.row_weights, rows.time[ends] - rows.time[ends - 1]
        signature = {
            "states and times": fingerprint(weights[ends], length, record[ends - 1], record[ends]),
            "exactly timed moves": fingerprint(weights[ends], 1.0 * rows.held[ends], 1.0 * rows.jump[ends]),
            "first states": fingerprint(weights[rows.opening & rows.noisy], record[rows.opening & rows.noisy]),
        }
        if self._options["unscheduled"] is not None:
            signature["times of visits"] = fingerprint(weights[ends], length * rows.unscheduled[ends])
        return signature

    def _lacks(self, other: "PanelMarkov") -> str | None:
        samples = (self._sample, other._sample) if self._tables and other._tables else None
        return nesting.lacks(self._structure, other._structure, samples)

    def _endog_exog(self) -> tuple[Floats, Floats]:
        rows, own = self._sample, self._structure
        part = own.parts[0]
        labels = self._graph.index("", records=True).to_numpy()
        return labels[rows.record[rows.ends]], part.design.matrix(rows.table.take(rows.ends - 1))


def _followed_until(given: Any) -> str | float | None:
    if given is None or isinstance(given, str):
        return given
    if isinstance(given, bool) or not isinstance(given, Real) or not np.isfinite(float(given)):
        raise TypeError("followed_until must be 'last_row', the name of a column, or one finite time.")
    return float(given)


def _check_combination(options: Mapping[str, Any]) -> None:
    """Refuse options that would have no effect."""
    errors = any(options["misclassification"].values())
    traced = options["exact_states"] or options["unscheduled"] or options["exact_times"] is True
    for option, given, needs, present in (
        ("followed_until", options["followed_until"] not in (None, tracing.LAST_ROW), "exact_states", traced),
        ("visit_formula", split_formula(options["visit_formula"])[1] != "1", "unscheduled", options["unscheduled"]),
        ("error_formula", split_formula(options["error_formula"])[1] != "1", "misclassification", errors),
        ("true_state", options["true_state"] is not None, "misclassification", errors),
        ("initial", options["initial"] is not None, "misclassification", errors or options["censored_states"]),
    ):
        if given and not present:
            raise ValueError(f"{option} has no effect without {needs}=.")
    for option in ("true_state", "unscheduled"):
        if isinstance(options[option], bool):
            raise TypeError(f"{option} must be the name of a column of True and False.")
