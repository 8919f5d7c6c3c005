"""What every estimator's likelihood offers to the optimiser and to the base classes."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from .arrays import Floats


@dataclass(frozen=True)
class Evaluation:
    """A log-likelihood with its derivatives. Those of a higher order than was asked for are empty."""

    value: float
    score: Floats
    hessian: Floats

    @classmethod
    def zero(cls, size: int, order: int) -> "Evaluation":
        """Return the evaluation of no data, whose arrays can be added to in place."""
        return cls(0.0, np.zeros(size * (order > 0)), np.zeros((size * (order > 1),) * 2))

    @classmethod
    def total(cls, parts: Iterable["Evaluation"]) -> "Evaluation":
        """Add up blocks in their given order, so that the result does not depend on threads."""
        values, scores, hessians = zip(*((p.value, p.score, p.hessian) for p in parts))
        return cls(float(np.sum(values)), np.sum(scores, axis=0), np.sum(hessians, axis=0))

    @property
    def finite(self) -> bool:
        """Whether every number is finite."""
        return bool(np.isfinite(self.value) and np.isfinite(self.score).all() and np.isfinite(self.hessian).all())


class Likelihood(Protocol):
    """A log-likelihood of independent subjects, in internal coordinates `theta`."""

    def total(self, theta: Floats, weights: Floats, order: int) -> Evaluation:
        """Sum over subjects, each counted `weights` times (zero too), with derivatives up to `order`."""

    def by_subject(self, theta: Floats, order: int) -> tuple[Floats, Floats]:
        """Return each subject's unweighted log-likelihood and, if `order` is 1, its score as a row."""
