"""Row-level predictors in which something else takes the place of the formula's intercept."""

from dataclasses import dataclass

import numpy as np

from ...components.links import LOG
from ...components.predictors import Predictor
from ...components.strata import Strata
from ...intake.design import Design
from ...intake.table import Table
from ...numerics.arrays import Floats, Ints
from ...numerics.groups import indicators


def covariate_positions(design: Design) -> Ints:
    """Return the columns of a design other than the intercept."""
    return np.flatnonzero(np.array(design.names) != "Intercept")


class PredictorWithoutIntercept(Predictor):
    """The covariates of a formula whose intercept acts on another scale, or is part of a step baseline."""

    @classmethod
    def of(cls, design: Design, positions: Ints, offset: str | None) -> "PredictorWithoutIntercept":
        """Take the `positions` of the covariates' parameters."""
        names = [design.names[j] for j in covariate_positions(design)]
        return cls(design, LOG, names=names, positions=positions, offset=offset)

    def matrix(self, table: Table, further: Floats | None = None) -> Floats:
        """Return X without the column of ones, (rows, columns)."""
        return self.design.matrix(table).T[covariate_positions(self.design)].T


@dataclass(frozen=True, kw_only=True)
class ShapePredictor(Predictor):
    """One of the baseline's shape parameters: its value in each of the `strata`, and then the covariates' effects."""

    strata: Strata

    @property
    def effects(self) -> Ints:
        """The positions of the covariates' effects."""
        return self.positions[len(self.strata) :]

    def matrix(self, table: Table, further: Floats | None = None) -> Floats:
        """Return an indicator of each stratum and the covariates, (rows, columns)."""
        covariates = self.design.matrix(table).T[covariate_positions(self.design)]
        return np.vstack([indicators(self.strata.codes(table), len(self.strata)), covariates]).T
