"""Continuous-time multi-state models of states that are seen only at visits."""

from .model import PanelMarkov
from .results import PanelMarkovResults

__all__ = ["PanelMarkov", "PanelMarkovResults"]
