"""The likelihood of a sample in its internal coordinates, and where the search for its maximum starts."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import special

from ...base.estimation import Solution, Target
from ...base.search import Search, objective_of
from ...base.starts import Restarts, pilot_sample, pilot_start
from ...components.predictors import InternalCoordinates, Predictor, WhitenedDesign
from ...intake.events import Events
from ...numerics.arrays import Floats
from ..data.sample import IntervalSample
from ..structure.parameters import IntervalStructure
from .estimable import refuse_without_likelihood
from .kernel import IntervalLikelihood

# An evenly spaced part of a large sample, of about this many rows, sets the coordinates and finds a start.
_PILOT_ROWS = 30_000
# The log odds of cure in a start with few cured.
_FEW_CURED = -2.5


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
        maximizer=None if structure.cure is None else _CureSearch(structure, sample, whitened, likelihood).maximize,
        whitened=whitened,
    )


@dataclass(frozen=True)
class _CureSearch:
    """A plateau can be fitted as cure, or as a heavy tail of the uncured, and each can be a local maximum."""

    structure: IntervalStructure
    sample: IntervalSample
    whitened: list[WhitenedDesign]
    likelihood: IntervalLikelihood

    def maximize(self, start: Floats, weights: Floats, search: Search) -> Solution:
        """Climb from the start, and then from one with many cured and one with few."""
        objective = objective_of(self.likelihood, weights)

        def solve(point: Floats, stage: Search) -> Solution:
            return Solution(stage.examine(objective, start, stage.maximize(objective, point)), self.likelihood)

        first = solve(start, search)
        if not search.restarts or search.maxiter <= 0:
            return first
        restarts = Restarts(
            starts=self._starts(),
            rough_fit=lambda point: search.preliminary().maximize(objective, point),
            full_fit=lambda rough: solve(rough.theta, search.afresh()),
            rough_value=lambda solution: solution.optimum.value,
            least_gain=1e-3,
            least_unsound_gain=1.0,
        )
        return restarts.improve(first)

    def _starts(self) -> Iterator[Floats]:
        structure, events, weights = self.structure, self.sample.events, self.sample.weights
        assert structure.cure is not None
        offsets = structure.main.offsets(self.sample.table)
        # The whitened coefficients that give every row a log odds of 1, or come nearest to that.
        of_one = (
            np.average(structure.cure.matrix(self.sample.table), axis=0, weights=weights) @ self.whitened[-1].matrix
        )
        censored = np.clip(np.average(~self.sample.outcomes.observed, weights=self.sample.subject_weights), 0.05, 0.95)
        for log_odds, of_uncured in ((special.logit(censored), weights * events.observed), (_FEW_CURED, weights)):
            theta = _whitened(_constant_rate(structure, events, of_uncured, offsets), self.whitened)
            theta[structure.cure.positions] = log_odds * of_one
            yield theta


def _formula_of(structure: IntervalStructure, predictor: Predictor) -> str:
    if predictor is structure.main:
        return "the formula"
    return "cure_formula" if predictor is structure.cure else "shape_formula"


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

    theta = _whitened(_constant_rate(structure, events, weights, structure.main.offsets(table)), whitened)
    if pilot is None:
        return theta
    rows = structure.rows(table)
    matrices = [design.matrix for design in whitened]
    likelihood = IntervalLikelihood(structure.form, rows, events, np.arange(len(rows)), matrices)
    fitted = pilot_start(likelihood, weights, theta)
    return theta if fitted is None else fitted


def _whitened(theta: Floats, whitened: list[WhitenedDesign]) -> Floats:
    """Convert the form's parameters to internal coordinates."""
    internal = theta.copy()
    for design in whitened:
        internal[design.positions] = np.linalg.solve(design.matrix, theta[design.positions])
    return internal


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
