"""Join a table of visits, and perhaps one of subjects, into a `Cohort`."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from ..intake.columns import Column, clean, is_missing
from ..intake.errors import DataError, few
from ..intake.gaps import refuse_gap_lengths
from ..intake.outcomes import Events, order_spells
from ..intake.table import Table
from ..numerics.arrays import Floats, Ints, Mask, order_by, run_starts, same_time
from .cohort import Cohort, Path
from .reading import Reader
from .visits import measure


def build_cohort(reader: Reader, tables: dict[str, Table], causes: list[Any] | None = None) -> tuple[Cohort, list[Any]]:
    """Join, drop, order and check the rows. Also return the causes, which are learned if not given."""
    joined = _Joined(reader, tables, causes)
    subjects, paths = joined.covariates()
    subjects, weights, reasons = _usable(reader, subjects, joined.spells)
    kept, visits = reasons == "", joined.visits.take(joined.order)
    subject = joined.subject[joined.order]
    for reason in subjects.dropped:
        gone = (reasons == reason)[subject]
        visits, subject = visits.drop(gone, reason), subject[~gone]
    number = np.cumsum(kept) - 1
    paths = {name: path.select(kept[path.subject], number) for name, path in paths.items()}
    events, causes = joined.spells.by_subject(kept, causes is None)
    has_entry, origin = reader.history or "entry" in reader.outcome.codes, reader.options["origin"]
    if origin and not has_entry:
        remedy = "Without entry times, everybody is at risk from the origin."
        subjects.refuse(events.end <= origin, f"Follow-up ends before origin={origin:g}", remedy)
        events = replace(events, entry=np.full(len(subjects), origin), left=np.maximum(events.left, origin))
    none = np.empty(0, int)
    bare = Cohort(reader.options["time"], subjects, weights, paths, events, visits, none, none, none, none, [])
    cohort = measure(reader, bare, number[subject])
    if origin is None and not has_entry:
        _refuse_unstated_entry(cohort)
    return cohort, causes


def _refuse_unstated_entry(cohort: Cohort) -> None:
    """Refuse a clock, such as age, on which nothing happens for longer than the whole study then lasts."""
    first, last = min(cohort.time.min(initial=np.inf), cohort.events.end.min()), cohort.events.end.max()
    if len(cohort) >= 10 and first > last - first:
        raise DataError(
            f"No subject is seen before {cohort.time_name}={first:.6g}, but with no entry times all would be at risk "
            "from 0. If subjects had to be alive to join, write Surv(entry, time, status) or Interval(left, right, "
            "entry). If all were followed from one time, state it as origin=, which may be 0."
        )


def _usable(reader: Reader, subjects: Table, spells: "_Spells") -> tuple[Table, Floats, Any]:
    """Drop subjects who lack an outcome, a covariate or a weight. Give the reason for each, or an empty one."""
    missing = "raise" if reader.history else reader.options["missing"]
    position, reasons = subjects.position, np.full(len(subjects), "", object)

    def noting(rest: Table) -> Table:
        if len(rest) < (reasons == "").sum():
            reasons[(reasons == "") & ~np.isin(position, rest.position)] = list(rest.dropped)[-1]
        return rest

    unknown = np.bincount(spells.subject, minlength=len(subjects)) == 0
    subjects = noting(subjects.lacking(unknown, "event outcome", missing))
    weight = None if reader.history else reader.options["weights"]
    for name in (*reader.scope.required(reader.covariates), weight):
        subjects = noting(subjects.complete([name], missing))
    subjects, weights = subjects.weighted(weight, missing)
    if not len(subjects):
        raise DataError("Every subject has weight 0.")
    return noting(subjects), weights, reasons


class _Joined:
    """The visits, each with its `subject` among the `people`, who are the visits themselves if there is one table."""

    def __init__(self, reader: Reader, tables: dict[str, Table], causes: list[Any] | None) -> None:
        self.reader, name = reader, reader.options["time"]
        visits = self.visits = tables["data"].without_empty_rows()
        self.people = tables["event_data"].without_empty_rows() if "event_data" in tables else visits
        if not len(self.people):
            raise DataError("The data have no rows.")
        ids = self.people.subjects[1]
        self.count, self.visitors = len(ids), ids.get_indexer(visits.subjects[1])
        self.subject = self.visitors[visits.subjects[0]]
        remedy = f"Add those subjects, or make the ids match: event_data has {few(ids, 3)}."
        visits.refuse(self.subject < 0, "The id is not in event_data", remedy)
        self.time = visits.numbers(name)
        if not reader.history and len(visits):
            refuse_gap_lengths(visits, name)
        self.order = order_by(self.subject, np.where(np.isnan(self.time), np.inf, self.time))
        self.spells = _find_spells(reader, self.people, causes)

    def covariates(self) -> tuple[Table, dict[str, Path]]:
        """Return a row for each subject, and the covariates that change. One of those is missing if always so."""
        reader, people, first = self.reader, self.people, np.empty(self.count, int)
        first[people.subjects[0][::-1]] = np.arange(len(people))[::-1]
        subjects, paths, names = replace(people.take(first, []), dropped={}), {}, list(reader.covariates)
        if not reader.history:
            rowwise = [*reader.post_covariates, reader.options["tie_order"]]
            names += [name for name in rowwise if name in people.columns and name not in self.visits.columns]
            names += [reader.options["weights"]] * (reader.options["weights"] is not None)
        unseen = np.bincount(self.subject, minlength=self.count) == 0
        for name in dict.fromkeys(names):
            source = self._source(name)
            if isinstance(source, Path):
                paths[name] = source
                source = np.where(np.bincount(source.subject, minlength=self.count) > 0, 0.0, np.nan)
            if name not in people.columns:
                subjects.refuse(unseen, f"{name!r} is unknown for a subject with no visits", "Put it in event_data.")
            subjects = subjects.assign({name: source})
        return subjects, paths

    def _source(self, name: str) -> Column | Path:
        """Return a column's value for each subject, or its path if it may change."""
        reader, visits, people, spells = self.reader, self.visits, self.people, self.spells
        varying = name in reader.options["time_varying"]
        if varying and name in visits.columns:
            return Path.of(self.subject[self.order], self.time[self.order], visits.columns[name][self.order])
        remedy = "A subject has one value of it. A covariate that changes goes in time_varying, or in start-stop rows."
        if name in reader.marker_covariates:
            remedy = (
                "If it changes between visits, list it in time_varying; if it is a function of time, write it in "
                f"the formula, as I({reader.options['time']} ** 2)."
            )
        may_change = varying or (name in reader.covariates and name not in reader.marker_covariates)
        if may_change and name in people.columns and not run_starts(spells.subject).all():
            table = people.take(spells.rows, [name])
            values = table.constant(name, remedy, spells.number)
            path = Path.of(spells.subject, spells.events.entry, values)
            if not run_starts(path.subject).all():
                holes = is_missing(values) & np.isin(spells.subject, path.subject)
                table.refuse(holes[spells.number], f"{name!r} is missing on a start-stop row", "Give each a value.")
                return path
        seen = _scatter(visits.constant(name, remedy), self.visitors, self.count) if name in visits.columns else None
        if people is visits or name not in people.columns:
            return seen
        return _merge(name, people.constant(name, remedy), seen, people)


