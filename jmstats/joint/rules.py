"""The ladder of quadrature rules, from a rough one to start with to the finest that a fit may climb to."""

import numpy as np

from ..numerics.arrays import Floats
from ..numerics.quadrature import NormalRule, product_rule, sparse_rule
from .structure import Structure

# By level: nodes in time; nodes on an axis far from Gaussian, on the next, and on the rest; sparse depths likewise.
TIME_NODES = (6, 8, 11, 15, 20, 28, 40, 56)
_NODES = ((5, 3, 3), (7, 4, 3), (11, 5, 4), (15, 7, 5), (21, 11, 6), (31, 15, 7), (45, 21, 9), (65, 31, 11))
_DEPTHS = ((2, 2, 2), (4, 2, 2), (5, 3, 2), (6, 4, 3), (8, 5, 3), (10, 6, 4), (12, 8, 4), (16, 10, 5))
_MOST_NODES = 60_000


def _kinds(structure: Structure) -> list[int]:
    """Class the axes of the posterior, which come sorted by how much of their curvature is not Gaussian.

    A hazard bends mostly one, and a second a little. A marker that is not Gaussian bends one for each random effect.
    """
    bent = sum(len(m.effects) for m in structure.markers if not m.family.has_sd or m.response.startswith("Interval("))
    size = len(structure.effect_names)
    hard = max(bent, 1) + (0 < bent < size)
    return ([0] * hard + [1] + [2] * size)[:size]


def normal_rule(structure: Structure, level: int) -> NormalRule:
    """Return the rule over the random effects: a product up to four of them, and a sparse one above."""
    kinds = _kinds(structure)
    if len(kinds) <= 4:
        return product_rule(tuple(_NODES[level][kind] for kind in kinds))
    return sparse_rule(tuple(_DEPTHS[level][kind] for kind in kinds))


def can_refine(structure: Structure, level: int) -> bool:
    """Tell whether there is a finer rule that is still affordable. Each has up to ten times as many nodes."""
    return level + 1 < len(TIME_NODES) and (level == 0 or 5 * len(normal_rule(structure, level).weights) <= _MOST_NODES)


def time_power(structure: Structure, params: Floats | None) -> float:
    """Return the power of time in which the steepest Weibull hazard is smooth at 0."""
    if structure.causes[0].baseline.kind != "weibull":
        return 1.0
    log_shape = 0.0 if params is None else min(params[cause.shape].min() for cause in structure.causes)
    return float(np.clip(3 * np.exp(-log_shape), 1, 15)) if np.isfinite(log_shape) else 3.0
