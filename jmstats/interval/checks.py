"""Goodness of fit: score tests against a hazard that is multiplied by a step function of time.

The score of a multiplier over a period is the events in it, less the hazard met in it, each averaged over the
subject's interval. Its variance is the part of the information that does not average to zero: it is never negative,
and it is singular exactly where the fit already holds the direction being tested.
"""

from typing import Any

import numpy as np
import pandas as pd

from ..base.report import Report, group_labels, group_of, quantile_cuts
from ..intake.errors import few
from ..intake.outcomes import Events
from ..numerics.arrays import Floats, Ints, sum_by
from ..numerics.likelihood import Evaluation
from ..numerics.uncertainty import ChiSquare, Uncertainty, quadratic_test, score_test
from .comparison import Comparison
from .curves import Curves, map_curves
from .structure import Structure

_PERIOD_EVENTS = 8


def goodness_of_fit(results: Any, by: str | None) -> Report:
    """Test the baseline's shape, each term's effect over time and the groups of `by`, and tabulate the fit."""
    model, comparison = results.model, Comparison.of(results, by)
    structure, sample, groups = model._structure, model._sample, len(comparison.labels)
    cuts = _periods(structure, sample.events, sample.weights)
    form, size, periods = structure.form, len(structure.layout), len(cuts) + 1
    whitening, clusters = model._observed.likelihood.whitening.matrix, results._fit.clusters
    varying = np.searchsorted(form.slopes, structure.effects)
    centre = sample.weights @ comparison.rows.design[:, varying] / sample.weights.sum()
    contrasted = np.arange(groups if by is not None else 0)[:, None]

    def block(curves: Curves, where: Any) -> tuple[Floats, ...]:
        events, weights, group = sample.events.take(where), sample.weights[where], comparison.group[where]
        score, root, found = _by_period(curves, events, cuts)
        covariates, members = (curves.rows.design[:, varying] - centre).T, group == contrasted
        trend = np.linspace(-1, 1, periods)

        def widened(terms: Floats) -> Floats:
            terms[form.slopes] = whitening.T @ terms[form.slopes]
            drift, level = trend @ terms[size:], terms[size:].sum(axis=0)
            return np.vstack([terms, covariates * drift, members * level, members * drift])

        score, root, seen = widened(score), widened(root), events.observed
        counts = np.bincount(group, weights * seen, groups)
        excess = np.bincount(group, weights * score[size : size + periods].sum(axis=0), groups)
        owner = None if clusters is None else clusters[sample.subject[where]]
        sums = score @ weights if owner is None else sum_by(owner, (score * weights).T, clusters.max() + 1)
        return sums, (root * weights) @ root.T, found @ weights, np.c_[counts, counts - excess]

    blocks = map_curves(block, form, results._theta, comparison.rows, tracked=True)
    scores, information, found, by_group = (sum(part) for part in zip(*(parts for _, parts in blocks)))
    terms, first = np.array(structure.design.terms)[structure.effects], size + periods
    tested = {"baseline shape": np.arange(size, first)}
    tested |= {f"constant effect of {term}": first + np.flatnonzero(terms == term) for term in dict.fromkeys(terms)}
    if by is not None:
        tested[f"groups of {by}"] = np.arange(first + len(terms), len(information))
    tests = {name: _test(scores, information, size, at) for name, at in tested.items()}
    excess = np.atleast_2d(scores).sum(axis=0)[size:first]
    tables = {
        **_survival_table(comparison, cuts),
        "Events by time": _table(np.c_[found, found - excess], pd.Index(group_labels(cuts), name="time")),
        "Events by group": _table(by_group, comparison.labels),
    }
    return Report("Goodness of fit", tests, tables, _findings(tests, comparison, found.sum()))


