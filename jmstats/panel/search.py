"""The way to the optimum, and past a local one."""

from dataclasses import replace

import numpy as np

from ..base.search import Search
from ..numerics.arrays import Floats
from ..numerics.likelihood import Evaluation
from ..numerics.newton import Optimum
from .likelihood import PanelLikelihood

# Rough steps converge only linearly, so Newton's take over once they are this short.
_ROUGH_STEPS, _HAND_OVER = 8, 0.25
# Information below this leaves a log rate uncertain by more than 2, and other optima can then compete.
_WEAK = 0.25
_RESTARTS = 3
_MOST_SUBJECTS = 2000


def best_optimum(likelihood: PanelLikelihood, start: Floats, weights: Floats, search: Search) -> Optimum:
    """Climb from the start. If some direction is then weakly determined, try it elsewhere, and keep the best."""
    best, rng = _climb(likelihood, start, weights, search), np.random.default_rng(0)
    if search.iterations >= search.maxiter or not np.isfinite(best.hessian).all():
        return best
    for attempt in range(_RESTARTS if weights.sum() <= _MOST_SUBJECTS else 1):
        curvature, axes = np.linalg.eigh(-best.hessian)
        weak = axes[:, curvature < _WEAK]
        if best.converged and not weak.size:
            break
        other = best.theta + weak @ (weak.T @ (start - best.theta))
        if attempt:
            other = start + likelihood.constant(rng.normal(size=likelihood.structure.width))
        found = _climb(likelihood, other, weights, replace(search, method="newton", iterations=0))
        if attempt and best.converged and abs(found.value - best.value) < 1e-4:
            break
        margin = 1e-4 if best.converged else -1e-4
        if found.value > best.value + margin and (found.converged or found.value > best.value + 0.01):
            best = found
    return best


def _climb(likelihood: PanelLikelihood, start: Floats, weights: Floats, search: Search) -> Optimum:
    """Take cheap steps with the outer product of the scores, then Newton's."""

    def rough(theta: Floats, order: int) -> Evaluation:
        # The damping keeps these steps from running out on to a plateau, where a rate is zero or infinite.
        found = likelihood.total(theta, weights, order, rough=True)
        return replace(found, hessian=found.hessian - _WEAK * np.eye(len(theta)))

    if search.method == "newton":
        early = replace(search, maxiter=min(_ROUGH_STEPS, search.maxiter // 2))
        start, search.iterations = early(rough, start, _HAND_OVER).theta, early.iterations
    return search(lambda theta, order: likelihood.total(theta, weights, order), start)
