"""A combination of basis functions whose coefficients are a baseline's shape parameters."""

import numpy as np

from ...numerics.arrays import Floats
from ...numerics.jets import Jet, SharedParameter
from .baseline import ShapeParameters


def are_shared(shape: ShapeParameters) -> bool:
    """Tell whether these are the first of the shared parameters, so that their derivatives can be found at once."""
    return all(isinstance(jet, SharedParameter) and jet.position == position for position, jet in enumerate(shape))


def values_of(shape: ShapeParameters) -> Floats:
    """Return the coefficients, (functions,) or (functions, rows)."""
    return np.array([parameter.value for parameter in shape])


def combination(basis: Floats, shape: ShapeParameters) -> Jet:
    """Return ``c @ basis``, for a basis (functions, rows) at fixed times, as a function of the coefficients c."""
    if are_shared(shape):
        return Jet(values_of(shape) @ basis, by_shared=by_all_shared(basis, shape))
    return Jet.of((values_of(shape) * basis).sum(axis=0), list(zip(shape, basis)), None)


def by_all_shared(gradient: Floats, shape: ShapeParameters) -> Floats | None:
    """Extend a gradient by the coefficients, (functions, rows), to all the shared parameters, if they are tracked."""
    if not shape or shape[0].by_shared is None:
        return None
    n_others = len(shape[0].by_shared) - len(shape)
    return np.vstack([gradient, np.zeros((n_others, gradient.shape[1]))]) if n_others else gradient
