"""Profiles of covariates, and the probability of each state over time for new or observed subjects."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from ..intake.errors import DataError, check_choice, few, no_such_column
from ..intake.expressions import split_formula
from ..intake.table import Table, as_frame
from ..numerics.arrays import Floats, Ints, Mask, sum_by
from .graph import Graph, listed
from .quantities import advance
from .sample import records

if TYPE_CHECKING:
    from .model import PanelMarkov

Function = Callable[[Floats], Floats]


@dataclass(frozen=True)
class Subjects:
    """Stacked covariates, and a function of the parameters that gives each one's distribution over the states."""

    stack: Floats
    shares: Function
    index: pd.Index


def stack_new(model: "PanelMarkov", new: pd.DataFrame, role: str) -> Floats:
    """Evaluate one role's designs on new rows."""
    structure = model._structure
    names = structure.columns(role)
    labels = {name for part in structure.parts for name in part.design.label_columns}
    return structure.stack(Table.read(new, names, labels).complete(names, "raise"), role)


def profile(model: "PanelMarkov", covariates: Any, role: str) -> tuple[Floats, str]:
    """Return one profile's stacked covariates, and what was assumed if none were given."""
    structure = model._structure
    if covariates is None:
        return structure.means[:, None].copy(), "at the sample's mean covariates" * bool(structure.columns(role))
    frame = as_frame(covariates)
    if len(frame) != 1:
        raise ValueError(f"covariates must be one profile, such as a dict, not {len(frame)} rows. Use predict.")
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


def observed(model: "PanelMarkov", state: Any = None, fixed: Any = None) -> tuple[Subjects, Ints]:
    """Describe the subjects that have a gap by their first rows, perhaps with a state or some covariates set."""
    sample, structure = model._sample, model._structure
    rows = np.flatnonzero(sample.first & ~sample.last)
    table, index = sample.table.take(rows, structure.columns("move")), sample.ids[sample.subject[rows]]
    if fixed is None:
        stack = structure.stack(table, "move")
    else:
        given = as_frame(fixed)
        if len(given) != 1:
            raise ValueError("covariates must give one value for each column that is to be set.")
        if unknown := [name for name in given.columns if name not in structure.columns("move")]:
            raise no_such_column(unknown[0], structure.columns("move"))
        stack = stack_new(model, table.frame().assign(**given.to_dict("records")[0]), "move")
    if state is not None:
        return Subjects(stack, known(structure.graph, state, len(rows)), index), rows

    def shares(params: Floats) -> Floats:
        out = sample.possible[:, rows].astype(float)
        out[:, sample.opening[rows]] = first_states(model, params, rows[sample.opening[rows]])
        return out

    return Subjects(stack, shares, index), rows


def first_states(model: "PanelMarkov", params: Floats, rows: Ints) -> Floats:
    """Return the distribution of the first state of subjects in whom it was not given."""
    sample, structure = model._sample, model._structure
    logits = structure.predictors(params, np.repeat(structure.means[:, None], len(rows), axis=1), "initial")
    return structure.first_state(logits, sample.possible[:, rows] | sample.noisy[rows])


def read_new(model: "PanelMarkov", new: Any, state: Any) -> Subjects:
    """Describe new subjects, one to a row, whose state is given once or in the formula's column."""
    frame, graph, formula = as_frame(new), model._graph, model._options["formula"]
    if len(frame) == 0:
        raise DataError("The new data have no rows.")
    stack = stack_new(model, frame, "move")
    if state is not None:
        return Subjects(stack, known(graph, state, len(frame)), frame.index)
    names = model._scope.used([split_formula(formula)[0]])
    if absent := [name for name in names if name not in frame.columns]:
        raise DataError(f"The new data have no column {absent[0]!r}. Add the state at the landmark, or pass state=.")
    table = Table.read(frame, names, names).complete(names, "raise")
    record = records(table, formula, model._scope, graph)
    table.refuse((record < 0) | (record >= graph.size), "The state is censored", "Give the state at the landmark.")
    return Subjects(stack, lambda params: np.eye(graph.size)[:, record], frame.index)


def start_time(model: "PanelMarkov", given: float | None, own_states: bool, option: str) -> float:
    """Return when a forecast starts: at 0 by default, unless it is from states that were first seen later."""
    if given is None and own_states and model._sample.time[model._sample.first].any():
        raise ValueError(
            f"The subjects' first rows are not all at time 0, so say with {option}= when they are taken to be in "
            f"their first states. With {option}=0 and no knots, times count from each subject's first row."
        )
    return 0.0 if given is None else given


def check_times(times: ArrayLike | None, start: float) -> Floats:
    """Read the times of a forecast."""
    at = np.atleast_1d(np.asarray([] if times is None else times, float))
    if at.ndim != 1 or len(at) == 0 or not np.isfinite([*at, start]).all() or (at < start).any():
        raise ValueError(f"times must be a list of finite times, none before the start at {start:g}.")
    return at


def forecast(model: "PanelMarkov", subjects: Subjects, start: Floats | float, times: Floats) -> Function:
    """Return the function of the parameters that gives probabilities by subject, time and state."""
    structure = model._structure
    return lambda params: advance(
        structure.graph,
        structure.knots,
        structure.piece_rates(params, subjects.stack),
        subjects.shares(params),
        start,
        times,
    )


def pooled(subjects: Subjects, weights: Floats) -> Subjects:
    """Merge subjects with the same covariates, giving each kind its share of the whole."""
    _, one, kind = np.unique(subjects.stack, axis=1, return_index=True, return_inverse=True)

    def shares(params: Floats) -> Floats:
        return sum_by(kind.ravel(), (subjects.shares(params) * weights / weights.sum()).T, len(one)).T

    return Subjects(subjects.stack[:, one], shares, subjects.index[one])


def prediction(
    model: "PanelMarkov", new: Any, which: str, times: ArrayLike | None, landmark: float | None, state: Any
) -> tuple[Function, pd.Index, pd.Index]:
    """Return a function of the parameters, and the labels of the rows and the columns of its value."""
    check_choice("which", which, ("survival", "occupancy", "cumulative_incidence"))
    landmark = start_time(model, landmark, new is None and state is None, "landmark")
    graph, at = model._graph, check_times(times, landmark)
    subjects = observed(model, state)[0] if new is None else read_new(model, new, state)
    function, columns = forecast(model, subjects, landmark, at), pd.Index(at, name="time")
    if which != "occupancy" and not graph.absorbing.any():
        raise ValueError(f"With no absorbing state there is no {which}. Use which='occupancy'.")
    if which == "survival":
        return lambda params: np.minimum(function(params) @ ~graph.absorbing, 1), subjects.index, columns
    shown = graph.absorbing | (which == "occupancy")
    labels = pd.MultiIndex.from_product([graph.index("state")[shown], columns])
    return lambda params: function(params)[:, :, shown].swapaxes(1, 2).reshape(-1, len(labels)), subjects.index, labels
