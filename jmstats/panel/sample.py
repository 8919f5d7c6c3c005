"""The rows that a panel model uses, with what each says about the true state."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from ..intake.table import Table
from ..numerics.arrays import Floats, Ints, Mask, run_starts
from .graph import Graph


@dataclass(frozen=True)
class Sample:
    """Rows in order of subject and time.

    `record` numbers each row's label. In the gap that ends at a row, the state was `held` throughout, or was free
    to move; the row is a `jump` if a move happened at its very time. A `noisy` record may be wrong. `possible`
    marks the true states (first axis) that a row and those before it allow. `visited` marks the states that have
    a rate of unscheduled visits, and `final` those at which follow-up ends. An `added` row is not in the caller's
    data: it closes follow-up, and copies the columns and the position of the row before it.
    """

    table: Table
    ids: pd.Index
    weights: Floats
    subject: Ints
    time: Floats
    record: Ints
    held: Mask
    jump: Mask
    unscheduled: Mask
    noisy: Mask
    added: Mask
    possible: Mask
    visited: Mask
    final: Mask

    @cached_property
    def first(self) -> Mask:
        """Each subject's first row."""
        return run_starts(self.subject)

    @cached_property
    def last(self) -> Mask:
        """Each subject's last row."""
        return np.roll(self.first, -1)

    @cached_property
    def ends(self) -> Ints:
        """The rows that end a gap."""
        return np.flatnonzero(~self.first)

    @cached_property
    def row_weights(self) -> Floats:
        """How many subjects each row stands for."""
        return self.weights[self.subject]

    @cached_property
    def opening(self) -> Mask:
        """First rows whose true state is not given, so that it has a probability."""
        return self.first & (self.noisy | (self.record >= len(self.possible)))

    @cached_property
    def ended(self) -> Mask:
        """Rows in a state at which follow-up ends."""
        return ~(~self.final @ self.possible)

    def in_callers_order(self, values: Floats, name: str | None = None) -> pd.Series:
        """Label a value for each of the caller's rows, with NaN for those that were left out."""
        return self.table.take(~self.added, []).in_callers_order(values[~self.added], name)

    def with_added_rows(self, counts: Floats) -> Floats:
        """Count what happened in each added row's gap with the row before it. Rows are on the last axis."""
        total = counts.copy()
        before = np.flatnonzero(self.added) - 1
        total[..., before] = np.nan_to_num(counts[..., before]) + counts[..., before + 1]
        return total

    @cached_property
    def latest(self) -> Ints:
        """The subject's latest record that names one state, or its first record."""
        named = self.first | (self.record < len(self.possible))
        return self.record[np.maximum.accumulate(np.where(named, np.arange(len(named)), 0))]


def in_hindsight(sample: Sample, graph: Graph) -> Sample:
    """Rule out the states from which a subject's later rows cannot follow.

    They add nothing to the likelihood, but can be so much likelier at the time that the others underflow.
    """
    possible, reach, direct = sample.possible.copy(), graph.reach.astype(np.float32), graph.direct.astype(np.float32)
    # A first row keeps its states: their probabilities are relative to its set.
    vague = ~sample.first & ~sample.last & (possible.sum(axis=0, dtype=np.int8) > 1)
    rows = np.flatnonzero(vague)
    while len(rows):
        after, now = possible.take(rows + 1, axis=1), possible.take(rows, axis=1)
        after = np.where(sample.jump[rows + 1], direct @ after > 0, after)
        after |= (reach @ after > 0) & ~sample.held[rows + 1]
        possible[:, rows] = now & after
        rows = rows[(now & ~after).any(axis=0)] - 1
        rows = rows[vague[rows]]
    return replace(sample, possible=possible)
