"""The factors of a subject's density given its random effects, evaluated on a block of cases and nodes.

The random effects are ``b = L u`` with `u` standard normal, so a variance of zero is an ordinary point. Every
predictor is then ``sum(coefficient * feature * multiplier)``, where a multiplier is 1 or an element of `u`, and
the factors work with those coefficients alone. Axes are named n (cases), T (rows or times) and K (nodes); `u`
has shape (1 + q, n, K) and starts with a plane of ones.
"""

from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import numpy as np

from ..numerics.arrays import Floats, Ints, Mask
from .families import LOG_ROOT_2PI, Density, Kernel


@cache
def pairs(size: int) -> tuple[Ints, Ints, Ints]:
    """Return the two members of each distinct pair of multipliers, and a matrix of each pair's number."""
    first, second = np.triu_indices(size)
    number = np.empty((size, size), int)
    number[first, second] = number[second, first] = np.arange(len(first))
    return first, second, number


def by_case(left: Floats, right: Floats) -> Floats:
    """Multiply (a, n, T) by (n, T, K), case by case, giving (a, n, K)."""
    out = np.empty((len(left), len(right), right.shape[2]))
    np.matmul(left.transpose(1, 0, 2), right, out=out.transpose(1, 0, 2))
    return out


@dataclass(frozen=True)
class Slots:
    """One predictor's coefficients: their places in the vector of all, and what each multiplies.

    Those that multiply 1 come first, one for each of the leading features.
    """

    place: Ints
    feature: Ints
    multiplier: Ints

    @cached_property
    def fixed(self) -> int:
        """The number of features that no random effect multiplies."""
        return int((self.multiplier == 0).sum())

    def matrix(self, coefficients: Floats, features: int, size: int) -> Floats:
        """Arrange the coefficients by multiplier and feature."""
        matrix = np.zeros((size, features))
        matrix[self.multiplier, self.feature] = coefficients[self.place]
        return matrix

    def spread(self, by_feature: Floats, u: Floats, out: Floats) -> None:
        """Turn derivatives by feature, (features, n, K), into derivatives by coefficient."""
        out[: self.fixed] = by_feature[: self.fixed]
        for i in range(self.fixed, len(self.place)):
            np.multiply(by_feature[self.feature[i]], u[self.multiplier[i]], out=out[i])

    def gather(self, other: "Slots", tensor: Floats, size: int) -> Floats:
        """Pick second derivatives from a tensor by feature, feature and pair of multipliers."""
        pair = pairs(size)[2][self.multiplier[:, None], other.multiplier]
        return tensor[self.feature[:, None], other.feature, pair]


@dataclass(frozen=True)
class Linear:
    """A predictor's features, (features, n, T), and its coefficients."""

    x: Floats
    slots: Slots

    def affine(self, coefficients: Floats, size: int) -> Floats:
        """Return the predictor's constant and its loading on each element of `u`, (1 + q, n, T)."""
        matrix = self.slots.matrix(coefficients, len(self.x), size)
        return (matrix @ self.x.reshape(len(self.x), self.x.shape[1] * self.x.shape[2])).reshape(
            size, *self.x.shape[1:]
        )

    def curvature(self, other: "Linear", moments: Floats, size: int) -> Floats:
        """Sum feature times feature times `moments`, (pairs, n, T). `other` is this one, or has no random part."""
        fixed, moments = self.slots.fixed, moments.reshape(len(moments), -1)
        left, right = (x.reshape(len(x), moments.shape[1]) for x in (self.x, other.x))
        tensor = np.zeros((len(left), len(right), len(moments)))
        tensor[:fixed, :, 0] = (left[:fixed] * moments[0]) @ right.T
        for i in range(fixed, len(left)):
            tensor[i] = right @ (left[i] * moments).T
        if other is self:
            tensor[:fixed, fixed:] = tensor[fixed:, :fixed].transpose(1, 0, 2)
        return self.slots.gather(other.slots, tensor, size)


