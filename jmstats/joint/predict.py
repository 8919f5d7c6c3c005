"""Dynamic prediction: what follows a landmark, given a subject's history up to it and its survival to it.

Each probability is a ratio of two integrals of the likelihood's own kind, each with its own nodes. So it depends
on no other subject and on no other time asked for, and its gradient is a difference of scores.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from ..base.estimates import Prediction, crossed
from ..intake.errors import DataError, read_times
from ..intake.outcomes import Events
from ..intake.table import Table
from ..numerics.arrays import Floats, Ints, Timeline, same_time, sum_by
from ..numerics.quadrature import TimeRule
from ..numerics.uncertainty import Uncertainty
from .assembly import Assembly, Question
from .cohort import ORDINARY, Cohort
from .posterior import Fitted, Predictor
from .structure import Marker
from .units import Units

EVENT_LINKS = {"survival": "loglog", "cumulative_incidence": "logit", "cumulative_hazard": "log", "hazard": "log"}
_UNITS_AT_ONCE = 100_000


def landmarks(cohort: Cohort, landmark: float | None) -> Floats:
    """Return each subject's landmark: the one given, or its last measurement."""
    if landmark is not None:
        if np.ndim(landmark):
            raise ValueError("landmark must be one time, or None for each subject's last measurement.")
        return np.full(len(cohort), read_times(landmark, "landmark")[0])
    last, ordinary = cohort.events.entry.copy(), cohort.role == ORDINARY
    np.maximum.at(last, cohort.subject[ordinary], cohort.time[ordinary])
    return last


@dataclass(frozen=True)
class _Logs:
    """Log probabilities, and their gradients by the user's parameters if those are wanted."""

    value: Floats
    gradient: Floats

    def __sub__(self, other: "_Logs") -> "_Logs":
        return _Logs(self.value - other.value, self.gradient - other.gradient)


