"""Residuals that take their expectation over each subject's interval, and so keep their mean under the model."""

from typing import Any

import numpy as np
from scipy import special

from ..numerics.arrays import Floats, sum_by
from .curves import Curves, by_row
from .sample import Sample
from .structure import Structure

KINDS = ("martingale", "cox_snell", "deviance", "normal")


def hazard_intervals(structure: Structure, sample: Sample, theta: Floats) -> tuple[Floats, Floats]:
    """Return the hazard that each subject is known to have outlived, and the hazard within its interval.

    Under the model the hazard outlived by the time of the event is a unit exponential.
    """

    def block(curves: Curves, where: Any) -> Floats:
        events = sample.events.take(where)
        entry, left, end = (curves.cumulative(time).value for time in (events.entry, events.left, events.end))
        return np.c_[left - entry, end - left]

    found = by_row(block, structure.form, theta, structure.rows(sample.table))
    outlived, within = sum_by(sample.subject, found, len(sample.table.subjects[1])).T
    return outlived, np.where(sample.outcomes.observed, within, np.inf)


def residuals(kind: str, outlived: Floats, within: Floats) -> Floats:
    """Compute one of `KINDS` from the intervals of hazard."""
    # The mean of a unit exponential that is known to be below `within` is 1 less this.
    share = 1 / special.exprel(within)
    martingale = share - outlived
    if kind == "martingale":
        return martingale
    if kind == "cox_snell":
        return 1 - martingale
    if kind == "deviance":
        return np.sign(martingale) * np.sqrt(2 * np.maximum(_best_gain(outlived, within), 0))
    low, high = (-special.ndtri_exp(-end) for end in (outlived, outlived + within))
    density = [np.exp(outlived - z**2 / 2) / np.sqrt(2 * np.pi) for z in (low, high)]
    return np.where(high - low > 1e-5, (density[0] - density[1]) / -np.expm1(-within), (low + high) / 2)


def _best_gain(outlived: Floats, within: Floats) -> Floats:
    """Return how far a subject's log-likelihood would rise if its hazard were multiplied by the best constant."""
    best = np.log1p(within / outlived) / within
    between = outlived * (1 - best) + np.log(np.expm1(-best * within) / np.expm1(-within))
    return np.select(
        [within == np.inf, within == 0, outlived == 0],
        [outlived, outlived - 1 - np.log(outlived), -np.log(-np.expm1(-within))],
        between,
    )