def _periods(structure: Structure, events: Events, weights: Floats) -> Floats:
    """Cut time into more periods than the baseline can fit, each with enough events."""
    times, weights, knots = events.right[events.observed], weights[events.observed], np.array(structure.baseline.knots)
    if structure.baseline.kind != "piecewise" or len(knots) == 0:
        wanted = 4 + min(len(structure.form.family.names), 8)
        return quantile_cuts(times, weights, int(np.clip(weights.sum() // _PERIOD_EVENTS, 2, wanted)))
    piece = group_of(times, knots)
    filled = np.flatnonzero(np.bincount(piece, weights) >= 2 * _PERIOD_EVENTS)
    return np.unique(
        np.concatenate([knots, *(quantile_cuts(times[piece == j], weights[piece == j], 2) for j in filled)])
    )


def _by_period(curves: Curves, events: Events, cuts: Floats) -> tuple[Floats, Floats, Floats]:
    """Return each row's score, a root of its information, and its chance of an event in each period.

    The first two are by the model's parameters and then by the log multiplier of each period.
    """
    left, end = curves.cumulative(events.left), curves.cumulative(events.end)
    outlived, within = (left - curves.cumulative(events.entry) if events.entry.any() else left), end - left
    edges = np.array([curves.plain.cumulative(np.array([cut])).value for cut in cuts]).reshape(
        len(cuts), len(left.value)
    )
    before = np.diff(
        np.vstack([entry := left.value - outlived.value, np.clip(edges, entry, left.value), left.value]), axis=0
    )
    reached = np.vstack([left.value, np.clip(edges, left.value, end.value), end.value]) - left.value
    odds = np.where(events.observed & ~events.exact, 1 / np.expm1(within.value), 0)
    inside = np.vstack([curves.gradient(within), np.diff(reached, axis=0)])
    score = odds * inside - np.vstack([curves.gradient(outlived), before])
    root, found = np.sqrt(odds * (1 + odds)) * inside, np.diff(np.expm1(-reached), axis=0) * -(1 + odds)
    if events.exact.any():
        period = group_of(events.left, cuts) == np.arange(len(cuts) + 1)[:, None]
        slope = curves.gradient(curves.log_hazard(np.where(events.exact, events.left, curves.form.unit)))
        direct = np.vstack([slope, period]) * events.exact
        score, root, found = score + direct, root + direct, found + period * events.exact
    return score, root, found


def _test(scores: Floats, information: Floats, size: int, tested: Ints) -> ChiSquare:
    """Test by the information or, given a row of scores for each cluster, by their spread."""
    fitted = np.arange(size)
    if scores.ndim == 1:
        return score_test(Evaluation(0.0, scores, -information), fitted, tested)
    root = Uncertainty.from_information(information[:size, :size], np.eye(size)).root
    efficient = scores[:, tested] - scores[:, fitted] @ root @ (root.T @ information[np.ix_(fitted, tested)])
    return quadratic_test(efficient.sum(axis=0), efficient.T @ efficient, np.diag(information)[tested])


def _table(counts: Floats, index: pd.Index) -> pd.DataFrame:
    return pd.DataFrame(counts, index, ["observed", "expected"])


def _survival_table(comparison: Comparison, cuts: Floats) -> dict[str, pd.DataFrame]:
    times = cuts[cuts > comparison.origin]
    if len(times) == 0:
        return {}
    times = times[:: -(-len(times) // 5)]
    observed = [
        np.exp(-np.array(curve.hazard(times, comparison.origin))).mean(axis=0) for curve in comparison.turnbull()
    ]
    index = pd.MultiIndex.from_product([comparison.labels, pd.Index(times, name="time")])
    return {
        "Survival, Turnbull against fitted": _table(np.c_[np.ravel(observed), comparison.fitted(times).ravel()], index)
    }


def _findings(tests: dict[str, ChiSquare], comparison: Comparison, events: float) -> list[str]:
    findings = []
    if tests["baseline shape"].pvalue < 0.05:
        findings.append(
            "The baseline's shape does not fit. Try others, such as 'spline', and rank them with compare()."
        )
    prefix = "constant effect of "
    if drifting := [
        name.removeprefix(prefix) for name, test in tests.items() if name.startswith(prefix) and test.pvalue < 0.05
    ]:
        findings.append(
            f"The effect of {few(drifting)} changes with time, or the baseline's shape is wrong. Try another effect=, "
            "or strata=. Each test is at the 5% level, with no allowance for their number."
        )
    if any(name.startswith("groups of ") and test.pvalue < 0.05 for name, test in tests.items()):
        findings.append(
            f"The groups of {comparison.labels.name!r} differ from the fit. Add it as a term, or as strata=."
        )
    if events < 40:
        findings.append(f"With only {events:.0f} events the p-values are rough, and the tests have little power.")
    if comparison.origin:
        findings.append(f"Survival is among those who reach time {comparison.origin:.4g}, when a tenth had entered.")
    findings.append(
        "An event is shared among the periods of its interval as the fit says. Where Turnbull's estimate is "
        "undefined, the table has the middle of its range."
    )
    return findings
