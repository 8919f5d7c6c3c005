"""The way to the optimum, and past a local one."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain, islice

import numpy as np

from ..base.search import Search, objective_of
from ..numerics.arrays import Floats
from ..numerics.likelihood import Evaluation
from ..numerics.newton import Optimum
from .likelihood import PanelLikelihood

# Rough steps converge only linearly, so Newton's take over once they are this short.
_ROUGH_STEPS, _HAND_OVER = 8, 0.25
# Information below this leaves a log rate uncertain by more than 2, and other optima can then compete.
_WEAK = 0.25
# Restarts end when this many in a row have found no new optimum: few if all agree and every rate is finite.
_PATIENCE, _LONG_PATIENCE, _MOST_RESTARTS = 3, 12, 40
# A log rate this far above its crude value is on its way to infinity.
_RUNAWAY = 5.0
# The scores' variance over the information: 1 under a true model. Above this, and beyond chance, the misfit is gross.
_MISFIT, _BEYOND_CHANCE = 1.6, 8.0


def best_optimum(likelihood: PanelLikelihood, start: Floats, weights: Floats, search: Search) -> Optimum:
    """Climb from the start. After a weak direction or a gross misfit, climb from others too, and keep the best."""
    objective, (best, outer) = objective_of(likelihood, weights), _climb(likelihood, start, weights, search)
    if not search.restarts or not np.isfinite(best.hessian).all() or search.maxiter < 2 * _ROUGH_STEPS:
        return search.examine(objective, start, best)
    curvature, axes = np.linalg.eigh(-best.hessian)
    # The climb's own outer product costs nothing but is from short of the optimum, so what it shows is confirmed there.
    misfit = _is_misfit(outer, curvature, axes) and _is_misfit(
        -likelihood.total(best.theta, weights, 2, rough=True).hessian, curvature, axes
    )
    if curvature[0] < _WEAK or misfit or not best.converged:
        heights, idle, weak = [best.value], 0, axes[:, curvature < _WEAK]
        fastest = likelihood.mean_predictors(best.theta - start)[likelihood.structure.spans["move"]].max()
        rugged = misfit or fastest > _RUNAWAY
        others = chain([best.theta + weak @ (weak.T @ (start - best.theta))], _scattered(likelihood, start))
        for other in islice(others, _MOST_RESTARTS):
            found = _climb(likelihood, other, weights, search.scouting())[0]
            margin = 1e-4 if best.converged else -1e-3
            if found.value > best.value + margin:
                found = search.afresh()(objective, found.theta)
                best = found if found.value > best.value + (margin if found.converged else 0.01) else best
            is_new = found.converged and np.abs(np.array(heights) - found.value).min() > 0.01
            heights, idle, rugged = [*heights, found.value], 0 if is_new else idle + 1, rugged or is_new
            if idle >= (_LONG_PATIENCE if rugged else _PATIENCE):
                break
    return search.examine(objective, start, best)


def _is_misfit(outer: Floats, curvature: Floats, axes: Floats) -> bool:
    """Compare the scores' `outer` product with the information, whose eigenvalues and axes are given.

    A graph that forbids moves which do happen fits badly, and may mimic them better with other moves made fast.
    """
    root = axes[:, curvature > _WEAK] / np.sqrt(curvature[curvature > _WEAK])
    ratio, directions = np.linalg.eigh(np.nan_to_num(root.T @ outer @ root))
    se = np.linalg.norm(root @ directions, axis=0)
    return bool(((ratio > _MISFIT) & (ratio - 1 > _BEYOND_CHANCE * se)).any())


def _scattered(likelihood: PanelLikelihood, start: Floats) -> Iterator[Floats]:
    """Draw starts around the crude one. Optima differ in which moves are fast, so every other start speeds some."""
    rng, structure = np.random.default_rng(0), likelihood.structure
    origin = structure.graph.moves[0]
    while True:
        shift = rng.normal(size=structure.width)
        yield start + likelihood.constant(shift)
        shift = rng.normal(size=structure.width)
        shift[: len(origin)] += 3.0 * (rng.random(len(origin)) < 0.5)
        yield start + likelihood.constant(shift)


def _climb(likelihood: PanelLikelihood, start: Floats, weights: Floats, search: Search) -> tuple[Optimum, Floats]:
    """Take cheap steps with the outer product of the scores, then Newton's. Also return the last such product."""

    def rough(theta: Floats, order: int) -> Evaluation:
        # The damping keeps these steps from running out on to a plateau, where a rate is zero or infinite.
        found = likelihood.total(theta, weights, order, rough=True)
        return replace(found, hessian=found.hessian - _WEAK * np.eye(len(theta)))

    objective = objective_of(likelihood, weights)
    if search.method != "newton":
        found = search(objective, start)
        return found, -rough(found.theta, 2).hessian
    early = replace(search, maxiter=min(_ROUGH_STEPS, search.maxiter // 2))
    near = early(rough, start, _HAND_OVER)
    search.iterations = early.iterations
    return search(objective, near.theta), -near.hessian
