"""What the plots share. Matplotlib is optional, so it is imported only when one is drawn."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from ..numerics.arrays import Floats
from .report import group_of, quantile_cuts

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

# Okabe and Ito's colours, which readers with colour blindness can tell apart.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#999999")
_MOST_POINTS = 5_000


def colour(i: int) -> str:
    """Return the colour of the i-th series."""
    return COLOURS[i % len(COLOURS)]


def canvas(ax: "Axes | None", size: tuple[float, float] = (6.4, 4.2)) -> tuple["Figure", Any]:
    """Return the figure and the axes to draw on, new ones if none were given."""
    if ax is not None:
        return ax.figure, ax  # type: ignore[return-value]
    from matplotlib import pyplot

    figure, ax = pyplot.subplots(figsize=size, layout="constrained")
    ax.spines[["top", "right"]].set_visible(False)
    return figure, ax


def literal(label: object) -> str:
    """Keep a user's label from being read as mathematics."""
    return str(label).replace("$", r"\$")


def band(ax: Any, x: Any, frame: pd.DataFrame, shade: str, label: object = None) -> None:
    """Draw the ``estimate`` column of a summary frame as a line, inside its interval."""
    ax.fill_between(x, frame["ci_lower"], frame["ci_upper"], color=shade, alpha=0.16, linewidth=0)
    ax.plot(x, frame["estimate"], color=shade, label=None if label is None else literal(label))


def forest(table: pd.DataFrame, xlabel: str, ax: "Axes | None") -> "Figure":
    """Draw ratios with their intervals on a logarithmic axis, and print them at the right."""
    from matplotlib import ticker

    figure, axes = canvas(ax, (6.4, 1.1 + 0.32 * len(table)))
    rows = np.arange(len(table))
    ratio, low, high = (table[column].to_numpy() for column in ("estimate", "ci_lower", "ci_upper"))
    shown = ~np.isnan(ratio)
    # One very wide interval would hide all the others, so the axis stops at a hundredfold and arrows carry on.
    span = np.r_[1, ratio[shown]].clip(1e-4, 1e4)
    limits = min(span.min() / 2, 0.01), max(span.max() * 2, 100)
    axes.axvline(1, color="0.6", linewidth=0.8)
    axes.hlines(rows[shown], low[shown].clip(*limits), high[shown].clip(*limits), color=colour(0))
    for at, drawn, marker in (
        (ratio, ratio == ratio.clip(*limits), "s"),
        (low, low < limits[0], "<"),
        (high, high > limits[1], ">"),
    ):
        axes.plot(at[shown & drawn].clip(*limits), rows[shown & drawn], marker, color=colour(0), markersize=5)
    axes.set(xscale="log", xlabel=xlabel, ylim=(len(table) - 0.4, -0.6))
    axes.set_yticks(rows, [literal(label) for label in table.index])
    decades = np.ptp(np.log10(axes.get_xlim()))
    locator = (
        ticker.LogLocator(subs=(1, 2, 5) if decades < 3 else (1,))
        if decades > 1
        else ticker.MaxNLocator(5, steps=[1, 2, 5])
    )
    axes.xaxis.set(major_locator=locator, major_formatter="{x:g}", minor_locator=ticker.NullLocator())
    text = [
        f"{r:#.3g} ({a:#.3g} to {b:#.3g})" if ok else "not determined" for r, a, b, ok in zip(ratio, low, high, shown)
    ]
    right = axes.secondary_yaxis("right")
    right.set_yticks(rows, text)
    right.spines["right"].set_visible(False)
    for side in (axes, right):
        side.tick_params(axis="y", length=0)
    return figure


def residuals(x: Floats, values: Floats, weights: Floats, xlabel: str, ylabel: str, ax: "Axes | None") -> "Figure":
    """Draw residuals, some of them if there are very many, with their means and 95% intervals in groups."""
    (figure, axes), known = canvas(ax), ~np.isnan(values)
    x, values, weights = x[known], values[known], weights[known]
    shown = slice(None, None, -(-len(x) // _MOST_POINTS))
    axes.axhline(0, color="0.5", linewidth=0.8)
    axes.plot(x[shown], values[shown], ".", color=colour(0), alpha=0.3, markeredgewidth=0)
    distinct, groups = np.unique(x), int(np.clip(weights.sum() // 20, 2, 10))
    group = group_of(x, distinct[:-1] if len(distinct) <= groups else quantile_cuts(x, weights, groups))
    count, *sums = (np.bincount(group, weights * v) for v in (1, x, values, values**2))
    place, mean, square = np.array(sums)[:, count > 0] / count[count > 0]
    half = 1.96 * np.sqrt(np.maximum(square - mean**2, 0) / np.maximum(count[count > 0] - 1, 1))
    axes.errorbar(place, mean, half, fmt="o-", color=colour(1), markersize=4, label="Mean, with 95% interval")
    axes.set(xlabel=literal(xlabel), ylabel=literal(ylabel))
    axes.legend(frameon=False)
    return figure
