"""New markers and events for a cohort's subjects, on a schedule that does not depend on what befell them."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from ..base.exceptions import NotAvailableError
from ..base.resampling import Seed
from ..intake.errors import read_times
from ..intake.inverse import write_back, write_events
from ..intake.outcomes import Events, Outcome
from ..intake.table import Table
from ..numerics.arrays import Floats, Ints, Mask, Timeline, expand, order_by, padded, repeat_subjects, run_starts
from ..numerics.survival import Censoring
from . import residuals, ties
from .cohort import EITHER, POST_EVENT, Cohort, Path
from .posterior import Fitted, Predictor
from .reading import Reader
from .structure import Structure

_GRID, _CHUNK, _TRIES = 60, 2_000, 20_000


def simulate(
    reader: Reader,
    structure: Structure,
    observed: Cohort,
    tables: dict[str, Table],
    params: Floats,
    seed: Seed,
    schedule: ArrayLike | None,
) -> pd.DataFrame | tuple[pd.DataFrame, pd.DataFrame]:
    """Draw a data set in the shape of `tables`."""
    rng, options, outcome, fitted = (
        np.random.default_rng(seed),
        reader.options,
        reader.outcome,
        Fitted(structure, params, 0),
    )
    if "event_data" not in tables and options["time"] in outcome.columns:
        raise NotAvailableError(
            "simulate() needs visit times apart from the start-stop rows: give those as event_data."
        )
    source, events = expand(observed.weights.astype(int))[0], observed.events
    cohort = _copies(observed, source, options)
    reverse = Censoring.estimate(events.middle, ~events.observed, observed.weights, events.entry)
    closing = np.maximum(reverse.draw(cohort.events.entry, float(events.end.max()), rng), cohort.events.entry)
    subject, time = _schedule(observed, source, closing, schedule, rng)
    if outcome.kind == "Interval":
        closing = np.maximum(time[np.roll(run_starts(subject), -1)].clip(max=closing), cohort.events.entry)
    at_visits = [name for name in cohort.paths if name in options["time_varying"] and name in tables["data"].columns]
    seen = cohort.at(subject, time, at_visits, inclusive=True).columns
    cohort = replace(cohort, paths=cohort.paths | {name: Path.of(subject, time, seen[name]) for name in at_visits})

    effects, end, cause = _draw_events(fitted, cohort, closing, rng)
    drawn = Events(cohort.events.entry, end, np.where(cause >= 0, end, np.inf), cause)
    if outcome.kind == "Interval":
        drawn = _between_visits(
            drawn, subject, time, rng.random(len(end)) < _share(observed, events.exact, events.observed)
        )
    spells, spell_subject, start = _spells(reader, structure, cohort, drawn, tables, set(cohort.paths) - set(at_visits))
    recorded = outcome.events(spells, structure.cause_labels).take(np.roll(run_starts(spell_subject), -1))

    # A measurement at an exact event is as common as it was; follow-up goes on past events only if it did.
    exact_ties = np.isin(np.arange(len(observed)), observed.subject[observed.tied])
    at_event = np.flatnonzero(drawn.exact & (rng.random(len(end)) < _share(observed, exact_ties, events.exact)))
    subject, time = np.r_[subject, at_event], np.r_[time, end[at_event]]
    tied, late = ties.classify(time, recorded.take(subject))
    goes_on = (observed.protocol["late"] > 0) & recorded.observed[subject] & (time <= closing[subject])
    kept = np.where(late, goes_on, ~tied | (options["tie_order"] is not None))
    subject, time, measured = subject[kept], time[kept], np.ones(kept.sum(), bool)
    # A row with no measurement carries the outcome and covariates of a spell that has no visit.
    spell = Timeline.of(spell_subject, start).current(subject, time, inclusive=True)
    unseen = np.setdiff1d(np.arange(len(start)), spell)
    columns = [np.r_[a, b] for a, b in ((subject, spell_subject[unseen]), (time, start[unseen]), (spell, unseen))]
    order = order_by(columns[0], columns[1])
    subject, time, spell = (column[order] for column in columns)
    measured = np.r_[measured, np.zeros(len(unseen), bool)][order]

    visits = cohort.at(subject, time, cohort.subjects.columns, inclusive=True)
    visits = visits.assign({n: spells.columns[n][spell] for n in outcome.columns if n != options["time"]})
    like = np.flatnonzero(observed.tied | (observed.role == POST_EVENT))
    like = rng.choice(like if len(like) else len(observed.time), len(time))
    visits = visits.assign({n: c[like] for n, c in observed.visits.columns.items() if n not in visits.columns})
    role = ties.assign_roles(visits, np.where(measured, time, -np.inf), recorded.take(subject), options)[0]
    after = (role == POST_EVENT) | ((role == EITHER) & (rng.random(len(time)) > residuals.prob_before(fitted)))
    for m, response in enumerate(reader.responses):
        values = _draw_marker(fitted, m, visits, subject, effects, after, rng)
        visits = write_back(reader.scope, visits, _as_recorded(response, values, observed, m))
        absent = ~measured | (rng.random(len(time)) * len(observed.time) > len(observed.markers[m].rows))
        names = response.columns if isinstance(response, Outcome) else reader.scope.used([response])
        visits = visits.assign({n: pd.Series(visits.columns[n]).mask(absent).values for n in names if absent.any()})
    made = {"data": visits, "event_data": spells}
    frames = [
        made[key].take(slice(None), table.columns).frame().reset_index(drop=True) for key, table in tables.items()
    ]
    return frames[0] if len(frames) == 1 else (frames[0], frames[1])


def _share(cohort: Cohort, part: Mask, whole: Mask) -> float:
    return float(cohort.weights @ (part & whole) / max(cohort.weights @ whole, 1))


def _copies(cohort: Cohort, source: Ints, options: dict[str, Any]) -> Cohort:
    """Repeat each subject as often as its weight says, under new ids if any is repeated, with no visits."""
    subjects, paths = cohort.subjects.take(source), {}
    if len(source) > len(cohort):
        subjects = subjects.assign(
            {options["groups"]: np.arange(len(source)) + 1, options["weights"]: np.ones(len(source))}
        )
    for name, path in cohort.paths.items():
        owner, rows = repeat_subjects(path.subject, source)
        paths[name] = Path(Timeline.of(owner, path.time[rows]), path.values[rows])
    bare = cohort.keep_visits(np.zeros(len(cohort.time), bool))
    return replace(
        bare, subjects=subjects, weights=np.ones(len(source)), paths=paths, events=cohort.events.take(source)
    )


def _schedule(
    observed: Cohort, source: Ints, closing: Floats, given: ArrayLike | None, rng: np.random.Generator
) -> tuple[Ints, Floats]:
    """Plan each subject's visits up to its censoring time, and at least one."""
    entry, everyone = observed.events.entry[source], np.arange(len(source))
    if given is not None:
        planned = np.unique(read_times(given, "visits"))
        subject, rank = expand(np.maximum(np.searchsorted(planned, closing, "right"), 1))
        return subject, planned[rank]
    routine = observed.keep_visits(~observed.tied)
    first = np.full(len(observed), np.inf)
    first[routine.subject[::-1]] = routine.time[::-1]
    # A first visit after entry shows that the subject lived to attend it, so those are drawn afresh.
    waits = (first - observed.events.entry)[np.isfinite(first) & (first > observed.events.entry)]
    time = np.where(
        first[source] <= entry, first[source], entry + rng.choice(waits if len(waits) else [0.0], len(source))
    )
    gaps = np.diff(routine.time)[~run_starts(routine.subject)[1:]]
    gaps, rounds = gaps[gaps > 0], [(everyone, time)]
    while len(gaps) and len(rounds[-1][0]):
        subject, time = rounds[-1][0], rounds[-1][1] + rng.choice(gaps, len(rounds[-1][0]))
        rounds.append((subject[time <= closing[subject]], time[time <= closing[subject]]))
    subject, time = map(np.concatenate, zip(*rounds))
    order = order_by(subject, time)
    return subject[order], time[order]


