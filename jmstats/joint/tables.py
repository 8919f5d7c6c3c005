"""The tables of a joint model's summary, and what it must say about its fit."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from ..base.report import group_labels
from ..numerics.arrays import Floats
from .structure import Cause, Structure


def parts(results: Any, alpha: float) -> dict[str, pd.DataFrame]:
    """Return a table for each marker, for the random effects, and for each cause and its baseline."""
    structure: Structure = results.model._structure
    tables = {}
    for marker in structure.markers:
        scale = {"logit": " (log odds)", "log": " (log rate)"}.get(marker.family.link, "")
        tables[f"Marker: {marker.label}{scale}"] = results._coefficients(marker.beta, marker.fixed.names, alpha)
        if marker.post is not None:
            tables[f"After the event: shift in {marker.label}"] = results._coefficients(
                marker.post_beta, marker.post.names, alpha
            )
    tables["Random effects and residual error"] = _variation(results, structure, alpha)
    if len(odds := structure.odds):
        chance = results._derive(lambda params: special.expit(params[odds]), ["P(before the event)"], "logit")
        tables["Ties of unknown order"] = chance.summary_frame(alpha)
    for cause in structure.causes:
        of, where = "" if cause.name is None else f": {cause.name}", np.r_[cause.gamma[1:], cause.linked]
        links = [
            structure.layout.names[j].removeprefix(f"assoc[{cause.name}]").removeprefix("assoc") for j in cause.linked
        ]
        labels = [*structure.event.names[1:], *(f"assoc{link}" for link in links)]
        tables[f"Event{of} (log hazard ratios, at equal markers)"] = results._coefficients(where, labels, alpha, "HR")
        tables[f"Baseline hazard{of} ({cause.baseline.kind}{_knots(cause)})"] = _baseline(
            results, structure, cause, alpha
        )
    return tables


def _variation(results: Any, structure: Structure, alpha: float) -> pd.DataFrame:
    names = structure.effect_names
    row, column = (np.empty(0, int),) * 2 if structure.diagonal else np.tril_indices(len(names), -1)
    errors: dict[str, int] = {}
    for marker in structure.markers:
        for text, where in (("residual", marker.log_sd), ("residual after the event", marker.post_log_sd)):
            errors |= {f"sd({text}{'' if marker.name is None else f', {marker.name}'})": j for j in where}

    def sds(params: Floats) -> Floats:
        return np.linalg.norm(structure.cholesky(params), axis=1)

    def correlations(params: Floats) -> Floats:
        unit = structure.cholesky(params) / sds(params)[:, None]
        return np.clip(unit @ unit.T, -1, 1)[row, column]

    spread = results._derive(sds, [f"sd({name})" for name in names], "log").summary_frame(alpha)
    labels = [f"corr({names[j]}, {names[i]})" for i, j in zip(row, column)]
    linked = results._derive(correlations, labels, "atanh").summary_frame(alpha)
    # On the edge of its range an estimate is not normal, and a Wald interval would mislead.
    vanished = np.isin(names, results._fit.details["vanished"])
    spread.loc[vanished] = [0.0, np.nan, np.nan, np.nan]
    linked.loc[vanished[row] | vanished[column]] = np.nan
    linked.loc[linked["estimate"].abs() > 1 - 1e-6, ["se", "ci_lower", "ci_upper"]] = np.nan
    noise = results._derive(lambda params: np.exp(params[list(errors.values())]), list(errors), "log").summary_frame(
        alpha
    )
    return pd.concat([table for table in (spread, linked, noise) if len(table)])


def _knots(cause: Cause) -> str:
    return f", knots at {', '.join(f'{knot:.4g}' for knot in cause.baseline.knots)}" if cause.baseline.knots else ""


def _baseline(results: Any, structure: Structure, cause: Cause, alpha: float) -> pd.DataFrame:
    """Show each stratum's intercept and coefficients, with a Weibull's shape on its natural scale.

    Pieces are shown by their own log rates, so that an empty one leaves the others standing.
    """
    weibull, tables = cause.baseline.kind == "weibull", []
    for s, stratum in enumerate(structure.strata):
        of = "" if stratum is None else f" [{stratum}]"
        level, shape = np.r_[cause.gamma[0], cause.levels[s - 1 : s]], cause.shape[s]
        if cause.baseline.kind == "piecewise":
            labels = [f"log rate, {piece}{of}" for piece in group_labels(np.array(cause.baseline.knots))]
            tables.append(results._derive(lambda p, at=level, by=shape: p[at].sum() + np.r_[0, p[by]], labels))
            continue
        tables.append(results._derive(lambda params, at=level: params[at].sum(keepdims=True), [f"log rate{of}"]))
        if weibull:
            tables.append(results._derive(lambda params, at=shape: np.exp(params[at]), [f"shape{of}"], "log"))
        elif len(shape):
            tables.append(results._derive(lambda params, at=shape: params[at], [n + of for n in cause.baseline.names]))
    return pd.concat([table.summary_frame(alpha) for table in tables])


def cautions(details: dict[str, Any], structure: Structure) -> list[str]:
    """Say what lies on the edge of its range, and whether the integral could not be made accurate."""
    said = [
        f"The random effect {name!r} has a variance of zero. The fit is valid, and a model without it fits as well."
        for name in details["vanished"]
    ]
    size = len(structure.effect_names)
    if details["rank"] < size - len(details["vanished"]):
        said.append(
            f"The covariance of the {size} random effects is singular, of rank {details['rank']}: some are "
            "combinations of the others. The fit is valid, and a simpler re_formula or re_cov='diagonal' may fit "
            "as well."
        )
    if not details["integration_shift"] < 0.05:
        said.append(
            f"Integration is not accurate: between the two finest rules the log-likelihood "
            f"moved by {details['integration_error']:.2g}, and estimates by up to {details['integration_shift']:.2g} "
            "standard errors. Use fewer random effects, or functions of time that are smooth, also at 0."
        )
    return said
