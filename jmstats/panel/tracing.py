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
# Fewer subjects than this show no pattern.
_LEAST_SUBJECTS = 10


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
    beyond = (time > end) & ~reached
    # If every death comes after it, the column is the last time seen alive, which ends only the survivors' tracing.
    if column is not None and (last & ended).sum() >= _LEAST_SUBJECTS and (beyond | np.isnan(end))[last & ended].all():
        beyond &= ~ended
    table.refuse(
        beyond,
        f"A subject is seen after tracing ended ({name})",
        "Check that both use one clock. If those subjects were traced for longer, correct it: for the dead it may be "
        "missing. If not, leave those rows out, or deaths would count where survival does not.",
    )
    return np.where(last & ~ended & (end > time) & ~reached, end, np.nan)


def refuse_unstated(
    weights: Floats, gap: Floats, closed: Mask, survivors: Mask, visits: Mask, deaths: Mask, time: str
) -> None:
    """Refuse data that do not show how long deaths were traced.

    `closed` marks the rows with a censored state, `survivors` the last rows of those who could have been traced
    further, `visits` the rows before the last, and `deaths` the exact absorptions. Each row ends a `gap`.
    """
    unclosed = weights @ (survivors & ~closed)
    if not unclosed:
        return
    share, usual = (weights @ (rows & closed) / max(weights @ rows, 1) for rows in (survivors, visits))
    # A last visit at which the state was not assessed looks like a closing row, but comes too soon for many deaths.
    late = weights @ (deaths & (gap > gap[~deaths].max()))
    if share - usual < _LEAST_CLOSED or late >= max(_LEAST_SUBJECTS, 0.1 * (weights @ deaths)):
        raise DataError(
            f"Entry to exact_states was recorded after the last visit, but the rows of {counted(unclosed, 'survivor')} "
            f"end at a visit, so the data do not say how long it was traced. {_both_spellings(time)}"
        )


def refuse_unclosed_histories(weights: Floats, stayed: Mask, survivors: Mask, time: str) -> None:
    """Refuse histories of every move in which survivors end at entry or at a move, and not where they `stayed`."""
    count = weights @ survivors
    if count >= _LEAST_SUBJECTS and weights @ (survivors & stayed) < 0.05 * count:
        raise DataError(
            f"Every move is timed exactly, but the rows of {counted(weights @ (survivors & ~stayed), 'survivor')} end "
            f"at entry or at a move, so the data do not say how long they were traced. {_both_spellings(time)}"
        )


def _both_spellings(time: str) -> str:
    return (
        f"If tracing went on, give the last time known alive, on the clock of {time!r}: followed_until='column', or "
        "one number for all. If it stopped at each subject's last row, as msm assumes, say followed_until='last_row'."
    )
