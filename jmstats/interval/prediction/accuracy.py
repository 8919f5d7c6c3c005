"""What a validation needs of an interval model: its risks."""

import numpy as np

from ...numerics.arrays import Floats, Mask
from ..data.sample import IntervalSample
from ..structure.parameters import IntervalStructure
from .by_row import values_of_rows
from .quantities import CurveRequest
from .stepped_rows import SteppedRows


def landmark_risks(
    structure: IntervalStructure, sample: IntervalSample, params: Floats, subjects: Mask, landmark: float, times: Floats
) -> Floats:
    """Predict the risk of some subjects, (subjects, times), with the covariates that they had at the landmark."""
    table = sample.table.take(sample.rows_in_force(landmark)[subjects])
    request = CurveRequest.read("cumulative_incidence", times, landmark)
    if structure.steps is None:
        return values_of_rows(structure, params, request, request.rows(structure, table))
    curves = SteppedRows.of(structure, params, table)
    hazard = np.transpose([curves.common_cumulative_hazard(time) for time in request.points])
    return -np.expm1(curves.common_cumulative_hazard(landmark)[:, None] - hazard)
