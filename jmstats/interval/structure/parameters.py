"""The layout of the parameters, and their change with the unit of time."""

from dataclasses import dataclass, replace

import numpy as np

from ...components.baselines import Baseline
from ...components.layout import Layout
from ...components.life_tables import PopulationRates
from ...components.links import IDENTITY, LOG, LOGIT
from ...components.predictors import Predictor
from ...components.strata import Strata
from ...intake.design import Design
from ...intake.expressions import Scope
from ...intake.table import Table
from ...numerics.arrays import Ints
from ...numerics.scaling import Scaling
from ..data.sample import population_rates
from ..options import IntervalOptions, baseline_class
from .fitted_baseline import FittedBaseline
from .form import HazardForm, StratumParameters
from .learned import IntervalLearned
from .predictors import PredictorWithoutIntercept, ShapePredictor, covariate_positions
from .rows import CovariateRows, PredictorRows

_NONE = np.empty(0, int)


@dataclass(frozen=True)
class IntervalStructure:
    """A model's parameters: the columns of the formula, each stratum's baseline, and those of the other formulas.

    Attributes
    ----------
    options : IntervalOptions
    layout : Layout
    main : Predictor
    shapes : list of ShapePredictor
        One for each shape parameter, if they have covariates.
    cure : Predictor, optional
    constant : ndarray of int
        The formula's columns that add up to 1. They are also the positions of parameters, unless the baseline is
        nonparametric.
    baseline : Baseline
        With its knots in the user's unit of time.
    strata : Strata
    population : PopulationRates, optional
        The hazard to which the model's is added.
    form : HazardForm
    time_scaling : Scaling
        The map to the user's parameters from those that the `form` takes, which are for its own unit of time.
    steps : FittedBaseline, optional
        A nonparametric baseline, once it has been fitted.
    """

    options: IntervalOptions
    layout: Layout
    main: Predictor
    shapes: list[ShapePredictor]
    cure: Predictor | None
    constant: Ints
    baseline: Baseline
    strata: Strata
    population: PopulationRates | None
    form: HazardForm
    time_scaling: Scaling
    steps: FittedBaseline | None = None

    @classmethod
    def arrange(cls, options: IntervalOptions, scope: Scope, learned: IntervalLearned) -> "IntervalStructure":
        """Lay out the parameters."""
        first, last = learned["span"]
        baseline = baseline_class(options.baseline)(tuple(learned["knots"]), (first, last)).under(options.effect)
        scaled_baseline = baseline.on_clock(learned["unit"], accelerated=options.effect == "aft")
        anchor = baseline.anchor(options.effect)
        strata = Strata(options.strata, learned["strata"])
        constant = np.array(learned["constant"])

        layout = Layout()
        main = _declare_main(layout, options, Design(learned["design"], scope), anchor)
        shared_intercept = constant if anchor != options.effect else _NONE
        of_strata = _declare_strata(layout, options, strata, scaled_baseline, shared_intercept)
        shapes = []
        if "shape_design" in learned:
            shapes = _declare_shapes(layout, Design(learned["shape_design"], scope), strata, scaled_baseline, of_strata)
        cure = None
        if "cure_design" in learned:
            cure = Predictor.declare(layout, "cure.", Design(learned["cure_design"], scope), LOGIT)
        form = HazardForm(
            baseline=scaled_baseline if options.background is None else scaled_baseline.signed(),
            effect=options.effect,
            anchor=anchor,
            time_unit=learned["unit"],
            strata=of_strata,
            has_cure=cure is not None,
        )
        size = len(layout)
        return cls(
            options=options,
            layout=layout,
            main=main,
            shapes=shapes,
            cure=cure,
            constant=constant,
            baseline=baseline,
            strata=strata,
            population=population_rates(options, scope),
            form=form,
            time_scaling=_change_of_unit(form, _NONE if options.is_semiparametric else constant, shapes, size),
        )

    @property
    def predictors(self) -> list[Predictor]:
        """The row-level predictors, in the order in which the `form` takes them."""
        return [self.main, *self.shapes, *([] if self.cure is None else [self.cure])]

    @property
    def design(self) -> Design:
        """The right-hand side of the main formula, with its intercept."""
        return self.main.design

    @property
    def effect_columns(self) -> Ints:
        """The covariates' columns in the `design`."""
        return np.delete(np.arange(len(self.design.names)), self.constant)

    @property
    def effects(self) -> Ints:
        """The positions of their parameters."""
        return self.main.positions if self.options.is_semiparametric else self.effect_columns

    @property
    def constant_effects(self) -> Ints:
        """Those of the `effects` that are log ratios at all times, as no column of theirs also acts on the shape."""
        varies = np.zeros(len(self.design.names), bool)
        for column in self.shapes[0].design.columns if self.shapes else []:
            varies |= self.design.reads(column)
        return self.effects[~varies[self.effect_columns]]

    def part(self, of: str) -> "IntervalStructure":
        """Return the model of one of the `PARTS`: without the population's hazard, and then without the cured."""
        if of == "uncured" and self.cure is None:
            raise ValueError("of='uncured' needs a model with a cure_formula.")
        if of == "net" and self.population is None:
            raise ValueError("of='net' needs a model with a background.")
        if of == "all_cause":
            return self
        return replace(self, population=None, form=replace(self.form, is_of_uncured=of == "uncured"))

    def rows(self, table: Table) -> CovariateRows:
        """Evaluate the predictors' designs and offsets, the strata and the life table, on complete rows."""
        predictors = [
            PredictorRows(predictor.positions, predictor.matrix(table).T, predictor.offsets(table))
            for predictor in self.predictors
        ]
        stratum = None if self.strata.column is None else self.strata.codes(table)
        return CovariateRows(predictors, stratum, None if self.population is None else self.population.of_rows(table))


