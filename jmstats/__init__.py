"""Estimators for follow-up data that are only partly seen, in the style of statsmodels."""

from . import datasets
from .base.compare import compare
from .base.estimates import Prediction
from .base.exceptions import EstimationWarning, ExtrapolationWarning, NotAvailableError
from .base.report import Report
from .base.resampling import Bootstrap
from .base.saving import load, restore
from .base.summary import Summary
from .base.validation import Validation
from .components.life_tables import LifeTable
from .intake.errors import DataError
from .interval import (
    IntervalExponential,
    IntervalRegression,
    IntervalResults,
    SemiparametricResults,
    TurnbullResults,
    compare_tails,
    turnbull,
)
from .joint import JointMarkerEvent, JointMarkerEventResults
from .panel import PanelMarkov, PanelMarkovResults, panel_rows

__version__ = "0.2.0"

__all__ = [
    "Bootstrap",
    "DataError",
    "EstimationWarning",
    "ExtrapolationWarning",
    "IntervalExponential",
    "IntervalRegression",
    "IntervalResults",
    "JointMarkerEvent",
    "JointMarkerEventResults",
    "LifeTable",
    "NotAvailableError",
    "PanelMarkov",
    "PanelMarkovResults",
    "Prediction",
    "Report",
    "SemiparametricResults",
    "Summary",
    "TurnbullResults",
    "Validation",
    "compare",
    "compare_tails",
    "datasets",
    "load",
    "panel_rows",
    "restore",
    "turnbull",
]
