"""Predictions for rows, and their averages over the sample, with standard errors by the delta method."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from ..base.estimates import Bounds, crossed
from ..base.exceptions import refuse_overflow
from ..intake.errors import DataError, check_choice
from ..intake.outcomes import Events, Outcome
from ..intake.profiles import is_profile, refuse_unknown_names
from ..intake.table import Table, as_frame
from ..numerics.arrays import Floats, Ints, Mask, Timeline
from ..numerics.jets import LARGEST_EXPONENT, Jet
from ..numerics.uncertainty import Uncertainty
from .curves import Curves, by_row, map_curves
from .hazard import Form
from .rows import Rows
from .sample import Sample, covariates
from .structure import Structure

_LARGEST_PREDICTOR, _LARGEST_HAZARD = 100.0, 1e9


def _since(curves: Curves, start: Floats, time: Floats) -> Jet:
    return curves.cumulative(time) - curves.cumulative(start) if start.any() else curves.cumulative(time)


# Each is a function of the curves, the landmark and one argument, with the scale on which its interval is symmetric.
QUANTITIES: dict[str, tuple[Callable[[Curves, Floats, Floats], Jet], str]] = {
    "survival": (lambda curves, start, time: (-_since(curves, start, time)).exp(), "loglog"),
    "cumulative_incidence": (lambda curves, start, time: _since(curves, start, time).failure(), "logit"),
    "cumulative_hazard": (_since, "log"),
    "hazard": (lambda curves, start, time: _hazard(curves.log_hazard(time)), "log"),
    "quantile": (lambda curves, start, level: curves.time_of(start, -np.log1p(-level)), "log"),
    "mean": (Curves.restricted_mean, "log"),
    "restricted_mean": (Curves.restricted_mean, "log"),
}
AVERAGED = ("survival", "cumulative_incidence", "mean", "restricted_mean")


def _hazard(log_hazard: Jet) -> Jet:
    value = np.exp(log_hazard.value)
    return Jet.of(value, [(log_hazard, value)], None)


@dataclass(frozen=True)
class Request:
    """A checked quantity, to be found at each of `points`, given survival to `landmark`."""

    which: str
    points: Floats
    columns: pd.Index
    landmark: float

    @classmethod
    def of(cls, which: str, times: ArrayLike | None, quantiles: ArrayLike | None, landmark: float) -> "Request":
        """Check the arguments of a prediction."""
        check_choice("which", which, (*QUANTITIES, "event_time"))
        if np.ndim(landmark) or not 0 <= landmark < np.inf or (landmark and which == "event_time"):
            raise ValueError(f"landmark must be one time from 0 up, and 0 for 'event_time', not {landmark!r}.")
        timed = which not in ("quantile", "mean", "event_time")
        if timed == (times is None):
            raise ValueError(f"which={which!r} {'needs' if timed else 'takes no'} times=.")
        if quantiles is not None and which != "quantile":
            raise ValueError("quantiles= applies only to which='quantile'.")
        if which in ("mean", "event_time"):
            return cls(which, np.array([np.inf]), pd.Index([which]), float(landmark))
        given = np.atleast_1d(np.asarray(times if timed else 0.5 if quantiles is None else quantiles))
        points = given.astype(float)
        valid = np.isfinite(points) & (points >= landmark) if timed else (points > 0) & (points < 1)
        if points.ndim != 1 or not points.size or not valid.all():
            rule = f"times must be finite and from {landmark:g} on" if timed else "quantiles must lie between 0 and 1"
            raise ValueError(f"{rule}, in a flat list that is not empty.")
        return cls(which, points, pd.Index(given, name="time" if timed else "quantile"), float(landmark))

    @property
    def link(self) -> str:
        """The scale on which intervals are symmetric."""
        return "log" if self.which == "event_time" else QUANTITIES[self.which][1]

    @property
    def bounds(self) -> Bounds:
        """The least and the most that the quantity can be, at each point."""
        if self.which in ("survival", "cumulative_incidence"):
            return 0.0, 1.0
        if self.which in ("hazard", "cumulative_hazard"):
            return 0.0, np.inf
        return self.landmark, self.points if self.which == "restricted_mean" else np.inf

    def crossed(self, labels: pd.Index) -> pd.Index:
        """Label each row's points in turn."""
        return labels if self.columns.name is None else crossed(labels, self.columns)

    def evaluate(self, curves: Curves) -> Jet:
        """Return the quantity for each row and point."""
        points = np.tile(self.points, len(curves.rows))
        start = np.full(len(points), self.landmark)
        _refuse_extreme(curves, start)
        found = QUANTITIES[self.which][0](curves, start, points)
        if self.which in ("hazard", "cumulative_hazard"):
            refuse_overflow((found.value > np.exp(LARGEST_EXPONENT / 2)) & (points > 0))
        return found


