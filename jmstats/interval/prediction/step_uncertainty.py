"""The uncertainty of what depends on a step baseline, by the delta method with its positive rises as parameters."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse

from ...base.covariance import Covariance
from ...base.exceptions import NotAvailableError
from ...numerics.arrays import Floats, Ints, sum_by
from ...numerics.scaling import triangle
from ...numerics.step_fit import StepCovariates, StepFit
from ...numerics.uncertainty import Uncertainty

# The most sums of levels whose joint covariance is found, and the most numbers in any array on the way.
_MOST_SUMS = 4000
_MOST_NUMBERS = 1e8


@dataclass(frozen=True)
class Linearised:
    """Some values and their derivatives. Those by the baseline's levels are ``mixing @ by_level``.

    Attributes
    ----------
    values : (values,)
    by_coefficient : (values, coefficients)
    mixing : (values, sums)
    by_level : (sums, 1 + positive rises)
    by_weight : (subjects, sums), optional
        For an average over a sample with sampling weights, the sums' derivatives by those.
    """

    values: Floats
    by_coefficient: Floats
    mixing: sparse.csr_array
    by_level: sparse.csr_array
    by_weight: Floats | None = None

    @classmethod
    def stacked(cls, parts: list["Linearised"]) -> "Linearised":
        """Put values end to end."""
        by_weight = [part.by_weight for part in parts if part.by_weight is not None]
        return cls(
            values=np.concatenate([part.values for part in parts]),
            by_coefficient=np.vstack([part.by_coefficient for part in parts]),
            mixing=sparse.csr_array(sparse.block_diag([part.mixing for part in parts])),
            by_level=sparse.csr_array(sparse.vstack([part.by_level for part in parts])),
            by_weight=np.hstack(by_weight) if by_weight else None,
        )

    def take(self, values: Ints) -> "Linearised":
        """Select values."""
        return replace(
            self, values=self.values[values], by_coefficient=self.by_coefficient[values], mixing=self.mixing[values]
        )


@dataclass(frozen=True)
class StepUncertainty:
    """A fitted baseline, and the coefficients that go with it.

    A sum g of its levels follows the coefficients along their tangent. Apart from that it has the variance
    ``g' I^-1 g``, where I is the information about the positive rises, or else a sandwich.

    Attributes
    ----------
    fit : StepFit
    covariates : StepCovariates
        In the user's units.
    coefficients : Uncertainty
    covariance : Covariance
    model_root : (coefficients, directions), optional
        For a sandwich, the root of the coefficients' inverse information.
    subject : (rows,)
    weights : (subjects,)
    """

    fit: StepFit
    covariates: StepCovariates
    coefficients: Uncertainty
    covariance: Covariance
    model_root: Floats | None
    subject: Ints
    weights: Floats

    def of(self, linearised: Linearised, is_pointwise: bool) -> Uncertainty:
        """Return the joint uncertainty of some values. One that `is_pointwise` also has the error of being flat."""
        mixing, by_level = linearised.mixing, linearised.by_level
        used = np.unique(by_level.indices)
        if len(used) < by_level.shape[0] and linearised.by_weight is None:
            # Many values rest on a few levels, which then take the place of the sums.
            mixing = mixing @ by_level[:, used]
            by_level = sparse.csr_array(
                (np.ones(len(used)), used, np.arange(len(used) + 1)), (len(used), by_level.shape[1])
            )
        n_sums, n_coefficients = by_level.shape[0], len(self.covariates.design)
        n_rows = max(len(linearised.values), len(self.weights) * (self.covariance.kind != "nonrobust"))
        if n_sums > _MOST_SUMS or (n_sums + n_coefficients) * n_rows > _MOST_NUMBERS:
            raise ValueError(
                "The standard errors of so many predictions need too much memory. Ask for fewer rows or times."
            )
        joint = self._of_coefficients_and_sums(by_level, linearised.by_weight)
        if is_pointwise:
            flatness = (by_level @ sparse.diags(self._flatness_variance) @ by_level.T).toarray()
            own = np.vstack([np.zeros((n_coefficients, n_sums)), _root(flatness)])
            joint = replace(joint, root=np.hstack([joint.root, own[:, own.any(axis=0)]]))
        return joint.mapped(
            lambda columns: linearised.by_coefficient @ columns[:n_coefficients] + mixing @ columns[n_coefficients:]
        )

    @cached_property
    def _flatness_variance(self) -> Floats:
        """The variance that each level has from being flat while the true curve rises, (1 + positive rises,).

        Between two steps that lie in intervals, the estimate pools the visits over a stretch of time. The true level
        moves by the stretch's length times its slope, which is as large as the standard error in any sample. An
        error that is uniform over that range has a twelfth of its square as variance. On a common schedule the
        length is 0, and beside exact times nothing is pooled.
        """
        steps = self.fit.baseline
        own = np.flatnonzero(steps.rise < np.inf)
        following = own + 1
        rise = np.where(steps.left < steps.right, steps.rise, 0)
        is_last = np.isinf(steps.rise[following])
        middle = (steps.left + steps.right) / 2
        apart = np.where(is_last, steps.left[following], middle[following]) - middle[own]
        slope = (rise[own] + np.where(is_last, rise[own], rise[following])) / 2 / np.where(apart > 0, apart, 1)
        return np.r_[0, (slope * (steps.left[following] - steps.right[own])) ** 2 / 12]

    @cached_property
    def _tangent(self) -> Floats:
        return self.fit.derivatives(self.covariates).tangent

    def _of_coefficients_and_sums(self, by_level: sparse.csr_array, by_weight: Floats | None) -> Uncertainty:
        columns, n_coefficients = self.fit.columns, len(self.covariates.design)
        level_tangent = np.reshape([columns.levels(row) for row in self._tangent], (n_coefficients, len(columns) + 1))
        following = np.vstack([np.eye(n_coefficients), by_level @ level_tangent.T])
        through_coefficients = self.coefficients.along(following)
        solutions = (
            self.fit.information.solve(columns.by_column(by_level[[row]].toarray()[0]))
            for row in range(by_level.shape[0])
        )
        if self.covariance.kind == "nonrobust":
            covariance = np.reshape([by_level @ columns.levels(x) for x in solutions], (by_level.shape[0],) * 2)
            own = np.vstack([np.zeros((n_coefficients, len(covariance))), _root(covariance)])
            return replace(through_coefficients, root=np.hstack([through_coefficients.root, own]))

        self._refuse_strata_of_one_cluster(by_level)
        influence = self._coefficients_influence @ following.T
        for column, solution in zip(influence.T[n_coefficients:], solutions):
            column += sum_by(self.subject, self.fit.row_changes(solution), len(self.weights))
        if by_weight is not None:
            influence[:, n_coefficients:] += by_weight
        return replace(through_coefficients, root=triangle(self.covariance.deviations(influence, self.weights)).T)

    @cached_property
    def _coefficients_influence(self) -> Floats:
        """Each subject's influence on the coefficients, (subjects, coefficients)."""
        if self.model_root is None or len(self.covariates.design) == 0:
            return np.empty((len(self.weights), 0))
        scores = sum_by(self.subject, self.fit.row_scores(self.covariates, self._tangent), len(self.weights))
        return scores @ self.model_root @ self.model_root.T

    def _refuse_strata_of_one_cluster(self, by_level: sparse.csr_array) -> None:
        clusters = self.covariance.clusters
        if clusters is None:
            return
        count = clusters.max() + 1
        pairs = np.unique(self.fit.model.stratum * count + clusters[self.subject])
        levels = by_level.indices[by_level.indices > 0]
        if (np.bincount(pairs // count)[self.fit.columns.stratum[levels - 1]] == 1).any():
            raise NotAvailableError(
                "A stratum lies in a single cluster, so its curve has no cluster standard error. Use predict, or "
                "fit without clusters."
            )


def _root(covariance: Floats) -> Floats:
    """Return R with ``R R' = covariance``, whatever the sizes of the variances."""
    sd = np.sqrt(np.maximum(np.diag(covariance), 0))
    scale = np.where(sd > 0, sd, 1)
    variances, axes = np.linalg.eigh(covariance / np.outer(scale, scale))
    return sd[:, None] * axes * np.sqrt(np.maximum(variances, 0))
