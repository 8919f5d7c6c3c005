"""Data that have no likelihood under a model, or no estimate."""

from dataclasses import replace

import numpy as np

from ...components.life_tables import PopulationRates
from ...components.predictors import WhitenedDesign
from ...intake.design import refuse_collinear
from ...intake.errors import DataError, few
from ...intake.events import Events
from ...numerics.arrays import Floats, Ints, sum_by
from ...numerics.scaling import whiten
from ..data.sample import IntervalSample, covariate_columns
from ..structure.parameters import IntervalStructure
from ..structure.predictors import PredictorWithoutIntercept

# The most standard deviations that a covariate's mean may be from 0, if the model depends on its origin.
_FARTHEST_ORIGIN = 30


def refuse_without_likelihood(structure: IntervalStructure, sample: IntervalSample) -> None:
    """Refuse rows to which the model gives no likelihood, or none that is a product over rows."""
    form, table, events = structure.form, sample.table, sample.events
    structure.baseline.check_events(events, table)
    if sample.has_spells and form.effect != "ph":
        raise ValueError(
            f"Start-stop rows of one subject need effect='ph': under effect={form.effect!r} the hazard would depend "
            "on the whole history of the covariates."
        )
    if sample.has_spells and form.has_cure:
        columns = covariate_columns(replace(structure.options, background=None), structure.design.scope)
        if changing := table.changing(columns):
            raise ValueError(
                f"{few(changing)} changes within a subject, and under cure_formula the hazard would depend on its "
                "whole history. Use its value at entry, or a model without cure."
            )
    most = structure.baseline.most_shapes
    if structure.shapes and most < np.inf and len(np.unique(structure.shapes[0].matrix(table), axis=0)) > most:
        raise ValueError(
            f"With baseline={structure.baseline.kind!r}, shape_formula and the strata can make at most {most} "
            "groups. Cut the covariate into groups, or use baseline='royston_parmar'."
        )
    if (population := structure.population) is not None:
        for column in set(population.columns) & set(population.record["edges"]) if sample.has_spells else ():
            table.constant(column, "The life table needs its value at time 0, in every row.")
        _refuse_age_at_entry(population, sample)
        population.refuse_beyond(table, events.end)
        population.refuse_lacking(table, events.entry, events.end)


def _refuse_age_at_entry(population: PopulationRates, sample: IntervalSample) -> None:
    """Refuse ages at time 0 that are the entry times. The clock is then age, and each would be counted twice."""
    unit = population.record["time_unit"]
    (_, at_zero), *_ = population.edges(sample.table)
    age, entry = at_zero[sample.first_rows] * unit, sample.outcomes.entry * unit
    # An age may be in completed years, so only entry at several years is known for one.
    if entry.mean() > 5 and (np.abs(age - entry) <= 1).all():
        raise DataError(
            f"{next(iter(population.record['edges']))!r} is the life table's age at time 0, and yet equals the entry "
            "times. If the clock is age, give LifeTable the outcome's column of entry as age=."
        )


def check_estimable(structure: IntervalStructure, sample: IntervalSample, whitened: list[WhitenedDesign]) -> None:
    """Refuse outcomes that have no finite estimate, and covariates that cannot be told apart."""
    _refuse_uninformative(sample.events)
    main, *others = whitened
    if structure.form.is_closed and not structure.options.is_semiparametric and len(structure.strata) == 1:
        main.refuse_collinear()
    else:
        _check_against_shared_levels(structure, sample)
    for design in others:
        design.refuse_collinear()


def _refuse_uninformative(events: Events) -> None:
    if not events.observed.any():
        raise DataError("There are no events, so the hazard has no finite estimate. Check how the outcome is coded.")
    if not (events.left > events.entry).any():
        raise DataError(
            "Every event precedes its subject's first visit, so the hazard has no finite estimate. "
            "Include the subjects who were seen free of the event."
        )


def _check_against_shared_levels(structure: IntervalStructure, sample: IntervalSample) -> None:
    """Check the covariates beside an intercept, or levels of strata, that are not columns of their design."""
    rows = structure.rows(sample.table)
    design = rows.main.design.T
    names = structure.main.names
    described = "the formula"
    if not structure.form.is_closed:
        _refuse_distant_origin(structure, design)
    if isinstance(structure.main, PredictorWithoutIntercept):
        design = np.c_[np.ones(len(design)), design]
        names = ["Intercept", *names]
    if rows.stratum is not None:
        design = _within_strata(design, rows.stratum, len(structure.strata))
        if len(structure.constant) == 1:
            design[:, structure.constant] = 1
        described = "the formula, within each stratum,"
    refuse_collinear(whiten(design), names, described)


def _refuse_distant_origin(structure: IntervalStructure, design: Floats) -> None:
    varies = np.ptp(design, axis=0) > 0
    is_distant = varies & (np.abs(design.mean(axis=0)) > _FARTHEST_ORIGIN * design.std(axis=0))
    if is_distant.any():
        name = structure.main.names[int(is_distant.argmax())]
        raise DataError(
            f"With baseline={structure.baseline.kind!r} and effect={structure.form.effect!r} the model is defined by "
            f"its distribution at {name} = 0, which is far from every row. Write center({name})."
        )


def _within_strata(design: Floats, stratum: Ints, n_strata: int) -> Floats:
    """Give each column of a design, (rows, columns), the same mean in every stratum."""
    means = sum_by(stratum, design, n_strata) / np.bincount(stratum)[:, None]
    # A column that the strata explain becomes a constant of its former size, and not rounding error.
    return design - means[stratum] + np.abs(design).mean(axis=0)
