"""A marker's value, slope and area at any time, as a fixed and a random design that come from its formulas."""

from dataclasses import replace

import numpy as np

from ..numerics.arrays import Floats, Ints, sum_by
from ..numerics.quadrature import TimeRule
from .cohort import Cohort
from .structure import Marker


def value(marker: Marker, cohort: Cohort, subject: Ints, time: Floats, inclusive: bool = False) -> Floats:
    """Return the fixed design above the random one, (features, rows)."""
    table = cohort.at(subject, time, marker.columns, inclusive)
    return np.vstack([marker.fixed.matrix(table).T, marker.random.matrix(table).T])


def associated(kind: str, marker: Marker, cohort: Cohort, subject: Ints, times: Floats, rule: TimeRule) -> Floats:
    """Return the designs of what the hazard sees at `times`, which increase along each subject's row.

    The hazard sees nothing before the rule's origin.
    """
    origin = rule.origin
    lagged = np.maximum(times - marker.lag, origin)
    owner, time = np.repeat(subject, times.shape[1]), lagged.ravel()
    if kind == "value":
        return value(marker, cohort, owner, time)
    if kind == "slope":
        # Near the origin a step in proportion to the time since it would drown in rounding error.
        scale = np.maximum(lagged - origin, 1e-3 * times[:, -1:])
        return _slope(marker, cohort, owner, time, 1e-5 * scale.ravel())
    # Integrate from each time to the next and add up, so that the work is linear in their number.
    lower = np.column_stack([np.full(len(times), origin), lagged[:, :-1]]).ravel()
    stretch, nodes, weights = replace(rule, power=1.0).nodes(owner, lower, time)
    pieces = sum_by(stretch, (value(marker, cohort, owner[stretch], nodes) * weights).T, len(time)).T
    at_start = time <= origin * (1 + 1e-9)
    mean = pieces.reshape(-1, *times.shape).cumsum(axis=2).reshape(pieces.shape) / np.where(at_start, 1, time - origin)
    if at_start.any():
        mean[:, at_start] = value(marker, cohort, owner[at_start], time[at_start])
    return mean


def _slope(marker: Marker, cohort: Cohort, subject: Ints, time: Floats, step: Floats) -> Floats:
    """Differentiate the formulas in time, holding the covariates that are carried forward."""
    table = cohort.at(subject, time, marker.columns)
    low, high = np.maximum(time - step, time / 2), time + step
    below, above = (
        np.vstack([design.matrix(table.assign({cohort.time_name: at})).T for design in (marker.fixed, marker.random)])
        for at in (low, high)
    )
    return (above - below) / (high - low)
