"""From a table of visits, and perhaps one of subjects, to a `Cohort`."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from ..intake.columns import Column, as_numbers, clean, is_missing
from ..intake.errors import DataError, few, no_such_column
from ..intake.expressions import Scope, factor_codes, split_formula
from ..intake.outcomes import Events, Outcome, order_spells
from ..intake.table import Table
from ..numerics.arrays import Floats, Ints, Mask, order_by, run_starts, same_time
from .cohort import DROPPED, ORDINARY, Cohort, Measurements, Path
from .options import TIE_ORDERS
from .ties import assign_roles, refuse_other_clock


@dataclass(frozen=True)
class Reader:
    """Knows which columns a model needs. With `history`, as for prediction, it needs no outcome or protocol."""

    options: dict[str, Any]
    scope: Scope
    history: bool = False

    @cached_property
    def outcome(self) -> Outcome:
        """The event outcome."""
        return Outcome.parse(self.options["event_formula"], self.scope)

    @cached_property
    def responses(self) -> list[Outcome | str]:
        """Each marker's left-hand side: its code, or an ``Interval`` for one with a detection limit."""
        formulas = [marker["formula"] for marker in self.options["markers"]]
        lefts = [split_formula(formula)[0] for formula in formulas]
        return [
            Outcome.parse(f, self.scope) if left.startswith("Interval(") else left for f, left in zip(formulas, lefts)
        ]

    def _codes(self, *keys: str) -> list[str]:
        return [code for marker in self.options["markers"] for key in keys for code in factor_codes(marker[key])]

    def _columns(self, codes: list[str]) -> list[str]:
        return [name for name in self.scope.used(codes) if name != self.options["time"]]

    @cached_property
    def marker_covariates(self) -> list[str]:
        """The columns of the trajectories, besides time."""
        return self._columns(self._codes("formula", "re_formula"))

    @cached_property
    def covariates(self) -> list[str]:
        """The columns that must be known at all times."""
        hazard = self._columns(factor_codes(self.options["event_formula"]) + self._codes("association_formula"))
        strata = [self.options["strata"]] * (self.options["strata"] is not None)
        return list(dict.fromkeys([*self.marker_covariates, *hazard, *strata]))

    @cached_property
    def post_covariates(self) -> list[str]:
        """The columns that only post-event measurements need."""
        return (
            [] if self.history else [n for n in self._columns(self._codes("post_formula")) if n not in self.covariates]
        )

    @cached_property
    def response_columns(self) -> list[str]:
        """The columns of the markers themselves."""
        return self.scope.used(split_formula(marker["formula"])[0] for marker in self.options["markers"])

    def read(self, frames: dict[str, pd.DataFrame], labels: set[str] | None = None) -> dict[str, Table]:
        """Copy and clean the columns in use. A covariate may be in either table, or in both."""
        options, last = self.options, list(frames)[-1]
        codes = self._codes("formula", "re_formula", "association_formula", "post_formula")
        codes += factor_codes(options["event_formula"])
        labels = {*(labels or ()), *self.scope.labels(codes), *self.outcome.label_columns, options["strata"]}
        needed: dict[str, list[str]] = {name: [] for name in frames} | {
            "data": [options["time"], *self.response_columns]
        }
        either = [*self.covariates, *self.post_covariates]
        if self.history:
            start = self.scope.used([self.outcome.codes.get("entry", "0")])
            needed[last] += [name for name in start if name in frames[last].columns]
        else:
            needed[last] += self.outcome.columns
            either += [options["weights"]] * (options["weights"] is not None)
            if (order := options["tie_order"]) not in (None, *TIE_ORDERS):
                if not isinstance(order, str) or not any(order in frame.columns for frame in frames.values()):
                    raise ValueError(f"tie_order must be one of {few(TIE_ORDERS)}, or a column of them, not {order!r}.")
                either.append(order)
        for name in either:
            if not (holders := [key for key, frame in frames.items() if name in frame.columns]):
                raise no_such_column(name, [column for frame in frames.values() for column in frame.columns])
            for key in holders:
                needed[key].append(name)
        if unused := set(options["time_varying"]) - {*self.covariates, *self.post_covariates}:
            raise ValueError(f"time_varying names {few(sorted(unused))}, which no formula uses as a covariate.")
        return {key: Table.read(frame, needed[key], labels, options["groups"]) for key, frame in frames.items()}

    def cohort(self, tables: dict[str, Table], causes: list[Any] | None = None) -> tuple[Cohort, list[Any]]:
        """Join, drop, order and check the rows. Also return the causes, which are learned if not given."""
        options, missing = self.options, "raise" if self.history else self.options["missing"]
        visits = tables["data"].without_empty_rows()
        people = tables["event_data"].without_empty_rows() if "event_data" in tables else visits
        if not len(people):
            raise DataError("The data have no rows.")
        person, ids = people.subjects
        subject = ids.get_indexer(visits.subjects[1])[visits.subjects[0]]
        remedy = f"Add those subjects, or make the ids match: event_data has {few(ids, 3)}."
        visits.refuse(subject < 0, "The id is not in event_data", remedy)
        time = visits.numbers(options["time"])
        if not self.history and len(visits):
            visits.refuse_gap_lengths(options["time"])
        spells = self._spells(people, causes)
        first = np.empty(len(ids), int)
        first[person[::-1]] = np.arange(len(people))[::-1]
        order = order_by(subject, np.where(np.isnan(time), np.inf, time))

        subjects, paths = replace(people.take(first, []), dropped={}), {}
        for name in dict.fromkeys([*self.covariates, *self._subject_extras(visits, people)]):
            source = self._source(name, visits, subject, order, time, people, spells)
            if isinstance(source, Path):
                paths[name] = source
                source = np.where(np.bincount(source.subject, minlength=len(ids)) > 0, 0.0, np.nan)
            if name not in people.columns:
                unseen = np.bincount(subject, minlength=len(ids)) == 0
                subjects.refuse(unseen, f"{name!r} is unknown for a subject with no visits", "Put it in event_data.")
            subjects = subjects.assign({name: source})

        # Each reason for dropping a subject is counted on the subjects, and again on their visits.
        subjects = subjects.assign({_NUMBER: np.arange(len(ids))})
        visits = visits.assign({_NUMBER: subject, options["time"]: time}).take(order)
        kept, weights = np.ones(len(ids), bool), np.ones(len(ids))
        for name in ("", *self.covariates, _NUMBER):
            if not name:
                lacking = np.bincount(spells.subject, minlength=len(ids)) == 0
                subjects = subjects.lacking(lacking & (not self.history), "event outcome", missing)
            elif name != _NUMBER:
                subjects = subjects.complete([name], missing)
            else:
                subjects, weights = subjects.weighted(None if self.history else options["weights"], missing)
            if len(subjects) < kept.sum():
                kept = np.isin(np.arange(len(ids)), subjects.columns[_NUMBER])
                visits = visits.drop(~kept[visits.columns[_NUMBER]], list(subjects.dropped)[-1])
        if not len(subjects):
            raise DataError("Every subject has weight 0.")
        number = np.cumsum(kept) - 1
        visits = visits.assign({_NUMBER: number[visits.columns[_NUMBER]]})
        paths = {name: path.select(kept[path.subject], number) for name, path in paths.items()}
        events, causes = spells.by_subject(kept, causes is None)
        none = np.empty(0, int)
        cohort = Cohort(options["time"], subjects, weights, paths, events, visits, none, none, none, none, [])
        return self._measured(cohort), causes

    def _subject_extras(self, visits: Table, people: Table) -> list[str]:
        """Return the columns besides covariates that belong to subjects."""
        if self.history:
            return []
        rowwise = [*self.post_covariates, self.options["tie_order"]]
        only_there = [name for name in rowwise if name in people.columns and name not in visits.columns]
        return only_there + [self.options["weights"]] * (self.options["weights"] is not None)

    def _spells(self, people: Table, causes: list[Any] | None) -> "_Spells":
        """Find each subject's distinct start-stop rows: usually one, repeated at every visit."""
        outcome, person = self.outcome, people.subjects[0]
        if self.history:
            code = outcome.codes.get("entry", "0")
            known = self.scope.used([code]) and set(self.scope.used([code])) <= set(people.columns)
            start = np.nan_to_num(np.asarray(self.scope.evaluate(code, people), float)) if known else 0.0 * person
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
            new[1:] |= (times[1:] != times[:-1]) & ~same_time(times[1:], times[:-1])
        spells = _Spells(rows, np.cumsum(new) - 1, person[rows[new]], events.take(new), causes)
        later = ~run_starts(spells.subject)
        if later.any() and not self.history:
            table = people.take(rows[new], [])
            order_spells(table, spells.events)
            gap = later & ~same_time(spells.events.entry, np.roll(spells.events.end, 1))
            table.refuse(gap, "Start-stop rows leave a gap in follow-up", "Start each row where the one before stops.")
        return spells

    def _source(
        self, name: str, visits: Table, subject: Ints, order: Ints, time: Floats, people: Table, spells: "_Spells"
    ) -> Column | Path:
        """Return a column's value for each subject, or its path if it may change."""
        varying, count = name in self.options["time_varying"], len(people.subjects[1])
        if name in self.marker_covariates:
            remedy = (
                f"If it changes between visits, list it in time_varying; if it is a function of time, write it in "
                f"the formula, as I({self.options['time']} ** 2)."
            )
        else:
            remedy = (
                "A subject has one value of it. A covariate that changes goes in time_varying, or in start-stop rows."
            )
        if varying and name in visits.columns:
            return Path.of(subject[order], time[order], visits.columns[name][order])
        may_change = varying or (name in self.covariates and name not in self.marker_covariates)
        if may_change and name in people.columns and not run_starts(spells.subject).all():
            table = people.take(spells.rows, [name])
            values = table.constant(name, remedy, spells.number)
            known = np.bincount(spells.subject, ~is_missing(values), count) > 0
            path = Path.of(spells.subject, spells.events.entry, values)
            if not run_starts(path.subject).all():
                holes = (is_missing(values) & known[spells.subject])[spells.number]
                table.refuse(holes, f"{name!r} is missing on a start-stop row", "Give its value on each.")
                return path
        in_visits = None
        if name in visits.columns:
            where = people.subjects[1].get_indexer(visits.subjects[1])
            in_visits = _scatter(visits.constant(name, remedy), where, count)
        if people is visits or name not in people.columns:
            return in_visits
        return _merge(name, people.constant(name, remedy), in_visits, people)

    def _measured(self, cohort: Cohort) -> Cohort:
        """Fill in the visits' covariates, drop those with no measurement, and apply the protocol."""
        options, visits = self.options, cohort.visits
        missing = "drop" if self.history else options["missing"]
        absent = np.logical_and.reduce([self._absent(response, visits) for response in self.responses])
        name = self.response_columns[0] if len(self.response_columns) == 1 else "marker"
        if missing == "raise":
            visits.lacking(absent, name, missing)
        visits = visits.drop(absent, f"missing {name}")
        visits = visits.complete([options["time"]], "raise" if self.history else missing)
        subject, time = visits.columns[_NUMBER], visits.columns[options["time"]]
        filled = cohort.at(subject, time, set(cohort.subjects.columns) - {_NUMBER}, inclusive=True).columns
        # Rows at one time may differ in a changing covariate, and each keeps its own value.
        own = [n for n in options["time_varying"] if n in visits.columns and not is_missing(visits.columns[n]).any()]
        visits = visits.assign({name: column for name, column in filled.items() if name not in own})
        role, tied = np.full(len(visits), ORDINARY), np.zeros(len(visits), bool)
        protocol: dict[str, int] = {}
        if not self.history:
            refuse_other_clock(visits, subject, time, cohort.events, options["time"])
            role, tied, protocol = assign_roles(visits, time, cohort.events.take(subject), options)
            visits = visits.assign({_ROLE: role, _TIED: tied}).drop((role == DROPPED) & tied, "tied with the event")
            visits = visits.drop(visits.columns[_ROLE] == DROPPED, "after follow-up")
            for name in self.post_covariates:
                needs = visits.columns[_ROLE] != ORDINARY
                visits = visits.lacking(needs & is_missing(visits.columns[name]), name, missing)
            role, tied = visits.columns[_ROLE], visits.columns[_TIED]
        markers = [self._measurements(r, m["family"], visits) for r, m in zip(self.responses, options["markers"])]
        subject, time = visits.columns[_NUMBER], visits.columns[options["time"]]
        visits, subjects = (
            replace(table, columns={n: c for n, c in table.columns.items() if n not in (_NUMBER, _ROLE, _TIED)})
            for table in (visits, cohort.subjects)
        )
        found = {"subject": subject, "time": time, "role": role, "tied": tied, "markers": markers}
        return replace(cohort, subjects=subjects, visits=visits, protocol=protocol, **found)

    def _absent(self, response: Outcome | str, visits: Table) -> Mask:
        if isinstance(response, Outcome):
            low, high = response.ends(visits)
            return np.isinf(low) & np.isinf(high)
        return np.logical_or.reduce([is_missing(visits.columns[name]) for name in self.scope.used([response])])

    def _measurements(self, response: Outcome | str, family: str, visits: Table) -> Measurements:
        rows = np.flatnonzero(~self._absent(response, visits))
        if isinstance(response, Outcome):
            if family != "gaussian" or "entry" in response.codes:
                raise ValueError("Interval(low, high) marks a detection limit of a Gaussian marker, and no other.")
            return Measurements(rows, *response.ends(visits.take(rows, response.columns)))
        table = visits.take(rows, self.scope.used([response]))
        values = as_numbers(clean(pd.Series(self.scope.evaluate(response, table)), response, False), response)
        remedy = "Correct those values or set them to NaN. For one below a detection limit, write Interval(low, high)."
        table.refuse(~np.isfinite(values), f"The marker {response!r} is not finite", remedy)
        if family == "binomial":
            table.refuse((values != 0) & (values != 1), f"The binomial marker {response!r} is not 0 or 1", "Recode it.")
        if family == "poisson":
            table.refuse(
                (values < 0) | (values % 1 != 0), f"The Poisson marker {response!r} is not a count", "Recode it."
            )
        return Measurements(rows, values, values)


# Working columns, under names that no formula can reach.
_NUMBER, _ROLE, _TIED = "\0subject", "\0role", "\0tied"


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
        return replace(events, cause=cause), [self.causes[c] for c in present] if len(present) > 1 else [None]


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
