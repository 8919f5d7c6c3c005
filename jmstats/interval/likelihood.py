"""The one likelihood of exact, censored and late-entering rows, for every baseline and effect."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ..intake.outcomes import Events
from ..numerics.arrays import Floats, Ints, sum_by
from ..numerics.jets import Jet
from ..numerics.likelihood import Evaluation
from ..numerics.parallel import map_blocks
from ..numerics.scaling import Whitening
from .hazard import Form, Hazard
from .rows import Rows


def _exact(hazard: Hazard, time: Floats) -> Jet:
    return hazard.log_hazard(time) - hazard.cumulative(time)


def _left_censored(hazard: Hazard, right: Floats) -> Jet:
    return hazard.cumulative(right).log_failure()


def _interval_censored(hazard: Hazard, left: Floats, right: Floats) -> Jet:
    before = hazard.cumulative(left)
    return (hazard.cumulative(right) - before).log_failure() - before


def _right_censored(hazard: Hazard, left: Floats) -> Jet:
    return -hazard.cumulative(left)


@dataclass(frozen=True)
class _Part:
    """Rows of one stratum that add the same kind of `term`. The `design` has a column for each row."""

    term: Callable[..., Jet]
    clocks: list[Floats]
    stratum: int
    design: Floats
    offset: Floats | None
    subject: Ints


class IntervalLikelihood:
    """The likelihood of `rows` of `subject`s, in coordinates where the design is multiplied by `whitening`."""

    def __init__(self, form: Form, rows: Rows, events: Events, subject: Ints, whitening: Whitening) -> None:
        self.form, self.subject, self.whitening = form, subject, whitening

        def parts(block: list[tuple[int, Ints | slice]]) -> list[_Part]:
            found = []
            for stratum, where in block:
                entry, left, right = events.entry[where], events.left[where], events.right[where]
                design, censored, exact = whitening.matrix.T @ rows.design[where].T, right == np.inf, left == right
                between, late = ~(censored | exact), left > 0
                for term, kept, times in (
                    (_exact, exact, [left]),
                    (_left_censored, between & ~late, [right]),
                    (_interval_censored, between & late, [left, right]),
                    (_right_censored, censored & late, [left]),
                    (Hazard.cumulative, entry > 0, [entry]),
                ):
                    if len(at := np.flatnonzero(kept)):
                        offset = None if rows.offset is None else rows.offset[where][at]
                        clocks = [form.clock(time[at]) for time in times]
                        found.append(_Part(term, clocks, stratum, design.take(at, axis=1), offset, subject[where][at]))
            return found

        self.blocks = map_blocks(parts, rows.blocks())

    def total(self, theta: Floats, weights: Floats, order: int) -> Evaluation:
        """Sum over subjects, each counted `weights` times, with derivatives up to `order`."""
        slopes = self.form.slopes

        def block(parts: list[_Part]) -> Evaluation:
            value, total = 0.0, Evaluation.zero(len(theta), order)
            for part in parts:
                jet, weight = self._term(part, theta, order), weights[part.subject]
                shared = self.form.strata[part.stratum]
                value += weight @ jet.value
                if order > 0:
                    total.score[slopes] += part.design @ (weight * jet.own)
                    if jet.shared is not None:
                        total.score[shared] += jet.shared @ weight
                if order > 1:
                    curvature = jet.curvature(weight, len(shared))
                    total.hessian[slopes[:, None], slopes] += (part.design * curvature.own) @ part.design.T
                    if len(shared):
                        mixed = curvature.mixed @ part.design.T
                        total.hessian[shared[:, None], slopes] += mixed
                        total.hessian[slopes[:, None], shared] += mixed.T
                        total.hessian[shared[:, None], shared] += curvature.shared
            return Evaluation(value, total.score, total.hessian)

        return Evaluation.total(map_blocks(block, self.blocks))

    def by_subject(self, theta: Floats, order: int) -> tuple[Floats, Floats]:
        """Return each subject's log-likelihood and, if `order` is 1, its score as a row."""

        def block(parts: list[_Part]) -> list[tuple[Ints, Floats]]:
            found = []
            for part in parts:
                jet, terms = self._term(part, theta, order), np.zeros((1 + order * len(theta), len(part.subject)))
                terms[0] = jet.value
                if order > 0:
                    terms[1 + self.form.slopes] = part.design * jet.own
                    if jet.shared is not None:
                        terms[1 + self.form.strata[part.stratum]] = jet.shared
                found.append((part.subject, terms))
            return found

        nothing = (np.empty(0, int), np.empty((1 + order * len(theta), 0)))
        owners, terms = zip(nothing, *(pair for pairs in map_blocks(block, self.blocks) for pair in pairs))
        sums = sum_by(np.concatenate(owners), np.hstack(terms).T, int(self.subject[-1]) + 1)
        return sums[:, 0], sums[:, 1:]

    def _term(self, part: _Part, theta: Floats, order: int) -> Jet:
        predictor = theta[self.form.slopes] @ part.design
        if part.offset is not None:
            predictor += part.offset
        return part.term(Hazard(self.form, theta, part.stratum, predictor, order > 0), *part.clocks)
