"""Find the quantities that rest on undetermined parameters where their standard errors would not show it."""

from collections.abc import Callable
from typing import TypeVar

import numpy as np
import pandas as pd

from ..numerics.arrays import Floats, Mask
from ..numerics.uncertainty import Uncertainty

Values = TypeVar("Values", pd.Series, pd.DataFrame)

# A step of about 0.01 internal units along a flat direction, and a change that is a slope of 0.001 over two of them.
_STEP, _CHANGE = 3e-6, 2e-5


def rival_point(loglike: Callable[[Floats], float], params: Floats, start: Floats, spread: Uncertainty) -> Floats:
    """Bring the undetermined parameters back towards their starting values, at a cost of 2 or less in log-likelihood.

    A rate can run to 0 or to infinity on the strength of very little, and the curvature out there says nothing of
    how well an ordinary rate would do.
    """
    rival, where = params, np.flatnonzero(spread.undetermined)
    for j in where:
        # Along the flat directions alone, so that what the data determine stays as it is.
        direction = spread.flat @ spread.flat[j]
        step, least = direction * (start[j] - rival[j]) / direction[j], loglike(rival) - min(1, 2 / len(where))
        for share in 0.5 ** np.arange(8):
            if loglike(rival + share * step) > least:
                rival = rival + share * step
                if share == 1:
                    break
    return rival


def contradicted(values: Floats, se: Floats, at_rival: Floats) -> Mask:
    """Mark the values that the `rival_point` moves by over 3 standard errors. A regular one moves by 2 at most."""
    change = np.abs(np.ravel(at_rival) - np.ravel(values))
    return ((change > 3 * np.ravel(se)) & (change > 1e-3 * np.abs(np.ravel(values)))).reshape(np.shape(se))


def determined_part(table: Callable[[Floats], Values], params: Floats, flat: Floats) -> Values:
    """Evaluate a table that has no standard errors, and blank the entries that change along a `flat` direction."""
    found = table(params)
    for direction in flat.T:
        change = table(params + _STEP * direction) - table(params - _STEP * direction)
        found = found.mask(change.abs() > _CHANGE * found.abs().max())
    return found
