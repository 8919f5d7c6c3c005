"""Goodness of fit: observed against expected, and score tests with the fitted parameters projected out."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy.linalg import block_diag

from ..base.report import Report, group_labels, group_of, quantile_cuts
from ..numerics.arrays import Floats, Ints, Mask, expand, sum_by, weighted_quantile
from ..numerics.likelihood import Evaluation
from ..numerics.parallel import map_blocks
from ..numerics.uncertainty import ChiSquare, efficient_score, quadratic_test
from .cells import Cells, cells, rivals
from .prevalence import prevalence
from .steps import Steps, build_steps, split, unforeseen

if TYPE_CHECKING:
    from .model import PanelMarkov

# The chi-square distribution needs about this many expected events behind each degree of freedom.
_LEAST = 5.0
_THIRDS = 3
_ADVICE = {
    "pearson": "The pairs of states do not follow the model across gap lengths. Look for a missing move, "
    "misclassification, or differences between subjects that need covariates.",
    "constant rates": "The rates change over time. Add knots=.",
    "markov": "The rates depend on whether a state was entered lately. Look for misclassification, split the state, "
    "or add covariates.",
    "groups": "The rates differ between the groups. Add the column to the formula.",
}


@dataclass(frozen=True)
class _Tally:
    """Counts by cell and step, and the score and information of all the directions, then of the Pearson cells."""

    observed: Floats
    expected: Floats
    wide: Evaluation


def gof(model: "PanelMarkov", params: Floats, by: Any) -> Report:
    """Compare the records with what the fit expects of each, given the subject's past."""
    sample, structure = model._sample, model._structure
    steps, moves = _steps(model), structure.spans["move"].stop
    weights, start = sample.weights[steps.subject] * ~steps.opening, steps.time - steps.length
    origin = sample.latest[steps.row - 1]
    event, gap = steps.jump | steps.unscheduled, sample.time[steps.row] - sample.time[steps.row - 1]
    visit = steps.closes & ~steps.opening & ~event & ~steps.held & (steps.record < structure.graph.size)
    gap_cuts, time_cuts = quantile_cuts(gap[visit], weights[visit], _THIRDS), quantile_cuts(start, weights, _THIRDS)
    tables = {
        "gap length": (group_of(gap, gap_cuts), group_labels(gap_cuts)),
        "time": (group_of(start, time_cuts), group_labels(time_cuts)),
    }
    # Each wider model gives every move one more covariate, which is known when the step starts.
    levels = np.linspace(0, 1, 21)
    marks = np.unique(weighted_quantile(start, weights, levels))
    wider = {
        "constant rates": np.interp(start, marks, np.linspace(-1, 1, len(marks)))[None],
        "markov": (~sample.first[steps.row - 1] & (origin != sample.latest[steps.row - 2]))[None],
    }
    if by is not None:
        codes, labels = model._groups(by)
        tables["group"] = codes[steps.subject], labels.tolist()
        wider[f"groups of {labels.name}"] = codes[steps.subject] == np.arange(1, len(labels))[:, None]
    elif structure.columns("move"):
        tables["fitted risk"] = _risk(model, params, steps, origin, weights), ["low", "middle", "high"]

    where = np.unique(origin, return_inverse=True)[1]
    extra = np.vstack([np.ones(len(steps)), *wider.values()])
    tally = _tally(model, params, steps, extra, where, np.where(event, _THIRDS, tables["gap length"][0]))
    fitted, information = len(params), np.diag(-tally.wide.hessian)
    tests = {"pearson": _pearson(tally.wide, fitted, fitted + moves * len(extra), rivals(sample.final))}
    informed, first = information[fitted : fitted + moves] >= _LEAST, fitted + moves
    for name, rows in wider.items():
        tested = np.arange(first, first + moves * len(rows))
        enough = np.tile(informed, len(rows)) & (information[tested] >= (_LEAST if rows.dtype == bool else 0))
        tests[name], first = _test(tally.wide, fitted, tested[enough]), first + len(tested)

    shown = {
        f"Pairs by {name}": _table(model, tally, steps, weights, origin, codes, pd.Index(labels, name=name))
        for name, (codes, labels) in tables.items()
    }
    shown = {name: table for name, table in shown.items() if len(table)}
    shown["Prevalence (descriptive)"] = prevalence(model, params, None, 4)
    findings = [f"{name}: {_ADVICE[name.partition(' of ')[0]]}" for name, test in tests.items() if test.pvalue < 0.05]
    findings.append(
        "Expected states are conditional on surviving to the visit. Exactly timed events are compared with their "
        "integrated hazard. The tests allow for the estimation of the parameters."
    )
    return Report("Goodness of fit", tests, shown, findings)


