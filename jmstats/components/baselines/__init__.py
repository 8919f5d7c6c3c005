"""Distributions of an event time at covariates of 0. A new one is a file here and an entry in `BASELINES`."""

from .baseline import Baseline, LogLinearBaseline, ShapeParameters
from .exponential import Exponential
from .gamma import Gamma, GeneralisedGamma
from .gompertz import Gompertz
from .knots import Knots, place_knots, plain_knots
from .loglogistic import LogLogistic
from .lognormal import LogNormal
from .nonparametric import Nonparametric
from .piecewise import Piecewise
from .royston_parmar import RoystonParmar
from .spline import Spline
from .weibull import Weibull

__all__ = [
    "BASELINES",
    "Baseline",
    "Knots",
    "LogLinearBaseline",
    "Nonparametric",
    "Piecewise",
    "ShapeParameters",
    "place_knots",
    "plain_knots",
]

BASELINES: dict[str, type[Baseline]] = {
    baseline.kind: baseline
    for baseline in (
        Exponential,
        Weibull,
        Gompertz,
        LogNormal,
        LogLogistic,
        Gamma,
        GeneralisedGamma,
        Piecewise,
        Spline,
        RoystonParmar,
    )
}
