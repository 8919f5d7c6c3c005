"""Whether one model of an event time is a special case of another."""

import numpy as np
import pandas as pd

from ..base.nesting import Columns
from ..intake.table import Table
from ..numerics.arrays import Floats, Timeline
from ..numerics.scaling import in_span
from .sample import Sample, covariates
from .structure import Structure

# The effects that are one model for a baseline, with the coefficients rescaled.
_ALIKE = {"exponential": {"ph", "aft"}, "weibull": {"ph", "aft"}, "loglogistic": {"aft", "po"}}


def lacks(larger: Structure, smaller: Structure, samples: tuple[Sample, Sample] | None) -> str | None:
    """Name the part of the `smaller` model that the `larger` cannot reproduce, given the samples of both."""
    if not larger.baseline.holds(smaller.baseline):
        return "baseline"
    effects, kind = {larger.form.effect, smaller.form.effect}, smaller.baseline.kind
    has_shapes = smaller.options["strata"] is not None and len(smaller.form.family.names) > 0
    has_predictor = len(smaller.effects) > 0 or smaller.options["offset"] is not None
    if len(effects) > 1 and has_predictor and (effects != _ALIKE.get(kind) or has_shapes):
        return "effect"
    tables = (None, None) if samples is None else _same_rows(*samples)
    if samples is not None and tables[0] is None and len(samples[0].table) == len(samples[1].table):
        # The rows cannot be paired, but columns of the same name and values can stand for each other.
        mine, other = (sample.table for sample in samples)
        shared = [name for name in covariates(smaller.options, smaller.design.scope) if name in mine.columns]
        if not all(_tally(mine, name).equals(_tally(other, name)) for name in shared):
            return "terms"
        tables = (mine, mine) if shared == covariates(smaller.options, smaller.design.scope) else tables
    own, theirs = map(Columns, tables)
    strata = own.strata(larger.options["strata"]), theirs.strata(smaller.options["strata"])
    slopes = own.design(larger.design)[:, larger.form.slopes]
    # Where the intercept acts on the covariates' scale, so do the levels of the strata.
    closed = larger.form.anchor == larger.form.effect
    available: Floats = np.hstack([slopes, strata[0]]) if closed else slopes
    if not in_span(available if closed and not has_shapes else strata[0], strata[1]):
        return "strata"
    if not in_span(available, theirs.design(smaller.design)[:, smaller.effects]):
        return "terms"
    offsets = own.offset(larger.options["offset"]), theirs.offset(smaller.options["offset"])
    needed = offsets[1] - offsets[0] if len(effects) == 1 else np.hstack(offsets)
    return None if in_span(available, needed) else "offset"


def _same_rows(own: Sample, other: Sample) -> tuple[Table, Table] | tuple[None, None]:
    """Find the other sample's row for each of one's own, if the two label their subjects alike."""
    ids, their_ids = own.table.subjects[1], other.table.subjects[1]
    if len(other.table) > len(own.table) or not (ids.equals(their_ids) or their_ids.is_unique):
        return None, None
    subject = np.arange(len(ids)) if ids.equals(their_ids) else their_ids.get_indexer(ids)
    mine, theirs = own.outcomes, other.outcomes.take(subject)
    if (subject < 0).any() or not np.allclose([mine.left, mine.right], [theirs.left, theirs.right], 1e-9, 0):
        return None, None
    rows = Timeline.of(other.subject, other.events.entry).current(subject[own.subject], own.events.entry, True)
    return own.table, other.table.take(rows)


def _tally(table: Table, name: str) -> pd.Series:
    return pd.Series(table.columns[name]).value_counts().sort_index()
