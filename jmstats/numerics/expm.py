"""Exponentials of many rate matrices at once, with their derivatives by the logarithms of the rates.

Shifting a rate matrix by its largest exit rate leaves no negative entry, so its power series has no cancellation:
every entry keeps its relative accuracy, whatever the eigenvalues. The matrices lie along the last axis.
"""

from dataclasses import dataclass, fields, replace

import numpy as np
from scipy.special import gammaln

from .arrays import Floats, Ints, Mask

# A rate this small changes nothing else, and what it collects measures the time spent in its state.
TRACE = 2.0**-100
# Terms are taken in stages, each on the matrices that still need it.
_STAGE = 4
# Above this norm, squaring is cheaper than more terms.
_LARGE = 24.0
_LARGEST = 1e100
_SQUARED_NUMBERS = 100_000
# Further terms that take a series to rounding error, before it is squared.
_EXTRA = 6
_LOG_FACTORIALS = gammaln(np.arange(1, 400))
_COEFFICIENTS = np.exp(-_LOG_FACTORIALS)
# The largest norm at which each term is under 1e-10. A few more terms follow it.
_REACH = np.exp((np.log(1e-10) + _LOG_FACTORIALS[1:]) / np.arange(1, len(_LOG_FACTORIALS)))


@dataclass(frozen=True)
class Generators:
    """Rate matrices, each already multiplied by its length of time.

    Rate `s` takes ``drain[s]`` from the diagonal at ``origin[s]``, and adds ``flow[s]``, which is all of that or none,
    to the entry (``origin[s]``, ``target[s]``). Only paths within the states marked in `keep` count, so that an
    improbable path is not lost beside probable ones that the data rule out.
    """

    origin: Ints
    target: Ints
    flow: Floats
    drain: Floats
    keep: Mask

    def take(self, columns: Ints) -> "Generators":
        """Select matrices."""
        flow, drain, keep = (a.take(columns, axis=1) for a in (self.flow, self.drain, self.keep))
        return replace(self, flow=flow, drain=drain, keep=keep)


@dataclass(frozen=True)
class Product:
    """``left @ expm(G) @ right`` and its parts, all to be multiplied by ``exp(scale)``.

    From order 0, ``forward`` is ``left @ expm(G)``. From order 1, `gradient` holds the product's derivatives.
    At order 2 there is the `hessian`, and `forward` has a further
    row for its derivative by each rate; `backward`, if asked for, is the same for ``expm(G) @ right``.
    """

    scale: Floats
    forward: Floats
    gradient: Floats
    hessian: Floats
    backward: Floats


def exponential(generators: Generators) -> tuple[Floats, Floats]:
    """Return the whole matrices, and the logarithm of a factor by which each is to be multiplied."""
    size, count = generators.keep.shape
    rows = np.broadcast_to(np.eye(size)[:, :, None], (size, size, count))
    found = product(generators, rows, rows[0], 0)
    return found.forward, found.scale


