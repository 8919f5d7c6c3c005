"""New outcomes for the same subjects."""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from ...components.schedules import read_visits
from ...intake.events import Events
from ...intake.inverse import write_events
from ...intake.outcomes import Outcome
from ...numerics.arrays import Floats, Mask, expand, repeat_subjects, run_starts
from ..data.sample import IntervalSample
from ..structure.parameters import IntervalStructure
from .curves import FittedRows
from .quantiles import time_of_rise
from .stepped_rows import SteppedRows
from .visits import draw_last_visits, visits_around


def simulate(
    structure: IntervalStructure,
    sample: IntervalSample,
    params: Floats,
    rng: np.random.Generator,
    visits: ArrayLike | None,
) -> pd.DataFrame:
    """Draw a data set. A subject keeps its entry and its covariates, and its last row runs on until censoring."""
    outcome = Outcome.parse(structure.options.formula, structure.design.scope)
    schedule = None if visits is None else _read_schedule(visits, outcome)
    cohort = _without_weights(sample, structure.options.weights)
    entry = cohort.events.entry

    with np.errstate(all="ignore"):
        time = _draw_event_times(structure, params, cohort, rng)
        last_visit = _last_visits(cohort.outcomes, schedule, rng)[cohort.subject]
        stop = _row_stops(cohort, last_visit)
        left, right = time, time
        if outcome.kind == "Interval":
            left, right = _intervals(cohort, time, stop, schedule, rng)
    has_event = time <= stop
    events = Events(
        entry=entry,
        left=np.where(has_event, left, stop),
        right=np.where(has_event, right, np.inf),
        cause=np.where(has_event, 0, -1),
    )
    table = write_events(outcome, cohort.table, events, [None]).take(_rows_reached(cohort, has_event, last_visit))

    if len(cohort.table) > len(sample.table):
        return table.frame().reset_index(drop=True)
    in_callers_order = table if table.groups is None else table.take(np.argsort(table.position))
    return in_callers_order.frame()


def _read_schedule(visits: ArrayLike, outcome: Outcome) -> Floats:
    if outcome.kind != "Interval":
        raise ValueError("visits= needs an Interval(left, right) outcome, which can hold the intervals.")
    schedule = read_visits(visits)
    if not schedule.any():
        raise ValueError("visits must have a time after 0.")
    return schedule


def _without_weights(sample: IntervalSample, weight_column: str | None) -> IntervalSample:
    """Repeat each subject as often as its weight says, under new ids."""
    if weight_column is None or (sample.weights == 1).all():
        return sample
    originals, _ = expand(sample.subject_weights.astype(int))
    subject, rows = repeat_subjects(sample.subject, originals)
    ones = np.ones(len(rows))
    replaced = {weight_column: ones}
    if sample.table.groups is not None:
        replaced[sample.table.groups] = subject + 1
    return IntervalSample(sample.table.take(rows).assign(replaced), sample.events.take(rows), ones)


def _draw_event_times(
    structure: IntervalStructure, params: Floats, cohort: IntervalSample, rng: np.random.Generator
) -> Floats:
    """Draw a time for each row, given survival to its entry: the hazard met on the way is a standard exponential."""
    entry = cohort.events.entry
    rise = rng.exponential(size=len(entry))
    if structure.steps is not None:
        return SteppedRows.of(structure, params, cohort.table).time_of_rise(entry, rise)
    if structure.population is not None:
        structure.population.refuse_lacking(cohort.table, entry, np.full(len(entry), cohort.events.end.max()))
    fitted = FittedRows.of(structure, params, cohort.table)
    return fitted.by_row(lambda curves, where: time_of_rise(curves, entry[where], rise[where]).value)


def _last_visits(outcomes: Events, schedule: Floats | None, rng: np.random.Generator) -> Floats:
    """Return the end of each subject's follow-up."""
    return draw_last_visits(outcomes, rng) if schedule is None else np.maximum(schedule[-1], outcomes.entry)


def _row_stops(cohort: IntervalSample, last_visit: Floats) -> Floats:
    """Return the time at which each row ends without an event: when its covariates change, or follow-up ends."""
    covariates_change = cohort.events.left.copy()
    covariates_change[cohort.last_rows] = np.inf
    return np.maximum(np.minimum(covariates_change, last_visit), cohort.events.entry)


def _intervals(
    cohort: IntervalSample, time: Floats, stop: Floats, schedule: Floats | None, rng: np.random.Generator
) -> tuple[Floats, Floats]:
    """Return the interval in which each row's event would be found. Its entry and its `stop` are visits too."""
    outcomes = cohort.outcomes
    entry = cohort.events.entry
    before, after = visits_around(np.minimum(time, stop), entry, outcomes, schedule, rng)
    exact_share = outcomes.exact.sum() / max(outcomes.observed.sum(), 1) if schedule is None else 0
    is_exact = rng.random(len(time)) < exact_share
    return np.where(is_exact, time, np.maximum(before, entry)), np.where(is_exact, time, np.minimum(after, stop))


def _rows_reached(cohort: IntervalSample, has_event: Mask, last_visit: Floats) -> Mask:
    """Keep each subject's first row, and those that begin before its event and its last visit."""
    earlier_events: Floats = np.cumsum(has_event) - has_event
    follows_event = earlier_events > earlier_events[cohort.first_rows][cohort.subject]
    return run_starts(cohort.subject) | (~follows_event & (cohort.events.entry < last_visit))
