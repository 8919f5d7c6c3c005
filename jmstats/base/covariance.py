"""From an optimum to the covariance of its estimates: the observed information, or a sandwich."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from ..numerics.arrays import Floats, Ints, sum_by
from ..numerics.uncertainty import Uncertainty

# A leverage of 1, to rounding error.
_WHOLE = 1 - 1e-9


@dataclass(frozen=True)
class Covariance:
    """The `kind` of covariance that was asked for: nonrobust, HC0 or cluster.

    `clusters` numbers each subject's cluster, and `corrected` says whether to apply the small-sample factor.
    """

    kind: str = "nonrobust"
    clusters: Ints | None = None
    corrected: bool = True

    @property
    def df(self) -> float:
        """The degrees of freedom of the estimate: one less than the clusters, or infinite without them."""
        return np.inf if self.clusters is None else float(self.clusters.max())

    def of_subjects(self, subjects: Ints) -> "Covariance":
        """Keep some of the subjects."""
        if self.clusters is None:
            return self
        return replace(self, clusters=np.unique(self.clusters[subjects], return_inverse=True)[1])

    def spread(self, hessian: Floats, jacobian: Floats, scores: Callable[[], Floats], weights: Floats) -> Uncertainty:
        """Estimate the covariance of the user's parameters, whose derivative by the internal ones is `jacobian`.

        `scores` gives each subject's unweighted score, (subjects, parameters), and is called only for a sandwich.
        """
        if self.kind == "nonrobust":
            return Uncertainty.from_information(-hessian, jacobian)
        by_subject = scores()
        spread = Uncertainty.from_information(-hessian, jacobian, self._meat(by_subject, weights))
        if self.clusters is None:
            return spread
        root = Uncertainty.from_information(-hessian, np.eye(len(hessian))).root
        lone = _lone_directions(np.sqrt(weights)[:, None] * by_subject @ root, self.clusters)
        return replace(spread, lone=jacobian @ root @ lone, df=self.df)

    def _meat(self, scores: Floats, weights: Floats) -> Floats:
        weighted = weights[:, None] * scores
        if self.clusters is None:
            return scores.T @ weighted
        count, subjects = int(self.clusters.max()) + 1, weights.sum()
        sums = sum_by(self.clusters, weighted, count)
        factor = count / max(count - 1, 1) * (subjects - 1) / max(subjects - scores.shape[1], 1)
        return sums.T @ sums * (factor if self.corrected else 1)


def _lone_directions(scores: Floats, clusters: Ints) -> Floats:
    """Find the unit directions in which only one cluster's subjects have a score, (parameters, directions).

    That cluster's own total is then zero at the optimum, like the residual of a point with leverage 1.
    """
    variance, axes = np.linalg.eigh(scores.T @ scores)
    whitening = axes[:, variance > 1e-6] / np.sqrt(variance[variance > 1e-6])
    white, found = scores @ whitening, [whitening[:, :0]]
    for cluster in np.flatnonzero(np.bincount(clusters, (white**2).sum(axis=1)) > _WHOLE):
        own = white[clusters == cluster]
        leverage, directions = np.linalg.eigh(own.T @ own)
        found.append(whitening @ directions[:, leverage > _WHOLE])
    lone = np.hstack(found)
    return np.asarray(lone / np.linalg.norm(lone, axis=0))
