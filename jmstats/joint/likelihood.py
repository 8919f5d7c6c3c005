"""The joint likelihood: adaptive quadrature over the random effects, with derivatives by Louis' identity.

A *case* is one subject's history with one exact end of follow-up. A *unit* is a weighted sum of cases: an event
in an interval has a case for each quadrature time in it. A subject's likelihood is its unit, divided, under
delayed entry, by another that is the probability of surviving to entry.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from ..numerics.arrays import Floats, Ints, run_starts, sum_by
from ..numerics.likelihood import Evaluation
from ..numerics.parallel import map_blocks
from ..numerics.quadrature import NormalRule
from .factors import Hazard, Normal, by_case, pairs

R = TypeVar("R")


@dataclass(frozen=True)
class Coefficients:
    """The factors' coefficients: ``offset + raw[first] * raw[second]``, where raw is ``mix @ theta``, then 1."""

    first: Ints
    second: Ints
    offset: Floats
    mix: Floats

    def _raw(self, theta: Floats) -> Floats:
        return np.append(self.mix @ theta, 1.0)

    @cached_property
    def _slopes(self) -> tuple[Floats, Floats]:
        padded = np.vstack([self.mix, np.zeros(len(self.mix))])
        return padded[self.first], padded[self.second]

    def at(self, theta: Floats) -> Floats:
        """Return the coefficients."""
        raw = self._raw(theta)
        return self.offset + raw[self.first] * raw[self.second]

    def jacobian(self, theta: Floats) -> Floats:
        """Return their derivatives by `theta`."""
        raw = self._raw(theta)
        return self._slopes[0] * raw[self.second, None] + self._slopes[1] * raw[self.first, None]

    def bend(self, score: Floats) -> Floats:
        """Return their second derivatives by `theta`, weighted by the score."""
        half = (self._slopes[0].T * score) @ self._slopes[1]
        return half + half.T


@dataclass(frozen=True)
class Block:
    """Cases padded to one shape, those of a unit together. Each of `factors` takes (coefficients, 1 + q).

    `times` are each case's quadrature times and then its end. The hazards are the first factors, by cause.
    """

    subject: Ints
    unit: Ints
    log_weight: Floats
    cause: Ints
    times: Floats
    factors: list[Callable[[Floats, int], Any]]
    rule: NormalRule

    @cached_property
    def starts(self) -> Ints:
        """The first case of each unit."""
        return np.flatnonzero(run_starts(self.unit))

    @cached_property
    def local(self) -> Ints:
        """Each case's unit, counting from 0 in this block."""
        return np.cumsum(run_starts(self.unit)) - 1


@dataclass(frozen=True)
class Posterior:
    """A block's nodes `u`, their `mass` (summing to one in each unit), and each unit's log-likelihood."""

    block: Block
    factors: list[Any]
    u: Floats
    mass: Floats
    loglike: Floats

    def scores(self) -> tuple[Ints, Floats, Floats]:
        """Return the places of the block's coefficients, the score at each node, and its mean in each unit."""
        place = np.concatenate([factor.place for factor in self.factors])
        scores, filled = np.empty((len(place), *self.mass.shape)), 0
        for factor in self.factors:
            factor.scores(self.u, scores[filled : filled + len(factor.place)])
            filled += len(factor.place)
        means = (scores.transpose(1, 0, 2) @ self.mass[:, :, None])[:, :, 0]
        several = len(self.block.starts) < len(means)
        return place, scores, np.add.reduceat(means, self.block.starts) if several else means


