"""Profiles of covariates, and the probability of each state over time for new or observed subjects."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from ..intake.errors import DataError, check_choice, few
from ..intake.profiles import is_profile, refuse_changing, refuse_unknown_names, set_for_all
from ..intake.syntax import split_formula
from ..intake.table import Table, as_frame
from ..numerics.arrays import Floats, Ints, Mask, sum_by
from . import landmarks, reading
from .graph import Graph, listed
from .quantities import advance
from .sample import Sample
from .tracing import LAST_ROW, tracing_column

if TYPE_CHECKING:
    from .model import PanelMarkov

Function = Callable[[Floats], Floats]
_ROW = " row"


@dataclass(frozen=True)
class Subjects:
    """Stacked covariates, and a function of the parameters that gives each one's distribution over the states.

    That distribution holds at the time `start`, which is one for all or one for each.
    """

    stack: Floats
    shares: Function
    index: pd.Index
    start: Floats | float


def stack_new(model: "PanelMarkov", new: pd.DataFrame, role: str) -> Floats:
    """Evaluate one role's designs on new rows."""
    structure = model._structure
    names = structure.columns(role)
    labels = {name for part in structure.parts for name in part.design.label_columns}
    return structure.stack(Table.read(new, names, labels).complete(model._scope.required(names), "raise"), role)


def profile(model: "PanelMarkov", covariates: Any, role: str) -> tuple[Floats, str]:
    """Return one profile's stacked covariates, and what was assumed if none were given."""
    structure = model._structure
    if covariates is None:
        return structure.means[:, None].copy(), "at the sample's mean covariates" * bool(structure.columns(role))
    frame = as_frame(covariates)
    if len(frame) != 1:
        raise ValueError(f"covariates must be one profile, such as a dict, not {len(frame)} rows. Use predict.")
    refuse_unknown_names(frame.columns, structure.columns("move", "visit", "error"), [model._options["groups"]])
    return stack_new(model, frame, role), ""


def state_mask(graph: Graph, states: Any, option: str) -> Mask:
    """Read one state or several."""
    codes = graph.codes(listed(states))
    if len(codes) == 0 or ((codes < 0) | (codes >= graph.size)).any():
        raise ValueError(f"{option} must be among the states {few(graph.states, 30)}, not {states!r}.")
    return np.isin(np.arange(graph.size), codes)


def known(graph: Graph, state: Any, count: int) -> Function:
    """Put all subjects in one state."""
    mask = state_mask(graph, [state], "state")
    return lambda params: np.repeat(mask[:, None], count, axis=1).astype(float)


def fitted_subjects(model: "PanelMarkov", landmark: float | None, state: Any, option: str) -> tuple[Subjects, Ints]:
    """Describe the fitted subjects who are at risk at a landmark, and return their latest rows.

    Each is in `state`, or else as its own rows up to the landmark say. `option` is the landmark's name.
    """
    rows, start = model._sample, model._structure.start if landmark is None else landmark
    if landmark is None and np.ptp(rows.time[rows.first]) > 0:
        raise ValueError(
            f"The subjects enter at different times, so say with {option}= when the forecast begins. It is for "
            "those who are at risk then."
        )
    at = np.full(len(rows.ids), float(start))
    has_gap = ~rows.last[rows.first]
    return _at_landmark(model, rows, at, landmarks.followed_to(rows, at) & has_gap, state)


def _at_landmark(model: "PanelMarkov", rows: Sample, at: Floats, followed: Mask, state: Any) -> tuple[Subjects, Ints]:
    structure, (latest, alive) = model._structure, landmarks.latest_rows(rows, at)
    if not (at_risk := alive & followed).any():
        raise DataError(
            "Nobody is at risk at the landmark: each subject enters later, is absorbed by then, or has its follow-up "
            "closed before it. To predict from any time, give covariates and a state."
        )
    latest, at, names = latest[at_risk], at[at_risk], structure.columns("move")
    table = landmarks.covariates_at(rows, latest, names).complete(model._scope.required(names), "raise")
    if state is None:
        shares = landmarks.filtered(rows, structure, latest, at, model._options["exact_times"] is True)
    else:
        shares = known(structure.graph, state, len(latest))
    return Subjects(structure.stack(table, "move"), shares, rows.ids[at_risk], at), latest


