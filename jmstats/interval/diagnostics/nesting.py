"""Whether one model of an event time is a special case of another."""

import numpy as np
import pandas as pd

from ...base.nesting import DesignColumns
from ...intake.table import Table
from ...numerics.arrays import Timeline
from ...numerics.scaling import in_span
from ..data.sample import IntervalSample, covariate_columns
from ..structure.parameters import IntervalStructure


def lacks(
    larger: IntervalStructure, smaller: IntervalStructure, samples: tuple[IntervalSample, IntervalSample] | None
) -> str | None:
    """Name the part of the `smaller` model that the `larger` cannot reproduce, given the samples of both if known."""
    if not larger.baseline.holds(smaller.baseline):
        return "baseline"
    if not _holds_effect(larger, smaller):
        return "effect"
    if not _has_same_background(larger, smaller):
        return "life table"
    if smaller.shapes and (larger.baseline.kind, larger.form.effect) != (smaller.baseline.kind, smaller.form.effect):
        return "shape_formula"
    # With no cure, the effects on it mean nothing, and the likelihood ratio has no chi-square distribution.
    if smaller.cure is None and larger.cure is not None and len(larger.cure.names) > 1:
        return "lack of a cure_formula"
    by_name = DesignColumns(None)
    if samples is None:
        return _lacks_columns(larger, smaller, by_name, by_name)

    larger_sample, smaller_sample = samples
    larger_table, smaller_table = larger_sample.table, smaller_sample.table
    paired = _paired_rows(larger_sample, smaller_sample)
    if paired is not None:
        return _lacks_columns(larger, smaller, DesignColumns(larger_table), DesignColumns(paired))
    if len(larger_table) == len(smaller_table):
        # The rows cannot be paired, but columns of the same name and values can stand for each other.
        needed = covariate_columns(smaller.options, smaller.design.scope)
        in_both = [name for name in needed if name in larger_table.columns]
        if not all(_tally(larger_table, name).equals(_tally(smaller_table, name)) for name in in_both):
            return "terms"
        if in_both == needed:
            return _lacks_columns(larger, smaller, DesignColumns(larger_table), DesignColumns(larger_table))
    return _lacks_columns(larger, smaller, by_name, by_name)


def _has_same_background(larger: IntervalStructure, smaller: IntervalStructure) -> bool:
    first, second = larger.options.background, smaller.options.background
    if first is None or second is None:
        return first is second
    is_laid_out_alike = {**first, "rates": None} == {**second, "rates": None}
    return is_laid_out_alike and np.array_equal(first["rates"], second["rates"], equal_nan=True)


def _has_stratified_shapes(structure: IntervalStructure) -> bool:
    return structure.strata.column is not None and len(structure.baseline.names) > 0


def _holds_effect(larger: IntervalStructure, smaller: IntervalStructure) -> bool:
    effects = {larger.form.effect, smaller.form.effect}
    has_predictor = len(smaller.effects) > 0 or smaller.options.offset is not None
    if len(effects) == 1 or not has_predictor:
        return True
    # Equivalent effects differ by a factor of the shape, which must then be the same in all strata.
    return effects <= smaller.baseline.equivalent_effects and not _has_stratified_shapes(smaller)


def _lacks_columns(
    larger: IntervalStructure, smaller: IntervalStructure, of_larger: DesignColumns, of_smaller: DesignColumns
) -> str | None:
    """Check that the smaller model's strata, terms and offset are combinations of the larger one's columns."""
    larger_strata = of_larger.strata(larger.options.strata)
    available = of_larger.design(larger.design)[:, slice(None) if larger.form.is_closed else larger.effect_columns]
    available_for_strata = larger_strata
    if larger.form.is_closed:
        # The levels of the strata act on the covariates' scale, so each can stand for the other.
        available = np.hstack([available, larger_strata])
        if not _has_stratified_shapes(smaller):
            available_for_strata = available
    if not in_span(available_for_strata, of_smaller.strata(smaller.options.strata)):
        return "strata"
    if not in_span(available, of_smaller.design(smaller.design)[:, smaller.effect_columns]):
        return "terms"
    if smaller.shapes:
        of_shapes = [larger_strata, *(of_larger.design(shape.design) for shape in larger.shapes[:1])]
        if not in_span(np.hstack(of_shapes), of_smaller.design(smaller.shapes[0].design)):
            return "shape_formula"
    if smaller.cure is not None:
        of_cure = of_smaller.design(smaller.cure.design)
        if larger.cure is None or not in_span(of_larger.design(larger.cure.design), of_cure):
            return "cure_formula"
    larger_offset = of_larger.offset(larger.options.offset)
    smaller_offset = of_smaller.offset(smaller.options.offset)
    if larger.form.effect == smaller.form.effect:
        needed = smaller_offset - larger_offset
    else:
        needed = np.hstack([larger_offset, smaller_offset])
    return None if in_span(available, needed) else "offset"


def _paired_rows(larger: IntervalSample, smaller: IntervalSample) -> Table | None:
    """Return the smaller model's row for each of the larger one's, if the two label their subjects alike."""
    has_same_ids = larger.ids.equals(smaller.ids)
    if len(smaller.table) > len(larger.table) or not (has_same_ids or smaller.ids.is_unique):
        return None
    counterpart = np.arange(len(larger.ids)) if has_same_ids else smaller.ids.get_indexer(larger.ids)
    if (counterpart < 0).any():
        return None
    first, second = larger.outcomes, smaller.outcomes.take(counterpart)
    if not np.allclose([first.left, first.right], [second.left, second.right], rtol=1e-9, atol=0):
        return None
    entries = Timeline.of(smaller.subject, smaller.events.entry)
    return smaller.table.take(entries.current(counterpart[larger.subject], larger.events.entry, inclusive=True))


def _tally(table: Table, name: str) -> pd.Series:
    return pd.Series(table.columns[name]).value_counts().sort_index()
