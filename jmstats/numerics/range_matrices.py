"""Symmetric matrices ``A' W A + D``, for a matrix A of `ranges` and diagonal W and D, and their equations.

The information about the rises of a step function has this form. In terms of the levels, each row of A links just
two, so the matrix is sparse however long the ranges are, and is banded if they are short.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import linalg

from .arrays import Floats, Ints, Mask
from .ranges import WeightedRanges

# A band with no more entries than this is factorised whole. A larger one is cut down to the second size.
_WHOLE_BAND = 300_000
_PART_OF_BAND = 40_000
_MAX_ITERATIONS = 1000
# Added to the diagonal, as a share of it, so that a matrix stays definite where the solution is not unique.
_RIDGE = 1e-13


@dataclass(frozen=True)
class RangeMatrix:
    """The matrix of some `links`, which are A with the weights W, and of a `diagonal`, (columns,)."""

    links: WeightedRanges
    diagonal: Floats

    @classmethod
    def of(cls, ranges: WeightedRanges, diagonal: Floats) -> "RangeMatrix":
        """Merge equal rows, drop the empty ones, and move those of one column to the diagonal."""
        ranges = ranges.merged()
        singles, links = ranges.take(ranges.stop > ranges.start).split_singles()
        return cls(links, diagonal + singles)

    def on_columns(self, kept: Mask) -> "RangeMatrix":
        """Select columns, and the same rows."""
        if kept.all():
            return self
        return RangeMatrix.of(self.links.on_columns(*self.links.columns.take(kept)), self.diagonal[kept])

    def product(self, values: Floats) -> Floats:
        """Multiply a vector, (columns,)."""
        return self.links.scatter(self.links.weights * self.links.totals(values)) + self.diagonal * values

    @cached_property
    def whole_diagonal(self) -> Floats:
        """The diagonal of the sum."""
        return self.links.scatter(self.links.weights) + self.diagonal

    def idle_levels(self) -> Mask:
        """Mark the columns whose level has no entry in the matrix, and that are not the last of their stratum."""
        is_followed = np.roll(~self.links.columns.is_first, -1)
        return is_followed & (np.abs(self._by_level(0.0)) <= 1e-12 * np.abs(self.whole_diagonal))

    def _by_level(self, ridge: Floats | float) -> Floats:
        """Return the diagonal of the matrix of the levels. An entry of D links a column's level to the one before."""
        links, size, diagonal = self.links, len(self.diagonal) + 1, self.diagonal + ridge
        degree = np.bincount(links.start, links.weights, size) + np.bincount(links.stop, links.weights, size)
        return degree[1:] + diagonal + links.columns.of_next(diagonal)

    def solve(self, target: Floats, reduction: float = 1e-14) -> Floats:
        """Solve the equations with a right side, (columns,), by preconditioned conjugate gradients.

        They stop when the squared residual, in the preconditioner's norm, has fallen by the factor `reduction`.

        Raises
        ------
        LinAlgError
            If the matrix is not positive definite.
        """
        if len(self.links) == 0:
            if (self.diagonal < 0).any():
                raise linalg.LinAlgError("The matrix is not positive definite.")
            return target / (self.diagonal + self._ridge)
        residual = np.array(target, float)
        solution, direction = np.zeros(len(target)), np.zeros(len(target))
        initial_norm, previous_norm = 0.0, 1.0
        for iteration in range(_MAX_ITERATIONS):
            preconditioned = self._precondition(residual)
            squared_norm = float(residual @ preconditioned)
            if iteration == 0:
                initial_norm = squared_norm
            if not squared_norm > reduction * initial_norm:
                break
            direction = preconditioned + squared_norm / previous_norm * direction
            image = self.product(direction) + self._ridge * direction
            curvature = direction @ image
            if curvature <= 0:
                raise linalg.LinAlgError("The matrix is not positive definite.")
            solution += squared_norm / curvature * direction
            residual -= squared_norm / curvature * image
            previous_norm = squared_norm
        return solution

    @cached_property
    def _ridge(self) -> Floats:
        size = np.abs(self.whole_diagonal)
        return np.where(size > 0, _RIDGE * size, 1e-12)

    @cached_property
    def _precondition(self) -> Callable[[Floats], Floats]:
        """A function that roughly solves the equations.

        It solves with a band of the matrix of the levels, which for a small problem is all of it. Otherwise it adds
        a solution with the row sums as a diagonal, for the slowly varying part that a band misses.
        """
        links, columns = self.links, self.links.columns
        # A link to level 0, which is fixed, is on the main diagonal alone.
        distance = np.where(links.start > 0, links.stop - links.start, 0)
        widest = max(int(distance.max()), 1)
        is_whole = widest == 1 or widest * len(columns) <= _WHOLE_BAND
        bandwidth = widest if is_whole else max(1, _PART_OF_BAND // len(columns))
        factor = linalg.cholesky_banded(self._band(distance, bandwidth), lower=True, check_finite=False)

        def by_band(residual: Floats) -> Floats:
            levels = linalg.cho_solve_banded((factor, True), columns.by_level(residual), check_finite=False)
            return columns.differences(levels)

        if is_whole:
            return by_band
        lengths = links.stop - links.first_column
        row_sums = links.scatter(np.maximum(links.weights, 0) * lengths) + np.abs(self.diagonal) + self._ridge
        return lambda residual: by_band(residual) + residual / row_sums

    def _band(self, distance: Ints, bandwidth: int) -> Floats:
        """Return diagonals of the matrix L of the levels, as ``band[d, j] = L[j + d, j]``: (1 + bandwidth, columns)."""
        links, size = self.links, len(self.diagonal)
        in_band = (distance > 0) & (distance <= bandwidth)
        cell = distance[in_band] * size + links.start[in_band] - 1
        band = -np.bincount(cell, links.weights[in_band], (bandwidth + 1) * size).reshape(-1, size).astype(float)
        band[0] = self._by_level(self._ridge) * (1 + 1e-14)  # rounding must not cost it its dominance
        band[1] -= links.columns.of_next(self.diagonal + self._ridge)
        return band
