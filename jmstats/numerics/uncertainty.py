"""Covariances that keep apart the directions which the data do not determine, and tests built on scores."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import chdtrc

from .arrays import Floats, Ints, Mask, sum_by
from .likelihood import Evaluation
from .newton import flat_level


@dataclass(frozen=True)
class Uncertainty:
    """The covariance ``root @ root.T`` of what is determined, and the `flat` directions that are not.

    A flat direction is scaled to the least standard deviation that it could have. A quantity is undetermined
    when those directions alone would give it more variance than all the rest. The covariance is estimated on `df`
    degrees of freedom. `lone` directions are those that a single cluster determines, scaled to their standard
    deviation under independence: a sandwich sees no variance in them.
    """

    root: Floats
    flat: Floats
    lone: Floats
    df: float = np.inf

    @classmethod
    def from_information(cls, information: Floats, jacobian: Floats, meat: Floats | None = None) -> "Uncertainty":
        """Invert an internal information matrix, around `meat` for a sandwich, and map it by `jacobian`."""
        curvature, axes = np.linalg.eigh(information)
        floor = flat_level(curvature)
        firm = curvature > floor
        root = axes[:, firm] / np.sqrt(curvature[firm])
        if meat is not None:
            spread, turn = np.linalg.eigh(root.T @ meat @ root)
            root = root @ turn * np.sqrt(np.maximum(spread, 0))
        return cls(jacobian @ root, jacobian @ axes[:, ~firm] / np.sqrt(floor), jacobian[:, :0])

    def along(self, gradient: Floats) -> "Uncertainty":
        """Return the uncertainty of linear functions, one to a row of `gradient`."""
        return Uncertainty(gradient @ self.root, gradient @ self.flat, gradient @ self.lone, self.df)

    def through(self, function: Callable[[Floats], Floats], at: Floats) -> "Uncertainty":
        """Apply the delta method to an array-valued function, giving a row for each flattened element."""

        def slopes(directions: Floats, step: float) -> list[Floats]:
            return [np.ravel(function(at + step * d) - function(at - step * d)) / (2 * step) for d in directions.T]

        # Steps along the root are a fixed share of a standard error, so units do not matter.
        with np.errstate(all="ignore"):
            both = np.column_stack(slopes(self.root, 1e-4) + slopes(self.flat, 1e-6) + slopes(self.lone, 1e-4))
            root, flat, lone = np.split(both, np.cumsum([self.root.shape[1], self.flat.shape[1]]), axis=1)
            if flat.size and (still := np.abs(both).max(axis=1) < 1e-9).any():
                # A probability that has run to 0 or 1 has no slope left, so only a long step shows what it rests on.
                far = np.nan_to_num(np.abs([slopes(self.flat, step) for step in (3e-3, 2e-2)])).max(axis=0).T
                flat[still] = np.where(far[still] > 1e-4, far[still], 0)
        return Uncertainty(root, flat, lone, self.df)

    @property
    def undetermined(self) -> Mask:
        """Which quantities the data do not determine."""
        return (self.flat**2).sum(axis=1) > (self.root**2).sum(axis=1)

    @property
    def rests_on_one_cluster(self) -> Mask:
        """Which quantities have an estimate, but a variance that the sandwich cannot measure."""
        return ((self.lone**2).sum(axis=1) > 0.01 * (self.root**2).sum(axis=1)) & ~self.undetermined

    @property
    def lacks_se(self) -> Mask:
        """Which quantities have no standard error, for either reason."""
        return self.undetermined | self.rests_on_one_cluster

    @property
    def se(self) -> Floats:
        """Standard errors, NaN where there is none."""
        return np.where(self.lacks_se, np.nan, np.linalg.norm(self.root, axis=1))

    @property
    def covariance(self) -> Floats:
        """The covariance matrix, with NaN in the rows and columns of what has no standard error."""
        root = np.where(self.lacks_se[:, None], np.nan, self.root)
        return np.where(self.lacks_se[:, None], np.nan, root @ root.T)


@dataclass(frozen=True)
class ChiSquare:
    """A chi-square statistic. With no degrees of freedom there was nothing to test, and the p-value is NaN."""

    statistic: float
    df: int

    @property
    def pvalue(self) -> float:
        """The upper tail probability."""
        return float(chdtrc(self.df, self.statistic)) if self.df else np.nan


def quadratic_test(value: Floats, covariance: Floats, size: Floats | None = None) -> ChiSquare:
    """Test that `value` has mean zero. Directions whose variance is negligible beside `size` are left out."""
    size = np.diag(covariance) if size is None else size
    used = size > 0
    unit = np.sqrt(size[used])
    variance, axes = np.linalg.eigh(covariance[np.ix_(used, used)] / np.outer(unit, unit))
    kept = variance > 1e-8
    statistic = float(((axes.T @ (value[used] / unit))[kept] ** 2 / variance[kept]).sum())
    return ChiSquare(statistic if kept.any() else np.nan, int(kept.sum()))


def efficient_score(wide: Evaluation, fitted: Ints, tested: Ints) -> tuple[Floats, Floats]:
    """Return the score of `tested` parameters and its covariance, given that the `fitted` ones were estimated."""
    information = -wide.hessian
    root = Uncertainty.from_information(information[np.ix_(fitted, fitted)], np.eye(len(fitted))).root
    cross = information[np.ix_(tested, fitted)] @ root
    score = wide.score[tested] - cross @ (root.T @ wide.score[fitted])
    return score, information[np.ix_(tested, tested)] - cross @ cross.T


def score_test(
    wide: Evaluation, fitted: Sequence[int] | Ints, tested: Sequence[int] | Ints, least: float = 1e-8
) -> ChiSquare:
    """Test a fit against a wider model, evaluated at that fit, in which the `tested` parameters are freed.

    Directions of which the fitted parameters leave under the share `least` of the information are not tested.
    """
    tested = np.asarray(tested, int)
    score, covariance = efficient_score(wide, np.asarray(fitted, int), tested)
    unit = Uncertainty.from_information(-wide.hessian[np.ix_(tested, tested)], np.eye(len(tested))).root
    share, axes = np.linalg.eigh(unit.T @ covariance @ unit)
    kept = unit @ axes[:, share > least]
    return quadratic_test(score @ kept, kept.T @ covariance @ kept)


def dependence_test(outcome: Floats, tested: Floats, held: Floats, subject: Ints, weights: Floats) -> ChiSquare:
    """Test whether an outcome varies with the `tested` columns, given the `held` ones and a constant.

    Both are (columns, rows). Rows may be correlated within their `subject`, which indexes `weights`.
    """
    counts = weights[subject]
    if counts.sum() < 20:
        return ChiSquare(np.nan, 0)
    columns = np.vstack([held, tested, outcome]).astype(float)
    size = np.abs(columns).max(axis=1, keepdims=True)
    columns -= (columns @ counts / counts.sum())[:, None]
    spread = np.sqrt(columns**2 @ counts / counts.sum())[:, None]
    columns /= np.where(spread > 1e-7 * size, spread, np.inf)
    held, rest = columns[: len(held)], columns[len(held) :]
    basis = Uncertainty.from_information((held * counts) @ held.T, np.eye(len(held))).root.T @ held
    rest -= ((rest * counts) @ basis.T) @ basis
    scores = sum_by(subject, (rest[:-1] * rest[-1]).T, len(weights))
    return quadratic_test(weights @ scores, (scores.T * weights) @ scores, np.full(len(tested), counts.sum()))
