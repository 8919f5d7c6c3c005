"""Event times as intervals, which covers exact times and every kind of censoring."""

from dataclasses import dataclass, replace

import numpy as np

from ..numerics.arrays import Floats, Ints, Mask, same_time


@dataclass(frozen=True)
class Events:
    """Rows at risk from `entry`, with an event of `cause` in (`left`, `right`].

    Attributes
    ----------
    entry : (rows,)
        The start of the time at risk.
    left, right : (rows,)
        Equal ends are an exact time. A censored row has an infinite `right`.
    cause : (rows,)
        The number of the cause from 0, or -1 if the row is censored.
    """

    entry: Floats
    left: Floats
    right: Floats
    cause: Ints

    def take(self, rows: Ints | Mask | slice) -> "Events":
        """Select rows."""
        return Events(entry=self.entry[rows], left=self.left[rows], right=self.right[rows], cause=self.cause[rows])

    @property
    def observed(self) -> Mask:
        """Which rows have an event."""
        return self.cause >= 0

    @property
    def exact(self) -> Mask:
        """Which rows have an event at a known time."""
        return self.left == self.right

    @property
    def are_all_exact(self) -> bool:
        """Whether every event is at a known time."""
        return bool((self.exact == self.observed).all())

    @property
    def end(self) -> Floats:
        """The right end of each event's interval, or the censoring time."""
        return np.where(self.observed, self.right, self.left)

    @property
    def middle(self) -> Floats:
        """The midpoint of each event's interval, or the censoring time."""
        return (self.left + self.end) / 2

    def timed(self, time: Floats) -> "Events":
        """Pretend that each event, or censoring, is known to be at a time."""
        return replace(self, left=time, right=np.where(self.observed, time, np.inf))

    def at_risk(self, landmark: float) -> Mask:
        """Tell who had entered by a time, and is known to have been followed beyond it without an event."""
        entered = self.entry <= landmark * (1 + 1e-9)
        last_known_free_at_landmark = same_time(self.left, np.array(landmark))
        has_later_event = self.observed & ~self.exact
        return entered & np.where(last_known_free_at_landmark, has_later_event, self.left > landmark)

    def kinds(self) -> dict[str, Mask]:
        """Sort the rows into the four kinds of observation."""
        between = self.observed & ~self.exact
        return {
            "exact": self.exact,
            "left-censored": between & (self.left == 0),
            "interval-censored": between & (self.left > 0),
            "right-censored": ~self.observed,
        }