def residuals(model: "PanelMarkov", params: Floats, kind: str) -> Floats:
    """Return a residual for each row of the sample: of the recorded state's position, or of the count of events."""
    sample, steps = model._sample, _steps(model)
    nothing = np.zeros(len(steps), int)
    tally = _tally(model, params, steps, np.empty((0, len(steps))), nothing, nothing)
    values = np.full(len(sample.time), np.nan)
    if kind == "martingale":
        excess = tally.observed - tally.expected
        excess = excess[-1] - excess[-2] * ~(steps.jump | steps.unscheduled)
        values[sample.ends] = sum_by(steps.row, excess, len(values))[sample.ends]
        return values
    position, chances = np.flatnonzero(~sample.final), tally.expected[:-2][~sample.final]
    mean, scored = position @ chances, chances.any(axis=0)
    spread = np.sqrt(((position[:, None] - mean) ** 2 * chances).sum(axis=0))
    scored &= spread > 1e-9
    values[steps.row[scored]] = (steps.record - mean)[scored] / spread[scored]
    return values


def _steps(model: "PanelMarkov") -> Steps:
    """Cut long unbroken stays at fixed times, so that a change of rate within them can show."""
    sample = model._sample
    held = np.flatnonzero(sample.held)
    cuts = quantile_cuts(sample.time[held], sample.row_weights[held], 5)
    passed = group_of(sample.time[held - 1], cuts * (1 - 2e-9 * np.sign(cuts)))
    gap, rank = expand(np.maximum(group_of(sample.time[held], cuts) - passed, 0))
    return unforeseen(build_steps(sample, model._structure, (held[gap], cuts[passed[gap] + rank])), model._structure)


def _risk(model: "PanelMarkov", params: Floats, steps: Steps, origin: Ints, weights: Floats) -> Ints:
    """Group the steps from each state by their fitted rate of leaving it, at the start of time."""
    structure, design = model._structure, steps.design.copy()
    structure.set_piece(design, 0)
    rates = np.exp(structure.predictors(params, design, "move"))
    leaving = (rates * structure.graph.sets[:, structure.graph.moves[0]].T[:, origin]).sum(axis=0)
    groups = np.zeros(len(steps), int)
    for state in np.unique(origin[weights > 0]):
        own = (origin == state) & (weights > 0)
        cuts = quantile_cuts(leaving[own], weights[own], _THIRDS)
        groups[own] = np.array([[1], [0, 2], [0, 1, 2]][len(cuts)])[group_of(leaving[own], cuts)]
    return groups


def _tally(model: "PanelMarkov", params: Floats, steps: Steps, extra: Floats, origin: Ints, third: Ints) -> _Tally:
    """Sum the score and the expected information, in the directions of the fit, of wider models and of the cells."""
    sample, structure, likelihood = model._sample, model._structure, model._likelihood
    moves, fitted, together = structure.spans["move"].stop, len(structure.predictor), rivals(sample.final)
    predictor = np.r_[structure.predictor, np.tile(np.arange(moves), len(extra))]
    coefficients = structure.coefficients(params[structure.parameter])
    size, groups = len(together), (origin.max() + 1) * (_THIRDS + 1)
    observed, expected = np.zeros((2, size, len(steps)))

    def run(members: Ints) -> tuple[Floats, ...]:
        own = steps.take(members)
        design = np.vstack(
            [(likelihood.turn @ own.design)[structure.column], np.repeat(extra[:, members], moves, axis=0)]
        )
        found = cells(structure, sample, own, coefficients @ own.design, predictor, design)
        observed[:, members], expected[:, members] = found.observed, found.expected
        return _sums(found, sample.weights[own.subject], origin[members], third[members], groups, together)

    blocks = [members for kind in split(steps, structure, len(predictor)) for members in kind]
    # Summing a few blocks at a time keeps memory from growing with the data.
    totals: list[Any] = [0.0] * 5
    for first in range(0, len(blocks), 16):
        totals = [sum(parts) for parts in zip(totals, *map_blocks(run, blocks[first : first + 16]))]
    score, information, residual, cross, within = totals
    turn = block_diag(likelihood.basis, np.eye(len(predictor) - fitted))
    cross = cross.reshape(groups * size, -1) @ turn
    whole = np.block([[turn.T @ information @ turn, cross.T], [cross, block_diag(*within)]])
    return _Tally(observed, expected, Evaluation(0.0, np.r_[score @ turn, residual.ravel()], -whole))


