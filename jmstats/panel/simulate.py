"""New histories, drawn move by move and observed as the data were."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from ..base.exceptions import NotAvailableError
from ..intake.inverse import write_back
from ..intake.syntax import split_formula
from ..numerics.arrays import Floats, Ints, Mask, Timeline, order_by, run_starts
from ..numerics.survival import Censoring
from .predict import first_states
from .sample import Sample
from .structure import Structure
from .tracing import tracing_column

if TYPE_CHECKING:
    from .model import PanelMarkov

_MOST_MOVES = 10_000


@dataclass(frozen=True)
class _Schedule:
    """Planned rows, sorted by new subject and time, each with the `source` row whose covariates it carries."""

    subject: Ints
    time: Floats
    source: Ints
    watched: Mask


def simulate(model: "PanelMarkov", params: Floats, rng: np.random.Generator, visits: ArrayLike | None) -> pd.DataFrame:
    """Draw a data set that the model's own call reads."""
    sample, structure, options = model._sample, model._structure, model._options
    graph = structure.graph
    if sample.held.any() and graph.confused.any() and options["true_state"] is None:
        raise NotAvailableError("Exactly timed moves are simulated free of error. Mark them with true_state=.")
    copies = np.repeat(np.flatnonzero(sample.first), sample.weights.astype(int))
    until = options["followed_until"]
    plan = _plan(sample, structure, copies, visits, until if isinstance(until, float) else None, rng)
    state, drawn = sample.record[copies], sample.opening[copies]
    state[drawn] = _choose(first_states(model, params, copies[drawn]), rng)
    planned, time, state, held, came, on_plan = _walk(sample, structure, params, plan, state, rng)
    subject, source = plan.subject[planned], plan.source[planned]
    first = np.r_[True, subject[1:] != subject[:-1]]

    judged = ~sample.first & ~sample.held & (sample.record < graph.size) & ~sample.final[sample.record % graph.size]
    share = np.average(sample.noisy[judged], weights=sample.row_weights[judged]) if judged.any() else 0
    noisy = np.where(first, sample.noisy[copies][subject], rng.random(len(time)) < share) & ~sample.final[state]
    noisy &= ~held & ~np.roll(held, -1)
    record = state.copy()
    if noisy.any():
        usable = np.flatnonzero(sample.noisy)
        nearest = usable[Timeline.of(sample.subject[usable], sample.time[usable]).current(
            sample.subject[source[noisy]], time[noisy], inclusive=True
        ).clip(0, len(usable) - 1)]  # fmt: skip
        stack = structure.stack(sample.table.take(nearest, structure.columns("error")), "error")
        chances = structure.recording(structure.predictors(params, stack, "error"))
        record[noisy] = _choose(chances[state[noisy], :, np.arange(noisy.sum())].T, rng)
    censored = first & (sample.record[copies][subject] >= graph.size)
    record[censored] = sample.record[copies][subject[censored]]
    closing, end = np.roll(first, -1) & ~first & on_plan, plan.time[np.roll(run_starts(plan.subject), -1)]
    if visits is None:
        _close(sample, structure, record, closing & ~sample.final[state], rng)
    # Where the model adds the closing rows, the end of tracing is no visit and has no row.
    if visits is None and sample.added.any():
        survivors = sample.last & ~sample.ended
        share = np.average(sample.added[survivors], weights=sample.row_weights[survivors])
        unseen = closing & (rng.random(len(time)) < share)
    else:
        unseen = closing & (time > np.max(np.inf if visits is None else visits))

    table = replace(sample.table.take(source, model._tables["data"].columns), position=np.arange(len(time)))
    table = replace(table, index=pd.RangeIndex(len(time)))
    columns = {options["time"]: time}
    for name in structure.columns("error") * bool(noisy.any()):
        if name not in structure.columns("move", "visit"):
            borrowed = source.copy()
            borrowed[noisy] = nearest
            columns[name] = sample.table.columns[name][borrowed]
    if len(copies) > len(sample.ids):
        columns |= {options["groups"]: subject + 1, options["weights"]: np.ones(len(time), int)}
    if (traced := tracing_column(until)) is not None:
        columns[traced] = end[subject]
    flags = {"exact_times": held, "unscheduled": came, "true_state": ~noisy}
    columns |= {options[flag]: values for flag, values in flags.items() if not isinstance(options[flag], bool | None)}
    labels = pd.Index(graph.labels, tupleize_cols=False)
    states = labels.to_numpy()[record] if labels.dtype.kind in "if" else pd.Categorical.from_codes(record, labels)
    code = split_formula(options["formula"])[0]
    if model._scope.column(code) is None and not isinstance(states, np.ndarray):
        raise ValueError(f"Simulated states cannot be written back into {code!r}. Make the state a column of its own.")
    return write_back(model._scope, table.assign(columns), {code: states}).frame()[~unseen].reset_index(drop=True)


def _choose(weights: Floats, rng: np.random.Generator) -> Ints:
    """Draw a row for each column, in proportion to the weights."""
    running = np.cumsum(weights, axis=0)
    return (running <= rng.random(weights.shape[1]) * running[-1]).sum(axis=0)