def _find_spells(reader: Reader, people: Table, causes: list[Any] | None) -> "_Spells":
    """Find each subject's distinct start-stop rows: usually one, repeated at every visit."""
    outcome, person = reader.outcome, people.subjects[0]
    if reader.history:
        code, start = outcome.codes.get("entry", "0"), np.zeros(len(people))
        if set(reader.scope.used([code])) <= set(people.columns):
            start += np.nan_to_num(np.asarray(reader.scope.evaluate(code, people), float))
        rows, causes = np.arange(len(people)), [None]
        events = Events(start, start, np.full(len(people), np.inf), np.full(len(people), -1))
    else:
        rows = np.flatnonzero(~outcome.missing(people))
        stated = people.take(rows, outcome.columns)
        causes = outcome.causes(stated) if causes is None else causes
        events = outcome.events(stated, causes)
    order = order_by(person[rows], events.entry)
    rows, events = rows[order], events.take(order)
    new = run_starts(person[rows]) | run_starts(events.cause)
    for times in (events.entry, events.left, events.right):
        differs = np.flatnonzero(run_starts(times) & ~new)
        new[differs] = ~same_time(times[differs], times[differs - 1])
    spells = _Spells(rows, np.cumsum(new) - 1, person[rows[new]], events.take(new), causes)
    later = ~run_starts(spells.subject)
    if later.any() and not reader.history:
        table = people.take(rows[new], [])
        order_spells(table, spells.events)
        gap = later & ~same_time(spells.events.entry, np.roll(spells.events.end, 1))
        table.refuse(gap, "Start-stop rows leave a gap in follow-up", "Start each row where the one before stops.")
    return spells


@dataclass(frozen=True)
class _Spells:
    """Distinct start-stop rows in order. `rows` of the table of subjects each belong to the spell `number`."""

    rows: Ints
    number: Ints
    subject: Ints
    events: Events
    causes: list[Any]

    def by_subject(self, kept: Mask, learning: bool) -> tuple[Events, list[Any]]:
        """Join the spells of each kept subject. When `learning`, forget causes that only dropped subjects had."""
        rows = np.flatnonzero(kept[self.subject])
        first = run_starts(self.subject[rows])
        events = replace(self.events.take(rows[np.roll(first, -1)]), entry=self.events.entry[rows[first]])
        present = np.unique(events.cause[events.observed])
        if not learning or len(present) == len(self.causes):
            return events, self.causes
        cause = np.where(events.observed, np.searchsorted(present, events.cause), -1)
        return replace(events, cause=cause), [self.causes[c] for c in present] or [None]


def _scatter(values: Column, where: Ints, count: int) -> Column:
    """Put values at their subjects' places, leaving the rest missing."""
    source = np.full(count, -1)
    source[where] = np.arange(len(where))
    if len(where) == count:
        return values[source]
    if isinstance(values, pd.Categorical) or values.dtype == bool:
        return pd.Categorical(values).take(source, allow_fill=True)
    return np.r_[values, np.nan][source]


def _merge(name: str, stated: Column, in_visits: Column | None, people: Table) -> Column:
    """Join a subject's value in the two tables, which must agree."""
    if in_visits is None:
        return stated
    numeric = not isinstance(stated, pd.Categorical) and not isinstance(in_visits, pd.Categorical)
    a, b = (np.asarray(values, float if numeric else object) for values in (stated, in_visits))
    differ = ~(np.isclose(a, b, 1e-9, 0) if numeric else a == b) & ~is_missing(stated) & ~is_missing(in_visits)
    people.refuse(
        differ[people.subjects[0]], f"{name!r} differs between data and event_data", "Keep it in one of them."
    )
    fill = is_missing(stated) & ~is_missing(in_visits)
    return clean(pd.Series(np.where(fill, b, a)), name, not numeric) if fill.any() else stated
