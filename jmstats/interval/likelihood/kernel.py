"""The one likelihood of exact, censored and late-entering rows, for every baseline and effect.

With cumulative hazard H and hazard h, a row that entered at E adds ``H(E)`` to the log-likelihood, and one of::

    an event at T         log h(T) - H(T)
    an event by R         log(1 - exp(-H(R)))
    an event in (L, R]    log(1 - exp(H(L) - H(R))) - H(L)
    no event by L         -H(L)

With a life table, the population's hazard is part of both H and h.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ...components.population import PopulationRows
from ...intake.events import Events
from ...numerics.arrays import Floats, Ints, Mask, sum_by
from ...numerics.jets import Jet
from ...numerics.likelihood import Evaluation
from ...numerics.parallel import map_blocks
from ..structure.form import Distribution, HazardForm
from ..structure.rows import CovariateRows, StratumRows
from .chain_rule import ChainRule

# A term of the log-likelihood, (rows,), given the rows' distribution, the one or two times that it depends on, and
# what any life table adds to the event's hazard.
Term = Callable[[Distribution, Sequence[Floats], Floats | None], Jet]


def _exact(distribution: Distribution, times: Sequence[Floats], background: Floats | None) -> Jet:
    (time,) = times
    log_hazard = distribution.log_hazard(time)
    if background is not None:
        log_hazard = (log_hazard.exp() * distribution.hazard_sign(time) + background).log()
    return log_hazard - distribution.cumulative_hazard(time)


def _left_censored(distribution: Distribution, times: Sequence[Floats], background: Floats | None) -> Jet:
    (right,) = times
    return _log_event_probability(distribution.cumulative_hazard(right), background)


def _interval_censored(distribution: Distribution, times: Sequence[Floats], background: Floats | None) -> Jet:
    before, within = distribution.before_and_within(*times)
    return _log_event_probability(within, background) - before


def _right_censored(distribution: Distribution, times: Sequence[Floats], background: Floats | None) -> Jet:
    (left,) = times
    return -distribution.cumulative_hazard(left)


def _late_entry(distribution: Distribution, times: Sequence[Floats], background: Floats | None) -> Jet:
    (entry,) = times
    return distribution.cumulative_hazard(entry)


def _log_event_probability(within: Jet, background: Floats | None) -> Jet:
    return (within if background is None else within + background).log_event_probability()


def _terms(entry: Floats, left: Floats, right: Floats) -> list[tuple[Term, Ints, list[Floats]]]:
    """List each term that some rows have, with those rows and the times that it takes. ``H(0)`` is left out."""
    is_exact = left == right
    is_censored = right == np.inf
    is_interval = ~(is_exact | is_censored)
    starts_after_zero = left > 0
    terms: list[tuple[Term, Mask, list[Floats]]] = [
        (_exact, is_exact, [left]),
        (_left_censored, is_interval & ~starts_after_zero, [right]),
        (_interval_censored, is_interval & starts_after_zero, [left, right]),
        (_right_censored, is_censored & starts_after_zero, [left]),
        (_late_entry, entry > 0, [entry]),
    ]
    return [(term, np.flatnonzero(applies), times) for term, applies, times in terms if applies.any()]


def _background(population: PopulationRows, events: Events) -> tuple[Floats, Floats]:
    """Return the population's hazard that each row outlived, and that in its event's interval or at its exact time."""
    hazard, row = population.hazard(events.end), np.arange(len(events.end))
    at_entry, at_left, at_end = (hazard.cumulative(time, row) for time in (events.entry, events.left, events.end))
    return at_left - at_entry, np.where(events.exact, hazard.rate(events.left, row), np.maximum(at_end - at_left, 0))


@dataclass(frozen=True)
class _TermRows:
    """Rows of one stratum that add the same term.

    Attributes
    ----------
    term : callable
    clocks : list of (rows,)
        The term's times, on the form's clock.
    chain_rule : ChainRule
        With the whitened designs.
    subject : (rows,)
    background : (rows,), optional
    """

    term: Term
    clocks: list[Floats]
    chain_rule: ChainRule
    subject: Ints
    background: Floats | None


class IntervalLikelihood:
    """The log-likelihood, in coordinates `theta` in which each predictor's design is whitened.

    The rows are held in blocks that fit in cache, each block by stratum, and each stratum by term.

    Parameters
    ----------
    form : HazardForm
    rows : CovariateRows
    events : Events
        Each row's outcome.
    subject : (rows,)
        The number of each row's subject, in order.
    whitenings : list of (columns, columns)
        For each predictor, the matrix that takes its part of `theta` to its coefficients.
    """

    def __init__(
        self, form: HazardForm, rows: CovariateRows, events: Events, subject: Ints, whitenings: Sequence[Floats]
    ) -> None:
        self._form = form
        self._n_subjects = int(subject[-1]) + 1
        outlived = np.zeros(0 if rows.population is None else len(rows))

        def sort_by_term(part: StratumRows) -> list[_TermRows]:
            where = part.rows
            shared = form.strata[part.stratum].shared
            whitened = [
                predictor.take(where).whitened(matrix) for predictor, matrix in zip(rows.predictors, whitenings)
            ]
            background = None
            if rows.population is not None:
                outlived[where], background = _background(rows.population.take(where), events.take(where))
            return [
                _TermRows(
                    term=term,
                    clocks=[form.clock(time[members]) for time in times],
                    chain_rule=ChainRule([predictor.take(members) for predictor in whitened], shared),
                    subject=subject[where][members],
                    background=None if background is None else background[members],
                )
                for term, members, times in _terms(events.entry[where], events.left[where], events.right[where])
            ]

        def prepare(block: list[StratumRows]) -> list[list[_TermRows]]:
            # Rows that are censored at time 0 have no term.
            return [stratum for stratum in map(sort_by_term, block) if stratum]

        self._blocks = map_blocks(prepare, rows.blocks())
        # The log of each subject's survival in the population, on which no parameter bears.
        self._constant = None if rows.population is None else -sum_by(subject, outlived, self._n_subjects)

    def total(self, theta: Floats, weights: Floats, order: int) -> Evaluation:
        """Sum over subjects, each counted `weights` times, with derivatives up to `order`."""

        def block_total(block: list[list[_TermRows]]) -> Evaluation:
            value = 0.0
            derivatives = Evaluation.zero(len(theta), order)
            for stratum in block:
                total = self._stratum_total(stratum, theta, weights, order)
                positions = stratum[0].chain_rule.positions
                value += total.value
                if order >= 1:
                    np.add.at(derivatives.score, positions, total.score)
                if order >= 2:
                    np.add.at(derivatives.hessian, (positions[:, None], positions), total.hessian)
            return Evaluation(value, derivatives.score, derivatives.hessian)

        total = Evaluation.total(map_blocks(block_total, self._blocks))
        return total if self._constant is None else replace(total, value=total.value + weights @ self._constant)

    def by_subject(self, theta: Floats, order: int) -> tuple[Floats, Floats]:
        """Return each subject's log-likelihood, (subjects,), and if `order` is 1 its score, (subjects, parameters)."""

        def by_row(block: list[list[_TermRows]]) -> list[Floats]:
            """Stack each term's value on its gradient, (1 + parameters, rows)."""
            stacked = []
            for stratum in block:
                for rows, jet in self._evaluate(stratum, theta, order):
                    gradients = [rows.chain_rule.gradients(jet, len(theta))] if order else []
                    stacked.append(np.vstack([jet.value, *gradients]))
            return stacked

        subjects = [rows.subject for block in self._blocks for stratum in block for rows in stratum]
        if subjects:
            values = np.hstack([term for block in map_blocks(by_row, self._blocks) for term in block])
            sums = sum_by(np.concatenate(subjects), values.T, self._n_subjects)
        else:
            sums = np.zeros((self._n_subjects, 1 + order * len(theta)))
        return sums[:, 0] + (0 if self._constant is None else self._constant), sums[:, 1:]

    def _stratum_total(self, stratum: list[_TermRows], theta: Floats, weights: Floats, order: int) -> Evaluation:
        """Add up the terms of a stratum, with derivatives by the `positions` that their chain rules all have."""
        value = 0.0
        derivatives = Evaluation.zero(len(stratum[0].chain_rule.positions), order)
        for rows, jet in self._evaluate(stratum, theta, order):
            row_weights = weights[rows.subject]
            value += row_weights @ jet.value
            if order >= 1:
                rows.chain_rule.add_score(jet, row_weights, derivatives.score)
            if order >= 2:
                rows.chain_rule.add_hessian(jet, row_weights, derivatives.hessian)
        return Evaluation(value, derivatives.score, derivatives.hessian)

    def _evaluate(self, stratum: list[_TermRows], theta: Floats, order: int) -> Iterator[tuple[_TermRows, Jet]]:
        """Evaluate the terms of a stratum one at a time."""
        tracked = order > 0
        shared = stratum[0].chain_rule.shared_jets(theta, tracked)
        for rows in stratum:
            distribution = self._form.distribution(rows.chain_rule.predictor_jets(theta, tracked), shared)
            yield rows, rows.term(distribution, rows.clocks, rows.background)
