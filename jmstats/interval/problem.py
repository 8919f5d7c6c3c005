"""The estimation problem of an interval model, which joins its data, structure, likelihood and diagnostics."""

from dataclasses import replace
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from ..base.covariance import Covariance
from ..base.fit import Fit
from ..base.plain import Record
from ..base.problem import Description, Problem
from ..base.ratio_units import column_sds
from ..base.resampling import Seed
from ..base.search import Search
from ..base.signature import Signature
from ..base.subjects import Subjects
from ..intake.table import Table
from ..numerics.arrays import Floats
from ..numerics.constraints import Constraints
from .data.sample import IntervalSample, read_table, select_sample
from .diagnostics import audit, nesting
from .diagnostics.doubts import DOUBTS, doubts
from .likelihood.estimable import check_estimable
from .likelihood.fitting import IntervalTarget, build_target, starting_values
from .likelihood.profile import ProfileLikelihood, build_profile_target
from .options import IntervalOptions
from .prediction.simulation import simulate
from .structure.fitted_baseline import STEPS, FittedBaseline
from .structure.learned import IntervalLearned, learn
from .structure.parameters import IntervalStructure


class IntervalProblem(Problem[IntervalOptions, IntervalSample, IntervalLearned, IntervalStructure]):
    """A model of one event time, with its data."""

    @staticmethod
    def read_options(record: Record) -> IntervalOptions:
        """Rebuild the options from their record."""
        return IntervalOptions.from_record(record)

    def read(self) -> dict[str, Table]:
        """Copy and clean the columns in use."""
        return {"data": read_table(self.options, self.scope, self.frames["data"])}

    def select(self) -> IntervalSample:
        """Drop, order and check the rows."""
        return select_sample(self.options, self.scope, self.tables["data"])

    def learn(self) -> IntervalLearned:
        """Learn the design, the strata, the knots and a typical time."""
        return learn(self.options, self.scope, self.sample)

    def arrange(self) -> IntervalStructure:
        """Lay out the parameters."""
        return IntervalStructure.arrange(self.options, self.scope, self.learned)

    @property
    def subjects(self) -> Subjects:
        """The subjects of the sample."""
        return Subjects(self.sample.ids, self.sample.subject_weights, self.sample.table)

    def build_target(self) -> IntervalTarget:
        """Build the likelihood."""
        return (build_profile_target if self.options.is_semiparametric else build_target)(self.structure, self.sample)

    @cached_property
    def target(self) -> IntervalTarget:
        """The likelihood, with the whitened designs that set its coordinates."""
        return self.build_target()

    def check_estimable(self) -> None:
        """Refuse data that have no estimate."""
        check_estimable(self.structure, self.sample, self.target.whitened)

    def start(self) -> Floats:
        """Return starting values, in internal coordinates."""
        if isinstance(likelihood := self.target.likelihood, ProfileLikelihood):
            return likelihood.first_guess()
        return starting_values(self.structure, self.sample, self.target.whitened)

    def fit(
        self, start_params: Floats | None, constraints: Constraints | None, covariance: Covariance, search: Search
    ) -> Fit:
        """Estimate the parameters, and note any doubts while the data are there."""
        fit = super().fit(start_params, constraints, covariance, search)
        found = doubts(self.structure, self.sample, fit) if fit.converged else []
        return replace(fit, details=fit.details | {DOUBTS: found}) if found else fit

    def as_fitted(self, details: Record) -> Self:
        """Return a copy that shares the data and has the fit's step baseline, if there is one."""
        if STEPS not in details:
            return self
        copy = self.sharing_data()
        copy.structure = replace(self.structure, steps=FittedBaseline.from_record(details[STEPS]))
        return copy

    def without_data(self) -> Self:
        """Return the same model with no rows. It keeps any step baseline."""
        problem = super().without_data()
        problem.structure = self.structure
        return problem

    def limits_reached(self, params: Floats) -> dict[int, str]:
        """Say that a share of cure has run to 0."""
        cure = self.structure.cure
        if cure is None or cure.names != ["Intercept"] or params[cure.positions[0]] > 0:
            return {}
        text = "The follow-up does not determine a cured share above 0: cure.Intercept has no finite estimate. "
        return {int(cure.positions[0]): text + "The fit is the same as one without cure_formula."}

    def cautions(self, fit: Fit) -> list[str]:
        """Add the doubts that were noted with the fit."""
        return super().cautions(fit) + fit.details.get(DOUBTS, [])

    def unweighted_sample(self) -> IntervalSample:
        """Return the sample with every weight at 1."""
        return replace(self.sample, weights=np.ones_like(self.sample.weights))

    def describe(self) -> Description:
        """Describe the sample."""
        return audit.describe(self.structure, self.counted_sample)

    def signature(self) -> Signature:
        """Fingerprint the observations."""
        return audit.signature(self.structure, self.sample)

    def variable_sds(self) -> dict[str, float]:
        """Return the covariates' standard deviations over the subjects, at entry."""
        design, sample = self.structure.design, self.sample
        return column_sds(design.names, design.matrix(sample.table.take(sample.first_rows)), sample.subject_weights)

    def simulate(self, params: Floats, rng: Seed, visits: ArrayLike | None) -> pd.DataFrame:
        """Draw new outcomes for the subjects."""
        self.refuse_sampled_simulation()
        structure = self.structure
        if isinstance(likelihood := self.target.likelihood, ProfileLikelihood):
            baseline = likelihood.fit(self.target.scaling.to_internal(params)).baseline
            structure = replace(structure, steps=FittedBaseline(baseline, likelihood.origin))
        return simulate(structure, self.sample, params, np.random.default_rng(rng), visits)

    def lacks(self, other: Self) -> str | None:
        """Name a part of another model of the same observations that is no special case of this one's."""
        samples = (self.sample, other.sample) if self.has_data and other.has_data else None
        return nesting.lacks(self.structure, other.structure, samples)

    def endog_exog(self) -> tuple[Floats, Floats]:
        """Return the two ends of each row's interval, and the design."""
        events = self.sample.events
        return np.c_[events.left, events.right], self.structure.design.matrix(self.sample.table)

    def with_sample(self, sample: IntervalSample) -> Self:
        """Return the same model, knots included, of a sample with other outcomes."""
        problem = type(self)(self.options, self.scope, self.frames, self.learned)
        problem.tables = self.tables
        problem.sample = sample
        return problem
