"""What was observed in a joint model's data, and what to do about it. None of it needs a fit."""

from typing import Any

import numpy as np
import pandas as pd

from ..base.event_audit import Findings, audit_events, widths
from ..base.report import Report
from ..intake.errors import counted
from ..intake.gaps import gap_length_findings
from ..numerics.arrays import Floats, run_starts, same_time, weighted_quantile
from ..numerics.uncertainty import dependence_test
from . import ties
from .cohort import ORDINARY, Cohort
from .options import TIE_ORDERS
from .structure import Structure


def audit(cohort: Cohort, structure: Structure, options: dict[str, Any]) -> Report:
    """Describe the events, the visits, and how the two meet."""
    everyone = np.arange(len(cohort))
    design = structure.event.matrix(
        cohort.at(everyone, np.maximum(cohort.events.entry, 1e-100), structure.event.columns, True)
    )
    routine = cohort.keep_visits((cohort.role == ORDINARY) & ~cohort.tied)
    found = against_protocol(cohort, structure, options)
    found += widths(cohort.events, cohort.weights, design, structure.event.names) + _visits(routine, design)
    return found.report()


def against_protocol(cohort: Cohort, structure: Structure, options: dict[str, Any]) -> Findings:
    """Run the checks that can find a bias: that the times are not what the model takes them for."""
    routine = cohort.keep_visits((cohort.role == ORDINARY) & ~cohort.tied)
    found = audit_events(cohort.events, cohort.weights, structure.origin) + _protocol(cohort, options)
    found += _closing(routine) + _entry(cohort)
    return found + Findings(biases=gap_length_findings(cohort.visits, cohort.time_name))


def _entry(cohort: Cohort) -> Findings:
    """Look for time at risk before the first visit in which nobody has an event: it was survived by design."""
    events, weights, first = cohort.events, cohort.weights, cohort.events.end.copy()
    np.minimum.at(first, cohort.subject, cohort.time)
    share = weights @ np.maximum(first - events.entry, 0) / (weights @ (events.end - events.entry))
    early, count = weights @ (events.observed & (first >= events.end)), weights @ events.observed
    if share < 0.2 or count < 20 or early > 0.02 * share * count:
        return Findings()
    return Findings(
        biases=[
            f"{share:.0%} of the time at risk comes before the subjects' first visits, and has "
            f"{counted(early, 'event')}. If subjects had to reach that visit to be in the data, the hazard is too low: "
            "give its time as the entry, in Surv(entry, time, status)."
        ]
    )


def _visits(cohort: Cohort, design: Floats) -> Findings:
    """Describe the visits, and test what the gaps between them vary with."""
    subject, weights = cohort.subject, cohort.weights
    later = np.flatnonzero(~run_starts(subject) & (cohort.time > np.roll(cohort.time, 1)))
    gaps, counts = cohort.time[later] - cohort.time[later - 1], np.bincount(subject, minlength=len(cohort))
    levels, rows = np.linspace(0, 1, 5), {}
    rows["visits per subject"] = weighted_quantile(counts, weights, levels)
    tests, findings = {}, []
    if len(later):
        rows["gap between visits"] = weighted_quantile(gaps, weights[subject[later]], levels)
        last = np.zeros((len(cohort.markers), len(subject)))
        for values, measured in zip(last, cohort.markers):
            values[:] = measured.nearest.mean() if len(measured.rows) else 0
            values[measured.rows] = measured.nearest
        last, covariates, when = last[:, later - 1], design[subject[later]].T, cohort.time[later - 1]
        for name, tested, held in (("last marker value", last, covariates), ("covariates", covariates, last)):
            tests[f"gaps by {name}"] = dependence_test(
                np.log(gaps), tested, np.vstack([held, when]), subject[later], weights
            )
        if tests["gaps by last marker value"].pvalue < 0.01:
            findings.append(
                "The time to the next visit varies with the last marker value. A schedule that follows what was "
                "already measured is ignorable, and the likelihood stays right. Check only that patients did not "
                "come in because of symptoms."
            )
        if tests["gaps by covariates"].pvalue < 0.01:
            findings.append(
                "The time to the next visit varies with the covariates. Keep them in the model, and it is ignorable."
            )
    if (few_visits := weights @ (counts < 2)) > weights.sum() / 2:
        findings.append(f"{counted(few_visits, 'subject')} have fewer than two visits. Keep re_formula simple.")
    table = pd.DataFrame(
        list(rows.values()), list(rows), ["least", "lower quartile", "median", "upper quartile", "most"]
    )
    return Findings(tests, {"Visits": table}, findings)


def _protocol(cohort: Cohort, options: dict[str, Any]) -> Findings:
    """Count ties and later rows, and notice events that always fall on a visit."""
    protocol, events = cohort.protocol, cohort.events
    counts = {f"tied, {order}": protocol[order] for order in TIE_ORDERS} | {"later than follow-up": protocol["late"]}
    tied, findings = sum(protocol[order] for order in TIE_ORDERS), ties.describe(protocol, options)
    if tied:
        findings[0] += " Confirm the order from the protocol: gof() tests it, and shortcuts() shows what it changes."
    biases = []
    if tied >= max(0.9 * events.exact.sum(), 5) and events.exact.sum() > events.observed.sum() / 2:
        biases.append(
            "Nearly every event falls on a visit. If events were only found there, their times are not exact: "
            "write Interval(previous visit, that visit), and say with post_event what that visit's marker is."
        )
    table = pd.Series({name: n for name, n in counts.items() if n or name.startswith("later")}, name="rows").to_frame()
    return Findings({}, {"Ties and later rows": table}, findings, biases)


def _closing(cohort: Cohort) -> Findings:
    """Look for events that were traced beyond the last visit when survival was not."""
    events, weights, last = cohort.events, cohort.weights, np.full(len(cohort), np.nan)
    last[cohort.subject] = cohort.time
    unclosed, traced = ~events.observed & same_time(events.left, last), events.exact & (events.left > last)
    if weights @ unclosed <= 0.9 * (weights @ ~events.observed) or weights @ traced <= 0.5 * (
        weights @ events.observed
    ):
        return Findings()
    return Findings(
        biases=[
            f"{counted(weights @ traced, 'event')} were recorded after the last visit, while "
            f"{counted(weights @ unclosed, 'survivor')} are censored at theirs. That is right only if follow-up "
            "stopped at that visit. If it went on, the hazard is too high: censor each survivor at the last time "
            "known to be free of the event."
        ]
    )
