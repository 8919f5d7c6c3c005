"""What the fit says of each subject's unseen history, given all of that subject's records."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from ..intake.errors import DataError
from ..intake.table import Table, as_frame
from ..numerics.arrays import Floats, Ints, Mask, Timeline, sum_by
from ..numerics.expm import TRACE, product
from .recursion import Recursion, sweep
from .sample import Sample
from .steps import Steps, build_steps, locate
from .structure import Structure

if TYPE_CHECKING:
    from .model import PanelMarkov


def true_states(model: "PanelMarkov", params: Floats) -> pd.DataFrame:
    """Give each row its state on the likeliest sequence, and the probability of each state."""
    sample, graph = model._sample, model._graph
    steps = build_steps(sample, model._structure)
    found = sweep(model._structure, steps, params, 0, lambda here: np.vstack([here.posterior, _likeliest(here)]))
    rows = _at_rows(np.vstack([sample.possible, sample.possible.argmax(axis=0)]), steps, found)
    frame = _in_callers_order(sample, rows[:-1], graph.index(""))
    codes = sample.in_callers_order(rows[-1]).fillna(-1).to_numpy(int)
    frame.insert(0, "likeliest", pd.Categorical.from_codes(codes, graph.index("")))
    return frame


def between_visits(model: "PanelMarkov", params: Floats, times: Any) -> pd.DataFrame:
    """Give the probability of each state at times within follow-up."""
    sample, structure, groups, name = model._sample, model._structure, model._options["groups"], model._options["time"]
    listed = np.ndim(times) == 2 or isinstance(times, dict)
    if listed:
        table = Table.read(as_frame(times), [name], (), groups).complete([groups, name], "raise")
        subject, time = sample.ids.get_indexer(table.subjects[1])[table.subjects[0]], table.numbers(name)
        table.refuse(subject < 0, "The subject is not in the fitted data", "Ask about subjects that the fit has seen.")
    else:
        common = np.atleast_1d(np.asarray(times, float))
        if not np.isfinite(common).all():
            raise ValueError("times must be finite.")
        subject, time = np.repeat(np.arange(len(sample.ids)), len(common)), np.tile(common, len(sample.ids))
    found, covered = smoothed(sample, structure, params, subject, time)
    if listed:
        table.refuse(~covered, f"{name!r} is outside follow-up", "Use predict for later times.")
    elif not covered.any():
        raise DataError("None of the times is within any subject's follow-up.")
    index = pd.MultiIndex.from_arrays([sample.ids[subject], time], names=[groups, name])
    return pd.DataFrame(found.T, index, structure.graph.index("state"))[covered]


def smoothed(sample: Sample, structure: Structure, params: Floats, subject: Ints, time: Floats) -> tuple[Floats, Mask]:
    """Return the probability of each state, (states, times), given all of a subject's records.

    Also tell which times the records cover: those within follow-up, and those after an absorption.
    """
    row, at, inside = locate(sample, subject, time)
    last = np.flatnonzero(sample.last)[subject]
    ended = ~at & (time > sample.time[last]) & ~(~structure.graph.absorbing @ sample.possible[:, last])
    steps = build_steps(sample, structure, (row[inside], time[inside]))
    found = sweep(structure, steps, params, 0, lambda here: here.posterior)
    out = _at_rows(sample.possible, steps, found)[:, np.where(ended, last, row)]
    out[:, inside] = found[:, Timeline.of(steps.row, steps.time).search(row[inside], time[inside])]
    return out, at | inside | ended


def unseen_moves(model: "PanelMarkov", params: Floats) -> pd.DataFrame:
    """Give each row the expected number of each move inside the gap that ends there."""
    sample, graph = model._sample, model._graph
    steps, names = build_steps(sample, model._structure), graph.names(graph.moves)
    found = sweep(model._structure, steps, params, 0, lambda here: _moves(here, len(names)))
    counts = sample.with_added_rows(sum_by(steps.row, found.T, len(sample.time)).T)
    return _in_callers_order(sample, np.vstack([counts, counts.sum(axis=0)]), pd.Index([*names, "total"]))


def _moves(here: Recursion, count: int) -> Floats:
    """Add to each rate's score its integral over the time at risk, which leaves the expected number of moves."""
    own = here.generators
    traced = replace(
        own,
        origin=np.tile(own.origin, 2),
        target=np.tile(own.target, 2),
        flow=np.vstack([own.flow, 0 * own.flow]),
        drain=np.vstack([own.drain, TRACE * own.drain]),
    )
    found = product(traced, here.before[None], here.right, 1)
    score, at_risk = np.split(found.gradient / (found.forward[0] * here.right).sum(axis=0), 2)
    return np.maximum(score - at_risk / TRACE, 0)[:count] * ~here.steps.held


def _at_rows(given: Floats, steps: Steps, found: Floats) -> Floats:
    """Put values of steps at their rows. First rows with a known state have no step, and keep what is given."""
    out = given.astype(float)
    out[:, steps.row[steps.closes]] = found[:, steps.closes]
    return out


def _in_callers_order(sample: Sample, values: Floats, columns: pd.Index) -> pd.DataFrame:
    rows = np.column_stack([sample.in_callers_order(row) for row in values])
    return pd.DataFrame(rows, sample.table.index, columns.rename(None))


def _likeliest(here: Recursion) -> Ints:
    """Find the likeliest sequence of states at the rows, by Viterbi's algorithm. Knots are summed over."""
    if not here.chained:
        return here.posterior.argmax(axis=0)
    steps, matrices = here.steps, here.seen.forward(here.paths)
    ends, start = np.roll(steps.begins, -1), here.before.copy()
    best, back, ranks = np.empty(start.shape), np.empty(start.shape, int), [np.flatnonzero(steps.begins)]
    while len(at := ranks[-1]):
        scores = start[:, None, at] * matrices[..., at]
        back[:, at], best[:, at] = scores.argmax(axis=0), scores.max(axis=0) / scores.max(axis=(0, 1))
        at = at[~ends[at]]
        cut = at[~steps.closes[at]]
        start[:, at + 1] = np.where(steps.closes[at], best[:, at], start[:, at])
        matrices[..., cut + 1] = np.einsum("ikn,kjn->ijn", matrices[..., cut], matrices[..., cut + 1])
        ranks.append(at + 1)
    state = best.argmax(axis=0)
    for at in reversed(ranks[1:]):
        # A step that ends at a knot only hands on the state at the start of its gap.
        state[at - 1] = np.where(steps.closes[at], back[state[at], at], state[at])
    return state
