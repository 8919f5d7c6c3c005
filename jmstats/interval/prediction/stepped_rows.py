"""Each row's cumulative hazard under a step baseline, for residuals, checks and simulation.

These need a value at every time. So the probability of a step is spread evenly over its interval, and there is no
hazard after the end of follow-up.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

import numpy as np

from ...intake.events import Events
from ...intake.table import Table
from ...numerics.arrays import Floats, Ints, Timeline
from ...numerics.jets import Jet
from ...numerics.npmle import ROUNDING
from ...numerics.ranges import StepColumns
from ...numerics.step_model import StepBaseline
from ..structure.parameters import IntervalStructure
from ..structure.rows import CovariateRows, RowSelection
from .curves import FittedRows
from .step_curves import hazard_of_level, level_of_hazard

ResultT = TypeVar("ResultT")

# So many times the sum of the finite rises stands for an infinite one, so that hazards can still be subtracted.
_NEARLY_INFINITE = 1e6


@dataclass(frozen=True)
class SteppedRows:
    """Some `rows` with coefficients `theta`, and so with a relative `risk`, under a `baseline` and an `effect`."""

    baseline: StepBaseline
    effect: str
    theta: Floats
    rows: CovariateRows
    risk: Floats

    @classmethod
    def of(cls, structure: IntervalStructure, params: Floats, table: Table) -> "SteppedRows":
        """Evaluate a table's covariates, under a structure whose baseline has been fitted."""
        assert structure.steps is not None
        rows = structure.rows(table)
        risk = np.exp(structure.steps.origin.centred(rows.main).linear(params))
        return cls(structure.steps.baseline, structure.form.effect, params, rows, risk)

    def map(self, function: Callable[["SteppedRows", RowSelection], ResultT]) -> list[ResultT]:
        """Apply a function to the rows, which are all in one part, as `FittedRows.map` does to each of its parts."""
        return [function(self, slice(None))]

    def cumulative_hazard(self, time: Floats) -> Jet:
        """Return each row's cumulative hazard at its own time. It has no derivatives."""
        baseline = self.baseline
        step = np.minimum(self._finished(time), self._last_step)
        before, after = self._around(step)
        left, right = baseline.left[step], baseline.right[step]
        with np.errstate(all="ignore"):
            share = np.where(time > left, (time - left) / (right - left), 0)
            inside = before - np.log1p(share * np.expm1(before - after))
        return Jet(np.where(right <= time * (1 + ROUNDING), after, inside))

    def common_cumulative_hazard(self, time: float) -> Floats:
        """Return every row's cumulative hazard at one time. From time 0 it includes any event at that time."""
        return self.cumulative_hazard(np.full(len(self.risk), time or -1.0)).value

    def before_and_within(self, events: Events) -> Floats:
        """Return the hazard that each row outlived, and that inside its interval: (rows, 2)."""

        def just_before(time: Floats) -> Floats:
            return np.where(time > 0, time * (1 - 4 * ROUNDING), -1.0)

        # Under proportional odds an exact time has the probability of its step.
        left = np.where(events.exact & (self.effect == "po"), just_before(events.left), events.left)
        entry = np.where(events.entry > 0, events.entry, -1.0)
        at_entry, at_left, at_end = (self.cumulative_hazard(time).value for time in (entry, left, events.end))
        return np.c_[at_left - at_entry, at_end - at_left]

    def time_of_rise(self, start: Floats, rise: Floats) -> Floats:
        """Return the time by which each row's cumulative hazard has risen so far since its `start`."""
        baseline = self.baseline
        target = self.cumulative_hazard(np.where(start > 0, start, -1.0)).value + rise
        level = level_of_hazard(target, self.effect) / self.risk
        step = np.minimum(Timeline.of(baseline.stratum, self._levels[1:]).search(self._stratum, level), self._last_step)
        before, after = self._around(step)
        share = np.minimum(np.expm1(before - target) / np.expm1(before - after), 1)
        return baseline.left[step] + share * (baseline.right[step] - baseline.left[step])

    @property
    def _stratum(self) -> Ints:
        return self.rows.stratum_numbers

    @cached_property
    def _last_step(self) -> Ints:
        return np.searchsorted(self.baseline.stratum, self._stratum, "right") - 1

    @cached_property
    def _columns(self) -> StepColumns:
        return StepColumns(self.baseline.stratum)

    @cached_property
    def _levels(self) -> Floats:
        is_finite = self.baseline.rise < np.inf
        finite_rise = np.where(is_finite, self.baseline.rise, 0)
        largest = np.bincount(self.baseline.stratum, finite_rise)[self.baseline.stratum] + 1
        return self._columns.levels(np.where(is_finite, finite_rise, _NEARLY_INFINITE * largest))

    def _finished(self, time: Floats) -> Ints:
        """Return the position of the first step of each row's stratum that is not over by its time."""
        right_ends = Timeline.of(self.baseline.stratum, self.baseline.right)
        return right_ends.search(self._stratum, time * (1 + ROUNDING), inclusive=True)

    def _around(self, step: Ints) -> tuple[Floats, Floats]:
        """Return each row's cumulative hazard before and after a step of its own."""
        before = self._levels[self._columns.level_within(step, self._stratum)]
        after = self._levels[step + 1]
        return hazard_of_level(self.risk * before, self.effect), hazard_of_level(self.risk * after, self.effect)


def fitted_rows(structure: IntervalStructure, params: Floats, table: Table) -> FittedRows | SteppedRows:
    """Return the fitted curves of a table's rows, under either kind of baseline."""
    return (FittedRows if structure.steps is None else SteppedRows).of(structure, params, table)
