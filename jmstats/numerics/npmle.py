"""Turnbull's nonparametric maximum-likelihood estimate, with delayed entry, by Newton's method on an active set.

The hazard can rise only in the innermost intervals. In those rises the log-likelihood is concave, with or without
delayed entry: minus the rises that rows are known to have outlived, plus ``log(1 - exp(-rise))`` over each event's
interval. So the optimum is where no slope is positive, and every slope is zero that belongs to a positive rise.
"""

from dataclasses import dataclass

import numpy as np
from scipy import linalg

from .arrays import Floats, Ints, Mask, run_starts, same_time

_TOLERANCE, _ROUNDING = 1e-10, 1e-12


@dataclass(frozen=True)
class Steps:
    """The cumulative hazard goes up by `rise` somewhere in each (`left`, `right`], or at an exact time."""

    left: Floats
    right: Floats
    rise: Floats
    llf: float
    converged: bool

    def snapped(self, times: Floats) -> Floats:
        """Move times that are within rounding error of an end on to it."""
        ends = np.union1d(self.left, self.right)
        nearest = ends[np.minimum(np.searchsorted(ends, times * (1 - _ROUNDING)), len(ends) - 1)]
        return np.where(same_time(times, nearest, _ROUNDING), nearest, times)

    def hazard(self, times: Floats, start: float = 0.0) -> tuple[Floats, Floats]:
        """Return the least and the most that the cumulative hazard can have risen from `start` to each time."""
        kept = (self.right > start) | (start == 0)
        left, right, total = self.left[kept], self.right[kept], np.r_[0, np.cumsum(self.rise[kept])]
        done = np.searchsorted(right, times, "right")
        begun = np.maximum(np.searchsorted(left, times), done)
        straddles = int(len(left) > 0 and left[0] < start)
        least = np.r_[np.zeros(1 + straddles), np.cumsum(self.rise[kept][straddles:])][done]
        return least, np.where(times > start, total[begun], least)


