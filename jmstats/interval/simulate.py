"""New outcomes for the same subjects, seen on a schedule that knows nothing of their own outcomes."""

from dataclasses import replace

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from ..intake.errors import read_times
from ..intake.inverse import write_events
from ..intake.outcomes import Events, Outcome
from ..numerics.arrays import Floats, expand, repeat_subjects, run_starts, weighted_quantile
from ..numerics.survival import Censoring
from .curves import by_row
from .sample import Sample
from .structure import Structure


def cohort(
    structure: Structure, sample: Sample, theta: Floats, rng: np.random.Generator, visits: ArrayLike | None
) -> pd.DataFrame:
    """Draw a data set. A subject keeps its entry and its covariates, and its last row runs on until censoring."""
    outcome, groups = Outcome.parse(structure.options["formula"], structure.design.scope), sample.table.groups
    schedule = None if visits is None else _schedule(visits, outcome)
    data = _unweighted(sample, structure.options["weights"])
    entry, seen = data.events.entry, data.outcomes
    rise = rng.exponential(size=len(entry))
    time = by_row(
        lambda curves, at: curves.time_of(entry[at], rise[at]).value, structure.form, theta, structure.rows(data.table)
    )
    stop = data.events.left.copy()
    stop[data.last] = np.inf
    end = (_follow_up(seen, rng) if schedule is None else np.maximum(schedule[-1], seen.entry))[data.subject]
    stop = np.maximum(np.minimum(stop, end), entry)
    happened, left, right = time <= stop, time, time
    if outcome.kind == "Interval":
        before, after = _visits_around(np.minimum(time, stop), entry, seen, schedule, rng)
        exact = rng.random(len(time)) < (0 if visits is not None else seen.exact.sum() / max(seen.observed.sum(), 1))
        left, right = np.where(exact, time, np.maximum(before, entry)), np.where(exact, time, np.minimum(after, stop))
    events = Events(entry, np.where(happened, left, stop), np.where(happened, right, np.inf), happened - 1)
    earlier: Floats = np.cumsum(happened) - happened
    kept = run_starts(data.subject) | ((earlier == earlier[data.first][data.subject]) & (entry < end))
    table = write_events(outcome, data.table, events, [None]).take(kept)
    if len(data.table) > len(sample.table):
        return table.frame().reset_index(drop=True)
    return (table if groups is None else table.take(np.argsort(table.position))).frame()


def _schedule(visits: ArrayLike, outcome: Outcome) -> Floats:
    if outcome.kind != "Interval":
        raise ValueError("visits= needs an Interval(left, right) outcome, which can hold the intervals.")
    if not (times := read_times(visits, "visits")).any():
        raise ValueError("visits must have a time after 0.")
    return np.unique(times)


def _unweighted(sample: Sample, weights: str | None) -> Sample:
    """Repeat each subject as often as its weight says, under new ids."""
    if weights is None or (sample.weights == 1).all():
        return sample
    subject, rows = repeat_subjects(sample.subject, expand(sample.weights[sample.last].astype(int))[0])
    ids = {} if sample.table.groups is None else {sample.table.groups: subject + 1}
    ones = np.ones(len(rows))
    return replace(
        sample,
        table=sample.table.take(rows).assign({weights: ones, **ids}),
        events=sample.events.take(rows),
        weights=ones,
    )


def _is_current_status(seen: Events) -> bool:
    return bool(seen.observed.any() and ((seen.left <= seen.entry) & ~seen.exact)[seen.observed].all())


def _follow_up(seen: Events, rng: np.random.Generator) -> Floats:
    """Draw the time of each subject's last examination."""
    count = len(seen.left)
    if _is_current_status(seen):
        return seen.entry + rng.choice(seen.end - seen.entry, count)
    # A subject whose event was found was at risk of a last visit up to its left end, and not at its right.
    censoring = Censoring.estimate(seen.middle, ~seen.observed, np.ones(count), seen.entry)
    return censoring.draw(seen.entry, seen.end.max(), rng)


def _visits_around(
    time: Floats, entry: Floats, seen: Events, schedule: Floats | None, rng: np.random.Generator
) -> tuple[Floats, Floats]:
    """Return the visits before and after each time. Entry and the end of follow-up are visits too."""
    between = seen.take(seen.observed & ~seen.exact)
    if schedule is None:
        if _is_current_status(seen) or len(between.left) == 0:
            return entry, np.full(len(time), np.inf)
        ends = np.union1d(between.left, between.right)
        adjacent = np.searchsorted(ends, between.right) - np.searchsorted(ends, between.left) == 1
        schedule = np.union1d(ends, seen.left[~seen.observed]) if adjacent.all() and len(ends) < len(adjacent) else None
    if schedule is not None:
        bounded = np.r_[0, schedule, np.inf]
        following = np.maximum(np.searchsorted(bounded, time), 1)
        return bounded[following - 1], bounded[following]
    # A long gap is likelier to hold an event, so the recorded widths are reweighted to stand for all gaps.
    gaps = between.right - between.left
    gaps = np.maximum(gaps, max(float(weighted_quantile(gaps, None, 0.02)), np.median(between.right) / 200))
    chance = 1 / -np.expm1(-gaps * seen.observed.sum() / (seen.middle - seen.entry).sum())
    pool = rng.choice(gaps, 100 * min(len(gaps), 1000), p=chance / chance.sum())
    before, after, waiting = entry.copy(), entry.copy(), np.arange(len(time))
    while len(waiting):
        before[waiting] = after[waiting]
        after[waiting] += rng.choice(pool, len(waiting))
        waiting = waiting[after[waiting] < time[waiting]]
    return before, after
