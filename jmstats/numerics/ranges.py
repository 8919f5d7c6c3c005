"""Matrices whose rows are each one run of ones, and their products in linear time.

The columns are the rises of a step function, in one or several strata. *Level* k is the sum of the first k columns,
counted only within the stratum of the last of them, and level 0 is zero in every stratum. Row i of such a matrix A
takes level ``stop[i]`` less level ``start[i]``.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.linalg import lapack

from .arrays import Floats, Ints, Mask, run_starts


@dataclass(frozen=True)
class StepColumns:
    """Columns in order of their `stratum`, (columns,), and within it of time."""

    stratum: Ints

    def __len__(self) -> int:
        return len(self.stratum)

    @cached_property
    def is_first(self) -> Mask:
        """Which columns begin a stratum."""
        return run_starts(self.stratum)

    @cached_property
    def first_of_stratum(self) -> Ints:
        """The column with which each one's stratum begins."""
        return np.maximum.accumulate(np.arange(len(self)) * self.is_first)

    def levels(self, values: Floats) -> Floats:
        """Sum up within strata, from (columns,) to (1 + columns,)."""
        return np.concatenate([[0.0], self._running_sums(values, backward=False)])

    def by_column(self, by_level: Floats) -> Floats:
        """Convert a derivative by the levels, (1 + columns,), to one by the columns, (columns,)."""
        return self._running_sums(by_level[1:], backward=True)

    def differences(self, levels: Floats) -> Floats:
        """Undo `levels`, given all but level 0."""
        return np.where(self.is_first, levels, np.diff(levels, prepend=0))

    def by_level(self, by_column: Floats) -> Floats:
        """Undo `by_column`, but for level 0."""
        return by_column - self.of_next(by_column)

    def of_next(self, values: Floats) -> Floats:
        """Give each column the value of the next in its stratum, or 0 if it is the last."""
        return np.roll(values * ~self.is_first, -1)

    def level_within(self, count: Ints, stratum: Ints) -> Ints:
        """Return the level of a `stratum` after the first `count` columns: 0 if none of them is its own."""
        return np.where(np.r_[-1, self.stratum][count] == stratum, count, 0)

    def take(self, kept: Mask) -> tuple["StepColumns", Ints]:
        """Select columns. Also return what each level becomes, (1 + columns,)."""
        columns = StepColumns(self.stratum[kept])
        return columns, np.r_[0, columns.level_within(np.cumsum(kept), self.stratum)]

    def _running_sums(self, values: Floats, backward: bool) -> Floats:
        if len(self) == 0 or self.stratum[0] == self.stratum[-1]:
            return np.cumsum(values[::-1], dtype=float)[::-1] if backward else np.cumsum(values, dtype=float)
        # Sums that start again in each stratum solve a bidiagonal system, and lose no digits to an earlier stratum.
        sums, _ = lapack.dtbtrs(self._differencing, values, uplo="L", trans="T" if backward else "N", diag="U")
        return np.asarray(sums)

    @cached_property
    def _differencing(self) -> Floats:
        return np.asfortranarray([np.ones(len(self)), np.append(self.is_first[1:] - 1.0, 0)])


@dataclass(frozen=True)
class WeightedRanges:
    """The matrix A, with a weight for each row.

    Attributes
    ----------
    start, stop : (rows,)
        The two levels of each row, which are equal if it is empty.
    weights : (rows,)
    columns : StepColumns
    """

    start: Ints
    stop: Ints
    weights: Floats
    columns: StepColumns

    def __len__(self) -> int:
        return len(self.start)

    @property
    def first_column(self) -> Ints:
        """The first column of each row, of which none may be empty. Its last is ``stop - 1``."""
        return np.where(self.start > 0, self.start, self.columns.first_of_stratum[self.stop - 1])

    def totals(self, values: Floats) -> Floats:
        """Return ``A @ values``, from (columns,) to (rows,)."""
        return self.between(self.columns.levels(values))

    def between(self, levels: Floats) -> Floats:
        """Return the same, given the levels of the values."""
        return levels[self.stop] - levels[self.start]

    def scatter(self, values: Floats) -> Floats:
        """Return ``A.T @ values``, from (rows,) to (columns,)."""
        return self.columns.by_column(self.to_levels(values))

    def to_levels(self, values: Floats) -> Floats:
        """Return the derivative of ``values @ between(levels)`` by the levels, (1 + columns,)."""
        size = len(self.columns) + 1
        return np.bincount(self.stop, values, size) - np.bincount(self.start, values, size)

    def take(self, rows: Mask | Ints) -> "WeightedRanges":
        """Select rows."""
        return WeightedRanges(self.start[rows], self.stop[rows], self.weights[rows], self.columns)

    def split_singles(self) -> tuple[Floats, "WeightedRanges"]:
        """Return the weight of the rows of one column, (columns,), and the other rows. None may be empty."""
        is_single = self.stop - self.first_column == 1
        return np.bincount(self.stop[is_single] - 1, self.weights[is_single], len(self.columns)), self.take(~is_single)

    def weighted(self, weights: Floats) -> "WeightedRanges":
        """Replace the weights."""
        return replace(self, weights=weights)

    def on_columns(self, columns: StepColumns, new_level: Ints) -> "WeightedRanges":
        """Keep the columns that `StepColumns.take` has given. This can leave some rows empty."""
        return WeightedRanges(new_level[self.start], new_level[self.stop], self.weights, columns)

    def merged(self) -> "WeightedRanges":
        """Merge equal rows, adding their weights, if the columns are few enough for many rows to be equal."""
        size = len(self.columns) + 1
        if size**2 > 4 * len(self):
            return self
        weights = np.bincount(self.start * size + self.stop, self.weights)
        pairs = np.flatnonzero(weights)
        return WeightedRanges(pairs // size, pairs % size, weights[pairs], self.columns)

    @classmethod
    def stacked(cls, parts: list["WeightedRanges"], columns: StepColumns) -> "WeightedRanges":
        """Put the rows of several matrices together."""
        none = np.empty(0, int)
        return cls(
            start=np.concatenate([none, *(part.start for part in parts)]),
            stop=np.concatenate([none, *(part.stop for part in parts)]),
            weights=np.concatenate([np.empty(0), *(part.weights for part in parts)]),
            columns=columns,
        )
