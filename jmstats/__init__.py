"""Estimators for follow-up data that are only partly seen, in the style of statsmodels."""

from . import datasets
from .base.compare import compare
from .base.exceptions import EstimationWarning, NotAvailableError
from .base.saving import load, restore
from .intake.errors import DataError

__version__ = "0.1.0"

__all__ = [
    "DataError",
    "EstimationWarning",
    "NotAvailableError",
    "compare",
    "datasets",
    "load",
    "restore",
]
