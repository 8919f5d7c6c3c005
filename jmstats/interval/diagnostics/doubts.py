"""What a user must be told of a fit that has converged: doubts about its tail, or about its step baseline."""

import numpy as np

from ...base.fit import Fit
from ...numerics.arrays import Floats
from ..data.sample import IntervalSample
from ..prediction.curves import FittedRows
from ..structure.fitted_baseline import STEPS, FittedBaseline
from ..structure.parameters import IntervalStructure

# The key, among a fit's details, of these doubts.
DOUBTS = "doubts"
# The most that may be left of a group who are uncured, and yet cannot be told from the cured when follow-up ends.
_MOST_IN_DOUBT = 0.05
# With more distinct rows in the design of cure, the sample is taken as one group.
_MOST_GROUPS = 8
# Follow-up is taken to end when so few are left, as a last one or two say little.
_FEWEST_LEFT = 3
# In simulations, strata of m subjects inflate the coefficients by about this multiple of m^(-2/3).
_BIAS_FACTOR = 0.7
# Smaller strata also make a test of no effect reject too often.
_SMALL_STRATUM = 10


def doubts(structure: IntervalStructure, sample: IntervalSample, fit: Fit) -> list[str]:
    """List the doubts."""
    if not structure.options.is_semiparametric:
        return _of_tail(structure, sample, fit.params)
    found = _of_small_strata(structure, sample, fit)
    if len(FittedBaseline.from_record(fit.details[STEPS]).baseline.emptied_strata()):
        found.append(
            "The baseline's survival falls to 0 before all the subjects have entered, as the few at risk then all had "
            "the event. The coefficients are sound. Predict from a later time, with landmark=."
        )
    return found


def _of_small_strata(structure: IntervalStructure, sample: IntervalSample, fit: Fit) -> list[str]:
    """Say if the steps of many strata bias the coefficients. They cancel only in Cox's model of exact times."""
    if len(structure.strata) == 1 or (structure.form.effect == "ph" and sample.events.are_all_exact):
        return []
    size = fit.nobs / len(structure.strata)
    relative_bias = _BIAS_FACTOR * size ** (-2 / 3)
    se = np.linalg.norm(fit.root if fit.model_root is None else fit.model_root, axis=1)
    is_biased = relative_bias * np.abs(fit.params) > np.where((se > 0) & ~fit.uncertainty.undetermined, se / 2, np.inf)
    if len(se) == 0 or not (is_biased.any() or size < _SMALL_STRATUM):
        return []
    return [
        f"The strata are too small for a baseline of steps in each, at {size:.0f} subjects on average: coefficients "
        "are biased away from 0 by more than their standard errors allow. Merge strata, or use them as clusters."
    ]


def _of_tail(structure: IntervalStructure, sample: IntervalSample, params: Floats) -> list[str]:
    """Say if a spline's survival would rise, or if the follow-up does not determine a cured share."""
    cautions = []
    first_fall = spline_fall(structure, sample, params)
    if first_fall < np.inf:
        kind = "" if structure.population is None else "net "
        cautions.append(
            f"The fitted spline falls after time {first_fall:.4g}, so that {kind}survival would rise. The "
            "log-likelihood and the AIC are of that curve, while predictions are kept from rising, and so differ from "
            "it. Use fewer knots or terms in shape_formula or, for a plateau, cure_formula."
        )
    if structure.cure is not None:
        cautions += _undetermined_cure(FittedRows.of(structure, params, sample.table), sample)
    return cautions


def spline_fall(structure: IntervalStructure, sample: IntervalSample, params: Floats) -> float:
    """Return the first time at which any row's cumulative hazard falls, or infinity."""
    if structure.baseline.levelled() is structure.baseline:
        return np.inf
    return min(FittedRows.of(structure, params, sample.table).map(lambda curves, _: curves.first_fall()))


def _undetermined_cure(fitted: FittedRows, sample: IntervalSample) -> list[str]:
    """Find the share who are uncured and still free of the event at the end of follow-up: ``(1 - c) S_u(end)``."""
    subjects, weights, last_free = fitted.take(sample.last_rows), sample.subject_weights, sample.outcomes.left
    cured = subjects.by_row(lambda curves, _: curves.cured_share.value)
    distinct, group = np.unique(cured.round(12), return_inverse=True)
    if len(distinct) > _MOST_GROUPS:
        group = np.zeros(len(group), int)
    ends = np.array([np.sort(last_free[group == number])[-_FEWEST_LEFT:][0] for number in range(group.max() + 1)])
    at_end = subjects.by_row(lambda curves, where: curves.uncured.cumulative_hazard(ends[group[where]]).value)
    shares = cured, (1 - cured) * np.exp(-at_end)
    cured, in_doubt = (np.bincount(group, weights * share) / np.bincount(group, weights) for share in shares)
    worst = int(in_doubt.argmax())
    # A share that has run to 0 is named as a parameter with no estimate.
    if in_doubt[worst] <= _MOST_IN_DOUBT or cured.max() < 1e-6:
        return []
    whom = "the subjects" if len(cured) == 1 else "one group"
    return [
        f"The follow-up does not determine the cured share. The fit has {cured[worst]:.0%} of {whom} cured, and a "
        f"further {in_doubt[worst]:.0%} uncured but still free of the event at time {ends[worst]:.4g}, where their "
        "follow-up ends. Only the model's form tells those apart. See how far others disagree, with compare_tails()."
    ]
