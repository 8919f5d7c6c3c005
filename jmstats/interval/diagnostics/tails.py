"""What a user must be told of a fit before its tail is believed."""

import numpy as np

from ...numerics.arrays import Floats
from ..data.sample import IntervalSample
from ..prediction.curves import EventCurves, FittedRows
from ..structure.parameters import IntervalStructure
from ..structure.rows import RowSelection

# The key, among a fit's details, of these cautions.
TAIL_CAUTIONS = "tail_cautions"
# The most that may be left of a group who are uncured, and yet cannot be told from the cured when follow-up ends.
_MOST_IN_DOUBT = 0.05
# With more distinct rows in the design of cure, the sample is taken as one group.
_MOST_GROUPS = 8
# Follow-up is taken to end when so few are left, as a last one or two say little.
_FEWEST_LEFT = 3


def tail_cautions(structure: IntervalStructure, sample: IntervalSample, params: Floats) -> list[str]:
    """Say if a spline's survival would rise, or if the follow-up does not determine a cured share."""
    if structure.cure is None and structure.baseline.levelled() is structure.baseline:
        return []
    fitted = FittedRows.of(structure, params, sample.table)
    cautions = []
    first_fall = min(fitted.map(lambda curves, _: curves.first_fall()))
    if first_fall < np.inf:
        cautions.append(
            f"The fitted spline falls after time {first_fall:.4g}, so that survival would rise. Curves are held level "
            "wherever it does. Use fewer knots, or fewer terms in shape_formula."
        )
    if structure.cure is not None:
        cautions += _undetermined_cure(fitted, sample)
    return cautions


def _undetermined_cure(fitted: FittedRows, sample: IntervalSample) -> list[str]:
    """Find the share who are uncured and still free of the event at the end of follow-up: ``(1 - c) S_u(end)``."""
    outcomes = sample.outcomes
    end = np.sort(outcomes.left)[-min(_FEWEST_LEFT, len(outcomes.left))]

    def shares(curves: EventCurves, where: RowSelection) -> Floats:
        cured = curves.cured_share.value
        return np.c_[cured, (1 - cured) * np.exp(-curves.uncured.common_cumulative_hazard(end))]

    by_subject = fitted.take(sample.last_rows).by_row(shares)
    distinct, group = np.unique(by_subject[:, 0].round(12), return_inverse=True)
    if len(distinct) > _MOST_GROUPS:
        group = np.zeros(len(group), int)
    weights = sample.subject_weights
    cured, in_doubt = (np.bincount(group, weights * share) / np.bincount(group, weights) for share in by_subject.T)
    worst = int(in_doubt.argmax())
    if in_doubt[worst] <= _MOST_IN_DOUBT:
        return []
    whom = "the subjects" if len(cured) == 1 else "one group"
    return [
        f"The follow-up does not determine the cured share. The fit has {cured[worst]:.0%} of {whom} cured, and a "
        f"further {in_doubt[worst]:.0%} uncured but still free of the event at time {end:.4g}, where follow-up ends. "
        "Only the baseline's shape tells those apart. See how far other baselines disagree, with compare_tails()."
    ]
