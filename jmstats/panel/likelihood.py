"""The likelihood of panel histories, in coordinates where every design is orthonormal."""

from dataclasses import dataclass

import numpy as np

from ..numerics.arrays import Floats, Ints, sum_by
from ..numerics.likelihood import Evaluation
from ..numerics.parallel import map_blocks
from ..numerics.scaling import Scaling, Whitening, whiten
from .recursion import Recursion
from .sample import Sample, in_hindsight
from .steps import Steps, build_steps, merge, split
from .structure import Structure


@dataclass(frozen=True)
class Block:
    """Steps that are evaluated together. Each stands for those of `subject` that name it as their `kind`."""

    steps: Steps
    subject: Ints
    kind: Ints


class PanelLikelihood:
    """The likelihood of a sample. The coefficients of the whitened designs are ``basis @ theta``."""

    def __init__(self, sample: Sample, structure: Structure) -> None:
        self.structure, self.subjects = structure, len(sample.ids)
        steps = build_steps(in_hindsight(sample, structure.graph), structure)
        weights, timed = sample.weights[steps.subject], ~steps.opening
        rows = {"move": timed, "visit": timed, "error": steps.noisy, "initial": steps.opening}
        self.whitenings: list[Whitening] = []
        self.turn, self.means = np.zeros((len(steps.design),) * 2), np.zeros(len(steps.design))
        for part in structure.parts:
            used = slice(None) if rows[part.role].all() else rows[part.role]
            design = steps.design[part.rows, used]
            self.whitenings.append(whiten(design.T, weights[used]))
            self.turn[part.rows, part.rows] = self.whitenings[-1].matrix.T
            self.means[part.rows] = (
                self.turn[part.rows, part.rows] @ design @ weights[used] / max(weights[used].sum(), 1)
            )
        column, own = structure.column, structure.predictor[:, None] == structure.predictor
        tied = structure.parameter[:, None] == np.arange(len(structure.layout))
        self.basis, upper = np.linalg.qr((np.linalg.inv(self.turn).T[np.ix_(column, column)] * own) @ tied)
        self.scaling = Scaling(np.linalg.inv(upper), np.zeros(len(upper)))

        alone, chains = split(steps, structure)
        self.blocks = [self._block(steps, members, members, np.arange(len(members))) for members in chains]
        if alone:
            members = np.concatenate(alone)
            distinct, kind = merge(steps, members)
            order = np.argsort(kind, kind="stable")
            cuts = np.linspace(0, len(distinct), -(-len(distinct) // max(map(len, alone))) + 1).astype(int)
            for low, high, own in zip(cuts, cuts[1:], np.split(order, np.searchsorted(kind[order], cuts[1:-1]))):
                self.blocks.append(self._block(steps, distinct[low:high], members[own], kind[own] - low))

    def _block(self, steps: Steps, distinct: Ints, members: Ints, kind: Ints) -> Block:
        chosen = steps.take(distinct)
        chosen.design[:] = self.turn @ chosen.design
        return Block(chosen, steps.subject[members], kind)

    def total(self, theta: Floats, weights: Floats, order: int, rough: bool = False) -> Evaluation:
        """Sum over subjects, each counted `weights` times, with derivatives up to `order`.

        A `rough` Hessian is minus the outer product of the chains' scores, at the cost of first derivatives.
        """
        structure, predictor = self.structure, self.structure.predictor
        coefficients = structure.coefficients(self.basis @ theta)
        ends = np.searchsorted(predictor, np.arange(structure.width + 1))

        def evaluate(block: Block) -> Evaluation:
            steps, found = block.steps, Evaluation.zero(len(predictor), order)
            counts = sum_by(block.kind, weights[block.subject], len(steps))
            here = Recursion(structure, steps, coefficients @ steps.design, min(order, 2 - rough))
            design = steps.design[structure.column]
            if order > 0:
                scores = here.gradient[predictor]
                scores *= design
                found.score[:] = scores @ counts
            if order > 1 and rough:
                scores *= np.sqrt(counts)
                scores = np.add.reduceat(scores, np.flatnonzero(steps.begins), axis=1) if here.chained else scores
                found.hessian[:] = -(scores @ scores.T)
            elif order > 1:
                weighted = design * counts
                for local, low, high in zip(here.hessian(), ends, ends[1:]):
                    found.hessian[low:high, low:] = weighted[low:high] @ (local[predictor[low:]] * design[low:]).T
                    found.hessian[high:, low:high] = found.hessian[low:high, high:].T
                if here.chained:
                    future = here.future_slopes()[predictor] * weighted[:, None]
                    cross = (
                        here.past_slopes(predictor, design).reshape(len(design), -1) @ future.reshape(len(design), -1).T
                    )
                    found.hessian[:] += cross + cross.T
            return Evaluation(float(np.where(counts > 0, here.loglike, 0) @ counts), found.score, found.hessian)

        found = Evaluation.total(map_blocks(evaluate, self.blocks))
        with np.errstate(all="ignore"):
            score = found.score @ self.basis if order > 0 else found.score
            return Evaluation(
                found.value, score, self.basis.T @ found.hessian @ self.basis if order > 1 else found.hessian
            )

    def by_subject(self, theta: Floats, order: int) -> tuple[Floats, Floats]:
        """Return each subject's unweighted log-likelihood and, if `order` is 1, its score as a row."""
        structure = self.structure
        coefficients = structure.coefficients(self.basis @ theta)

        def evaluate(block: Block) -> tuple[Ints, Floats]:
            here = Recursion(structure, block.steps, coefficients @ block.steps.design, order)
            rows = here.loglike[None]
            if order:
                scores = here.gradient[structure.predictor] * block.steps.design[structure.column]
                rows = np.vstack([rows, self.basis.T @ scores])
            subjects, owner = np.unique(block.subject, return_inverse=True)
            return subjects, sum_by(owner, rows[:, block.kind].T, len(subjects))

        out = np.zeros((self.subjects, 1 + len(theta) * order))
        for subjects, sums in map_blocks(evaluate, self.blocks):
            out[subjects] += sums
        return out[:, 0], out[:, 1:]

    def constant(self, predictors: Floats) -> Floats:
        """Return the coordinates at which the predictors are nearest to the given constants."""
        return (predictors[self.structure.predictor] * self.means[self.structure.column]) @ self.basis

    def mean_predictors(self, theta: Floats) -> Floats:
        """Return each linear predictor's mean over the steps."""
        return self.structure.coefficients(self.basis @ theta) @ self.means
