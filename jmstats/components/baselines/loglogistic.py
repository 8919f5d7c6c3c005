"""The log-logistic distribution."""

from ...numerics.jets import Jet
from .baseline import Baseline, ShapeParameters
from .weibull import log_power


class LogLogistic(Baseline):
    """The odds of an event by t are ``t^k``, for a shape k."""

    kind = "loglogistic"
    parameters = ("log_shape",)
    closed_under = ("aft", "po")
    equivalent_effects = frozenset({"aft", "po"})
    logarithmic = True
    power = True

    def cumulative_hazard(self, x: Jet, shape: ShapeParameters) -> Jet:
        """Return ``log(1 + t^k)``."""
        return log_power(x, shape[0]).log_add_exp(0.0)

    def log_hazard(self, x: Jet, shape: ShapeParameters) -> Jet:
        """Return ``log(k t^(k - 1) / (1 + t^k))``."""
        return log_power(x, shape[0]) + shape[0].log() - x - self.cumulative_hazard(x, shape)