def _logs(
    fitted: Fitted, assembly: Assembly, subject: Ints, ends: tuple[Any, Any, int], order: int, level: int
) -> _Logs:
    """Evaluate each subject's measurements together with an event of a cause in (left, right]."""
    left, right, cause = np.broadcast_arrays(*ends)
    theta, parts = assembly.scaling.to_internal(fitted.params), []
    for rows in np.array_split(np.arange(len(subject)), -(-len(subject) // _UNITS_AT_ONCE)):
        events = Events(np.zeros(len(rows)), left[rows], right[rows], cause[rows])
        question = Question(subject[rows], events, np.ones(len(rows), bool))
        parts.append(assembly.ask(question, level, fitted.power).by_unit(theta, order))
    value, score = map(np.concatenate, zip(*parts))
    return _Logs(value, assembly.scaling.user_score(theta, score) if order else score)


def event(
    fitted: Fitted, history: Cohort, landmark: Floats, times: Floats, which: str, cause: int | None, order: int = 0
) -> tuple[Floats, Floats]:
    """Predict for each subject (rows) and time (columns), with gradients if `order` is 1. Cause None is any."""
    times = np.broadcast_to(times, (len(history), times.shape[-1]))
    values, gradients = np.zeros(times.shape), np.zeros((*times.shape, len(fitted.params) * order))
    at_landmark = same_time(times, landmark[:, None])
    ahead = np.where(at_landmark, which == "hazard", times > landmark[:, None])
    if ahead.any():
        subject, time, assembly = np.nonzero(ahead)[0], times[ahead], fitted.assemble(history)
        causes = range(len(fitted.structure.causes))
        # A short history leaves a wider posterior than any in the fit, so it gets a finer rule.
        level = fitted.level + (fitted.level == 1)
        alive = _logs(fitted, assembly, subject, (time, np.inf, -1), order, level)
        if which == "hazard":
            rates = [
                _logs(fitted, assembly, subject, (time, time, c), order, level) - alive
                for c in causes
                if cause in (c, None)
            ]
            values[ahead] = sum(np.exp(rate.value) for rate in rates)
            gradients[ahead] = sum(np.exp(rate.value)[:, None] * rate.gradient for rate in rates)
            return values, gradients
        start = _logs(fitted, assembly, np.arange(len(history)), (landmark, np.inf, -1), order, level)
        log = alive - _Logs(start.value[subject], start.gradient[subject])
        values[ahead], gradients[ahead] = np.maximum(-log.value, 0), -log.gradient
    if which == "cumulative_hazard":
        return values, gradients
    survival = np.exp(-values)
    if which == "survival":
        return survival, -survival[..., None] * gradients
    values, gradients = -np.expm1(-values), survival[..., None] * gradients
    if cause is not None and len(fitted.structure.causes) > 1 and ahead.any():
        # Sharing out the risk of any event makes the causes and survival add up to exactly one.
        parts = [_logs(fitted, assembly, subject, (landmark[subject], time, c), order, level - 1) for c in causes]
        shares = special.softmax([part.value for part in parts], axis=0)
        slope = parts[cause].gradient - sum(share[:, None] * part.gradient for share, part in zip(shares, parts))
        gradients[ahead] = shares[cause][:, None] * (gradients[ahead] + values[ahead][:, None] * slope)
        values[ahead] *= shares[cause]
    return values, gradients


def population_event(
    fitted: Fitted, cohort: Cohort, landmark: float, times: Floats, cause: int | None
) -> tuple[Floats, Floats]:
    """Average the risk after a landmark over subjects whose markers are unknown, with its gradient."""
    start, share = np.zeros(len(cohort)), cohort.weights / cohort.weights.sum()
    unmeasured, at = cohort.keep_visits(np.zeros(len(cohort.time), bool)), np.r_[landmark, np.maximum(times, landmark)]

    def mean(which: str, at: Floats) -> tuple[Floats, Floats]:
        values, gradients = event(fitted, unmeasured, start, at, which, cause, 1)
        return share @ values, np.einsum("n,ntp->tp", share, gradients)

    (risk, slope), (alive, rise) = mean("cumulative_incidence", at), mean("survival", at[:1])
    later = (risk[1:] - risk[0]) / alive
    return later, (slope[1:] - slope[0] - later[:, None] * rise) / alive


def on_grid(marker: Marker, cohort: Cohort, times: Floats) -> Predictor:
    """Evaluate a marker's designs for each subject at each time."""
    subject = np.repeat(np.arange(len(cohort)), len(times))
    return Predictor.on(
        marker, subject, cohort.at(subject, np.tile(times, len(cohort)), marker.columns, inclusive=True)
    )


def trajectory(
    fitted: Fitted, history: Cohort, landmark: Floats, predictor: Predictor, spread: Uncertainty | None, noise: bool
) -> tuple[Floats, Floats | None]:
    """Predict a marker's mean. Its standard error covers the subject's effects, the parameters and any `noise`."""
    family, expectations = predictor.marker.family, fitted.given(history, landmark)

    def moments(params: Floats, powers: int = 1) -> Floats:
        return expectations.of_rows(
            params, predictor, lambda eta, _: [family.mean(eta) ** (k + 1) for k in range(powers)]
        )

    if spread is None:
        return moments(fitted.params)[0], None
    mean, square = moments(fitted.params, 2)
    variance = np.maximum(square - mean**2, 0) + spread.through(moments, fitted.params).se ** 2
    return mean, np.sqrt(variance + noise * np.exp(2 * fitted.params[predictor.marker.log_sd]).sum())


def profiles(frame: pd.DataFrame, columns: list[str], labels: set[str], groups: str) -> tuple[Table, pd.Index]:
    """Read covariate profiles: one for each id if there are ids, and otherwise one for each row."""
    table = Table.read(frame, columns, labels, groups if groups in frame.columns else None)
    if not len(table):
        raise DataError("The data have no rows.")
    subject, ids = table.subjects
    values = {name: table.constant(name, "Give one profile for each id, or leave the ids out.") for name in columns}
    return table.take(np.unique(subject, return_index=True)[1], []).assign(values).complete(columns, "raise"), ids


def baseline(fitted: Fitted, cause: int, times: Floats, cumulative: bool, spread: Uncertainty) -> Prediction:
    """Estimate the hazard of each stratum, where covariates and markers are all zero."""
    from_zero, structure = np.zeros(len(times)), fitted.structure
    own = structure.causes[cause]
    stretch, nodes, weights = np.arange(len(times)), times, np.ones(len(times))
    if cumulative:
        rule = TimeRule(40, fitted.power, np.sort(own.baseline.breaks), Timeline.of(stretch[:0], times[:0]))
        stretch, nodes, weights = rule.nodes(stretch, from_zero, times)
    with np.errstate(divide="ignore"):
        basis = own.baseline.basis(nodes)
    scaling = Units.plain(structure).scaling(structure)

    def hazards(params: Floats) -> Floats:
        theta = scaling.to_internal(params)
        levels = theta[own.gamma[0]] + np.r_[0, theta[own.levels]]
        return sum_by(stretch, np.exp(levels + basis @ theta[own.shape].T) * weights[:, None], len(times)).T

    index = crossed(pd.Index(structure.strata, name=structure.strata_column), pd.Index(times, name="time"))
    with np.errstate(all="ignore"):
        values, se = hazards(fitted.params), spread.through(hazards, fitted.params).se
    return Prediction.of(values, se, index.droplevel(0) if structure.strata == [None] else index, "log")
