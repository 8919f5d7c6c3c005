"""Fitted survival against Turnbull's estimate, and residuals."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from ..base.plots import canvas, colour, literal
from ..base.plots import residuals as residual_plot
from ..intake.errors import DataError
from ..intake.outcomes import Events
from ..numerics.arrays import Floats, weighted_quantile
from ..numerics.npmle import Steps
from . import residuals
from .comparison import Comparison, estimate

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


def turnbull(curves: list[Steps], labels: pd.Index, start: float, ax: "Axes | None") -> "Figure":
    """Draw nonparametric curves."""
    figure, axes = canvas(ax)
    last = max(_last_time(curve) for curve in curves)
    for i, (curve, label) in enumerate(zip(curves, labels)):
        times, least, most = _outline(curve, start)
        _boxed(axes, times, np.exp(-least), np.exp(-most), colour(i), label=literal(label))
    _survival_axes(axes, start, last, ", ".join(str(name) for name in labels.names if name is not None))
    return figure


def survival(results: Any, by: str | None, ax: "Axes | None") -> "Figure":
    """Draw each group's fitted survival over its nonparametric curve."""
    comparison = Comparison.of(results, by)
    curves, start, (figure, axes) = comparison.turnbull(), comparison.origin, canvas(ax)
    grid = np.linspace(start, max(_last_time(curve) for curve in curves), 80)
    for i, (curve, fitted, label) in enumerate(zip(curves, comparison.fitted(grid), comparison.labels)):
        times, least, most = _outline(curve, start)
        _boxed(axes, times, np.exp(-least), np.exp(-most), colour(i), linewidth=0.8)
        axes.plot(grid, fitted, color=colour(i), linewidth=2, label=f"{literal(label)}, fitted")
    axes.plot([], [], color="0.4", linewidth=0.8, label="Turnbull")
    _survival_axes(axes, start, grid[-1], comparison.labels.name if len(curves) > 1 else "")
    return figure


def cox_snell(results: Any, ax: "Axes | None") -> "Figure":
    """Draw the nonparametric cumulative hazard of the intervals of fitted hazard."""
    model = results.model
    outlived, within = residuals.hazard_intervals(model._structure, model._sample, results._theta)
    weights, (figure, axes) = model._observed.weights, canvas(ax, (4.8, 4.6))
    curve = estimate(Events(0 * outlived, outlived, outlived + within, np.isfinite(within) - 1), weights)
    limit = float(weighted_quantile(outlived, weights, 0.99)) * 1.05 or 1.0
    times, least, most = _outline(curve, 0.0)
    axes.plot([0, limit], [0, limit], color="0.5", linestyle="--", linewidth=1, label="Expected under the model")
    _boxed(axes, times, np.minimum(least, 2 * limit), np.minimum(most, 2 * limit), colour(0), label="Turnbull")
    axes.set(xlim=(0, limit), ylim=(0, 1.25 * limit), xlabel="Cox-Snell residual", ylabel="Cumulative hazard")
    axes.legend(frameon=False, loc="upper left")
    return figure


def martingale(results: Any, against: str, ax: "Axes | None") -> "Figure":
    """Draw martingale residuals against a column."""
    model = results.model
    codes, labels = model._per_subject(against, "values")
    if labels.dtype.kind not in "fib":
        raise DataError(f"{against!r} must be numbers. For groups, use gof(by=) or plot_survival(by=).")
    y = residuals.residuals("martingale", *residuals.hazard_intervals(model._structure, model._sample, results._theta))
    return residual_plot(labels.to_numpy(float)[codes], y, model._observed.weights, against, "Martingale residual", ax)


def _last_time(curve: Steps) -> float:
    return float(curve.right[-1] if curve.right[-1] < np.inf else curve.left[-1])


def _outline(curve: Steps, start: float) -> tuple[Floats, Floats, Floats]:
    """Trace the least and the most that the cumulative hazard can be, taking both sides of every corner."""
    corners = np.unique(np.clip(np.r_[start, curve.left, curve.right], start, max(_last_time(curve), start)))
    times = np.c_[np.nextafter(corners, -np.inf), corners, np.nextafter(corners, np.inf)].ravel()[1:-1]
    return times, *curve.hazard(times, start)


def _boxed(axes: Any, times: Floats, one: Floats, other: Floats, shade: str, **style: Any) -> None:
    """Draw a curve between two bounds, shaded where they differ."""
    axes.fill_between(times, one, other, color=shade, alpha=0.2, linewidth=0)
    axes.plot(np.r_[times, np.nan, times], np.r_[one, np.nan, other], color=shade, **style)


def _survival_axes(axes: Any, start: float, last: float, title: object) -> None:
    given = f", given survival to {start:.3g}" if start else ""
    axes.set(
        xlim=(start, last + 0.02 * (last - start) if last > start else None),
        ylim=(0, 1.02),
        xlabel="Time",
        ylabel=f"Survival{given}",
    )
    axes.legend(title=literal(title) or None, frameon=False)