def estimate(entry: Floats, left: Floats, right: Floats, weights: Floats) -> Steps:
    """Estimate the distribution of times in (`left`, `right`], each seen only because it was after `entry`."""
    event, late = right < np.inf, entry > 0
    times, rank = np.unique(np.concatenate([left, right[event], entry[late]]), return_inverse=True)
    # Ends that differ by rounding error, as 0.5 + 0.05 and 0.6 - 0.05 do, would open a sliver that attracts mass.
    distinct = np.r_[True, ~same_time(times[1:], times[:-1], _ROUNDING)]
    times, rank = times[distinct], (np.cumsum(distinct) - 1)[rank]
    # Place 2k is just before the k-th time, and place 2k + 1 is just after it.
    opens, closes, entered = np.split(2 * rank + 1, np.cumsum([len(left), event.sum()]))
    opens[event] -= opens[event] == closes
    size = 2 * len(times)
    is_open, is_close = np.zeros(size, bool), np.zeros(size, bool)
    is_open[opens], is_close[closes], is_close[entered] = True, True, True
    ends = np.flatnonzero(is_open | is_close)
    inner = is_open[ends[:-1]] & is_close[ends[1:]]
    lower, upper = ends[:-1][inner], ends[1:][inner]
    count, passed = len(upper), np.cumsum(np.bincount(upper, minlength=size))
    first = np.zeros(len(left), int)
    first[late] = passed[entered]
    outlived = _spread(first, passed[opens], weights, count)
    start, stop = passed[opens[event]], passed[closes]
    # Where nobody is known to have outlived an interval that can hold an event, everyone at risk falls in it.
    certain = (outlived < 0.5) & (_spread(start, stop, weights[event], count) > 0.5)
    open_ended = np.diff(np.r_[0, np.cumsum(certain)][[start, stop]], axis=0)[0] == 0
    problem = _Problem.merged(start[open_ended], stop[open_ended], weights[event][open_ended], outlived)
    rise, converged = problem.solve()
    llf = problem.value(rise)
    rise[certain] = np.inf
    found = times[lower[rise > 0] // 2], times[upper[rise > 0] // 2], rise[rise > 0]
    if not (certain.any() and left.max() <= found[1][-1] and found[2][-1] == np.inf):
        last = max(left.max(), found[1].max(initial=0))
        found = np.r_[found[0], last], np.r_[found[1], np.inf], np.r_[found[2], np.inf]
    return Steps(*found, llf, converged)


def _spread(start: Ints, stop: Ints, values: Floats, count: int) -> Floats:
    """Add each value to the places from its `start` up to its `stop`."""
    return np.cumsum(np.bincount(start, values, count + 1) - np.bincount(stop, values, count + 1), dtype=float)[:-1]


@dataclass(frozen=True)
class _Problem:
    """Events that lie in the places from `start` up to `stop`, and the weight that `outlived` each place."""

    start: Ints
    stop: Ints
    weights: Floats
    outlived: Floats

    @classmethod
    def merged(cls, start: Ints, stop: Ints, weights: Floats, outlived: Floats) -> "_Problem":
        size = len(outlived) + 1
        pairs, which = np.unique(start * size + stop, return_inverse=True)
        return cls(pairs // size, pairs % size, np.bincount(which, weights, len(pairs)), outlived)

    def within(self, rise: Floats) -> Floats:
        total = np.concatenate([[0], np.cumsum(rise)])
        return total[self.stop] - total[self.start]

    def spread(self, values: Floats) -> Floats:
        return _spread(self.start, self.stop, values, len(self.outlived))

    def value(self, rise: Floats) -> float:
        return float(self.weights @ np.log(-np.expm1(-self.within(rise))) - self.outlived @ rise)

    def solve(self) -> tuple[Floats, bool]:
        if len(self.start) == 0:
            return np.zeros(len(self.outlived)), True
        involved = np.maximum(self.outlived + self.spread(self.weights), 1)
        rise = self._first_guess(involved)
        with np.errstate(all="ignore"):
            for _ in range(300):
                # A step of EM always gains, and mends rises that are wrong by a large factor, where Newton is slow.
                rise = rise * self.spread(self.weights / -np.expm1(-self.within(rise))) / involved
                odds = 1 / np.expm1(self.within(rise))
                slope = self.spread(self.weights * odds) - self.outlived
                if np.where(rise > 0, np.abs(slope), slope).max() < _TOLERANCE * involved.max():
                    return rise, True
                step = self._direction(rise, slope, self.weights * odds * (1 + odds))
                floor = self.value(rise) * (1 + 1e-14)
                rise = next((r for r in (rise + step / 2**k for k in range(30)) if self.value(r) >= floor), rise)
        return rise, False

    def _first_guess(self, involved: Floats) -> Floats:
        """Share the events out among the fewest places that leave none of them impossible."""
        count = len(self.outlived)
        soonest = np.full(count + 1, count + 1)
        np.minimum.at(soonest, self.start, self.stop)
        following, chosen, place = np.minimum.accumulate(soonest[::-1])[::-1].tolist(), np.zeros(count), 0
        while (place := following[place]) <= count:
            chosen[place - 1] = 1
        return chosen * self.spread(self.weights / self.within(chosen)) / involved

    def _direction(self, rise: Floats, slope: Floats, curvature: Floats) -> Floats:
        """Find Newton's step over the places in use and the best new one between each two, keeping rises positive."""
        used = rise > 0
        gap, gain = np.cumsum(used), np.where(used, 0, slope)
        starts = run_starts(gap)
        best = np.flatnonzero(
            (gain > 0) & (gain == np.maximum.reduceat(gain, np.flatnonzero(starts))[np.cumsum(starts) - 1])
        )
        used[best[run_starts(gap[best])]] = True
        # On those places alone many events are alike.
        place = np.concatenate([[0], np.cumsum(used)])
        local = _Problem.merged(place[self.start], place[self.stop], curvature, slope[used])
        step = np.zeros(len(rise))
        step[used] = local._bounded_step(rise[used])
        return step

    def _bounded_step(self, rise: Floats) -> Floats:
        """Maximise a quadratic model, with curvatures as `weights` and slopes as `outlived`, by block pivoting."""
        free = np.ones(len(rise), bool)
        for attempt in range(40):
            step = np.where(free, 0, -rise)
            step[free] = self._solve_on(free, (self.outlived - self.spread(self.weights * self.within(step)))[free])
            if (negative := rise + step < 0).any():
                free &= ~negative
                continue
            pull = self.outlived - self.spread(self.weights * self.within(step))
            if step @ (self.outlived + pull) > 0:
                return step
            if attempt > 20 or not (wanted := ~free & (pull > 0)).any():
                break
            free |= wanted
        # Dropping places in blocks has overshot, so climb along the slopes instead.
        return np.maximum(self.outlived / np.maximum(self.spread(self.weights), 1e-300), -rise)

    def _solve_on(self, free: Mask, target: Floats) -> Floats:
        """Solve for the free rises by conjugate gradients, in cumulative sums, where each event links just two.

        The preconditioner is a band of that matrix, which for a small problem is all of it. Otherwise a diagonal in
        the rises is added, for the slow waves that a band misses.
        """
        size, place = len(target), np.concatenate([[0], np.cumsum(free)])
        if size == 0:
            return target
        low, high = place[self.start], place[self.stop]
        low, high, weight = low[high > low], high[high > low], self.weights[high > low]
        # A slight link between neighbours keeps the matrix definite where the optimum is not unique.
        ridge = 1e-10 * _spread(low, high, weight, size) + 1e-12
        low, high, weight = np.r_[low, 0:size], np.r_[high, 1 : size + 1], np.r_[weight, ridge]
        width = min(size - 1, max(1, 40_000 // size))
        near = (high - low <= width) & (low > 0)
        cells = (high - low)[near] * size + low[near] - 1
        band = -np.bincount(cells, weight[near], (width + 1) * size).reshape(width + 1, size).astype(float)
        band[0] = (np.bincount(low, weight, size + 1) + np.bincount(high, weight, size + 1))[1:] * (1 + 1e-13)
        factor = linalg.cholesky_banded(band, lower=True, check_finite=False), True
        stiffness = _spread(low, high, weight * (high - low), size)
        residual, total = -np.diff(target, append=0), np.zeros(size + 1)
        direction, first, previous = np.zeros(size + 1), 0.0, 1.0
        for _ in range(300):
            smoothed = linalg.cho_solve_banded(factor, residual, check_finite=False)
            if width < size - 1:
                smoothed += np.cumsum(np.cumsum(residual[::-1])[::-1] / stiffness)
            energy = residual @ smoothed
            if energy <= 1e-8 * (first := first or energy):
                break
            direction[1:] = smoothed + energy / previous * direction[1:]
            flow = weight * (direction[high] - direction[low])
            pushed = (np.bincount(high, flow, size + 1) - np.bincount(low, flow, size + 1))[1:]
            length, previous = energy / (direction[1:] @ pushed), energy
            total += length * direction
            residual -= length * pushed
        return np.diff(total)
