"""A baseline of no stated form."""

from typing import NoReturn

from ...numerics.jets import Jet
from .baseline import Baseline, ShapeParameters
from .knots import Knots


class Nonparametric(Baseline):
    """A step function that is profiled out. It has no parameters and no formulas, so it is not in `BASELINES`."""

    kind = "nonparametric"
    closed_under = ("ph", "po")

    @classmethod
    def check_options(cls, knots: Knots | None, effect: str) -> None:
        """Refuse knots, and acceleration."""
        super().check_options(knots, effect)
        if effect == "aft":
            raise ValueError("baseline='nonparametric' takes effect='ph' or 'po'. For time ratios use 'spline'.")

    def cumulative_hazard(self, x: Jet, shape: ShapeParameters) -> NoReturn:
        """Refuse: the steps belong to a fit."""
        raise TypeError("A nonparametric baseline has no formula.")

    log_hazard = cumulative_hazard
