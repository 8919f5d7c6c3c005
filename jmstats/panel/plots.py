"""Pictures of a panel fit: prevalence, the state diagram and residuals."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from ..base.plots import canvas, colour, literal
from ..numerics.arrays import Floats
from .graph import Graph

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_RADIUS = 0.17


def prevalence(table: pd.DataFrame, time: str, ax: "Axes | None") -> "Figure":
    """Draw observed percentages as points and expected ones as lines."""
    figure, axes = canvas(ax)
    for i, state in enumerate(table.index.unique("state")):
        own = table.xs(state, level="state")
        axes.plot(own.index, own["expected"], color=colour(i), label=literal(state))
        axes.plot(own.index, own["observed"], "o", color=colour(i), markersize=3.5)
    axes.plot([], [], "o", color="0.35", markersize=3.5, label="observed")
    axes.plot([], [], color="0.35", label="expected")
    axes.set(xlabel=literal(time), ylabel="Subjects in each state (%)", ylim=(0, None))
    axes.legend(frameon=False, loc="center left", bbox_to_anchor=(1, 0.5))
    return figure


def states(graph: Graph, rates: Floats, caption: str, ax: "Axes | None") -> "Figure":
    """Draw the states, joined by arrows that carry their rates."""
    place = _places(graph)
    extent = np.ptp(place, axis=0) + 0.7
    figure, axes = canvas(ax, (min(2.2 * extent[0], 9.0), min(2.2 * extent[0], 9.0) * extent[1] / extent[0] + 0.3))
    boxes = []
    for name, (x, y), absorbing in zip(graph.states, place, graph.absorbing):
        style = {"boxstyle": "round,pad=0.7", "facecolor": "0.9" if absorbing else "white", "edgecolor": "0.2"}
        boxes.append(axes.text(x, y, literal(name).center(5), ha="center", va="center", fontsize=11, bbox=style))
    for a, b, rate in zip(*graph.moves, rates):
        along = place[b] - place[a]
        bend = 0.2 if graph.direct[b, a] else 0.0
        arrow = {
            "arrowstyle": "-|>",
            "color": colour(0),
            "connectionstyle": f"arc3,rad={-bend}",
            "shrinkA": 3,
            "shrinkB": 3,
        }
        ends = {"patchA": boxes[a].get_bbox_patch(), "patchB": boxes[b].get_bbox_patch()}
        axes.annotate("", place[b], place[a], arrowprops=arrow | ends, zorder=4)
        # Off the middle, so that the labels of crossing arrows stay apart.
        share = 0.5 if np.hypot(*along) < 1.05 else 0.33
        x, y = place[a] + share * along + 2 * share * (1 - share) * bend * np.array([-along[1], along[0]])
        backing: dict[str, Any] = {"facecolor": "white", "edgecolor": "none", "pad": 1.5}
        axes.text(
            x,
            y,
            "?" if np.isnan(rate) else f"{rate:#.3g}",
            ha="center",
            va="center",
            fontsize=9,
            bbox=backing,
            zorder=5,
        )
    low, high = place.min(axis=0) - 2 * _RADIUS, place.max(axis=0) + 2 * _RADIUS
    axes.set(xlim=(low[0], high[0]), ylim=(low[1], high[1]), aspect="equal")
    axes.set_title(literal(caption), fontsize=9, color="0.3")
    axes.set_axis_off()
    return figure


def _places(graph: Graph) -> Floats:
    """Put a chain of states in a row above its absorbing states, and any other graph on a circle."""
    living = np.flatnonzero(~graph.absorbing)
    origin, target = np.nonzero(graph.direct[np.ix_(living, living)])
    if (np.abs(origin - target) > 1).any() or graph.size > 7:
        angle = np.pi - 2 * np.pi * np.arange(graph.size) / graph.size
        return np.column_stack([np.cos(angle), np.sin(angle)]) / (2 * np.sin(np.pi / graph.size))
    place = np.zeros((graph.size, 2))
    for members, height in ((graph.absorbing, -0.9), (~graph.absorbing, 0.0)):
        place[members] = [(x - (members.sum() - 1) / 2, height) for x in range(members.sum())] or np.empty((0, 2))
    return place
