"""How long exact absorptions were traced: the closing rows of survivors, and whether the data settle it."""

from typing import Any

import numpy as np

from ..intake.errors import DataError, counted
from ..intake.table import Table
from ..numerics.arrays import Floats, Mask, same_time

LAST_ROW = "last_row"
# Closing rows show that the caller made them wherever tracing went on, if this many more of the survivors end in a
# censored state than the visits before would explain. The others were last known alive at a visit.
_LEAST_CLOSED = 0.25


def tracing_column(followed_until: Any) -> str | None:
    """Return the column that ``followed_until`` names, if it names one."""
    return followed_until if isinstance(followed_until, str) and followed_until != LAST_ROW else None


def closing_times(table: Table, followed_until: Any, time: Floats, last: Mask, ended: Mask) -> Floats:
    """Return the time of the closing row that is to follow each row, or NaN where none is.

    Rows are in order. `last` marks each subject's last, and `ended` those in a state that ends follow-up.
    """
    if followed_until in (None, LAST_ROW):
        return np.full(len(table), np.nan)
    end, name = np.full(len(table), followed_until), f"followed_until={followed_until!r}"
    if (column := tracing_column(followed_until)) is not None:
        numeric = table.assign({column: table.numbers(column)})
        end = numeric.constant(column, "Give each subject the one time until which it was traced.")[table.subjects[0]]
        table.refuse(np.isnan(end) & last & ~ended, f"{name} is missing for a survivor", "Give it for each survivor.")
    # Two columns made from the same dates can differ by the rounding error of single precision.
    reached = same_time(time, end, 2e-7)
    table.refuse(
        (time > end) & ~reached,
        f"A subject is seen after tracing ended ({name})",
        "Check that both use one clock. Survivors would count there and the dead would not, so leave those rows out.",
    )
    return np.where(last & ~ended & (end > time) & ~reached, end, np.nan)


def refuse_unstated(weights: Floats, closed: Mask, survivors: Mask, visits: Mask, time: str) -> None:
    """Refuse data that do not show how long deaths were traced.

    `closed` marks the rows with a censored state, `survivors` the last rows of those who could have been traced
    further, and `visits` the rows before the last.
    """
    unclosed = weights @ (survivors & ~closed)
    if not unclosed:
        return
    share, usual = (weights @ (rows & closed) / max(weights @ rows, 1) for rows in (survivors, visits))
    if share - usual < _LEAST_CLOSED:
        raise DataError(
            f"Entry to exact_states was recorded after the last visit, but the rows of {counted(unclosed, 'survivor')} "
            "end at a visit, so the data do not say how long it was traced. If tracing went on, give the last time "
            f"known alive, on the clock of {time!r}: followed_until='column', or one number for all. If it stopped "
            "at each subject's last row, as msm assumes, say followed_until='last_row'."
        )