def _declare_main(layout: Layout, options: IntervalOptions, design: Design, anchor: str) -> Predictor:
    """Add the columns of the main formula to the layout."""
    if options.is_semiparametric:
        kept = covariate_positions(design)
        positions = layout.add("", [design.names[j] for j in kept], [design.terms[j] for j in kept])
        return PredictorWithoutIntercept.of(design, positions, options.offset)
    whole = Predictor.declare(layout, "", design, LOG, options.offset)
    if anchor == options.effect:
        return whole
    return PredictorWithoutIntercept.of(design, whole.positions[covariate_positions(design)], options.offset)


def _declare_strata(
    layout: Layout, options: IntervalOptions, strata: Strata, baseline: Baseline, intercept: Ints
) -> list[StratumParameters]:
    """Add each stratum's parameters to the layout. A step baseline has none."""
    if options.is_semiparametric:
        return [StratumParameters(shape=_NONE, contrast=_NONE, intercept=_NONE)] * len(strata)
    # The coefficients of a basis are one term, and are tested together.
    terms = [baseline.kind] * len(baseline.names) if baseline.has_knots else None
    parameters = []
    for number, label in enumerate(strata.labels):
        prefix = "baseline." if strata.column is None else f"baseline[{label}]."
        contrast = layout.add(prefix, ["Intercept"] if number > 0 else [])
        shape = layout.add(prefix, baseline.names, terms)
        parameters.append(StratumParameters(shape, contrast, intercept, options.shape_formula is None))
    return parameters


def _declare_shapes(
    layout: Layout, design: Design, strata: Strata, baseline: Baseline, of_strata: list[StratumParameters]
) -> list[ShapePredictor]:
    """Add the covariates' effects on each shape parameter. A term's effects on them all are tested together."""
    kept = covariate_positions(design)
    shapes = []
    for j, name in enumerate(baseline.names):
        terms = [f"shape.{design.terms[k]}" for k in kept]
        effects = layout.add("baseline.", [f"{name}.{design.names[k]}" for k in kept], terms)
        positions = np.r_[[stratum.shape[j] for stratum in of_strata], effects]
        names = [layout.names[position] for position in positions]
        shapes.append(ShapePredictor(design, IDENTITY, names, positions, strata=strata))
    return shapes


def _change_of_unit(form: HazardForm, constant: Ints, shapes: list[ShapePredictor], size: int) -> Scaling:
    """Map parameters for times in multiples of u to the user's.

    An intercept that is the log of a time gains ``log u``, and one that is the log of a rate loses it. Any other
    loses what its stratum's shape parameters add to it, unless those have covariates, when the form adds that.
    """
    matrix, shift = np.eye(size), np.zeros(size)
    if form.level_weights is None:
        shift[constant] = np.log(form.time_unit) * (1 if form.anchor == "aft" else -1)
    elif not shapes:
        first, *others = form.strata
        matrix[np.ix_(constant, first.shape)] = -form.level_weights
        for stratum in others:
            matrix[stratum.contrast, stratum.shape] = -form.level_weights
            matrix[stratum.contrast, first.shape] = form.level_weights
    if form.baseline.names:
        of_covariates = np.transpose([shape.effects for shape in shapes])
        for positions in [*(stratum.shape for stratum in form.strata), *of_covariates]:
            matrix[np.ix_(positions, positions)] = form.baseline.shape_matrix(form.time_unit)
    exponents = [stratum.shape.item() for stratum in form.strata if form.baseline.power and not shapes]
    return Scaling(matrix, shift, logs={position: np.zeros(size) for position in exponents})
