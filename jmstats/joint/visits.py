"""Read a cohort's measurements from its visits, under the stated protocol."""

from dataclasses import replace

import numpy as np
import pandas as pd

from ..intake.columns import as_numbers, clean, is_missing
from ..intake.design import refuse_row_dependence
from ..intake.outcomes import Outcome
from ..intake.table import Table
from ..numerics.arrays import Floats, Ints, Mask
from .cohort import DROPPED, ORDINARY, Cohort, Measurements
from .reading import Reader
from .ties import assign_roles, refuse_other_clock


def measure(reader: Reader, cohort: Cohort, subject: Ints) -> Cohort:
    """Drop the visits that measure nothing, fill in the covariates of the rest, and give each its role."""
    options, visits, name = reader.options, cohort.visits, cohort.time_name
    missing = "raise" if reader.history else options["missing"]
    # Rows are dropped by the table, so each one's subject is found again by where it came from.
    owner = np.empty(len(visits.index), int)
    owner[visits.position] = subject
    absent = np.logical_and.reduce([_absent(reader, response, visits) for response in reader.responses])
    what = reader.response_columns[0] if len(reader.response_columns) == 1 else "marker"
    visits = visits.drop(absent, f"missing {what}") if reader.history else visits.lacking(absent, what, missing)
    visits = visits.complete([name], missing)
    subject, time = owner[visits.position], visits.numbers(name)
    filled = cohort.at(subject, time, cohort.subjects.columns, inclusive=True).columns
    # Rows at one time may differ in a changing covariate, and each keeps its own value.
    own = [n for n in options["time_varying"] if n in visits.columns and not is_missing(visits.columns[n]).any()]
    visits = visits.assign({n: column for n, column in filled.items() if n not in own})
    role, tied = np.full(len(visits), ORDINARY), np.zeros(len(visits), bool)
    protocol: dict[str, int] = {}
    if not reader.history:
        refuse_other_clock(visits, subject, time, cohort.events, options)
        role, tied, protocol = assign_roles(visits, time, cohort.events.take(subject), options)
        row = np.empty(len(visits.index), int)
        row[visits.position] = np.arange(len(visits))
        visits = visits.drop((role == DROPPED) & tied, "tied with the event")
        visits = visits.drop(role[row[visits.position]] == DROPPED, "after follow-up")
        for column in reader.scope.required(reader.post_covariates):
            needed = role[row[visits.position]] != ORDINARY
            visits = visits.lacking(needed & is_missing(visits.columns[column]), column, missing)
        subject, time, role, tied = (values[row[visits.position]] for values in (subject, time, role, tied))
    markers = [_measurements(reader, m, visits, cohort.weights[subject]) for m in range(len(reader.responses))]
    return replace(
        cohort, visits=visits, subject=subject, time=time, role=role, tied=tied, markers=markers, protocol=protocol
    )


def _absent(reader: Reader, response: Outcome | str, visits: Table) -> Mask:
    if isinstance(response, Outcome):
        low, high = response.ends(visits)
        return np.isinf(low) & np.isinf(high)
    return np.logical_or.reduce([is_missing(visits.columns[name]) for name in reader.scope.used([response])])


def _measurements(reader: Reader, m: int, visits: Table, weights: Floats) -> Measurements:
    response, family, states = reader.responses[m], reader.options["markers"][m]["family"], reader.states[m]
    rows = np.flatnonzero(~_absent(reader, response, visits))
    if isinstance(response, Outcome):
        if family != "gaussian" or "entry" in response.codes:
            raise ValueError("Interval(low, high) marks a detection limit of a Gaussian marker, and no other.")
        return Measurements(rows, *response.ends(visits.take(rows, response.columns)))
    table = visits.take(rows, reader.scope.used([response]))
    found = clean(pd.Series(reader.scope.evaluate(response, table, states, weights[rows])), response, False)
    values = as_numbers(found, response)
    remedy = "Correct those values or set them to NaN. For one below a detection limit, write Interval(low, high)."
    table.refuse(~np.isfinite(values), f"The marker {response!r} is not finite", remedy)
    if len(rows) and not reader.history and reader.scope.column(response) is None:
        refuse_row_dependence(response, reader.scope, table, states, values)
    if family == "binomial":
        table.refuse((values != 0) & (values != 1), f"The binomial marker {response!r} is not 0 or 1", "Recode it.")
    if family == "poisson":
        table.refuse((values < 0) | (values % 1 != 0), f"The Poisson marker {response!r} is not a count", "Recode it.")
    return Measurements(rows, values, values)
