"""From the caller's frame to checked rows with their outcomes."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from ..intake.errors import DataError, few
from ..intake.expressions import Scope
from ..intake.outcomes import Events, Outcome, order_spells
from ..intake.syntax import factor_codes
from ..intake.table import Table
from ..numerics.arrays import Floats, Ints, run_starts


@dataclass(frozen=True)
class Sample:
    """Rows in order of subject and time, with their `events` and the `weights` of their subjects."""

    table: Table
    events: Events
    weights: Floats

    @property
    def subject(self) -> Ints:
        """Each row's subject."""
        return self.table.subjects[0]

    @property
    def has_spells(self) -> bool:
        """Whether any subject has several rows."""
        return len(self.table.subjects[1]) < len(self.table)

    @cached_property
    def first(self) -> Ints | slice:
        """Each subject's first row."""
        return np.flatnonzero(run_starts(self.subject)) if self.has_spells else slice(None)

    @cached_property
    def last(self) -> Ints | slice:
        """Each subject's last row."""
        return np.flatnonzero(np.roll(run_starts(self.subject), -1)) if self.has_spells else slice(None)

    @cached_property
    def outcomes(self) -> Events:
        """Each subject's first entry and last outcome."""
        events, last = self.events, self.last
        return Events(events.entry[self.first], events.left[last], events.right[last], events.cause[last])


def covariates(options: dict[str, Any], scope: Scope) -> list[str]:
    """Return the columns that a prediction needs."""
    named = [options[role] for role in ("offset", "strata") if options[role] is not None]
    return [*scope.used(factor_codes(options["formula"])), *named]


def read(options: dict[str, Any], scope: Scope, frame: pd.DataFrame) -> Table:
    """Copy and clean the columns in use."""
    outcome = Outcome.parse(options["formula"], scope)
    labels = outcome.label_columns | scope.labels(factor_codes(options["formula"])) | {options["strata"]}
    names = [*outcome.columns, *covariates(options, scope), options["weights"]]
    return Table.read(frame, names, labels, options["groups"], outcome.declared(frame))


def select(options: dict[str, Any], scope: Scope, table: Table) -> Sample:
    """Drop, check and order the rows."""
    outcome, missing = Outcome.parse(options["formula"], scope), options["missing"]
    table = table.without_empty_rows()
    _ = table.subjects  # a row with no id is refused before any is dropped
    table = table.weighted(options["weights"], missing)[0]
    table = table.lacking(outcome.missing(table), "outcome", missing)
    table = table.complete(scope.required(covariates(options, scope)), missing)
    if len(table) == 0:
        raise DataError("No rows are left to fit: each is empty, or has a weight of 0.")
    if len(causes := outcome.causes(table)) > 1:
        status = outcome.codes["status"]
        raise DataError(
            f"{status!r} has the competing causes {few(causes)}, and this model is of one event. "
            f"Write Surv(..., {status} == {causes[0]!r}) to treat the others as censoring."
        )
    events = outcome.events(table, causes)
    if options["groups"] is not None:
        if "entry" not in outcome.codes:
            table.refuse(
                np.bincount(table.subjects[0])[table.subjects[0]] > 1,
                "A subject has several rows, and the outcome gives them no start times,",
                "Keep one row for each subject, or write Surv(start, stop, status). If the rows are related subjects, "
                "leave out groups= and use fit(cov_type='cluster').",
            )
        order = order_spells(table, events)
        table, events = table.take(order), events.take(order)
    return Sample(
        table, events, np.ones(len(table)) if options["weights"] is None else table.columns[options["weights"]]
    )
