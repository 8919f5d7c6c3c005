"""Quadrature rules: over a standard normal vector, and over stretches of time."""

from dataclasses import dataclass
from functools import cache
from itertools import product

import numpy as np
from scipy.special import ndtri, roots_hermitenorm, roots_legendre

from .arrays import Floats, Ints, Timeline, expand, order_by


@dataclass(frozen=True)
class NormalRule:
    """`nodes`, one to a column, and `weights` that sum to one. A sparse rule has negative weights too."""

    nodes: Floats
    weights: Floats


@cache
def product_rule(counts: tuple[int, ...]) -> NormalRule:
    """Return the Gauss-Hermite product rule with the given number of nodes on each axis."""
    nodes, weights = np.empty((0, 1)), np.ones(1)
    for count in counts:
        at, share = roots_hermitenorm(count)
        nodes = np.vstack([np.repeat(nodes, count, axis=1), np.tile(at, len(weights))])
        weights = np.outer(weights, share / share.sum()).ravel()
    return NormalRule(nodes, weights)


@cache
def sparse_rule(depths: tuple[int, ...]) -> NormalRule:
    """Return Smolyak's combination of the product rules with ``2 l + 1`` nodes, where ``sum(l / depths) <= 1``.

    With every depth at least 2 it is exact for polynomials of degree 5, so for the information of a normal model.
    """
    levels: list[tuple[tuple[int, ...], float]] = [((), 0.0)]
    for depth in depths:
        levels = [
            ((*head, level), used + level / depth)
            for head, used in levels
            for level in range(int((1 - used) * depth + 1e-9) + 1)
        ]
    multiples: dict[tuple[int, ...], int] = {}
    for index, _ in levels:
        for lower in product(*((level, level - 1) if level else (0,) for level in index)):
            multiples[lower] = multiples.get(lower, 0) + (-1) ** (sum(index) - sum(lower))
    parts = [
        (m, product_rule.__wrapped__(tuple(2 * level + 1 for level in index))) for index, m in multiples.items() if m
    ]
    # Rules of odd order share their middle node.
    nodes, where = np.unique(np.hstack([rule.nodes for _, rule in parts]) + 0.0, axis=1, return_inverse=True)
    return NormalRule(nodes, np.bincount(where.ravel(), np.concatenate([m * rule.weights for m, rule in parts])))


@cache
def sampled_rule(count: int, scales: tuple[float, ...]) -> NormalRule:
    """Return `count` scrambled Sobol points in opposite pairs, from a normal that is wider by `scales`.

    Gauss-Hermite rules need a smooth integrand. This one also serves a sharp edge, and so quantiles.
    """
    from scipy.stats import qmc  # slow to import, and a fit does not need it

    half = ndtri(qmc.Sobol(len(scales), seed=0).random(count // 2)).T
    drawn = np.hstack([half, -half])
    nodes = np.array(scales)[:, None] * drawn
    weights = np.exp(((drawn**2 - nodes**2) / 2).sum(axis=0))
    return NormalRule(nodes, weights / weights.sum())


@dataclass(frozen=True)
class TimeRule:
    """Gauss-Legendre rules on stretches of time, split where the integrand is not smooth.

    Attributes
    ----------
    count : int
        The number of nodes on an unbroken stretch from `origin`. A shorter piece gets fewer.
    power : float
        Nodes are placed in ``t ** (1 / power)``, which tames a power of time at 0.
    breaks : ndarray
        Sorted times at which every stretch is split.
    own_breaks : Timeline
        Times at which the stretches of one subject are split.
    origin : float
        The time before which no stretch begins.
    """

    count: int
    power: float
    breaks: Floats
    own_breaks: Timeline
    origin: float = 0.0

    def nodes(self, subject: Ints, lower: Floats, upper: Floats) -> tuple[Ints, Floats, Floats]:
        """Return the stretch that each node belongs to, its time and its weight, in order of stretch and time."""
        stretch, start, stop = self._pieces(subject, lower, upper)
        start, stop = start ** (1 / self.power), stop ** (1 / self.power)
        share = (stop - start) / (upper[stretch] ** (1 / self.power) - self.origin ** (1 / self.power))
        counts = np.maximum(np.ceil(self.count * np.sqrt(share) - 1e-6), max(2, self.count // 4)).astype(int)
        piece, rank = expand(counts)
        at, weight = _legendre(self.count)[:, (counts * (counts - 1) // 2)[piece] + rank]
        width = (stop - start)[piece]
        x = start[piece] + width * at
        time = x**self.power
        return stretch[piece], time, weight * width * self.power * time / x

    def _pieces(self, subject: Ints, lower: Floats, upper: Floats) -> tuple[Ints, Floats, Floats]:
        stretch = np.flatnonzero(upper > lower * (1 + 1e-13))
        # A break within rounding error of an end would add a piece or not, depending on the time unit.
        subject, low, high = subject[stretch], lower[stretch] * (1 + 1e-9), upper[stretch] * (1 - 1e-9)
        owners, starts = [stretch], [lower[stretch]]
        for times, first, last in (
            (self.breaks, np.searchsorted(self.breaks, low, "right"), np.searchsorted(self.breaks, high)),
            (
                self.own_breaks.keys.imag,
                self.own_breaks.search(subject, low, True),
                self.own_breaks.search(subject, high),
            ),
        ):
            owner, rank = expand(np.maximum(last - first, 0))
            owners.append(stretch[owner])
            starts.append(times[first[owner] + rank])
        stretch, start = np.concatenate(owners), np.concatenate(starts)
        order = order_by(stretch, start)
        stretch, start = stretch[order], start[order]
        stop = upper[stretch]
        continues = stretch[1:] == stretch[:-1]
        stop[:-1][continues] = start[1:][continues]
        kept = stop > start
        return stretch[kept], start[kept], stop[kept]


@cache
def _legendre(most: int) -> Floats:
    """Return the nodes and weights on (0, 1) of the rules of order 1 to `most`, end to end."""
    at, weight = np.hstack([roots_legendre(order) for order in range(1, most + 1)])
    return np.array([(at + 1) / 2, weight / 2])
