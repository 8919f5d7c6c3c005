"""A baseline and covariate effects, put together as each row's distribution of the event time."""

from collections.abc import Mapping

import numpy as np

from ...components.baselines import Baseline, ShapeParameters
from ...numerics.arrays import Floats
from ...numerics.jets import LARGEST_EXPONENT, Jet


class EventDistribution:
    """The distribution of the event time in some rows. With a, b and c the log time, hazard and odds ratios::

        G(t) = exp(b) H0(t exp(-a))
        H(t) = log(1 + exp(c) (exp(G(t)) - 1))

    where H0 is the baseline's cumulative hazard. A model has one or two of the three, and the rest are left out.

    Parameters
    ----------
    baseline : Baseline
        That of times in multiples of `time_unit`.
    time_unit : float
    shape : list of Jet
        The baseline's shape parameters, shared or (rows,).
    log_ratios : dict of Jet
        Any of a, b and c, shared or (rows,), under the names ``aft``, ``ph`` and ``po``.
    """

    def __init__(
        self, baseline: Baseline, time_unit: float, shape: ShapeParameters, log_ratios: Mapping[str, Jet]
    ) -> None:
        self.baseline = baseline
        self.time_unit = time_unit
        self.shape = shape
        self.log_time_ratio = log_ratios.get("aft")
        self.log_hazard_ratio = log_ratios.get("ph")
        self.log_odds_ratio = log_ratios.get("po")
        self._hazard_ratio = None if self.log_hazard_ratio is None else self.log_hazard_ratio.exp()

    def cumulative_hazard(self, clock: Floats) -> Jet:
        """Return H, (rows,), at times on the scale of `HazardForm.clock`."""
        before_odds = self._before_odds(self._accelerated(clock))
        return before_odds if self.log_odds_ratio is None else _multiply_odds(before_odds, self.log_odds_ratio)

    def before_and_within(self, left: Floats, right: Floats) -> tuple[Jet, Jet]:
        """Return H(left) and ``H(right) - H(left)``."""
        before = self.cumulative_hazard(left)
        return before, self.cumulative_hazard(right) - before

    def log_hazard(self, clock: Floats) -> Jet:
        """Return ``log h = log h0 - a + b + (c + G - H)``, (rows,), where h is per unit of the user's time."""
        accelerated = self._accelerated(clock)
        log_hazard = self.baseline.log_hazard(accelerated, self.shape) - np.log(self.time_unit)
        if self.log_time_ratio is not None:
            log_hazard = log_hazard - self.log_time_ratio
        if self.log_hazard_ratio is not None:
            log_hazard = log_hazard + self.log_hazard_ratio
        if self.log_odds_ratio is not None:
            before_odds = self._before_odds(accelerated)
            after_odds = _multiply_odds(before_odds, self.log_odds_ratio)
            log_hazard = log_hazard + self.log_odds_ratio + before_odds - after_odds
        return log_hazard

    def hazard_sign(self, clock: Floats) -> Floats | float:
        """Return the sign of the hazard, which only an excess over the population's can have."""
        return self.baseline.hazard_sign(self._accelerated(clock), self.shape)

    def breaks(self) -> list[Floats]:
        """Return the times, in the user's unit, at which the hazard is not smooth. Each is shared or (rows,)."""
        time_ratio = 1.0 if self.log_time_ratio is None else np.exp(self.log_time_ratio.value)
        return [time * self.time_unit * time_ratio for time in self.baseline.breaks]

    def _accelerated(self, clock: Floats) -> Jet:
        """Return ``t exp(-a)``, or its logarithm if that is what the clock shows."""
        if self.log_time_ratio is None:
            return Jet(clock)
        if self.baseline.logarithmic:
            return Jet(clock) - self.log_time_ratio
        return (-self.log_time_ratio).exp() * clock

    def _before_odds(self, accelerated: Jet) -> Jet:
        """Return G."""
        at_baseline = self.baseline.cumulative_hazard(accelerated, self.shape)
        return at_baseline if self._hazard_ratio is None else at_baseline * self._hazard_ratio


def _multiply_odds(hazard: Jet, log_odds_ratio: Jet) -> Jet:
    """Return the cumulative hazard ``log(1 + odds)``, where ``odds = exp(log_odds_ratio) (exp(hazard) - 1)``."""
    odds_ratio = np.exp(log_odds_ratio.value)
    # Beyond the cap the result rises exactly as the hazard does, and the exponential would overflow.
    capped = np.minimum(hazard.value, LARGEST_EXPONENT)
    odds = odds_ratio * np.expm1(capped)
    value = np.log1p(odds) + (hazard.value - capped)
    one_plus_odds = 1 + odds
    by_hazard = (odds_ratio + odds) / one_plus_odds
    by_log_odds_ratio = odds / one_plus_odds

    def second_derivatives() -> list[tuple[Jet, Jet, Floats]]:
        mixed = by_hazard / one_plus_odds
        return [
            (hazard, hazard, mixed * (1 - odds_ratio)),
            (hazard, log_odds_ratio, mixed),
            (log_odds_ratio, log_odds_ratio, by_log_odds_ratio / one_plus_odds),
        ]

    return Jet.of(value, [(hazard, by_hazard), (log_odds_ratio, by_log_odds_ratio)], second_derivatives)
