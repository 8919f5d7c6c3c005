"""What is known of rows apart from their outcome, and their division into blocks of work."""

from dataclasses import dataclass

import numpy as np

from ..numerics.arrays import Floats, Ints, Mask

_BLOCK = 32768


@dataclass(frozen=True)
class Rows:
    """The columns of the `design` that have a slope, and each row's `offset` and `stratum`, if there are any."""

    design: Floats
    offset: Floats | None
    stratum: Ints | None

    def __len__(self) -> int:
        return len(self.design)

    def take(self, rows: Ints | Mask | slice) -> "Rows":
        """Select rows."""
        offset, stratum = (None if column is None else column[rows] for column in (self.offset, self.stratum))
        return Rows(self.design[rows], offset, stratum)

    def predictor(self, slopes: Floats) -> Floats:
        """Return the linear predictor."""
        return self.design @ slopes + (0 if self.offset is None else self.offset)

    def blocks(self, repeats: int = 1) -> list[list[tuple[int, Ints | slice]]]:
        """Cut the rows into blocks that fit in cache when repeated, each a list of strata with their rows."""
        size = max(_BLOCK // repeats, 1)
        starts = range(0, len(self), size)
        if self.stratum is None:
            return [[(0, slice(start, start + size))] for start in starts]
        order, blocks = np.argsort(self.stratum.astype(np.int16), kind="stable"), []
        for start in starts:
            rows = order[start : start + size]
            runs = np.split(rows, np.flatnonzero(np.diff(self.stratum[rows])) + 1)
            blocks.append([(int(self.stratum[run[0]]), run) for run in runs])
        return blocks  # type: ignore[return-value]
