"""The one optimiser: Newton's method, safeguarded, in coordinates where a step of 1 is large."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from .arrays import Floats
from .likelihood import Evaluation

Objective = Callable[[Floats], Evaluation]


@dataclass(frozen=True)
class Optimum:
    """Where the optimiser stopped, with the value and the Hessian there."""

    theta: Floats
    value: float
    hessian: Floats
    converged: bool
    iterations: int


def flat_level(eigenvalues: Floats) -> float:
    """Return the information below which a direction counts as undetermined."""
    return 1e-7 + 1e-11 * float(np.abs(eigenvalues).max(initial=0))


def maximize(
    objective: Objective, start: Floats, maxiter: int = 200, tolerance: float = 1e-5, least_gain: float = 1e-12
) -> Optimum:
    """Maximise a log-likelihood.

    Parameters
    ----------
    objective : callable
        Returns the value, score and Hessian. A point where any is not finite is stepped back from.
    start : ndarray
        Starting point.
    maxiter : int
        The most steps to take.
    tolerance : float
        Stop when no coordinate would move by more. That last step is still taken, if any is allowed. If no step a
        tenth as long leads upward, the search has stalled, and stops.
    least_gain : float
        Stop also when Newton's step promises under half of this, as it does where a parameter runs to infinity.

    Returns
    -------
    Optimum
    """
    theta, here = np.array(start, float), objective(start)
    radius, iteration = 2.0, 0
    while here.finite:
        curvature, axes = np.linalg.eigh(-here.hessian)
        flat = flat_level(curvature)
        slope = axes.T @ here.score
        # Following |curvature| climbs out of convex regions. Level ground is left alone: its slope is noise.
        level = (np.abs(curvature) < flat) & (np.abs(slope) < 10 * flat)
        inverse = np.where(level, 0, 1 / np.maximum(np.abs(curvature), flat))
        step, gain = axes @ (inverse * slope), float(inverse @ slope**2)
        if gain < least_gain or (np.abs(step).max() < tolerance and gain < 1e3 * tolerance):
            escape = _leave_saddle(objective, theta, here, axes[:, 0]) if curvature[0] < -flat else None
            if escape is None and maxiter <= 0:
                return Optimum(theta, here.value, here.hessian, True, iteration)
            if escape is None:
                return Optimum(theta + step, here.value + gain / 2, here.hessian, True, iteration)
            if iteration >= maxiter:
                break
            (theta, here), iteration = escape, iteration + 1
            continue
        if iteration >= maxiter:
            break
        while radius > tolerance / 10:
            step = axes @ _within(slope, inverse, radius)
            there, length = objective(theta + step), float(np.linalg.norm(step))
            if there.finite and (there.value > here.value or _nearer(here, there, axes, inverse, gain)):
                break
            radius = length / 4
        else:
            # Noise in the objective has stopped the climb, which is no matter a small part of a standard error away.
            return Optimum(
                theta, here.value, here.hessian, bool(gain < tolerance / 4 and curvature[0] > -flat), iteration
            )
        promised = here.score @ step + step @ here.hessian @ step / 2
        if length > 0.9 * radius and there.value - here.value > 0.5 * promised:
            radius = min(2.5 * radius, 20.0)
        theta, here, iteration = theta + step, there, iteration + 1
    return Optimum(theta, here.value, here.hessian, False, iteration)


def restricted(objective: Objective, theta: Floats, free: Floats) -> Objective:
    """Return the objective as a function of ``theta[free]``, the rest being held."""

    def part(values: Floats) -> Evaluation:
        whole = theta.copy()
        whole[free] = values
        result = objective(whole)
        return Evaluation(result.value, result.score[free], result.hessian[np.ix_(free, free)])

    return part


def _within(slope: Floats, inverse: Floats, radius: float) -> Floats:
    """Solve the trust-region problem on the Hessian's axes, shortening the weakest directions most."""
    damping, step = 0.0, inverse * slope
    while (length := np.linalg.norm(step)) > 1.05 * radius:
        damping += (length / radius - 1) * length**2 / (step**2 @ (inverse / (1 + damping * inverse)))
        step = slope * inverse / (1 + damping * inverse)
    return step


def _nearer(here: Evaluation, there: Evaluation, axes: Floats, inverse: Floats, gain: float) -> bool:
    """Near the top, rounding and quadrature error swamp the change in value, so let the score decide."""
    noise = 1e-3 + 1e-7 * abs(here.value)
    return bool(here.value - there.value < noise and inverse @ (axes.T @ there.score) ** 2 < 0.8 * gain)


def _leave_saddle(
    objective: Objective, theta: Floats, here: Evaluation, axis: Floats
) -> tuple[Floats, Evaluation] | None:
    for length in (0.5, -0.5, 0.05, -0.05):
        there = objective(theta + length * axis)
        if there.finite and there.value > here.value + 1e-6:
            return theta + length * axis, there
    return None
