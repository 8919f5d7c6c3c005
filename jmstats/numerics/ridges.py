"""Finish an optimum so that its Hessian is flat in every direction that the data do not determine.

The optimiser stops once the value no longer rises, and two kinds of direction can still look curved there. Along
a bent ridge the curvature is in proportion to the distance from its crest. And where one parameter runs to
infinity, others can lose their information more slowly than it does.
"""

from dataclasses import replace

import numpy as np

from .arrays import Floats
from .newton import Objective, Optimum, flat_level

# Information under which a direction may belong to a ridge: a standard error of 10, where a step of 1 is large.
_SUSPECT = 1e-2
_MOST_STEPS = 6


def expose_ridges(objective: Objective, start: Floats, optimum: Optimum) -> Optimum:
    """Step on to the crest of any ridge, then further along any direction that runs away from `start`."""
    if np.linalg.eigvalsh(-optimum.hessian)[0] > _SUSPECT:
        return optimum
    optimum = _on_crest(objective, optimum)
    candidate = optimum
    for _ in range(_MOST_STEPS):
        further = _further(objective, start, candidate)
        if further is None:
            break
        if _flat_axes(further.hessian).shape[1] > _flat_axes(optimum.hessian).shape[1]:
            optimum = further
        elif _weakest_firm(further.hessian) > 0.5 * _weakest_firm(candidate.hessian):
            break
        candidate = further
    return optimum


def _on_crest(objective: Objective, optimum: Optimum) -> Optimum:
    """Take Newton steps in the well-determined directions alone, until their score is rounding error."""
    theta, best = optimum.theta, np.inf
    for _ in range(_MOST_STEPS):
        here = objective(theta)
        if not here.finite or here.value < optimum.value - 1e-4:
            break
        curvature, axes = np.linalg.eigh(-here.hessian)
        firm = curvature > _SUSPECT
        slope = axes[:, firm].T @ here.score
        if (size := np.abs(slope).max(initial=0)) > best / 2:
            break
        optimum, best = replace(optimum, theta=theta, value=here.value, hessian=here.hessian), size
        if size < flat_level(curvature) / 100:
            break
        theta = theta + axes[:, firm] @ (slope / curvature[firm])
    return optimum


def _further(objective: Objective, start: Floats, optimum: Optimum) -> Optimum | None:
    """Go half as far again along the flat directions, if the value holds up."""
    flat = _flat_axes(optimum.hessian)
    if not flat.size:
        return None
    theta = optimum.theta + 0.5 * flat @ (flat.T @ (optimum.theta - start))
    there = objective(theta)
    if not there.finite or there.value < optimum.value - 1e-6:
        return None
    return _on_crest(objective, replace(optimum, theta=theta, value=there.value, hessian=there.hessian))


def _flat_axes(hessian: Floats) -> Floats:
    curvature, axes = np.linalg.eigh(-hessian)
    return axes[:, curvature <= flat_level(curvature)]


def _weakest_firm(hessian: Floats) -> float:
    curvature = np.linalg.eigvalsh(-hessian)
    return float(curvature[curvature > flat_level(curvature)].min(initial=1e300))
