"""The one path from a likelihood to estimates and their covariance, for every fit and refit."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

from ..intake.errors import DataError
from ..numerics.arrays import Floats, Mask
from ..numerics.constraints import ConstrainedSubspace, Constraints, Subspace
from ..numerics.likelihood import Likelihood
from ..numerics.newton import Optimum
from ..numerics.scaling import Scaling
from ..numerics.uncertainty import Uncertainty, barely_determined, inverse_root
from .covariance import NONROBUST, Covariance
from .plain import Record
from .search import Search, objective_of


class NotFiniteError(DataError):
    """The log-likelihood or its Hessian is not finite where the search stopped."""


@dataclass(frozen=True)
class Solution:
    """An `optimum`, with the `likelihood` that it is of, which may be a more accurate one than the search began on.

    `details` say how it was reached, as plain values. It is not `accurate` if that likelihood's own error matters.
    If the likelihood is a profile, `plain_scores` gives the subjects' scores by the parameters at a fixed baseline,
    (subjects, parameters), and those by that baseline's levels.
    """

    optimum: Optimum
    likelihood: Likelihood
    details: Record = field(default_factory=dict)
    accurate: bool = True
    plain_scores: Callable[[], tuple[Floats, Floats]] | None = None


# A function of the start, the subjects' weights and the search. It must change nothing but the search.
Maximizer = Callable[[Floats, Floats, Search], Solution]


@dataclass(frozen=True)
class Target:
    """What is to be maximised.

    Attributes
    ----------
    likelihood : Likelihood
    scaling : Scaling
        The map from the likelihood's coordinates to the user's parameters.
    weights : (subjects,)
    maximizer : callable, optional
        The estimator's own route to the optimum. By default Newton's method runs once, from the start.
    tolerance : float
        Without a `maximizer`, the search stops when no coordinate would move by more.
    """

    likelihood: Likelihood
    scaling: Scaling
    weights: Floats
    maximizer: Maximizer | None = None
    tolerance: float = 1e-5

    def loglike(self, params: Floats) -> float:
        """Return the log-likelihood at the user's parameters."""
        return self.likelihood.total(self.scaling.to_internal(params), self.weights, 0).value


@dataclass(frozen=True)
class Estimate:
    """The `params`, in the user's units, and their `uncertainty`.

    One that the constraints hold fixed has a standard error of 0. The `solution` and its `start` are in
    internal coordinates. If the uncertainty is a sandwich, `model_root` is the root of the inverse information.
    `weak` marks the parameters that the data barely determine.
    """

    params: Floats
    uncertainty: Uncertainty
    model_root: Floats | None
    weak: Mask
    solution: Solution
    start: Floats

    @property
    def converged(self) -> bool:
        """Whether the optimum was reached."""
        return self.solution.optimum.converged


def estimate(
    target: Target,
    start: Floats,
    *,
    weights: Floats | None = None,
    constraints: Constraints | None = None,
    covariance: Covariance = NONROBUST,
    search: Search | None = None,
) -> Estimate:
    """Maximise a likelihood, and estimate the covariance there.

    Parameters
    ----------
    target : Target
    start : ndarray
        Starting values, in internal coordinates.
    weights : (subjects,), optional
        Replace the target's, as in a resample. They may be 0.
    constraints : Constraints, optional
        Linear equations in the user's parameters.
    covariance : Covariance
    search : Search, optional
        The method and its limits.

    Returns
    -------
    Estimate

    Raises
    ------
    NotFiniteError
    """
    weights = target.weights if weights is None else weights
    scaling = target.scaling
    with np.errstate(all="ignore"):
        subspace = Subspace()
        if constraints is not None and constraints.matrix.size:
            subspace = ConstrainedSubspace.of(constraints, scaling, start)
        solution = _maximize(target, start, weights, replace(search or Search(), subspace=subspace))
        optimum = solution.optimum
        params = scaling.to_user(optimum.theta)
    if not optimum.finite:
        raise NotFiniteError("The log-likelihood of these data is not finite. Look for extreme values or times.")

    if isinstance(subspace, ConstrainedSubspace):
        params[subspace.held] = subspace.origin[subspace.held]
    jacobian = subspace.jacobian(scaling, optimum.theta)

    def scores() -> Floats:
        return solution.likelihood.by_subject(optimum.theta, 1)[1] @ subspace.directions(optimum.theta)

    def plain_scores() -> Floats:
        assert solution.plain_scores is not None
        by_parameter, by_level = solution.plain_scores()
        return np.hstack([by_parameter @ subspace.directions(optimum.theta), by_level])

    plain = None if solution.plain_scores is None else plain_scores
    uncertainty = covariance.estimate(-optimum.hessian, jacobian, scores, weights, plain)
    model_root = None if covariance.kind == "nonrobust" else jacobian @ inverse_root(-optimum.hessian)
    weak = barely_determined(-optimum.hessian, jacobian) & ~uncertainty.undetermined
    return Estimate(params, uncertainty, model_root, weak, solution, start)


def _maximize(target: Target, start: Floats, weights: Floats, search: Search) -> Solution:
    if target.maximizer is not None:
        return target.maximizer(start, weights, search)
    objective = objective_of(target.likelihood, weights)
    optimum = search.maximize(objective, start, target.tolerance)
    return Solution(search.examine(objective, start, optimum), target.likelihood)


def if_converged(attempt: Callable[[], Estimate]) -> Estimate | None:
    """Run a refit, and give None if its data cannot be fitted or it does not converge."""
    try:
        result = attempt()
    except DataError:
        return None
    return result if result.converged else None
