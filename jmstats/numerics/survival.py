"""Product-limit estimates, for censoring weights and for drawing censoring times."""

from dataclasses import dataclass

import numpy as np

from .arrays import Floats, Mask


@dataclass(frozen=True)
class Censoring:
    """The reverse Kaplan-Meier estimate. An event at a censoring time is taken to come first."""

    times: Floats
    at_risk: Floats
    censored: Floats

    @classmethod
    def estimate(cls, time: Floats, censored: Mask, weights: Floats, entry: Floats | None = None) -> "Censoring":
        """Estimate the distribution of the end of follow-up from each subject's last time."""
        times, where = np.unique(time, return_inverse=True)
        lost = np.bincount(where, weights * censored, len(times))
        at_risk = weights.sum() - np.cumsum(np.bincount(where, weights, len(times))) + lost
        if entry is not None:
            entered = np.bincount(np.searchsorted(times, entry, "right"), weights, len(times) + 1)
            at_risk -= weights.sum() - np.cumsum(entered)[:-1]
        return cls(times[lost > 0], np.maximum(at_risk, lost)[lost > 0], lost[lost > 0])

    def survival(self, t: Floats, inclusive: bool = True) -> Floats:
        """Return the probability of being followed beyond `t`, or up to `t` if not `inclusive`."""
        curve = np.r_[1.0, np.cumprod(1 - self.censored / self.at_risk)]
        return curve[np.searchsorted(self.times, t, "right" if inclusive else "left")]

    def draw(self, after: Floats, latest: float, rng: np.random.Generator) -> Floats:
        """Draw a censoring time later than each of `after`; those that outlast the estimate get `latest`."""
        share = np.minimum(self.censored / self.at_risk, 1 - 1e-12)
        cumulative = np.r_[0.0, np.cumsum(-np.log1p(-share))]
        target = cumulative[np.searchsorted(self.times, after, "right")] + rng.exponential(size=len(after))
        return np.r_[self.times, latest][np.searchsorted(cumulative[1:], target)]
