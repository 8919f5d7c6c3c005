"""From the caller's frame to checked rows with their outcomes."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from ...components.life_tables import PopulationRates
from ...intake.errors import DataError, few
from ...intake.events import Events
from ...intake.expressions import Scope
from ...intake.outcomes import Outcome, order_spells
from ...intake.syntax import factor_codes
from ...intake.table import Table
from ...numerics.arrays import Floats, Ints, Timeline, run_starts
from ..options import EventRowOptions


@dataclass(frozen=True)
class IntervalSample:
    """The rows in use, in order of subject and time. A subject has one row, or several start-stop rows.

    Attributes
    ----------
    table : Table
    events : Events
        Each row's entry time and outcome, (rows,).
    weights : (rows,)
        The weight of each row's subject.
    """

    table: Table
    events: Events
    weights: Floats

    @property
    def subject(self) -> Ints:
        """The number of each row's subject, (rows,)."""
        numbers, _ = self.table.subjects
        return numbers

    @property
    def ids(self) -> pd.Index:
        """The label of each subject."""
        _, ids = self.table.subjects
        return ids

    @property
    def has_spells(self) -> bool:
        """Whether any subject has several rows."""
        return len(self.ids) < len(self.table)

    @cached_property
    def first_rows(self) -> Ints | slice:
        """Each subject's first row."""
        return np.flatnonzero(run_starts(self.subject)) if self.has_spells else slice(None)

    @cached_property
    def last_rows(self) -> Ints | slice:
        """Each subject's last row."""
        return np.flatnonzero(np.roll(run_starts(self.subject), -1)) if self.has_spells else slice(None)

    @property
    def subject_weights(self) -> Floats:
        """The weights, (subjects,)."""
        return self.weights[self.last_rows]

    @cached_property
    def outcomes(self) -> Events:
        """Each subject's first entry and last outcome, (subjects,)."""
        events, last = self.events, self.last_rows
        return Events(
            entry=events.entry[self.first_rows],
            left=events.left[last],
            right=events.right[last],
            cause=events.cause[last],
        )

    def at_landmark(self, landmark: float) -> tuple[Table, pd.Index]:
        """Return the rows in force at a landmark, and the ids, of the subjects at risk then. At time 0 all are."""
        at_risk = self.outcomes.at_risk(landmark) | (landmark == 0)
        if not at_risk.any():
            raise DataError(f"Nobody is at risk at the landmark {landmark:g}. Give covariates to predict from it.")
        return self.table.take(self.rows_in_force(landmark)[at_risk]), self.ids[at_risk]

    def rows_in_force(self, landmark: float) -> Ints:
        """Return each subject's row that holds just after the landmark, or else its nearest one."""
        subjects = np.arange(len(self.ids))
        if not self.has_spells:
            return subjects
        entries = Timeline.of(self.subject, self.events.entry)
        return entries.current(subjects, np.full(len(subjects), landmark), inclusive=True)


def population_rates(options: EventRowOptions, scope: Scope) -> PopulationRates | None:
    """Return any life table. If its column of age is one of the outcome's times, the clock is age."""
    if options.background is None:
        return None
    codes = Outcome.parse(options.formula, scope).codes
    times = [scope.column(codes[role]) for role in ("entry", "time", "left", "right") if role in codes]
    age = next(iter(options.background["edges"]))
    return PopulationRates(options.background, age if age in times else None)


def covariate_codes(options: EventRowOptions) -> list[str]:
    """Return the factors of every formula."""
    return [code for formula in options.formulas for code in factor_codes(formula)]


def covariate_columns(options: EventRowOptions, scope: Scope) -> list[str]:
    """Return the columns that a prediction needs."""
    named = [column for column in (options.offset, options.strata) if column is not None]
    population = population_rates(options, scope)
    matched = [] if population is None else population.columns
    return list(dict.fromkeys([*scope.used(covariate_codes(options)), *named, *matched]))


def named_label_columns(options: EventRowOptions) -> set[str | None]:
    """Return the columns that options, and not formulas, read as labels."""
    return {options.strata, *(() if options.background is None else options.background["levels"])}


def read_table(options: EventRowOptions, scope: Scope, frame: pd.DataFrame) -> Table:
    """Copy and clean the columns in use."""
    outcome = Outcome.parse(options.formula, scope)
    columns = [*outcome.columns, *covariate_columns(options, scope), options.weight_column]
    label_columns = {*outcome.label_columns, *scope.labels(covariate_codes(options)), *named_label_columns(options)}
    return Table.read(frame, columns, label_columns, options.groups, outcome.declared(frame))


def select_sample(options: EventRowOptions, scope: Scope, table: Table) -> IntervalSample:
    """Drop, check and order the rows."""
    outcome = Outcome.parse(options.formula, scope)
    table = _usable_rows(options, scope, outcome, table)
    events = _events_of_one_cause(outcome, table)
    if options.groups is not None:
        if "entry" not in outcome.codes:
            _refuse_repeated_subjects(table)
        order = order_spells(table, events)
        table = table.take(order)
        events = events.take(order)
    if options.weight_column is None:
        return IntervalSample(table, events, np.ones(len(table)))
    subject, _ = table.subjects
    by_subject = np.asarray(table.columns[options.weight_column])[run_starts(subject)]
    return IntervalSample(table, events, options.scaled_weights(by_subject)[subject])


def _usable_rows(options: EventRowOptions, scope: Scope, outcome: Outcome, table: Table) -> Table:
    table = table.without_empty_rows()
    _ = table.subjects  # a row with no id is refused before any is dropped
    table, _ = table.weighted(options.weight_column, options.missing, options.is_sampled)
    table = table.lacking(outcome.missing(table), "outcome", options.missing)
    table = table.complete(scope.required(covariate_columns(options, scope)), options.missing)
    if len(table) == 0:
        raise DataError("No rows are left to fit: each is empty, or has a weight of 0.")
    return table


def _events_of_one_cause(outcome: Outcome, table: Table) -> Events:
    causes = outcome.causes(table)
    if len(causes) > 1:
        status = outcome.codes["status"]
        raise DataError(
            f"{status!r} has the competing causes {few(causes)}, and this model is of one event. "
            f"Write Surv(..., {status} == {causes[0]!r}) to treat the others as censoring."
        )
    return outcome.events(table, causes)


def _refuse_repeated_subjects(table: Table) -> None:
    subject, _ = table.subjects
    table.refuse(
        np.bincount(subject)[subject] > 1,
        "A subject has several rows, and the outcome gives them no start times,",
        "Keep one row for each subject, or write Surv(start, stop, status). If the rows are related subjects, "
        "leave out groups= and use fit(cov_type='cluster').",
    )
