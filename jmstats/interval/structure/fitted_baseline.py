"""A nonparametric baseline as it was fitted, which with the coefficients is enough to predict."""

from dataclasses import asdict, dataclass

import numpy as np

from ...base.plain import Record
from ...numerics.arrays import Floats
from ...numerics.step_model import StepBaseline
from .rows import PredictorRows

# The key of its record among a fit's details.
STEPS = "steps"


@dataclass(frozen=True)
class Origin:
    """The `covariates` and the `offset` of the rows whose curve the baseline is. They are typical of the events."""

    covariates: Floats
    offset: float

    @classmethod
    def of(cls, rows: PredictorRows, weights: Floats) -> "Origin":
        """Take weighted means."""
        shares = weights / (weights.sum() or 1)
        return cls(rows.design @ shares, 0.0 if rows.offset is None else float(rows.offset @ shares))

    def centred(self, rows: PredictorRows) -> PredictorRows:
        """Return the same predictor, less its value at the origin."""
        offset = None if rows.offset is None else rows.offset - self.offset
        return PredictorRows(rows.positions, rows.design - self.covariates[:, None], offset)


@dataclass(frozen=True)
class FittedBaseline:
    """The steps of the cumulative hazard, or of the odds, at an `origin`."""

    baseline: StepBaseline
    origin: Origin

    def to_record(self) -> Record:
        """Return plain values, which are part of the saved format."""
        return asdict(self.baseline) | {"covariates": self.origin.covariates.tolist(), "offset": self.origin.offset}

    @classmethod
    def from_record(cls, record: Record) -> "FittedBaseline":
        """Undo `to_record`."""
        baseline = StepBaseline(*(record[name] for name in ("stratum", "left", "right", "rise")))
        return cls(baseline, Origin(np.array(record["covariates"], float), record["offset"]))
