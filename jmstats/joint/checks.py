"""Goodness of fit of a joint model: observed against expected, and score tests against wider models."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from ..base.report import Report, group_labels, group_of, quantile_cuts
from ..numerics.arrays import Floats, Ints, cross_products, weighted_quantile
from ..numerics.likelihood import Evaluation
from ..numerics.uncertainty import ChiSquare, efficient_score, quadratic_test, score_test
from . import predict, residuals
from .assembly import Assembly, Probes
from .cohort import ORDINARY, Cohort
from .posterior import Expectations, Fitted
from .structure import tag

_TIME_GROUPS, _RISK_GROUPS = 5, 4
_ADVICE = {
    "baseline shape": "The baseline's shape does not fit. Try baseline='spline', and rank them with compare().",
    "groups of": "The hazard differs between groups. Add the column to event_formula, or a curve in it.",
    "constant association": "The association drifts. Add 'slope', or time in association_formula and event_formula.",
    "marker mean": "The trajectory's shape does not fit. Try a spline of time in the marker's formula.",
    "normal residuals": "The errors are not normal. Transform the marker, or use fit(cov_type='HC0').",
    "ties are": "Tied measurements do not follow the pre-event model. Check the protocol; see tie_order='after'.",
}
Grouping = tuple[Ints, list[str]]


def gof(fitted: Fitted, assembly: Assembly, groupings: dict[str, Grouping], ties: dict[str, ChiSquare]) -> Report:
    """Check a fit to the cohort of `assembly`. Subjects are also compared in each of `groupings`."""
    structure, cohort = fitted.structure, assembly.cohort
    events, weights = cohort.events, cohort.weights
    times = events.middle[events.observed]
    cuts = quantile_cuts(times, weights[events.observed], _TIME_GROUPS)
    followed = events.end - structure.origin
    typical = float(weighted_quantile(followed, weights, 0.5)) or float(followed.max())
    visit_cuts = quantile_cuts(cohort.time, weights[cohort.subject], _TIME_GROUPS)
    visit_group = group_of(cohort.time, visit_cuts)

    def bounded(_: Ints, time: Floats) -> Floats:
        since = time - structure.origin
        return (since / (since + typical))[None]

    knotted = bool(structure.causes[0].baseline.knots) or structure.causes[0].baseline.kind == "spline"
    centre: Floats | float = 0.0

    def shape(subject: Ints, time: Floats) -> Floats:
        # Knots can follow any gentle curve, so steps are tried against them.
        if knotted:
            return _indicators(group_of(time, cuts), len(cuts) + 1)[1:] - centre
        return bounded(subject, time) ** np.arange(1, 4)[:, None] - centre

    centre = (
        np.average(shape(times, times), axis=1, weights=weights[events.observed], keepdims=True) if len(times) else 0
    )
    hazard: dict[str, Callable[[Ints, Floats], Floats]] = {"trend": bounded, "baseline shape": shape}
    for name, (codes, labels) in groupings.items():
        hazard[f"groups of {name}"] = _of_subject(_indicators(codes, len(labels))[1:])
    probes = Probes(
        hazard=lambda subject, time: np.vstack([features(subject, time) for features in hazard.values()]),
        modifier=bounded,
        visits=_indicators(visit_group, len(visit_cuts) + 1),
        breaks=cuts if knotted else cuts[:0],
    )
    wider, wide = _widen(fitted, assembly, probes)
    own = np.arange(len(fitted.params))
    tests: dict[str, ChiSquare] = {}
    sizes = [len(features(np.zeros(1, int), np.ones(1))) for features in hazard.values()]
    for c, cause in enumerate(structure.causes):
        where = dict(zip(hazard, np.split(wider.probed["hazard", c], np.cumsum(sizes)[:-1])))
        trend = where.pop("trend")
        # What is left of a shape that the baseline nearly fits rests on a few events, and is far from normal.
        tests[f"baseline shape{tag(cause.name)}"] = score_test(wide, own, where.pop("baseline shape"), least=0.3)
        tests |= {f"{name}{tag(cause.name)}": score_test(wide, own, tested) for name, tested in where.items()}
        for m, marker in enumerate(structure.markers):
            if drifts := [j for kind in marker.associations for j in wider.probed["association", c, m, kind]]:
                # With a free trend in the baseline, the test does not depend on where the marker's zero lies.
                name = f"constant association{tag(cause.name)}{tag(marker.name)}"
                tests[name] = score_test(wide, np.r_[own, trend], drifts)

    expectations = fitted.given(cohort, probes=Probes(breaks=cuts))
    # Risk groups get a table and no test: such a test has so little power that it would falsely reassure.
    tables = _event_tables(
        fitted, cohort, expectations, cuts, {"risk": _risk_groups(fitted, cohort, typical), **groupings}
    )
    for m, marker in enumerate(structure.markers):
        tested = wider.probed["marker", m]
        tests[f"marker mean by time{tag(marker.name)}"] = score_test(wide, own, tested)
        table = _marker_table(fitted, cohort, expectations, m, visit_group, group_labels(visit_cuts))
        score, covariance = efficient_score(wide, own, tested)
        variance = np.diag(covariance)
        table["z"] = score / np.sqrt(
            np.where(variance > 1e-8 * np.abs(np.diag(wide.hessian))[tested], variance, np.nan)
        )
        tables[f"Marker by time{tag(marker.name)}"] = table[table["measurements"] > 0]
        if marker.family.has_sd and cohort.markers[m].exact.all():
            tests[f"normal residuals{tag(marker.name)}"] = _normality(fitted, cohort, expectations, m)
    tests |= ties
    rejected = [name for name, test in tests.items() if test.pvalue < 0.05]
    findings = [
        *(advice for test, advice in _ADVICE.items() if any(name.startswith(test) for name in rejected)),
        *(
            f"There is no test of {name}: the model already fits them."
            for name, t in tests.items()
            if not t.df and name.startswith("groups of")
        ),
        "Expected values are given each subject's own measurements and follow-up, so they allow for dropout.",
        "Risk groups rank subjects by what was known at entry.",
    ]
    return Report("Goodness of fit", tests, tables, findings)


def tie_tests(fitted: Fitted, assembly: Assembly) -> dict[str, ChiSquare]:
    """Test whether tied measurements have the pre-event mean, at a fit that takes them as pre-event."""
    wider, wide = _widen(fitted, assembly, Probes(visits=assembly.cohort.tied[None].astype(float)))
    return {
        f"ties are pre-event{tag(marker.name)}": score_test(
            wide, np.arange(len(fitted.params)), wider.probed["marker", m]
        )
        for m, marker in enumerate(fitted.structure.markers)
    }


def _widen(fitted: Fitted, assembly: Assembly, probes: Probes) -> tuple[Assembly, Evaluation]:
    """Evaluate a wider model at the fit."""
    wider = Assembly(fitted.structure, assembly.cohort, assembly.units, probes)
    theta = np.r_[assembly.scaling.to_internal(fitted.params), np.zeros(wider.size - len(fitted.params))]
    likelihood = wider.observed(fitted.levels, fitted.power)
    return wider, likelihood.total(theta, assembly.cohort.weights, 2)


def _indicators(codes: Ints, count: int) -> Floats:
    return (codes == np.arange(count)[:, None]).astype(float)


def _of_subject(features: Floats) -> Callable[[Ints, Floats], Floats]:
    return lambda subject, _: features[:, subject]


def _risk_groups(fitted: Fitted, cohort: Cohort, window: float) -> Grouping:
    """Group subjects by their risk as predicted at entry, which their later fate cannot have influenced."""
    entry = cohort.events.entry
    rough, history = Fitted(fitted.structure, fitted.params, 0), cohort.history(entry, strict=False)
    risk = predict.event(rough, history, entry, entry[:, None] + window, "cumulative_incidence", None)[0][:, 0].round(6)
    cuts = quantile_cuts(risk, cohort.weights, _RISK_GROUPS)
    names = [str(g + 1) for g in range(len(cuts) + 1)]
    return group_of(risk, cuts), [f"{names[0]} (lowest)", *names[1:-1], f"{names[-1]} (highest)"] if len(cuts) else [
        "all"
    ]


def _event_tables(
    fitted: Fitted, cohort: Cohort, expectations: Expectations, cuts: Floats, groupings: dict[str, Grouping]
) -> dict[str, pd.DataFrame]:
    counts, tables = np.array(expectations.event_counts(fitted.params, cuts)) * cohort.weights[:, None, None], {}
    columns = ["observed", "expected"]
    for c, cause in enumerate(fitted.structure.causes):
        tables[f"Events by time{tag(cause.name)}"] = pd.DataFrame(
            counts[:, :, c].sum(axis=1).T, group_labels(cuts), columns
        )
        for name, (codes, labels) in groupings.items():
            totals = [np.bincount(codes, part[:, c].sum(axis=1), len(labels)) for part in counts]
            tables[f"Events by {name}{tag(cause.name)}"] = pd.DataFrame(np.transpose(totals), labels, columns)
    return {name: table.round(9) for name, table in tables.items()}


def _marker_table(
    fitted: Fitted, cohort: Cohort, expectations: Expectations, m: int, group: Ints, labels: list[str]
) -> pd.DataFrame:
    measured, expected = cohort.markers[m], residuals.marker_means(fitted, cohort, m, expectations)
    group, weights, observed = group[measured.rows], cohort.weights[cohort.subject[measured.rows]], measured.nearest
    if not measured.exact.all():
        # Beyond a limit, the fitted value stands in wherever it agrees with what was seen.
        observed = np.clip(expected, measured.low, measured.high)
    count, *sums = (np.bincount(group, weights * values, len(labels)) for values in (1, observed, expected))
    means = np.array(sums) / np.maximum(count, 1)
    return pd.DataFrame({"measurements": count.astype(int), "observed": means[0], "expected": means[1]}, labels)


def _normality(fitted: Fitted, cohort: Cohort, expectations: Expectations, m: int) -> ChiSquare:
    """Test the skewness and kurtosis of the measurement errors, by their expected Hermite polynomials."""
    params, chosen = fitted.params, cohort.role[cohort.markers[m].rows] == ORDINARY
    predictor, y = residuals.at_visits(fitted, cohort, m, chosen), cohort.markers[m].low[chosen]
    marker, subject = predictor.marker, predictor.subject
    sd, weights = np.exp(params[marker.log_sd[0]]), cohort.weights[subject]

    def hermite(eta: Floats, rows: Ints) -> list[Floats]:
        error = (y[rows, None] - eta) / sd
        square = error * error
        return [error * (square - 3), square * (square - 6) + 3]

    # With V the errors' posterior covariance, the k-th score has variance k! times the sum of (I - V) ** k.
    # V = a a' has low rank, so the sum over pairs of rows comes from cross-products of a and its squares.
    spread, axes = np.linalg.eigh(expectations.effects(params)[1][:, marker.effects][:, :, marker.effects])
    a = np.einsum("ri,rij->jr", predictor.z / sd, (axes * np.sqrt(np.maximum(spread, 0))[:, None])[subject])
    squares, own = (a[:, None] * a).reshape(len(a) ** 2, -1), (a**2).sum(axis=0)
    gram = cross_products([*a, *squares], subject, len(cohort))[len(a) :] ** 2 @ cohort.weights
    skew = weights @ ((1 - own) ** 3 + own**3) - gram[:, : len(a)].sum()
    tails = weights @ ((1 - own) ** 4 - own**4) + gram[:, len(a) :].sum()
    return quadratic_test(expectations.of_rows(params, predictor, hermite) @ weights, np.diag([6 * skew, 24 * tails]))
