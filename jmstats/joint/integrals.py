"""The integrals of a dynamic prediction, each on a rule that suits how far ahead it looks.

Given the random effects, survival to t is exp(-H). Where the log of H is uncertain by several units, that falls from
1 to 0 across a narrow edge, which takes many Gauss-Hermite nodes; further still, only draws will do.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ..intake.errors import DataError, few
from ..intake.outcomes import Events
from ..numerics.arrays import Floats, Ints, Mask
from . import rules
from .assembly import Assembly, Probes, Question, Sampling
from .cohort import Cohort
from .posterior import Expectations, Fitted

SAMPLED = -1
# By level of quadrature, the largest posterior SD of a log hazard that it serves.
_WIDEST = np.array([0, 1.5, 3, 4, 5, 6, 8])
# A log cumulative hazard beyond which the search for the mode would overflow.
_LARGEST_LOG_HAZARD = 30.0
_LEAST_LOG_SURVIVAL = -200.0
_UNITS_AT_ONCE = 100_000
_DRAWS, _ROUGH_DRAWS, _DRAWN_TIME_LEVEL = 4096, 512, 4


@dataclass(frozen=True)
class Logs:
    """Log probabilities, and their gradients by the user's parameters if those are wanted."""

    value: Floats
    gradient: Floats

    def __sub__(self, other: "Logs") -> "Logs":
        return Logs(self.value - other.value, self.gradient - other.gradient)

    def take(self, rows: Ints) -> "Logs":
        """Select rows."""
        return Logs(self.value[rows], self.gradient[rows])


def refuse_far(far: Mask, what: str) -> None:
    """Refuse a quantity that cannot be computed to any accuracy where it is asked for."""
    if far.any():
        raise ValueError(
            f"The times or covariates are too far beyond the fitted data to compute {what}. Check that they are in "
            "the units of the fit."
        )


@dataclass(frozen=True)
class Integrals:
    """Integrals over the effects of subjects with a `history` up to their `landmark`, differentiated to `order`."""

    fitted: Fitted
    history: Cohort
    landmark: Floats
    order: int

    @cached_property
    def _assembly(self) -> Assembly:
        return self.fitted.assemble(self.history)

    @property
    def _level(self) -> int:
        # A short history leaves a wider posterior than any in the fit, so it gets a finer rule.
        return self.fitted.level + (self.fitted.level == 1)

    def at_landmarks(self) -> Logs:
        """Evaluate each subject's measurements with survival to its landmark, refusing one who could not have."""
        everyone = np.arange(len(self.history))
        found = self.logs(everyone, (self.landmark, np.inf, -1), np.full(len(everyone), self._level))
        if len(doubtful := np.flatnonzero(~(found.value > _LEAST_LOG_SURVIVAL))):
            measurements = self.logs(doubtful, (0.0, np.inf, -1), np.full(len(doubtful), self._level))
            if (lost := ~(found.value[doubtful] - measurements.value > _LEAST_LOG_SURVIVAL)).any():
                raise DataError(
                    f"The model gives the subjects {few(self.history.ids[doubtful[lost]])} no chance of surviving to "
                    "the landmark. Check that their covariates, markers and times are in the units of the fit."
                )
        return found

    def levels(self, subject: Ints, time: Floats) -> Ints:
        """Choose the level of quadrature, or `SAMPLED`, for each subject's survival to a time."""
        fitted, assembly, structure = self.fitted, self._assembly, self.fitted.structure
        question = Question.survival(np.arange(len(self.history)), self.landmark)
        mean, covariance = Expectations(assembly, assembly.ask(question, 0, fitted.power)).standardised(fitted.params)
        coefficients = assembly.coefficients.at(assembly.scaling.to_internal(fitted.params))
        width, height = np.zeros(len(time)), np.full(len(time), -np.inf)
        for linear in assembly.hazards(subject, np.maximum(time, 1e-100)[:, None], assembly.time_rule(7, fitted.power)):
            constant, *loading = linear.affine(coefficients, mean.shape[1] + 1)[:, :, 0]
            variance = np.einsum("in,nij,jn->n", loading, covariance[subject], loading)
            width = np.maximum(width, np.sqrt(np.abs(variance)))
            height = np.maximum(height, constant + np.einsum("in,ni->n", loading, mean[subject]))
        levels = np.maximum(np.searchsorted(_WIDEST, width), self._level)
        finest = self._level
        while rules.can_refine(structure, finest) and finest < levels.max():
            finest += 1
        overflows = ~(height + np.log(np.maximum(time - structure.origin, 1e-300)) < _LARGEST_LOG_HAZARD)
        return np.where((levels > finest) | overflows, SAMPLED, levels)

    def logs(self, subject: Ints, ends: tuple[Any, Any, int], levels: Ints, rough: bool = False) -> Logs:
        """Evaluate each subject's measurements together with an event of a cause in (left, right].

        A `rough` value, which is needed only as a share of its like, takes the next coarser rule.
        """
        fitted, order = self.fitted, self.order
        left, right, cause, _ = np.broadcast_arrays(*ends, subject)
        theta = self._assembly.scaling.to_internal(fitted.params)
        value, score = np.empty(len(subject)), np.empty((len(subject), len(theta) * order))
        for level in np.unique(levels):
            members = np.flatnonzero(levels == level)
            for rows in np.array_split(members, -(-len(members) // _UNITS_AT_ONCE)):
                events = Events(np.zeros(len(rows)), left[rows], right[rows], cause[rows])
                question = Question(subject[rows], events, np.ones(len(rows), bool))
                if level == SAMPLED:
                    rule = rules.sampling_rule(fitted.structure, _ROUGH_DRAWS if rough else _DRAWS)
                    likelihood = self._with_early_breaks(events).ask(
                        question, _DRAWN_TIME_LEVEL, fitted.power, sampling=Sampling(rule, self.landmark)
                    )
                else:
                    likelihood = self._assembly.ask(question, max(level - rough, 0), fitted.power)
                value[rows], score[rows] = likelihood.by_unit(theta, order)
        return Logs(value, self._assembly.scaling.user_score(theta, score) if order else score)

    def _with_early_breaks(self, events: Events) -> Assembly:
        """Split time at powers of 4, since those who survive to a far time met most of their hazard early."""
        origin = self.fitted.structure.origin
        powers = np.log2(np.maximum(events.end - origin, 1e-100)) / 2
        breaks = origin + 4.0 ** np.arange(np.floor(powers.min()) - 8, powers.max())
        return self.fitted.assemble(self.history, Probes(breaks=breaks))
