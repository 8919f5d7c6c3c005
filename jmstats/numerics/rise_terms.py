"""The terms of which a log-likelihood with a step baseline is the sum.

Each is a function f of ``u = r (A @ rise)``: a row's relative risk, times the baseline's rise over a range of time.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from .arrays import Floats, Ints
from .ranges import WeightedRanges


@dataclass(frozen=True)
class TermFunction:
    """A function of u.

    Attributes
    ----------
    value : callable
        Gives f(u).
    slope : callable
        Gives f'(u), which has one sign.
    curvature : callable
        Gives f''(u), from f'(u).
    is_gain : bool
        Whether the slope is positive.
    is_time_at_risk : bool
        Whether the range is an interval in which an event has the probability ``1 - exp(-u)``.
    """

    value: Callable[[Floats], Floats]
    slope: Callable[[Floats], Floats]
    curvature: Callable[[Floats], Floats]
    is_gain: bool
    is_time_at_risk: bool = False


# Where u is a cumulative hazard: the logs of the probabilities of no event, and of one.
SURVIVAL = TermFunction(np.negative, lambda u: np.full(len(u), -1.0), np.zeros_like, is_gain=False)
EVENT = TermFunction(
    lambda u: np.log(-np.expm1(-u)),
    lambda u: 1 / np.expm1(u),
    lambda f1: -f1 * (1 + f1),
    is_gain=True,
    is_time_at_risk=True,
)
# The log of a jump in the hazard, or in the odds.
JUMP = TermFunction(np.log, np.reciprocal, lambda f1: -(f1**2), is_gain=True)
# Where u is the odds of an event by some time: the log of survival to it, and minus that.
ODDS_SURVIVAL = TermFunction(lambda u: -np.log1p(u), lambda u: -1 / (1 + u), np.square, is_gain=False)
ODDS_ENTRY = TermFunction(np.log1p, lambda u: 1 / (1 + u), lambda f1: -(f1**2), is_gain=True)


@dataclass(frozen=True)
class RowTerm:
    """A `function` that some `rows` add, each over one of the `ranges`, whose weights are those of the rows."""

    function: TermFunction
    rows: Ints
    ranges: WeightedRanges
