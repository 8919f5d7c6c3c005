"""Signs that a column of times holds the lengths of the gaps between visits instead."""

import numpy as np

from ..numerics.arrays import Floats, Ints, order_by, run_starts
from .table import Table

_LEAST_SUBJECTS = 10


def refuse_gap_lengths(table: Table, time: str) -> None:
    """Refuse the plainest layout: a first row at the start, then the time since the row before.

    The table's rows are in the caller's order.
    """
    subject, ids = table.subjects
    order = np.argsort(subject, kind="stable")
    t, owner = table.numbers(time)[order], subject[order]
    first, rows = run_starts(owner), np.bincount(subject)
    later, step = owner[~first], np.diff(t)[~first[1:]]
    # Repeated measurements share a time too, but not every one after the first.
    level = (np.bincount(later, step != 0, len(ids)) == 1) & (rows >= 4)
    unsorted, long = (np.bincount(later, step < 0, len(ids)) > 0) | level, rows >= 3
    # Shuffled rows are out of order too, but do not all begin with their smallest time.
    starts_lowest = np.bincount(later, t[~first] <= t[first][later], len(ids)) == 0
    if long.sum() >= _LEAST_SUBJECTS and starts_lowest[long].mean() > 0.95 and unsorted[long].mean() > 0.5:
        table.refuse(
            unsorted[subject],
            f"Column {time!r} looks like gap lengths, as it does not increase within the subject,",
            _remedy(table, time),
        )


def gap_length_findings(table: Table, time: str) -> list[str]:
    """Say so if the times look like gap lengths in any layout: to the next row or from the last, with a 0 or not."""
    order = np.argsort(table.position, kind="stable")
    subject, t = table.subjects[0][order], table.numbers(time)[order]
    if not (_is_arranged(subject) and _lacks_order(subject, t) and _lacks_spacing(subject[t > 0], t[t > 0])):
        return []
    return [
        f"Column {time!r} looks like gap lengths: within a subject it neither rises nor falls, and its values are "
        f"not spaced as visits are. {_remedy(table, time)}"
    ]


def _remedy(table: Table, time: str) -> str:
    return f"Use data.groupby({table.groups!r})[{time!r}].cumsum() for times. If they are times, sort by them."


def _is_arranged(subject: Ints) -> bool:
    """Tell whether rows come subject by subject or visit by visit. The order of shuffled rows says nothing."""
    first_row = np.empty(subject.max(initial=-1) + 1, int)
    first_row[subject[::-1]] = np.arange(len(subject))[::-1]
    return bool((np.diff(first_row[subject]) < 0).sum() <= 0.15 * len(subject))


def _lacks_order(subject: Ints, t: Floats) -> bool:
    """Tell whether many subjects' times, in the caller's order, go both up and down or mostly stand still."""
    order = np.argsort(subject, kind="stable")
    owner, count = subject[order], subject.max(initial=-1) + 1
    later = ~run_starts(owner)
    step = np.diff(t[order], prepend=0)[later]
    up, down, steps = (np.bincount(owner[later], kind, count) for kind in (step > 0, step < 0, None))
    disordered = (up > 0) & (down > 0) | (up + down <= 1) & (steps >= 2 + up + down)
    return bool((steps >= 2).sum() >= _LEAST_SUBJECTS and disordered[steps >= 2].mean() > 0.3)


def _lacks_spacing(subject: Ints, t: Floats) -> bool:
    """Tell whether a subject's values, once sorted, are like independent draws from one distribution.

    Visits are not: more of them reach later times, or they keep apart from each other.
    """
    order = order_by(subject, t)
    subject, t = np.unique(subject[order], return_inverse=True)[1], t[order]
    count = np.bincount(subject)
    rank = np.searchsorted(np.sort(t), t) / len(t)
    spacing = np.diff(rank)[~run_starts(subject)[1:]] * (count + 1)[subject][~run_starts(subject)]
    mean = np.bincount(subject, rank) / count
    lengthens = np.ptp(count) > 0 and np.ptp(mean) > 0 and np.corrcoef(count, mean)[0, 1] > 0.6
    # Of the spacings between independent draws, about a fifth are under a quarter of their mean.
    return len(spacing) > 0 and not lengthens and bool(np.mean(spacing < 0.25) > 0.1)
