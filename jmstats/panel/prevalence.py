"""The share of subjects in each state over time, as recorded and as forecast from their first rows."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from ..numerics.arrays import Floats, Timeline, sum_by, weighted_quantile
from ..numerics.survival import Censoring
from .predict import check_times, forecast, observed

if TYPE_CHECKING:
    from .model import PanelMarkov


def prevalence(model: "PanelMarkov", params: Floats, times: ArrayLike | None, count: int) -> pd.DataFrame:
    """Tabulate percentages at given times, or at `count` times that span most of follow-up.

    A subject counts with its latest record. One that was absorbed goes on counting for as long as it would have been
    followed, by the reverse Kaplan-Meier estimate; otherwise the dead would outlast the living in the table.
    """
    sample, structure, graph = model._sample, model._structure, model._graph
    subjects, first = observed(model)
    last, weights = np.flatnonzero(sample.last & ~sample.first), sample.row_weights[first]
    entry, end = sample.time[first], sample.time[last]
    ended = ~(sample.possible[:, last] & ~graph.absorbing[:, None]).any(axis=0)
    if times is None:
        low, high = weighted_quantile(entry, weights, 0.1), weighted_quantile(end, weights, 0.9)
        at = np.linspace(low, high, count + 1)[1:]
    else:
        at = check_times(times, entry.min())
    censoring, line = Censoring.estimate(end - entry, ~ended, weights), Timeline.of(sample.subject, sample.time)
    errors = structure.predictors(params, structure.means[:, None], "error")
    chances = forecast(model, subjects, entry, at)(params) @ structure.recording(errors)[:, :, 0]
    rows = []
    for j, time in enumerate(at):
        late = time + 1e-9 * abs(time)
        state = sample.latest[line.current(sample.subject[first], np.full(len(first), late), inclusive=True)]
        followed, then = (censoring.survival(t - entry - 1e-9 * np.abs(t), inclusive=False) for t in (time, end))
        share = np.where(time - 1e-9 * abs(time) <= end, 1, ended * followed / np.maximum(then, 1e-300))
        counts = weights * share * (entry <= late) * (state < graph.size)
        both = [sum_by(state % graph.size, counts, graph.size), counts @ chances[:, j]]
        rows.append(100 * np.column_stack(both) / (counts.sum() or np.nan))
    index = pd.MultiIndex.from_product([pd.Index(at, name="time"), graph.index("state")])
    return pd.DataFrame(np.vstack(rows), index, ["observed", "expected"])
