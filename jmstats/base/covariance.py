"""From an optimum to the covariance of its estimates: the observed information, or a sandwich."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from ..numerics.arrays import Floats, Ints, sum_by
from ..numerics.uncertainty import Uncertainty, inverse_root

# A leverage of 1, to rounding error.
_FULL_LEVERAGE = 1 - 1e-9


@dataclass(frozen=True)
class Covariance:
    """The covariance that was asked for, with the design of the sample.

    Attributes
    ----------
    kind : {"nonrobust", "HC0", "cluster"}
    clusters : (subjects,), optional
        The number of each subject's cluster.
    corrected : bool
        Whether to apply the small-sample factor of clusters.
    parameters : int, optional
        Those that the factor counts, if not the ones that are not held fixed.
    strata : (subjects,), optional
        The number of the design stratum within which each subject's cluster was drawn.
    sampled : bool
        Whether a weight is the inverse of one subject's chance of being sampled, and not a count of subjects.
    """

    kind: str = "nonrobust"
    clusters: Ints | None = None
    corrected: bool = True
    parameters: int | None = None
    strata: Ints | None = None
    sampled: bool = False

    def of_subjects(self, subjects: Ints) -> "Covariance":
        """Keep some of the subjects."""

        def renumbered(codes: Ints | None) -> Ints | None:
            return None if codes is None else np.unique(codes[subjects], return_inverse=True)[1]

        return replace(self, clusters=renumbered(self.clusters), strata=renumbered(self.strata))

    def sampling_units(self, subject_count: int) -> Ints | None:
        """Return the clusters. Under sampling weights and with none, each subject is its own."""
        return np.arange(subject_count) if self.sampled and self.clusters is None else self.clusters

    def stratum_of_cluster(self) -> Ints:
        """Return each cluster's stratum, (clusters,). With no strata, all are in one."""
        assert self.clusters is not None
        stratum = np.zeros(self.clusters.max() + 1, int)
        stratum[self.clusters] = 0 if self.strata is None else self.strata
        return stratum

    def degrees_of_freedom(self, weights: Floats) -> float:
        """Return the clusters less the strata, or infinity if there are no clusters."""
        if self.clusters is None:
            return np.inf
        stratum = self.stratum_of_cluster()[np.bincount(self.clusters, weights) > 0]
        return float(len(stratum) - len(np.unique(stratum)))

    def deviations(self, influence: Floats, weights: Floats) -> Floats:
        """Return D, (independent units, k), such that ``D' D`` estimates the variance of ``weights @ influence``.

        `influence` is (subjects, k), and its weighted total is 0. With clusters, a row of D is one's weighted total
        less the mean of those in its stratum, times ``sqrt(n / (n - 1))`` for the stratum's n clusters.
        """
        if self.clusters is None:
            return (weights if self.sampled else np.sqrt(weights))[:, None] * influence
        has_weight = np.bincount(self.clusters, weights) > 0
        totals = sum_by_cluster(self.clusters, weights[:, None] * influence)[has_weight]
        stratum = self.stratum_of_cluster()[has_weight]
        count = np.bincount(stratum)[stratum, None]
        centred = totals - sum_by(stratum, totals, stratum.max() + 1)[stratum] / count
        return centred * np.sqrt(count / np.maximum(count - 1, 1)) if self.corrected else centred

    def estimate(
        self,
        information: Floats,
        jacobian: Floats,
        scores: Callable[[], Floats],
        weights: Floats,
        plain_scores: Callable[[], Floats] | None = None,
    ) -> Uncertainty:
        """Estimate the covariance of the user's parameters.

        Parameters
        ----------
        information : (free, free)
            The observed information, in the optimiser's coordinates.
        jacobian : (parameters, free)
            The derivative of the user's parameters by those coordinates.
        scores : callable
            Gives each subject's unweighted score, (subjects, free). It is called only for a sandwich.
        weights : (subjects,)
        plain_scores : callable, optional
            If the `scores` are efficient ones, which every subject has in every direction: gives the scores at a fixed
            baseline, followed by those of its level, (subjects, free + levels).

        Returns
        -------
        Uncertainty
        """
        if self.kind == "nonrobust":
            return Uncertainty.from_information(information, jacobian)
        by_subject = scores()
        deviations = self.deviations(by_subject, weights)
        variance = deviations.T @ deviations
        if self.clusters is None:
            return Uncertainty.from_information(information, jacobian, variance)

        # statsmodels has this further factor. The analysis of surveys has not.
        if self.corrected and not self.sampled and self.strata is None:
            subjects = weights.sum()
            parameters = min(jacobian.shape) if self.parameters is None else self.parameters
            variance *= (subjects - 1) / max(subjects - parameters, 1)
        sandwich = Uncertainty.from_information(information, jacobian, variance)
        root = inverse_root(information)
        plain, of_levels = np.split(by_subject if plain_scores is None else plain_scores(), [len(root)], axis=1)
        lone = _lone_directions(np.sqrt(weights)[:, None] * np.hstack([plain @ root, of_levels]), self.clusters)
        lone = lone[: root.shape[1]]
        length = np.linalg.norm(lone, axis=0)
        lone = lone[:, length > 1e-6] / length[length > 1e-6]
        return replace(sandwich, lone=jacobian @ root @ lone, df=self.degrees_of_freedom(weights))


NONROBUST = Covariance()


def sum_by_cluster(clusters: Ints, values: Floats) -> Floats:
    """Add up the rows of `values`, one for each subject, within the subjects' clusters."""
    return sum_by(clusters, values, int(clusters.max()) + 1)


def _lone_directions(scores: Floats, clusters: Ints) -> Floats:
    """Find the directions of length 1 in which only one cluster's subjects have a score, (parameters, directions).

    That cluster's own total is then zero at the optimum, like the residual of a point with leverage 1.
    """
    variances, axes = np.linalg.eigh(scores.T @ scores)
    varies = variances > 1e-6
    whitening = axes[:, varies] / np.sqrt(variances[varies])
    whitened = scores @ whitening
    total_leverage = np.bincount(clusters, (whitened**2).sum(axis=1))
    directions = [whitening[:, :0]]
    for cluster in np.flatnonzero(total_leverage > _FULL_LEVERAGE):
        members = whitened[clusters == cluster]
        leverage, axes = np.linalg.eigh(members.T @ members)
        directions.append(whitening @ axes[:, leverage > _FULL_LEVERAGE])
    lone = np.hstack(directions)
    return np.asarray(lone / np.linalg.norm(lone, axis=0))
