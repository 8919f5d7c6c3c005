"""Find the quantities that rest on undetermined parameters where their standard errors would not show it."""

from collections.abc import Callable
from typing import TypeVar

import numpy as np
import pandas as pd

from ..numerics.arrays import Floats, Mask

Values = TypeVar("Values", pd.Series, pd.DataFrame)

# A step of about 0.01 internal units along a flat direction, and a change that is a slope of 0.001 over two of them.
_STEP, _CHANGE = 3e-6, 2e-5


def rival_point(loglike: Callable[[Floats], float], params: Floats, start: Floats, undetermined: Mask) -> Floats:
    """Put undetermined parameters back at their starting values, for as long as that costs under 1 in log-likelihood.

    A rate can run to 0 or to infinity on the strength of one observation, and the curvature out there says nothing
    of how well an ordinary rate would do.
    """
    rival, least = params, loglike(params) - 1
    for j in np.flatnonzero(undetermined):
        other = np.where(np.arange(len(params)) == j, start, rival)
        rival = other if loglike(other) > least else rival
    return rival


def contradicted(values: Floats, se: Floats, at_rival: Floats) -> Mask:
    """Mark the values that the `rival_point` moves by over 3 standard errors. A regular one moves by 1.4 at most."""
    change = np.abs(np.ravel(at_rival) - np.ravel(values))
    return (change > 3 * se) & (change > 1e-3 * np.abs(np.ravel(values)))


def determined_part(table: Callable[[Floats], Values], params: Floats, flat: Floats) -> Values:
    """Evaluate a table that has no standard errors, and blank the entries that change along a `flat` direction."""
    found = table(params)
    for direction in flat.T:
        change = table(params + _STEP * direction) - table(params - _STEP * direction)
        found = found.mask(change.abs() > _CHANGE * found.abs().max())
    return found
