"""The ladder of quadrature rules, from a rough one to start with to the finest that a fit may climb to."""

import numpy as np

from ..numerics.arrays import Floats
from ..numerics.quadrature import NormalRule, product_rule, sampled_rule, sparse_rule
from .structure import Structure

# By level: the nodes in time; then, for each kind of axis, the nodes of a product rule and the depth of a sparse one.
TIME_NODES = (7, 9, 12, 16, 22, 30, 42)
_NODES = (
    (5, 5, 3, 3),
    (11, 7, 4, 3),
    (19, 10, 5, 3),
    (29, 14, 7, 4),
    (43, 20, 11, 5),
    (63, 28, 15, 7),
    (91, 40, 21, 9),
)
_DEPTHS = ((4, 2, 2, 2), (6, 4, 3, 2), (10, 5, 4, 2), (14, 6, 5, 3), (18, 8, 6, 3), (22, 10, 8, 4), (28, 13, 10, 5))
_MOST_NODES = 60_000


def _kinds(structure: Structure) -> list[int]:
    """Class the axes of the posterior, which come sorted from the least Gaussian to the most.

    A hazard bends one axis most (kind 0) and another a little (2). A marker that is not Gaussian bends one for each
    of its random effects (1). The rest are nearly Gaussian (3).
    """
    bent = sum(len(m.effects) for m in structure.markers if not m.family.has_sd or m.response.startswith("Interval("))
    size = len(structure.effect_names)
    return ([0] + [1] * bent + [2] + [3] * size)[:size]


def normal_rule(structure: Structure, level: int) -> NormalRule:
    """Return the rule over the random effects: a product up to three of them, and a sparse one above."""
    kinds = _kinds(structure)
    if len(kinds) <= 3:
        return product_rule(tuple(_NODES[level][kind] for kind in kinds))
    return sparse_rule(tuple(_DEPTHS[level][kind] for kind in kinds))


def sampling_rule(structure: Structure, count: int) -> NormalRule:
    """Return `count` draws, spread more widely on the axes whose tails can be heavier than the mode suggests."""
    bent = np.array(_kinds(structure)) < 2
    return sampled_rule(count, tuple(1 + 0.8 * bent / np.sqrt(bent.sum())))


def can_refine(structure: Structure, level: int) -> bool:
    """Tell whether there is a finer rule that is still affordable. Each has up to ten times as many nodes."""
    return level + 1 < len(TIME_NODES) and (level == 0 or 5 * len(normal_rule(structure, level).weights) <= _MOST_NODES)


def time_power(structure: Structure, params: Floats | None) -> float:
    """Return the power of time in which the steepest Weibull hazard is smooth at 0."""
    if structure.causes[0].baseline.kind != "weibull":
        return 1.0
    log_shape = 0.0 if params is None else min(params[cause.shape].min() for cause in structure.causes)
    return float(np.clip(3 * np.exp(-log_shape), 1, 15)) if np.isfinite(log_shape) else 3.0
