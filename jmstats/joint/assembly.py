"""From a cohort to blocks of arrays. Here every option becomes features, so the likelihood has no options."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
from scipy import linalg, special

from ..intake.outcomes import Events
from ..numerics.arrays import Floats, Ints, Mask, Timeline, cross_products, order_by, padded, run_starts
from ..numerics.parallel import map_blocks
from ..numerics.quadrature import NormalRule, TimeRule, product_rule
from . import families, rules, trajectories
from .cohort import EITHER, ORDINARY, POST_EVENT, Cohort
from .factors import Hazard, Linear, Normal, Rows, Slots
from .likelihood import Block, Coefficients, JointLikelihood
from .structure import Structure
from .units import Units

_ONE = -1  # the position of the constant 1 that follows the parameters
_BLOCK_NUMBERS = 600_000
_CHUNK_UNITS = 5_000


@dataclass(frozen=True)
class Question:
    """Units whose probability is wanted: a `subject`'s `events`, with or without its measurements."""

    subject: Ints
    events: Events
    measured: Mask

    @classmethod
    def survival(cls, subject: Ints, time: Floats, measured: bool = True) -> "Question":
        """Ask for survival to a time."""
        never = np.full(len(subject), np.inf)
        events = Events(np.zeros(len(subject)), time, never, np.full(len(subject), -1))
        return cls(subject, events, np.full(len(subject), measured))

    def __add__(self, other: "Question") -> "Question":
        events = Events(*map(np.concatenate, zip(vars(self.events).values(), vars(other.events).values())))
        return Question(np.r_[self.subject, other.subject], events, np.r_[self.measured, other.measured])


@dataclass(frozen=True)
class Sampling:
    """A `rule` of draws from each subject's posterior at its `landmark`, in place of quadrature at the mode."""

    rule: NormalRule
    landmark: Floats


def _nothing(subject: Ints, time: Floats) -> Floats:
    return np.empty((0, len(time)))


@dataclass(frozen=True)
class Probes:
    """Extra features that widen a model for score tests, each (features, rows), with parameters after its own.

    `hazard` adds to each cause's log hazard, and `modifier` multiplies each association; both take subjects and
    times. `visits` adds to each marker's mean. The time integral is also split at `breaks`.
    """

    hazard: Callable[[Ints, Floats], Floats] = _nothing
    modifier: Callable[[Ints, Floats], Floats] = _nothing
    visits: Floats | None = None
    breaks: Floats = field(default_factory=lambda: np.empty(0))


@dataclass(frozen=True)
class _RowSet:
    """Measurements of one marker that take one density, with each channel's features and each subject's rows."""

    kernel: families.Kernel
    has_sd: bool
    ends: Floats
    channels: list[Linear]
    first: Ints
    count: Ints


