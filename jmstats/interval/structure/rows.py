"""What is known of rows apart from their outcome, and their division into blocks of work."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, TypeAlias

import numpy as np

from ...components.population import PopulationRows
from ...numerics.arrays import Floats, Ints

# So many rows of a few arrays fit in cache.
_BLOCK_ROWS = 32768

RowSelection: TypeAlias = Ints | slice


@dataclass(frozen=True)
class PredictorRows:
    """A row-level predictor on some rows: ``theta[positions] @ design + offset``.

    Attributes
    ----------
    positions : (columns,)
    design : (columns, rows)
    offset : (rows,), optional
    """

    positions: Ints
    design: Floats
    offset: Floats | None = None

    def linear(self, theta: Floats) -> Floats:
        """Return its value in each row."""
        values = theta[self.positions] @ self.design
        if self.offset is not None:
            values += self.offset
        return values

    def take(self, rows: RowSelection) -> "PredictorRows":
        """Select rows."""
        design = self.design[:, rows] if isinstance(rows, slice) else self.design.take(rows, axis=1)
        return PredictorRows(self.positions, design, None if self.offset is None else self.offset[rows])

    def repeated(self, count: int) -> "PredictorRows":
        """Repeat each row `count` times in succession."""
        offset = None if self.offset is None else np.repeat(self.offset, count)
        return PredictorRows(self.positions, np.repeat(self.design, count, axis=1), offset)

    def whitened(self, matrix: Floats) -> "PredictorRows":
        """Return the same predictor in terms of new coefficients, of which the present ones are `matrix` times."""
        return PredictorRows(self.positions, matrix.T @ self.design, self.offset)


class StratumRows(NamedTuple):
    """Some `rows`, all of one `stratum`."""

    stratum: int
    rows: RowSelection


@dataclass(frozen=True)
class CovariateRows:
    """All that the distribution of some rows depends on.

    Attributes
    ----------
    predictors : list of PredictorRows
        The first is that of the main formula.
    stratum : (rows,), optional
        The number of each row's stratum, if the model has strata.
    population : PopulationRows, optional
        Their places in the life table, if the model has one.
    """

    predictors: list[PredictorRows]
    stratum: Ints | None = None
    population: PopulationRows | None = None

    @property
    def main(self) -> PredictorRows:
        """The predictor of the main formula."""
        return self.predictors[0]

    @cached_property
    def stratum_numbers(self) -> Ints:
        """The number of each row's stratum, which is 0 in a model without strata."""
        return np.zeros(len(self), int) if self.stratum is None else self.stratum

    def __len__(self) -> int:
        return self.main.design.shape[1]

    def take(self, rows: RowSelection) -> "CovariateRows":
        """Select rows."""
        predictors = [predictor.take(rows) for predictor in self.predictors]
        population = None if self.population is None else self.population.take(rows)
        return CovariateRows(predictors, None if self.stratum is None else self.stratum[rows], population)

    def blocks(self, repeats: int = 1) -> list[list[StratumRows]]:
        """Cut the rows into blocks that fit in cache when each is repeated, and each block into its strata."""
        size = max(_BLOCK_ROWS // repeats, 1)
        slices = [slice(start, start + size) for start in range(0, len(self), size)]
        if self.stratum is None:
            return [[StratumRows(0, rows)] for rows in slices]
        # NumPy sorts 16-bit integers in linear time.
        order = np.argsort(self.stratum.astype(np.int16), kind="stable")
        return [_split_by_stratum(order[part], self.stratum) for part in slices]


def _split_by_stratum(sorted_rows: Ints, stratum: Ints) -> list[StratumRows]:
    boundaries = np.flatnonzero(np.diff(stratum[sorted_rows])) + 1
    return [StratumRows(int(stratum[rows[0]]), rows) for rows in np.split(sorted_rows, boundaries)]
