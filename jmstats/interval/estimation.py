"""What a fit needs before its first step: internal coordinates, data that can be fitted, and a start."""

from dataclasses import replace
from typing import Any

import numpy as np

from ..base.records import Observed
from ..intake.design import refuse_collinear
from ..intake.errors import DataError
from ..numerics.arrays import Floats, sum_by
from ..numerics.newton import maximize
from ..numerics.scaling import Whitening, whiten
from .likelihood import IntervalLikelihood
from .rows import Rows
from .sample import Sample
from .structure import Structure

# An evenly spread part of a large sample, of about this many rows, sets the scale and finds a start.
_PILOT = 30_000


def observe(structure: Structure, sample: Sample) -> Observed:
    """Build the likelihood, refusing rows that have none."""
    form, table, events, kind = structure.form, sample.table, sample.events, structure.baseline.kind
    if form.family.logarithmic:
        table.refuse(
            events.right == 0,
            f"An event is exactly at time 0, where the {kind} density is not finite and positive,",
            "Give an interval such as (0, first visit], or say how times were rounded: Surv(..., resolution=).",
        )
    if sample.has_spells and form.effect != "ph":
        raise ValueError(
            f"Start-stop rows of one subject need effect='ph': under effect={form.effect!r} the hazard would depend "
            "on the whole history of the covariates."
        )
    rows = structure.rows(table)
    whitening = _whitening(rows, sample.weights)
    matrix = np.eye(len(structure.layout))
    matrix[np.ix_(form.slopes, form.slopes)] = whitening.matrix
    likelihood = IntervalLikelihood(form, rows, events, sample.subject, whitening)
    scaling = replace(structure.scaling, matrix=structure.scaling.matrix @ matrix)
    return Observed(likelihood, scaling, sample.weights[sample.last], table.subjects[1], table)


def check_estimable(structure: Structure, sample: Sample, observed: Observed) -> None:
    """Refuse data that have no estimate."""
    form, events = structure.form, sample.events
    if not events.observed.any():
        raise DataError("There are no events, so the hazard has no finite estimate. Check how the outcome is coded.")
    if not (events.left > events.entry).any():
        raise DataError(
            "Every event precedes its subject's first visit, so the hazard has no finite estimate. "
            "Include the subjects who were seen free of the event."
        )
    names = [structure.layout.names[j] for j in form.slopes]
    if form.anchor == form.effect and len(form.strata) == 1:
        refuse_collinear(observed.likelihood.whitening, names, "the formula")  # type: ignore[attr-defined]
        return
    rows = structure.rows(sample.table)
    design, part = rows.design, "the formula"
    if form.anchor != form.effect:
        centre, spread = design.mean(axis=0), design.std(axis=0)
        if (far := (np.abs(centre) > 30 * spread) & (np.ptp(design, axis=0) > 0)).any():
            name = names[int(far.argmax())]
            raise DataError(
                f"With baseline={structure.baseline.kind!r} and effect={form.effect!r} the model is defined by its "
                f"distribution at {name} = 0, which is far from every row. Write center({name})."
            )
        design, names = np.c_[np.ones(len(design)), design], ["Intercept", *names]
    if rows.stratum is not None:
        means = sum_by(rows.stratum, design, len(form.strata)) / np.bincount(rows.stratum)[:, None]
        design, part = design - means[rows.stratum] + np.abs(design).mean(axis=0), "the formula, within each stratum,"
        design[:, structure.constant] = 1 if len(structure.constant) == 1 else design[:, structure.constant]
    refuse_collinear(whiten(design), names, part)


def start(structure: Structure, sample: Sample, observed: Observed) -> Floats:
    """Start from a constant rate and no effects or, in a large sample, from a fit to a part of it."""
    form, pilot = structure.form, _pilot(len(sample.table))
    events, weights, rows = sample.events.take(pilot), sample.weights[pilot], structure.rows(sample.table.take(pilot))
    # A right end may be a huge number that stands for "never".
    time = np.where(events.observed, np.minimum((events.left + events.right) / 2, events.left + form.unit), events.left)
    offset = 0.0 if rows.offset is None else np.average(rows.offset, weights=weights)
    events_seen, exposure = float(weights[events.observed].sum()), (weights * (time - events.entry)).sum() / form.unit
    log_rate = np.log(max(events_seen, 0.5) / (exposure or 1)) + (offset if form.effect == "aft" else -offset)
    theta = np.zeros(len(structure.layout))
    theta[structure.constant] = -log_rate if form.anchor == "aft" else log_rate
    for own in form.strata if form.family.power else ():
        theta[own[0]] = 1
    whitening: Whitening = observed.likelihood.whitening  # type: ignore[attr-defined]
    theta[form.slopes] = np.linalg.solve(whitening.matrix, theta[form.slopes])
    if pilot.step == 1:
        return theta
    part = IntervalLikelihood(form, rows, events, np.arange(len(rows)), whitening)
    found = maximize(lambda at: part.total(at, weights, 2), theta, 30, 3e-2)
    # A rare level may have no events in the part, which would send its coefficient far off.
    return found.theta if found.converged and np.linalg.eigvalsh(-found.hessian)[0] > 1 else theta


def _pilot(rows: int) -> Any:
    return slice(None, None, (rows // _PILOT) | 1 if rows >= 4 * _PILOT else 1)


def _whitening(rows: Rows, weights: Floats) -> Whitening:
    """Whiten the design. Columns that are independent in some of the rows are so in all."""
    pilot = _pilot(len(rows))
    found = whiten(rows.design[pilot], weights[pilot])
    return whiten(rows.design, weights) if found.collinear and pilot.step > 1 else found
