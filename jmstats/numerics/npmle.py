"""A nonparametric maximum-likelihood curve: a cumulative hazard that rises in steps."""

from dataclasses import dataclass

import numpy as np

from .arrays import Floats, same_time

# Times whose relative difference is smaller than this are the same.
ROUNDING = 1e-12


# A pickled `TurnbullResults` names this class and its fields, so they must stay as they are.
@dataclass(frozen=True)
class Steps:
    """A cumulative hazard that goes up by `rise` somewhere in each (`left`, `right`], or at an exact time.

    Attributes
    ----------
    left, right : (steps,)
        Disjoint intervals in order. Equal ends are an exact time.
    rise : (steps,)
        Positive, and infinite where everyone at risk has the event, as in the last step.
    llf : float
        The maximised log-likelihood.
    converged : bool
        Whether the conditions for a maximum were met.
    """

    left: Floats
    right: Floats
    rise: Floats
    llf: float
    converged: bool

    def snapped(self, times: Floats) -> Floats:
        """Move times that are within rounding error of an end on to it."""
        ends = np.union1d(self.left, self.right)
        following = np.searchsorted(ends, times * (1 - ROUNDING))
        nearest = ends[np.minimum(following, len(ends) - 1)]
        return np.where(same_time(times, nearest, ROUNDING), nearest, times)

    def hazard(self, times: Floats, start: float = 0.0) -> tuple[Floats, Floats]:
        """Return the least and the most that the cumulative hazard can have risen from `start` to each time.

        The least counts the steps that lie wholly between the two times, and the most those that overlap them.
        """
        after_start = (self.right > start) | (start == 0)
        left, right, rise = self.left[after_start], self.right[after_start], self.rise[after_start]
        n_finished = np.searchsorted(right, times, "right")
        n_begun = np.maximum(np.searchsorted(left, times), n_finished)
        # Only the first step can have begun before the start.
        certain_rise = np.where(left < start, 0.0, rise)
        least = np.r_[0, np.cumsum(certain_rise)][n_finished]
        most = np.r_[0, np.cumsum(rise)][n_begun]
        return least, np.where(times > start, most, least)
