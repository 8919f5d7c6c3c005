"""The fitted distribution of each row, in the user's time and with gradients, evaluated block by block."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypeVar

import numpy as np

from ...components.population import PopulationHazard
from ...intake.table import Table
from ...numerics.arrays import Floats, Ints
from ...numerics.jets import Jet
from ...numerics.parallel import map_blocks
from ..likelihood.chain_rule import ChainRule
from ..structure.distribution import EventDistribution
from ..structure.form import Distribution, HazardForm
from ..structure.parameters import IntervalStructure
from ..structure.rows import CovariateRows, RowSelection, StratumRows

ResultT = TypeVar("ResultT")

# Two log times, both very early, between which a log hazard is seen to settle or to diverge.
_EARLY_LOG_TIMES = (-15.0, -30.0)


@dataclass(frozen=True)
class EventCurves:
    """The distributions of some rows of one stratum. Methods take and give a value for each curve.

    Attributes
    ----------
    form : HazardForm
    theta : (parameters,)
        The parameters in the form's unit of time.
    stratum : int
    rows : CovariateRows
    tracked : bool
        Whether the jets carry derivatives.
    repeats : int
        Each row gives this many curves in succession, one for each point at which something is wanted.
    discount : float
        A constant rate that is added to the hazard, as that of any life table is.
    """

    form: HazardForm
    theta: Floats
    stratum: int
    rows: CovariateRows
    tracked: bool = False
    repeats: int = 1
    discount: float = 0.0

    def __len__(self) -> int:
        return len(self.rows) * self.repeats

    @cached_property
    def _inputs(self) -> tuple[list[Jet], list[Jet]]:
        """Every curve's predictors, and the shared parameters."""
        chain_rule = ChainRule(self.rows.predictors, self.form.strata[self.stratum].shared)
        predictors = chain_rule.predictor_jets(self.theta, self.tracked)
        repeated = [Jet(np.repeat(predictor.value, self.repeats), predictor.by_predictor) for predictor in predictors]
        return repeated, chain_rule.shared_jets(self.theta, self.tracked)

    @cached_property
    def distribution(self) -> Distribution:
        """The distribution of every curve, apart from any life table."""
        return self.form.levelled.distribution(*self._inputs)

    @property
    def cured_share(self) -> Jet:
        """The probability of cure."""
        predictors, _ = self._inputs
        return predictors[-1].expit()

    def cured_among_survivors(self, time: Floats) -> Jet:
        """Return the probability of cure, given survival to some times."""
        predictors, _ = self._inputs
        return (predictors[-1] + self.uncured.cumulative_hazard(time)).expit()

    @property
    def is_plain(self) -> bool:
        """Whether the curves are those of a baseline and its effects, with no cure, life table or discount."""
        return isinstance(self.distribution, EventDistribution) and self.rows.population is None and not self.discount

    @cached_property
    def uncured(self) -> "EventCurves":
        """The plain curves within these."""
        form, rows = replace(self.form, is_of_uncured=True), replace(self.rows, population=None)
        return replace(self, form=form, rows=rows, discount=0.0)

    @cached_property
    def _population(self) -> tuple[PopulationHazard, Ints] | None:
        """The hazard of any life table, and the row of each curve."""
        if self.rows.population is None:
            return None
        return self.rows.population.hazard(), np.repeat(np.arange(len(self.rows)), self.repeats)

    def first_fall(self) -> float:
        """Return the first time at which any curve's cumulative hazard would fall, were it not levelled."""
        shape, _ = self.form.shape_and_levels(*self._inputs)
        return float(self.form.baseline.first_fall(shape).min() * self.form.time_unit)

    def breaks(self) -> list[Floats]:
        """Return the times at which the hazard is not smooth. Each is shared or (curves,)."""
        if self._population is None:
            return self.distribution.breaks()
        hazard, row = self._population
        return [*self.distribution.breaks(), *hazard.starts[row].T]

    @cached_property
    def _without_derivatives(self) -> "EventCurves":
        return replace(self, tracked=False)

    @property
    def untracked(self) -> "EventCurves":
        """The same curves without derivatives."""
        return self._without_derivatives if self.tracked else self

    @cached_property
    def _chain_rule(self) -> ChainRule:
        predictors = self.rows.predictors
        if self.repeats > 1:
            predictors = [predictor.repeated(self.repeats) for predictor in predictors]
        return ChainRule(predictors, self.form.strata[self.stratum].shared)

    def gradient(self, jet: Jet) -> Floats:
        """Return the derivatives by `theta` of something computed from these curves, (parameters, curves)."""
        return self._chain_rule.gradients(jet, len(self.theta))

    def cumulative_hazard(self, time: Floats) -> Jet:
        """Return the cumulative hazard at finite times."""
        hazard = self._own_cumulative_hazard(time)
        if self._population is not None:
            population, row = self._population
            hazard = hazard + population.cumulative(time, row)
        return hazard + self.discount * time if self.discount else hazard

    def _own_cumulative_hazard(self, time: Floats) -> Jet:
        is_positive = time > 0
        if is_positive.all():
            return self.distribution.cumulative_hazard(self.form.clock(time))
        # The formulas may take the log of time, so at 0 they are evaluated at a typical time and multiplied by 0.
        usable_time = np.where(is_positive, time, self.form.time_unit)
        return self.distribution.cumulative_hazard(self.form.clock(usable_time)) * is_positive

    def common_cumulative_hazard(self, time: float) -> Floats:
        """Return every curve's cumulative hazard at one time, without derivatives."""
        return self.untracked.cumulative_hazard(np.array([time])).value

    def log_hazard(self, time: Floats) -> Jet:
        """Return the log hazard. At time 0 it is the limit from the right."""
        log_hazard = self._own_log_hazard(time)
        if self._population is None:
            return log_hazard.log_add_exp(np.log(self.discount)) if self.discount else log_hazard
        population, row = self._population
        return log_hazard.log_add_exp(np.log(population.rate(time, row) + self.discount))

    def _own_log_hazard(self, time: Floats) -> Jet:
        clock = self.form.clock(time)
        if not self.form.baseline.logarithmic or (time > 0).all():
            return self.distribution.log_hazard(clock)
        early, earlier = (self.distribution.log_hazard(np.maximum(clock, least)) for least in _EARLY_LOG_TIMES)
        change = np.where(time > 0, 0, earlier.value - early.value)
        has_settled = np.abs(change) < 1e-5
        return earlier + np.where(has_settled, 0, np.copysign(np.inf, change))