def _sums(found: Cells, weights: Floats, origin: Ints, third: Ints, groups: int, together: Mask) -> tuple[Floats, ...]:
    usable = found.expected > 1e-100
    scale = np.where(usable, np.sqrt(weights / found.expected), 0)
    scaled, residual = np.where(usable[:, None], found.slopes * scale[:, None], 0), found.observed - found.expected
    score = np.einsum("cpn,cn->p", scaled, residual * scale) + found.timing @ weights
    information = np.sum([cell @ cell.T for cell in (*scaled, *(found.bends * np.sqrt(weights)))], axis=0)
    # The length of a gap is not known until it ends, so timed events are not grouped by it.
    member, timed = ((np.arange(groups)[:, None] == origin * (_THIRDS + 1) + k) * weights for k in (third, _THIRDS))
    rows = [member] * (len(together) - 1) + [timed]
    sums = [[own @ part[c].T for c, own in enumerate(rows)] for part in (residual, found.slopes, found.expected)]
    residuals, cross, means = (np.stack(part, axis=1) for part in sums)
    outer = member @ (found.expected[:, None] * found.expected).reshape(-1, len(weights)).T
    within = means[:, None] * np.eye(len(together)) - outer.reshape(groups, *together.shape) * together
    return score, information, residuals, cross, within


def _test(wide: Evaluation, fitted: int, tested: Ints) -> ChiSquare:
    """Run a score test, leaving out what the fitted parameters have all but used up."""
    score, covariance = efficient_score(wide, np.arange(fitted), tested)
    used = (size := np.diag(-wide.hessian)[tested]) > 0
    unit = np.sqrt(size[used])
    variance, axes = np.linalg.eigh(covariance[np.ix_(used, used)] / np.outer(unit, unit))
    kept = variance > 0.02
    return quadratic_test((axes.T @ (score[used] / unit))[kept], np.diag(variance[kept]))


def _pearson(wide: Evaluation, fitted: int, first: int, together: Mask) -> ChiSquare:
    """Test the counts of pairs by gap length, pooling the lengths, and then leaving out, where they are too few."""
    variance = np.diag(-wide.hessian)[first:].reshape(-1, _THIRDS + 1, len(together))
    place = first + np.arange(variance.size).reshape(variance.shape)
    pools = []
    for spread, where in zip(variance, place):
        for kind in (slice(_THIRDS), slice(_THIRDS, None)):
            total = spread[kind].sum(axis=0)
            for cell in np.flatnonzero(total >= _LEAST):
                # One outcome of each draw is implied by the others, and takes the rare ones with it.
                if together[cell].any() and cell == (total * together[cell]).argmax():
                    continue
                pool: list[list[int]] = [[]]
                for at, running in zip(where[kind, cell], np.cumsum(spread[kind, cell])):
                    pool[-1].append(at)
                    if variance.flat[np.array(pool[-1]) - first].sum() >= _LEAST and total[cell] - running >= _LEAST:
                        pool.append([])
                pools += pool
    turn = np.zeros((len(wide.score), fitted + len(pools)))
    turn[:fitted, :fitted] = np.eye(fitted)
    for j, members in enumerate(pools):
        turn[members, fitted + j] = 1
    pooled = Evaluation(0.0, wide.score @ turn, turn.T @ wide.hessian @ turn)
    return _test(pooled, fitted, fitted + np.arange(len(pools)))


def _table(
    model: "PanelMarkov", tally: _Tally, steps: Steps, weights: Floats, origin: Ints, codes: Ints, labels: pd.Index
) -> pd.DataFrame:
    """Tabulate the records at visits, and the timed events with what they turned out to be."""
    graph, event = model._graph, steps.jump | steps.unscheduled
    origins, timed = graph.index("from", records=True), labels.name != "gap length"
    simple = graph.exact.sum() == 1 and not (steps.held.any() or len(model._structure.visited))
    outcomes = [*graph.states, *(f"{state}, if timed" for state in graph.states)]
    outcomes.append(graph.states[graph.exact.argmax()] if simple else "any timed event")
    columns = {}
    for name, counts in (("observed", tally.observed), ("expected", tally.expected)):
        rows = np.vstack([counts[:-2] * ~event, counts[:-2] * (event & timed & (not simple)), counts[-1] * timed])
        columns[name] = sum_by(codes * len(origins) + origin, (rows * weights).T, len(labels) * len(origins)).ravel()
    index = pd.MultiIndex.from_product([labels, origins, pd.Index(outcomes, name="to", tupleize_cols=False)])
    table = pd.DataFrame(columns, index)
    return table[table["expected"] > 0]
