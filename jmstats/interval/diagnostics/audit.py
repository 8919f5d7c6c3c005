"""What was observed, and what the model assumes about it: the audit, and the summary's description of the data."""

import numpy as np

from ...base.event_audit import audit_events, widths
from ...base.problem import Description
from ...base.report import Report
from ...base.signature import STEP_BASELINE, Signature, fingerprint
from ...numerics.scaling import in_span
from ..data.sample import IntervalSample
from ..options import IntervalOptions
from ..structure.parameters import IntervalStructure


def audit(structure: IntervalStructure, sample: IntervalSample) -> Report:
    """Report the kinds of observation, any rounding, and how the widths of the intervals vary with the covariates."""
    outcomes, weights = sample.outcomes, sample.subject_weights
    design = structure.main.matrix(sample.table)[sample.last_rows]
    findings = audit_events(outcomes, weights) + widths(outcomes, weights, design, structure.main.names)
    return findings.report()


def describe(structure: IntervalStructure, sample: IntervalSample) -> Description:
    """Describe the data for a summary."""
    return Description(
        facts=_facts(structure.options, sample),
        conventions=_conventions(structure, sample),
        biases=audit_events(sample.outcomes, sample.subject_weights).biases,
    )


def _facts(options: IntervalOptions, sample: IntervalSample) -> dict[str, str]:
    outcomes, weights = sample.outcomes, sample.subject_weights
    counts = {kind.capitalize(): weights @ is_kind for kind, is_kind in outcomes.kinds().items()}
    if outcomes.entry.any():
        counts["Entered late"] = weights @ (outcomes.entry > 0)
    columns = {"Strata": options.strata, "Offset": options.offset, "Weights": options.weights}
    return {
        "Rows": f"{len(sample.table):,}",
        **{kind: f"{int(count):,}" for kind, count in counts.items()},
        "Baseline": options.baseline,
        **({} if options.background is None else {"Background": "life table"}),
        **{role: str(column) for role, column in columns.items() if column},
    }


def _conventions(structure: IntervalStructure, sample: IntervalSample) -> list[str]:
    notes = [
        "An event lies in (left, right], or is exact if the two are equal. Visits and censoring are taken to be "
        "independent of the event time, given the covariates."
    ]
    if sample.has_spells:
        notes.append("A subject's covariates hold from the start to the stop of each of its rows.")
    if sample.outcomes.entry.any():
        notes.append("A subject who entered late is taken to have been free of the event at entry.")
    if structure.baseline.knots:
        notes.append(f"Knots: {', '.join(f'{knot:.5g}' for knot in structure.baseline.knots)}.")
    notes += _of_the_model(structure, sample)
    if not structure.form.is_closed and len(structure.effects):
        notes.append(
            f"The distribution is {structure.baseline.kind} only where all covariates are 0, so this fit "
            "depends on their origin and on the reference levels. center() moves the origin to the mean."
        )
    return notes


def _of_the_model(structure: IntervalStructure, sample: IntervalSample) -> list[str]:
    """Say how to read a step baseline, a spline in log time, a shape that varies, and an excess hazard."""
    notes, form = [], structure.form
    if structure.options.is_semiparametric:
        notes.append(
            "The baseline is profiled out, and is not counted among the parameters. The AIC ranks only fits with "
            "such a baseline, in the same strata."
        )
        if form.effect == "ph" and sample.events.exact.any():
            notes.append("Exact times enter as in Breslow's method. For times that were rounded, give resolution=.")
        if form.effect == "po" and (first := sample.events.entry.min()) > 0:
            notes.append(f"The odds are of an event since time {first:.4g}, when the first subject entered.")
    elif structure.baseline.has_knots and structure.baseline.logarithmic:
        notes.append("Boundary knots: {:.5g} and {:.5g}.".format(*structure.baseline.span))
    if structure.shapes and len(structure.shapes[0].effects):
        notes.append(
            "A covariate in shape_formula has no one ratio. Compare predictions, as "
            "get_prediction(new, 'hazard', times=).contrast(kind='ratio') does."
        )
        if form.level_weights is not None:
            notes.append("Its coefficient in the main formula is its effect at time 1.")
        if form.level_weights is not None and _depends_on_unit(structure, sample):
            notes.append(
                "This fit depends on the unit of time. One with effect='aft' does not, nor a royston_parmar baseline "
                "whose main formula has every term of shape_formula."
            )
    if structure.population is not None:
        notes.append("The model is of the hazard in excess of the life table's. The log-likelihood is of all deaths.")
    return notes


def _depends_on_unit(structure: IntervalStructure, sample: IntervalSample) -> bool:
    """Tell whether the main formula and the strata cannot absorb the shape, which a change of unit adds to them."""
    of_shape = structure.shapes[0].matrix(sample.table)
    spread = np.ptp(of_shape, axis=0)
    shape = (of_shape - of_shape.mean(axis=0)) @ (np.sqrt(2 + np.arange(len(spread))) / np.where(spread > 0, spread, 1))
    available = of_shape[:, : len(structure.strata)]
    if structure.form.is_closed:
        available = np.hstack([available, structure.design.matrix(sample.table)])
    return not in_span(available, (np.exp(shape) if structure.baseline.power else shape)[:, None])


def signature(structure: IntervalStructure, sample: IntervalSample) -> Signature:
    """Fingerprint the event times and, for a step baseline, what decides its steps."""
    # Cutting follow-up into more rows changes nothing that was observed, so gaps in it count and cuts do not.
    time_at_risk = np.bincount(sample.subject, sample.events.end - sample.events.entry)
    outcomes = sample.outcomes
    columns = outcomes.entry, outcomes.end, outcomes.right, time_at_risk, outcomes.left
    sums = {"event times": fingerprint(sample.subject_weights, *columns)}
    if not structure.options.is_semiparametric:
        return sums
    stratum, weights = structure.strata.codes(sample.table)[sample.last_rows], sample.subject_weights
    time_in_stratum = np.bincount(stratum, weights * outcomes.end)[stratum]
    has_densities = structure.form.effect == "ph" and outcomes.exact.any()
    return sums | {STEP_BASELINE: [*fingerprint(weights, outcomes.end, time_in_stratum), float(has_densities)]}
