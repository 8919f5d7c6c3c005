"""The generalised gamma distribution in Prentice's form, and the gamma as a case of it."""

from typing import ClassVar

from ...numerics import loggamma
from ...numerics.jets import Jet
from .baseline import Baseline, ShapeParameters


class GeneralisedGamma(Baseline):
    """``w = log(t) / sigma`` has the log-gamma distribution of shape q: lognormal at q = 0, and Weibull at q = 1."""

    kind = "gengamma"
    parameters: ClassVar[tuple[str, ...]] = ("log_sigma", "q")
    closed_under = ("aft",)
    special_cases: ClassVar[tuple[str, ...]] = ("exponential", "weibull", "lognormal", "gamma")
    logarithmic = True
    # The tails come from a table for each value of q.
    most_shapes = 30

    def cumulative_hazard(self, x: Jet, shape: ShapeParameters) -> Jet:
        """Return minus the log of the upper tail of w."""
        w, q, _ = self._standardised(x, shape)
        return loggamma.cumulative_hazard(w, q)

    def log_hazard(self, x: Jet, shape: ShapeParameters) -> Jet:
        """Return the log of the hazard of w, divided by ``sigma t``."""
        w, q, log_sigma = self._standardised(x, shape)
        return loggamma.log_density(w, q) + loggamma.cumulative_hazard(w, q) - log_sigma - x

    def _standardised(self, x: Jet, shape: ShapeParameters) -> tuple[Jet, Jet, Jet]:
        """Return w, q and ``log(sigma)``."""
        log_sigma, q = shape
        return x * (-log_sigma).exp(), q, log_sigma


class Gamma(GeneralisedGamma):
    """The gamma distribution of shape k: ``q = sigma = k^(-1/2)``, and ``w = log(t / k) / sigma``."""

    kind = "gamma"
    parameters = ("log_shape",)
    special_cases = ("exponential",)

    def _standardised(self, x: Jet, shape: ShapeParameters) -> tuple[Jet, Jet, Jet]:
        (log_shape,) = shape
        log_sigma = log_shape * -0.5
        return (x - log_shape) * (-log_sigma).exp(), log_sigma.exp(), log_sigma
