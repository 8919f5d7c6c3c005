"""The one optimiser: Newton's method in a trust region, in coordinates where a step of 1 is large."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from .arrays import Floats
from .likelihood import Evaluation

SecondOrderObjective = Callable[[Floats], Evaluation]

_FIRST_RADIUS = 2.0
_LARGEST_RADIUS = 20.0
# Where a rate runs to 0, the objective nears its limit as -exp(-x) does, and Newton's steps are all of one length.
# Once so little is left to gain, steps that repeat are taken several at a time, until that has failed so often.
_NEAR_LIMIT = 0.02
_STEPS_AT_A_TIME = 4
_MOST_FAILURES = 2


@dataclass(frozen=True)
class Optimum:
    """Where the optimiser stopped, with the value and the Hessian there."""

    theta: Floats
    value: float
    hessian: Floats
    converged: bool
    iterations: int

    @property
    def finite(self) -> bool:
        """Whether the value and the Hessian are finite."""
        return bool(np.isfinite(self.value) and np.isfinite(self.hessian).all())

    @property
    def least_information(self) -> float:
        """The information in the most weakly determined direction."""
        return float(np.linalg.eigvalsh(-self.hessian).min(initial=np.inf))


def flat_level(eigenvalues: Floats) -> float:
    """Return the information below which a direction counts as undetermined."""
    return 1e-7 + 1e-11 * float(np.abs(eigenvalues).max(initial=0))


@dataclass(frozen=True)
class _QuadraticModel:
    """The objective near a point, on the eigenvectors of the information.

    Attributes
    ----------
    axes : (parameters, axes)
        The eigenvectors, from the least information to the most.
    information, gradient : (axes,)
    inverse : (axes,)
        ``1 / |information|``, so that a step leads upward in a convex region too. It is 0 where the objective is flat.
    flat : float
        The information below which an axis is flat.
    """

    axes: Floats
    information: Floats
    gradient: Floats
    inverse: Floats
    flat: float

    @classmethod
    def at(cls, point: Evaluation) -> "_QuadraticModel":
        information, axes = np.linalg.eigh(-point.hessian)
        flat = flat_level(information)
        gradient = axes.T @ point.score
        # On a flat axis the gradient is noise, and is not followed.
        is_flat = (np.abs(information) < flat) & (np.abs(gradient) < 10 * flat)
        inverse = np.where(is_flat, 0, 1 / np.maximum(np.abs(information), flat))
        return cls(axes, information, gradient, inverse, flat)

    @property
    def newton_step(self) -> Floats:
        return self.axes @ (self.inverse * self.gradient)

    @property
    def decrement(self) -> float:
        """Newton's decrement, ``score' information^-1 score``: twice the gain that his step promises."""
        return float(self.inverse @ self.gradient**2)

    def repeated_part(self, last_step: Floats) -> Floats:
        """Return Newton's step on those axes alone on which it is much the same as his last one."""
        step, last = self.inverse * self.gradient, self.axes.T @ last_step
        return self.axes @ np.where(np.abs(step - last) < 0.25 * np.abs(last), step, 0)

    def step_within(self, radius: float) -> Floats:
        """Solve ``(|information| + damping) step = gradient`` with the damping that makes the step this long."""
        damping = 0.0
        step = self.inverse * self.gradient
        while (length := np.linalg.norm(step)) > 1.05 * radius:
            damped_inverse = self.inverse / (1 + damping * self.inverse)
            damping += (length / radius - 1) * length**2 / (step**2 @ damped_inverse)
            step = self.gradient * self.inverse / (1 + damping * self.inverse)
        return self.axes @ step

    def is_improvement(self, current: Evaluation, trial: Evaluation) -> bool:
        """Accept a higher value or, where rounding and quadrature error swamp the change in it, a smaller score."""
        if not trial.finite:
            return False
        if trial.value > current.value:
            return True
        noise = 1e-3 + 1e-7 * abs(current.value)
        trial_decrement = self.inverse @ (self.axes.T @ trial.score) ** 2
        return bool(current.value - trial.value < noise and trial_decrement < 0.8 * self.decrement)


