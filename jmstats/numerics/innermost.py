"""The innermost intervals, in which alone a nonparametric baseline can rise.

One begins at some row's left end and stops at a right end or an entry time, with no end between.
"""

from dataclasses import dataclass

import numpy as np

from .arrays import Floats, Ints, same_time
from .npmle import ROUNDING
from .ranges import StepColumns


@dataclass(frozen=True)
class InnermostIntervals:
    """The innermost intervals of each stratum, and the level of the baseline at each end of each row.

    Attributes
    ----------
    left, right : (intervals,)
        Their ends, in order of stratum and time. Equal ends are an exact time.
    columns : StepColumns
    at_entry, at_left, at_right : (rows,)
        A row is known to have outlived the intervals between its first two levels, and its event is in one between
        the last two. Those are equal if it has none.
    """

    left: Floats
    right: Floats
    columns: StepColumns
    at_entry: Ints
    at_left: Ints
    at_right: Ints

    @classmethod
    def of(cls, entry: Floats, left: Floats, right: Floats, stratum: Ints) -> "InnermostIntervals":
        """Order all ends on a line of slots, and find where an opening end is followed at once by a closing one.

        The arrays are (rows,).
        """
        has_event, enters_late = right < np.inf, entry > 0
        times, owner, rank = _distinct_times(
            np.concatenate([left, right[has_event], entry[enters_late]]),
            np.concatenate([stratum, stratum[has_event], stratum[enters_late]]),
        )
        # Slot 2k is just before the k-th time and slot 2k + 1 just after it, so that an exact time has two ends.
        left_slot, right_slot, entry_slot = np.split(2 * rank + 1, np.cumsum([len(left), has_event.sum()]))
        left_slot[has_event] -= left_slot[has_event] == right_slot

        opens, closes = np.zeros((2, 2 * len(times)), bool)
        opens[left_slot] = True
        closes[right_slot] = closes[entry_slot] = True
        ends = np.flatnonzero(opens | closes)
        lower_slot, upper_slot = ends[:-1], ends[1:]
        is_innermost = opens[lower_slot] & closes[upper_slot] & (owner[lower_slot // 2] == owner[upper_slot // 2])
        lower_slot, upper_slot = lower_slot[is_innermost], upper_slot[is_innermost]

        columns = StepColumns(owner[upper_slot // 2])
        intervals_before = np.cumsum(np.bincount(upper_slot, minlength=len(opens)))
        at_left = columns.level_within(intervals_before[left_slot], stratum)
        at_entry, at_right = np.zeros(len(left), int), at_left.copy()
        at_entry[enters_late] = columns.level_within(intervals_before[entry_slot], stratum[enters_late])
        at_right[has_event] = intervals_before[right_slot]
        return cls(times[lower_slot // 2], times[upper_slot // 2], columns, at_entry, at_left, at_right)


def _distinct_times(values: Floats, stratum: Ints) -> tuple[Floats, Ints, Ints]:
    """Return each stratum's distinct times in order, the stratum of each, and each value's rank among them."""
    times, rank = np.unique(values, return_inverse=True)
    # Ends that differ by rounding error, as 0.5 + 0.05 and 0.6 - 0.05 do, would open a sliver that attracts mass.
    is_new = np.r_[True, ~same_time(times[1:], times[:-1], ROUNDING)]
    times, rank = times[is_new], (np.cumsum(is_new) - 1)[rank]
    if not stratum.any():
        return times, np.zeros(len(times), int), rank
    pairs, rank = np.unique(stratum * len(times) + rank, return_inverse=True)
    return times[pairs % len(times)], pairs // len(times), rank
