"""What was observed, and how: descriptions of the data that need no fit."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from ..base.report import Report
from ..intake.errors import counted, few
from ..intake.gaps import gap_length_findings
from ..numerics.arrays import Floats, Ints, Mask, same_time, weighted_quantile
from ..numerics.uncertainty import ChiSquare, dependence_test
from .graph import Graph
from .sample import Sample
from .starts import pair_sums
from .structure import Structure
from .tracing import LAST_ROW

_LEVEL = 0.01


def kinds(sample: Sample, graph: Graph) -> dict[str, int]:
    """Count the rows by kind of observation."""
    absorbed = ~(graph.sets @ ~graph.absorbing)[sample.record]
    tests = {
        "first rows": sample.first,
        "exact absorptions": sample.jump & absorbed,
        "exact moves": sample.jump,
        "unscheduled visits": sample.unscheduled,
        "censored states": sample.record >= graph.size,
        "unbroken stays": sample.held,
        "states at visits": ~sample.first,
    }
    counts = np.bincount(np.select(list(tests.values()), range(len(tests))), sample.row_weights, len(tests))
    return {kind: int(count) for kind, count in zip(tests, counts) if count}


def pairs(sample: Sample, graph: Graph) -> pd.DataFrame:
    """Count the gaps by the records at their ends."""
    counts = pair_sums(sample, sample.record, len(graph.sets)).astype(int)
    rows, columns = counts.sum(axis=1) > 0, counts.sum(axis=0) > 0
    rows[: graph.size] |= ~graph.absorbing
    columns[: graph.size] = True
    starts, ends = (
        pd.Index(graph.index("", records=True)[k].tolist(), name=n) for k, n in ((rows, "from"), (columns, "to"))
    )
    return pd.DataFrame(counts[np.ix_(rows, columns)], starts, ends)


def conventions(sample: Sample, structure: Structure, options: Mapping[str, Any]) -> list[str]:
    """State what the likelihood assumes about how the data were observed."""
    graph, states = structure.graph, np.array(structure.graph.states, object)
    if sample.held[sample.ends].all():
        notes = ["Every move was seen, at its exact time."]
    else:
        notes = ["States were seen at visits; all the paths between two visits are summed over."]
        if sample.held.any():
            notes.append(f"Where {options['exact_times']!r} is true, the previous state held until the row's time.")
        if graph.exact.any():
            notes.append(f"Entry to {few(states[graph.exact])} is exactly timed, from an unseen state.")
            notes.append(_tracing(sample, graph, options["followed_until"]))
        if (unseen := graph.absorbing & ~graph.exact).any():
            notes.append(f"Entry to {few(states[unseen])} is known only to lie between two rows.")
        if options["unscheduled"] is None:
            notes.append("Visit times are taken to be ignorable.")
    if options["unscheduled"] is not None:
        notes.append("Unscheduled visits come at a rate that depends on the true state; other rows are ignorable.")
    if sample.opening.any():
        how = "estimated" if options["initial"] is None else "given"
        notes.append(f"First states that are not known have {how} probabilities.")
    else:
        notes.append("The likelihood is conditional on each subject's first state.")
    if structure.columns("move", "visit"):
        notes.append("A row's covariates hold until the next row.")
    if options["stepwise"]:
        notes.append(f"That includes {few(options['stepwise'], 20)}, which does not advance in a prediction either.")
    return [" ".join(notes)]


def audit(sample: Sample, structure: Structure, options: Mapping[str, Any]) -> Report:
    """Report on the kinds of observation, the gaps, and signs that the protocol is not the one stated."""
    graph = structure.graph
    length = np.r_[0.0, np.diff(sample.time)]
    visits = _visits(sample, graph)
    tables = {"Kinds of observation": pd.Series(kinds(sample, graph), name="rows").to_frame()}
    tables["Pairs of successive records"] = pairs(sample, graph)
    tests: dict[str, ChiSquare] = {}
    if len(visits):
        last, names = sample.latest[visits - 1], graph.index("", records=True)
        groups = {f"after {names[state]}": visits[last == state] for state in np.unique(last)} | {"all": visits}
        spread = [
            [
                sample.row_weights[rows].sum(),
                *weighted_quantile(length[rows], sample.row_weights[rows], np.linspace(0, 1, 5)),
            ]
            for rows in groups.values()
        ]
        tables["Gaps that end in a visit"] = pd.DataFrame(
            spread, list(groups), ["gaps", "least", "lower quartile", "median", "upper quartile", "most"]
        )
        tests = _gap_tests(sample, structure, visits, np.log(length[visits]))
    findings = [*biases(sample, graph, options), *_gap_findings(tests, options), *_support_findings(sample, graph)]
    return Report("Audit of the observations", tests, tables, findings or ["Nothing calls for a change."])


def biases(sample: Sample, graph: Graph, options: Mapping[str, Any]) -> list[str]:
    """Return the signs that the protocol is not the one stated, which could bias a fit."""
    visits = _visits(sample, graph)
    return [
        *gap_length_findings(sample.table.take(~sample.added, [options["time"]]), options["time"]),
        *_history_findings(sample, graph, visits),
        *(_closing_findings(sample, graph, visits) if options["followed_until"] in (None, LAST_ROW) else []),
        *_timing_findings(sample, graph, visits),
    ]


def _visits(sample: Sample, graph: Graph) -> Ints:
    """Return the rows that end a gap with a state seen at a scheduled visit."""
    timed = sample.jump | sample.held | sample.unscheduled
    return np.flatnonzero(~sample.first & ~timed & (sample.record < graph.size))


def _tracing(sample: Sample, graph: Graph, followed_until: Any) -> str:
    if followed_until not in (None, LAST_ROW):
        added = counted(sample.row_weights @ sample.added, "closing row")
        return f"It was traced until {followed_until!r}, which adds {added}."
    unclosed = sample.row_weights @ (sample.last & ~sample.ended & ~sample.held & (sample.record < graph.size))
    return "It was traced until each subject's last row" + (
        f", which is a visit for {counted(unclosed, 'survivor')}; if tracing went on, its rates are too high."
        if unclosed
        else "."
    )


def _gap_tests(sample: Sample, structure: Structure, visits: Ints, outcome: Floats) -> dict[str, ChiSquare]:
    """Test the log gap against the last state and against the covariates, each given the other."""
    last, subjects = sample.latest[visits - 1], (sample.subject[visits], sample.weights)
    covariates = structure.stack(sample.table.take(visits - 1, structure.columns("move")), "move")
    states = last == np.unique(last)[1:, None]
    if np.ptp(outcome) < 1e-6:
        return {}
    return {
        "gaps by last state": dependence_test(outcome, states, covariates, *subjects),
        "gaps by covariates": dependence_test(outcome, covariates, states, *subjects),
    }


def _gap_findings(tests: Mapping[str, ChiSquare], options: Mapping[str, Any]) -> list[str]:
    findings = []
    if "gaps by last state" in tests and tests["gaps by last state"].pvalue < _LEVEL:
        findings.append(
            "The time to the next visit varies with the last recorded state. A schedule that follows what was "
            "already seen is ignorable, and the likelihood stays right."
            + " Only if patients chose some visits because of how they felt, mark those with unscheduled=."
            * (options["unscheduled"] is None)
        )
    if "gaps by covariates" in tests and tests["gaps by covariates"].pvalue < _LEVEL:
        findings.append(
            "The time to the next visit varies with the covariates. Keep them in the model, and it is ignorable."
        )
    return findings


def _closing_findings(sample: Sample, graph: Graph, visits: Ints) -> list[str]:
    """Look for deaths that were traced long after the last visit when survival was not."""
    deaths, weights, length = sample.jump & ~sample.held, sample.row_weights, np.r_[0.0, np.diff(sample.time)]
    survivors = sample.last & ~sample.ended
    unclosed = weights @ (survivors & (sample.record < graph.size) & ~sample.held)
    if not len(visits) or unclosed <= 0.75 * (weights @ survivors):
        return []
    # If tracing stopped when visits did, a death comes before the next visit was due.
    longest = weighted_quantile(length[visits], weights[visits], 0.98)
    late = weights @ (deaths & (length > longest * (1 + 1e-6)))
    expected = 0.02 * (weights @ deaths)
    if late < max(2 * expected, expected + 3 * np.sqrt(expected), 3):
        return []
    return [
        f"{counted(late, 'death')} or other exact absorptions came more than {longest:.3g} after the last visit, "
        f"longer than nearly every gap between visits, while {counted(unclosed, 'survivor')} end at a visit. If deaths "
        "were traced beyond the last visit, the death rates are too high: give each survivor's last time known "
        "alive, with followed_until='column'."
    ]


def _history_findings(sample: Sample, graph: Graph, visits: Ints) -> list[str]:
    """Look for rows that were written only when the state changed."""
    inner = visits[~sample.last[visits] & (sample.record[visits - 1] < graph.size)]
    weights, changed = sample.row_weights[inner], sample.record[inner] != sample.record[inner - 1]
    if weights.sum() < 10 or weights @ changed < 0.95 * weights.sum():
        return []
    return [
        "Nearly every row before a subject's last shows a change of state, as in an event history. If rows were "
        "written when moves happened, and not at visits, the rates are wrong as they stand: say exact_times=True."
    ]


def _timing_findings(sample: Sample, graph: Graph, visits: Ints) -> list[str]:
    """Compare the times that are said to be exact, and those that are not, with the times of visits."""
    time, weights = sample.time, sample.row_weights
    absorbed = ~(graph.sets @ ~graph.absorbing)[sample.record]
    seen = visits[~absorbed[visits]]
    grid, findings = np.unique(time[seen]), []

    def on_grid(rows: Mask) -> float:
        after = np.searchsorted(grid, time[rows]).clip(0, len(grid) - 1)
        hit = same_time(time[rows], grid[after]) | same_time(time[rows], grid[(after - 1).clip(0)])
        return float(np.average(hit, weights=weights[rows]))

    scheduled = 0 < len(grid) <= min(weights[seen].sum() / 10, 60)
    if weights @ sample.jump >= 10:
        distinct = np.unique(time[sample.jump])
        step = np.diff(distinct).min(initial=np.inf)
        gaps = np.diff(time)[sample.ends - 1]
        if scheduled and on_grid(sample.jump) > 0.95:
            findings.append(
                "The moves that are said to be exactly timed fall on the times of visits. If they were only found "
                "there, drop exact_states= or exact_times=, so that each lies somewhere in its gap."
            )
        elif (
            len(distinct) < 0.5 * (weights @ sample.jump)
            and step > 0.2 * weighted_quantile(gaps, weights[sample.ends], 0.5)
            and np.allclose((distinct - distinct[0]) / step, np.round((distinct - distinct[0]) / step), atol=1e-3)
        ):
            findings.append(
                "The exact times look rounded, to a step that is long beside the gaps. Use finer times, or treat "
                "these moves as seen at visits."
            )
    loose = absorbed & ~sample.jump & ~sample.first
    if scheduled and weights @ loose >= 10 and on_grid(loose) < 0.2:
        findings.append(
            "Absorbing states are recorded at times when nobody has a visit. If those are the times of entry, "
            "name the states in exact_states=."
        )
    return findings


def _support_findings(sample: Sample, graph: Graph) -> list[str]:
    counts, findings = pair_sums(sample, sample.record, len(graph.sets))[graph.moves], []
    if rare := [name for name, count in zip(graph.names(graph.moves), counts) if count < 5]:
        findings.append(
            f"Fewer than five gaps show the moves {few(rare, 12)} directly. Their rates will be imprecise: give them "
            "no covariates (transition_formulas=), share effects, or leave the moves out."
        )
    if alone := sample.row_weights @ (sample.first & sample.last):
        findings.append(f"{counted(alone, 'subject')} with one row say nothing of the rates. Check for lost rows.")
    if sample.table.dropped:
        reasons = ", ".join(f"{count:,} {reason}" for reason, count in sample.table.dropped.items())
        findings.append(f"Rows were dropped: {reasons}. Fill in missing values where they are known.")
    return findings
