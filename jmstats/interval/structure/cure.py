"""A mixture of the cured, who never have the event, and the uncured."""

import numpy as np
from scipy import special

from ...numerics.arrays import Floats
from ...numerics.jets import Jet
from .distribution import EventDistribution


class MixtureCure:
    """``S = c + (1 - c) S_u``. The odds of cure among those who survive to t are those at 0 times ``exp(H_u(t))``.

    Parameters
    ----------
    uncured : EventDistribution
    log_odds : Jet
        Those of cure, (rows,).
    """

    def __init__(self, uncured: EventDistribution, log_odds: Jet) -> None:
        self.uncured = uncured
        self.log_odds = log_odds

    def cumulative_hazard(self, clock: Floats) -> Jet:
        """Return ``-log S``."""
        return _mixed(self.uncured.cumulative_hazard(clock), self.log_odds)

    def before_and_within(self, left: Floats, right: Floats) -> tuple[Jet, Jet]:
        """Return H(left) and ``H(right) - H(left)``. Late in the plateau a difference would be rounding error."""
        before, within = self.uncured.before_and_within(left, right)
        return _mixed(before, self.log_odds), _mixed(within, self.log_odds + before)

    def log_hazard(self, clock: Floats) -> Jet:
        """Return the log of the hazard of the uncured, times their share of the survivors."""
        log_odds_given_survival = self.log_odds + self.uncured.cumulative_hazard(clock)
        return self.uncured.log_hazard(clock) - log_odds_given_survival.log_add_exp(0.0)

    def hazard_sign(self, clock: Floats) -> Floats | float:
        """Return the sign of the hazard."""
        return self.uncured.hazard_sign(clock)

    def breaks(self) -> list[Floats]:
        """Return the times at which the hazard is not smooth."""
        return self.uncured.breaks()


def _mixed(hazard: Jet, log_odds: Jet) -> Jet:
    """Return ``-log(c + (1 - c) exp(-hazard))``, where c is the share with these `log_odds`."""
    uncured = special.expit(-log_odds.value)
    of_uncured = -np.expm1(-hazard.value)
    risk = uncured * of_uncured
    if_likely = np.logaddexp(log_odds.value, 0) - np.logaddexp(log_odds.value, -hazard.value)
    value = np.where(risk < 0.5, -np.log1p(-risk), if_likely)
    cured_after = special.expit(log_odds.value + hazard.value)
    uncured_after = special.expit(-log_odds.value - hazard.value)
    # This is c less `cured_after`, with no cancellation.
    by_log_odds = -cured_after * risk

    def second_derivatives() -> list[tuple[Jet, Jet, Floats]]:
        mixed = -cured_after * uncured_after
        return [
            (hazard, hazard, mixed),
            (hazard, log_odds, mixed),
            (log_odds, log_odds, by_log_odds * (uncured - cured_after)),
        ]

    return Jet.of(value, [(hazard, uncured_after), (log_odds, by_log_odds)], second_derivatives)
