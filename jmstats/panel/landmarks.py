"""The subjects at risk at a landmark, and the distribution of each one's state given its rows up to then."""

from collections.abc import Callable

import numpy as np

from ..intake.columns import is_missing
from ..intake.table import Table
from ..numerics.arrays import Floats, Ints, Mask, Timeline, expand, run_starts
from .recursion import sweep
from .sample import Sample
from .steps import build_steps
from .structure import Structure


def latest_rows(sample: Sample, landmark: Floats) -> tuple[Ints, Mask]:
    """Return each subject's last row at or before its landmark, and whether it had entered and was not absorbed."""
    late = landmark + 1e-9 * np.abs(landmark)
    row = Timeline.of(sample.subject, sample.time).current(np.arange(len(sample.ids)), late, inclusive=True)
    return row, (sample.time[row] <= late) & ~sample.ended[row]


def followed_to(sample: Sample, landmark: Floats) -> Mask:
    """Tell which subjects' rows show that they were not absorbed before their landmarks."""
    early = (landmark - 1e-9 * np.abs(landmark))[sample.subject]
    # An absorption that was found at a visit may have come at any time in its gap.
    shows = (sample.time >= early) & (sample.jump | ~sample.ended)
    return np.bincount(sample.subject, shows, len(sample.ids)) > 0


def covariates_at(sample: Sample, rows: Ints, names: list[str]) -> Table:
    """Return the covariates of some rows. A last row needs none, so it takes those of the row before."""
    table, before = sample.table.take(rows, names), np.where(sample.first[rows], rows, rows - 1)
    lacking = {name: is_missing(table.columns[name]) & sample.last[rows] for name in names}
    return table.assign({name: sample.table.columns[name][np.where(lacking[name], before, rows)] for name in names})


def filtered(
    sample: Sample, structure: Structure, rows: Ints, landmark: Floats, watched: bool
) -> Callable[[Floats], Floats]:
    """Return the function of the parameters that gives (states, subjects) probabilities at the landmarks.

    Each subject is given by its latest row. The probabilities are given its rows up to that one, and that follow-up
    went on to the landmark. With `watched`, every move is seen, also after a subject's last row.
    """
    steps = build_steps(_up_to(sample, structure, rows, landmark, watched), structure)
    # Nothing before a subject's last known state matters.
    chain, last = np.cumsum(steps.begins), np.roll(run_starts(steps.subject), -1)
    steps = steps.take(np.flatnonzero(chain == chain[last][steps.subject]))
    last = np.roll(run_starts(steps.subject), -1)
    return lambda params: sweep(structure, steps, params, 0, lambda here: here.posterior)[:, last]


def _up_to(sample: Sample, structure: Structure, rows: Ints, landmark: Floats, watched: bool) -> Sample:
    """Cut the histories at some rows, and close each with a row at its landmark that says only "not absorbed"."""
    graph, first = structure.graph, np.flatnonzero(sample.first)[sample.subject[rows]]
    subject, rank = expand(rows - first + 2)
    added = np.roll(run_starts(subject), -1)
    source = first[subject] + rank - added
    held, time, possible = sample.held[source], sample.time[source], sample.possible[:, source]
    held[added] = np.where(sample.last[rows], watched, np.roll(sample.held, -1)[rows])
    time[added] = np.maximum(landmark, sample.time[rows])
    reachable = np.where(held[added], sample.possible[:, rows], graph.reach.T @ sample.possible[:, rows])
    possible[:, added] = reachable & ~sample.final[:, None]
    names = structure.columns("move", "visit")
    table = sample.table.take(source).assign(covariates_at(sample, source, names).columns)
    return Sample(
        table=table,
        ids=sample.ids[sample.subject[rows]],
        weights=sample.weights[sample.subject[rows]],
        subject=subject,
        time=time,
        record=np.where(added, len(graph.labels), sample.record[source]),
        held=held,
        jump=sample.jump[source] & ~added,
        unscheduled=sample.unscheduled[source] & ~added,
        noisy=sample.noisy[source] & ~added,
        added=added,
        possible=possible,
        visited=sample.visited,
        final=sample.final,
    )
