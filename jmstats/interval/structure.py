"""What the parameters mean: learned from the data once, and enough to predict without them."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ..base.layout import Layout
from ..intake.design import Design
from ..intake.errors import few
from ..intake.expressions import Scope
from ..intake.table import Table
from ..numerics.arrays import Floats, Ints
from ..numerics.baselines import LOG_LINEAR, Baseline, choose_baseline
from ..numerics.distributions import family_of
from ..numerics.scaling import Scaling
from .hazard import Form
from .rows import Rows
from .sample import Sample

KNOTTED = ("piecewise", "spline")


def anchor_of(baseline: str, effect: str) -> str:
    """Return the scale of the intercept: the effect's if the family is closed under it, or else the family's own."""
    if (effect == "aft" and baseline not in KNOTTED) or (baseline, effect) == ("loglogistic", "po"):
        return effect
    return "ph" if baseline in LOG_LINEAR else "aft"


def learn(options: dict[str, Any], scope: Scope, sample: Sample) -> dict[str, Any]:
    """Learn the design, the strata, the knots and a typical time."""
    table, events, weights, kind = sample.table, sample.events, sample.weights, options["baseline"]
    design = Design.learn(options["formula"], scope, table, weights)
    knots, span = options["knots"], (0.0, 1.0)
    if kind in KNOTTED:
        # Under acceleration a late entry can be at any time on the baseline's clock.
        start, seen = 0.0 if options["effect"] == "aft" else float(events.entry.min()), events.observed
        span = (start, max(float(events.end.max()), start * 1.001) or 1.0)
        knots = choose_baseline(kind, knots, events.right[seen], weights[seen], span).knots
        if kind == "spline" and knots and knots[-1] >= span[1]:
            raise ValueError(f"knots are interior: each must be earlier than {span[1]:g}, where observation ends.")
    # Left ends, since a right end may be a huge number that stands for "never".
    typical = float(np.average(events.left, weights=weights) or np.average(events.end, weights=weights))
    return {
        "design": design.record,
        "constant": _constant(design, table, anchor_of(kind, options["effect"]) == options["effect"]),
        "strata": [None] if options["strata"] is None else table.labels(options["strata"])[1],
        "knots": list(knots or ()),
        "span": list(span),
        "unit": typical or 1.0,
    }


def _constant(design: Design, table: Table, closed: bool) -> list[int]:
    """Find the columns that add up to 1: the intercept, or all the levels of a factor that stands in for it."""
    if "Intercept" in design.names:
        return [design.names.index("Intercept")]
    matrix, terms = design.matrix(table), np.array(design.terms)
    for term in dict.fromkeys(design.terms if closed else ()):
        if np.allclose(matrix[:, terms == term].sum(axis=1), 1, 0, 1e-12):
            return np.flatnonzero(terms == term).tolist()  # type: ignore[no-any-return]
    raise ValueError("The baseline needs the formula's intercept. Leave out the '0 +' or '- 1'.")


@dataclass(frozen=True)
class Structure:
    """A model's parameters. `scaling` changes the unit of time between the `form` and the user."""

    design: Design
    baseline: Baseline
    strata: list[Any]
    layout: Layout
    form: Form
    scaling: Scaling
    constant: Ints
    options: dict[str, Any]

    @classmethod
    def arrange(cls, options: dict[str, Any], scope: Scope, learned: dict[str, Any]) -> "Structure":
        """Lay out the parameters."""
        design, constant = Design(learned["design"], scope), np.array(learned["constant"])
        baseline = Baseline(options["baseline"], tuple(learned["knots"]), tuple(learned["span"]))
        family = family_of(baseline, learned["unit"], accelerated=options["effect"] == "aft")
        anchor = anchor_of(baseline.kind, options["effect"])
        layout, strata = Layout(), []
        slopes = layout.add("", design.names, design.terms)
        intercept = constant[:0] if anchor == options["effect"] else constant
        for i, label in enumerate(learned["strata"]):
            prefix = "baseline." if options["strata"] is None else f"baseline[{label}]."
            level = layout.add(prefix, ["Intercept"] * (i > 0))
            terms = [baseline.kind] * len(family.names) if baseline.kind in KNOTTED else None
            strata.append(np.concatenate([layout.add(prefix, family.names, terms), level, intercept]))
        form = Form(family, options["effect"], anchor, learned["unit"], np.delete(slopes, intercept), strata)
        scaling = _change_of_unit(form, baseline.kind, constant, len(layout))
        return cls(design, baseline, learned["strata"], layout, form, scaling, constant, options)

    @property
    def effects(self) -> Ints:
        """The positions of the covariates' effects."""
        return np.delete(np.arange(len(self.design.names)), self.constant)

    def rows(self, table: Table) -> Rows:
        """Evaluate the design, the offset and the strata on rows with no missing values."""
        matrix, offset, strata = self.design.matrix(table), self.options["offset"], self.options["strata"]
        stratum = None
        if strata is not None:
            codes, labels = table.labels(strata)
            known = {label: i for i, label in enumerate(self.strata)}
            stratum = np.array([known.get(label, -1) for label in labels], int)[codes]
            new = few(label for label in labels if label not in known)
            table.refuse(stratum < 0, f"{strata!r} has the new level {new}", f"The model knows {few(known, 12)}.")
        if len(self.form.slopes) < matrix.shape[1]:
            matrix = matrix.T[self.form.slopes].T
        return Rows(matrix, None if offset is None else table.numbers(offset), stratum)


def _change_of_unit(form: Form, kind: str, constant: Ints, size: int) -> Scaling:
    matrix, shift, log_unit = np.eye(size), np.zeros(size), np.log(form.unit)
    logs: dict[int, Floats] = {int(own[0]): np.zeros(size) for own in form.strata if form.family.power}
    if form.anchor == "aft":
        shift[constant] = log_unit
    elif form.family.power:
        first = form.strata[0][0]
        matrix[constant, first] = -log_unit
        for shape, level, *_ in form.strata[1:]:
            matrix[level, [shape, first]] = -log_unit, log_unit
    else:
        shift[constant] = -log_unit
        for own in form.strata if kind == "gompertz" else ():
            matrix[own[0], own[0]] = 1 / form.unit
    return Scaling(matrix, shift, logs)
