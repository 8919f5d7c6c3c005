"""Refits under the shortcuts that panel data invite."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from ..base.covariance import Covariance
from ..base.records import Recipe
from ..base.resampling import shortcut_fit
from ..base.search import Search
from ..intake.syntax import split_formula
from ..numerics.arrays import Floats, Ints, Mask, run_starts, sum_by
from .starts import pair_sums
from .structure import CONSTANT, INTERCEPT
from .tracing import LAST_ROW

if TYPE_CHECKING:
    from .model import PanelMarkov

_STATE, _TIME, _ALIVE = "shortcut_state_", "shortcut_time_", "shortcut_alive_"
_NO_ERRORS: dict[str, Any] = {"misclassification": {}, "error_formula": CONSTANT, "true_state": None}
_NO_VISITS: dict[str, Any] = {"unscheduled": None, "visit_formula": CONSTANT}


def shortcut_fits(model: "PanelMarkov", covariance: Covariance) -> dict[str, pd.DataFrame]:
    """Fit each shortcut that applies, with the fit's kind of covariance."""

    def estimate(rows: Ints, record: Ints, time: Floats, options: dict[str, Any]) -> Any:
        other = _rebuilt(model, rows, record, time, options)
        return other._estimate(None, Search(), covariance.of_subjects(model.ids.get_indexer(other.ids)))

    return {shortcut[0]: shortcut_fit(partial(estimate, *shortcut[1:])) for shortcut in _shortcuts(model)}


def _shortcuts(model: "PanelMarkov") -> Iterator[tuple[str, Ints, Ints, Floats, dict[str, Any]]]:
    """Give each shortcut's rows of the sample, their records and times, and the options that it changes."""
    sample, graph = model._sample, model._graph
    every, time, latest = np.arange(len(sample.time)), sample.time, sample.latest
    if not sample.held[sample.ends].all():
        named = np.flatnonzero(latest < graph.size)
        seen = {
            "exact_times": True,
            "initial": None,
            **_NO_ERRORS,
            **_NO_VISITS,
            **_joined(model, latest, graph.direct),
        }
        yield "single_jump", named, latest[named], time[named], seen

        # The move is a further row, halfway through its gap, with the covariates of that gap.
        before = np.roll(latest, 1)
        moved = np.flatnonzero(~sample.first & ~sample.jump & (latest != before) & (before < graph.size))
        named = np.setdiff1d(named, moved[sample.final[latest[moved]]], assume_unique=True)
        times = np.r_[time[named], (time[moved - 1] + time[moved]) / 2]
        order = np.argsort(np.r_[2 * named, 2 * moved - 1])
        yield "midpoint", np.r_[named, moved - 1][order], latest[np.r_[named, moved]][order], times[order], seen

    subject, first = sample.subject, np.flatnonzero(sample.first)
    gaps = sum_by(subject, 1.0 * ~sample.first, len(first))
    step = (time[sample.last] - time[first]) / np.maximum(gaps, 1)
    yield "equal_gaps", every, sample.record, time[first][subject] + (every - first[subject]) * step[subject], {}
    if (sample.jump & ~sample.held).any():
        yield "death_at_visit", every, sample.record, time, {"exact_states": []}
    if graph.confused.any():
        ignored = {**_NO_ERRORS, **_joined(model, latest, graph.reach), "initial": None}
        yield "no_errors", every, sample.record, time, ignored
    if len(model._structure.visited):
        yield "ignorable_visits", every, sample.record, time, _NO_VISITS


def _joined(model: "PanelMarkov", records: Ints, explained: Mask) -> dict[str, Any]:
    """Add a constant rate for each pair of records that the shortcut could not otherwise explain."""
    graph, size = model._graph, model._graph.size
    seen = pair_sums(model._sample, records, len(graph.sets))[:size, :size] > 0
    added = graph.pairs(np.nonzero(seen & ~explained & ~np.eye(size, dtype=bool)))
    moves = {state: list(model._options["transitions"].get(state, [])) for state in graph.states}
    for origin, target in added:
        moves[origin].append(target)
    return {
        "transitions": moves,
        "transition_formulas": model._options["transition_formulas"] | dict.fromkeys(added, CONSTANT),
    }


def _rebuilt(model: "PanelMarkov", rows: Ints, record: Ints, time: Floats, options: dict[str, Any]) -> "PanelMarkov":
    """Build the model on other records and times, with the designs and knots that it has learned."""
    graph, own, learned = model._graph, model._options, model._recipe.learned or {}
    table = model._sample.table.take(rows, model._tables["data"].columns)
    states = pd.Categorical.from_codes(record, pd.Index([*graph.labels, _ALIVE], tupleize_cols=False))
    # The sample already has its closing rows, which need a label to be read again.
    censored = own["censored_states"] | {
        _ALIVE: [state for state, exact in zip(graph.states, graph.exact) if not exact]
    }
    frame = table.assign({_STATE: states, _TIME: time}).frame()
    formula = f"{_STATE} ~ {split_formula(own['formula'])[1]}"
    designs = learned["designs"] | {"move": {CONSTANT: INTERCEPT} | learned["designs"]["move"]}
    scope = replace(model._scope, columns=model._scope.columns | {_STATE: _STATE})
    options = own | options | {"formula": formula, "time": _TIME, "missing": "drop"}
    options |= {"censored_states": censored, "followed_until": LAST_ROW}
    learned = learned | {"designs": designs}
    if not options["misclassification"] and options["initial"] is None:
        opens = run_starts(model._sample.subject[rows]) & (record >= graph.size)
        learned["first"] = np.flatnonzero(graph.sets[np.unique(record[opens])].any(axis=0)).tolist()
    return type(model)(Recipe(options, scope, learned), {"data": frame})
