"""Recurrences along chains that lie end to end on the last axis, in as many passes as the longest has binary digits."""

import numpy as np

from .arrays import Floats


def recur(matrices: Floats, added: Floats, normalise: bool = False) -> Floats:
    """Solve ``x[g] = x[g - 1] @ matrices[g] + added[g]``, where a zero matrix begins a new chain.

    Parameters
    ----------
    matrices : ndarray
        Shape (states, states, steps).
    added : ndarray
        Shape (rows, states, steps).
    normalise : bool
        Scale each `x` to sum to one. Then `added` must be zero except where a chain begins.

    Returns
    -------
    ndarray
        Shaped as `added`.
    """
    if matrices.shape[-1] < 2 or not matrices.any():
        return _unit(added) if normalise else added
    pairs = matrices.shape[-1] // 2
    even, odd = np.ascontiguousarray(matrices[..., ::2]), np.ascontiguousarray(matrices[..., 1::2])
    at_even = np.ascontiguousarray(added[..., ::2])
    joined = _times(even[..., :pairs], odd)
    at_odd = _times(at_even[..., :pairs], odd) + added[..., 1::2]
    if normalise:
        joined, at_odd = _unit(joined), _unit(at_odd)
    at_odd = recur(joined, at_odd, normalise)
    at_even[..., 1:] += _times(at_odd[..., : even.shape[-1] - 1], even[..., 1:])
    out = np.empty(added.shape)
    out[..., ::2], out[..., 1::2] = _unit(at_even) if normalise else at_even, at_odd
    return out


def _times(rows: Floats, matrices: Floats) -> Floats:
    return np.einsum("rin,ijn->rjn", rows, matrices)


def _unit(values: Floats) -> Floats:
    total = values.sum(axis=(0, 1))
    return values / np.where(total > 0, total, 1)
