"""One fit's use of the optimiser: the caller's method and limit, and a line of progress."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import optimize

from ..numerics.arrays import Floats
from ..numerics.likelihood import Evaluation, Likelihood
from ..numerics.newton import Optimum, maximize
from ..numerics.ridges import expose_ridges

METHODS = {"newton": "", "bfgs": "BFGS", "lbfgs": "L-BFGS-B", "nm": "Nelder-Mead"}
Evaluate = Callable[[Floats, int], Evaluation]


def objective_of(likelihood: Likelihood, weights: Floats) -> Evaluate:
    """Return the weighted log-likelihood as a function of the parameters and the order of its derivatives."""
    return lambda theta, order: likelihood.total(theta, weights, order)


@dataclass
class Search:
    """Runs the optimiser, perhaps in several stages that share one limit on iterations.

    With `restarts`, an estimator may also climb from starts of its own.
    """

    method: str = "newton"
    maxiter: int = 200
    progress: Any = None
    iterations: int = 0
    restarts: bool = True
    least_gain: float = 1e-12

    def __call__(self, evaluate: Evaluate, start: Floats, tolerance: float = 1e-5) -> Optimum:
        """Maximise ``evaluate(theta, order)``. Newton steps finish any other method, and judge convergence."""

        def watched(theta: Floats, order: int = 2) -> Evaluation:
            with np.errstate(all="ignore"):
                result = evaluate(theta, order)
            if self.progress is not None:
                self.progress.set_postfix_str(f"log-likelihood {result.value:.3f}", refresh=False)
                self.progress.update()
            return result

        if self.method != "newton" and self.iterations == 0 and self.maxiter > 1:
            start = self._approach(watched, start)
        optimum = maximize(watched, start, self.maxiter - self.iterations, tolerance, self.least_gain)
        self.iterations += optimum.iterations
        return replace(optimum, iterations=self.iterations)

    def afresh(self) -> "Search":
        """Return the search for a restart, which has all the iterations again."""
        return replace(self, method="newton", iterations=0)

    def scouting(self) -> "Search":
        """Return the search for a restart of which only the height is wanted."""
        return replace(self.afresh(), maxiter=min(self.maxiter, 60), least_gain=1e-3)

    def examine(self, evaluate: Evaluate, start: Floats, optimum: Optimum) -> Optimum:
        """Finish an optimum that was reached from `start`, so that its Hessian shows what is undetermined."""
        if not optimum.converged or self.maxiter <= 0:
            return optimum
        with np.errstate(all="ignore"):
            return expose_ridges(lambda theta: evaluate(theta, 2), start, optimum)

    def _approach(self, evaluate: Evaluate, start: Floats) -> Floats:
        gradient, size = self.method != "nm", 1 + abs(evaluate(start, 0).value)

        def loss(theta: Floats) -> Any:
            result = evaluate(theta, int(gradient))
            value = -result.value / size if result.finite else np.inf
            return (value, -np.nan_to_num(result.score) / size) if gradient else value

        # Leave Newton some of the iterations to finish with.
        options = {"maxiter": self.maxiter * 3 // 4}
        with np.errstate(all="ignore"):
            found = optimize.minimize(loss, start, jac=gradient, method=METHODS[self.method], options=options)
        self.iterations = int(found.nit)
        return np.asarray(found.x)