def standardised(model: "PanelMarkov", start: float | None, state: Any, covariates: Any) -> Subjects:
    """Describe the sample with some covariates set: all of it in one `state`, or those at risk in their own."""
    rows, structure, names = model._sample, model._structure, model._structure.columns("move")
    if state is None:
        subjects, chosen = fitted_subjects(model, start, None, "start")
        shares, begin = subjects.shares, float(np.max(subjects.start))
    else:
        chosen = np.flatnonzero(rows.first & ~rows.last)
        shares, begin = known(structure.graph, state, len(chosen)), structure.start if start is None else start
    held = set_for_all(covariates, names, len(chosen))
    refuse_changing(rows.table.take(rows.ends - 1, names).changing(names), held)
    stack = structure.stack(landmarks.covariates_at(rows, chosen, names).assign(held), "move")
    return _pooled(Subjects(stack, shares, rows.ids[rows.subject[chosen]], begin), rows.row_weights[chosen])


def first_states(model: "PanelMarkov", params: Floats, rows: Ints) -> Floats:
    """Return the distribution of the first state of subjects in whom it was not given."""
    sample, structure = model._sample, model._structure
    logits = structure.predictors(params, np.repeat(structure.means[:, None], len(rows), axis=1), "initial")
    return structure.first_state(logits, sample.possible[:, rows] | sample.noisy[rows])


def read_new(model: "PanelMarkov", new: Any, landmark: float | None, state: Any) -> Subjects:
    """Describe new subjects by their histories or, with no times or with one `state` for all, one to a row."""
    frame, graph, options, structure = as_frame(new), model._graph, model._options, model._structure
    if len(frame) == 0:
        raise DataError("The new data have no rows.")
    names = model._scope.used([split_formula(options["formula"])[0]])
    if is_profile(new):
        flags = [options[key] for key in ("time", *reading.FLAGS) if not isinstance(options[key], bool | None)]
        known_names = [*structure.columns("move", "visit", "error"), *names, *flags]
        refuse_unknown_names(frame.columns, known_names, [options["groups"]])
    start = structure.start if landmark is None else landmark
    if state is not None:
        return Subjects(stack_new(model, frame, "move"), known(graph, state, len(frame)), frame.index, start)
    if absent := [name for name in names if name not in frame.columns]:
        raise DataError(f"The new data have no column {absent[0]!r}. Add the state at the landmark, or pass state=.")
    if options["time"] in frame.columns:
        return _read_histories(model, frame, landmark)
    table = Table.read(frame, names, names, declared=dict.fromkeys(names, graph.labels)).complete(names, "raise")
    record = reading.records(table, options["formula"], model._scope, graph)
    remedy = f"Give the state at the landmark, or the subject's history with {options['time']!r}."
    table.refuse((record < 0) | (record >= graph.size), "The state is censored", remedy)
    return Subjects(stack_new(model, frame, "move"), lambda params: np.eye(graph.size)[:, record], frame.index, start)


