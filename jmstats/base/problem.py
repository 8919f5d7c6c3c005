"""An estimation problem: options and data, and each record that follows from them on the way to a fit."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Generic, Protocol, Self, TypeVar

import numpy as np
import pandas as pd

from ..components.layout import Layout
from ..intake.errors import DataError, few
from ..intake.expressions import Scope
from ..intake.table import FrameLike, Table, as_frame
from ..numerics.arrays import Floats
from ..numerics.constraints import Constraints
from . import plain
from .covariance import NONROBUST, Covariance
from .estimation import Estimate, Target, estimate
from .exceptions import NotAvailableError
from .fit import ALTERNATIVE, Fit
from .options import Options
from .plain import Record
from .search import Search
from .signature import SAMPLING_DESIGN, Signature, design_fingerprint
from .subjects import Grouping, PerSubject, Subjects
from .undetermined import alternative_point


class HasLayout(Protocol):
    """What the parameters mean, which is enough to predict without the data."""

    @property
    def layout(self) -> Layout:
        """The names and the places of the parameters."""


OptionsT = TypeVar("OptionsT", bound=Options)
SampleT = TypeVar("SampleT")
LearnedT = TypeVar("LearnedT", bound=Mapping[str, object])
StructureT = TypeVar("StructureT", bound=HasLayout)


@dataclass(frozen=True)
class Description:
    """What a summary says about the data.

    Attributes
    ----------
    facts : dict of str
        For the header: rows, and kinds of observation.
    conventions : list of str
        What was assumed about how the data were observed.
    biases : list of str
        The findings of the audit that could bias a fit.
    """

    facts: dict[str, str]
    conventions: list[str]
    biases: list[str]


class Problem(ABC, Generic[OptionsT, SampleT, LearnedT, StructureT]):
    """What a model and its results both rest on. Data flow one way: frames, tables, sample, target, fit.

    The data are read when first needed, so that saved results open without being checked again.

    Attributes
    ----------
    options : Options
    scope : Scope
        What the names in the formulas stand for.
    frames : dict of DataFrame
        The caller's data, by the name of the argument. It is empty once they have been removed.
    learned : dict
        All that the data decided about the meaning of the parameters, as plain values: designs, knots, causes.
    is_learning : bool
        Whether `learned` is still being found, so that `read` and `select` must do without it.
    structure
        The parameters' layout, and all that prediction needs.
    """

    def __init__(
        self, options: OptionsT, scope: Scope, frames: dict[str, pd.DataFrame], learned: LearnedT | None = None
    ) -> None:
        self.options = options
        self.scope = scope
        self.frames = frames
        self.is_learning = learned is None
        self.learned = self.learn() if learned is None else learned
        self.is_learning = False
        self.structure = self.arrange()

    @classmethod
    def from_data(
        cls,
        options: OptionsT,
        data: Mapping[str, FrameLike | None],
        namespace: Mapping[str, object],
        offered: Collection[str],
    ) -> Self:
        """Read the caller's data, and the names in the caller's `namespace`. Advice mentions only options `offered`."""
        frames = {name: as_frame(frame).copy(deep=False) for name, frame in data.items() if frame is not None}
        if not any(len(frame) for frame in frames.values()):
            raise DataError("The data have no rows.")
        scope, frames = Scope.capture(options.formulas, frames, namespace, offered)
        problem = cls(options, scope, frames)
        _ = problem.target  # faults in the data show now, not at the fit
        return problem

    # What an estimator supplies, in the order of use.

    @abstractmethod
    def read(self) -> dict[str, Table]:
        """Copy and clean the columns in use of the `frames`, keeping every row."""

    @abstractmethod
    def select(self) -> SampleT:
        """Drop, order and check the rows of the `tables`."""

    @abstractmethod
    def learn(self) -> LearnedT:
        """Learn designs, knots and the like from the `sample`."""

    @abstractmethod
    def arrange(self) -> StructureT:
        """Build the structure from the options and what was learned. There may be no data."""

    @property
    @abstractmethod
    def subjects(self) -> Subjects:
        """The subjects of the `sample`."""

    @abstractmethod
    def build_target(self) -> Target:
        """Build the likelihood of the `sample`."""

    @abstractmethod
    def check_estimable(self) -> None:
        """Refuse data that can be evaluated but not fitted."""

    @abstractmethod
    def start(self) -> Floats:
        """Return starting values, in internal coordinates."""

    def check_estimates(self, params: Floats) -> None:
        """Refuse an optimum that lies outside the model."""

    def as_fitted(self, details: Record) -> Self:
        """Return the problem that a fit's results hold: this one, or a copy if its details change the likelihood."""
        return self

    @abstractmethod
    def unweighted_sample(self) -> SampleT:
        """Return the `sample` with every weight at 1."""

    @abstractmethod
    def describe(self) -> Description:
        """Describe the `counted_sample`."""

    @abstractmethod
    def signature(self) -> Signature:
        """Fingerprint each kind of observation in the `sample`."""

    @abstractmethod
    def variable_sds(self) -> dict[str, float]:
        """Return, by name, the standard deviation of each measured variable that has a ratio."""

    def least_values(self) -> Floats:
        """Return the lower end of each parameter's range."""
        return np.full(len(self.layout), -np.inf)

    @abstractmethod
    def lacks(self, other: Self) -> str | None:
        """Name a part of another model of the same observations that is no special case of this one's."""

    @abstractmethod
    def endog_exog(self) -> tuple[Floats, Floats]:
        """Return the outcome and the design of the main formula, for the rows in use."""

    # What follows from those.

    @property
    def layout(self) -> Layout:
        """The names and the places of the parameters."""
        return self.structure.layout

    @property
    def has_data(self) -> bool:
        """Whether the data are there."""
        return bool(self.frames)

    def require_data(self) -> None:
        """Refuse to go on if the data were removed."""
        if not self.has_data:
            raise NotAvailableError("This needs the data, which remove_data() has removed. Fit the model again.")

    @cached_property
    def tables(self) -> dict[str, Table]:
        """The cleaned copy of each frame."""
        self.require_data()
        return self.read()

    @cached_property
    def sample(self) -> SampleT:
        """The rows in use."""
        return self.select()

    @cached_property
    def target(self) -> Target:
        """The likelihood, and how to maximise it."""
        return self.build_target()

    @property
    def nobs(self) -> int:
        """The number of subjects, each counted as often as any frequency weight says."""
        return round(self.subjects.weights.sum())

    @property
    def counted_sample(self) -> SampleT:
        """The rows as a report of what was observed counts them, which is without sampling weights."""
        return self.unweighted_sample() if self.options.is_sampled else self.sample

    def refuse_sampled_simulation(self) -> None:
        """Refuse to draw outcomes for subjects whose weights may be due to the outcomes that they had."""
        if self.options.is_sampled:
            raise NotAvailableError(
                "Sampling weights may depend on the outcomes, so they would be wrong for new ones. Build the model "
                "without them, on the subjects to simulate, and call model.simulate(fit.params)."
            )

    def per_subject(self, values: PerSubject, role: str) -> Grouping:
        """Number a column, or values by row or by id, that are constant within subjects."""
        return self.subjects.code(values, list(self.frames.values()), role)

    def grouping(self, by: PerSubject | None) -> Grouping | None:
        """Group the subjects for a check, if it is to be `by` anything."""
        return None if by is None else self.subjects.group(by, list(self.frames.values()))

    def sharing_data(self) -> Self:
        """Return a copy that shares every record but the `target`, which it builds again."""
        copy = object.__new__(type(self))
        copy.__dict__ = {name: value for name, value in vars(self).items() if name != "target"}
        return copy

    def without_data(self) -> Self:
        """Return the same model with no rows."""
        return type(self)(self.options, self.scope, {}, self.learned)

    def estimate(
        self,
        start_params: Floats | None = None,
        *,
        weights: Floats | None = None,
        constraints: Constraints | None = None,
        covariance: Covariance = NONROBUST,
        search: Search | None = None,
    ) -> Estimate:
        """Estimate the parameters, from the user's `start_params` or the automatic ones. See `estimation.estimate`."""
        _ = self._is_estimable
        with np.errstate(all="ignore"):
            start = self.start() if start_params is None else self.target.scaling.to_internal(start_params)
        result = estimate(
            self.target, start, weights=weights, constraints=constraints, covariance=covariance, search=search
        )
        self.check_estimates(result.params)
        return result

    @cached_property
    def _is_estimable(self) -> bool:
        self.check_estimable()
        return True

    def fit(
        self, start_params: Floats | None, constraints: Constraints | None, covariance: Covariance, search: Search
    ) -> Fit:
        """Estimate the parameters, and record all that results need."""
        result = self.estimate(start_params, constraints=constraints, covariance=covariance, search=search)
        optimum, uncertainty = result.solution.optimum, result.uncertainty
        details = result.solution.details
        # Standard errors from a few clusters are too erratic to be set against a change in the likelihood.
        if optimum.converged and uncertainty.undetermined.any() and covariance.clusters is None:
            details = details | {ALTERNATIVE: self._alternative(result).tolist()}
        return Fit(
            params=result.params,
            root=uncertainty.root,
            flat=uncertainty.flat,
            lone=uncertainty.lone,
            df=uncertainty.df,
            llf=optimum.value,
            nobs=self.nobs,
            converged=optimum.converged,
            iterations=optimum.iterations,
            cov_type=covariance.kind,
            clusters=covariance.clusters,
            corrected=covariance.corrected,
            details=details,
            strata=covariance.strata,
            stratum_count=0 if covariance.strata is None else int(covariance.strata.max()) + 1,
            sampled=covariance.sampled,
            model_root=result.model_root,
            weak=tuple(np.flatnonzero(result.weak).tolist()),
            equations=None if constraints is None else np.column_stack([constraints.matrix, constraints.right_side]),
        )

    def _alternative(self, result: Estimate) -> Floats:
        target = replace(self.target, likelihood=result.solution.likelihood)
        with np.errstate(all="ignore"):
            start = target.scaling.to_user(result.start)
            return alternative_point(target.loglike, result.params, start, result.uncertainty)

    def cautions(self, fit: Fit) -> list[str]:
        """Return what the user must be told of a fit, both as warnings and in the summary."""
        if not fit.converged:
            return [
                f"The fit did not converge in {fit.iterations} iterations: do not use these estimates. "
                "If that was maxiter, raise it. Otherwise the data may have no best fit: simplify the model."
            ]
        names = np.array(self.layout.names)
        limits = {j: text for j, text in self.limits_reached(fit.params).items() if fit.uncertainty.undetermined[j]}
        cautions = list(limits.values())
        undetermined = fit.uncertainty.undetermined.copy()
        undetermined[list(limits)] = False
        if undetermined.any():
            cautions.append(
                f"The data do not determine {few(names[undetermined], 600)}: there is no finite estimate, or no unique "
                "one, and no standard error. Look for a group without events, or simplify the model. "
                "The other parameters keep their standard errors."
            )
        if (lone := fit.uncertainty.rests_on_one_cluster).any():
            cautions.append(
                f"There is no cluster standard error for {few(names[lone], 600)}, which could not be estimated if one "
                "of the clusters were left out. The variation between clusters cannot be measured from one."
            )
        return cautions

    def limits_reached(self, params: Floats) -> dict[int, str]:
        """Say, by position, what it means that a parameter has run to infinity, where that gives a simpler model."""
        return {}

    def described(self, fit: Fit) -> Fit:
        """Return a fit with its description of the data filled in."""
        if fit.facts is not None:
            return fit
        description = self.describe()
        reasons = ", ".join(f"{count:,} {reason}" for reason, count in self.subjects.table.dropped.items())
        facts = {"Subjects": f"{fit.nobs:,}", **description.facts, "Rows dropped": reasons or "0"}
        conventions = [*(f"Audit: {finding}" for finding in description.biases), *description.conventions]
        signature = self.signature()
        if self.options.is_sampled:
            weights = self.subjects.weights
            signature[SAMPLING_DESIGN] = design_fingerprint(weights, fit.clusters, fit.strata)
            facts["Sampling weights"] = str(self.options.sampling_weights)
            facts["Effective subjects"] = f"{weights.sum() ** 2 / (weights @ weights):,.0f}"
        return replace(fit, facts=facts, conventions=conventions, signature=signature)

    # As plain values, for saving and for other processes.

    def to_record(self) -> Record:
        """Describe the problem without reference to the package's classes."""
        names = {name: plain.dumps(value, name) for name, value in self.scope.names.items()}
        tables = self.tables if self.has_data else {}
        return {
            "options": self.options.to_record(),
            "learned": self.learned,
            "scope": vars(self.scope) | {"names": names},
            "frames": {name: plain.frame_record(table.frame()) for name, table in tables.items()},
        }

    @classmethod
    def from_record(cls, record: Record) -> Self:
        """Undo `to_record`."""
        names = {name: plain.loads(content) for name, content in record["scope"]["names"].items()}
        scope = Scope(**record["scope"] | {"names": names})
        frames = {name: plain.frame_of(kept) for name, kept in record["frames"].items()}
        return cls(cls.read_options(record["options"]), scope, frames, record["learned"])

    @staticmethod
    @abstractmethod
    def read_options(record: Record) -> OptionsT:
        """Rebuild the options from their record."""

    def __reduce__(self) -> tuple[Callable[[Record], Self], tuple[Record]]:
        return type(self).from_record, (self.to_record(),)
