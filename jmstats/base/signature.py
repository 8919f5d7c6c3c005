"""A few sums that tell whether two likelihoods are of the same observations."""

from collections.abc import Mapping

import numpy as np

from ..numerics.arrays import Floats

Signature = dict[str, list[float]]


def fingerprint(weights: Floats, *columns: Floats) -> list[float]:
    """Sum up observations so that row order, rounding error, and weights against repeats make no difference."""
    sums, mixed = [weights.sum()], np.zeros(len(weights))
    for j, column in enumerate(columns):
        finite = np.isfinite(column)
        values = np.where(finite, column, 0.0)
        size = weights @ np.abs(values)
        sums += [weights @ finite, size, weights @ np.maximum(values, 0), weights @ values**2]
        mixed += np.sqrt(j + 2) * values * (weights.sum() / size if size else 0)
    return [float(total) for total in (*sums, weights @ (2 + np.sin(mixed)))]


def differences(first: Mapping[str, list[float]], second: Mapping[str, list[float]]) -> list[str]:
    """Name the kinds of observation in which two signatures differ."""
    return [
        kind
        for kind in {**first, **second}
        if len(a := first.get(kind, [])) != len(b := second.get(kind, [])) or not np.allclose(a, b, 1e-9, 0)
    ]
