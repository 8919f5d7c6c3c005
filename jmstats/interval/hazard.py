"""A baseline family and covariate effects, put together as each row's distribution of the event time."""

from dataclasses import dataclass

import numpy as np

from ..numerics.arrays import Floats, Ints
from ..numerics.distributions import Family
from ..numerics.jets import Jet, parameters

EFFECTS = {"ph": "hazard ratio", "aft": "time ratio", "po": "odds ratio"}


@dataclass(frozen=True)
class Form:
    """How parameters make a distribution, for times that are divided by `unit`.

    Covariates act on the scale `effect`, and the intercept on the scale `anchor`. The `slopes` are the positions
    of the parameters that multiply the design, with the intercept among them if the two scales are the same.
    `strata` holds each stratum's positions of its shape parameters, and then of those that add up to its level.
    """

    family: Family
    effect: str
    anchor: str
    unit: float
    slopes: Ints
    strata: list[Ints]

    def clock(self, time: Floats) -> Floats:
        """Put times on the scale that the family takes."""
        with np.errstate(divide="ignore"):
            return np.log(time / self.unit) if self.family.logarithmic else time / self.unit


class Hazard:
    """The distribution of rows of one stratum, given their linear predictor. Times are on the form's clock."""

    def __init__(self, form: Form, theta: Floats, stratum: int, predictor: Floats, tracked: bool) -> None:
        self.form, self.shared = form, parameters(theta[form.strata[stratum]], tracked)
        acting = {form.effect: Jet(predictor, 1.0 if tracked else None)}
        for level in self.shared[len(form.family.names) :]:
            acting[form.anchor] = acting[form.anchor] + level if form.anchor in acting else level
        self.delay, self.log_ratio, self.log_odds = (acting.get(scale) for scale in ("aft", "ph", "po"))
        self.ratio = None if self.log_ratio is None else self.log_ratio.exp()

    def cumulative(self, clock: Floats) -> Jet:
        """Return the cumulative hazard."""
        return self._with_odds(self._before_odds(self._aged(clock)))

    def log_hazard(self, clock: Floats) -> Jet:
        """Return the log of the hazard, per unit of the user's time."""
        x = self._aged(clock)
        total = self.form.family.log_hazard(x, self.shared) - np.log(self.form.unit)
        if self.delay is not None:
            total = total - self.delay
        if self.log_ratio is not None:
            total = total + self.log_ratio
        if self.log_odds is not None:
            base = self._before_odds(x)
            total = total + self.log_odds + base - self._with_odds(base)
        return total

    def _aged(self, clock: Floats) -> Jet:
        if self.delay is None:
            return Jet(clock)
        return Jet(clock) - self.delay if self.form.family.logarithmic else (-self.delay).exp() * clock

    def _before_odds(self, x: Jet) -> Jet:
        base = self.form.family.cumulative(x, self.shared)
        return base if self.ratio is None else base * self.ratio

    def _with_odds(self, base: Jet) -> Jet:
        """Multiply the odds of an event by now."""
        if (log_odds := self.log_odds) is None:
            return base
        odds, early = np.exp(log_odds.value), np.minimum(base.value, 300.0)
        scaled = odds * np.expm1(early)
        value, chance = np.log1p(scaled) + (base.value - early), scaled / (1 + scaled)
        ratio = (odds + scaled) / (1 + scaled)
        return Jet.of(
            value,
            [(base, ratio), (log_odds, chance)],
            lambda: [
                (base, base, ratio * (1 - odds) / (1 + scaled)),
                (base, log_odds, ratio / (1 + scaled)),
                (log_odds, log_odds, chance / (1 + scaled)),
            ],
        )