def _plan(
    sample: Sample,
    structure: Structure,
    copies: Ints,
    visits: ArrayLike | None,
    until: float | None,
    rng: np.random.Generator,
) -> _Schedule:
    """Plan the visits, and a last row at the end of tracing if that is one time, `until`, for all."""
    if visits is None:
        subject, time = _draw_visits(sample, copies, until, rng)
    else:
        at = np.asarray(visits, float)
        if at.ndim != 1 or len(at) < 2 or not np.isfinite(at).all() or (np.diff(at) <= 0).any():
            raise ValueError("visits must be a list of at least two increasing times.")
        if until is not None and at[-1] > until:
            raise ValueError(f"visits must end by followed_until={until:g}.")
        at = at if until is None else np.union1d(at, until)
        subject, time = np.repeat(np.arange(len(copies)), len(at)), np.tile(at, len(copies))
    # A last row may have no covariates, so the row before it is carried on.
    usable = np.flatnonzero(~sample.last | sample.first)
    line = Timeline.of(sample.subject[usable], sample.time[usable])
    source = usable[line.current(sample.subject[copies][subject], time, inclusive=True)]
    watched = np.where(sample.last[source], sample.held[sample.ends].all(), np.roll(sample.held, -1)[source])
    return _Schedule(subject, time, source, watched)


def _draw_visits(sample: Sample, copies: Ints, until: float | None, rng: np.random.Generator) -> tuple[Ints, Floats]:
    """Draw a length of follow-up for each subject, and fill it with gaps between the sample's scheduled visits."""
    size, entry = len(sample.final), sample.time[copies]
    followed = sample.time[sample.last] - sample.time[sample.first]
    survived = ~sample.final @ sample.possible[:, sample.last]
    censoring = Censoring.estimate(followed, survived, sample.weights)
    span = censoring.draw(np.full(len(copies), -1.0), followed.max(), rng) if until is None else until - entry
    planned = np.flatnonzero(
        sample.first | ~(sample.jump | sample.unscheduled | (sample.last & (sample.record >= size)))
    )
    later = ~sample.first[planned] & ~(sample.held & sample.last)[planned]
    gaps = np.diff(sample.time[planned], prepend=0)[later]
    ends = np.cumsum(sample.row_weights[planned][later])
    subjects, times = [np.arange(len(copies))], [np.zeros(len(copies))]
    while len(subjects[-1]):
        who, now = subjects[-1], times[-1]
        who, now = who[now < span[who]], now[now < span[who]]
        now = now + (gaps[np.searchsorted(ends, rng.random(len(who)) * ends[-1], "right")] if len(gaps) else np.inf)
        subjects.append(who)
        times.append(np.where(now < span[who] - 1e-7 * (span[who] + np.abs(entry[who])), now, span[who]))
    subject, time = np.concatenate(subjects), np.concatenate(times)
    order = np.argsort(subject, kind="stable")
    return subject[order], (entry[subject] + time)[order]


def _walk(
    sample: Sample, structure: Structure, params: Floats, plan: _Schedule, state: Ints, rng: np.random.Generator
) -> list[Floats]:
    """Run all subjects from event to event.

    Return, for each row, the planned row before it, its time and true state, whether the state was held until it,
    whether it is an unscheduled visit, and whether it is a planned one.
    """
    graph, knots = structure.graph, np.r_[structure.knots, np.inf]
    origin, target = (np.r_[ends, structure.visited] for ends in graph.moves)
    at = np.flatnonzero(np.r_[True, plan.subject[1:] != plan.subject[:-1]])
    more = np.r_[plan.subject[1:] == plan.subject[:-1], False]
    starts = np.flatnonzero(more & ~sample.final[state[plan.subject]])
    stack = np.zeros((len(structure.means), len(more)))
    covariates = sample.table.take(plan.source[starts], structure.columns("move", "visit"))
    stack[:, starts] = structure.stack(covariates, "move", "visit")
    coefficients = structure.coefficients(params[structure.parameter])[: len(origin)]
    now, no, moves = plan.time[at], np.zeros(len(at), bool), np.zeros(len(at), int)
    rows, seen = [(at, now, state, no, no, ~no)], ~no
    while (going := more[at] & ~(seen & sample.final[state])).any():
        at, now, state, moves = at[going], now[going], state[going], moves[going]
        if moves.max() > _MOST_MOVES:
            raise ValueError(f"These rates make over {_MOST_MOVES:,} moves in one gap. Is one of them infinite?")
        piece, here = np.searchsorted(knots, now, "right"), stack[:, at]
        structure.set_piece(here, piece)
        with np.errstate(divide="ignore", over="ignore"):
            rates = np.exp(np.minimum(coefficients @ here, 600)) * (origin[:, None] == state)
            # Rows must differ in time by more than rounding error, or a refit would take them for one.
            due = now + np.maximum(rng.exponential(size=len(at)) / rates.sum(axis=0), 1e-8 * np.abs(now))
        visit, held = plan.time[at + 1], plan.watched[at]
        event = due < np.minimum(visit - 1e-8 * np.abs(visit), knots[piece])
        which = _choose(rates[:, event], rng)
        now, came = np.where(event, due, np.minimum(visit, knots[piece])), np.zeros(len(at), bool)
        state[event], came[event] = target[which], which >= len(graph.moves[0])
        arrived = now == visit
        seen = arrived | came | (event & (held | graph.exact[state]))
        at, moves = at + arrived, (moves + 1) * ~seen
        rows.append((at[seen], now[seen], state[seen], held[seen], came[seen], arrived[seen]))
    columns = [np.concatenate(column) for column in zip(*rows)]
    order = order_by(columns[0], columns[1])
    return [column[order] for column in columns]


def _close(sample: Sample, structure: Structure, record: Ints, closing: Mask, rng: np.random.Generator) -> None:
    """End survivors with a label for 'alive' as often as the sample does."""
    graph = structure.graph
    alive = np.flatnonzero((graph.sets[: len(graph.labels)] == ~sample.final).all(axis=1))
    alive = alive[alive >= graph.size]
    ends = sample.last & ~sample.first & (~sample.final @ sample.possible)
    if len(alive) and ends.any():
        share = np.average(np.isin(sample.record[ends], alive), weights=sample.row_weights[ends])
        record[closing & (rng.random(len(record)) < share)] = alive[0]
