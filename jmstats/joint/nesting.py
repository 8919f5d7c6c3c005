"""Whether one joint model is a special case of another."""

from typing import Any

import numpy as np

from ..base.nesting import Columns
from ..intake.table import Table
from ..numerics.arrays import Ints
from ..numerics.scaling import in_span
from .cohort import EITHER, ORDINARY, Cohort
from .structure import Marker, Structure

Cohorts = tuple[Cohort, Cohort]


def lacks(larger: Structure, smaller: Structure, cohorts: Cohorts | None) -> str | None:
    """Name the part of the `smaller` model that the `larger` cannot reproduce, given the cohorts of both."""
    if not np.isclose(larger.origin, smaller.origin, 1e-9, 0):
        return "origin"
    if not all(a.baseline.holds(b.baseline) for a, b in zip(larger.causes, smaller.causes)):
        return "baseline"
    if cohorts is not None and not _same_rows(*cohorts):
        cohorts = None
    own, theirs = map(Columns, (None, None) if cohorts is None else _hazard_rows(larger, smaller, cohorts))
    strata = own.strata(larger.strata_column), theirs.strata(smaller.strata_column)
    levels = np.hstack([own.design(larger.event), strata[0]])
    if not in_span(strata[0] if smaller.causes[0].shape.size else levels, strata[1]):
        return "strata"
    if not in_span(levels, theirs.design(smaller.event)):
        return "terms of the hazard"
    for k, b in enumerate(smaller.markers):
        m = _partner(larger, b, k, cohorts)
        a = larger.markers[m]
        if not set(b.associations) <= set(a.associations) or (b.associations and a.lag != b.lag):
            return "association"
        if b.associations and not in_span(own.design(a.modifier), theirs.design(b.modifier)):
            return "association_formula"
        if part := _marker_lacks(larger, smaller, (m, k), cohorts):
            return part
    return None


def _marker_lacks(larger: Structure, smaller: Structure, pair: tuple[int, int], cohorts: Cohorts | None) -> str | None:
    a, b = larger.markers[pair[0]], smaller.markers[pair[1]]
    if a.family is not b.family:
        return "family"
    rows: list[Ints] = [] if cohorts is None else [cohort.markers[m].rows for cohort, m in zip(cohorts, pair)]

    def columns(chosen: Any = slice(None)) -> list[Columns]:
        tables = [None, None] if cohorts is None else [c.visits.take(own[chosen]) for c, own in zip(cohorts, rows)]
        return list(map(Columns, tables))

    own, theirs = columns()
    if not in_span(own.design(a.fixed), theirs.design(b.fixed)):
        return "terms of the marker"
    random, needed = own.design(a.random), theirs.design(b.random)
    # Independent effects can be left out, but not combined.
    is_subset = all(any(in_span(z[:, None], column[:, None]) for z in random.T) for column in needed.T)
    independent = smaller.diagonal or len(smaller.effect_names) == 1
    if not in_span(random, needed) or (larger.diagonal and not (independent and is_subset)):
        return "random effects"
    if b.post is None:
        return None
    after: Any = slice(None)
    if cohorts is not None:
        roles = [cohort.role[own] for cohort, own in zip(cohorts, rows)]
        after, mixed = roles[0] != ORDINARY, (roles[0] == EITHER) | (roles[1] == EITHER)
        free = (roles[0] == EITHER) & bool(len(larger.odds))
        if ((roles[0] != roles[1]) & ~free).any() or (
            mixed & ~free & (larger.prob_before != smaller.prob_before)
        ).any():
            return "order of ties"
    own, theirs = columns(after)
    return None if a.post is not None and in_span(own.design(a.post), theirs.design(b.post)) else "post-event model"


def _same_rows(own: Cohort, other: Cohort) -> bool:
    if not own.ids.equals(other.ids) or len(own.time) != len(other.time):
        return False
    return np.allclose(own.time, other.time, 1e-9, 0) and np.allclose(own.events.end, other.events.end, 1e-9, 0)


def _partner(larger: Structure, marker: Marker, k: int, cohorts: Cohorts | None) -> int:
    """Find the larger model's number for a marker, by its values or else by its left-hand side."""
    if cohorts is None:
        same = [own.response == marker.response for own in larger.markers]
    else:
        wanted = cohorts[1].markers[k]
        same = [np.array_equal(m.rows, wanted.rows) and np.allclose(m.low, wanted.low) for m in cohorts[0].markers]
    return same.index(True) if any(same) else k


def _hazard_rows(larger: Structure, smaller: Structure, cohorts: Cohorts) -> tuple[Table, Table]:
    """Return both models' covariates within each subject's follow-up, and before each change in either."""
    events, everyone = cohorts[0].events, np.arange(len(cohorts[0]))
    points = [(everyone, events.end), (everyone, events.entry + (events.end - events.entry) / 3)]
    points += [cohort.changes(s.hazard_columns) for cohort, s in zip(cohorts, (larger, smaller))]
    subject, time = map(np.concatenate, zip(*points))
    subject, time = subject[time > 0], np.minimum(time, events.end[subject])[time > 0]
    return cohorts[0].at(subject, time, larger.hazard_columns), cohorts[1].at(subject, time, smaller.hazard_columns)
