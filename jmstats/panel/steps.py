"""Histories as steps of constant rates, gathered into blocks that fit in cache."""

from dataclasses import dataclass, fields, replace
from itertools import chain, pairwise

import numpy as np
import pandas as pd

from ..base.report import group_of
from ..numerics.arrays import Floats, Ints, Mask, Timeline, expand, order_by, same_time
from .sample import Sample
from .structure import Structure

# How many numbers a block may hold in an array over predictors, and in one over coefficients.
_BLOCK_NUMBERS = 250_000
_MOST_NUMBERS = 1_000_000


@dataclass(frozen=True)
class Steps:
    """Stretches of time that each end in an observation, on the last axis of every array.

    A step belongs to the gap that ends at `row`, and lasts `length` up to `time`. Only the last step of a gap
    `closes` it with that row's record; an `opening` step is a first row, and takes no time. Paths run within `keep`
    and end in `allowed`. A step starts from the known state `start`, or goes on from the step before if that is -1.
    """

    row: Ints
    subject: Ints
    time: Floats
    length: Floats
    closes: Mask
    opening: Mask
    start: Ints
    record: Ints
    held: Mask
    jump: Mask
    unscheduled: Mask
    noisy: Mask
    keep: Mask
    allowed: Mask
    design: Floats

    def __len__(self) -> int:
        return len(self.row)

    def take(self, where: Ints) -> "Steps":
        """Select steps."""
        return Steps(*(getattr(self, field.name).take(where, axis=-1) for field in fields(self)))

    @property
    def begins(self) -> Mask:
        """Which steps begin a chain: they do not depend on the step before."""
        return (self.start >= 0) | self.opening


def build_steps(sample: Sample, structure: Structure, pauses: tuple[Ints, Floats] | None = None) -> Steps:
    """Cut each gap at the knots, and at any `pauses`: times strictly inside the gaps that end at given rows."""
    row = np.flatnonzero(~sample.first | sample.opening)
    time, closes, knots = sample.time[row], np.ones(len(row), bool), structure.knots
    if len(knots) or pauses is not None:
        ends = sample.ends
        passed = np.searchsorted(knots - 1e-9 * np.abs(knots), sample.time[ends - 1], "right")
        gap, rank = expand(np.maximum(group_of(sample.time[ends], knots) - passed, 0))
        rows, times = pauses or (row[:0], time[:0])
        row, time = np.r_[ends[gap], rows, row], np.r_[knots[passed[gap] + rank], times, time]
        order = order_by(row, time)
        row, time, closes = row[order], time[order], order >= len(gap) + len(rows)
    opening, leads = sample.first[row], np.roll(closes, 1)
    before = row - ~opening
    length = time - np.where(leads, sample.time[before], np.roll(time, 1))
    held, jump = sample.held[row], sample.jump[row]

    graph = structure.graph
    reach, direct = graph.reach.astype(np.float32), graph.direct.astype(np.float32)
    was, allowed = sample.possible.take(before, axis=1), sample.possible.take(row, axis=1)
    last = allowed.copy()
    last[:, jump] = direct @ allowed[:, jump] > 0
    keep = was & last | (reach.T @ was > 0) & (reach @ last > 0) & ~held & ~opening
    allowed[:, ~closes] = keep[:, ~closes]
    known = leads & ~opening & (was.sum(axis=0, dtype=np.int8) == 1)
    start = np.where(known, np.arange(graph.size, dtype=np.int8) @ was, -1).astype(np.int8)

    noisy = sample.noisy[row] & closes
    design = np.zeros((len(structure.means), len(row)))
    for roles, used, source in (
        (("move", "visit"), ~opening, before),
        (("error",), noisy, row),
        (("initial",), opening, row),
    ):
        if used.any():
            values = structure.stack(sample.table.take(source[used], structure.columns(*roles)), *roles)
            for part in structure.parts:
                if part.role in roles:
                    design[part.rows, slice(None) if used.all() else used] = values[part.rows]
    structure.set_piece(design, group_of(time, knots))
    return Steps(
        row, sample.subject[row], time, length, closes, opening, start, sample.record[row].astype(np.int16),
        held, jump & closes, sample.unscheduled[row] & closes, noisy, keep, allowed, design,
    )  # fmt: skip


def locate(sample: Sample, subject: Ints, time: Floats) -> tuple[Ints, Mask, Mask]:
    """Find each subject's first row at or after a time. Tell which times are at that row, and which in its gap."""
    found = Timeline.of(sample.subject, sample.time).search(subject, time - 1e-9 * np.abs(time))
    row = np.minimum(found, len(sample.time) - 1)
    own = (sample.subject[row] == subject) & (found == row)
    at = own & same_time(sample.time[row], time)
    return row, at, own & ~at & ~sample.first[row]


def split(steps: Steps, structure: Structure, coefficients: int = 0) -> tuple[list[Ints], list[Ints]]:
    """Return blocks of the steps that stand alone, and blocks of whole chains."""
    states = structure.graph.size
    size = min(_BLOCK_NUMBERS // (structure.width + 1), _MOST_NUMBERS // max(len(structure.predictor), coefficients))
    size = max(size // states, 128)
    begins = steps.begins
    alone = begins & np.roll(begins, -1)
    return _blocks(np.flatnonzero(alone), begins, size), _blocks(np.flatnonzero(~alone), begins, size)


def _blocks(members: Ints, begins: Mask, size: int) -> list[Ints]:
    if len(members) == 0:
        return []
    heads = np.r_[np.flatnonzero(begins[members]), len(members)]
    cuts = heads[np.searchsorted(heads, np.linspace(0, len(members), -(-len(members) // size) + 1))]
    return [members[a:b] for a, b in pairwise(np.unique(cuts))]


def merge(steps: Steps, members: Ints) -> tuple[Ints, Ints]:
    """Find identical steps among some that stand alone. Return one of each kind, and the kind of every member."""
    # Differences of times that agree to twelve digits are the same length.
    mantissa, exponent = np.frexp(steps.length[members])
    keys = [np.ldexp(np.round(mantissa * 2.0**40), exponent)]
    # Two steps are alike only if every field is, but for those that say whose they are and when.
    compared = [field.name for field in fields(steps) if field.name not in ("row", "subject", "time", "length")]
    rows = (row[members] for name in compared for row in np.atleast_2d(getattr(steps, name)))
    kind, count = np.zeros(len(members), np.int64), 1
    for key in chain(keys, rows):
        codes, distinct = (key, (False, True)) if key.dtype == bool else pd.factorize(key)
        if len(distinct) > 0.8 * len(members):
            return members, np.arange(len(members))
        kind, count = kind * len(distinct) + codes, count * len(distinct)
        if count > len(members) * 2**10:
            kind, distinct = pd.factorize(kind)
            count = len(distinct)
    kind, distinct = pd.factorize(kind)
    one = np.empty(len(distinct), int)
    one[kind] = members
    return one, kind


def unforeseen(steps: Steps, structure: Structure) -> Steps:
    """Let paths run wherever they could before each step's record was known."""
    keep = ~structure.graph.exact[:, None] | steps.keep
    return replace(steps, keep=keep, allowed=np.where(steps.closes, steps.allowed, keep))