class Assembly:
    """Builds likelihoods of a cohort, in the given units."""

    def __init__(self, structure: Structure, cohort: Cohort, units: Units, probes: Probes | None = None) -> None:
        self.structure, self.cohort, self.units, self.probes = structure, cohort, units, probes or Probes()
        self.scaling, self.size = units.scaling(structure), len(structure.layout)
        self.probed: dict[tuple[Any, ...], Ints] = {}
        self._products: list[tuple[int, int, float]] = []
        self._normal: list[tuple[Floats, Floats, Slots, int]] = []
        self._rows: list[_RowSet] = []
        self._jacobian = np.zeros(len(cohort))
        for m in range(len(structure.markers)):
            self._add_marker(m)
        self._hazard_slots = [self._hazard(c) for c in range(len(structure.causes))]
        first, second, offset = map(np.array, zip(*self._products))
        mix = linalg.block_diag(units.mix(structure), np.eye(self.size - len(structure.layout)))
        self.coefficients = Coefficients(first, second, offset, mix)
        self._breaks, self._own_breaks = self._find_breaks()

    # Coefficients.

    def _probe(self, key: tuple[Any, ...], count: int) -> Ints:
        self.probed[key], self.size = np.arange(self.size, self.size + count), self.size + count
        return self.probed[key]

    def _slots(self, fixed: Any, random: Any = (), offset: float = 0.0) -> Slots:
        """Register coefficients: two parameters for each fixed feature, and a parameter and an effect for the rest."""
        entries = [(f, 0, first, second) for f, (first, second) in enumerate(fixed)]
        structure = self.structure
        for f, (first, effect) in enumerate(random, len(entries)):
            own = structure.chol_row == effect
            entries += [(f, j + 1, first, k) for j, k in zip(structure.chol_column[own], structure.chol[own])]
        start = len(self._products)
        self._products += [(first, second, offset) for _, _, first, second in entries]
        feature, multiplier = np.array([entry[:2] for entry in entries]).T
        return Slots(np.arange(start, len(self._products)), feature, multiplier)

    def _hazard(self, c: int) -> Slots:
        cause, sample = self.structure.causes[c], (np.zeros(1, int), np.ones(1))
        extra = self._probe(("hazard", c), len(self.probes.hazard(*sample)))
        fixed = [(j, _ONE) for j in (*cause.linear, *extra)]
        random: list[tuple[int, int]] = []
        for (m, kind), alpha in cause.alpha.items():
            marker = self.structure.markers[m]
            extra = self._probe(("association", c, m, kind), len(alpha) * len(self.probes.modifier(*sample)))
            for by_effect in np.hstack([alpha, extra.reshape(len(alpha), -1)]).T:
                fixed += [] if kind == "shared" else [(by_effect[0], j) for j in marker.beta]
                random += zip(np.resize(by_effect, len(marker.effects)), marker.effects)
        return self._slots(fixed, random)

    # Measurements.

    def _add_marker(self, m: int) -> None:
        cohort, marker, own, measured = (
            self.cohort,
            self.structure.markers[m],
            self.units.markers[m],
            self.cohort.markers[m],
        )
        probes = np.empty((0, len(cohort.time))) if self.probes.visits is None else self.probes.visits
        linear = np.r_[marker.beta, self._probe(("marker", m), len(probes))]
        random = [(_ONE, effect) for effect in marker.effects]
        exact, role = measured.exact, cohort.role[measured.rows]
        self._jacobian -= np.log(own.unit) * np.bincount(cohort.subject[measured.rows], exact, len(cohort))
        for kind in np.flatnonzero(np.bincount(2 * role + exact)):
            chosen, (this_role, is_exact) = 2 * role + exact == kind, divmod(kind, 2)
            rows = measured.rows[chosen]
            subject, ends = cohort.subject[rows], np.array([measured.low[chosen], measured.high[chosen]]) / own.unit
            table = cohort.visits.take(
                rows, marker.columns + (marker.post.columns if marker.post and this_role else [])
            )
            x = np.vstack([own.fixed.T @ marker.fixed.matrix(table).T, probes[:, rows]])
            z, ones = own.random.T @ marker.random.matrix(table).T, np.ones((1, len(rows)))
            post = own.post.T @ marker.post.matrix(table).T if marker.post and this_role else ones[:0]
            kernel = marker.family.kernel if is_exact else families.censored
            channels: list[tuple[Floats, Any]]
            if this_role == EITHER:
                kernel, sds = families.either_order(kernel), np.r_[marker.log_sd, marker.post_log_sd]
                channels = [(np.vstack([x, z]), linear), (post, marker.post_beta), (ones, self.structure.odds)]
            else:
                sds = marker.post_log_sd if this_role == POST_EVENT else marker.log_sd
                channels = [
                    (np.vstack([x, post, z]), linear if this_role == ORDINARY else np.r_[linear, marker.post_beta])
                ]
            channels += [(ones, [j]) for j in sds]
            linears = [
                Linear(x, self._channel(where, random if i == 0 else ())) for i, (x, where) in enumerate(channels)
            ]
            count = np.bincount(subject, minlength=len(cohort))
            if kernel is families.gaussian:
                gram = cross_products([*linears[0].x, ends[0]], subject, len(cohort))
                self._normal.append((gram, count.astype(float), linears[0].slots, linears[1].slots.place[0]))
            else:
                self._rows.append(_RowSet(kernel, marker.family.has_sd, ends, linears, np.cumsum(count) - count, count))

    def _channel(self, where: Any, random: Any) -> Slots:
        """Register a channel of a density. One with no parameter is the stated log odds of coming before the event."""
        if len(where) or random:
            return self._slots([(j, _ONE) for j in where], random)
        return self._slots([(_ONE, _ONE)], offset=special.logit(self.structure.prob_before) - 1)

    # Hazards.

    @property
    def entered_late(self) -> Ints:
        """The subjects who are in the cohort only because they survived from the origin to their entry."""
        return np.flatnonzero(self.cohort.events.entry > self.structure.origin * (1 + 1e-9))

    def _find_breaks(self) -> tuple[Floats, Timeline]:
        # With a break at entry, errors in the hazard before it cancel against those in the chance of reaching it.
        entrants = self.entered_late
        structure, time = self.structure, self.structure.time
        common = [self.probes.breaks, structure.event.breaks(time), *(c.baseline.breaks for c in structure.causes)]
        own = [self.cohort.changes(structure.hazard_columns), (entrants, self.cohort.events.entry[entrants])]
        for m, marker in enumerate(structure.markers):
            common.append(marker.modifier.breaks(time))
            if set(marker.associations) - {"shared"}:
                subject, changes = self._jumps(m)
                kinks = np.r_[structure.origin, marker.fixed.breaks(time), marker.random.breaks(time)]
                # The area is integrated on the marker's own clock, and the hazard sees it after the lag.
                for lag in {marker.lag, *[0.0] * ("area" in marker.associations)}:
                    common.append(kinks + lag)
                    own.append((subject, changes + lag))
        subject, changes = map(np.concatenate, zip(*own))
        order = order_by(subject, changes)
        return np.unique(np.concatenate(common)), Timeline.of(subject[order], changes[order])

    def _jumps(self, m: int) -> tuple[Ints, Floats]:
        """Return the subjects and times at which a trajectory may jump."""
        return self.cohort.changes(self.structure.markers[m].columns)

    def time_rule(self, count: int, power: float) -> TimeRule:
        """Return a rule that is split wherever a hazard may not be smooth."""
        return TimeRule(count, power, self._breaks, self._own_breaks, self.structure.origin)

    def _trajectory(self, m: int, kind: str, subject: Ints, times: Floats, rule: TimeRule) -> tuple[Floats, Floats]:
        """Return the fixed and the random features of an association."""
        marker, own = self.structure.markers[m], self.units.markers[m]
        if kind == "shared":
            return np.empty((0, times.size)), np.ones((len(marker.effects), times.size))
        design = trajectories.associated(kind, marker, self.cohort, subject, times, rule)
        unit = self.units.time if kind == "slope" else 1.0
        return unit * own.fixed.T @ design[: len(marker.beta)], unit * own.random.T @ design[len(marker.beta) :]

    def hazards(self, subject: Ints, times: Floats, rule: TimeRule) -> list[Linear]:
        """Return each cause's predictor at `times`, which increase along each subject's row."""
        structure, owner, time = self.structure, np.repeat(subject, times.shape[1]), times.ravel()
        table = self.cohort.at(owner, time, structure.hazard_columns)
        fixed, random = [self.probes.hazard(owner, time)], []
        for m, (marker, own) in enumerate(zip(structure.markers, self.units.markers)):
            by = np.vstack([own.modifier.T @ marker.modifier.matrix(table).T, self.probes.modifier(owner, time)])
            for kind in marker.associations:
                x, z = self._trajectory(m, kind, subject, times, rule)
                fixed += [x * column for column in by]
                random += [z * column for column in by]
        return [
            Linear(np.vstack([whitening.T @ design, *fixed, *random]).reshape(-1, *times.shape), slots)
            for design, whitening, slots in zip(structure.hazard_design(table), self.units.hazard, self._hazard_slots)
        ]

    # Likelihoods.

    def observed(self, level: int | Ints, power: float, given: Floats | None = None) -> JointLikelihood:
        """Return the likelihood of what was observed, each subject given that it survived to its entry."""
        cohort = self.cohort
        late, everyone = self.entered_late, np.arange(len(cohort))
        question = Question(everyone, cohort.events, np.ones(len(cohort), bool))
        likelihood = self.ask(question + Question.survival(late, cohort.events.entry[late], False), level, power, given)
        return replace(likelihood, sign=np.r_[np.ones(len(cohort)), -np.ones(len(late))])

    def ask(
        self,
        question: Question,
        level: int | Ints,
        power: float,
        given: Floats | None = None,
        sampling: Sampling | None = None,
    ) -> JointLikelihood:
        """Return a likelihood with a unit for each entry of a question, perhaps `given` each subject's effects.

        The `level` of quadrature is one for all, or one for each subject.
        """
        levels, jobs = np.broadcast_to(level, len(self.cohort))[question.subject], []
        for own in np.unique(levels):
            units, time_rule = np.flatnonzero(levels == own), self.time_rule(rules.TIME_NODES[own], power)
            if given is not None:
                rule = product_rule((1,) * given.shape[1])
            else:
                rule = rules.normal_rule(self.structure, own) if sampling is None else sampling.rule
            jobs += [
                (chunk, time_rule, rule, sampling) for chunk in np.array_split(units, -(-len(units) // _CHUNK_UNITS))
            ]
        blocks = [
            block for built in map_blocks(lambda job: list(self._blocks(question, *job)), jobs) for block in built
        ]
        signs = np.ones(len(levels))
        return JointLikelihood(blocks, self.coefficients, question.subject, signs, len(self.cohort), given)

    def _blocks(
        self, question: Question, units: Ints, rule: TimeRule, normal: NormalRule, sampling: Sampling | None
    ) -> Iterator[Block]:
        """Expand units into cases, and group those of like size, so that padding is slight and blocks fit in cache."""
        events, subjects = question.events.take(units), question.subject[units]
        events = replace(events, left=np.maximum(events.left, rule.origin))
        between = events.observed & ~events.exact
        stretch, time, weight = rule.nodes(subjects, events.left, np.where(between, events.right, events.left))
        single = np.flatnonzero(~between)
        local, end = np.r_[single, stretch], np.r_[events.left[single], time]
        subject, measured = subjects[local], question.measured[units][local]
        log_weight = np.r_[np.zeros(len(single)), np.log(weight)] + measured * self._jacobian[subject]
        case, time, weight = rule.nodes(subject, np.full(len(end), rule.origin), end)
        points = np.bincount(case, minlength=len(end))
        first, width = np.cumsum(points) - points, np.zeros(len(units))
        rows = sum((2 * len(s.channels) + 2) * s.count[subject] * measured for s in self._rows)
        np.maximum.at(width, local, (points + 1) * len(self.structure.causes) + rows + 2 * len(self._products))
        order = order_by(width[local], local)
        width, starts = width[local][order], np.r_[np.flatnonzero(run_starts(local[order])), len(order)]
        start, time, log_step = 0, np.r_[time, 0], np.r_[np.log(weight), -np.inf]
        while start < len(order):
            fits = (np.arange(1, len(order) - start + 1) * width[start:] * len(normal.weights) <= _BLOCK_NUMBERS).sum()
            stop = starts[min(np.searchsorted(starts, start + max(fits, 1)), len(starts) - 1)]
            cases, start = order[start:stop], stop
            index, present = padded(first[cases], points[cases], 1)
            # Padding repeats the end of follow-up, kept above 0 for the sake of a logarithm.
            times = np.where(present, time[index], np.maximum(end[cases], 1e-100)[:, None])
            cause = events.cause[local[cases]]
            centring = None if sampling is None else times <= sampling.landmark[subject[cases], None]
            factors: list[Any] = [
                partial(Hazard, linear, log_step[index], (cause == c).astype(float), centring)
                for c, linear in enumerate(self.hazards(subject[cases], times, rule))
            ]
            factors += self._marker_factors(subject[cases], measured[cases])
            yield Block(subject[cases], units[local[cases]], log_weight[cases], cause, times, factors, normal)

    def _marker_factors(self, subject: Ints, measured: Mask) -> Iterator[Any]:
        for gram, count, slots, log_sd in self._normal:
            if (count[subject] * measured).any():
                yield partial(
                    Normal, np.take(gram, subject, axis=2) * measured, count[subject] * measured, slots, log_sd
                )
        for rows in self._rows:
            if (count := rows.count[subject] * measured).any():
                index, present = padded(rows.first[subject], count)
                channels = [Linear(np.take(c.x, index, axis=1) * present, c.slots) for c in rows.channels]
                yield partial(Rows, rows.kernel, rows.has_sd, rows.ends[:, index], present, channels)
