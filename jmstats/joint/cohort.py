"""A joint model's checked data: subjects, their covariates at any time, their events and their measurements."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pandas as pd

from ..intake.columns import Column, is_missing
from ..intake.outcomes import Events
from ..intake.table import Table
from ..numerics.arrays import Floats, Ints, Mask, Timeline, run_starts

# The density that a measurement takes.
ORDINARY, POST_EVENT, EITHER, DROPPED = range(4)


@dataclass(frozen=True)
class Path:
    """A covariate that changes: each subject's values, and the times from which they hold."""

    timeline: Timeline
    values: Column

    @classmethod
    def of(cls, subject: Ints, time: Floats, values: Column) -> "Path":
        """Keep the rows, sorted by subject and time, at which a known value differs from the one before."""
        known = np.flatnonzero(~is_missing(values) & ~np.isnan(time))
        raw = values.codes if isinstance(values, pd.Categorical) else values
        rows = known[run_starts(subject[known]) | run_starts(raw[known])]
        return cls(Timeline.of(subject[rows], time[rows]), values[rows])

    @property
    def subject(self) -> Ints:
        """The subject of each value."""
        return self.timeline.keys.real.astype(int)

    @property
    def time(self) -> Floats:
        """The time from which each value holds."""
        return self.timeline.keys.imag

    def select(self, kept: Mask, number: Ints) -> "Path":
        """Keep some rows, and renumber the subjects."""
        return Path(Timeline.of(number[self.subject[kept]], self.time[kept]), self.values[kept])


@dataclass(frozen=True)
class Measurements:
    """One marker's `rows` among the visits. Each lies from `low` to `high`, which differ only beyond a limit."""

    rows: Ints
    low: Floats
    high: Floats

    @property
    def exact(self) -> Mask:
        """Which are known exactly."""
        return self.low == self.high

    @property
    def nearest(self) -> Floats:
        """The value if it is exact, and otherwise an end of its interval."""
        return np.where(np.isfinite(self.low), self.low, self.high)


@dataclass(frozen=True)
class Cohort:
    """Subjects and their visits.

    Attributes
    ----------
    subjects : Table
        A row for each subject, in order of id, with the covariates that do not change.
    paths : dict of Path
        The covariates that do.
    events : Events
        Each subject's outcome.
    visits : Table
        Rows with at least one measurement, in order of `subject` and `time`, with every covariate filled in.
    role, tied : ndarray
        The density that each visit takes, and whether it is tied with its subject's event.
    protocol : dict
        How many visits were tied or late, and were treated in each way; those that were dropped too.
    """

    time_name: str
    subjects: Table
    weights: Floats
    paths: dict[str, Path]
    events: Events
    visits: Table
    subject: Ints
    time: Floats
    role: Ints
    tied: Mask
    markers: list[Measurements]
    protocol: dict[str, int] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.subjects)

    @cached_property
    def ids(self) -> pd.Index:
        """The subjects' ids."""
        return self.subjects.subjects[1]

    def at(self, subject: Ints, time: Floats, names: Iterable[str], inclusive: bool = False) -> Table:
        """Return covariates just before the given times or, if `inclusive`, at them."""
        names = [name for name in names if name != self.time_name]
        table = self.subjects.take(subject, [name for name in names if name not in self.paths])
        paths = {name: self.paths[name] for name in names if name in self.paths}
        changing = {name: path.values[path.timeline.current(subject, time, inclusive)] for name, path in paths.items()}
        return table.assign({**changing, self.time_name: time})

    def changes(self, names: Iterable[str]) -> tuple[Ints, Floats]:
        """Return the subjects and times at which any of some covariates changes."""
        paths = [self.paths[name] for name in names if name in self.paths]
        keys = [path.timeline.keys[~run_starts(path.subject)] for path in paths]
        joined = np.concatenate([np.empty(0, complex), *keys])
        return joined.real.astype(int), joined.imag

    def keep_visits(self, kept: Mask) -> "Cohort":
        """Leave out visits."""
        number = np.cumsum(kept) - 1
        markers = [Measurements(number[m.rows[k]], m.low[k], m.high[k]) for m in self.markers for k in [kept[m.rows]]]
        columns = {name: getattr(self, name)[kept] for name in ("subject", "time", "role", "tied")}
        return replace(self, visits=self.visits.take(kept), markers=markers, **columns)

    def keep_subjects(self, kept: Mask) -> "Cohort":
        """Leave out subjects, with their visits."""
        number, cohort = np.cumsum(kept) - 1, self.keep_visits(kept[self.subject])
        return replace(
            cohort,
            subjects=self.subjects.take(kept),
            weights=self.weights[kept],
            paths={name: path.select(kept[path.subject], number) for name, path in self.paths.items()},
            events=self.events.take(kept),
            subject=number[cohort.subject],
        )

    def history(self, landmark: Floats, strict: bool = True) -> "Cohort":
        """Keep what was known of each subject at its landmark. Unless `strict`, a first covariate value always was."""
        limit, paths = landmark * (1 + 1e-9), {}
        for name, path in self.paths.items():
            known, first = path.time <= limit[path.subject], run_starts(path.subject)
            remedy = "Give one, or use a later landmark."
            self.subjects.refuse(~known[first] & strict, f"{name!r} has no value by the landmark", remedy)
            paths[name] = path.select(known | first, np.arange(len(self)))
        return replace(self.keep_visits((self.time <= limit[self.subject]) & (self.role == ORDINARY)), paths=paths)
