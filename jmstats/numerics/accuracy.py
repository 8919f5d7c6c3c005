"""How well predicted risks match censored outcomes: inverse-probability weights, with influence-function errors."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from .arrays import Floats, Mask, same_time
from .survival import Censoring


@dataclass(frozen=True)
class Followed:
    """Subjects at risk at a landmark, followed to `time`, and what is known of them at `horizon`.

    An event at the horizon is within it. A subject censored at the horizon is known to be free of events then.
    `event` marks the cause of interest; those with another are controls.
    """

    time: Floats
    censored: Mask
    event: Mask
    counts: Floats
    horizon: float

    @cached_property
    def _reached(self) -> Mask:
        return (self.time > self.horizon) | same_time(self.time, np.array(self.horizon))

    @cached_property
    def case(self) -> Mask:
        """Who had the event of interest by the horizon."""
        return self.event & ((self.time < self.horizon) | same_time(self.time, np.array(self.horizon)))

    @cached_property
    def _until(self) -> Floats:
        return np.where(self._reached, self.horizon, self.time)

    @cached_property
    def _censoring(self) -> Censoring:
        return Censoring.estimate(self._until, self.censored & ~self._reached, self.counts)

    @cached_property
    def weights(self) -> Floats:
        """Each subject's count over its chance of being followed until its outcome was known; 0 if it was not."""
        known = self._reached | ~self.censored
        return np.divide(
            self.counts, self._censoring.survival(self._until, False), out=np.zeros(len(known)), where=known
        )

    @property
    def estimable(self) -> bool:
        """Whether follow-up reaches the horizon, so that the weights stand for everyone."""
        return bool(np.isclose(self.weights.sum(), self.counts.sum()))

    def _se(self, slope: Floats) -> float:
        """Return the standard error of an estimate, given its derivative by each subject's weight."""
        curve, share = self._censoring, slope * self.weights
        # Being censored raises the weights of all whose outcomes are known later; being at risk of it lowers them.
        passed = np.searchsorted(curve.times, self._until)
        later = np.cumsum(np.bincount(passed, share, len(curve.times) + 1)[::-1])[::-1][1:]
        jump = np.r_[later / curve.at_risk, 0]
        drift = np.r_[0, np.cumsum(jump[:-1] * curve.censored / curve.at_risk)]
        lost = self.weights == 0
        influence = share / self.counts + lost * jump[passed] - drift[passed + lost]
        return float(np.sqrt(self.counts @ influence**2))

    def mean(self, values: Floats) -> tuple[float, float]:
        """Estimate the mean of something that depends on the outcome, with its standard error."""
        if not self.estimable:
            return np.nan, np.nan
        mean = float(self.weights @ values / self.weights.sum())
        return mean, self._se((values - mean) / self.weights.sum())

    def _by_risk(self, risk: Floats) -> tuple[Floats, Floats, Floats, Floats]:
        values, rank = np.unique(risk, return_inverse=True)
        cases, controls = (np.bincount(rank, self.weights * side, len(values)) for side in (self.case, ~self.case))
        return values, rank, cases, controls

    def auc(self, risk: Floats) -> tuple[float, float]:
        """Estimate the chance that a case has a higher risk than a control, a tie counting half."""
        _, rank, cases, controls = self._by_risk(risk)
        if not (self.estimable and cases.any() and controls.any()):
            return np.nan, np.nan
        beats = (np.cumsum(controls) - controls / 2) / controls.sum()
        beaten = 1 - (np.cumsum(cases) - cases / 2) / cases.sum()
        auc = float(cases @ beats / cases.sum())
        return auc, self._se(
            np.where(self.case, (beats[rank] - auc) / cases.sum(), (beaten[rank] - auc) / controls.sum())
        )

    def roc(self, risk: Floats) -> tuple[Floats, Floats, Floats]:
        """Return falling thresholds, with the shares of controls and of cases whose risk is at least each."""
        values, _, cases, controls = self._by_risk(risk)
        shares = [np.r_[0, np.cumsum(side[::-1])] / (side.sum() or np.nan) for side in (controls, cases)]
        return np.r_[np.inf, values[::-1]], shares[0], shares[1]

    def take(self, rows: Mask) -> "Followed":
        """Select subjects, who then have their own censoring weights."""
        return Followed(self.time[rows], self.censored[rows], self.event[rows], self.counts[rows], self.horizon)
