"""Event times that are known only to lie between visits: parametric regression, and Turnbull's estimate."""

from .model import IntervalExponential, IntervalRegression
from .nonparametric import TurnbullResults, turnbull
from .results import IntervalResults

__all__ = ["IntervalExponential", "IntervalRegression", "IntervalResults", "TurnbullResults", "turnbull"]