@dataclass(frozen=True)
class FittedRows:
    """Any number of `rows`, of any strata, under a `form` with parameters `theta` in its own unit of time."""

    form: HazardForm
    theta: Floats
    rows: CovariateRows

    @classmethod
    def of(cls, structure: IntervalStructure, params: Floats, table: Table) -> "FittedRows":
        """Evaluate a table's covariates, and convert the user's parameters."""
        return cls(structure.form, structure.time_scaling.to_internal(params), structure.rows(table))

    def take(self, rows: RowSelection) -> "FittedRows":
        """Select rows."""
        return replace(self, rows=self.rows.take(rows))

    def map(
        self, function: Callable[[EventCurves, RowSelection], ResultT], tracked: bool = False, repeats: int = 1
    ) -> list[ResultT]:
        """Apply a function to the curves of each part of the rows. It is also told which rows those are."""

        def apply(part: StratumRows) -> ResultT:
            rows = self.rows.take(part.rows)
            curves = EventCurves(self.form, self.theta, part.stratum, rows, tracked=tracked, repeats=repeats)
            return function(curves, part.rows)

        by_block = map_blocks(lambda block: [apply(part) for part in block], self.rows.blocks(repeats))
        return [result for results in by_block for result in results]

    def by_row(
        self, function: Callable[[EventCurves, RowSelection], Floats], tracked: bool = False, repeats: int = 1
    ) -> Floats:
        """Gather the results of `map`, whose first axis is the rows, in the order of the rows."""
        parts = self.map(lambda curves, where: (where, function(curves, where)), tracked, repeats)
        _, first_values = parts[0]
        gathered = np.empty((len(self.rows), *first_values.shape[1:]))
        for where, values in parts:
            gathered[where] = values
        return gathered
