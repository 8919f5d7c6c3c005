"""Figures of a joint fit."""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from ..base.plots import band, canvas, colour, literal
from ..numerics.arrays import Ints
from . import predict
from .cohort import Cohort
from .posterior import Fitted
from .structure import Marker

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


def trajectories(fitted: Fitted, cohort: Cohort, m: int, chosen: Ints, ax: "Axes | None") -> "Figure":
    """Draw some subjects' measurements and fitted curves, over the mean of the whole cohort."""
    (figure, axes), marker, params = canvas(ax), fitted.structure.markers[m], fitted.params
    times = np.linspace(fitted.structure.origin, cohort.events.end.max(), 200)
    coarse = np.linspace(times[0], times[-1], 60)
    means = [
        np.average(predict.on_grid(marker, cohort, time).population(fitted.structure, params), weights=cohort.weights)
        for time in coarse[:, None]
    ]
    axes.plot(coarse, means, color="0.2", linestyle="--", label="Population")
    some = cohort.keep_subjects(np.isin(np.arange(len(cohort)), chosen))
    curves = (
        replace(fitted, levels=fitted.level)
        .given(some)
        .of_rows(params, predict.on_grid(marker, some, times), lambda eta, _: [marker.family.mean(eta)])
    )
    measured = some.markers[m]
    for i, curve in enumerate(curves.reshape(len(some), -1)):
        end, own = some.events.end[i], some.subject[measured.rows] == i
        start = min(some.events.entry[i], some.time[some.subject == i].min(initial=np.inf))
        path = np.r_[start, times[(times > start) & (times < end)], end]
        label = literal(f"{some.ids.name} {some.ids[i]}") if len(some) <= 8 else None
        axes.plot(path, np.interp(path, times, curve), color=colour(i), linewidth=1.3, label=label)
        axes.plot(some.time[measured.rows[own]], measured.nearest[own], ".", color=colour(i), markersize=6)
        if some.events.observed[i]:
            axes.plot(end, np.interp(end, times, curve), "X", color=colour(i), markersize=8)
    axes.plot([], [], "X", color="0.2", label="Event")
    axes.set(xlabel=literal(cohort.time_name), ylabel=literal(marker.label))
    axes.legend(frameon=False, loc="center left", bbox_to_anchor=(1, 0.5))
    return figure


def prediction(
    history: Cohort,
    marker: Marker,
    m: int,
    landmark: float,
    past: pd.DataFrame,
    future: pd.DataFrame,
    ylabel: str,
    ax: "Axes | None",
) -> "Figure":
    """Draw a subject's marker up to the landmark, and its predicted event curve after it."""
    (figure, axes), measured = canvas(ax), history.markers[m]
    band(axes, past.index.get_level_values("time"), past, colour(0), "Marker: its band covers the subject's effects")
    axes.plot(history.time[measured.rows], measured.nearest, "o", color=colour(0), markersize=5)
    axes.axvline(landmark, color="0.5", linewidth=0.8, linestyle="--")
    axes.set_xlabel(literal(history.time_name))
    axes.set_ylabel(literal(marker.label), color=colour(0))
    right = axes.twinx()
    band(right, future.index.get_level_values("time"), future, colour(1), "Prediction: its band covers the parameters")
    right.set_ylim(0, 1.02)
    right.set_ylabel(literal(ylabel), color=colour(1))
    right.spines["top"].set_visible(False)
    lines = [axes.lines[0], right.lines[0]]
    axes.legend(handles=lines, frameon=False, fontsize=8, loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2)
    return figure
