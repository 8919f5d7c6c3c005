"""Dynamic prediction: what follows a landmark, given a subject's history up to it and its survival to it.

Each probability is a ratio of two integrals of the likelihood's own kind, each with its own nodes. So it depends
on no other subject and on no other time asked for, and its gradient is a difference of scores.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from ..base.estimates import BAND_SCORES, Band, crossed
from ..intake.errors import DataError, read_times
from ..intake.expressions import Scope
from ..intake.table import Table
from ..numerics.arrays import Floats, Timeline, same_time, sum_by
from ..numerics.quadrature import TimeRule
from ..numerics.uncertainty import Uncertainty
from .cohort import ORDINARY, Cohort
from .integrals import SAMPLED, Integrals, refuse_far
from .posterior import Fitted, Predictor
from .quantiles import posterior_quantiles
from .structure import Marker
from .units import Units

EVENT_LINKS = {"survival": "loglog", "cumulative_incidence": "logit", "cumulative_hazard": "log", "hazard": "log"}


def landmarks(cohort: Cohort, landmark: float | None, origin: float) -> Floats:
    """Return each subject's landmark: the one given, or its last measurement."""
    if landmark is not None:
        if np.ndim(landmark):
            raise ValueError("landmark must be one time, or None for each subject's last measurement.")
        return np.full(len(cohort), from_origin(landmark, origin, "landmark")[0])
    last, ordinary = np.maximum(cohort.events.entry, origin), cohort.role == ORDINARY
    np.maximum.at(last, cohort.subject[ordinary], cohort.time[ordinary])
    return last


def refuse_early_histories(cohort: Cohort, origin: float) -> None:
    """Refuse to take survival to the origin for granted, in subjects who were last seen before it."""
    last = cohort.events.entry.copy()
    np.maximum.at(last, cohort.subject, cohort.time)
    cohort.subjects.refuse(
        (np.bincount(cohort.subject, minlength=len(cohort)) > 0) & (last < origin * (1 - 1e-9)),
        f"A subject is last seen before {origin:.6g}, the origin at which the model's hazards begin,",
        f"To predict given survival until then, say landmark={origin:.6g} or later.",
    )


def from_origin(times: Any, origin: float, option: str = "times") -> Floats:
    """Read times at which the hazard is wanted, or from which it is."""
    values = read_times(times, option)
    if (values < origin * (1 - 1e-9)).any():
        raise ValueError(f"{option} must not be before {origin:.6g}, the origin at which the model's hazards begin.")
    return values


def event(
    fitted: Fitted, history: Cohort, landmark: Floats, times: Floats, which: str, cause: int | None, order: int = 0
) -> tuple[Floats, Floats]:
    """Predict for each subject (rows) and time (columns), with gradients if `order` is 1. Cause None is any."""
    times = np.broadcast_to(times, (len(history), times.shape[-1]))
    values, gradients = np.zeros(times.shape), np.zeros((*times.shape, len(fitted.params) * order))
    at_landmark = same_time(times, landmark[:, None])
    ahead = np.where(at_landmark, which == "hazard", times > landmark[:, None])
    causes = range(len(fitted.structure.causes))
    if ahead.any():
        subject, time, integrals = np.nonzero(ahead)[0], times[ahead], Integrals(fitted, history, landmark, order)
        start, levels = integrals.at_landmarks(), integrals.levels(subject, time)
        alive = integrals.logs(subject, (time, np.inf, -1), levels)
        log = alive - start.take(subject)
        # Draws say little about the few who survive to a far time.
        rare = (levels == SAMPLED) & ((which == "hazard") | (which == "cumulative_hazard") & (log.value < -5))
        refuse_far(rare, f"the {which.replace('_', ' ')}")
        if which == "hazard":
            rates = [integrals.logs(subject, (time, time, c), levels) - alive for c in causes if cause in (c, None)]
            values[ahead] = sum(np.exp(rate.value) for rate in rates)
            gradients[ahead] = sum(np.exp(rate.value)[:, None] * rate.gradient for rate in rates)
            return values, gradients
        values[ahead], gradients[ahead] = np.maximum(-log.value, 0), -log.gradient
    if which == "cumulative_hazard":
        return values, gradients
    survival = np.exp(-values)
    gradients = np.where(survival[..., None] > 0, survival[..., None] * gradients, 0)
    if which == "survival":
        return survival, -gradients
    values = -np.expm1(-values)
    if cause is not None and len(causes) > 1 and ahead.any():
        # Sharing out the risk of any event makes the causes and survival add up to exactly one.
        parts = [integrals.logs(subject, (landmark[subject], time, c), levels, rough=True) for c in causes]
        logs = np.array([part.value for part in parts])
        missed = np.exp(special.logsumexp(logs, axis=0) - start.value[subject]) - values[ahead]
        refuse_far(~(np.abs(missed) < 0.03), "each cause's share of the risk")
        shares = special.softmax(logs, axis=0)
        slope = parts[cause].gradient - sum(share[:, None] * part.gradient for share, part in zip(shares, parts))
        gradients[ahead] = shares[cause][:, None] * (gradients[ahead] + values[ahead][:, None] * slope)
        values[ahead] *= shares[cause]
    return values, gradients


