"""Event times that are known only to lie between visits: regression, and Turnbull's estimate."""

from .model import IntervalExponential, IntervalRegression
from .nonparametric import TurnbullResults, turnbull
from .results import IntervalResults
from .results_semiparametric import SemiparametricResults
from .tails import compare_tails

__all__ = [
    "IntervalExponential",
    "IntervalRegression",
    "IntervalResults",
    "SemiparametricResults",
    "TurnbullResults",
    "compare_tails",
    "turnbull",
]