def _draw_events(
    fitted: Fitted, cohort: Cohort, closing: Floats, rng: np.random.Generator
) -> tuple[Floats, Floats, Ints]:
    """Draw standardised effects, an end of follow-up and its cause, again and again until the subject reaches entry."""
    assembly, size = fitted.assemble(cohort), len(fitted.structure.effect_names) + 1
    rule = assembly.time_rule(_GRID, fitted.power)
    coefficients = assembly.coefficients.at(assembly.scaling.to_internal(fitted.params))
    u, end, cause = np.ones((len(cohort), size)), closing.copy(), np.full(len(cohort), -1)
    for subject in np.array_split(np.arange(len(cohort)), -(-len(cohort) // _CHUNK)):
        # The hazard is taken as constant over the cell that each quadrature node stands for.
        owner, nodes, weights = rule.nodes(subject, np.full(len(subject), rule.origin), closing[subject])
        counts = np.bincount(owner, minlength=len(subject))
        index, present = padded(np.cumsum(counts) - counts, counts, 1)
        times = np.where(present, np.r_[nodes, 0][index], np.maximum(closing[subject], 1e-100)[:, None])
        widths = np.r_[weights, 0][index]
        edges = rule.origin + np.cumsum(widths, axis=1)
        affine = np.array([linear.affine(coefficients, size) for linear in assembly.hazards(subject, times, rule)])
        todo = np.arange(len(subject))
        for _ in range(_TRIES):
            who, row = subject[todo], np.arange(len(todo))
            u[who, 1:] = rng.normal(size=(len(todo), size - 1))
            rates = np.exp(np.minimum(np.einsum("cjnt,nj->cnt", affine[:, :, todo], u[who]), 300))
            total, target = rates.sum(axis=0), rng.exponential(size=len(todo))
            steps = total * widths[todo]
            cumulative = np.cumsum(steps, axis=1)
            cell, happens = (cumulative > target[:, None]).argmax(axis=1), cumulative[:, -1] > target
            earlier = np.where(cell > 0, cumulative[row, cell - 1], 0)
            moment = edges[todo, cell] - widths[todo, cell] + (target - earlier) / np.maximum(total[row, cell], 1e-300)
            end[who] = np.where(
                happens, np.clip(moment, rule.origin + 1e-12 * closing[who], closing[who]), closing[who]
            )
            which = (np.cumsum(rates[:, row, cell], axis=0) < rng.random(len(todo)) * total[row, cell]).sum(axis=0)
            cause[who] = np.where(happens, which, -1)
            if not len(todo := todo[happens & (end[who] <= cohort.events.entry[who])]):
                break
        else:
            raise ValueError("Under these parameters some subjects almost never survive to their entry times.")
    return u, end, cause


def _between_visits(drawn: Events, subject: Ints, time: Floats, exact: Mask) -> Events:
    """Keep only the visits on either side of each event that is not `exact`."""
    everyone, hidden = np.arange(len(exact)), drawn.observed & ~exact
    following = np.minimum(Timeline.of(subject, time).search(everyone, drawn.left), len(time) - 1)
    previous = np.where(run_starts(subject)[following], 0, time[following - 1])
    left = np.where(hidden, np.maximum(previous, drawn.entry), drawn.left)
    return replace(drawn, left=left, right=np.where(hidden, time[following], drawn.right))


def _spells(
    reader: Reader, structure: Structure, cohort: Cohort, drawn: Events, tables: dict[str, Table], changing: set[str]
) -> tuple[Table, Ints, Floats]:
    """Write each subject's outcome, as start-stop rows split where a covariate of the event table changes."""
    outcome, people = reader.outcome, list(tables.values())[-1]
    owner, when = cohort.changes(sorted(changing))
    inside = (when > drawn.entry[owner]) & (when < drawn.left[owner] - outcome.resolution / 2)
    keys = np.unique(np.r_[np.arange(len(cohort)) + 1j * drawn.entry, owner[inside] + 1j * when[inside]])
    subject, start = keys.real.astype(int), keys.imag
    last, own = np.roll(run_starts(subject), -1), drawn.take(subject)
    events = Events(
        start,
        np.where(last, own.left, np.roll(start, -1)),
        np.where(last, own.right, np.inf),
        np.where(last, own.cause, -1),
    )
    # The observed outcomes, spread over the new rows, show how the status is coded.
    stated = np.flatnonzero(~outcome.missing(people))
    examples = people.take(stated[np.linspace(0, len(stated) - 1, len(subject)).astype(int)], outcome.columns)
    table = cohort.at(subject, start, cohort.subjects.columns, inclusive=True)
    table = table.assign({name: examples.columns[name] for name in outcome.columns})
    return write_events(outcome, table, events, structure.cause_labels), subject, start


def _draw_marker(
    fitted: Fitted, m: int, visits: Table, subject: Ints, effects: Floats, after: Mask, rng: np.random.Generator
) -> Floats:
    marker, params = fitted.structure.markers[m], fitted.params
    eta = np.einsum(
        "rj,rj->r", Predictor.on(marker, subject, visits).affine(fitted.structure, params), effects[subject]
    )
    sd = np.full(len(eta), np.exp(params[marker.log_sd].sum()))
    if marker.post is not None:
        eta[after] += marker.post.matrix(visits.take(after)) @ params[marker.post_beta]
        sd[after] = np.exp(params[marker.post_log_sd].sum())
    return marker.family.draw(rng, marker.family.mean(eta), sd).astype(float)


def _as_recorded(response: Outcome | str, values: Floats, observed: Cohort, m: int) -> dict[str, Floats]:
    """Return the values to write, hiding those beyond a detection limit."""
    if not isinstance(response, Outcome):
        return {response: values}
    measured, low, high = observed.markers[m], values, values
    hidden = np.column_stack([measured.low, measured.high])[~measured.exact]
    intervals, counts = np.unique(hidden, axis=0, return_counts=True)
    # Each value falls in the commonest observed interval that holds it, if any does.
    for a, b in intervals[np.argsort(counts)][-20:]:
        inside = (values > a) & (values <= b)
        low, high = np.where(inside, a, low), np.where(inside, b, high)
    return {response.codes["left"]: low, response.codes["right"]: high}