def product(generators: Generators, left: Floats, right: Floats, order: int, backward: bool = False) -> Product:
    """Multiply each exponential by a row on its left and a column on its right.

    Parameters
    ----------
    generators : Generators
    left : ndarray
        Shape (1, states, matrices). At order 0 there may be several rows.
    right : ndarray
        Shape (states, matrices).
    order : int
        The highest derivative wanted.
    backward : bool
        At order 2, also differentiate ``expm(G) @ right``.

    Returns
    -------
    Product
    """
    used = np.asarray(generators.keep.any(axis=1))
    used[0] |= not used.any()
    place, kept = np.cumsum(used) - 1, generators.keep
    origin, target = generators.origin, generators.target
    flow, drain = generators.flow * (kept[origin] & kept[target]), generators.drain * kept[origin]
    small = Generators(place[origin].clip(0), place[target].clip(0), flow, drain, kept[used])
    left, right = left[:, used] * small.keep, right[used] * small.keep
    norm = _shift(small)[2]
    large = np.flatnonzero(~(norm <= _LARGE))
    calm = small
    if len(large):
        calm = replace(small, flow=np.where(norm <= _LARGE, flow, 0), drain=np.where(norm <= _LARGE, drain, 0))
    found = _series(calm, left, right, order, backward, 0)
    # Every level of squaring is remembered, so only so many matrices are squared at once.
    most = max(_SQUARED_NUMBERS // ((len(origin) + 1) * (len(right) + 1) ** 2), 1)
    for first in range(0, len(large), most):
        some = large[first : first + most]
        squared = _squaring(small.take(some), left[..., some], right[:, some], order, backward)
        for field in fields(Product):
            if (whole := getattr(found, field.name)).size:
                whole[..., some] = getattr(squared, field.name)

    def widened(rows: Floats) -> Floats:
        wide = np.zeros((len(rows), *kept.shape))
        wide[:, used] = rows
        return wide

    return replace(found, forward=widened(found.forward), backward=widened(found.backward))


def _shift(generators: Generators) -> tuple[Floats, Floats, Floats]:
    """Return the shift that leaves no negative entry, the shifted diagonal, and the largest row sum."""
    leaves = (np.arange(len(generators.keep))[:, None] == generators.origin).astype(float)
    exits = leaves @ generators.drain
    shift = exits.max(axis=0)
    diagonal = (shift - exits) * generators.keep
    return shift, diagonal, (diagonal + leaves @ generators.flow).max(axis=0)


def _series(generators: Generators, left: Floats, right: Floats, order: int, backward: bool, extra: int) -> Product:
    """Sum the power series, differentiating by the matrix's entries, which are then combined into rates."""
    size, count = generators.keep.shape
    shift, diagonal, norm = _shift(generators)
    # The series of an entry starts only at the length of the shortest path to it.
    terms = np.searchsorted(_REACH, norm) + 1 + max(size - 1, 3) + extra
    stages = (-(-terms // _STAGE)).astype(np.int8)
    rank = np.argsort(-stages, kind="stable")
    active = count - np.cumsum(np.bincount(stages))[:-1]
    origin, target, flow, drain = generators.origin, generators.target, generators.flow, generators.drain
    flowing = flow.any(axis=1)
    matrix = np.zeros((size, size, count))
    for s in np.flatnonzero(flowing):
        matrix[origin[s], target[s]] += flow[s]
    matrix[np.arange(size), np.arange(size)] += diagonal
    pattern = np.eye(size, dtype=bool)
    pattern[origin[flowing], target[flowing]] = True
    entry = np.cumsum(pattern).reshape(size, size) - 1
    moved, stayed = entry[origin, target], entry[origin, origin]
    matrix, left, right = (a.take(rank, axis=-1) for a in (matrix, left, right))
    back = np.empty(count, int)
    back[rank] = np.arange(count)
    ahead, behind, sums = (
        a.take(back, axis=-1) for a in _powers(matrix, left, right, pattern, active, order, backward)
    )

    def by_rate(values: Floats) -> Floats:
        out = values[stayed]
        out *= -drain[:, None]
        out[flowing] += values[moved[flowing]] * flow[flowing, None]
        return out

    none = np.empty((0, size, count))
    if order == 0:
        return Product(-shift, ahead, none, none, none)
    gradient = sums[moved, 0] * flow - sums[stayed, 0] * drain
    if order == 1:
        return Product(-shift, ahead, gradient, none, none)
    half = by_rate(by_rate(sums[:, 1:]).swapaxes(0, 1))
    hessian = half + half.swapaxes(0, 1)
    hessian[np.arange(len(origin)), np.arange(len(origin))] += gradient
    ahead = np.concatenate([ahead[:1], by_rate(ahead[1:])])
    behind = np.concatenate([behind[:1], by_rate(behind[1:])]) if backward else none
    return Product(-shift, ahead, gradient, hessian, behind)


def _powers(
    matrix: Floats, left: Floats, right: Floats, pattern: Mask, active: Ints, order: int, backward: bool
) -> tuple[Floats, Floats, Floats]:
    """Run the series for matrices sorted by the terms they need; ``active[k]`` of them take part in stage `k`.

    With ``x[m] = left @ A**m`` and ``z[m] = right / m! + A @ z[m + 1]``, the derivative by the entry (i, j) is the
    sum of ``x[m][i] * z[m + 1][j]``. Carrying the derivatives of `x` as further rows gives half of the second ones.
    """
    size, count = right.shape
    rows, columns = np.nonzero(pattern)
    tangents = 1 + np.arange(len(rows))
    z = np.zeros((1 + len(rows) * backward, size, count))
    tails = {}
    for stage in reversed(range(len(active) * (order > 0))):
        n = active[stage]
        a, here, tails[stage] = matrix[..., :n], z[..., :n], np.empty((_STAGE, size, n))
        constants = _COEFFICIENTS[stage * _STAGE : (stage + 1) * _STAGE, None, None] * right[:, :n]
        for m in reversed(range(_STAGE)):
            tails[stage][m] = here[0]
            here = np.einsum("ijn,rjn->rin", a, here)
            here[0] += constants[m]
            if backward:
                here[tangents, rows] += tails[stage][m][columns]
        z[..., :n] = here

    x = np.concatenate([left, np.zeros((len(rows) * (order == 2), size, count))])
    ahead, sums = np.zeros(x.shape), np.zeros((len(rows) * (order > 0), len(x), count))
    ends = np.searchsorted(rows, np.arange(size + 1))
    space = np.empty((_STAGE, x.size))
    for stage, n in enumerate(active):
        a, powers = matrix[..., :n], space[:, : len(x) * size * n].reshape(_STAGE, len(x), size, n)
        for m in range(_STAGE):
            if stage or m:
                np.einsum("rin,ijn->rjn", x[..., :n], a, out=powers[m])
                if order == 2:
                    powers[m][tangents, columns] += x[0, rows, :n]
            else:
                powers[0] = x
            x = powers[m]
        weights = _COEFFICIENTS[stage * _STAGE : (stage + 1) * _STAGE]
        ahead[..., :n] += (weights @ powers.reshape(_STAGE, -1)).reshape(x.shape)
        for i in range(size * (order > 0)):
            own = slice(ends[i], ends[i + 1])
            sums[own, :, :n] += np.einsum("men,mrn->ern", tails[stage][:, columns[own]], powers[:, :, i])
    return ahead, z, sums


def _squaring(generators: Generators, left: Floats, right: Floats, order: int, backward: bool) -> Product:
    """Square the exponential of a short time, then carry the product's derivative back down to that time.

    Squaring doubles any error in a row's sum, which would swamp slow rates beside fast ones. So what is lost goes to
    a further state, and each row is made to sum to one again, for as long as much of the probability is left.
    """
    (rates, count), size = generators.flow.shape, len(generators.keep) + 1
    shift = _shift(generators)[0]
    usable = shift < _LARGEST
    halvings = np.ceil(np.log2(np.where(usable, shift, 2) / 2)).astype(int)
    flow, drain = (np.where(usable, a, 0) * 0.5**halvings for a in (generators.flow, generators.drain))
    parts, keep = np.vstack([flow, drain - flow]), np.vstack([generators.keep, np.ones(count, bool)])
    origin, target = np.tile(generators.origin, 2), np.r_[generators.target, np.full(rates, size - 1)]
    short = Generators(origin, target, parts, parts, keep).take(np.tile(np.arange(count), size))
    units = np.repeat(np.eye(size), count, axis=1)[None] * short.keep
    base = _series(short, units, units[0], 2 * (order == 2), False, _EXTRA)
    rows = np.concatenate([base.forward[:1], base.forward[1 : 1 + rates] + base.forward[1 + rates :]])
    matrix = np.ascontiguousarray((rows * np.exp(base.scale)).reshape(-1, size, size, count).swapaxes(1, 2))
    scale, conserved, levels = np.where(usable, 0, np.nan), np.ones(count, bool), []
    for level in range(halvings.max()):
        at = np.flatnonzero(halvings > level)
        here = matrix.take(at, axis=-1)
        square = np.einsum("rikn,kjn->rijn", here, here[0])
        square[1:] += np.einsum("ikn,rkjn->rijn", here[0], here[1:])
        top = square[0, :-1, :-1].max(axis=(0, 1))
        whole = conserved[at] = conserved[at] & (top > 1e-3)
        top[whole] = 1
        square[:, :, -1] *= whole
        square /= np.where(whole, np.maximum(square[0].sum(axis=1), 0.5), top)[:, None]
        shares = square[0] * whole
        square[1:] -= shares * square[1:].sum(axis=2, keepdims=True)
        matrix[..., at], scale[at] = square, 2 * scale[at] + np.log(top)
        levels.append((at, here, top, shares))
    inner = matrix[:, :-1, :-1]
    if order == 0:
        return replace(base, scale=scale, forward=np.einsum("rin,ijn->rjn", left, inner[0]))

    weight, half = np.zeros(matrix.shape[1:]), np.zeros((len(matrix) - 1, len(matrix) - 1, count))
    weight[:-1, :-1] = left[0][:, None] * right
    for at, here, top, shares in reversed(levels):
        outer = weight.take(at, axis=-1) / top
        outer -= (outer * shares).sum(axis=1, keepdims=True)
        turned = np.einsum("rikn,ijn->rkjn", here, outer)
        half[..., at] += np.einsum("skjn,tkjn->stn", turned[1:], here[1:])
        weight[..., at] = turned[0] + np.einsum("ijn,kjn->ikn", outer, here[0])
    column = weight.swapaxes(0, 1).reshape(size, -1) * short.keep * np.exp(base.scale)
    base = _series(short, units, column, order, False, _EXTRA)
    gradient = base.gradient.reshape(2, rates, size, count).sum(axis=(0, 2))
    if order == 2:
        half = half + half.swapaxes(0, 1) + base.hessian.reshape(2, rates, 2, rates, size, count).sum(axis=(0, 2, 4))
    ahead, behind = np.einsum("in,rijn->rjn", left[0], inner), np.einsum("rijn,jn->rin", inner, right)
    return Product(scale, ahead, gradient, half, behind)