@dataclass(frozen=True)
class JointLikelihood:
    """The likelihood of subjects, in which unit `i` counts ``sign[i]`` times for subject ``owner[i]``.

    With `given`, a row of `u` for each subject, it is conditional on those values and nothing is integrated.
    """

    blocks: list[Block]
    coefficients: Coefficients
    owner: Ints
    sign: Floats
    subjects: int
    given: Floats | None = None

    def map(self, theta: Floats, function: Callable[[Posterior], R]) -> list[R]:
        """Apply a function to the posterior of each block."""
        coefficients = self.coefficients.at(theta)
        return map_blocks(lambda block: function(self._posterior(block, coefficients)), self.blocks)

    def total(self, theta: Floats, weights: Floats, order: int) -> Evaluation:
        """Sum over subjects, with derivatives up to `order`."""
        counts, size = weights[self.owner] * self.sign, len(self.coefficients.first)
        total = Evaluation.total(self.map(theta, lambda posterior: _block_total(posterior, counts, size, order)))
        if order == 0:
            return total
        jacobian = self.coefficients.jacobian(theta)
        if order == 1:
            return Evaluation(total.value, total.score @ jacobian, total.hessian)
        hessian = jacobian.T @ total.hessian @ jacobian + self.coefficients.bend(total.score)
        return Evaluation(total.value, total.score @ jacobian, (hessian + hessian.T) / 2)

    def by_unit(self, theta: Floats, order: int) -> tuple[Floats, Floats]:
        """Return each unit's log-likelihood and, if `order` is 1, its score."""
        jacobian = self.coefficients.jacobian(theta)
        values, scores = np.empty(len(self.owner)), np.empty((len(self.owner), len(theta) * order))

        def store(posterior: Posterior) -> None:
            units = posterior.block.unit[posterior.block.starts]
            values[units] = posterior.loglike
            if order:
                place, _, mean = posterior.scores()
                scores[units] = mean @ jacobian[place]

        self.map(theta, store)
        return values, scores

    def by_subject(self, theta: Floats, order: int) -> tuple[Floats, Floats]:
        """Return each subject's log-likelihood and, if `order` is 1, its score."""
        values, scores = self.by_unit(theta, order)
        total = sum_by(self.owner, np.column_stack([values, scores]) * self.sign[:, None], self.subjects)
        return total[:, 0], total[:, 1:]

    def _posterior(self, block: Block, coefficients: Floats) -> Posterior:
        nodes, weights, cases = block.rule.nodes, block.rule.weights, len(block.subject)
        size = len(nodes) + 1
        factors = [make(coefficients, size) for make in block.factors]
        if self.given is None:
            centre, axes, log_volume = _adapt(factors, size, cases)
            u = np.empty((size, cases, len(weights)))
            u[0] = 1
            frame = np.concatenate([centre[1:, :, None], axes], axis=2).reshape(-1, size)
            np.matmul(frame, np.vstack([np.ones(len(weights)), nodes]), out=u[1:].reshape(len(frame), -1))
            log = 0.5 * ((nodes**2).sum(axis=0) - np.einsum("jnk,jnk->nk", u[1:], u[1:])) + np.log(np.abs(weights))
        else:
            u = np.vstack([np.ones(cases), self.given[block.subject].T])[..., None]
            log, log_volume, weights = np.zeros((cases, 1)), np.zeros(cases), np.ones(1)
        for factor in factors:
            log += factor.log_density(u)
        offset = log_volume + block.log_weight
        peak = np.maximum.reduceat(log.max(axis=1) + offset, block.starts)
        mass = np.exp(log + (offset - peak[block.local])[:, None]) * np.sign(weights)
        integral = np.add.reduceat(mass @ np.ones(len(weights)), block.starts)
        mass /= integral[block.local, None]
        return Posterior(block, factors, u, mass, peak + np.log(integral))


