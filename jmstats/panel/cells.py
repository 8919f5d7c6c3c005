"""Each step's outcome as counts with expectations given the subject's past, for the checks of fit.

A step has a count of exactly timed events, whose expectation is their integrated hazard; then whether its record
ends follow-up, and how; then, if it does not, which state was recorded. Each is conditional on those before it, so
the residuals are uncorrelated with known variances, however the deaths crowd the short gaps.
"""

from dataclasses import dataclass, replace

import numpy as np

from ..numerics.arrays import Floats, Ints, Mask
from .observation import Observation
from .recursion import Recursion
from .sample import Sample
from .steps import Steps
from .structure import Structure


@dataclass(frozen=True)
class Cells:
    """Counts by cell and step, and the derivatives of their expectations (cell, coefficient, step).

    There is a cell for each state, then one for "follow-up goes on", then one for the timed events. When in its
    step an event came adds `timing` to the score, and the squares of `bends` to the information.
    """

    observed: Floats
    expected: Floats
    slopes: Floats
    timing: Floats
    bends: Floats


def rivals(final: Mask) -> Mask:
    """Tell which cells are outcomes of the same draw."""
    stage = np.r_[final, True]
    return np.pad(stage[:, None] == stage, (0, 1))


def cells(
    structure: Structure, sample: Sample, steps: Steps, predictors: Floats, predictor: Ints, design: Floats
) -> Cells:
    """Evaluate a block whose paths are `unforeseen`, with slopes by coefficients: a `predictor` and a covariate."""
    graph, final, size, count = structure.graph, sample.final, structure.graph.size, len(steps)
    here = Recursion(structure, steps, predictors, 2)
    paths, alive = here.product.forward, ~graph.exact[:, None] * np.ones(count)
    past = here.past_slopes(predictor, design)
    carried = np.einsum("pin,ijn->pjn", past, here.paths) if here.chained else None

    def chance(column: Floats, slopes: Floats | None) -> tuple[Floats, Floats]:
        local = np.zeros((structure.width, count)) if slopes is None else np.einsum("ajn,jn->an", slopes, paths[0])
        local[: len(paths) - 1] += np.einsum("ajn,jn->an", paths[1:], column)
        slope = local[predictor] * design
        return (paths[0] * column).sum(axis=0), slope if carried is None else slope + (carried * column).sum(axis=1)

    event, named = steps.jump | steps.unscheduled, steps.record < size
    expected, slopes = np.zeros((size + 2, count)), np.zeros((size + 2, len(design), count))
    previous = sample.latest[steps.row - 1]
    for state in range(size):
        jump = event & (graph.exact[state] | (steps.held & (previous != state)))
        noisy, came = steps.noisy & ~final[state], event & ~jump
        allowed = (np.arange(size) == state)[:, None] | (graph.confused[:, state, None] & noisy)
        allowed = allowed & np.where(came, sample.visited[:, None], jump | ~graph.exact[state])
        other = replace(steps, record=np.full(count, state), jump=jump, unscheduled=came, noisy=noisy, allowed=allowed)
        seen = Observation.of(structure, replace(other, opening=np.zeros(count, bool)), predictors)
        expected[state], slopes[state] = chance(
            seen.backward(np.ones(alive.shape)), seen.backward_slopes(np.ones(alive.shape))
        )
    expected[size], slopes[size] = expected[:size][~final].sum(axis=0), slopes[:size][~final].sum(axis=0)

    observed = np.zeros(expected.shape)
    observed[:size] = steps.record == np.arange(size)[:, None]
    observed[size], observed[-1] = ~observed[:size][final].any(axis=0), event
    drawn = steps.closes & ~steps.opening & (event | ~steps.held)
    for members, used in (
        (np.flatnonzero(~final), drawn & named & (observed[size] > 0)),
        (np.r_[np.flatnonzero(final), size], drawn & (named | steps.unscheduled)),
    ):
        total = expected[members].sum(axis=0)
        weight = np.where(used & (total > 0), 1 / total, 0)
        expected[members] *= weight
        slopes[members] = (slopes[members] - expected[members, None] * slopes[members].sum(axis=0)) * weight
        observed[members] *= weight > 0

    survived, slope = chance(alive, None)
    began, began_slope = (here.before * alive).sum(axis=0), (past * alive).sum(axis=1)
    hazard = np.log(began / survived) - here.product.scale
    # A record that allows both life and death does not say whether an event came.
    unsure = steps.closes & ~steps.jump & (graph.sets @ graph.exact)[steps.record]
    used = (hazard > 1e-10) & np.isfinite(hazard) & ~unsure
    expected[-1], observed[-1] = np.where(used, hazard, 0), event & used
    slopes[-1] = np.where(used, began_slope / began - slope / survived, 0)

    # The slope of the log hazard varies within a step. A quadratic through its ends and its mean gives its variance.
    rates = _event_rates(structure, steps, predictors)
    column, mean = rates.sum(axis=0), slopes[-1] / hazard
    rate, rate_slope = chance(column, rates)
    last = np.where(used & (rate > 0), rate_slope / rate - slope / survived - mean, 0)
    rate = (here.before * column).sum(axis=0)
    rate_slope = (rates * here.before).sum(axis=1)[predictor] * design + (past * column).sum(axis=1)
    first = np.where(used & (rate * steps.length > 0.2 * hazard), rate_slope / rate - began_slope / began - mean, -last)
    bends = np.array([(last - first) / np.sqrt(12), (last + first) / np.sqrt(20)]) * np.sqrt(expected[-1])
    return Cells(observed, expected, slopes, last * observed[-1], bends)


def _event_rates(structure: Structure, steps: Steps, predictors: Floats) -> Floats:
    """Return the rate of exactly timed events in each state, split by the predictor that gives it."""
    graph, (origin, target) = structure.graph, structure.graph.moves
    source = np.r_[origin, structure.visited]
    rates = np.zeros((structure.width, graph.size, len(steps)))
    rates[np.arange(len(source)), source] = np.exp(predictors[: len(source)])
    rates[: len(origin)] *= (graph.exact[target, None] | steps.held)[:, None]
    return rates