def _read_histories(model: "PanelMarkov", frame: pd.DataFrame, landmark: float | None) -> Subjects:
    structure, graph, own = model._structure, model._graph, model._options
    options = own | {"weights": None, "missing": "raise"}
    # A number closes the fitted study's follow-up, and says nothing of new subjects.
    if tracing_column(own["followed_until"]) not in frame.columns:
        options["followed_until"] = LAST_ROW
    if by_row := own["groups"] not in frame.columns:
        if frame[own["time"]].nunique() > 1:
            raise DataError(f"The new rows have different times and no {own['groups']!r}. Say whose each row is.")
        frame, options["groups"] = frame.assign(**{_ROW: np.arange(len(frame))}), _ROW
    table = reading.read(frame, options, model._scope, graph)
    visited = np.isin(np.arange(graph.size), structure.visited)
    rows = reading.select_histories(table, options, model._scope, graph, visited, landmark)
    if lost := table.without_empty_rows().subjects[1].difference(rows.ids).tolist():
        raise DataError(f"Covariates are missing for the subjects {few(lost)}. Fill them in.")
    rows.table.refuse(
        rows.opening & ~((structure.prior > 0) @ rows.possible),
        "A first row's true state is not known, and the model has no probabilities for it,",
        "Start each history with a state that is known" + ", marked as a true state." * bool(graph.confused.any()),
    )
    last = np.flatnonzero(rows.last)
    at = rows.time[last - rows.added[last]] if landmark is None else np.full(len(last), float(landmark))
    # A history may just stop before the landmark, but a closing row says that follow-up did.
    says_only_alive = (rows.record[last] >= graph.size) & (graph.sets | rows.final)[rows.record[last]].all(axis=1)
    subjects = _at_landmark(
        model, rows, at, landmarks.followed_to(rows, at) | ~(says_only_alive | rows.ended[last]), None
    )[0]
    return replace(subjects, index=frame.index[subjects.index]) if by_row else subjects


def check_times(times: ArrayLike | None, start: float) -> Floats:
    """Read the times of a forecast."""
    at = np.atleast_1d(np.asarray([] if times is None else times, float))
    if at.ndim != 1 or len(at) == 0 or not np.isfinite([*at, start]).all() or (at < start - 1e-9 * abs(start)).any():
        raise ValueError(f"times must be a list of finite times, none before the start at {start:g}.")
    return at


def forecast(model: "PanelMarkov", subjects: Subjects, times: Floats) -> Function:
    """Return the function of the parameters that gives probabilities by subject, time and state."""
    structure = model._structure
    return lambda params: advance(
        structure.graph,
        structure.knots,
        structure.piece_rates(params, subjects.stack),
        subjects.shares(params),
        subjects.start,
        times,
    )


def _pooled(subjects: Subjects, weights: Floats) -> Subjects:
    """Merge subjects with the same covariates, giving each kind its share of the whole."""
    _, one, kind = np.unique(subjects.stack, axis=1, return_index=True, return_inverse=True)

    def shares(params: Floats) -> Floats:
        return sum_by(kind.ravel(), (subjects.shares(params) * weights / weights.sum()).T, len(one)).T

    return Subjects(subjects.stack[:, one], shares, subjects.index[one], subjects.start)


def prediction(
    model: "PanelMarkov", new: Any, which: str, times: ArrayLike | None, landmark: float | None, state: Any
) -> tuple[Function, pd.Index, pd.Index]:
    """Return a function of the parameters, and the labels of the rows and the columns of its value."""
    check_choice("which", which, ("survival", "occupancy", "cumulative_incidence"))
    if landmark is not None and (np.ndim(landmark) or not np.isfinite(landmark)):
        raise ValueError(f"landmark must be one finite time, not {landmark!r}.")
    if new is None:
        subjects = fitted_subjects(model, landmark, state, "landmark")[0]
    else:
        subjects = read_new(model, new, landmark, state)
    graph, at = model._graph, check_times(times, float(np.max(subjects.start)))
    function, columns = forecast(model, subjects, at), pd.Index(at, name="time")
    if which != "occupancy" and not graph.absorbing.any():
        raise ValueError(f"With no absorbing state there is no {which}. Use which='occupancy'.")
    if which == "survival":
        return lambda params: np.minimum(function(params) @ ~graph.absorbing, 1), subjects.index, columns
    shown = graph.absorbing | (which == "occupancy")
    labels = pd.MultiIndex.from_product([graph.index("state")[shown], columns])
    return lambda params: function(params)[:, :, shown].swapaxes(1, 2).reshape(-1, len(labels)), subjects.index, labels