class Normal:
    """Gaussian measurements, reduced to each case's `count` and cross-products of (features, response)."""

    def __init__(self, gram: Floats, count: Floats, slots: Slots, log_sd: int, coefficients: Floats, size: int) -> None:
        self.gram, self.slots, self.size = gram, slots, size
        self.place = np.append(slots.place, log_sd)
        self.count, self.precision = count[:, None], np.exp(-2 * coefficients[log_sd])
        self.constant = -self.count * (coefficients[log_sd] + LOG_ROOT_2PI)
        residual = -slots.matrix(coefficients, len(gram), size)
        residual[0, -1] = 1
        # Each feature's product with the residual, and the residual's square, as forms in u.
        self.products = (self.precision * residual) @ gram
        self.squares = (residual @ self.products.reshape(len(gram), -1)).reshape(size, size, -1)

    def log_density(self, u: Floats) -> Floats:
        """Return the log density at each node, (n, K)."""
        # With a tiny residual SD the form's terms are huge and cancel. Expanding about one node makes their rounding
        # error the same at every node, so that it leaves the posterior masses alone.
        centre = u[:, :, u.shape[2] // 2]
        shift, slope = u[1:] - centre[1:, :, None], np.einsum("ijn,jn->in", self.squares, centre)
        change = by_case(self.squares[1:, 1:].transpose(0, 2, 1), shift.transpose(1, 0, 2))
        change += 2 * slope[1:, :, None]
        self.sum_of_squares = np.einsum("jnk,jnk->nk", change, shift)
        self.sum_of_squares += np.einsum("in,in->n", slope, centre)[:, None]
        return self.constant - 0.5 * self.sum_of_squares

    def scores(self, u: Floats, out: Floats) -> None:
        """Write the derivative by each coefficient, (coefficients, n, K)."""
        self.slots.spread(by_case(self.products[:-1].transpose(0, 2, 1), u.transpose(1, 0, 2)), u, out[:-1])
        np.subtract(self.sum_of_squares, self.count, out=out[-1])

    def hessian(self, mass: Floats, score: Floats) -> Floats:
        """Return the expected second derivatives, given each node's `mass` times each pair of multipliers."""
        moments = np.einsum("pnk->np", mass)
        out = np.empty((len(score), len(score)))
        out[:-1, :-1] = -self.precision * self.slots.gather(self.slots, self.gram @ moments, self.size)
        out[-1] = out[:, -1] = -2 * score
        out[-1, -1] -= 2 * self.count[:, 0] @ moments[:, 0]
        return out


class Hazard:
    """One cause: minus its hazard summed over quadrature times, and its log hazard at the last time if `event`.

    Only the times marked in `centring`, (n, T), have a say in where the nodes go. By default all do.
    """

    unit = 1.0

    def __init__(
        self, linear: Linear, log_weight: Floats, event: Floats, centring: Mask | None, coefficients: Floats, size: int
    ) -> None:
        self.centring = centring
        self.linear, self.event, self.size, self.place = linear, event, size, linear.slots.place
        self.affine = linear.affine(coefficients, size)
        self.at_event = self.affine[:, :, -1] * event
        self.affine[0] += log_weight

    def pull(self, u: Floats) -> tuple[Floats, Floats]:
        """Return the gradient in `u`, (q, n), and the stiffness of each time, at one point (1 + q, n)."""
        rate = np.exp(np.minimum(np.einsum("jnt,jn->nt", self.affine, u), 300))
        at_event = self.at_event[1:]
        if self.centring is not None:
            rate, at_event = rate * self.centring, at_event * self.centring[:, -1]
        return at_event - np.einsum("jnt,nt->jn", self.affine[1:], rate), rate

    def log_density(self, u: Floats) -> Floats:
        """Return the log density at each node, (n, K)."""
        rate = self.affine.transpose(1, 2, 0) @ u.transpose(1, 0, 2)
        # Nodes this far out have no mass; the cap only keeps 0 * inf away.
        self.rate = np.exp(np.minimum(rate, 300, out=rate), out=rate)
        return np.einsum("jn,jnk->nk", self.at_event, u) - np.ones(rate.shape[1]) @ rate

    def scores(self, u: Floats, out: Floats) -> None:
        """Write the derivative by each coefficient, (coefficients, n, K)."""
        # The last time has no weight in the integral, so its row can carry the event for a moment.
        self.rate[:, -1] = -self.event[:, None]
        self.linear.slots.spread(by_case(-self.linear.x, self.rate), u, out)
        self.rate[:, -1] = 0

    def hessian(self, mass: Floats, score: Floats) -> Floats:
        """Return the expected second derivatives, given each node's `mass` times each pair of multipliers."""
        return -self.linear.curvature(self.linear, by_case(mass, self.rate.transpose(0, 2, 1)), self.size)


class Rows:
    """Measurements of any family, one by one. Only the first of the `channels` depends on the random effects.

    With `has_sd`, the last channel is a log SD, which is the `unit` in which the predictor moves far.
    """

    def __init__(
        self,
        kernel: Kernel,
        has_sd: bool,
        ends: Floats,
        present: Mask,
        channels: list[Linear],
        coefficients: Floats,
        size: int,
    ) -> None:
        self.kernel, self.ends, self.channels, self.size = kernel, ends[..., None], channels, size
        self.present = present.astype(float)
        self.place = np.concatenate([channel.slots.place for channel in channels])
        self.affine = channels[0].affine(coefficients, size)
        self.others = [channel.affine(coefficients, 1)[0, :, :, None] for channel in channels[1:]]
        self.unit = np.exp(coefficients[self.place[-1]]) if has_sd else 1.0
        edges = np.cumsum([0, *(len(channel.slots.place) for channel in channels)])
        self.spans = list(map(slice, edges, edges[1:]))

    def _density(self, u: Floats) -> Density:
        return self.kernel(*self.ends, self.affine.transpose(1, 2, 0) @ u.transpose(1, 0, 2), *self.others)

    def pull(self, u: Floats) -> tuple[Floats, Floats]:
        """Return the gradient in `u`, (q, n), and the stiffness of each row, at one point (1 + q, n)."""
        density = self._density(u[..., None])
        return np.einsum("jnt,nt->jn", self.affine[1:], density.first[0][..., 0]), density.stiffness[..., 0]

    def log_density(self, u: Floats) -> Floats:
        """Return the log density at each node, (n, K)."""
        self.density = self._density(u)
        return by_case(self.present[None], self.density.value)[0]

    def scores(self, u: Floats, out: Floats) -> None:
        """Write the derivative by each coefficient, (coefficients, n, K). Padding has features of zero."""
        for channel, first, span in zip(self.channels, self.density.first, self.spans):
            channel.slots.spread(by_case(channel.x, first), u, out[span])

    def hessian(self, mass: Floats, score: Floats) -> Floats:
        """Return the expected second derivatives, given each node's `mass` times each pair of multipliers."""
        out = np.empty((len(score), len(score)))
        for (c, d), second in self.density.second.items():
            needed: Any = slice(None if d == 0 else self.size)
            moments = by_case(mass[needed], np.broadcast_to(second, self.density.value.shape).transpose(0, 2, 1))
            block = self.channels[c].curvature(self.channels[d], moments, self.size)
            out[self.spans[c], self.spans[d]], out[self.spans[d], self.spans[c]] = block, block.T
        return out
