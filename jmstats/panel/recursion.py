"""The forward recursion over a block of steps, which serves every kind of observation, and its derivatives."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from ..numerics.arrays import Floats, Ints
from ..numerics.chains import recur
from ..numerics.expm import Product, exponential, product
from ..numerics.parallel import map_blocks
from .observation import Observation, generators
from .steps import Steps, split
from .structure import Structure


class Recursion:
    """One block at one value of the linear predictors, differentiated up to `order`.

    `before` is the distribution of the state at the start of each step, given the records so far, and `after`
    the relative likelihood of the later records in each state at its end. Where steps stand alone both are known
    at once; in chains they are passed along by the steps' whole matrices.
    """

    def __init__(self, structure: Structure, steps: Steps, predictors: Floats, order: int) -> None:
        self.steps, self.order = steps, order
        self.generators = generators(structure, steps, predictors)
        self.seen = Observation.of(structure, steps, predictors)
        begins = steps.begins
        self.chained = not begins.all()
        self.before = ((np.arange(structure.graph.size)[:, None] == steps.start) | steps.opening).astype(float)
        if self.chained:
            self.paths, scale = exponential(self.generators)
            matrices = self.seen.forward(self.paths)
            first = np.einsum("in,ijn->jn", self.before, matrices)
            filtered = recur(matrices * ~begins, first[None], normalise=True)[0]
            self.before += np.roll(filtered, 1, axis=1) * ~begins
            self.total = np.einsum("in,ijn->n", self.before, matrices)
            # States that the past rules out are dropped: their future can be too likely to represent.
            self.links = matrices * (((self.before > 1e-280) & ~begins) / self.total)[:, None]
        else:
            scale, self.total = self.product.scale, np.einsum("jn,jn->n", self.product.forward[0], self.right)
        self.loglike = np.log(self.total) + scale

    @cached_property
    def after(self) -> Floats:
        """The likelihood of the rest of the chain in each state, relative to its average."""
        ends = np.broadcast_to(np.roll(self.steps.begins, -1), self.before.shape).astype(float)
        if not self.chained:
            return ends
        later = np.roll(self.links, -1, axis=2).swapaxes(0, 1)
        return np.ascontiguousarray(recur(later[..., ::-1], ends[None, :, ::-1])[0, :, ::-1])

    @cached_property
    def right(self) -> Floats:
        """The same, from just before the step's own observation."""
        return self.seen.backward(self.after)

    @cached_property
    def product(self) -> Product:
        """The paths within each step."""
        return product(self.generators, self.before[None], self.right, self.order, self.chained and self.order == 2)

    @cached_property
    def posterior(self) -> Floats:
        """The distribution of the true state at the end of each step, given all the records."""
        return self.seen.forward(self.product.forward[0]) * self.after / self.total

    @cached_property
    def jumped(self) -> Floats:
        """The probability that each move is the one that happened at the instant of the observation."""
        return self.product.forward[0, self.seen.origin] * self._landing

    @cached_property
    def gradient(self) -> Floats:
        """The derivative of the log-likelihood by each step's predictors."""
        gradient = np.concatenate([self.jumped, np.einsum("ajn,jn->an", self.seen.slopes, self.posterior)])
        gradient[: len(self.product.gradient)] += self.product.gradient / self.total
        return gradient

    def hessian(self) -> Floats:
        """Return the second derivatives of the log-likelihood by the predictors of one step."""
        seen, paths, gradient = self.seen, self.product, self.gradient
        moves, rates = len(seen.origin), len(paths.gradient)
        hessian = -gradient[:, None] * gradient
        hessian[:rates, :rates] += paths.hessian / self.total
        hessian[np.arange(moves), np.arange(moves)] += self.jumped
        at = np.flatnonzero(self.steps.jump)
        cross = paths.forward[1:].take(at, axis=2)[:, seen.origin] * self._landing[:, at]
        hessian[:rates, :moves, at] += cross
        hessian[:moves, :rates, at] += cross.swapaxes(0, 1)
        if len(seen.slopes):
            own = self._onward[1 : 1 + rates].copy()
            own[moves:] -= self._onward[0] * seen.slopes[: rates - moves]
            cross = np.einsum("sjn,ajn->san", own, seen.slopes * self.after)
            hessian[:rates, moves:] += cross
            hessian[moves:, :rates] += cross.swapaxes(0, 1)
            hessian[moves:, moves:] += seen.curvature(self.posterior)
        return hessian

    def past_slopes(self, predictor: Ints, design: Floats) -> Floats:
        """Differentiate `before`, not normalised again, by coefficients: each a `predictor` and a row of `design`."""
        if not self.chained:
            return np.zeros((len(design), *self.before.shape))
        slopes = recur(self.links, self._onward[1 + predictor] * design[:, None])
        return np.roll(slopes, 1, axis=2) * ~self.steps.begins

    def future_slopes(self) -> Floats:
        """Return how each step's score varies with the state at its start, times that state's likelihood."""
        paths = self.product.backward
        slopes = np.einsum("ijn,ajn->ain", self.paths, self.seen.backward_slopes(self.after))
        slopes[: len(paths) - 1] += paths[1:]
        return (slopes - self.gradient[:, None] * paths[0]) / self.total

    @cached_property
    def _landing(self) -> Floats:
        return self.seen.jumps * (self.seen.chance * self.after / self.total)[self.seen.target]

    @cached_property
    def _onward(self) -> Floats:
        return self.seen.forward_slopes(self.product.forward) / self.total


def sweep(
    structure: Structure, steps: Steps, params: Floats, order: int, read: Callable[[Recursion], Floats]
) -> Floats:
    """Run the recursion at the user's parameters, and collect what `read` gives for each step."""
    coefficients = structure.coefficients(params[structure.parameter])

    def run(members: Ints) -> Floats:
        own = steps.take(members)
        return read(Recursion(structure, own, coefficients @ own.design, order))

    blocks = [members for kind in split(steps, structure) for members in kind]
    found = np.concatenate(map_blocks(run, blocks), axis=-1)
    return found.take(np.argsort(np.concatenate(blocks), kind="stable"), axis=-1)
