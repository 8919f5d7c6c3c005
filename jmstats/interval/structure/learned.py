"""What the data decide about the meaning of the parameters."""

from typing import NotRequired, TypedDict

import numpy as np

from ...components.baselines import Baseline
from ...components.strata import Strata
from ...intake.columns import Label
from ...intake.design import Design, DesignRecord
from ...intake.expressions import Scope
from ...intake.table import Table
from ..data.sample import IntervalSample
from ..options import IntervalOptions, baseline_class


class IntervalLearned(TypedDict):
    """Plain values, which are part of the saved format.

    Attributes
    ----------
    design : DesignRecord
        The record of the formula's `Design`.
    constant : list of int
        The columns of the design that add up to 1: the intercept, or all the levels of a factor in its place.
    strata : list
        Their labels, or ``[None]``.
    knots, span : list of float
        Those of the `Baseline`.
    unit : float
        A typical time.
    shape_design, cure_design : DesignRecord
        Those of the other formulas, if the model has them.
    """

    design: DesignRecord
    constant: list[int]
    strata: list[Label]
    knots: list[float]
    span: list[float]
    unit: float
    shape_design: NotRequired[DesignRecord]
    cure_design: NotRequired[DesignRecord]


def learn(options: IntervalOptions, scope: Scope, sample: IntervalSample) -> IntervalLearned:
    """Learn the design, the strata, the knots and a typical time."""
    design = Design.learn(options.formula, scope, sample.table, sample.weights)
    baseline = _learn_baseline(options, sample)
    can_replace_intercept = options.effect in baseline.closed_under and not options.is_semiparametric
    learned = IntervalLearned(
        design=design.record,
        constant=_constant_columns(design, sample.table, can_replace_intercept),
        strata=list(Strata.learn(options.strata, sample.table).labels),
        knots=list(baseline.knots),
        span=list(baseline.span),
        unit=_typical_time(sample),
    )
    if options.shape_formula is not None:
        if not baseline.names:
            raise ValueError(f"This {baseline.kind} baseline has no shape parameter for shape_formula. Use 'weibull'.")
        learned["shape_design"] = Design.learn(options.shape_formula, scope, sample.table, sample.weights).record
        if "Intercept" not in learned["shape_design"]["names"]:
            raise ValueError(
                "shape_formula needs its intercept, which is the baseline's. Leave out the '0 +' or '- 1'."
            )
    if options.cure_formula is not None:
        learned["cure_design"] = Design.learn(options.cure_formula, scope, sample.table, sample.weights).record
        if not learned["cure_design"]["names"]:
            raise ValueError("cure_formula has no terms. For one cured share write '~ 1'.")
    return learned


def _learn_baseline(options: IntervalOptions, sample: IntervalSample) -> Baseline:
    kind = baseline_class(options.baseline)
    if not kind.has_knots:
        return kind()
    events = sample.events
    # Under acceleration a late entry can be at any time on the baseline's clock.
    first = 0.0 if options.effect == "aft" else float(events.entry.min())
    last = max(float(events.end.max()), first * 1.001) or 1.0
    observed = events.observed
    return kind.learn(options.knots, events.right[observed], sample.weights[observed], (first, last))


def _typical_time(sample: IntervalSample) -> float:
    # Left ends come first, since a right end may be a huge number that stands for "never".
    mean_left = np.average(sample.events.left, weights=sample.weights)
    return float(mean_left or np.average(sample.events.end, weights=sample.weights) or 1.0)


def _constant_columns(design: Design, table: Table, is_closed: bool) -> list[int]:
    """Find the intercept. If it acts as the covariates do, all the levels of a factor can take its place."""
    if "Intercept" in design.names:
        return [design.names.index("Intercept")]
    if is_closed:
        matrix = design.matrix(table)
        for term in dict.fromkeys(design.terms):
            columns = [j for j, other in enumerate(design.terms) if other == term]
            if np.allclose(matrix[:, columns].sum(axis=1), 1, rtol=0, atol=1e-12):
                return columns
    raise ValueError("The baseline needs the formula's intercept. Leave out the '0 +' or '- 1'.")