def _block_total(posterior: Posterior, counts: Floats, size: int, order: int) -> Evaluation:
    block, out = posterior.block, Evaluation.zero(size, order)
    count = counts[block.unit[block.starts]]
    if order > 0:
        place, scores, mean = posterior.scores()
        out.score[place] = score = count @ mean
    if order > 1:
        # Louis: the expected complete-data Hessian, plus the posterior variance of the complete-data score.
        u, mass = posterior.u, posterior.mass * counts[block.unit, None]
        flat = scores.reshape(len(scores), -1)
        hessian = (flat * mass.ravel()) @ flat.T - (mean.T * count) @ mean
        products, weighted = np.empty((len(pairs(len(u))[0]), *mass.shape)), u * mass
        for j, first in enumerate(np.diag(pairs(len(u))[2])):
            np.multiply(weighted[j], u[j:], out=products[first : first + len(u) - j])
        filled = 0
        for factor in posterior.factors:
            span = slice(filled, filled := filled + len(factor.place))
            hessian[span, span] += factor.hessian(products, score[span])
        out.hessian[np.ix_(place, place)] = hessian
    return Evaluation(float(count @ posterior.loglike), out.score, out.hessian)


def inverse_root(matrix: Floats) -> Floats:
    """Return the inverse Cholesky factors of matrices stacked on the last axis, which is quick when they are small."""
    matrix, root = matrix.copy(), np.zeros_like(matrix)
    for j in range(len(matrix)):
        root[j, j] = 1
        pivot = 1 / np.sqrt(matrix[j, j])
        root[j, : j + 1] *= pivot
        column = matrix[j + 1 :, j] * pivot
        matrix[j + 1 :, j + 1 :] -= column[:, None] * column
        root[j + 1 :, : j + 1] -= column[:, None] * root[j, : j + 1]
    return root


def _solve(root: Floats, vector: Floats) -> Floats:
    return np.einsum("ijn,in->jn", root, np.einsum("ijn,jn->in", root, vector))


def _adapt(factors: list[Any], size: int, cases: int) -> tuple[Floats, Floats, Floats]:
    """Find each case's posterior mode, and axes of unit curvature ordered from the least to the most Gaussian."""
    form = np.zeros((size, size, cases)) + np.eye(size)[:, :, None]
    others = []
    for factor in factors:
        if isinstance(factor, Normal):
            form += factor.squares
        else:
            others.append(factor)
    precision = form[1:, 1:]
    u = np.vstack([np.ones(cases), -_solve(inverse_root(precision), form[1:, 0])])
    for _ in range(400):
        gradient, stiffness = -np.einsum("ijn,jn->in", form[1:], u), np.zeros_like(precision)
        slopes, weights = zip(*(factor.pull(u) for factor in others))
        for factor, slope, weight in zip(others, slopes, weights):
            gradient += slope
            stiffness += np.einsum("int,jnt->ijn", factor.affine[1:] * weight, factor.affine[1:])
        root = inverse_root(precision + stiffness)
        step = _solve(root, gradient)
        reach = np.full(cases, 1e-300)
        for factor in others:
            moves = np.einsum("jnt,jn->tn", factor.affine[1:], step / factor.unit, order="C")
            if isinstance(factor, Hazard) and factor.centring is not None:
                moves *= factor.centring.T
            reach = np.maximum(reach, np.abs(moves).max(axis=0))
        # A case stops on its own, so that its answer does not depend on the rest of its block.
        if not (moving := reach > 0.1).any():
            break
        # This damping guarantees ascent for exponential and logistic terms.
        u[1:] += step * (moving * np.log1p(reach) / reach)
    u[1:] += step
    # A term bends the posterior by its stiffness, times how far its predictor ranges under that posterior.
    bend = np.zeros_like(precision)
    for factor, weight in zip(others, weights):
        loading = by_case(root.transpose(0, 2, 1), factor.affine[1:].transpose(1, 0, 2))
        weight = weight * np.einsum("int,int->nt", loading, loading) / factor.unit**2
        bend += np.einsum("int,jnt->ijn", loading * weight, loading)
    turn = np.linalg.eigh(-np.nan_to_num(bend, posinf=0, neginf=0).transpose(2, 0, 1))[1]
    return u, by_case(root.transpose(1, 2, 0), turn), np.log(np.einsum("jjn->jn", root)).sum(axis=0)