def population_event(
    fitted: Fitted, cohort: Cohort, landmark: float, times: Floats, cause: int | None
) -> tuple[Floats, Floats]:
    """Average the risk after a landmark over subjects whose markers are unknown, with its gradient."""
    start, share = np.full(len(cohort), fitted.structure.origin), cohort.weights / cohort.weights.sum()
    unmeasured, at = cohort.keep_visits(np.zeros(len(cohort.time), bool)), np.r_[landmark, np.maximum(times, landmark)]

    def mean(which: str, at: Floats) -> tuple[Floats, Floats]:
        values, gradients = event(fitted, unmeasured, start, at, which, cause, 1)
        return share @ values, np.einsum("n,ntp->tp", share, gradients)

    (risk, slope), (alive, rise) = mean("cumulative_incidence", at), mean("survival", at[:1])
    refuse_far(alive < 1e-6, "a risk among those who reach the landmark")
    later = (risk[1:] - risk[0]) / alive
    return later, (slope[1:] - slope[0] - later[:, None] * rise) / alive


def on_grid(marker: Marker, cohort: Cohort, times: Floats) -> Predictor:
    """Evaluate a marker's designs for each subject at each time."""
    subject = np.repeat(np.arange(len(cohort)), len(times))
    return Predictor.on(
        marker, subject, cohort.at(subject, np.tile(times, len(cohort)), marker.columns, inclusive=True)
    )


def trajectory(fitted: Fitted, history: Cohort, landmark: Floats, predictor: Predictor) -> Floats:
    """Predict a marker's mean, given each subject's history and its survival to the landmark."""
    Integrals(fitted, history, landmark, 0).at_landmarks()
    mean = predictor.marker.family.mean
    return fitted.given(history, landmark).of_rows(fitted.params, predictor, lambda eta, _: [mean(eta)])[0]


def trajectory_spread(
    fitted: Fitted, history: Cohort, landmark: Floats, predictor: Predictor, spread: Uncertainty, noise: bool
) -> tuple[Floats, Band]:
    """Return a predicted marker's standard error and band, over its subject's effects, the parameters and `noise`."""
    marker, expectations = predictor.marker, fitted.given(history, landmark)

    def means(params: Floats) -> Floats:
        return expectations.of_rows(params, predictor, lambda eta, _: [marker.family.mean(eta), eta])

    mean, square = expectations.of_rows(
        fitted.params, predictor, lambda eta, _: [marker.family.mean(eta) ** k for k in (1, 2)]
    )
    of_mean, of_predictor = spread.through(means, fitted.params).se.reshape(2, -1)
    error = noise * np.exp(2 * fitted.params[marker.log_sd]).sum()
    quantiles = posterior_quantiles(fitted, history, landmark, predictor, BAND_SCORES)
    median = quantiles[:, [len(BAND_SCORES) // 2]]
    quantiles = median + np.sign(BAND_SCORES) * np.sqrt((quantiles - median) ** 2 + error * BAND_SCORES**2)
    return np.sqrt(np.maximum(square - mean**2, 0) + of_mean**2 + error), Band(quantiles, of_predictor)


def profiles(
    frame: pd.DataFrame, columns: list[str], labels: set[str], groups: str, scope: Scope
) -> tuple[Table, pd.Index]:
    """Read covariate profiles: one for each id if there are ids, and otherwise one for each row."""
    table = Table.read(frame, columns, labels, groups if groups in frame.columns else None)
    if not len(table):
        raise DataError("The data have no rows.")
    subject, ids = table.subjects
    values = {name: table.constant(name, "Give one profile for each id, or leave the ids out.") for name in columns}
    return table.take(np.unique(subject, return_index=True)[1], []).assign(values).complete(
        scope.required(columns), "raise"
    ), ids


def baseline(
    fitted: Fitted, cause: int, times: Floats, cumulative: bool
) -> tuple[Callable[[Floats], Floats], pd.Index]:
    """Return each stratum's hazard, where covariates and markers are all zero, as a function of the parameters."""
    structure = fitted.structure
    own = structure.causes[cause]
    stretch, nodes, weights = np.arange(len(times)), times, np.ones(len(times))
    if cumulative:
        no_breaks = Timeline.of(stretch[:0], times[:0])
        rule = TimeRule(40, fitted.power, np.sort(own.baseline.breaks), no_breaks, structure.origin)
        stretch, nodes, weights = rule.nodes(stretch, np.full(len(times), structure.origin), times)
    with np.errstate(divide="ignore"):
        basis = own.baseline.basis(nodes)
    scaling = Units.plain(structure).scaling(structure)

    def hazards(params: Floats) -> Floats:
        theta = scaling.to_internal(params)
        levels = theta[own.gamma[0]] + np.r_[0, theta[own.levels]]
        return sum_by(stretch, np.exp(levels + basis @ theta[own.shape].T) * weights[:, None], len(times)).T

    index = crossed(pd.Index(structure.strata, name=structure.strata_column), pd.Index(times, name="time"))
    return hazards, index.droplevel(0) if structure.strata == [None] else index
