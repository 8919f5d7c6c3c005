"""The likelihood of a sample in its internal coordinates, and where the search for its maximum starts."""

from dataclasses import dataclass

import numpy as np

from ...base.estimation import Target
from ...base.starts import pilot_sample, pilot_start
from ...components.predictors import InternalCoordinates, Predictor, WhitenedDesign
from ...intake.events import Events
from ...numerics.arrays import Floats
from ..data.sample import IntervalSample
from ..structure.parameters import IntervalStructure
from .estimable import refuse_without_likelihood
from .kernel import IntervalLikelihood

# An evenly spaced part of a large sample, of about this many rows, sets the coordinates and finds a start.
_PILOT_ROWS = 30_000


@dataclass(frozen=True, kw_only=True)
class IntervalTarget(Target):
    """A target, with the `whitened` design of each row-level predictor, which set its coordinates."""

    whitened: list[WhitenedDesign]


def build_target(structure: IntervalStructure, sample: IntervalSample) -> IntervalTarget:
    """Build the likelihood, refusing rows that have none."""
    form = structure.form
    refuse_without_likelihood(structure, sample)
    rows = structure.rows(sample.table)
    whitened = [
        whitened_design(predictor, evaluated.design.T, sample.weights, _formula_of(structure, predictor))
        for predictor, evaluated in zip(structure.predictors, rows.predictors)
    ]
    coordinates = InternalCoordinates.of(len(structure.layout), [design.block() for design in whitened])
    likelihood = IntervalLikelihood(form, rows, sample.events, sample.subject, [design.matrix for design in whitened])
    return IntervalTarget(
        likelihood=likelihood,
        scaling=structure.time_scaling.after(coordinates.scaling),
        weights=sample.subject_weights,
        whitened=whitened,
    )


def _formula_of(structure: IntervalStructure, predictor: Predictor) -> str:
    return (
        "the formula"
        if predictor is structure.main
        else "cure_formula"
        if predictor is structure.cure
        else "shape_formula"
    )


def whitened_design(predictor: Predictor, matrix: Floats, weights: Floats, formula: str) -> WhitenedDesign:
    """Whiten a design, (rows, columns). Columns that are independent in the pilot rows are so in all."""
    pilot = pilot_sample(len(matrix), _PILOT_ROWS)
    if pilot is not None:
        whitened = predictor.whiten(matrix[pilot], weights[pilot], formula)
        if not whitened.whitening.collinear:
            return whitened
    return predictor.whiten(matrix, weights, formula)


def starting_values(structure: IntervalStructure, sample: IntervalSample, whitened: list[WhitenedDesign]) -> Floats:
    """Start from a constant rate and no effects or, in a large sample, from a fit to a part of it."""
    pilot = pilot_sample(len(sample.table), _PILOT_ROWS)
    used = pilot or slice(None)
    events = sample.events.take(used)
    weights = sample.weights[used]
    table = sample.table.take(used)

    theta = _constant_rate(structure, events, weights, structure.main.offsets(table))
    for design in whitened:
        theta[design.positions] = np.linalg.solve(design.matrix, theta[design.positions])
    if pilot is None:
        return theta
    rows = structure.rows(table)
    matrices = [design.matrix for design in whitened]
    likelihood = IntervalLikelihood(structure.form, rows, events, np.arange(len(rows)), matrices)
    fitted = pilot_start(likelihood, weights, theta)
    return theta if fitted is None else fitted


def _constant_rate(structure: IntervalStructure, events: Events, weights: Floats, offsets: Floats | None) -> Floats:
    """Return the form's parameters for no effects and the rate ``events / exposure``, with events at midpoints."""
    form = structure.form
    # A right end may be a huge number that stands for "never".
    midpoint = np.minimum((events.left + events.right) / 2, events.left + form.time_unit)
    exit_time = np.where(events.observed, midpoint, events.left)
    exposure = (weights * (exit_time - events.entry)).sum() / form.time_unit
    n_events = float(weights[events.observed].sum())
    log_rate = np.log(max(n_events, 0.5) / (exposure or 1))
    if offsets is not None:
        mean_offset = np.average(offsets, weights=weights)
        log_rate += mean_offset if form.effect == "aft" else -mean_offset

    theta = np.zeros(len(structure.layout))
    theta[structure.constant] = -log_rate if form.anchor == "aft" else log_rate
    shape = form.baseline.constant_rate
    for stratum in form.strata:
        # With covariates, the parameter of a power is its logarithm.
        theta[stratum.shape] = 0 if form.has_shape_predictors and form.baseline.power else shape
    at_unit = form.baseline.level_weights(1.0)
    if at_unit is not None and form.level_weights is not None:
        theta[structure.constant] += shape @ (at_unit - form.has_shape_predictors * form.level_weights)
    return theta
