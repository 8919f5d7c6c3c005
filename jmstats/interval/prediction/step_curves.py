"""Survival under one stratum's step baseline, and the sums of it that are survival at a time and restricted means.

The data do not say where in its interval a step's probability lies. Each quantity takes a *placement* of it: at
the left end, which gives the least survival, at the right end, which gives the most, or spread evenly.
"""

from dataclasses import dataclass
from enum import Enum, auto

import numpy as np
from scipy import sparse, special

from ...numerics.arrays import Floats, Ints
from ...numerics.loggamma import exp_remainder
from ...numerics.npmle import ROUNDING
from ...numerics.step_model import StepBaseline


class Placement(Enum):
    """Where each step is taken to be. The last two serve confidence limits.

    An estimate of exactly 1 or 0 has no standard error. As survival never rises, a lower limit after the first step
    also holds before it, and an upper limit before the last step also holds after it.
    """

    EARLY = auto()
    EVEN = auto()
    LATE = auto()
    EARLY_AND_PAST_FIRST = auto()
    LATE_AND_BEFORE_LAST = auto()

    @property
    def is_late(self) -> bool:
        """Whether the steps are at their right ends."""
        return self in (Placement.LATE, Placement.LATE_AND_BEFORE_LAST)


def hazard_of_level(level: Floats, effect: str) -> Floats:
    """Return the cumulative hazard, given the baseline's level times the relative risk."""
    return level if effect == "ph" else np.log1p(level)


def level_of_hazard(hazard: Floats, effect: str) -> Floats:
    """Undo `hazard_of_level`."""
    return hazard if effect == "ph" else np.expm1(hazard)


@dataclass(frozen=True)
class StepSums:
    """Quantities ``constant + sum(weight * survival after some steps)``, one for each of some points.

    Attributes
    ----------
    constant : (points,)
        NaN where a quantity is undefined.
    point, weight : (entries,)
    steps : (entries,) or (curves, entries)
        How many steps have passed.
    """

    constant: Floats
    point: Ints
    weight: Floats
    steps: Ints

    @classmethod
    def single(cls, steps: Ints) -> "StepSums":
        """Take survival itself, after some steps: (points,) or (curves, points)."""
        count = steps.shape[-1]
        return cls(np.zeros(count), np.arange(count), np.ones(count), steps)

    def with_start(self) -> "StepSums":
        """Add a last point, which is survival before any step."""
        return StepSums(
            constant=np.append(self.constant, 0),
            point=np.append(self.point, len(self.constant)),
            weight=np.append(self.weight, 1),
            steps=np.append(self.steps, 0),
        )

    def summed(self, terms: Floats) -> Floats:
        """Add up terms, from (curves, entries) to (curves, points)."""
        entries = np.arange(len(self.point))
        by_point = sparse.csr_array((np.ones(len(entries)), (self.point, entries)), (len(self.constant), len(entries)))
        return np.asarray(by_point @ terms.T).T


@dataclass(frozen=True)
class StepValues:
    """The sums of a `StepSums` for some curves, without their constant, and their derivatives.

    Attributes
    ----------
    values, by_predictor, by_start : (curves, points)
        The last is by the baseline's level at the landmark.
    by_entry : (curves, entries)
        By the level after each entry's steps.
    """

    values: Floats
    by_predictor: Floats
    by_start: Floats
    by_entry: Floats


