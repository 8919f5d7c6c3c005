"""The fitted distribution of each row in the user's time: its tails, quantiles and means, with their gradients."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Any, TypeVar

import numpy as np
from numpy.polynomial import legendre

from ..numerics.arrays import Floats, Ints
from ..numerics.jets import Jet
from ..numerics.parallel import map_blocks
from .hazard import Form, Hazard
from .rows import Rows

T = TypeVar("T")

# An integral of survival is cut where the cumulative hazard has risen by these amounts, so that every panel is smooth
# and on its own scale. Survival past the last is below rounding error.
_RISES = np.array([1e-8, 1e-6, 1e-4, 3e-3, 0.03, 0.2, 0.7, 2, 4, 7, 12, 20, 36])
_NODES, _WEIGHTS = legendre.leggauss(8)
_LOG_RANGE = 200.0


@dataclass(frozen=True)
class Curves:
    """The distributions of `rows` of one `stratum`, each repeated `repeats` times. Methods take a time for each."""

    form: Form
    theta: Floats
    stratum: int
    rows: Rows
    tracked: bool = False
    repeats: int = 1

    @cached_property
    def _hazard(self) -> Hazard:
        predictor = np.repeat(self.rows.predictor(self.theta[self.form.slopes]), self.repeats)
        return Hazard(self.form, self.theta, self.stratum, predictor, self.tracked)

    @cached_property
    def plain(self) -> "Curves":
        """The same curves without gradients."""
        return replace(self, tracked=False) if self.tracked else self

    def gradient(self, jet: Jet) -> Floats:
        """Return the derivatives by all the parameters, with a column for each row."""
        gradient = np.zeros((len(self.theta), len(self.rows) * self.repeats))
        if jet.own is not None:
            gradient[self.form.slopes] = np.repeat(self.rows.design.T, self.repeats, axis=1) * jet.own
        if jet.shared is not None:
            gradient[self.form.strata[self.stratum]] = jet.shared
        return gradient

    def cumulative(self, time: Floats) -> Jet:
        """Return the cumulative hazard at finite times."""
        if (started := time > 0).all():
            return self._hazard.cumulative(self.form.clock(time))
        return self._hazard.cumulative(self.form.clock(np.where(started, time, self.form.unit))) * started

    def log_hazard(self, time: Floats) -> Jet:
        """Return the log hazard. At time 0 it is the limit from the right."""
        if not self.form.family.logarithmic or (time > 0).all():
            return self._hazard.log_hazard(self.form.clock(time))
        near, nearer = (self._hazard.log_hazard(np.maximum(self.form.clock(time), at)) for at in (-15.0, -30.0))
        change = np.where(time > 0, 0, nearer.value - near.value)
        return nearer + np.where(np.abs(change) < 1e-5, 0, np.copysign(np.inf, change))

    def time_of(self, start: Floats, rise: Any) -> Jet:
        """Return the time by which the cumulative hazard has risen since `start`; infinite if it never does."""
        before = self.cumulative(start)
        time = np.maximum(self.plain._inverse(before.value + rise), start)
        if not self.tracked:
            return Jet(time)
        finite = np.where(time < np.inf, time, self.form.unit)
        slope = np.where(time < np.inf, -np.exp(-self.plain.log_hazard(finite).value), np.nan)
        return Jet.of(time, [(self.cumulative(finite) - before, slope)], None)

    def restricted_mean(self, start: Floats, stop: Floats) -> Jet:
        """Return the mean of the lesser of the event time and `stop`, given survival to `start`."""
        before = self.cumulative(start)
        area, end = self._integral(lambda cumulative: (before - cumulative).exp(), start, stop)
        if (stop < np.inf).all():
            return area + start
        # What is left of a heavy tail falls as a power of time, and has a mean only if that power is above 1.
        end = np.where(ended := end < np.inf, end, self.form.unit)
        excess = self.log_hazard(end).exp() * end - 1.0
        rest = (before - self.cumulative(end) - excess.log() + np.log(end)).exp() * (stop == np.inf)
        return _finite(area + start, rest, stop < np.inf, ended & (excess.value > 0))

    def mean_between(self, left: Floats, right: Floats) -> Jet:
        """Return the mean event time, given that it lies between finite ends that differ."""
        before, after = self.cumulative(left), self.cumulative(right)
        chance = (after - before).log_failure()

        def later(cumulative: Jet) -> Jet:
            return (before - cumulative - chance).exp() * (after - cumulative).failure()

        return self._integral(later, left, right)[0] + left

    def _integral(self, integrand: Callable[[Jet], Jet], start: Floats, stop: Floats) -> tuple[Jet, Floats]:
        """Integrate a function of the cumulative hazard that falls with survival. Also say where that stopped."""
        plain, unit = self.plain, self.form.unit
        whole = plain.cumulative(np.minimum(stop, unit * np.exp(_LOG_RANGE))).value - plain.cumulative(start).value
        edges = [plain.time_of(start, np.minimum(rise * np.minimum(whole, 1), whole)).value for rise in _RISES]
        end = np.where(whole > _RISES[-1], np.minimum(edges[-1], stop), stop)
        last = np.where(end < np.inf, end, start)
        stretch = 1.0 if self._hazard.delay is None else np.exp(self._hazard.delay.value)
        edges += [np.broadcast_to(at * unit * stretch, start.shape) for at in self.form.family.breaks]
        cuts, total = np.sort(np.clip([start, *edges, last], start, last), axis=0), Jet(np.zeros(len(start)))
        for low, high in pairwise(cuts):
            if not (high > low).any():
                continue
            # The rule is in log time, except from 0, where the panel holds almost no hazard.
            span = np.where(low > 0, np.log(high / low), 0)
            for node, weight in zip((_NODES + 1) / 2, _WEIGHTS / 2):
                time = np.where(low > 0, low * np.exp(span * node), high * node)
                total = total + integrand(self.cumulative(time)) * (weight * np.where(low > 0, time * span, high))
                total.links = []  # no second derivatives are wanted, so let the nodes go
        return total, end

    def _inverse(self, target: Floats) -> Floats:
        """Solve for the time at a cumulative hazard, by Newton's method on the log scales within a bracket."""
        unit, at = self.form.unit, np.zeros(len(target))
        never = self.cumulative(at + unit * np.exp(_LOG_RANGE)).value < target
        low, high, settled = at - _LOG_RANGE, at + _LOG_RANGE, never | ~(target > 0)
        for iteration in range(200):
            time = unit * np.exp(at)
            reached = self.cumulative(time).value
            miss = np.log(target / reached)
            low, high = np.where(miss > 0, at, low), np.where(miss > 0, high, at)
            step, reach = miss * reached / time * np.exp(-self.log_hazard(time).value), 2.0 + iteration
            settled = settled | (np.abs(step) < 1e-8) | (high - low < 1e-13)
            proposal = at + np.clip(step, -reach, reach)
            usable = (proposal >= low) & (proposal <= high) & (settled | (iteration < 20) | (iteration % 2 == 0))
            halfway = np.clip((low + high) / 2, at - reach, at + reach)
            at = np.where(usable, proposal, np.where(settled, at, halfway))
            if settled.all():
                break
        return np.where(never, np.inf, np.where(target > 0, unit * np.exp(at), 0))


