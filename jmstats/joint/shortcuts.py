"""Refits of a joint model under the shortcuts that tempt its users."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from ..base.covariance import Covariance
from ..base.search import Search
from ..numerics.arrays import Floats, Ints, Timeline
from ..numerics.newton import Optimum, restricted
from ..numerics.quadrature import TimeRule
from . import fitting
from .assembly import Assembly, Question
from .cohort import ORDINARY
from .likelihood import JointLikelihood
from .posterior import Expectations, Fitted


def shortcut_fits(fitted: Fitted, assembly: Assembly, covariance: Covariance) -> dict[str, pd.DataFrame]:
    """Fit in two stages, with the last value carried forward, and with interval events made exact."""
    structure, cohort = fitted.structure, assembly.cohort
    theta, power = assembly.scaling.to_internal(fitted.params), fitted.power
    everyone, weights = np.arange(len(cohort)), cohort.weights
    hazard = np.concatenate([np.r_[cause.linear, cause.linked] for cause in structure.causes])

    def events_given(source: Assembly, effects: Floats, start: Floats) -> _Stage:
        return _partial_fit(source.observed(fitted.levels, power, effects), weights, start, hazard)

    markers_only = assembly.ask(Question.survival(everyone, np.zeros(len(cohort))), fitted.levels, power)
    first = _partial_fit(markers_only, weights, theta, np.setdiff1d(np.arange(len(theta)), hazard))
    effects = Expectations(assembly, markers_only).standardised(assembly.scaling.to_user(first.optimum.theta))[0]
    fits = {"two_stage": _table(assembly, covariance, first, events_given(assembly, effects, first.optimum.theta))}
    if all(m.family.has_sd and m.associations in ([], ["value"]) for m in structure.markers):
        carried = events_given(_CarriedForward(assembly, theta), effects, theta)
        fits["locf"] = _table(assembly, covariance, carried).iloc[hazard]
    events = cohort.events
    if (events.observed & ~events.exact).any():
        for name, time in (("midpoint", events.middle), ("right_end", events.end)):
            other = Assembly(structure, replace(cohort, events=events.timed(time)), assembly.units)
            found, details = fitting.maximize(other, theta, weights, Search())
            whole = _Stage(found, other.observed(details["levels"], details["power"]), np.arange(len(theta)))
            fits[name] = _table(assembly, covariance, whole)
    return fits


@dataclass(frozen=True)
class _Stage:
    """The `optimum` of a `likelihood` over the `free` parameters. The others are held, and have no information."""

    optimum: Optimum
    likelihood: JointLikelihood
    free: Ints

    def scores(self) -> Floats:
        scores = self.likelihood.by_subject(self.optimum.theta, 1)[1]
        return scores * np.isin(np.arange(scores.shape[1]), self.free)


def _partial_fit(likelihood: JointLikelihood, weights: Floats, theta: Floats, free: Ints) -> _Stage:
    objective = restricted(lambda whole: likelihood.total(whole, weights, 2), theta, free)
    found = Search()(lambda values, _: objective(values), theta[free], 1e-3)
    theta, hessian = theta.copy(), np.zeros((len(theta), len(theta)))
    theta[free], hessian[np.ix_(free, free)] = found.theta, found.hessian
    return _Stage(replace(found, theta=theta, hessian=hessian), likelihood, free)


def _table(assembly: Assembly, covariance: Covariance, *stages: _Stage) -> pd.DataFrame:
    """Tabulate the last stage's estimates, with standard errors that take each earlier stage's as known."""
    names, scaling, theta = assembly.structure.layout.names, assembly.scaling, stages[-1].optimum.theta
    if not all(stage.optimum.converged for stage in stages):
        return pd.DataFrame(np.nan, names, ["estimate", "se"])
    spread = covariance.spread(
        np.sum([stage.optimum.hessian for stage in stages], axis=0),
        scaling.jacobian(theta),
        lambda: np.sum([stage.scores() for stage in stages], axis=0),
        assembly.cohort.weights,
    )
    return pd.DataFrame({"estimate": scaling.to_user(theta), "se": spread.se}, names)


class _CarriedForward(Assembly):
    """A model whose hazard sees the last measurement, or the first before there is one, instead of the trajectory."""

    def __init__(self, assembly: Assembly, theta: Floats) -> None:
        cohort, self._theta, self._seen = assembly.cohort, theta, []
        for measured in cohort.markers:
            ordinary = cohort.role[measured.rows] == ORDINARY
            rows = measured.rows[ordinary]
            self._seen.append((cohort.subject[rows], cohort.time[rows], measured.nearest[ordinary]))
        self._timelines = [Timeline.of(subject, time) for subject, time, _ in self._seen]
        super().__init__(assembly.structure, cohort, assembly.units)

    def _jumps(self, m: int) -> tuple[Ints, Floats]:
        return self._seen[m][:2]

    def _trajectory(self, m: int, kind: str, subject: Ints, times: Floats, rule: TimeRule) -> tuple[Floats, Floats]:
        (owners, _, values), marker, own = self._seen[m], self.structure.markers[m], self.units.markers[m]
        owner = np.repeat(subject, times.shape[1])
        row = np.minimum(self._timelines[m].current(owner, (times - marker.lag).ravel()), len(owners) - 1)
        last = np.where(owners[row] == owner, values[row] / own.unit, own.centre)
        # These features, times the marker's fixed effects, which are held, give back the measurement.
        beta = self._theta[marker.beta]
        return np.outer(beta / (beta @ beta), last), np.zeros((len(marker.effects), len(last)))