@dataclass(frozen=True)
class StepCurve:
    """A stratum's steps after a landmark, up to the first in which survival falls to 0. A pickle may name it.

    Attributes
    ----------
    effect : {"ph", "po"}
    landmark : float
    left, right : (steps,)
    before : float
        The baseline's level at the landmark.
    since : (1 + steps,)
        Its rise since then, after each number of steps. The last is infinite.
    level : (1 + steps,)
        The numbers of those levels, among the baseline's finite ones.
    begins_in_step : bool
        Whether the landmark is inside an interval, so that nothing given survival to it is unique.
    """

    effect: str
    landmark: float
    left: Floats
    right: Floats
    before: float
    since: Floats
    level: Ints
    begins_in_step: bool = False

    @classmethod
    def of(
        cls, baseline: StepBaseline, stratum: int, effect: str, landmark: float, placement: Placement
    ) -> "StepCurve":
        """Cut a stratum's curve at a landmark. For the most survival after it, a step around it comes before."""
        where = baseline.of_stratum(stratum)
        left, right, rise = baseline.left[where], baseline.right[where], baseline.rise[where]
        first = int(np.searchsorted(right, landmark * (1 + ROUNDING), "right")) if landmark else 0
        begins_in_step = first == len(left) or left[first] < landmark * (1 - ROUNDING)
        if begins_in_step and placement.is_late:
            first = min(first + 1, len(left))
        before, level = float(rise[:first].sum()), np.r_[0, baseline.level[where]][first:]
        if first == len(left):
            # Nothing is known of what follows the last step.
            ends = np.array([landmark]), np.array([np.inf])
            return cls(effect, landmark, *ends, before, np.array([0, np.inf]), np.repeat(level, 2), True)
        last = first + int(np.argmax(np.isinf(rise[first:]))) + 1
        since = np.r_[0, np.cumsum(rise[first:last])]
        left = np.maximum(left[first:last], landmark)
        return cls(effect, landmark, left, right[first:last], before, since, level[: len(since)], bool(begins_in_step))

    def survival_sums(self, times: Floats, placement: Placement) -> StepSums:
        """State survival at some times."""
        finished = np.searchsorted(self.right, times * (1 + ROUNDING), "right")
        begun = np.maximum(np.searchsorted(self.left, times * (1 - ROUNDING)), finished)
        is_later = times > self.landmark * (1 + ROUNDING)
        begun = np.where(is_later, begun, finished)
        if placement is not Placement.EVEN:
            steps = {
                Placement.EARLY: begun,
                Placement.LATE: finished,
                Placement.EARLY_AND_PAST_FIRST: np.maximum(begun, is_later & (len(self.left) > 1)),
                Placement.LATE_AND_BEFORE_LAST: np.minimum(finished, len(self.left) - 1),
            }
            return StepSums.single(steps[placement])
        step = np.minimum(finished, len(self.left) - 1)
        width = np.where(begun > finished, self.right[step] - self.left[step], 1)
        share = np.where(begun > finished, (times - self.left[step]) / width, 0)
        constant = np.where(np.isinf(width) | self.begins_in_step, np.nan, 0)
        return StepSums(constant, np.tile(np.arange(len(times)), 2), np.r_[1 - share, share], np.r_[finished, begun])

    def mean_sums(self, stops: Floats, discount: float, placement: Placement) -> StepSums:
        """State the landmark plus the discounted time free of the event, up to each of some stops.

        With m_j that time for an event in step j, survival after k steps has the weight ``m_(k + 1) - m_k``.
        """
        left, right = self.left - self.landmark, self.right - self.landmark
        constant, weights = np.full(len(stops), self.landmark), []
        for point, stop in enumerate(stops - self.landmark):
            # The steps that begin later all give the same time as the first of them.
            count = int(np.searchsorted(left, stop * (1 - ROUNDING))) + 1
            low, high = np.minimum(left[:count], stop), np.minimum(right[:count], stop)
            if placement is Placement.EVEN:
                if self.begins_in_step or (count > len(left) and right[-1] == np.inf):
                    constant[point], count = np.nan, 0
                time = _evenly(low[:count], high[:count], right[:count] - left[:count], discount)
            else:
                time = _discounted(high if placement.is_late else low, discount)
            weights.append(np.diff(time, prepend=0))
        point_of_entry = np.repeat(np.arange(len(stops)), [len(weight) for weight in weights])
        steps = np.concatenate([np.arange(len(weight)) for weight in weights])
        return StepSums(constant, point_of_entry, np.concatenate(weights), steps)

    def evaluate(self, predictor: Floats, sums: StepSums, is_conditional: bool = True) -> StepValues:
        """Evaluate sums for curves with some log relative risks, (curves,).

        With U and V the relative risk times the levels after the steps and at the landmark, and H the cumulative
        hazard of such a level, survival is ``exp(H(V) - H(U))``. Unless it `is_conditional`, V is 0.
        """
        risk = np.exp(predictor)[:, None]
        base = self._base if is_conditional else self.before
        at_step, at_start = risk * (base + self.since[sums.steps]), risk * (base if is_conditional else 0.0)
        terms = sums.weight * np.exp(hazard_of_level(at_start, self.effect) - hazard_of_level(at_step, self.effect))
        slope_at_step, slope_at_start = (1.0, 1.0) if self.effect == "ph" else (1 / (1 + at_step), 1 / (1 + at_start))
        change = at_start * slope_at_start - np.where(at_step < np.inf, at_step, 0) * slope_at_step
        values = sums.summed(terms)
        return StepValues(
            values=values,
            by_predictor=sums.summed(terms * change),
            by_start=values * risk * slope_at_start * is_conditional,
            by_entry=-terms * risk * slope_at_step,
        )

    def step_of_hazard(self, predictor: Floats, hazard: Floats) -> Ints:
        """Return the step, from 0, in which the cumulative hazard since the landmark reaches a value."""
        risk = np.exp(predictor)
        level = level_of_hazard(hazard + hazard_of_level(risk * self._base, self.effect), self.effect) / risk
        return np.searchsorted(self.since[1:-1], (level - self._base) * (1 - 1e-9))

    def time_of_hazard(self, predictor: Floats, hazard: Floats, placement: Placement) -> Floats:
        """Return the time at which it does. Spread evenly, it is NaN if that is after the end of follow-up."""
        step = self.step_of_hazard(predictor, hazard)
        left, right = self.left[step], self.right[step]
        if placement is Placement.EARLY_AND_PAST_FIRST:
            return np.where(step == 0, self.landmark, left)
        if placement is Placement.LATE_AND_BEFORE_LAST:
            return np.where(step == len(self.left) - 1, np.inf, right)
        if placement is not Placement.EVEN:
            return right if placement.is_late else left
        risk = np.exp(predictor)
        at_start, before, after = (
            hazard_of_level(risk * (self._base + self.since[k]), self.effect) for k in (0, step, step + 1)
        )
        share = np.minimum(np.expm1(before - at_start - hazard) / np.expm1(before - after), 1)
        return np.where((right == np.inf) | self.begins_in_step, np.nan, left + share * (right - left))

    @property
    def _base(self) -> float:
        """The level from which to count. That before the landmark cancels under proportional hazards."""
        return self.before if self.effect == "po" and self.before < np.inf else 0.0


def _discounted(length: Floats, rate: float) -> Floats:
    """Integrate ``exp(-rate u)`` from 0 to each length."""
    return -np.expm1(-rate * length) / rate if rate else length


def _evenly(low: Floats, high: Floats, width: Floats, rate: float) -> Floats:
    """Average that over an interval of a `width` from `low`, in which lengths beyond `high` count as `high`."""
    span = high - low
    share = np.where(span > 0, span / np.where(span > 0, width, 1), 0)
    if_inside, if_beyond = exp_remainder(2, -rate * span)[0], special.exprel(-rate * span)
    return _discounted(low, rate) + np.exp(-rate * low) * span * (share * if_inside + (1 - share) * if_beyond)
