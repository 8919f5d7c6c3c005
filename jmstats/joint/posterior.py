"""Expectations over each subject's random effects, given its data."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ..base.report import group_of
from ..intake.table import Table
from ..numerics.arrays import Floats, Ints, expand, sum_by
from . import rules
from .assembly import Assembly, Probes, Question
from .cohort import Cohort
from .likelihood import JointLikelihood, Posterior
from .structure import Marker, Structure
from .units import Units


@dataclass(frozen=True)
class Fitted:
    """A model at given parameters, in the user's units, with the level of quadrature of each fitted subject."""

    structure: Structure
    params: Floats
    levels: int | Ints

    @property
    def level(self) -> int:
        """The finest level, which serves for any other subject or question."""
        return int(np.max(self.levels))

    def assemble(self, cohort: Cohort, probes: Probes | None = None) -> Assembly:
        """Prepare a cohort, in units that do not depend on who is in it."""
        return Assembly(self.structure, cohort, Units.plain(self.structure), probes)

    @property
    def power(self) -> float:
        """The power of time in which the hazard is smooth at 0."""
        return rules.time_power(self.structure, self.params)

    def given(self, cohort: Cohort, landmark: Floats | None = None, probes: Probes | None = None) -> "Expectations":
        """Condition on measurements, and on the fitted cohort's events or else on survival to a landmark."""
        everyone, assembly = np.arange(len(cohort)), self.assemble(cohort, probes)
        if landmark is None:
            question, level = Question(everyone, cohort.events, np.ones(len(cohort), bool)), self.levels
        else:
            question, level = Question.survival(everyone, landmark), self.level
        return Expectations(assembly, assembly.ask(question, level, self.power))


@dataclass(frozen=True)
class Predictor:
    """A marker's fixed and random designs on rows that are sorted by `subject`."""

    marker: Marker
    subject: Ints
    x: Floats
    z: Floats

    @classmethod
    def on(cls, marker: Marker, subject: Ints, table: Table) -> "Predictor":
        """Evaluate the designs."""
        return cls(marker, subject, marker.fixed.matrix(table), marker.random.matrix(table))

    def affine(self, structure: Structure, params: Floats) -> Floats:
        """Return each row's fixed part, and then its loading on each standardised random effect."""
        loading = self.z @ structure.cholesky(params)[self.marker.effects]
        return np.column_stack([self.x @ params[self.marker.beta], loading])

    def population(self, structure: Structure, params: Floats, shift: Floats | float = 0.0) -> Floats:
        """Return the mean measurement over all values of the random effects."""
        affine, family = self.affine(structure, params), self.marker.family
        return family.marginal(affine[:, 0] + shift, np.linalg.norm(affine[:, 1:], axis=1))


@dataclass(frozen=True)
class Expectations:
    """A likelihood with one unit for each subject, whose posteriors are wanted."""

    assembly: Assembly
    likelihood: JointLikelihood

    def _sum(self, params: Floats, function: Callable[[Posterior], tuple[Ints, Floats]], count: int) -> Floats:
        """Add up the values that each block gives for some of `count` owners."""
        owners, values = zip(*self.likelihood.map(self.assembly.scaling.to_internal(params), function))
        return sum_by(np.concatenate(owners), np.concatenate(values), count)

    def standardised(self, params: Floats) -> tuple[Floats, Floats]:
        """Return the mean and covariance of each subject's standardised random effects."""

        def products(posterior: Posterior) -> tuple[Ints, Floats]:
            u = posterior.u.transpose(1, 0, 2)
            return posterior.block.subject, (u * posterior.mass[:, None]) @ u.transpose(0, 2, 1)

        moments = self._sum(params, products, self.likelihood.subjects)
        mean = moments[:, 0, 1:]
        return mean, moments[:, 1:, 1:] - mean[:, :, None] * mean[:, None]

    def effects(self, params: Floats) -> tuple[Floats, Floats]:
        """Return the mean and covariance of each subject's random effects."""
        (mean, covariance), root = self.standardised(params), self.assembly.structure.cholesky(params)
        return mean @ root.T, root @ covariance @ root.T

    def of_rows(self, params: Floats, predictor: Predictor, function: Callable[[Floats, Ints], list[Floats]]) -> Floats:
        """Average functions of a predictor, which take its value at each node and the rows: (functions, rows)."""
        affine = predictor.affine(self.assembly.structure, params)
        sizes = np.bincount(predictor.subject, minlength=self.likelihood.subjects)
        first = np.cumsum(sizes) - sizes

        def averages(posterior: Posterior) -> tuple[Ints, Floats]:
            case, rank = expand(sizes[posterior.block.subject])
            rows = first[posterior.block.subject][case] + rank
            eta, mass = np.einsum("rj,jrk->rk", affine[rows], posterior.u[:, case]), posterior.mass[case]
            return rows, np.column_stack([np.einsum("rk,rk->r", values, mass) for values in function(eta, rows)])

        return self._sum(params, averages, len(affine)).T

    def event_counts(self, params: Floats, cuts: Floats) -> tuple[Floats, Floats]:
        """Return the events and the integrated hazards since entry, each by subject, cause and period.

        The time integral must be split at `cuts`. An event in an interval is shared among periods.
        """
        causes, periods, entry = len(self.assembly.structure.causes), len(cuts) + 1, self.assembly.cohort.events.entry

        def counts(posterior: Posterior) -> tuple[Ints, Floats]:
            block, mass = posterior.block, posterior.mass
            period = group_of(block.times, cuts)
            out, case = np.zeros((len(mass), 2, causes, periods)), np.arange(len(mass))
            out[case, 0, block.cause, period[:, -1]] = mass.sum(axis=1) * (block.cause >= 0)
            for c, hazard in enumerate(posterior.factors[:causes]):
                rate = (hazard.rate @ mass[:, :, None])[:, :, 0] * (block.times > entry[block.subject, None])
                cells = (case[:, None] * periods + period).ravel()
                out[:, 1, c] = np.bincount(cells, rate.ravel(), len(mass) * periods).reshape(-1, periods)
            return block.subject, out

        both = self._sum(params, counts, self.likelihood.subjects)
        return both[:, 0], both[:, 1]