def _refuse_extreme(curves: Curves, start: Floats) -> None:
    """Refuse rows whose rates are out of range, or whose hazard after `start` would be lost in rounding error."""
    plain = replace(curves.plain, repeats=1)
    if (far := np.abs(plain.rows.predictor(plain.theta[plain.form.slopes])) > _LARGEST_PREDICTOR).any():
        # A steep baseline can make up for a large predictor.
        typical = plain.cumulative(np.full(len(far), plain.form.unit)).value
        refuse_overflow(far & ~((typical > 1e-20) & (typical < 30)))
    if start.any():
        refuse_overflow(~(plain.cumulative(start[: len(far)]).value < _LARGEST_HAZARD))


def new_rows(structure: Structure, new: Any, landmark: float) -> tuple[Rows, pd.Index]:
    """Read the caller's covariates, and label them by id if they have one. Rows known not to be at risk go."""
    frame, options = as_frame(new), structure.options
    names, groups = covariates(options, structure.design.scope), options["groups"]
    scope = structure.design.scope
    outcome = Outcome.parse(options["formula"], scope)
    if is_profile(new):
        refuse_unknown_names(frame.columns, names if groups is None else [*names, groups], outcome.columns)
    if landmark and len(frame) and set(outcome.columns) <= set(frame.columns):
        frame = frame[_may_be_at_risk(frame, outcome, landmark)]
    table = Table.read(frame, names, structure.design.label_columns | {options["strata"]})
    table = table.complete(scope.required(names), "raise")
    if len(table) == 0:
        raise DataError("The new data have no rows.")
    return structure.rows(table), pd.Index(frame[groups]) if groups in frame.columns else frame.index


def _may_be_at_risk(frame: pd.DataFrame, outcome: Outcome, landmark: float) -> Mask:
    """Tell which rows are at risk at a landmark, or have no outcome yet."""
    table = Table.read(frame, outcome.columns, outcome.label_columns, declared=outcome.declared(frame))
    kept = np.array(outcome.missing(table))
    if not kept.all():
        stated = table.take(~kept)
        kept[~kept] = outcome.events(stated, outcome.causes(stated)).at_risk(landmark)
    if not kept.any():
        raise DataError(
            f"Nobody is at risk at the landmark {landmark:g}. To predict as if the subjects had reached it, leave the "
            "outcome's columns out of the new data."
        )
    return kept


def at_risk(sample: Sample, landmark: float) -> Mask:
    """Tell which subjects a prediction from a landmark is for. From time 0 it is for all."""
    chosen = sample.outcomes.at_risk(landmark) | (landmark == 0)
    if not chosen.any():
        raise DataError(f"Nobody is at risk at the landmark {landmark:g}. Give covariates to predict from it.")
    return chosen


def rows_in_force(sample: Sample, landmark: float) -> Ints:
    """Return each subject's row that holds just after the landmark, or else its nearest one."""
    subjects = np.arange(len(sample.table.subjects[1]))
    if not sample.has_spells:
        return subjects
    return Timeline.of(sample.subject, sample.events.entry).current(subjects, np.full(len(subjects), landmark), True)


def estimates(
    function: Callable[[Curves, Any], Jet],
    form: Form,
    theta: Floats,
    rows: Rows,
    width: int,
    spread: Uncertainty | None,
) -> tuple[Floats, Floats]:
    """Evaluate `width` quantities for each row and, given the `spread` of `theta`, their standard errors."""

    def block(curves: Curves, where: Any) -> Floats:
        jet = function(curves, where)
        found = [jet.value] if spread is None else [jet.value, spread.along(curves.gradient(jet).T).se]
        return np.stack(found, axis=-1).reshape(-1, width, len(found))

    found = by_row(block, form, theta, rows, spread is not None, width)
    return found[..., 0], found[..., -1]


def event_times(
    form: Form, theta: Floats, rows: Rows, events: Events, spread: Uncertainty | None
) -> tuple[Floats, Floats]:
    """Return the mean event time of each row, given its interval."""
    values, se = events.left[:, None].copy(), np.zeros((len(rows), 1))
    for kept, mean in (
        (events.observed & ~events.exact, Curves.mean_between),
        (~events.observed, Curves.restricted_mean),
    ):
        if kept.any():
            values[kept], se[kept] = estimates(_given(mean, events.take(kept)), form, theta, rows.take(kept), 1, spread)
    return values, se


def _given(mean: Callable[[Curves, Floats, Floats], Jet], events: Events) -> Callable[[Curves, Any], Jet]:
    return lambda curves, where: mean(curves, events.left[where], events.right[where])


def average(request: Request, form: Form, theta: Floats, rows: Rows, weights: Floats) -> tuple[Floats, Floats]:
    """Average a quantity over the rows that survive to the landmark, and return it with its gradient by point."""
    width = len(request.points)

    def block(curves: Curves, where: Any) -> Floats:
        share = Jet(np.repeat(weights[where], width))
        if request.landmark:
            share = share * (-curves.cumulative(np.full(len(share.value), request.landmark))).exp()
        both = [np.vstack([jet.value, curves.gradient(jet)]) for jet in (request.evaluate(curves) * share, share)]
        return np.reshape(both, (2, 1 + len(theta), -1, width)).sum(axis=2)

    total, count = np.sum([sums for _, sums in map_curves(block, form, theta, rows, True, width)], axis=0)
    mean = total[0] / count[0]
    return mean, ((total[1:] - mean * count[1:]) / count[0]).T
