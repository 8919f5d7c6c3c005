"""The likelihood under a step baseline, which rises only in innermost intervals that can hold an event.

With the baseline's level B(t) and a row's relative risk r, survival is ``exp(-r B)`` under proportional hazards, and
``1 / (1 + r B)`` under proportional odds. A row that entered at E with an event in (L, R] adds::

    hazards    log(1 - exp(-r (B(R) - B(L)))) - r (B(L) - B(E))
    odds       log(r (B(R) - B(L))) - log(1 + r B(L)) - log(1 + r B(R)) + log(1 + r B(E))

For an exact time T, L is just before T. Breslow's form replaces that by ``log(r jump) - r (B(T) - B(E))``.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from .arrays import Floats, Ints, Mask, Timeline
from .innermost import InnermostIntervals
from .npmle import ROUNDING, Steps
from .ranges import StepColumns, WeightedRanges
from .rise_terms import EVENT, JUMP, ODDS_ENTRY, ODDS_SURVIVAL, SURVIVAL, RowTerm, TermFunction

# The forms of the likelihood. With a risk of 1 in all rows, the last gives Turnbull's estimate.
BRESLOW, ODDS, PRODUCT_LIMIT = "ph", "po", "product-limit"


@dataclass(frozen=True)
class StepBaseline:
    """The steps of every stratum's baseline, in order. The fields are part of the format of saved results.

    Attributes
    ----------
    stratum, left, right, rise : (steps,)
        As in `Steps`. Each stratum ends in an infinite rise, if need be in an interval that has no right end.
    """

    stratum: Ints
    left: Floats
    right: Floats
    rise: Floats

    @cached_property
    def level(self) -> Ints:
        """The number of the level after each step, among those of the finite steps alone."""
        _, new_level = StepColumns(self.stratum).take(self.rise < np.inf)
        return new_level[1:]

    def of_stratum(self, number: int) -> slice:
        """Return where the steps of a stratum are."""
        return slice(*np.searchsorted(self.stratum, [number, number + 1]))

    def steps(self, number: int, llf: float, converged: bool) -> Steps:
        """Return the curve of a stratum."""
        where = self.of_stratum(number)
        return Steps(self.left[where], self.right[where], self.rise[where], llf, converged)

    def emptied_strata(self) -> Ints:
        """Return the strata in which survival falls to 0 before the last step, and so before all have entered."""
        return np.unique(self.stratum[:-1][np.isinf(self.rise[:-1]) & (np.diff(self.stratum) == 0)])


@dataclass(frozen=True)
class StepModel:
    """The terms of some rows, on the innermost intervals whose rise is finite and can be positive.

    Attributes
    ----------
    intervals : InnermostIntervals
    is_infinite, is_free : (intervals,)
        Where everybody at risk has the event, and where the rise is to be estimated.
    columns : StepColumns
        Those that are free.
    terms : list of RowTerm
    last_free_time : (strata,)
        The latest left end.
    stratum : (rows,)
    has_late_entry : bool
    """

    intervals: InnermostIntervals
    is_infinite: Mask
    is_free: Mask
    columns: StepColumns
    terms: list[RowTerm]
    last_free_time: Floats
    stratum: Ints
    has_late_entry: bool

    @classmethod
    def of(cls, form: str, entry: Floats, left: Floats, right: Floats, weights: Floats, stratum: Ints) -> "StepModel":
        """State the likelihood of rows, (rows,), of which those with a weight of 0 take no part.

        `right` is infinite for a censored row, and equals `left` for an exact time.
        """
        of_all_rows, last_free_time = stratum, np.zeros(stratum.max() + 1)
        used = np.flatnonzero(weights > 0)
        if len(used) < len(left):
            entry, left, right, weights, stratum = (values[used] for values in (entry, left, right, weights, stratum))
        np.maximum.at(last_free_time, stratum, left)
        intervals = InnermostIntervals.of(entry, left, right, stratum)
        at_entry, at_left, at_right = intervals.at_entry, intervals.at_left, intervals.at_right
        has_jump = (left == right) & (form == BRESLOW)
        zero = np.zeros(len(left), int)

        def ranges(start: Ints, stop: Ints) -> WeightedRanges:
            return WeightedRanges(start, stop, weights, intervals.columns)

        outlived = ranges(zero if form == ODDS else at_entry, np.where(has_jump, at_right, at_left))
        events = ranges(at_left, at_right)
        ones = np.ones(len(left))
        can_hold_event = events.scatter(ones) > 0.5
        is_infinite = can_hold_event & (outlived.scatter(ones) < 0.5)
        is_free = can_hold_event & ~is_infinite
        # An event that can lie in an infinite rise has probability 1, once the left end is reached.
        is_informative = (at_right > at_left) & (events.totals(is_infinite) == 0)

        parts: list[tuple[TermFunction, WeightedRanges, Mask | bool]]
        if form == ODDS:
            parts = [
                (JUMP, events, is_informative),
                (ODDS_SURVIVAL, outlived, True),
                (ODDS_SURVIVAL, ranges(zero, at_right), is_informative),
                (ODDS_ENTRY, ranges(zero, at_entry), True),
            ]
        else:
            parts = [(SURVIVAL, outlived, True), (EVENT, events, is_informative & ~has_jump), (JUMP, events, has_jump)]
        columns, new_level = intervals.columns.take(is_free)
        terms = []
        for function, whole, applies in parts:
            on_free = whole.on_columns(columns, new_level)
            rows = np.flatnonzero(applies & (on_free.stop > on_free.start))
            if len(rows):
                terms.append(RowTerm(function, used[rows], on_free.take(rows)))
        return cls(intervals, is_infinite, is_free, columns, terms, last_free_time, of_all_rows, bool(entry.any()))

    def start(self) -> Floats:
        """Share the events out equally among the fewest intervals that leave none of them impossible."""
        of_events = [term.ranges for term in self.terms if term.function in (EVENT, JUMP)]
        events = WeightedRanges.stacked(of_events, self.columns)
        if len(events) == 0:
            return np.zeros(len(self.columns))
        chosen = _fewest_columns_meeting_every_row(events)
        shared_out = events.scatter(events.weights / events.totals(chosen))
        at_risk = sum(term.ranges.scatter(term.ranges.weights) for term in self.terms)
        return np.where(chosen > 0, shared_out / np.maximum(at_risk, shared_out.clip(1e-300)), 0)

    def baseline(self, rise: Floats) -> StepBaseline:
        """Return the steps, given the free rises. Any probability that is left goes in a last step with no end."""
        intervals = self.intervals
        every_rise = np.where(self.is_infinite, np.inf, 0.0)
        every_rise[self.is_free] = rise
        positive = every_rise > 0
        stratum, right, every_rise = (
            intervals.columns.stratum[positive],
            intervals.right[positive],
            every_rise[positive],
        )
        last_right, last_rise = np.zeros((2, len(self.last_free_time)))
        # Of repeated assignments the last stands.
        last_right[stratum], last_rise[stratum] = right, every_rise
        open_ended = np.flatnonzero((last_rise < np.inf) | (self.last_free_time > last_right * (1 + ROUNDING)))
        where = np.searchsorted(stratum, open_ended, "right")
        return StepBaseline(
            stratum=np.insert(stratum, where, open_ended),
            left=np.insert(intervals.left[positive], where, np.maximum(self.last_free_time, last_right)[open_ended]),
            right=np.insert(right, where, np.inf),
            rise=np.insert(every_rise, where, np.inf),
        )

    def rises(self, baseline: StepBaseline) -> Floats:
        """Undo `baseline`."""
        finite = baseline.rise < np.inf
        right_ends = Timeline.of(self.columns.stratum, self.intervals.right[self.is_free])
        rise = np.zeros(len(self.columns))
        rise[right_ends.search(baseline.stratum[finite], baseline.right[finite])] = baseline.rise[finite]
        return rise


def _fewest_columns_meeting_every_row(ranges: WeightedRanges) -> Floats:
    """Mark columns with 1, greedily: of the rows not yet met, take the last column of the one that stops first."""
    n_columns = len(ranges.columns)
    earliest_stop = np.full(n_columns + 1, n_columns + 1)
    np.minimum.at(earliest_stop, ranges.first_column, ranges.stop)
    # For each column, the earliest stop among the rows that start there or later.
    next_stop = np.minimum.accumulate(earliest_stop[::-1])[::-1].tolist()
    chosen = np.zeros(n_columns)
    stop = next_stop[0]
    while stop <= n_columns:
        chosen[stop - 1] = 1
        stop = next_stop[stop]
    return chosen
