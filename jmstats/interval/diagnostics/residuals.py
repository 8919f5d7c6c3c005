"""Residuals that take their expectation over each subject's interval, and so keep their mean under the model."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from ...numerics.arrays import Floats, sum_by
from ..data.sample import IntervalSample
from ..prediction.curves import EventCurves, FittedRows
from ..prediction.stepped_rows import SteppedRows
from ..structure.rows import RowSelection


@dataclass(frozen=True)
class HazardIntervals:
    """Each subject's interval on the scale of its cumulative hazard since entry, where its event time is Exp(1).

    Attributes
    ----------
    before : (subjects,)
        The hazard that it is known to have outlived.
    within : (subjects,)
        The hazard inside its interval: 0 for an exact time, and infinite if it was censored.
    """

    before: Floats
    within: Floats

    @classmethod
    def of(cls, fitted: FittedRows | SteppedRows, sample: IntervalSample) -> "HazardIntervals":
        """Add up the fitted hazard over each subject's rows."""
        before, within = sum_by(sample.subject, hazards_of_rows(fitted, sample), len(sample.ids)).T
        return cls(before, np.where(sample.outcomes.observed, within, np.inf))

    def residuals(self, kind: str) -> Floats:
        """Return one of the `RESIDUALS`, (subjects,)."""
        with np.errstate(all="ignore"):
            return RESIDUALS[kind](self.before, self.within)


def hazards_of_rows(fitted: FittedRows | SteppedRows, sample: IntervalSample) -> Floats:
    """Return the hazard that each row outlived, and that inside its interval: (rows, 2)."""
    if isinstance(fitted, SteppedRows):
        return fitted.before_and_within(sample.events)

    def by_row(curves: EventCurves, where: RowSelection) -> Floats:
        events = sample.events.take(where)
        at_entry, at_left, at_end = (
            curves.cumulative_hazard(time).value for time in (events.entry, events.left, events.end)
        )
        return np.c_[at_left - at_entry, at_end - at_left]

    return fitted.by_row(by_row)


def _martingale(before: Floats, within: Floats) -> Floats:
    """Return 1 less the mean of a standard exponential in the interval: ``within / (exp(within) - 1) - before``."""
    return 1 / special.exprel(within) - before


def _cox_snell(before: Floats, within: Floats) -> Floats:
    return 1 - _martingale(before, within)


def _deviance(before: Floats, within: Floats) -> Floats:
    """Return the signed root of twice the gain in log-likelihood from the best multiplier m of the subject's hazard.

    The log-likelihood is ``log(1 - exp(-m within)) - m before`` or, for an exact time, ``log(m) - m before``.
    """
    best_multiplier = np.log1p(within / before) / within
    probability_ratio = np.expm1(-best_multiplier * within) / np.expm1(-within)
    if_interval_censored = before * (1 - best_multiplier) + np.log(probability_ratio)
    if_right_censored = before
    if_exact = before - 1 - np.log(before)
    if_left_censored = -np.log(-np.expm1(-within))
    gain = np.select(
        [within == np.inf, within == 0, before == 0],
        [if_right_censored, if_exact, if_left_censored],
        if_interval_censored,
    )
    return np.sign(_martingale(before, within)) * np.sqrt(2 * np.maximum(gain, 0))


def _normal(before: Floats, within: Floats) -> Floats:
    """Return the mean of a standard normal between the normal scores of the interval's ends."""
    lower = -special.ndtri_exp(-before)
    upper = -special.ndtri_exp(-(before + within))
    # The densities and the probability are all divided by survival to the left end, which may underflow.
    at_lower, at_upper = (np.exp(before - z**2 / 2) / np.sqrt(2 * np.pi) for z in (lower, upper))
    probability = -np.expm1(-within)
    return np.where(upper - lower > 1e-5, (at_lower - at_upper) / probability, (lower + upper) / 2)


RESIDUALS = {"martingale": _martingale, "cox_snell": _cox_snell, "deviance": _deviance, "normal": _normal}