def _finite(body: Jet, tail: Jet, bounded: Any, converges: Any) -> Jet:
    """Add a tail to the rows that have one. Where it diverges the sum is infinite, and has no gradient."""
    kept = ~bounded & converges
    own, shared = (None if slope is None else np.where(kept, slope, 0) for slope in (tail.own, tail.shared))
    total = body + Jet(np.where(kept, tail.value, 0), own, shared)
    good = bounded | converges
    return Jet.of(np.where(good, total.value, np.inf), [(total, np.where(good, 1, np.nan))], None)


def map_curves(
    function: Callable[[Curves, Any], T], form: Form, theta: Floats, rows: Rows, tracked: bool = False, repeats: int = 1
) -> list[tuple[Ints | slice, T]]:
    """Apply ``function(curves, where)`` to blocks of rows, and return each block's `where` with its result."""

    def block(parts: list[tuple[int, Ints | slice]]) -> list[tuple[Ints | slice, T]]:
        return [(at, function(Curves(form, theta, s, rows.take(at), tracked, repeats), at)) for s, at in parts]

    return [pair for pairs in map_blocks(block, rows.blocks(repeats)) for pair in pairs]


def by_row(
    function: Callable[[Curves, Any], Floats],
    form: Form,
    theta: Floats,
    rows: Rows,
    tracked: bool = False,
    repeats: int = 1,
) -> Floats:
    """Gather the results of `map_curves`, whose first axis is the rows, in the order of the rows."""
    found = map_curves(function, form, theta, rows, tracked, repeats)
    out = np.empty((len(rows), *found[0][1].shape[1:]))
    for where, values in found:
        out[where] = values
    return out
