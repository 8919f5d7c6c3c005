"""The hazard that a life table gives each subject as it ages, which is constant between birthdays and new years."""

from dataclasses import dataclass, replace

import numpy as np

from ..numerics.arrays import Floats, Ints
from ..numerics.groups import group_of


@dataclass(frozen=True)
class PopulationRows:
    """A life table, and where some rows start in it. Times and rates are in the unit of the data.

    Attributes
    ----------
    edges : list of ndarray
        The inner edges of the bands, on each scale: age, and any year.
    rates : (age bands, [year bands,] groups)
    at_zero : (scales, rows)
        Each row's age and year at time 0.
    group : (rows,)
    """

    edges: list[Floats]
    rates: Floats
    at_zero: Floats
    group: Ints

    def take(self, rows: Ints | slice) -> "PopulationRows":
        """Select rows."""
        return replace(self, at_zero=self.at_zero[:, rows], group=self.group[rows])

    def hazard(self, until: Floats | float = np.inf) -> "PopulationHazard":
        """Follow each row through the table, at least up to a time."""
        first_bands, crossings = [], []
        for edges, at_zero in zip(self.edges, self.at_zero):
            first = group_of(at_zero, edges)
            count = int((group_of(at_zero + until, edges) - first).max(initial=0))
            following = np.append(edges, np.inf).take(first[:, None] + np.arange(count), mode="clip")
            first_bands.append(first)
            crossings.append(np.maximum(following - at_zero[:, None], 0))
        # Time 0 belongs to no scale, and begins the first piece.
        times = np.hstack([np.zeros((len(self.group), 1)), *crossings])
        scale = np.repeat(np.arange(-1, len(crossings)), [1, *(each.shape[1] for each in crossings)])
        order = np.argsort(times, axis=1, kind="stable")
        bands = [
            np.minimum(first[:, None] + np.cumsum(scale[order] == number, axis=1), len(edges))
            for number, (first, edges) in enumerate(zip(first_bands, self.edges))
        ]
        starts = np.take_along_axis(times, order, axis=1)
        rates = self.rates[(*bands, self.group[:, None])]
        with np.errstate(invalid="ignore"):
            before = np.cumsum(np.diff(starts, axis=1, prepend=0) * np.roll(rates, 1, axis=1), axis=1)
        return PopulationHazard(self, np.sum(first_bands, axis=0), starts, rates, before)


@dataclass(frozen=True)
class PopulationHazard:
    """The hazard of some `rows`, in pieces. Methods take times and the row that each is of, all of one shape.

    Attributes
    ----------
    rows : PopulationRows
    edges_before : (rows,)
        The number of edges, on all the scales, that each row has passed at time 0.
    starts, rates, before : (rows, pieces)
        Each piece's start, its rate, and the cumulative hazard at its start.
    """

    rows: PopulationRows
    edges_before: Ints
    starts: Floats
    rates: Floats
    before: Floats

    def rate(self, time: Floats, row: Ints) -> Floats:
        """Return the hazard. A band includes its right end."""
        return self.rates[row, self._piece(time, row)]

    def cumulative(self, time: Floats, row: Ints) -> Floats:
        """Return the cumulative hazard from time 0."""
        piece = row, self._piece(time, row)
        return self.before[piece] + self.rates[piece] * (time - self.starts[piece])

    def _piece(self, time: Floats, row: Ints) -> Ints:
        passed = sum(group_of(at_zero[row] + time, edges) for edges, at_zero in zip(self.rows.edges, self.rows.at_zero))
        return passed - self.edges_before[row]