def maximize(
    objective: SecondOrderObjective,
    start: Floats,
    maxiter: int = 200,
    tolerance: float = 1e-5,
    least_gain: float = 1e-12,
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
    theta = np.array(start, float)
    current = objective(start)
    radius = _FIRST_RADIUS
    iteration = failures = 0
    last_step = np.zeros(len(theta))
    while current.finite:
        model = _QuadraticModel.at(current)
        step, decrement = model.newton_step, model.decrement
        is_short = np.abs(step).max(initial=0) < tolerance and decrement < 1e3 * tolerance
        if decrement < least_gain or is_short:
            escape = _leave_saddle(objective, theta, current, model)
            if escape is None and maxiter <= 0:
                return Optimum(theta, current.value, current.hessian, True, iteration)
            if escape is None:
                return Optimum(theta + step, current.value + decrement / 2, current.hessian, True, iteration)
            if iteration >= maxiter:
                break
            theta, current = escape
            iteration += 1
            continue
        if iteration >= maxiter:
            break
        accepted = None
        if decrement < _NEAR_LIMIT and failures < _MOST_FAILURES:
            repeated = model.repeated_part(last_step)
            if np.linalg.norm(repeated) > np.linalg.norm(step) / 2:
                accepted = _long_step(objective, theta, current, model, repeated, radius)
                failures += accepted is None
        accepted = accepted or _trust_region_step(objective, theta, current, model, radius, tolerance / 10)
        if accepted is None:
            # Noise in the objective has stopped the search, which is no matter a small part of a standard error away.
            is_near = decrement < tolerance / 4 and model.information[0] > -model.flat
            return Optimum(theta, current.value, current.hessian, bool(is_near), iteration)
        was_whole = np.linalg.norm(accepted[0] - theta) > 0.9 * np.linalg.norm(step)
        last_step = step * was_whole
        theta, current, radius = accepted
        iteration += 1
    return Optimum(theta, current.value, current.hessian, False, iteration)


def _trust_region_step(
    objective: SecondOrderObjective,
    theta: Floats,
    current: Evaluation,
    model: _QuadraticModel,
    radius: float,
    least_radius: float,
) -> tuple[Floats, Evaluation, float] | None:
    """Shrink the region until a step improves. Return the new point, its evaluation and the next radius."""
    while radius > least_radius:
        step = model.step_within(radius)
        length = float(np.linalg.norm(step))
        trial = objective(theta + step)
        if model.is_improvement(current, trial):
            promised = current.score @ step + step @ current.hessian @ step / 2
            if length > 0.9 * radius and trial.value - current.value > 0.5 * promised:
                radius = min(2.5 * radius, _LARGEST_RADIUS)
            return theta + step, trial, radius
        radius = length / 4
    return None


def _long_step(
    objective: SecondOrderObjective,
    theta: Floats,
    current: Evaluation,
    model: _QuadraticModel,
    repeated: Floats,
    radius: float,
) -> tuple[Floats, Evaluation, float] | None:
    """Take Newton's step, and its `repeated` part several times over, if that improves. The radius stays."""
    moved = theta + model.newton_step + (_STEPS_AT_A_TIME - 1) * repeated
    trial = objective(moved)
    return (moved, trial, radius) if model.is_improvement(current, trial) else None


def _leave_saddle(
    objective: SecondOrderObjective, theta: Floats, current: Evaluation, model: _QuadraticModel
) -> tuple[Floats, Evaluation] | None:
    """Look for a higher point along the axis of negative information, if there is one."""
    if model.information.min(initial=0) >= -model.flat:
        return None
    for length in (0.5, -0.5, 0.05, -0.05):
        moved = theta + length * model.axes[:, 0]
        trial = objective(moved)
        if trial.finite and trial.value > current.value + 1e-6:
            return moved, trial
    return None
