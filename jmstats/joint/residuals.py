"""Fitted values and residuals, of the measurements and of the events."""

import numpy as np
from scipy import special

from ..numerics.arrays import Floats, Mask
from .cohort import EITHER, ORDINARY, Cohort
from .posterior import Expectations, Fitted, Predictor


def at_visits(fitted: Fitted, cohort: Cohort, m: int, chosen: Mask | slice = slice(None)) -> Predictor:
    """Evaluate a marker's designs at its measurements, or some of them."""
    marker, rows = fitted.structure.markers[m], cohort.markers[m].rows[chosen]
    return Predictor.on(marker, cohort.subject[rows], cohort.visits.take(rows, marker.columns))


def marker_means(fitted: Fitted, cohort: Cohort, m: int, expectations: Expectations | None) -> Floats:
    """Return the fitted mean of each of a marker's measurements, given its subject's data or in the population."""
    structure, params, predictor = fitted.structure, fitted.params, at_visits(fitted, cohort, m)
    marker, rows = predictor.marker, cohort.markers[m].rows
    role, shift = cohort.role[rows], np.zeros(len(rows))
    if marker.post is not None:
        after = role != ORDINARY
        shift[after] = (
            marker.post.matrix(cohort.visits.take(rows[after], marker.post.columns)) @ params[marker.post_beta]
        )
    before = np.where(role == EITHER, prob_before(fitted), role == ORDINARY)
    if expectations is None:
        means = [predictor.population(structure, params, offset) for offset in (0.0, shift)]
    else:
        mean = marker.family.mean
        means = list(expectations.of_rows(params, predictor, lambda eta, at: [mean(eta), mean(eta + shift[at, None])]))
    return before * means[0] + (1 - before) * means[1]


def prob_before(fitted: Fitted) -> float:
    """Return the probability that a tie of unknown order came before the event."""
    odds = fitted.params[fitted.structure.odds]
    return float(special.expit(odds[0])) if len(odds) else fitted.structure.prob_before or 0.0


def event_residuals(fitted: Fitted, cohort: Cohort, kind: str) -> Floats:
    """Return each subject's martingale or Cox-Snell residual for each cause."""
    events, hazards = fitted.given(cohort).event_counts(fitted.params, np.empty(0))
    return (hazards if kind == "cox_snell" else events - hazards)[:, :, 0]


def first_values(fitted: Fitted, cohort: Cohort, m: int) -> Floats:
    """Return each subject's fitted marker at its first measurement, or at entry if that is later or there is none.

    It is given the data up to then alone, so that the subject's outcome does not steer it.
    """
    marker, rows = fitted.structure.markers[m], cohort.markers[m].rows
    rows, everyone = rows[cohort.role[rows] == ORDINARY][::-1], np.arange(len(cohort))
    time = cohort.events.entry.copy()
    time[cohort.subject[rows]] = cohort.time[rows]
    time = np.clip(time, cohort.events.entry, cohort.events.left)
    predictor = Predictor.on(marker, everyone, cohort.at(everyone, time, marker.columns, inclusive=True))
    expectations = fitted.given(cohort.history(time, strict=False), time)
    return expectations.of_rows(fitted.params, predictor, lambda eta, _: [marker.family.mean(eta)])[0]
