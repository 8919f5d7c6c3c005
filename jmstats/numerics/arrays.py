"""Array types, and sums and searches over rows that belong to subjects."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

# NumPy's stubs differ between the supported versions, so these aliases document a dtype without enforcing it.
Floats: TypeAlias = NDArray[Any]
Ints: TypeAlias = NDArray[Any]
Mask: TypeAlias = NDArray[Any]


def sum_by(owner: Ints, values: Floats, count: int) -> Floats:
    """Add up the rows of `values` that share an owner, for owners 0 to ``count - 1``."""
    if values.ndim == 1:
        return np.bincount(owner, values, count).astype(float, copy=False)
    out = np.empty((count, *values.shape[1:]))
    for column in np.ndindex(values.shape[1:]):
        out[(slice(None), *column)] = np.bincount(owner, values[(slice(None), *column)], count)
    return out


def run_starts(owner: Ints) -> Mask:
    """Mark the first row of each run of equal values."""
    first = np.ones(len(owner), bool)
    first[1:] = owner[1:] != owner[:-1]
    return first


def expand(counts: Ints) -> tuple[Ints, Ints]:
    """Give each of ``counts.sum()`` items its owner and its rank within that owner."""
    owner = np.repeat(np.arange(len(counts)), counts)
    return owner, np.arange(len(owner)) - (np.cumsum(counts) - counts)[owner]


def repeat_subjects(subject: Ints, copies: Ints) -> tuple[Ints, Ints]:
    """Give each copy of a subject that subject's rows, which are sorted: return the copy and the row."""
    first, last = np.searchsorted(subject, copies), np.searchsorted(subject, copies, "right")
    copy, rank = expand(last - first)
    return copy, first[copy] + rank


def padded(first: Ints, count: Ints, spare: int = 0) -> tuple[Ints, Mask]:
    """Index runs of rows as a rectangle, with -1 in the padding, and mark what is not padding."""
    rank = np.arange(count.max(initial=0) + spare)
    present = rank < count[:, None]
    return np.where(present, first[:, None] + rank, -1), present


def cross_products(columns: Sequence[Floats], subject: Ints, count: int) -> Floats:
    """Sum the products of columns over each subject's rows, which lie together: (columns, columns, subjects)."""
    gram, starts = np.zeros((len(columns), len(columns), count)), np.flatnonzero(run_starts(subject))
    edges = np.r_[starts, len(subject)]
    # A few thousand subjects at a time keeps the products in cache.
    for first in range(0, len(starts), 2048):
        own = starts[first : first + 2048]
        block = np.array([column[own[0] : edges[first + len(own)]] for column in columns])
        gram[:, :, subject[own]] = [np.add.reduceat(column * block, own - own[0], axis=1) for column in block]
    return gram


def order_by(owner: Ints, time: Floats) -> Ints:
    """Return the stable order by owner, then time."""
    # Complex numbers sort by real then imaginary part, and a stable sort is linear on rows already in order.
    return np.argsort(_keys(owner, time), kind="stable")


def weighted_quantile(values: Floats, weights: Floats | None, levels: ArrayLike) -> Floats:
    """Return the quantiles that `numpy.quantile` gives when each value is repeated `weights` times."""
    if weights is None or (weights == 1).all():
        return np.quantile(values, np.asarray(levels, float))
    order = np.argsort(values)
    ranked, ends = values[order], np.cumsum(weights[order])
    position = np.asarray(levels, float) * (ends[-1] - 1)
    low, high = (ranked[np.searchsorted(ends, at, "right")] for at in (np.floor(position), np.ceil(position)))
    return low + (position % 1) * (high - low)


def same_time(a: Floats, b: Floats, tolerance: float = 1e-9) -> Mask:
    """Tell which finite times are equal to rounding error, whatever their unit."""
    with np.errstate(invalid="ignore"):
        return np.abs(a - b) <= tolerance * np.minimum(np.abs(a), np.abs(b))


def _keys(owner: Ints, time: Floats) -> NDArray[np.complex128]:
    keys = np.empty(np.broadcast_shapes(np.shape(owner), np.shape(time)), complex)
    keys.real, keys.imag = owner, time
    return keys


@dataclass(frozen=True)
class Timeline:
    """Times sorted within owner, such as each subject's visits."""

    keys: NDArray[np.complex128]

    @classmethod
    def of(cls, owner: Ints, time: Floats) -> "Timeline":
        """Wrap rows that are already sorted by owner, then time."""
        return cls(_keys(owner, time))

    def search(self, owner: Ints, time: Floats, inclusive: bool = False) -> Ints:
        """Return the position just past the owner's rows before `time` (or at it, if `inclusive`)."""
        return np.searchsorted(self.keys, _keys(owner, time), "right" if inclusive else "left")

    def current(self, owner: Ints, time: Floats, inclusive: bool = False) -> Ints:
        """Return the owner's last row before `time`, or its first row if there is none that early."""
        row = self.search(owner, time, inclusive) - 1
        return row + ((row < 0) | (self.keys.real[row] != owner))
