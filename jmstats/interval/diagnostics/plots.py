"""Fitted survival against Turnbull's estimate, and residuals."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from ...base import plots
from ...base.plots import canvas, colour, literal
from ...base.subjects import Grouping
from ...intake.errors import DataError
from ...numerics import npmle
from ...numerics.arrays import Floats, weighted_quantile
from ...numerics.step_fit import fit_steps
from .comparison import SurvivalComparison
from .residuals import HazardIntervals

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_THIN_LINE = 0.8
_CURVE_POINTS = 80


def turnbull(curves: list[npmle.Steps], labels: pd.Index, start: float, ax: Axes | None) -> Figure:
    """Draw nonparametric curves, given survival to `start`."""
    figure, axes = canvas(ax)
    for i, (curve, label) in enumerate(zip(curves, labels)):
        _Outline.of_hazard(curve, start).as_survival().draw(axes, colour(i), label=literal(label))
    title = ", ".join(str(name) for name in labels.names if name is not None)
    _label_survival_axes(axes, start, max(map(_last_time, curves)), title)
    return figure


def survival(comparison: SurvivalComparison, ax: Axes | None) -> Figure:
    """Draw each group's fitted survival over its nonparametric curve."""
    curves = comparison.turnbull()
    start = comparison.origin
    grid = np.linspace(start, max(map(_last_time, curves)), _CURVE_POINTS)
    figure, axes = canvas(ax)
    for i, (curve, fitted, label) in enumerate(zip(curves, comparison.fitted_survival(grid), comparison.labels)):
        _Outline.of_hazard(curve, start).as_survival().draw(axes, colour(i), linewidth=_THIN_LINE)
        axes.plot(grid, fitted, color=colour(i), linewidth=2, label=f"{literal(label)}, fitted")
    axes.plot([], [], color="0.4", linewidth=_THIN_LINE, label="Turnbull")
    _label_survival_axes(axes, start, grid[-1], comparison.labels.name if len(curves) > 1 else "")
    return figure


def cox_snell(intervals: HazardIntervals, weights: Floats, ax: Axes | None) -> Figure:
    """Draw the nonparametric cumulative hazard of the intervals of fitted hazard."""
    left = intervals.before
    curve = fit_steps(np.zeros(len(left)), left, left + intervals.within, weights)
    limit = float(weighted_quantile(left, weights, 0.99)) * 1.05 or 1.0
    figure, axes = canvas(ax, (4.8, 4.6))
    axes.plot([0, limit], [0, limit], color="0.5", linestyle="--", linewidth=1, label="Expected under the model")
    _Outline.of_hazard(curve, 0.0).capped(2 * limit).draw(axes, colour(0), label="Turnbull")
    axes.set(xlim=(0, limit), ylim=(0, 1.25 * limit), xlabel="Cox-Snell residual", ylabel="Cumulative hazard")
    axes.legend(frameon=False, loc="upper left")
    return figure


def martingale(intervals: HazardIntervals, weights: Floats, name: str, values: Grouping, ax: Axes | None) -> Figure:
    """Draw martingale residuals against the subjects' `values` of the column with this `name`."""
    if values.labels.dtype.kind not in "fib":
        raise DataError(f"{name!r} must be numbers. For groups, use gof(by=) or plot_survival(by=).")
    x = values.labels.to_numpy(float)[values.codes]
    return plots.residuals(x, intervals.residuals("martingale"), weights, name, "Martingale residual", ax)


@dataclass(frozen=True)
class _Outline:
    """The two bounds of a nonparametric curve, `first` and `second`, at `times` on both sides of every corner."""

    times: Floats
    first: Floats
    second: Floats

    @classmethod
    def of_hazard(cls, curve: npmle.Steps, start: float) -> _Outline:
        """Trace the least and the most that the cumulative hazard since `start` can be."""
        last = max(_last_time(curve), start)
        corners = np.unique(np.clip(np.r_[start, curve.left, curve.right], start, last))
        around_corners = np.c_[np.nextafter(corners, -np.inf), corners, np.nextafter(corners, np.inf)]
        times = around_corners.ravel()[1:-1]
        return cls(times, *curve.hazard(times, start))

    def as_survival(self) -> _Outline:
        return _Outline(self.times, np.exp(-self.first), np.exp(-self.second))

    def capped(self, most: float) -> _Outline:
        return _Outline(self.times, np.minimum(self.first, most), np.minimum(self.second, most))

    def draw(self, axes: Axes, shade: str, label: str | None = None, linewidth: float | None = None) -> None:
        """Draw both bounds as one line with a break in it, and shade where they differ."""
        axes.fill_between(self.times, self.first, self.second, color=shade, alpha=0.2, linewidth=0)
        x = np.r_[self.times, np.nan, self.times]
        y = np.r_[self.first, np.nan, self.second]
        axes.plot(x, y, color=shade, label=label, linewidth=linewidth)


def _last_time(curve: npmle.Steps) -> float:
    return float(curve.right[-1] if curve.right[-1] < np.inf else curve.left[-1])


def _label_survival_axes(axes: Axes, start: float, last: float, legend_title: object) -> None:
    given = f", given survival to {start:.3g}" if start else ""
    right_limit = last + 0.02 * (last - start) if last > start else None
    axes.set(xlim=(start, right_limit), ylim=(0, 1.02), xlabel="Time", ylabel=f"Survival{given}")
    axes.legend(title=literal(legend_title) or None, frameon=False)
