"""Goodness of fit: score tests against a hazard that is multiplied by a step function of time.

The score of a multiplier over a period is the events in it, less the hazard met in it, each averaged over the
subject's interval. The information used is the part that does not average to zero, which is never negative, and is
singular exactly where the fit already holds the direction being tested. It is too small when events are fewer than
expected, and the sum of squared scores is then too large, so the variance is the mean of the two.
"""

from functools import reduce
from typing import Any

import numpy as np
import pandas as pd

from ..base.report import Report, group_labels, group_of, quantile_cuts
from ..intake.errors import few
from ..intake.outcomes import Events
from ..numerics.arrays import Floats, Ints, sum_by
from ..numerics.uncertainty import ChiSquare, Uncertainty, quadratic_test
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
    # Centring on the events keeps a wrong baseline out of the other tests.
    counted = sample.weights * sample.events.observed
    centre = counted @ comparison.rows.design[:, varying] / counted.sum()
    contrasted = np.arange(1, groups if by is not None else 0)[:, None]
    shares = np.bincount(comparison.group, counted) / counted.sum()

    def block(curves: Curves, where: Any) -> tuple[Floats, ...]:
        events, weights, group = sample.events.take(where), sample.weights[where], comparison.group[where]
        score, root, found = _by_period(curves, events, cuts)
        covariates, members = (curves.rows.design[:, varying] - centre).T, (group == contrasted) - shares[contrasted]
        trend = np.linspace(-1, 1, periods)

        def widened(terms: Floats) -> Floats:
            terms[form.slopes] = whitening.T @ terms[form.slopes]
            drift, level = trend @ terms[size:], terms[size:].sum(axis=0)
            return np.vstack([terms, covariates * drift, members * level, members * drift])

        score, root, seen = widened(score), widened(root), events.observed
        counts = np.bincount(group, weights * seen, groups)
        excess = np.bincount(group, weights * score[size : size + periods].sum(axis=0), groups)
        weighted = score * weights
        owner = None if clusters is None else clusters[sample.subject[where]]
        spread = weighted @ score.T if owner is None else sum_by(owner, weighted.T, clusters.max() + 1)
        return weighted.sum(axis=1), (root * weights) @ root.T, spread, found @ weights, np.c_[counts, counts - excess]

    blocks = [parts for _, parts in map_curves(block, form, results._theta, comparison.rows, tracked=True)]
    score, information, spread, found, by_group = (reduce(np.add, part) for part in zip(*blocks))
    variance = (information + spread) / 2 if clusters is None else spread.T @ spread
    terms, first = np.array(structure.design.terms)[structure.effects], size + periods
    tested = {"baseline shape": np.arange(size, first)}
    tested |= {f"constant effect of {term}": first + np.flatnonzero(terms == term) for term in dict.fromkeys(terms)}
    if by is not None:
        tested[f"groups of {by}"] = np.arange(first + len(terms), len(information))
    # What is left of a shape that the baseline nearly fits rests on a few narrow intervals, and is far from normal.
    tests = {
        name: _test(score, information, variance, size, at, 0.3 if name == "baseline shape" else 0)
        for name, at in tested.items()
    }
    tables = {
        **_survival_table(comparison, cuts),
        "Events by time": _table(np.c_[found, found - score[size:first]], pd.Index(group_labels(cuts), name="time")),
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


def _test(score: Floats, information: Floats, variance: Floats, size: int, tested: Ints, least: float) -> ChiSquare:
    """Test scores, less what the `size` fitted parameters explain of them.

    Directions that keep under `least` times the best one's share of their information are left out.
    """
    tested = tested[np.diag(information)[tested] > 0]
    unit = np.eye(len(score))[:, tested] / np.sqrt(np.diag(information)[tested])
    own = unit @ Uncertainty.from_information(unit.T @ information @ unit, np.eye(len(tested))).root
    fitted = Uncertainty.from_information(information[:size, :size], np.eye(len(score), size)).root
    rest = own - fitted @ (fitted.T @ information @ own)
    share, axes = np.linalg.eigh(rest.T @ information @ rest)
    kept = rest @ axes[:, share > max(least * share.max(initial=0), 1e-6)]
    return quadratic_test(score @ kept, kept.T @ variance @ kept)


def _table(counts: Floats, index: pd.Index) -> pd.DataFrame:
    return pd.DataFrame(counts, index, ["observed", "expected"])


def _survival_table(comparison: Comparison, cuts: Floats) -> dict[str, pd.DataFrame]:
    times = cuts[cuts > comparison.origin]
    if len(times) == 0:
        return {}
    times = times[:: -(-len(times) // 5)]
    observed = [
        np.exp(-np.array(curve.hazard(curve.snapped(times), comparison.origin))).mean(axis=0)
        for curve in comparison.turnbull()
    ]
    index = pd.MultiIndex.from_product([comparison.labels, pd.Index(times, name="time")])
    return {
        "Survival, Turnbull against fitted": _table(np.c_[np.ravel(observed), comparison.fitted(times).ravel()], index)
    }


def _findings(tests: dict[str, ChiSquare], comparison: Comparison, events: float) -> list[str]:
    findings = []
    if tests["baseline shape"].pvalue < 0.05:
        findings.append(
            "The baseline's shape does not fit. Try IntervalRegression's others, such as baseline='spline', and rank "
            "them with compare()."
        )
    prefix = "constant effect of "
    if drifting := [
        name.removeprefix(prefix) for name, test in tests.items() if name.startswith(prefix) and test.pvalue < 0.05
    ]:
        findings.append(
            f"The effect of {few(drifting)} changes with time, or the baseline's shape is wrong. In "
            "IntervalRegression, try another effect=, or strata=. Each test is at the 5% level, with no allowance for "
            "their number."
        )
    if any(name.startswith("groups of ") and test.pvalue < 0.05 for name, test in tests.items()):
        findings.append(f"The groups of {comparison.labels.name!r} differ from the fit. Add it as a term.")
    if events < 40:
        findings.append(f"With only {events:.0f} events the p-values are rough, and the tests have little power.")
    if comparison.origin:
        findings.append(f"Survival is among those who reach time {comparison.origin:.4g}, when a tenth had entered.")
    findings.append(
        "An event is shared among the periods of its interval as the fit says. Where Turnbull's estimate is "
        "undefined, the table has the middle of its range."
    )
    return findings
